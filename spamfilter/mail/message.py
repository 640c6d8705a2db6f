"""A message whose header is found and parsed once, for the scan, the stamp and the splice.

Mail software disagrees about where a header ends. Postfix and Exim end it at the first line that
is no field, and put an empty line there. Dovecot and mail clients skip such a line and read on to
the first empty one. A sender who writes such a line can show one message to the filter and another
to the reader, so a `Message` has both headers. In well-formed mail they are the same object.

Everything in this package expects lines that end in CRLF, as `to_crlf` makes them.
"""

import hashlib
import re
from collections.abc import Container, Iterator, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter
from urllib.parse import unquote_to_bytes

import numpy as np
from numpy.typing import NDArray

from spamfilter.mail import budgets
from spamfilter.mail.decoding import raw_bytes, to_text

Fields = Sequence[tuple[str, str]]

# Text that has none of these is not mail, and all of it is body.
MAIL_FIELDS = frozenset(
    ("from", "to", "subject", "date", "received", "message-id", "content-type", "mime-version",
     "content-transfer-encoding", "return-path")
)  # fmt: skip
# What delivery changes: line ends, folds of long lines, the quoting of "From " in an mbox,
# and NUL, which IMAP servers send as 0x80.
CHANGED_IN_DELIVERY = b" \t\r\n>\0\x80"
_DIGESTED_BYTES = 1 << 16  # of the body; changing this would change stored identities
# SMTP clients fold a line at 998 characters, which turns a longer name into a line with no colon.
_FIELD_START = rb"[!-9;-~]{1,997}+[ \t]{0,997}+:"
_FIRST_FIELD = re.compile(_FIELD_START)
_END_OF_FIELDS = re.compile(rb"\n(?![ \t]|%b)" % _FIELD_START)
_FIELD_NAME = re.compile(r"[!-~]+[ \t]*")
_NAME_CHARACTERS = 100
# How much of each is kept from an overlong header. Stamps sign From and Subject as cut here.
_ESSENTIAL = {
    b"from": 4000,
    b"subject": 4000,
    b"content-type": budgets.MIME_FIELD_BYTES,
    b"content-transfer-encoding": budgets.MIME_FIELD_BYTES,
    b"content-disposition": budgets.MIME_FIELD_BYTES,
}
_QUOTED = r'"(?>[^"\\]++|\\.)*+"?'
_COMMENT_SYNTAX = re.compile(r'(\\.|["()])')
_PARAMETER = re.compile(rf';\s*+([^\s=;*"]++)(\*\d{{0,9}}\*?)?\s*+=\s*+({_QUOTED}|[^;]*)')
_ESCAPED = re.compile(r"\\(.)")

_CR, _LF, _DOT = b"\r\n."
_SHORT_BYTES = 8192  # from here on, NumPy finds a pair of bytes several times faster than `find`
_LINE_BYTES = 1000
_CHUNK_BYTES = 1 << 17


class Header:
    """The bytes of a message up to `end`, read as its header."""

    def __init__(self, data: bytes, end: int) -> None:
        self._data = data
        self.end = end

    @property
    def fields(self) -> Fields:
        return self._parsed[0]

    @property
    def stray_lines(self) -> str:
        """The lines that are no fields."""
        return self._parsed[1]

    @cached_property
    def values(self) -> dict[str, str]:
        """The first value under each name."""
        return first_values(self.fields)

    @property
    def body_start(self) -> int:
        if not self.fields:
            return 0
        return self.end + 2 if self._data.startswith(b"\r\n", self.end) else self.end

    @cached_property
    def body_digest(self) -> bytes:
        """Of the start of what follows this header. Delivery does not change it."""
        kept = b""
        for block in lasting_bytes(self._data, self.end, len(self._data)):
            kept += block
            if len(kept) >= _DIGESTED_BYTES:
                break
        return hashlib.sha256(kept[:_DIGESTED_BYTES]).digest()

    @cached_property
    def _parsed(self) -> tuple[Fields, str]:
        fields, stray = parse_fields(self._data, 0, self.end)
        return ([], "") if MAIL_FIELDS.isdisjoint(map(itemgetter(0), fields)) else (fields, stray)


class Message:
    def __init__(self, data: bytes) -> None:
        """Every line of `data` must end in CRLF: see `to_crlf`."""
        self.data = data
        end = _end_of_fields(data)
        # Up to the first line that is no field, as mail servers read it.
        self.strict_header = Header(data, end)
        is_well_formed = end == len(data) or data.startswith(b"\r\n", end)
        # Up to the first empty line, as mail stores and clients read it.
        self.header = self.strict_header if is_well_formed else Header(data, header_end(data))

    @property
    def is_well_formed(self) -> bool:
        return self.header is self.strict_header


def lasting_bytes(data: bytes, start: int, end: int) -> Iterator[bytes]:
    """A stretch of a message in blocks, without the bytes that delivery may change."""
    for at in range(start, end, _DIGESTED_BYTES):
        yield data[at : min(at + _DIGESTED_BYTES, end)].translate(None, CHANGED_IN_DELIVERY)


def _end_of_fields(data: bytes) -> int:
    if not _FIRST_FIELD.match(data):
        return 0
    match = _END_OF_FIELDS.search(data)
    return match.end() if match else len(data)


def to_crlf(message: bytes) -> bytes:
    """Turns bare CR and LF into CRLF, so that no later reader sees other lines than we do."""
    if b"\r" in message:
        if _has_only_crlf(message):
            return message
        message = message.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return message.replace(b"\n", b"\r\n")


