"""What each format holds, for the walk in the helper process. Libraries are loaded on first use."""

import base64
import ctypes
import io
import re
import signal
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from itertools import islice
from typing import IO, Any, NamedTuple

from spamfilter.mail import budgets
from spamfilter.mail.attachments import formats
from spamfilter.mail.attachments.marks import Mark, page_marks


class Names(NamedTuple):
    names: list[str]


class Inner(NamedTuple):
    name: str
    open: Callable[[], IO[bytes]]
    declared_type: str = ""


class Words(NamedTuple):
    text: str = ""
    html: str = ""
    links: tuple[str, ...] = ()


class Picture(NamedTuple):
    draw: Callable[[], Any]  # gives a Pillow image


Items = Iterator[Mark | Names | Inner | Words | Picture]

_SMALLEST_PDF = (
    b"%PDF-1.4\n1 0 obj<</Pages<</Count 1/Kids[2 0 R]>>>>endobj\n"
    b"2 0 obj<</Type/Page/Contents 3 0 R>>endobj\n"
    b"3 0 obj<</Length 20>>stream\nBT /F 9 Tf (a) Tj ET\nendstream endobj\ntrailer<</Root 1 0 R>>"
)
_QR_SEGMENTS = 200  # of paths; the smallest code takes more to draw
_PICTURE_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF")
_QR_LIBRARIES = ("pyrxing", *(f"PIL.{name}ImagePlugin" for name in ("Png", "Jpeg", "Gif", "Bmp")))
_DECODING, _DISGUISES = "spamfilter.mail.decoding", "spamfilter.mail.attachments.disguises"
_UNICODE_PATH = re.compile(rb"up(..)\x01....", re.S)  # APPNOTE 4.6.9
_PDF_FILE = re.compile(rb"/Type\s*+/EmbeddedFile\b")
_HEADER_START = re.compile(rb"[!-9;-~]{1,100}:|\r?\n")
# The VBAInfoAtom of a presentation, with fHasMacros set (MS-PPT 2.4.11).
_PRESENTATION_MACROS = re.compile(rb"\x02\0\0\x04\x0c\0\0\0....\x01\0\0\0", re.S)
# The label, the path, the path of a temporary copy, and the size of an embedded file.
_PACKAGE = re.compile(rb".{6}([^\0]*+)\0([^\0]*+)\0.{8}([^\0]*+)\0(.{4})", re.S)


def opened(way: str, name: str, content: bytes, is_shown: bool) -> Items:
    """Raises any error if the file is damaged. Unless `is_shown`, a PDF's pages are skipped."""
    if way == formats.PDF:
        return _pdf(content, budgets.PDF_PAGES if is_shown else 0)
    if way in _STREAMS:
        return _compressed(way, name, content)
    if way == formats.SMIME:
        return _smime(name, content)
    return _OPENERS[way](content) if way in _OPENERS else iter([Mark.UNREAD])


def prepare(ways: list[str], reads_qr_codes: bool) -> None:
    """Loads what these formats need before the fork, so that later forks have it too."""
    for way in ways:
        for name in _LIBRARIES.get(way, ()):
            import_module(name)
    for name in _QR_LIBRARIES if reads_qr_codes else ():
        import_module(name)
    if formats.PDF in ways:
        _find_fonts()


@cache
def _find_fonts() -> None:
    list(_pdf(_SMALLEST_PDF, 1))


def _library(name: str) -> Any:
    """Imports a library with the CPU timer stopped: an import can exceed a file's time limit."""
    if name not in sys.modules:
        seconds, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        try:
            import_module(name)
        finally:
            signal.setitimer(signal.ITIMER_PROF, seconds)
    return sys.modules[name]


def _named(name: str, content: bytes, declared_type: str = "") -> Items:
    yield Names([name])
    yield Inner(name, partial(io.BytesIO, content), declared_type)


def _without_ending(name: str) -> str:
    return name.rstrip(". ").rpartition(".")[0]


