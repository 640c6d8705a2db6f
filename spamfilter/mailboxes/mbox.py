"""Splits an mbox, in the dialects that mail programs write.

No rule on the "From " line alone holds for all of them. Thunderbird may write it with nothing
behind, some programs leave out the empty line before it, and some do not quote such a line in a
body. So the file is cut at every line that may be a separator, and a piece that does not begin
with a header is joined to the one before it.
"""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from io import TextIOWrapper
from itertools import islice, takewhile
from typing import IO, NamedTuple

from spamfilter.mail.decoding import decode_field
from spamfilter.mail.message import Fields, Message, first_values, parse_fields, to_crlf
from spamfilter.mailboxes.messages import HEAD_BYTES, SavedMessage, checked

LINE_BYTES = 1 << 16
_PIECES_AHEAD = 20  # that one Content-Length may span
_SEPARATOR = re.compile(rb"From(?: ++\S*+| [^\n]{0,400}\d:\d\d[^\n]{0,40})\s*+")
_USUAL_SEPARATOR = re.compile(rb"From .* [A-Z][a-z]{2} +[A-Z][a-z]{2} +\d\d? \d\d:\d\d[ :].*\d{4}")
_GIT_DATE = b" Mon Sep 17 00:00:00 2001"  # in every patch that git formats
_QUOTED_FROM = re.compile(rb"^>(?=>*From )", re.M)
_END_OF_HEADER = re.compile(rb"\n\r?\n")
_LABEL = re.compile(r'"[^"]*"|[^,]+')
_BOOKKEEPING = "DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA"
# Thunderbird's bits for a message that is expunged, or deleted over IMAP.
_DELETED_BITS = {"x-mozilla-status": 0x8, "x-mozilla-status2": 0x200000}


class _Piece(NamedTuple):
    line: bytes
    content: bytearray  # only its start, if it is larger than the limit
    fields: Fields


def may_be_separator(line: bytes) -> bool:
    return line.startswith(b"From ") and bool(_SEPARATOR.fullmatch(line))


def lines_of(source: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(source.readline, LINE_BYTES), b"")


def lines_ending_in_cr(source: IO[bytes]) -> Iterator[bytes]:
    """As old Macs wrote them."""
    text = TextIOWrapper(source, "latin-1")
    try:
        while line := text.readline(LINE_BYTES):
            yield line.encode("latin-1")
    finally:
        if not text.closed:
            text.detach()  # or it would close the caller's file


def read_mbox(
    first_line: bytes, source: Iterator[bytes], name: str, limit: int
) -> Iterator[SavedMessage]:
    pieces, is_from_git = _pieces(first_line, source, limit), _GIT_DATE in first_line
    ahead, number = deque(islice(pieces, 1)), 0
    while ahead:
        first = ahead.popleft()
        is_text = not number and not _begins_message(first, is_from_git)
        embedded = _pieces_within_length(first, ahead, pieces, limit)
        content = first.content
        content[:0] = first.line if is_text else b""
        while _look_ahead(ahead, pieces, 1) and (
            embedded > 0 or not _begins_message(ahead[0], is_from_git)
        ):
            piece, embedded = ahead.popleft(), embedded - 1
            if len(content) <= limit:
                content += piece.line
                content += piece.content
            piece.content.clear()
        number += 1
        label = f"{name}#{number}" if ahead or number > 1 else name
        yield _message(label, first.fields, content, limit)
        content.clear()  # free it now: the next piece is read before `content` is rebound


def _pieces(line: bytes, source: Iterator[bytes], limit: int) -> Iterator[_Piece]:
    while line:
        separator, content, is_line_start = line, bytearray(), True
        while (line := next(source, b"")) and not (
            line[:5] == b"From " and is_line_start and may_be_separator(line)
        ):
            is_line_start = len(line) < LINE_BYTES
            if len(content) <= limit:
                content += line
        end = _END_OF_HEADER.search(content, 0, HEAD_BYTES)
        head = to_crlf(bytes(content[: end.end() if end else HEAD_BYTES]))
        fields, _ = parse_fields(head, 0, Message(head).strict_header.end)
        yield _Piece(separator, content, fields)


def _look_ahead(ahead: deque[_Piece], pieces: Iterator[_Piece], count: int) -> bool:
    ahead.extend(islice(pieces, max(count - len(ahead), 0)))
    return len(ahead) >= count


def _begins_message(piece: _Piece, is_from_git: bool) -> bool:
    if _GIT_DATE in piece.line and not is_from_git:
        return False
    if _USUAL_SEPARATOR.match(piece.line):
        return bool(piece.fields)
    return any(name in ("from", "received", "x-mozilla-status") for name, _ in piece.fields)


def _pieces_within_length(
    first: _Piece, ahead: deque[_Piece], pieces: Iterator[_Piece], limit: int
) -> int:
    """How many of the following pieces lie within this message's Content-Length.

    Dovecot writes that field in place of quoting "From " lines. A length that does not end where a
    piece ends is ignored.
    """
    length = first_values(first.fields).get("content-length", "")
    end = _END_OF_HEADER.search(first.content)
    if not (end and re.fullmatch(r"[0-9]{1,10}", length) and int(length) <= limit):
        return 0
    missing, count = int(length) - (len(first.content) - end.end()), 0
    while missing > 0 and count < _PIECES_AHEAD and _look_ahead(ahead, pieces, count + 1):
        missing -= len(ahead[count].line) + len(ahead[count].content)
        count += 1
    return count if -len(b"\r\n") <= missing <= 0 else 0


def _message(name: str, fields: Fields, content: bytearray, limit: int) -> SavedMessage:
    values = first_values(fields)
    # A mail program puts its own fields on top. Those below a trace field may be the sender's.
    notes = first_values([*takewhile(lambda f: f[0] not in ("received", "return-path"), fields)])
    if values.get("subject") == _BOOKKEEPING:
        return SavedMessage(name, skipped="index-file")
    # Dovecot and mutt write X-Status at the header's end, and drop one that a sender wrote.
    is_own_status = "status" in values and notes.keys().isdisjoint((*_DELETED_BITS, "x-gm-thrid"))
    if (is_own_status and "D" in values.get("x-status", "")) or any(
        re.fullmatch(r"[0-9a-fA-F]{4,8}", notes.get(field, "")) and int(notes[field], 16) & bit
        for field, bit in _DELETED_BITS.items()
    ):
        return SavedMessage(name, skipped="deleted")
    if len(content) > limit:
        return SavedMessage(name, skipped="too-big")
    labels = _LABEL.findall(decode_field(notes.get("x-gmail-labels", ""), "utf-8"))
    message = checked(name, b"".join(_unquoted(content)), limit)
    return message._replace(gmail_labels=tuple(label.strip(' "') for label in labels))


def _unquoted(content: bytearray) -> Iterator[bytes]:
    """In blocks of whole lines, since `sub` takes a hundred bytes of memory for each match."""
    start = 0
    while start < len(content):
        end = content.find(b"\n", start + LINE_BYTES) + 1 or len(content)
        yield _QUOTED_FROM.sub(b"", memoryview(content)[start:end])
        start = end