def find_dot_line(data: bytes) -> int:
    """The place of the first LF that a dot follows, or -1."""
    if len(data) < _SHORT_BYTES:
        return data.find(b"\n.")
    for start, first, second in _neighbours(data):
        hits = (first == _LF) & (second == _DOT)
        if hits[place := int(hits.argmax())]:
            return start + place
    return -1


def _has_only_crlf(message: bytes) -> bool:
    if len(message) < _LINE_BYTES:  # such as a header field from a milter
        return message.count(b"\r") == message.count(b"\n") == message.count(b"\r\n")
    if message.startswith(b"\n") or message.endswith(b"\r"):
        return False
    return not any(((a == _CR) != (b == _LF)).any() for _, a, b in _neighbours(message))


def _neighbours(data: bytes) -> Iterator[tuple[int, NDArray[np.uint8], NDArray[np.uint8]]]:
    """Every byte beside the next, in chunks that fit the processor's cache."""
    octets = np.frombuffer(data, np.uint8)
    for start in range(0, len(data) - 1, _CHUNK_BYTES):
        chunk = octets[start : start + _CHUNK_BYTES + 1]
        yield start, chunk[:-1], chunk[1:]


def header_end(message: bytes, start: int = 0) -> int:
    """Where the empty line after the header block begins, or else the message's end."""
    if message.startswith(b"\r\n", start):
        return start
    end = message.find(b"\r\n\r\n", start)
    return len(message) if end < 0 else end + 2


def parse_fields(data: bytes, start: int, end: int) -> tuple[Fields, str]:
    """The fields, unfolded and with names in lower case, and the lines that are not fields.

    Bytes that are not UTF-8 become U+FFFD. Stored identities are hashes of these values.
    """
    return _parse(data, start, end, "replace")


def parse_raw_fields(data: bytes, start: int, end: int) -> tuple[Fields, str]:
    """Like `parse_fields`, but bytes that are not UTF-8 are kept for `decoding.decode_field`."""
    return _parse(data, start, end, "surrogateescape")


def _parse(data: bytes, start: int, end: int, errors: str) -> tuple[Fields, str]:
    block = _shortened(data, start, end) if end - start > budgets.HEADER_BYTES else data[start:end]
    fields, stray = [], []
    for line in _unfolded(block).decode(errors=errors).split("\r\n"):
        written, colon, value = line.partition(":")
        if name := colon and _field_name(written[: _NAME_CHARACTERS + 1]):
            fields.append((name, value.strip(" \t")))
        elif line:
            stray.append(line)
    return fields, "\n".join(stray)


def _unfolded(block: bytes) -> bytes:
    return block.replace(b"\r\n ", b" ").replace(b"\r\n\t", b"\t")


@lru_cache(maxsize=4096)
def _field_name(text: str) -> str:
    """Empty if the text is no name."""
    is_name = len(text) <= _NAME_CHARACTERS and _FIELD_NAME.fullmatch(text)
    return text.rstrip().lower() if is_name else ""


def _shortened(data: bytes, start: int, end: int) -> bytes:
    """Both ends of an overlong header, preceded by the `_ESSENTIAL` fields from anywhere in it."""
    kept = []
    for name, size in _ESSENTIAL.items():
        first, later = (re.compile(b"%b%b:" % (before, name), re.I) for before in (b"", b"\n"))
        if match := first.match(data, start, end) or later.search(data, start, end):
            field = data[match.start() : min(match.start() + size, end)]
            kept.append(_unfolded(field).lstrip().partition(b"\r\n")[0])
    tail = budgets.HEADER_BYTES // 4
    head = budgets.HEADER_BYTES - tail
    return b"\r\n".join([*kept, data[start : start + head], data[end - tail : end]])


def first_values(fields: Fields) -> dict[str, str]:
    return dict(reversed(fields))


def without_comments(value: str) -> str:
    """Drops the comments of a MIME field, which may nest. One that never ends is kept as text."""
    if "(" not in value:
        return value
    kept: list[str] = []
    starts: list[int] = []  # in `kept`, of each open comment
    is_quoted = False
    for piece in filter(None, _COMMENT_SYNTAX.split(value)):
        if piece == ")" and starts:
            del kept[starts.pop() :]
            continue
        if piece == "(" and not is_quoted:
            starts.append(len(kept))
        elif piece == '"' and not starts:
            is_quoted = not is_quoted
        kept.append(piece)
    return "".join(kept)


def parameters(value: str, wanted: Container[str]) -> dict[str, str]:
    """These parameters of a MIME field that has no comments, joined as in RFC 2231."""
    plain: dict[str, str] = {}
    pieces: dict[str, dict[str, str]] = {}
    for name, section, text in _PARAMETER.findall(value):
        if (name := name.lower()) in wanted:
            if section:
                pieces.setdefault(name, {}).setdefault(section, text)
            else:
                plain.setdefault(name, text)
    whole = {name: _unquoted(text) for name, text in plain.items()}
    return whole | {name: _joined(sections) for name, sections in pieces.items()}


def _unquoted(text: str) -> str:
    if not text.startswith('"'):
        return text.strip()
    text = text[1:].removesuffix('"')
    return _ESCAPED.sub(r"\1", text) if "\\" in text else text


def _joined(sections: dict[str, str]) -> str:
    charset, data = "", b""
    for section in sorted(sections, key=lambda section: int(section.strip("*") or 0)):
        text, is_escaped = _unquoted(sections[section]), section.endswith("*")
        if is_escaped and not data and text.count("'") >= 2:
            charset, _, text = text.split("'", 2)
        data += unquote_to_bytes(raw_bytes(text)) if is_escaped else raw_bytes(text)
    return to_text(data, charset)