# Archives


def _zip(content: bytes) -> Items:
    yield Names(list(islice(formats.zip_names([content]), budgets.ARCHIVE_ENTRIES + 1)))
    archive = _library("zipfile").ZipFile(io.BytesIO(content))
    entries = archive.infolist()
    for entry in entries:
        if other_names := _other_zip_names(entry):
            yield Names(other_names)
        if entry.flag_bits & 1:
            yield Mark.ENCRYPTED
        elif entry.compress_size and not entry.is_dir():
            yield Inner(entry.filename, partial(archive.open, entry))
    # Two zip files may be concatenated, and programs differ in which they open, so read both.
    before = content[: min((entry.header_offset for entry in entries), default=archive.start_dir)]
    if b"PK\x03\x04" in before:
        yield from _zip(before)


def _other_zip_names(entry: Any) -> list[str]:
    """A program may end a name at a NUL, or prefer the one in a Unicode Path field."""
    names = [entry.filename] if "\0" in entry.orig_filename else []
    for field in _UNICODE_PATH.finditer(entry.extra):
        size = int.from_bytes(field[1], "little") - 5
        names.append(entry.extra[field.end() :][:size].decode(errors="replace"))
    return names


def _tar(content: bytes) -> Items:
    archive = _library("tarfile").open(fileobj=io.BytesIO(content), mode="r:", ignore_zeros=True)
    for entry in archive:
        if not entry.isdir():
            yield Names([entry.name])
        if entry.isfile() and entry.size:
            yield Inner(entry.name, partial(archive.extractfile, entry))
    if not archive.members and content.strip(b"\0"):
        yield Mark.UNREAD


def _rar(content: bytes) -> Items:
    """No free library unpacks the format, so only the files that are stored are opened."""
    rarfile = _library("rarfile")
    rarfile.rar3_decompress = lambda *_, **__: b""  # it would run unrar to read a comment
    archive = rarfile.RarFile(io.BytesIO(content))
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    yield Names([entry.filename for entry in entries])
    if archive.needs_password():
        yield Mark.ENCRYPTED
    elif archive.strerror() or not entries:
        yield Mark.UNREAD
    for entry in entries:
        if entry.compress_type != rarfile.RAR_M0 or entry.file_redir:
            yield Mark.UNREAD
        elif not entry.needs_password():
            yield Inner(entry.filename, partial(archive.open, entry))


def _seven_zip(content: bytes) -> Items:
    py7zr = _library("py7zr")
    files = py7zr.io.BytesIOFactory(budgets.UNPACKED_BYTES)
    try:
        archive = py7zr.SevenZipFile(io.BytesIO(content), max_extract_size=budgets.UNPACKED_BYTES)
        yield Names([entry.filename for entry in archive.files if not entry.is_directory])
        archive.extractall(factory=files)  # into memory
    except py7zr.PasswordRequired:
        yield Mark.ENCRYPTED
    except Exception:  # the files before the damage or the limit are still looked at
        yield Mark.UNREAD
    for name, file in files.products.items():
        file.seek(0)
        yield Inner(name, partial(io.BytesIO, file.read()))


_STREAMS = {
    formats.GZIP: "gzip",
    formats.BZIP2: "bz2",
    formats.XZ: "lzma",
    formats.ZSTD: "zstandard",
}
_JOINED_ENDINGS = {"svgz": ".svg", **dict.fromkeys(("tgz", "tbz", "tbz2", "txz"), ".tar")}


