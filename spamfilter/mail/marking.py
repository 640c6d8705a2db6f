"""The only changes made to a message, and their undoing: our headers, and the subject's tag."""

import re
from collections.abc import Iterator
from functools import cache

from spamfilter.mail.message import Fields, Header, Message

STAMP = "X-Spam-Stamp"
OUR_HEADERS = (
    "X-Spam-Flag",
    "X-Spam-Status",
    "X-Spam-Score",
    "X-Spam-Level",
    "X-Spam-Category",
    "X-Spam-Warning",
    STAMP,
)
_BLOCK_BYTES = 1 << 16
_SUBJECT = re.compile(rb"^subject[ \t]*:[ \t]?", re.I | re.M)
_REST_OF_FIELD = rb":.*+\n(?>[ \t].*+\n)*+"
_RECEIVED = re.compile(rb"^received[ \t]*%b" % _REST_OF_FIELD, re.I | re.M)
# Not Subject, which we add to spam that has none.
_AUTHORS_FIELD = re.compile(rb"^(?:from|to|date|message-id|content-type):", re.I | re.M)
# By us, by delivery, and by Haraka, whose Precedence would give our verdict away.
_ADDED_AROUND_STAMP = re.compile(
    rb"^(?:%b|return-path|delivered-to|precedence(?=: junk\r\nX-Spam-))%b"
    % ("|".join(OUR_HEADERS).encode(), _REST_OF_FIELD),
    re.I | re.M,
)


def removed_headers(is_trial: bool) -> tuple[str, ...]:
    """The headers to remove from incoming mail.

    In a trial only the stamp is removed, since the others may be the other filter's.
    """
    return (STAMP,) if is_trial else OUR_HEADERS


def splice(
    message: Message, headers: Fields, subject_tag: str = "", removed: tuple[str, ...] = OUR_HEADERS
) -> Iterator[bytes]:
    """The changed message in blocks, so that a large one is never in memory twice."""
    data = memoryview(message.data)
    block = bytearray("".join(f"{name}: {value}\r\n" for name, value in headers).encode())
    tag_at = _subject_start(message, message.strict_header) if subject_tag else None
    if subject_tag and tag_at is None:
        block[:0] = f"Subject: {subject_tag}\r\n".encode()
    if headers and message.data.startswith((b" ", b"\t")):
        block += b"\r\n"  # or the sender's first line would continue our last header
    for start, end in _kept_spans(message, removed):
        if tag_at is not None and start < tag_at <= end:
            pieces = [data[start:tag_at], memoryview(f"{subject_tag} ".encode()), data[tag_at:end]]
        else:
            pieces = [data[start:end]]
        for piece in pieces:
            for offset in range(0, len(piece), _BLOCK_BYTES):
                if len(block) >= _BLOCK_BYTES:
                    yield bytes(block)
                    block.clear()
                block += piece[offset : offset + _BLOCK_BYTES]
    yield bytes(block)


def as_scanned(message: Message, stamp: tuple[int, int], hops: int | None) -> bytes:
    """The message without our headers, and without those that later servers put on top.

    `stamp` is the span of that field, and `hops` is the number of Received fields at the scan.
    Everything above a Received field that was added after the scan was added after it too.
    """
    data, end = message.data, message.header.end
    received = [field.end() for field in _RECEIVED.finditer(data, 0, end)]
    later = [at for at in received[: max(len(received) - (hops or 0), 0)] if at <= stamp[0]]
    start = later[-1] if later else 0
    is_on_top = not _AUTHORS_FIELD.search(data, 0, stamp[0])
    if is_on_top and not any(start < at <= stamp[0] for at in received):
        return data[stamp[1] :]
    if hops is None:
        start = 0
    return _ADDED_AROUND_STAMP.sub(b"", data[start : stamp[0]]) + data[stamp[1] :]


def without_subject_tag(message: Message, header: Header, length: int) -> bytes:
    """The message, less the tag that `splice` put in front of its subject."""
    tag_at = _subject_start(message, header)
    if tag_at is None:
        return message.data
    return message.data[:tag_at] + message.data[tag_at + length :].removeprefix(b" ")


def _subject_start(message: Message, header: Header) -> int | None:
    subject = _SUBJECT.search(message.data, 0, header.end)
    return subject.end() if subject else None


@cache
def _patterns(names: tuple[str, ...]) -> list[re.Pattern[bytes]]:
    """Matches a field with one of these names, the LF before such a field, and before any other."""
    # Readers accept space before the colon (RFC 5322 section 4.5), even folded.
    name = rb"(?:%b)[ \t\r\n]*+:" % "|".join(names).encode()
    return [re.compile(form % name, re.I) for form in (b"%b", rb"\n(?=%b)", rb"\n(?![ \t]|%b)")]


def _kept_spans(message: Message, removed: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    """The spans that remain without these fields. Uses the longest reading of the header."""
    data, end = message.data, message.header.end
    ours, before_ours, before_another = _patterns(removed)

    def after(pattern: re.Pattern[bytes], start: int) -> int:
        found = pattern.search(data, start, end)
        return found.end() if found else end

    start = after(before_another, 0) if ours.match(data, 0, end) else 0
    while (forged := after(before_ours, start)) < end:
        yield start, forged
        start = after(before_another, forged)
    yield start, len(data)
