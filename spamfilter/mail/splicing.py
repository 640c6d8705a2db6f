"""The only changes made to a message: our headers on top, forged ones out, the subject's tag."""

import re

from spamfilter.mail.headers import Fields, header_end

OUR_HEADERS = (
    "X-Spam-Flag",
    "X-Spam-Status",
    "X-Spam-Score",
    "X-Spam-Level",
    "X-Spam-Category",
    "X-Spam-Stamp",
)

# Readers accept space before the colon (RFC 5322 section 4.5), even folded.
_OUR_FIELD = re.compile(
    rb"\n(?:%b)(?:[ \t]|\r\n[ \t])*+:[^\n]*+(?>(?:\n[ \t][^\n]*)*)"
    % "|".join(OUR_HEADERS).encode(),
    re.I,
)
_SUBJECT = re.compile(rb"^subject[ \t]*:[ \t]?", re.I | re.M)


def splice(message: bytes, headers: Fields, subject_tag: str = "") -> bytes:
    end = header_end(message)
    block = _without_our_fields(message[:end])
    added = "".join(f"{name}: {value}\r\n" for name, value in headers).encode()
    if subject_tag:
        if subject := _SUBJECT.search(block):
            block = b"%b%b %b" % (
                block[: subject.end()],
                subject_tag.encode(),
                block[subject.end() :],
            )
        else:
            added = b"Subject: %b\r\n%b" % (subject_tag.encode(), added)
    return b"".join((added, block, memoryview(message)[end:]))


def without_subject_tag(message: bytes, length: int) -> bytes:
    """Undoes the tag that `splice` put in front of an existing subject."""
    subject = _SUBJECT.search(message, 0, header_end(message))
    if not subject or not length:
        return message
    return message[: subject.end()] + message[subject.end() + length :].removeprefix(b" ")


def _without_our_fields(block: bytes) -> bytes:
    if b"x-spam-" not in block.lower():
        return block
    return _OUR_FIELD.sub(b"", b"\n" + block)[1:]