def _compressed(way: str, name: str, content: bytes) -> Items:
    """One file. Programs name it after the outer file, or as a gzip header says."""
    library = _library(_STREAMS[way])
    if way == formats.GZIP:  # some mailers add line ends, which the library takes for damage
        content = content.rstrip(b"\r\n")
    names = [_without_ending(name) + _JOINED_ENDINGS.get(formats.ending(name), "")]
    if content.startswith(b"\x1f\x8b\x08") and content[3] & 8:  # FNAME, which follows FEXTRA
        start = 12 + int.from_bytes(content[10:12], "little") if content[3] & 4 else 10
        names.append(content[start : content.index(0, start)].decode("latin-1"))
    library.open(io.BytesIO(content)).read(1)  # raises if the file is only named so
    yield Names(names)
    for each in {formats.ending(each): each for each in names}.values():
        yield Inner(each, lambda: library.open(io.BytesIO(content)))


# Messages


def _message(content: bytes) -> Items:
    """Uses the standard parser: ours needs NumPy, and here the CPU timer stops a slow parse."""
    decoding, disguises = _library(_DECODING), _library(_DISGUISES)

    class Part(_library("email.message").Message):  # type: ignore[misc]
        def get_content_maintype(self) -> str:
            # The parser would open an attached message without decoding it first.
            return str(super().get_content_maintype()).replace("message", "application")

    for part in _library("email.parser").BytesParser(Part).parsebytes(content).walk():
        if part.is_multipart() or not part.get_payload():
            continue
        kind, charset = part.get_content_type(), part.get_content_charset("")
        name = decoding.decode_field(part.get_filename(""), charset)
        is_base64 = "base64" in str(part["content-transfer-encoding"]).lower()
        if is_base64:  # the parser stops at the first "=", and mail clients read on
            del part["content-transfer-encoding"]
        data = part.get_payload(decode=True)
        # Mail clients read on where the parser took a header, or a multipart, to have ended.
        if part.defects and b"content-type:" in data.lower():
            yield Mark.UNREAD
        if is_base64:
            data = data.replace(b"=\n", b"=\r\n")
            body = decoding.Body(data, 0, len(data), "base64")
            data = b"".join(body.blocks())
            if body.is_garbled:
                yield Mark.UNREAD
        is_text = kind in ("text/plain", formats.HTML)
        if is_text:
            text = decoding.to_text(data[: budgets.TEXT_BYTES], charset)
            yield Words(html=text) if kind == formats.HTML else Words(text)
        if name or not is_text or part.get_content_disposition() == "attachment":
            yield from _named(name, data, kind)
        naming = [*part.get_all("content-type", []), *part.get_all("content-disposition", [])]
        yield Names([each for each in disguises.all_names(list(map(str, naming))) if each != name])
        for file in disguises.files_in_text(data) if kind == "text/plain" else ():
            yield from _named(*file)


def _smime(name: str, content: bytes) -> Items:
    """The signature is not verified: it would earn the sender nothing."""
    if not content.startswith(b"\x30"):  # base64, with or without PEM's lines around it
        content = base64.b64decode(re.sub(rb"-----[A-Z0-9 ]+-----", b"", content))
    outer = _library("asn1crypto.cms").ContentInfo.load(content)
    kind = outer["content_type"].native
    if "enveloped" in kind:
        yield Mark.ENCRYPTED
    elif kind != "signed_data":
        yield Mark.UNREAD
    elif data := outer["content"]["encap_content_info"]["content"].native:
        is_message = _HEADER_START.match(data)
        yield from _named(_without_ending(name), data, formats.MESSAGE if is_message else "")


def _tnef(content: bytes) -> Items:
    tnef = _library("tnefparse").TNEF(content, do_checksum=False)
    names = list(map(_tnef_name, tnef.attachments))
    yield Names(names)

    def decoded(body: str | bytes) -> str:
        return body if isinstance(body, str) else body.decode(tnef.codepage or "cp1252", "replace")

    if tnef.htmlbody:
        yield Words(html=decoded(tnef.htmlbody))
    elif rtf := tnef.rtfbody:
        to_text = _library("striprtf.striprtf").rtf_to_text
        yield Words(decoded(to_text(rtf.decode("latin-1"), errors="replace")))
    elif tnef.body:
        yield Words(decoded(tnef.body))
    for name, attachment in zip(names, tnef.attachments, strict=True):
        yield Inner(name, partial(io.BytesIO, attachment.data))


