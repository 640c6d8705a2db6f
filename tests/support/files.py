"""Small made-up attachments, and messages that carry them."""

import base64
import bz2
import gzip
import io
import lzma
import struct
import zipfile
import zlib

import zstandard


def attachment(content, name, media_type="application/octet-stream"):
    """A part, which is also a whole message."""
    disposition = f'Content-Disposition: attachment; filename="{name}"\n' if name else ""
    header = f"Content-Type: {media_type}\n{disposition}Content-Transfer-Encoding: base64\n"
    return f"{header}\n{base64.encodebytes(content).decode()}"


def mixed(*parts):
    body = "".join(f"--m\n{part}\n" for part in parts)
    return f"Content-Type: multipart/mixed; boundary=m\n\n{body}--m--\n"


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


PACKERS = {  # by a name for the file
    "a.gz": gzip.compress,
    "a.bz2": bz2.compress,
    "a.xz": lambda content: lzma.compress(content, preset=1),
    "a.zst": zstandard.compress,
    "deflate.zip": lambda content: zip_of({"a": content}),
    "bzip2.zip": lambda content: zip_of({"a": content}, zipfile.ZIP_BZIP2),
    "lzma.zip": lambda content: zip_of({"a": content}, zipfile.ZIP_LZMA),
}


def pdf(pages, links=(), objects=()):
    """Each page is a content stream. It has the font /F, and the first of `objects` as /X."""
    first = 3 + len(objects)
    kids = b" ".join(b"%d 0 R" % (first + 2 * n) for n in range(len(pages)))
    link = b"<</Subtype/Link/Rect[0 0 9 9]/A<</S/URI/URI(%b)>>>>"
    page = (
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents %d 0 R/Annots[%b]/Resources"
        b"<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>/XObject<</X 3 0 R>>>>>>"
    )
    found = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%b]>>" % (len(pages), kids),
        *objects,
    ]
    for packed in map(zlib.compress, pages):
        found.append(page % (len(found) + 2, b"".join(link % url.encode() for url in links)))
        found.append(
            b"<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream" % (len(packed), packed)
        )
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % pair for pair in enumerate(found, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF\n"


def pdf_page(text):
    return b"BT /F 9 Tf 9 700 Td (%b) Tj ET" % text.encode()


def tnef_attribute(name, data, level=1):
    return (
        struct.pack("<BHHI", level, name, 6, len(data))
        + data
        + struct.pack("<H", sum(data) % 65536)
    )


def tnef(text=b"", html=b"", rtf=b"", names=()):
    """A winmail.dat, as in MS-OXTNEF. `rtf` is compressed."""
    found = b"\x78\x9f\x3e\x22\1\0" + tnef_attribute(0x9007, struct.pack("<II", 1252, 0))
    if text:
        found += tnef_attribute(0x800C, text)
    for tag, value in ((0x1013, html), (0x1009, rtf)):
        if value:
            binary = struct.pack("<IHHII", 1, 0x0102, tag, 1, len(value))
            found += tnef_attribute(0x9003, binary + value + bytes(-len(value) % 4))
    for name in names:
        found += tnef_attribute(0x9002, bytes(14), 2) + tnef_attribute(
            0x8010, name.encode("cp1252") + b"\0", 2
        )
    return found
