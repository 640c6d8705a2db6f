"""Splits a message into its leaf parts, in one pass whatever the nesting (RFC 2046).

The standard parser and the native ones are not used, since they take seconds or crash on hostile
input.
"""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from spamfilter.mail import budgets
from spamfilter.mail.attachments.disguises import all_names, files_in_text
from spamfilter.mail.decoding import Body, decode_field, raw_bytes
from spamfilter.mail.message import (
    Fields,
    Message,
    first_values,
    header_end,
    parameters,
    parse_raw_fields,
    to_crlf,
    without_comments,
)

BODY_TYPES = ("text/plain", "text/html")  # which every client can show
MESSAGES = ("message/rfc822", "message/global", "message/partial")

_MEDIA_TYPE = re.compile(r"\s*+([\w.+-]{1,40})\s*+/\s*+([\w.+-]{1,80})")
_ENCODING = re.compile(r"base64|quoted-printable|[78]bit|binary")
_PARAMETERS = frozenset(("boundary", "charset", "delsp", "filename", "format", "name", "start"))
_ENCODED, _BINARY = ("base64", "quoted-printable"), "application/octet-stream"
_FILE_START = re.compile(rb"\n(?:begin(?:-base64)? +\d|=ybegin )")
_NAMING = ("content-type", "content-disposition")
_LABEL_CHARACTERS = 40  # the longest name of a charset (RFC 2978)
_DASHED_LINE = re.compile(rb"\n--([^\r]{0,998})")
_MOST_FORWARDED = 100  # in one message; further ones are not learned


@dataclass(frozen=True, eq=False)
class Alternative:
    """One child of a multipart/alternative, with all the parts inside it."""

    multipart: object  # the same for its siblings
    outer: "Alternative | None"


class Place(NamedTuple):
    alternative: Alternative | None = None  # the innermost one that holds the part
    is_attached: bool = False  # a client shows the part only when the reader opens it


class Part(NamedTuple):
    media_type: str = "text/plain"
    charset: str = ""
    encoding: str = ""
    filename: str = ""
    body: Body | None = None  # a container has none
    place: Place = Place()
    boundary: bytes = b""
    names_root: bool = False  # a multipart/related whose document need not be its first child
    breaks_words: bool = False  # format=flowed; delsp=yes
    is_stray: bool = False  # lines among the fields of a header, which only some clients show
    other_names: tuple[str, ...] = ()  # that some clients would save it under
    is_cut: bool = False  # a budget ran out here, so parts or a file's name may have been missed

    @property
    def is_inline_text(self) -> bool:
        """Whether a client may show it as the text of the message."""
        if self.place.is_attached or self.media_type == "text/calendar":
            return False
        # A multipart whose boundary never comes is shown as text by mail readers.
        if self.media_type in BODY_TYPES or self.media_type.startswith(("message/", "multipart/")):
            return True
        return self.place.alternative is not None and self.media_type.startswith("text/")


def describe(fields: Fields, default_type: str, place: Place) -> Part:
    """The part that these fields begin, without its body."""
    values = first_values(fields)
    content_type = without_comments(values.get("content-type", ""))
    declared = _MEDIA_TYPE.match(content_type)
    media_type = f"{declared[1]}/{declared[2]}".lower() if declared else default_type
    is_multipart = media_type.startswith("multipart/")
    options = parameters(content_type, _PARAMETERS) if ";" in content_type else {}
    if disposition := values.get("content-disposition"):
        disposition = without_comments(disposition)
        options |= parameters(disposition, ("filename",))
        if disposition.lstrip().lower().startswith("attachment") and not is_multipart:
            place = place._replace(is_attached=True)
    charset = options.get("charset", "")[:_LABEL_CHARACTERS].lower()
    filename = options.get("filename") or options.get("name", "")
    encoding = without_comments(values.get("content-transfer-encoding", ""))
    known_encoding = _ENCODING.search(encoding.lower())
    is_flowed = options.get("format", "").lower() == "flowed"
    name = filename and decode_field(filename[-budgets.FIELD_CHARACTERS :], charset)
    names = all_names([v for key, v in fields if key in _NAMING])
    return Part(
        media_type,
        charset.encode(errors="replace").decode(),
        known_encoding[0] if known_encoding else "",
        name,
        place=place,
        boundary=raw_bytes(options.get("boundary", "").rstrip()) if is_multipart else b"",
        names_root="start" in options,
        breaks_words=is_flowed and options.get("delsp", "").lower() == "yes",
        other_names=tuple(n for n in (*names, options.get("name", "")) if n and n != name),
        is_cut=len(filename) > budgets.FIELD_CHARACTERS and "." not in name.rstrip(". "),
    )


