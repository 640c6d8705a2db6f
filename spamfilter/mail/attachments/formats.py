"""File formats: how each is recognised, and those that are read without the helper process."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from spamfilter.mail import budgets
from spamfilter.mail.decoding import Body, to_text
from spamfilter.mail.html import Page
from spamfilter.mail.text import HtmlReader, plain_page, tidied

PDF, ZIP, TNEF = "application/pdf", "application/zip", "application/ms-tnef"
HTML, SVG, CALENDAR = "text/html", "image/svg+xml", "text/calendar"

_HEAD_BYTES = 1024 + len("%PDF-")  # PDF readers look this far for the signature
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*+"
_HTML_TAGS = rb"!doctype html|html|head|body|script|meta|iframe|form|div|table|h1|p|a"
# Each is matched at the start of a file. The first that fits counts.
_SIGNATURES = {
    "application/x-msdownload": rb"MZ",
    "application/x-executable": rb"\x7fELF",
    "application/x-ms-shortcut": rb"L\0\0\0\x01\x14\x02\0",
    "application/x-ole-storage": rb"\xd0\xcf\x11\xe0",
    "application/x-vhd": rb"conectix|vhdxfile",
    "application/vnd.rar": rb"Rar!\x1a\x07",
    "application/x-7z-compressed": rb"7z\xbc\xaf\x27\x1c",
    "application/vnd.ms-cab-compressed": rb"MSCF\0",
    "application/gzip": rb"\x1f\x8b",
    "text/x-script": rb"#! ?/",
    ZIP: rb"PK\x03\x04",
    TNEF: rb"\x78\x9f\x3e\x22",
    CALENDAR: _TEXT_START + rb"(?i:BEGIN:VCALENDAR)",
    PDF: rb".*?%PDF-",
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    SVG: _TEXT_START + rb"(?:<[?!][^<]*+){0,9}+(?i:<svg)\b",
    HTML: _TEXT_START + rb"(?:<!--|(?:<[^<]*+){0,9}?<(?i:%b)[\s>])" % _HTML_TAGS,
}
_TYPES = list(_SIGNATURES)
_SIGNATURE = re.compile(b"|".join(b"(%b)" % pattern for pattern in _SIGNATURES.values()), re.S)
_DISK_IMAGE = "application/x-iso9660-image"
_DISK_MARKS, _DISK_MARK_AT = (b"CD001", b"BEA01"), 0x8001  # of ISO 9660 and of UDF

_BY_ENDING = {
    **dict.fromkeys(("htm", "html", "shtml", "xhtml", "hta"), HTML),
    "svg": SVG,
    "ics": CALENDAR,
    "vcs": CALENDAR,
    "pdf": PDF,
    "zip": ZIP,
    "txt": "text/plain",
}

# The fixed part of a zip entry, with the length of the name that follows it (APPNOTE 4.3.12). The
# high byte of the method is zero, which makes a chance match in packed data rare.
_ENTRY = re.compile(rb"PK\x01\x02.{7}\0.{16}(..).{16}", re.S)
_FIXED_BYTES = 46
_LONGEST_ENTRY = _FIXED_BYTES + 0xFFFF

_FOLD = re.compile(rb"\r?\n[ \t]")
_SHOWN = re.compile(
    r"^(SUMMARY|DESCRIPTION|X-ALT-DESC|LOCATION|COMMENT|URL|ATTACH|CONFERENCE)"
    r'(?:;(?:[^":\n]++|"[^"\n]*+")*+)?:(.*)',
    re.I | re.M,
)
_ESCAPED = re.compile(r"\\([\\,;nN])")


def type_by_content(body: Body) -> str:
    """Empty if no signature fits."""
    if match := _SIGNATURE.match(body.head(_HEAD_BYTES)):
        return _TYPES[(match.lastindex or 0) - 1]
    if body.end - body.start < _DISK_MARK_AT:
        return ""
    return _DISK_IMAGE if body.head(_DISK_MARK_AT + 5)[_DISK_MARK_AT:] in _DISK_MARKS else ""


def type_by_name(name: str) -> str:
    """Empty unless it is a type that we read."""
    return _BY_ENDING.get(ending(name), "")


def ending(name: str) -> str:
    """In lower case, and without the dots and spaces that Windows drops from the end of a name."""
    _, dot, last = name.rstrip(". ").rpartition(".")
    return last.lower() if dot and last.isalnum() else ""


def zip_names(blocks: Iterable[bytes]) -> Iterator[str]:
    """Nothing is unpacked, so no bomb goes off and no password is needed.

    The entries of the central directory are found by their signature as the file streams past.
    `zipfile` would need all of the file at once, and refuses damaged ones that other programs open.
    """
    data = b""
    for block in chain(blocks, [None]):
        data += block or b""
        # An entry that starts later than this may not be whole yet.
        limit = len(data) if block is None else max(len(data) - _LONGEST_ENTRY, 0)
        for entry in _ENTRY.finditer(data, 0, limit + _FIXED_BYTES - 1):
            name = data[entry.end() : entry.end() + int.from_bytes(entry[1], "little")]
            yield name[-budgets.NAME_CHARACTERS :].decode(errors="replace")
        data = data[limit:]


def varied(names: Iterable[str], limit: int) -> list[str]:
    """The names to keep. The first with each ending comes first, so that filler hides no kind."""
    files = [name[-budgets.NAME_CHARACTERS :] for name in names if not name.endswith("/")]
    firsts: dict[str, str] = {}
    for name in files:
        firsts.setdefault(ending(name), name)
    return list(dict.fromkeys([*firsts.values(), *files]))[:limit]


def read_invitation(content: bytes, charset: str, read_html: HtmlReader) -> list[Page]:
    """What a calendar shows of an invitation (RFC 5545)."""
    plain, rich = [], []
    # Unfolded before it is decoded, as a fold may fall inside a character.
    for name, value in _SHOWN.findall(to_text(_FOLD.sub(b"", content), charset)):
        text = _ESCAPED.sub(lambda match: " " if match[1] in "nN" else match[1], value)
        if name.upper() == "X-ALT-DESC":
            rich.append(text)
        elif name.upper() != "ATTACH" or "://" in text:  # or else it is a file in base64
            plain.append(text)
    pages = [plain_page("\n".join(plain))]
    return [*pages, tidied(read_html(" ".join(rich)))] if rich else pages