def _tnef_name(attachment: Any) -> str:
    try:
        return str(attachment.long_filename())
    except UnicodeDecodeError as error:  # tnefparse takes every short name for UTF-8
        return error.object.decode(errors="replace").strip("\0")


# Documents


def _ole(content: bytes) -> Items:
    """Office files of the old formats, encrypted ones of the new, and Outlook's .msg files."""
    storage = _library("olefile").OleFileIO(io.BytesIO(content))

    def read(*path: str) -> bytes:
        return bytes(storage.openstream(list(path)).read()) if storage.exists(list(path)) else b""

    for *folder, stream in storage.listdir():
        match stream.lower():
            case "_vba_project":
                yield Mark.MACROS
            case "encryptedpackage" | "encryptedsummary":
                yield Mark.ENCRYPTED
            case "worddocument" if int.from_bytes(read(*folder, stream)[11:12]) & 1:  # fEncrypted
                yield Mark.ENCRYPTED
            case "workbook" | "book":
                yield from _workbook(read(*folder, stream))
            case "powerpoint document" if _PRESENTATION_MACROS.search(read(*folder, stream)):
                yield Mark.MACROS
            case "package":
                yield from _named("", read(*folder, stream))
            case "\x01ole10native" if package := _PACKAGE.match(data := read(*folder, stream)):
                *names, size = package.groups()
                yield Names([name.decode("latin-1") for name in names])
                inner = data[package.end() :][: int.from_bytes(size, "little")]
                yield from _named(names[0].decode("latin-1"), inner)
            case "__substg1.0_37010102":  # an attachment, beside its long and its short name
                given = [
                    read(*folder, f"__substg1.0_{tag}{form}").decode(encoding, "replace")
                    for tag in ("3707", "3704")
                    for form, encoding in (("001F", "utf-16-le"), ("001E", "cp1252"))
                ]
                yield from _named(next(filter(None, given), ""), read(*folder, stream))


def _workbook(stream: bytes) -> Items:
    """Reads the records before the first sheet (MS-XLS 2.1.7.20.3)."""
    end_of_globals, file_pass, bound_sheet = 0x0A, 0x2F, 0x85
    at = 0
    while at + 4 <= len(stream):
        record, size = struct.unpack_from("<HH", stream, at)
        if record == file_pass:
            yield Mark.ENCRYPTED
        elif record == bound_sheet and stream[at + 9] == 1:  # a sheet of Excel 4 macros
            yield Mark.MACROS
        if record in (file_pass, end_of_globals):
            return
        at += 4 + size


def _pdf(content: bytes, pages: int) -> Items:
    pypdfium2, pdfium = _library("pypdfium2"), _library("pypdfium2.raw")
    try:
        document = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        yield Mark.ENCRYPTED if error.err_code == pdfium.FPDF_ERR_PASSWORD else Mark.UNREAD
        return
    for file in map(document.get_attachment, range(document.count_attachments())):
        yield Names([file.get_name()])
        with suppress(pypdfium2.PdfiumError):  # as it raises for an empty file
            yield Inner(file.get_name(), partial(io.BytesIO, bytes(file.get_data())))
    if len(_PDF_FILE.findall(content)) > document.count_attachments():
        yield Mark.UNREAD  # such as a file that is pinned to a page
    for page in islice(document, pages):
        yield Words(links=tuple(islice(_pdf_links(pdfium, document, page), budgets.LINKS)))
        text = page.get_textpage()
        count = min(text.count_chars(), budgets.PIECE_CHARACTERS)
        # PDFium puts this non-character where a hyphen broke a word.
        yield Words(text.get_text_range(count=count).replace("\ufffe", ""))
        if count < budgets.LITTLE_CHARACTERS and _may_draw_qr_code(pdfium, page):
            yield Picture(partial(_rendered, page))