def parts(
    message: bytes, fields: Fields, body_start: int, opens_messages: bool = True
) -> Iterator[Part]:
    """The leaves of a message whose header is already read. Containers come too, with no body.

    Unless `opens_messages` is set, an attached message is a leaf.
    """
    walk = _Walk(message, _Allowance(), 0, MESSAGES if opens_messages else ())
    return walk.parts(fields, body_start, Place())


def embedded_files(leaves: list[Part]) -> Iterator[Part]:
    """The files that lie in uuencode inside plain text, or in a part that begins with it."""
    room, count = budgets.UUENCODED_BYTES, budgets.ATTACHMENTS
    for part in leaves:
        body = part.body or Body()
        if part.media_type != "text/plain" and not body.data.startswith(b"begin", body.start):
            continue
        text = _from_first_file(body, max(room, 1000))
        room -= len(text)
        for name, content in files_in_text(text):
            count -= 1
            place, is_cut = Place(is_attached=True), room <= 0 or count < 0
            yield Part(_BINARY, filename=name, body=Body.of(content), place=place, is_cut=is_cut)
            if count < 0:
                return


def _from_first_file(body: Body, room: int) -> bytes:
    """The text from the first embedded file on, so that earlier text cannot use up the budget."""
    if body.encoding in _ENCODED:
        body = Body.of(b"\n" + body.head(min(room, budgets.TEXT_BYTES)))
    found = _FILE_START.search(body.data, max(body.start - 1, 0), body.end)
    return body.data[found.start() : min(found.start() + room + 1, body.end)] if found else b""


def forwarded_messages(message: Message) -> list[bytes]:
    """The messages that a person has attached. A bounce has one too, but nobody forwarded it."""
    header = message.strict_header
    if header.values.get("content-type", "").lower().startswith("multipart/report"):
        return []
    leaves = parts(message.data, header.fields, header.body_start, opens_messages=False)
    bodies = [
        part.body
        for part in leaves
        if part.body and (part.media_type in MESSAGES or part.filename.lower().endswith(".eml"))
    ]
    return [b"".join(body.blocks()) for body in bodies[:_MOST_FORWARDED]]


