"""Messages that make common parsers crash, hang or run out of memory."""

import bz2
import gzip
import lzma
import random
import struct

import zstandard
from compressed_rtf.crc32 import crc32
from PIL import Image

from tests.support.files import (
    attachment,
    mixed,
    ole_of,
    pdf,
    qr_image,
    rar_of,
    saved,
    seven_zip_of,
    signed,
    tar_of,
    tnef,
    tnef_attribute,
    zip_of,
)

MEGABYTE = 1 << 20
_HTML = "Content-Type: text/html\n\n"


def _nested(depth):
    opening = (f"Content-Type: multipart/mixed; boundary=b{n}\n\n--b{n}\n" for n in range(depth))
    return "".join(opening) + "\ntext\n"


def _subject(text):
    return f"Subject: {text}\n\ntext\n"


def _noise(size):
    return random.Random(0).randbytes(size)


def _links(make, count):
    return _HTML + "".join(f'<a href="{make(n)}">x</a>' for n in range(count))


def _invitation(lines):
    return attachment(b"BEGIN:VCALENDAR\r\n" + lines, "a.ics")


def _nested_alternatives(depth):
    opening = (
        f"Content-Type: multipart/alternative; boundary=b{n}\n\n--b{n}\n" for n in range(depth)
    )
    return "".join(opening) + f"\ntext\n--b{depth - 1}\n" * depth


def pdf_of_forms(depth=12):
    """Each form draws the next ten times."""
    form = b"<</Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</X %d 0 R>>>>/Length 60>>stream\n%b\nendstream"
    forms = [form % (n + 4, b"/X Do " * 10) for n in range(depth)]
    return pdf([b"BT /F 9 Tf (first page) Tj ET", b"/X Do"], objects=forms)


def _rtf_bomb():
    """Copies from the dictionary, each as long as a copy can be."""
    packed = (b"\xff" + b"\x00\x0f" * 8) * 20_000
    return struct.pack("<II4sI", len(packed) + 12, 1 << 30, b"LZFu", crc32(packed)) + packed


def _wrapped(wrap, depth):
    content = b"x"
    for _ in range(depth):
        content = wrap(content)
    return content


def _empty_files(count):
    return {f"{n}.e{n}": b"" for n in range(count)}


def _tiled(tile, side):
    image = Image.new("L", (side, side), "white")
    for x in range(0, side, tile.width):
        for y in range(0, side, tile.height):
            image.paste(tile, (x, y))
    return image


def _looping_ole():
    content = ole_of({"Workbook": b""})
    return content[:512] + struct.pack("<I", 1) * 128 + content[1024:]


