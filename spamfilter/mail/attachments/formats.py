"""File formats: how each is recognised. The helper process uses this too, so it imports little."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from spamfilter.mail import budgets

PDF, TNEF, OLE = "application/pdf", "application/ms-tnef", "application/x-ole-storage"
HTML, SVG, CALENDAR = "text/html", "image/svg+xml", "text/calendar"
MESSAGE, SMIME = "message/rfc822", "application/pkcs7-mime"
ZIP, TAR = "application/zip", "application/x-tar"
RAR, SEVEN_ZIP = "application/vnd.rar", "application/x-7z-compressed"
GZIP, BZIP2 = "application/gzip", "application/x-bzip2"
XZ, ZSTD = "application/x-xz", "application/zstd"
CABINET, OTHER_ARCHIVE = "application/vnd.ms-cab-compressed", "application/x-archive"
BOOKMARK = "application/internet-shortcut"
MACROS, PICTURE = "application/vnd.ms-office.vbaproject", "image/*"
ARCHIVES = frozenset((ZIP, TAR, RAR, SEVEN_ZIP, GZIP, BZIP2, XZ, ZSTD, CABINET, OTHER_ARCHIVE))
_OPENED = ARCHIVES | {PDF, TNEF, OLE, HTML, MESSAGE, SMIME, MACROS, PICTURE}

# The entry of `policy.dangerous_attachments` that a file's content stands for, whatever its name.
ENTRY_OF_TYPE = {
    "application/x-msdownload": "exe",
    "application/x-dosexec": "com",
    "application/x-executable": "elf",
    "application/x-ms-shortcut": "lnk",
    "application/x-iso9660-image": "iso",
    "application/x-vhd": "vhd",
    "application/onenote": "one",
}
PASSWORD_PAGE_ENTRY = "password-page"
# Most names with this ending are those of hosts, so such a file counts only by its content.
DOS_ENDING = "com"

TAIL_BYTES = 1024  # searched for the end of a zip file
HEAD_BYTES = 1024 + len("%PDF-")  # PDF readers look this far for the signature
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*+"
_HTML_TAGS = rb"!doctype html|html|head|body|script|meta|iframe|form|div|table|h1|p|a"
# Each is matched at the start of a file. The first that fits counts.
_SIGNATURES = {
    "application/x-msdownload": rb"MZ.{0,62}?[\0-\x08]",  # a text can begin with the letters too
    "application/x-executable": rb"\x7fELF",
    "application/x-ms-shortcut": rb"L\0\0\0\x01\x14\x02\0",
    OLE: rb"\xd0\xcf\x11\xe0",
    "application/x-vhd": rb"conectix|vhdxfile",
    RAR: rb"Rar!\x1a\x07",
    SEVEN_ZIP: rb"7z\xbc\xaf\x27\x1c",
    CABINET: rb"MSCF\0",
    GZIP: rb"\x1f\x8b",
    "application/onenote": rb"\xe4\x52\x5c\x7b\x8c\xd8\xa7\x4d",
    "text/x-script": rb"#! ?/",
    ZIP: rb"PK\x03\x04",
    TNEF: rb"\x78\x9f\x3e\x22",
    CALENDAR: _TEXT_START + rb"(?i:BEGIN:VCALENDAR)",
    PDF: rb".*?%PDF-",
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    SVG: _TEXT_START + rb"(?><[?!][^<]*+){0,9}+(?i:<svg)\b",
    HTML: _TEXT_START + rb"(?:<!--|(?:<[^<]*+){0,9}?<(?i:%b)[\s>])" % _HTML_TAGS,
}
_CMS = rb"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07"  # the start of its object identifiers
# These say only how a file is opened. Unlike those above, they are no features of the model.
_WEAK_SIGNATURES = {
    TAR: rb".{257}ustar",
    BZIP2: rb"BZh[1-9]1AY&SY",
    XZ: rb"\xfd7zXZ\0",
    ZSTD: rb"\x28\xb5\x2f\xfd",
    # ACE, LHA, lzip, LZ4, compress, WIM, xar and cpio
    OTHER_ARCHIVE: rb".{7}\*\*ACE\*\*|..-l[hz][0-7ds]-|LZIP\1|\x04\x22\x4d\x18|\x1f\x9d|MSWIM\0"
    rb"|xar!\0|07070[127][0-9A-Fa-f]{70}",
    # Signed data, unless its content is left out, as in a detached signature.
    SMIME: rb"\x30.{1,5}%b\x02(?!.{0,200}?%b\x01[^\xa0])" % (_CMS, _CMS),
    MACROS: rb"ActiveMime\0|<\?xml.*?macrosPresent=.yes",
    PICTURE: rb"RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*",
    MESSAGE: rb"(?i:received|return-path|delivered-to|from|to|subject|date|message-id"
    rb"|mime-version|content-type|dkim-signature|x-[\w-]{1,60}):[^\n]*+\n(?:[ \t]|[\w-]++:)",
}
_DISK_IMAGE = "application/x-iso9660-image"
_DISK_MARKS, _DISK_MARK_AT = (b"CD001", b"BEA01"), 0x8001  # of ISO 9660 and of UDF
# A .url file that names only web pages. Others start a program, or log in to a file server.
_BOOKMARK = re.compile(
    rb"(?>(?:\[(?:InternetShortcut|DEFAULT)\]|(?:BASE)?URL=https?://[!-~]++|Modified=\w++)\s*+)++"
)
_DROPPED, _STREAM = ". \t\0", "::$data"
_END_OF_ZIP = b"PK\x05\x06\0\0\0\0"
_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x1a]")
_JPEG_FRAMES = b"\xc0\xc1\xc2"  # the markers of the segment that gives the size
_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")

_ENDINGS = {
    HTML: "htm html shtm shtml xht xhtml hta",
    SVG: "svg",
    CALENDAR: "ics vcs",
    PDF: "pdf",
    "text/plain": "txt",
    MESSAGE: "eml emlx mht mhtml",
    SMIME: "p7m",
    ZIP: "zip zipx",
    TAR: "tar",
    RAR: "rar",
    SEVEN_ZIP: "7z",
    GZIP: "gz tgz",
    BZIP2: "bz2 tbz tbz2",
    XZ: "xz txz lzma",
    OTHER_ARCHIVE: "ace arj cab lha lzh uue",
}
_BY_ENDING = {each: kind for kind, endings in _ENDINGS.items() for each in endings.split()}
_BY_DECLARED_TYPE = {
    "application/x-pkcs7-mime": SMIME,
    "application/x-zip-compressed": ZIP,
    "application/xhtml+xml": HTML,
    "message/global": MESSAGE,
}
_NOT_FOR_BROWSERS = ("txt", "md", "doc", "xls")  # even if they hold HTML

# Parts of Office and OpenDocument files.
_MACRO_PART = re.compile(
    r"(?:.*/)?vbaProject\.bin|xl/macrosheets/.+|Basic/[^/]+/(?!script-l)[^/]+\.xml", re.I
)
_OFFICE_ENDINGS = ("docx", "xlsx", "pptx", "ppsx", "odt", "ods", "odp")
_INERT_PART = re.compile(
    r".*\.(?:xml|rels|vml|rdf|png|jpe?g|gif|svg|tiff?|[ew]mf|wdp|mp[34]|odttf|fntdata|xlsx|docx)"
    r"|.*/printerSettings\d*\.bin|mimetype|.*/",
    re.I,
)

# The fixed part of a zip entry, with the length of the name that follows it (APPNOTE 4.3.12). The
# high byte of the method is zero, which makes a chance match in packed data rare.
_ENTRY = re.compile(rb"PK\x01\x02.{7}\0.{16}(..).{16}", re.S)
_FIXED_BYTES = 46
_LONGEST_ENTRY = _FIXED_BYTES + 0xFFFF


def _matcher(signatures: dict[str, bytes]) -> Callable[[bytes], str]:
    """Gives the type whose signature fits first, or an empty string."""
    types = list(signatures)
    pattern = re.compile(b"|".join(b"(%b)" % each for each in signatures.values()), re.S)
    return lambda head: types[(fit.lastindex or 0) - 1] if (fit := pattern.match(head)) else ""


_by_signature, _by_weak_signature = _matcher(_SIGNATURES), _matcher(_WEAK_SIGNATURES)


def type_by_content(name: str, head: bytes, size: int, longer_head: Callable[[int], bytes]) -> str:
    """Empty if no signature fits. `head` is the first `HEAD_BYTES` of the file."""
    if sniffed := _by_signature(head):
        return sniffed
    if size > _DISK_MARK_AT and longer_head(_DISK_MARK_AT + 5)[_DISK_MARK_AT:] in _DISK_MARKS:
        return _DISK_IMAGE
    if ending(name) == "url" and len(head) < HEAD_BYTES and _BOOKMARK.fullmatch(head):
        return BOOKMARK
    # A DOS program has no signature.
    if ending(name) == DOS_ENDING and _NOT_TEXT.search(head) and not head.startswith(_UTF_16_MARKS):
        return "" if _by_weak_signature(head) == PICTURE else "application/x-dosexec"
    return ""


def claimed_type(name: str, declared_type: str) -> str:
    return _BY_ENDING.get(ending(name)) or _BY_DECLARED_TYPE.get(declared_type, declared_type)


def ways_to_open(
    name: str, declared_type: str, sniffed: str, head: bytes, tail: bytes
) -> list[str]:
    """The formats to look into. One file can be several, such as a GIF that ends in a zip file."""
    if not head:
        return []
    claimed, weak = claimed_type(name, declared_type), _by_weak_signature(head)
    if weak == MESSAGE and declared_type.startswith(("text/", "message/")):
        weak = ""  # such as a patch, or the header that a bounce quotes
    if sniffed == PDF and claimed != PDF and not head.startswith(b"%PDF-"):
        sniffed = "" if weak or claimed.startswith("text/") else sniffed  # it only quotes a PDF
    if sniffed in (HTML, SVG) and ending(name) in _NOT_FOR_BROWSERS:
        sniffed = ""
    if sniffed and claimed in (PDF, TNEF):
        claimed = ""
    ways = [sniffed, weak, claimed, ZIP if _END_OF_ZIP in tail and sniffed != OLE else ""]
    ways = [HTML if way == SVG else PICTURE if way.startswith("image/") else way for way in ways]
    return [way for way in dict.fromkeys(ways) if way in _OPENED]


def as_saved(name: str) -> str:
    """Windows drops dots and spaces from the end of a name, and the name of its main stream."""
    name = name.rstrip(_DROPPED)
    has_stream = name[-len(_STREAM) :].lower() == _STREAM
    return name[: -len(_STREAM)].rstrip(_DROPPED) if has_stream else name


def ending(name: str) -> str:
    """In lower case."""
    _, dot, last = as_saved(name).rpartition(".")
    is_ending = dot and len(last) <= budgets.ENDING_CHARACTERS and last.replace("-", "").isalnum()
    return last.lower() if is_ending else ""


def short_name(name: str) -> str:
    """The name as it is stored. A long name keeps its end, so padding cannot hide the extension."""
    limit = budgets.NAME_CHARACTERS
    return name if len(name) <= limit else as_saved(name)[-limit:]


def has_macro_part(names: Iterable[str]) -> bool:
    return any(map(_MACRO_PART.fullmatch, names))


def is_plain_office_file(name: str, parts: list[str]) -> bool:
    """Whether its name opens it in Office, and the names of its parts show nothing to unpack."""
    has_index = "[Content_Types].xml" in parts or "META-INF/manifest.xml" in parts
    return ending(name) in _OFFICE_ENDINGS and has_index and all(map(_INERT_PART.fullmatch, parts))


def may_hold_qr_code(head: bytes) -> bool:
    """True unless the header of the picture shows that it has no room for one."""
    if head.startswith(b"\x89PNG"):
        return has_room_for_qr_code(int.from_bytes(head[16:20]), int.from_bytes(head[20:24]))
    if head.startswith(b"GIF"):
        return has_room_for_qr_code(*(int.from_bytes(head[at : at + 2], "little") for at in (6, 8)))
    at = 2 if head.startswith(b"\xff\xd8") else len(head)
    while len(segment := head[at : at + 9]) == 9 and segment[0] == 0xFF:
        if segment[1] in _JPEG_FRAMES:
            return has_room_for_qr_code(int.from_bytes(segment[5:7]), int.from_bytes(segment[7:]))
        at += 2 + int.from_bytes(segment[2:4])
    return True


def has_room_for_qr_code(*sides: int) -> bool:
    """False for a tiny picture, and for a wide, short one such as a logo."""
    short, long = sorted(sides)
    return short >= (budgets.QR_SIDE_PIXELS if long < 1.5 * short else budgets.BANNER_PIXELS)


def zip_names(blocks: Iterable[bytes]) -> Iterator[str]:
    """Nothing is unpacked, so no bomb goes off and no password is needed.

    The entries of the central directory are found by their signature as the file streams past.
    `zipfile` would need all of the file at once, and refuses damaged ones that other programs open.
    """
    data, room = b"", 0
    for block in chain(blocks, [None]):
        data += block or b""
        room += len(block or b"")
        # An entry that starts later than this may not be whole yet.
        limit = len(data) if block is None else max(len(data) - _LONGEST_ENTRY, 0)
        for entry in _ENTRY.finditer(data, 0, limit + _FIXED_BYTES - 1):
            # Names that are longer together than the file overlap, and would cost quadratic time.
            # Those are given as empty, which leaves the file to the helper.
            claimed = int.from_bytes(entry[1], "little")
            length = claimed if claimed <= room else 0
            room -= length
            name = data[entry.end() : entry.end() + length]
            yield as_saved(name.decode(errors="replace"))[-budgets.NAME_CHARACTERS :]
        data = data[limit:]