def _may_draw_qr_code(pdfium: Any, page: Any) -> bool:
    """Spares the rendering of a page that has only text, a few lines and a small logo."""
    segments = 0
    for each in page.get_objects():
        if each.type == pdfium.FPDF_PAGEOBJ_PATH:
            segments += pdfium.FPDFPath_CountSegments(each)
        is_image = each.type == pdfium.FPDF_PAGEOBJ_IMAGE
        if segments >= _QR_SEGMENTS or (
            is_image and formats.has_room_for_qr_code(*each.get_px_size())
        ):
            return True
    return False


def _pdf_links(pdfium: Any, document: Any, page: Any) -> Iterator[str]:
    position, link = ctypes.c_int(0), pdfium.FPDF_LINK()
    while pdfium.FPDFLink_Enumerate(page, position, link):
        action = pdfium.FPDFLink_GetAction(link)
        if size := pdfium.FPDFAction_GetURIPath(document, action, None, 0):
            url = ctypes.create_string_buffer(size)
            pdfium.FPDFAction_GetURIPath(document, action, url, size)
            yield url.value[: budgets.REDIRECT_CHARACTERS].decode(errors="replace")


# Pictures


def _rendered(page: Any) -> Any:
    scale = budgets.SEARCHED_SIDE_PIXELS / max(page.get_size())
    return page.render(scale=scale, grayscale=True).to_pil()


def _picture(content: bytes) -> Items:
    if formats.may_hold_qr_code(content[: formats.HEAD_BYTES]):
        yield Picture(partial(_decoded, content))


def _decoded(content: bytes) -> Any:
    pillow, side = _library("PIL.Image"), budgets.SEARCHED_SIDE_PIXELS
    image = pillow.open(io.BytesIO(content), formats=_PICTURE_FORMATS)
    image.draft("L", (side // 2, side // 2))  # JPEG decodes faster at a smaller size
    if image.width * image.height > budgets.PICTURE_PIXELS:
        raise ValueError("too large")
    if image.has_transparency_data:  # on white, as a mail client shows it
        image = pillow.alpha_composite(
            pillow.new("RGBA", image.size, "white"), image.convert("RGBA")
        )
    image = image.convert("L").reduce(max(max(image.size) // side, 1))
    if max(image.size) < 2 * budgets.BANNER_PIXELS:  # one pixel for a module is too little to find
        return image.resize((3 * image.width, 3 * image.height), pillow.Resampling.NEAREST)
    return image


def qr_codes(picture: Picture) -> list[str]:
    codes = _library("pyrxing").read_barcodes(picture.draw().convert("L"), formats=["QRCode"])
    return [code.text[: budgets.REDIRECT_CHARACTERS] for code in codes[: budgets.ATTACHED_LINKS]]


_OPENERS: dict[str, Callable[[bytes], Items]] = {
    formats.ZIP: _zip,
    formats.TAR: _tar,
    formats.RAR: _rar,
    formats.SEVEN_ZIP: _seven_zip,
    formats.MESSAGE: _message,
    formats.TNEF: _tnef,
    formats.OLE: _ole,
    formats.HTML: page_marks,
    formats.MACROS: lambda _: iter([Mark.MACROS]),
    formats.PICTURE: _picture,
}
_LIBRARIES = {
    **{way: (name, "tarfile") for way, name in _STREAMS.items()},
    formats.ZIP: ("zipfile", "encodings.cp437"),
    formats.TAR: ("tarfile",),
    formats.RAR: ("rarfile",),
    formats.SEVEN_ZIP: ("py7zr",),
    formats.MESSAGE: ("email.parser", "email.message", _DISGUISES),
    formats.SMIME: ("asn1crypto.cms", "email.parser", "email.message", _DISGUISES),
    formats.TNEF: ("tnefparse", "striprtf.striprtf"),
    formats.OLE: ("olefile",),
}
