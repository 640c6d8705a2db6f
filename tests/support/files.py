"""Small made-up attachments, and messages that carry them."""

import base64
import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
import zlib

import zstandard

# The header of a Windows program, with no code.
PROGRAM = b"MZ" + bytes(58) + b"\x40\0\0\0PE\0\0" + bytes(60)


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


def tar_of(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def seven_zip_of(files, password=None):
    import py7zr

    filters = None if password else [{"id": py7zr.FILTER_LZMA2, "preset": 0}]
    buffer = io.BytesIO()
    with py7zr.SevenZipFile(buffer, "w", filters=filters, password=password) as archive:
        for name, content in files.items():
            archive.writestr(content, name)
    return buffer.getvalue()


def rar_of(files, method=0x30, flags=0):
    """In the format of RAR 4. The content is stored, whatever the method and the flags claim."""

    def block(kind, flags, fields):
        header = struct.pack("<BHH", kind, flags, 7 + len(fields)) + fields
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    blocks = [b"Rar!\x1a\x07\0", block(0x73, 0, bytes(6))]
    for name, content in files.items():
        size, name = len(content), name.encode()
        fields = (size, size, 2, zlib.crc32(content), 0x210000, 20, method, len(name), 0x20)
        blocks += block(0x74, 0x8000 | flags, struct.pack("<IIBIIBBHI", *fields) + name), content
    return b"".join([*blocks, block(0x7B, 0x4000, b"")])


def ole_of(streams):
    """A compound file (MS-CFB) of up to 60 KB. Streams are padded, so that it needs no mini FAT."""
    none, end, sector = 0xFFFFFFFF, 0xFFFFFFFE, 512
    table, data = [0xFFFFFFFD], b""

    def store(content):
        nonlocal data
        count, first = -(-len(content) // sector), len(table)
        table.extend([*range(first + 1, first + count), end])
        data += content.ljust(count * sector, b"\0")
        return first

    def entry(name, kind, right, child, start, size):
        name = f"{name}\0".encode("utf-16-le")
        return struct.pack(
            "<64sHBBIII36xIQ", name, len(name), kind, 1, none, right, child, start, size
        )

    directory = entry("Root Entry", 5, none, 1, end, 0)
    for number, (name, content) in enumerate(streams.items(), 1):
        content, right = content.ljust(4096, b"\0"), number + 1 if number < len(streams) else none
        directory += entry(name, 2, right, none, store(content), len(content))
    fields = (0x3E, 3, 0xFFFE, 9, 6, 1, store(directory), 4096, end, 0, end, 0, 0)
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack("<16x5H10xII4x6I", *fields)
    sectors = (header, struct.pack(f"<{len(table)}I", *table))
    return b"".join(each.ljust(sector, b"\xff") for each in sectors) + data


def signed(content):
    """Opaque S/MIME, with no signer."""
    from asn1crypto import cms

    inner = {"content_type": "data", "content": content}
    data = {"version": "v1", "digest_algorithms": [], "encap_content_info": inner}
    outer = {"content_type": "signed_data", "content": data | {"signer_infos": []}}
    return cms.ContentInfo(outer).dump()


def qr_image(text, scale=4):
    import zxingcpp
    from PIL import Image

    code = zxingcpp.create_barcode(text, zxingcpp.BarcodeFormat.QRCode)
    return Image.fromarray(zxingcpp.write_barcode_to_image(code, scale))


def saved(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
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


def tnef(text=b"", html=b"", rtf=b"", names=(), data=b""):
    """A winmail.dat, as in MS-OXTNEF. `rtf` is compressed, and each file holds `data`."""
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
        found += tnef_attribute(0x800F, data, 2) if data else b""
    return found