class _Multipart:
    """A multipart that has not yet ended. It gives each of its children a place."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._children = 0
        self.default_type = MESSAGES[0] if part.media_type == "multipart/digest" else "text/plain"

    def next_place(self) -> Place:
        part, place = self._part, self._part.place
        self._children += 1
        if part.media_type == "multipart/alternative":
            return place._replace(alternative=Alternative(self, place.alternative))
        # The first child is the document, and the others are its resources (RFC 2387).
        if part.media_type == "multipart/related" and self._children > 1 and not part.names_root:
            return place._replace(is_attached=True)
        return place


class _Allowance:
    def __init__(self) -> None:
        self.parts = budgets.PARTS
        self.header_bytes = budgets.PART_HEADER_BYTES
        self.lines = budgets.DELIMITER_LINES
        self.encoded_bytes = budgets.ENCODED_BYTES
        self.has_cut_header = False

    @property
    def is_spent(self) -> bool:
        return min(self.parts, self.header_bytes, self.lines) <= 0


class _Delimiter(NamedTuple):
    start: int
    end: int
    boundary: bytes
    closes: bool


class _Walk:
    def __init__(
        self, message: bytes, allowance: _Allowance, depth: int, opened: tuple[str, ...]
    ) -> None:
        self._message = message
        self._allowance = allowance
        self._depth = depth
        self._opened = opened  # the media types whose content is read as a message
        self._open: dict[bytes, _Multipart] = {}  # by boundary, the outermost first
        self._header_end = -1

    def parts(self, fields: Fields, start: int, place: Place) -> Iterator[Part]:
        default_type, end = "text/plain", len(self._message)
        while not self._allowance.is_spent:
            self._allowance.parts -= 1
            part = describe(fields, default_type, place)
            is_encoded = part.encoding in _ENCODED
            if part.media_type in self._opened and not is_encoded:
                yield part
                default_type, place = "text/plain", part.place
                fields, start = yield from self._read_header(start, place, is_message=True)
                continue
            if boundary := part.boundary:
                self._open[boundary] = _Multipart(part)
            delimiter = self._next_delimiter(start, end)
            if boundary and delimiter and delimiter.boundary == boundary and not delimiter.closes:
                yield part
            else:
                yield from self._leaf(part, start, delimiter.start if delimiter else end)
            while delimiter and delimiter.closes:
                self._leave_inner(delimiter.boundary)
                self._open.popitem()
                delimiter = self._next_delimiter(delimiter.end, end)
            if not delimiter:
                if self._allowance.lines < 0 or self._allowance.has_cut_header:
                    yield Part(is_cut=True)
                return
            self._leave_inner(delimiter.boundary)
            parent = self._open[delimiter.boundary]
            default_type, place = parent.default_type, parent.next_place()
            fields, start = yield from self._read_header(delimiter.end, place)
        yield Part(body=Body(self._message, start, end), is_cut=True)

    def _leaf(self, part: Part, start: int, end: int) -> Iterator[Part]:
        body, room = Body(self._message, start, end, part.encoding), self._allowance.encoded_bytes
        if part.media_type in self._opened and self._depth < budgets.ENCODED_DEPTH and room > 0:
            content = to_crlf(budgets.gathered(body.blocks(), budgets.ENCODED_BYTES))
            inner = _Walk(content, self._allowance, self._depth + 1, self._opened)
            parts = inner.parts([("content-type", part.media_type)], 0, part.place)
            if end - start > budgets.ENCODED_BYTES:
                # Its middle may be cut, so take only its text here, and also pass it on as a file.
                yield part._replace(body=body, place=part.place._replace(is_attached=True))
                parts = (each for each in parts if each.is_inline_text and not each.filename)
            yield from parts
            # Charged last, so that the messages inside this one still find room.
            self._allowance.encoded_bytes -= len(content)
        else:
            yield part._replace(body=body)

    def _read_header(
        self, start: int, place: Place, is_message: bool = False
    ) -> Generator[Part, None, tuple[Fields, int]]:
        """Yields what a reader is shown of the header. Returns its fields and the body's start."""
        if self._header_end < start:
            self._header_end = header_end(self._message, start)
        early = self._next_delimiter(start, self._header_end)
        end = max(start, early.start + 2) if early else self._header_end
        self._allowance.header_bytes -= min(end - start, budgets.HEADER_BYTES)
        self._allowance.has_cut_header |= end - start > budgets.HEADER_BYTES
        fields, stray = parse_raw_fields(self._message, start, end)
        if is_message:
            subject = first_values(fields).get("subject", "")[: budgets.FIELD_CHARACTERS]
            stray = f"{decode_field(subject)}\n{stray}".strip()
        if stray:
            yield Part(body=Body.of(raw_bytes(stray)), place=place, is_stray=bool(fields))
        return fields, end if early else end + 2

    def _next_delimiter(self, start: int, end: int) -> _Delimiter | None:
        if not self._open:
            return None
        for line in _DASHED_LINE.finditer(self._message, max(start - 1, 0), end):
            self._allowance.lines -= 1
            if self._allowance.lines < 0:
                break
            text = line[1].rstrip()
            closes = text not in self._open
            if not closes or (text.endswith(b"--") and (text := text[:-2]) in self._open):
                return _Delimiter(line.start() - 1, line.end() + 2, text, closes)
        return None

    def _leave_inner(self, boundary: bytes) -> None:
        while next(reversed(self._open)) != boundary:
            self._open.popitem()
