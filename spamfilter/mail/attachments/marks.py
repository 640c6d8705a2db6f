"""The marks that a file can get, and the search for them in HTML and SVG."""

import re
from collections.abc import Iterator
from enum import StrEnum, auto


class Mark(StrEnum):
    UNREAD = auto()
    ENCRYPTED = auto()
    MACROS = auto()
    SCRIPT = auto()
    PASSWORD_FIELD = auto()
    ABRIDGED = auto()  # the middle of a long text was left out
    PICTURES = auto()  # that may hold a QR code


def _spelled(word: str) -> bytes:
    """A pattern for the word in an attribute's value, where any letter may be a reference."""
    return b"".join(
        rb"(?:%c|&#0*+(?:%d|%d);?|&#x0*+(?:%x|%x);?)" % (small, small, capital, small, capital)
        for small, capital in zip(word.encode(), word.upper().encode(), strict=True)
    )


# Each pattern starts with fixed text and then looks back, which makes the search fast.
_PASSWORD_TYPE = re.compile(rb"""type(?<=[\s/"']type)\s*+=[\s"']*+""" + _spelled("password"))
_INPUT = re.compile(rb"input(?<=[<:]input)[\s/]")
_SCRIPTS = [
    re.compile(rb"""script(?<=[<:]script)(?! type=["']application/(?:ld\+)?json["'])[\s/>]"""),
    re.compile(rb"""on(?<=[\s/"']on)(?!line\b)[a-z]{3,30}+\s*+="""),
    re.compile(rb"""=[\s"']*+""" + _spelled("javascript") + rb"[:&](?!void\(0\);?[\"'])"),
    re.compile(rb"srcdoc\s*+="),
    re.compile(rb"data:(?:text/html|application/xhtml)"),
    re.compile(rb"""href\s*+=[\s"']*+data:(?!image/|text/css)"""),  # a link that saves a file
    re.compile(rb"<!entity\s[^<>&]*+&#"),  # in XML, an entity can spell out a tag
]
_SHIFT = re.compile(rb"\x1b\([bj]")  # of ISO-2022-JP, which may stand inside a word


def page_marks(content: bytes) -> Iterator[Mark]:
    """Of HTML or SVG. It is searched and not parsed, so no nesting or quoting hides anything."""
    source = _SHIFT.sub(b"", content.replace(b"\0", b"").lower())  # UTF-16 is ASCII with NULs
    if (field := _INPUT.search(source)) and _PASSWORD_TYPE.search(source, field.start()):
        yield Mark.PASSWORD_FIELD
    if any(pattern.search(source) for pattern in _SCRIPTS):
        yield Mark.SCRIPT