SHAPES = {
    "1,000 deep": lambda: _nested(1000),
    "15,000 deep": lambda: _nested(15_000),
    "50,000 deep": lambda: _nested(50_000),
    "10,000 parts": lambda: "Content-Type: multipart/mixed; boundary=b\n\n" + "--b\n\ntext\n" * 10_000,
    "50,000 attached messages": lambda: "Content-Type: message/rfc822\n\n" * 50_000,
    "1 MB subject": lambda: _subject("a " * (MEGABYTE // 2)),
    "1 MB of encoded words": lambda: _subject("=?utf-8?q?a?= " * (MEGABYTE // 14)),
    "96 KB of unclosed encoded words": lambda: _subject("=?a?q?" * 16_000),
    "1 MB of semicolons in a parameter": lambda: f'Content-Type: text/plain; a="{";" * MEGABYTE}"\n\n',
    "a 48 KB line": lambda: _subject("x") + "a" * 48_677 + "\n",
    "4 MB of empty lines": lambda: _subject("x") + "\n" * (2 * MEGABYTE),
    "4 MB of dots": lambda: _subject("x") + ".\n" * (4 * MEGABYTE // 3),
    "100,000 forged headers": lambda: "X-Spam-Flag: NO\n" * 100_000 + _subject("x"),
    "charsets that raise": lambda: "Content-Type: text/plain; charset=idna\nSubject: =?undefined?q?a?=\n\nxn--\n",
    "50,000 nested divs": lambda: _HTML + "<div>" * 50_000,
    "1 MB of nesting": lambda: _HTML + "<b>" * (MEGABYTE // 3),
    "50,000 attributes": lambda: _HTML + "<p " + " ".join(f"a{n}=1" for n in range(50_000)) + ">",
    "unclosed formatting, then paragraphs": lambda: _HTML + "".join(f"<b a={n}>" for n in range(2000)) + "<p>x" * 4000,
    "30 KB of unclosed tags": lambda: _HTML + "<a " * 10_000,
    "unmatched end tags": lambda: _HTML + "<i>" * 20_000 + "</b>" * 25_000,
    "unclosed comments and styles": lambda: _HTML + "<!--<style " * 50_000,
    "distinct hidden links": lambda: _HTML + "".join(f"<a hidden href={n}>" for n in range(50_000)),
    "a 5,000-digit reference": lambda: _HTML + f"&#{'1' * 5000};",
    "spaces after href": lambda: _HTML + "".join(f"<a href={' ' * (4000 + n)}>" for n in range(100)),
    "combining marks": lambda: _subject("x") + "".join(chr(0x36F - n * n % 101) for n in range(20_000)),
    "expanding characters": lambda: _subject("x") + "\ufdfa" * 100_000,
    "long dotted names": lambda: _HTML + "".join(f"<a href=h{n}>{'a.' * 99}1</a>" for n in range(2000)),
    "500 alternatives deep": lambda: _nested_alternatives(500),
    "nested comments in every part": lambda: mixed(*[f"Content-Type: text/plain {'(' * 60_000}{')' * 60_000}\n\nx"] * 9),
    "long parameter lists in every part": lambda: mixed(*[f"Content-Type: text/plain{';name*1=a' * 20_000}\n\nx"] * 9),
    "a 5,000-digit parameter section": lambda: f"Content-Type: text/plain; name*{'1' * 5000}=a\n\n",
    "4 MB of bytes in no charset": lambda: attachment(_noise(4 * MEGABYTE), "", "text/plain"),
    "1,000 parts in no charset": lambda: mixed(*[attachment(_noise(600), "", "text/plain")] * 1000),
    "encoded words in no charset": lambda: f"To: {'=?a?q?=E9?= =?b?q?=E8?= ' * 160}\n" * 200 + "\n",
    "file names in no charset": lambda: mixed(*[f"Content-Type: a/b; name={'=?a?q?=E9?==?b?q?=E8?=' * 45}\n"] * 1000),
    "soft line breaks": lambda: "Content-Type: text/plain; format=flowed; delsp=yes\n\n" + "".join(f">>{n} \n" for n in range(100_000)),
    "redirectors inside redirectors": lambda: _links(lambda n: "".join(f"http://h{n}-{m}.example/?u=%252525" for m in range(150)), 100),
    "percent signs in links": lambda: _links(lambda n: f"http://h.example/{n}" + "%252525%ff" * 500, 100),
    "long international hosts": lambda: _links(lambda n: f"http://{n}" + "".join(chr(0x4E00 + m) for m in range(1600)), 100),
    "700 international hosts": lambda: _links(lambda n: f"http://{n}" + "".join(chr(0x4E00 + m * 71) for m in range(240)), 700),
    "one international host of 500 KB": lambda: _links(lambda n: "http://" + "".join(chr(0x4E00 + m * m % 20_000) for m in range(170_000)), 1),
    "one punycode host of 500 KB": lambda: _links(lambda n: "http://xn--" + "".join(f"{m:x}" for m in range(110_000)), 1),
    "20,000 numeric hosts in text": lambda: _subject("x") + " ".join(f"http://0x{n:x}/" for n in range(20_000)),
    "1,000 attached pages": lambda: mixed(*[attachment(b"<html><a href=//a.example>" + b"<b>" * 300, "a.htm")] * 1000),
    "1,000 unknown files": lambda: mixed(*[attachment(b"<" * 8000, "a")] * 1000),
    "PDF: 100 MB of packed text": lambda: attachment(pdf([b"BT /F 9 Tf (word) Tj ET " * (4 * MEGABYTE)]), "a.pdf"),
    "PDF: forms that multiply": lambda: attachment(pdf_of_forms(), "a.pdf"),
    "PDF: 100 such files": lambda: mixed(*[attachment(pdf_of_forms(), "a.pdf")] * 100),
    "PDF: 100,000 nested arrays": lambda: attachment(pdf([b""], objects=[b"[" * 100_000]), "a.pdf"),
    "PDF: 20,000 links": lambda: attachment(pdf([b""], [f"http://h{n}.example/" for n in range(20_000)]), "a.pdf"),
    "PDF: 8 MB of noise": lambda: attachment(b"%PDF-1.4\n" + _noise(8 * MEGABYTE), "a.pdf"),
    "zip: 100 MB of zeros": lambda: attachment(zip_of({"a.txt": bytes(100 * MEGABYTE)}), "a.zip"),
    "zip: 50,000 names": lambda: attachment(zip_of({f"{n}.e{n}": b"" for n in range(50_000)}), "a.zip"),
    "zip: names that overlap": lambda: attachment((b"PK\1\2" + bytes(24) + b"\xff" * 18) * 100_000, "a.zip"),
    "zip: 100 files of long names": lambda: mixed(*[attachment(zip_of({f"{'é' * 99}{m}.e{n}x{m}": b"" for m in range(60)}), "a.zip") for n in range(100)]),
    "zip: 200 deep": lambda: attachment(_wrapped(lambda inner: zip_of({"a.zip": inner}), 200), "a.zip"),
    "zip: archives that multiply": lambda: attachment(_wrapped(lambda inner: zip_of({f"{n}.zip": inner for n in range(9)}), 6), "a.zip"),
    "zip: a page of 100 MB": lambda: attachment(zip_of({"a.htm": b" on=" * (25 * MEGABYTE)}), "a.zip"),
    "zip: 1,000 files": lambda: mixed(*[attachment(zip_of({"a": b"x"}), "a.zip")] * 999),
    "zip: 12 MB of noise": lambda: attachment(zip_of({"a.tar": _noise(12 * MEGABYTE)}, 0), "a.zip"),
    "gzip: 100 MB of zeros": lambda: attachment(gzip.compress(bytes(100 * MEGABYTE), 1), "a.tar.gz"),
    "gzip: 100,000 members": lambda: attachment(gzip.compress(b"") * 100_000, "a.gz"),
    "bzip2: 100 MB of zeros": lambda: attachment(bz2.compress(bytes(MEGABYTE)) * 100, "a.tar.bz2"),
    "xz: 100 MB of zeros": lambda: attachment(lzma.compress(bytes(MEGABYTE)) * 100, "a.tar.xz"),
    "zstd: 100 MB of zeros": lambda: attachment(zstandard.compress(bytes(100 * MEGABYTE)), "a.tar.zst"),
    "tar: 30,000 names": lambda: attachment(gzip.compress(tar_of(_empty_files(30_000)), 1), "a.tgz"),
    "rar: 50,000 names": lambda: attachment(rar_of(_empty_files(50_000)), "a.rar"),
    "rar: 200 deep": lambda: attachment(_wrapped(lambda inner: rar_of({"a.rar": inner}), 200), "a.rar"),
    "7z: inside a zip": lambda: attachment(zip_of({"a.7z": seven_zip_of({"a.tar": bytes(40 * MEGABYTE)})}), "a.zip"),
    "7z: 100 MB of zeros": lambda: attachment(seven_zip_of({"a.tar": bytes(100 * MEGABYTE)}), "a.7z"),
    "7z: 5,000 names": lambda: attachment(seven_zip_of(_empty_files(5000)), "a.7z"),
    "7z: 30 deep": lambda: attachment(_wrapped(lambda inner: seven_zip_of({"a.7z": inner}), 30), "a.7z"),
    "OLE: sectors in a loop": lambda: attachment(_looping_ole(), "a.xls"),
    "S/MIME: 200 deep": lambda: attachment(_wrapped(signed, 200), "smime.p7m"),
    "S/MIME: 100,000 open sequences": lambda: attachment(b"\x30\x80" * 100_000, "smime.p7m"),
    "eml: 15,000 deep": lambda: attachment(_nested(15_000).encode(), "a.eml"),
    "eml: 500 parts of HTML": lambda: attachment(mixed(*[_HTML + "<b>x" * 2000] * 500).encode(), "a.eml"),
    "page: 100 KB of near misses": lambda: attachment(b"<input " + b" type = ' &#00 onx =" * 4500, "a.htm"),
    "picture: 100 megapixels": lambda: attachment(saved(Image.new("1", (10_000, 10_000))), "a.png"),
    "picture: 16 transparent megapixels": lambda: attachment(saved(Image.new("RGBA", (4000, 4000))), "a.png"),
    "picture: progressive noise": lambda: attachment(saved(Image.frombytes("L", (3000, 3000), _noise(9_000_000)), "JPEG", progressive=True), "a.jpg"),
    "picture: 1,000 QR codes": lambda: attachment(saved(_tiled(qr_image("http://a.example/", 2), 2100)), "a.png"),
    "picture: 1,000 files": lambda: mixed(*[attachment(saved(qr_image("http://a.example/")), "a.png")] * 999),
    "TNEF: 300,000 attributes": lambda: attachment(tnef() + tnef_attribute(0x8004, b"ab") * 300_000, "winmail.dat"),
    "TNEF: packed RTF": lambda: attachment(tnef(rtf=_rtf_bomb()), "winmail.dat"),
    "TNEF: 4,000,000,000 recipients": lambda: attachment(tnef() + tnef_attribute(0x9004, b"\xff" * 4 + bytes(8)), "winmail.dat"),
    "calendar: 100,000 folds": lambda: _invitation(b"SUMMARY:" + b"".join(b"%d\r\n " % n for n in range(100_000))),
    "calendar: unclosed parameters": lambda: _invitation(b"".join(b'SUMMARY;a=%d"' % n for n in range(100_000))),
    "calendar: 100,000 escapes": lambda: _invitation(b"".join(b"URL:\\n\\,%d\n" % n for n in range(100_000))),
}  # fmt: skip
