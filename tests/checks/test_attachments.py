"""Dangerous files are found however they are wrapped, and harmless ones pass."""

import base64
import binascii
import bz2
import gzip
import io
import lzma
import random
import struct
from pathlib import Path

import msgspec
import pytest
import zstandard
from asn1crypto import cms
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from spamfilter.checks import attachments, senders
from spamfilter.checks.base import Evidence, Kind
from spamfilter.config import Config
from spamfilter.config.settings import Policy, Site
from spamfilter.mail import budgets
from spamfilter.mail.attachments import helper
from spamfilter.mail.envelope import Envelope
from tests.support.files import (
    PACKERS,
    PROGRAM,
    attachment,
    mixed,
    ole_of,
    pdf,
    pdf_page,
    qr_image,
    rar_of,
    saved,
    seven_zip_of,
    signed,
    tar_of,
    tnef,
    zip_of,
)
from tests.support.filter import Filter
from tests.support.mail import extract_of, header
from tests.support.office import Office

CASES = Path(__file__).parent / "cases" / "attachments"
FILTER = Filter(0)
DANGER = "DANGEROUS_ATTACHMENT"
URL = "https://login.prize.example/x"
LOGO = saved(Image.new("RGB", (200, 50), "blue"))
INVOICE = pdf([pdf_page("An invoice")] * 5)
WORD = {"[Content_Types].xml": b"<Types/>", "word/document.xml": b"<w/>", "word/media/a.png": LOGO}
FIELD = b"<input type=password>"


@pytest.fixture(autouse=True)
def time_to_spare(monkeypatch):
    """So that a busy machine changes no finding."""
    monkeypatch.setattr(budgets, "DOCUMENT_WAIT_SECONDS", 60)


def decision(content, **policy):
    return FILTER.scan(content, Config(policy=Policy(**policy)), Envelope()).decision


def findings_of(content, **policy):
    tests = [found.test for found in decision(content, **policy).case.findings]
    return {test.name for test in tests if test in attachments.CHECK.tests}


def carrying(*parts):
    return ("From: tom@partner.example\n" + mixed("\nSee attached.", *parts)).encode()


def findings(name, content, media_type="application/octet-stream", **policy):
    return findings_of(carrying(attachment(content, name, media_type)), **policy)


def noise(size):
    return random.Random(0).randbytes(size)


def filler(size):
    return base64.encodebytes(noise(size * 3 // 4))


def encrypted_zip(name):
    content = bytearray(zip_of({name: b"secret"}))
    content[6] = content[content.index(b"PK\1\2") + 8] = 1
    return bytes(content)


def package(name, content):
    name = name.encode() + b"\0"
    return bytes(6) + name * 2 + bytes(8) + name + struct.pack("<I", len(content)) + content


def pdf_holding(name, content):
    stream = b"<</Type/EmbeddedFile/Length %d>>stream\n%b\nendstream" % (len(content), content)
    tree = b"/Names<</EmbeddedFiles<</Names[(a)<</F(%b)/EF<</F 3 0 R>>>>]>>>>" % name.encode()
    return pdf([b""], objects=[stream]).replace(b"/Catalog", b"/Catalog" + tree, 1)


# Each turns the name and the content of a file into those of a file that holds it.
WRAPPERS = {
    "zip": lambda name, content: ("a.zip", zip_of({name: content})),
    "zip behind a GIF": lambda name, content: ("a.zip", b"GIF89a" + zip_of({name: content})),
    "zip in a GIF": lambda name, content: ("a.gif", b"GIF89a" + zip_of({name: content})),
    "joined zips": lambda name, content: ("a.zip", zip_of({name: content}) + zip_of({"b": b"b"})),
    "7z": lambda name, content: ("a.7z", seven_zip_of({name: content})),
    "rar": lambda name, content: ("a.rar", rar_of({name: content})),
    "tar": lambda name, content: ("a", tar_of({name: content})),
    "gzip": lambda name, content: (f"{name}.gz", gzip.compress(content)),
    "bzip2": lambda name, content: (f"{name}.bz2", bz2.compress(content)),
    "xz": lambda name, content: (f"{name}.xz", lzma.compress(content, preset=0)),
    "zstd": lambda name, content: (f"{name}.zst", zstandard.compress(content)),
    "eml": lambda name, content: ("a.eml", mixed(attachment(content, name)).encode()),
    "S/MIME": lambda name, content: ("smime.p7m", signed(attachment(content, name).encode())),
    "TNEF": lambda name, content: ("winmail.dat", tnef(names=[name], data=content)),
    "PDF": lambda name, content: ("a.pdf", pdf_holding(name, content)),
}


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("dot-com-name", None),
        ("archive-7z-rar", DANGER),
        ("archive-compressed", DANGER),
        ("archive-nested", DANGER),
        ("eml-as-octet-stream", DANGER),
        ("zip-behind-gif", DANGER),
        ("empty-parts-first", DANGER),
        ("password-by-entity", "PASSWORD_PAGE"),
        ("macro", "MACROS"),
        ("encrypted-zip", "ENCRYPTED_FILE"),
        ("smuggling", "SCRIPTED_PAGE"),
    ],
)
def test_the_cases(case, expected):
    found = findings_of((CASES / f"{case}.eml").read_bytes())
    assert expected in found if expected else not found


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_file_is_judged_by_its_name_and_by_its_content(wrapper):
    wrap = WRAPPERS[wrapper]
    for name, content in (("a.js", b"run()"), ("a.dat", PROGRAM), ("a.com", b"\xb4\x09\xcd\x00")):
        assert DANGER in findings(*wrap(name, content))
        assert DANGER in findings(*WRAPPERS["zip"](*wrap(name, content)))
    for name, content in (
        ("a.csv", b"MZ,Mozambique"),
        ("example.com", b"zone"),
        ("a.pdf", INVOICE),
    ):
        assert findings(*wrap(name, content)) <= {"ABRIDGED"}  # the GIFs are no whole pictures


_PADDED_ARCHIVES = [
    lambda name, content: (
        "a.zip",
        zip_of({f"{n}.e{n}": b"" for n in range(300)} | {name: content}),
    ),
    lambda name, content: ("a.tar", tar_of({"a.bin": noise(200_000), name: content})),
    lambda name, content: ("a.rar", rar_of({name: content}, method=0x33)),
    lambda name, content: ("a.zip", zip_of({name: content})[:-9]),
    lambda name, content: (name + " " * 300, content),
]
PADDINGS = {
    "empty parts": ["\n"] * 1000,
    "part headers": [f"X-A: {'a' * 30_000}\n\n"] * 9,
    "dashes": ["\n" + "--\n" * 100_000],
    "tiny files": [attachment(b"x", f"{n}.e{n}") for n in range(60)],
    "tiny archives": [attachment(gzip.compress(b"x"), "a.gz")] * 51,
    "tiny pages": [attachment(b"<p>" * 900, "a.htm")] * 40,
}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from([("invoice.exe", PROGRAM), ("invoice.pdf", PROGRAM), ("a.vbs", b"rem")]),
    st.lists(st.sampled_from([*WRAPPERS.values(), *_PADDED_ARCHIVES]), max_size=12),
    st.sampled_from(["application/octet-stream", "text/plain", "image/png", "application/pdf"]),
    st.lists(st.sampled_from(list(PADDINGS)), max_size=2),
)
def test_no_wrapping_and_no_padding_passes_a_program_without_a_finding(file, wraps, kind, paddings):
    name, content = file
    for wrap in wraps:
        name, content = wrap(name.strip() if name.endswith(" ") else name, content)
    parts = [part for padding in paddings for part in PADDINGS[padding]]
    case = decision(carrying(*parts, attachment(content, name, kind))).case
    tests = [found.test for found in case.findings]
    assert any(test.kind is not Kind.SIGN and test in attachments.CHECK.tests for test in tests)


@pytest.mark.parametrize("padding", PADDINGS)
def test_a_program_behind_padding_is_a_danger(padding):
    assert DANGER in findings_of(carrying(*PADDINGS[padding], attachment(b"x", "invoice.exe")))


@pytest.mark.parametrize(
    "before",
    [{f"{n}.e{n}": b"" for n in range(200)}, {f"{n}/": b"" for n in range(10_000)}],
    ids=["endings", "folders"],
)
def test_a_program_behind_padding_in_a_zip_is_a_danger(before):
    assert DANGER in findings("a.zip", zip_of(before | {"invoice.exe" + " " * 300: b"x"}))


def test_a_program_in_the_middle_of_a_large_encoded_message_is_a_danger():
    text = "\n" + filler(budgets.ENCODED_BYTES).decode()
    inner = mixed(text, attachment(b"x", "a.exe"), text).encode()
    assert findings("", inner, "message/rfc822") - {"ABRIDGED"} == {DANGER}


def test_encoded_text_behind_too_many_parts_is_read():
    text = attachment(f"Claim it {URL}".encode(), "", "text/plain")
    found = extract_of(carrying(*PADDINGS["empty parts"], text))
    assert (found.link_hosts, found.is_cut) == (["login.prize.example"], True)


@pytest.mark.parametrize(
    ("budget", "value"),
    [
        ("DOCUMENTS", 0),
        ("DOCUMENT_BYTES", 9),
        ("DOCUMENT_CPU_SECONDS", 1e-6),
        ("DOCUMENT_WAIT_SECONDS", 0),
    ],
)
def test_a_budget_of_the_helper_that_runs_out_is_a_doubt(monkeypatch, budget, value):
    monkeypatch.setattr(budgets, budget, value)
    files = {f"{n}.txt": b"x" for n in range(3000)}
    assert findings("a.zip", zip_of(files | {"a.dat": PROGRAM})) == {"UNREAD_FILE"}


def nested(depth):
    return zip_of({"a.zip": nested(depth - 1)}) if depth else PROGRAM


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.zip", lambda: nested(budgets.ARCHIVE_DEPTH + 2)),
        (
            "a.tgz",
            lambda: gzip.compress(bytes(1 << 20)) * 33 + gzip.compress(tar_of({"a.js": b""})),
        ),
        ("a.rar", lambda: rar_of({"a.pdf": INVOICE}, method=0x33)),
        ("a.cab", lambda: b"MSCF\0\0\0\0"),
        ("a.7z", lambda: b"GIF89a" + seven_zip_of({"a.js": b"x"})),
        ("a.pdf", lambda: pdf_holding("a.js", b"x").replace(b"/EmbeddedFiles", b"/Other")),
    ],
)
def test_what_cannot_be_seen_is_a_doubt(name, make):
    assert findings(name, make()) - {"ABRIDGED"} == {"UNREAD_FILE"}


def test_an_ending_that_the_site_lists_is_not_lost_without_a_doubt():
    archive = zip_of({f"{n}.e{n}": b"" for n in range(200)})
    assert findings("a.zip", archive, dangerous_attachments=("e199",)) == {"UNREAD_FILE"}
    assert findings("a.zip", zip_of({"a.js": PROGRAM}), dangerous_attachments=()) == set()


@pytest.mark.parametrize(
    "part",
    [
        lambda: "Content-Type: text/html\n\n" + filler(2 * budgets.TEXT_BYTES).decode(),
        lambda: f"Content-Type: a/b{';a=b' * 40_000}; name=a.txt\n\nx",
        lambda: "Content-Transfer-Encoding: base64\n\n" + "YQ==\n" * 10_001,
        lambda: "Content-Type: message/partial; id=1; number=2\n\nTVqQ",
        lambda: attachment(b"x", "=?utf-8?q?a.exe?=" + "=?utf-8?q??=" * 100),
    ],
    ids=["HTML", "header", "base64", "fragment", "name"],
)
def test_a_budget_of_the_message_that_runs_out_is_a_doubt(part):
    assert "UNREAD_PARTS" in findings_of(carrying(part()))


@pytest.mark.parametrize(
    "text",
    [filler(30_000).decode(), " ".join(f"http://h{n}.example/" for n in range(101))],
    ids=["text", "links"],
)
def test_a_long_text_is_only_a_sign(text):
    assert findings_of(carrying(f"\n{text}")) == {"ABRIDGED"}


@pytest.mark.parametrize(
    "page",
    [
        b"<INPUT title='>' type = '&#x50;&#097ssword'>",
        b"".join(b"<b a=%d>" % n for n in range(6000)) + FIELD,
        filler(300_000) + FIELD + filler(300_000),
        FIELD.decode().encode("utf-16"),
    ],
    ids=range(4),
)
def test_a_password_field_is_found_however_it_is_written(page):
    assert findings("a.html", page) == {"PASSWORD_PAGE"}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.docx", zip_of(WORD | {"word/vbaProject.bin": b"x"}), "MACROS"),
        ("a.doc", zip_of(WORD | {"word/a.xml": ole_of({"_VBA_PROJECT": b""})}), "MACROS"),
        ("a.rtf", ole_of({"WordDocument": b"", "_VBA_PROJECT": b""}), "MACROS"),
        ("a.xls", ole_of({"Workbook": b"\x85\0\x08\0\0\0\0\0\0\1"}), "MACROS"),
        ("a.odt", zip_of({"Basic/Standard/Module1.xml": b"x"}), "MACROS"),
        ("a.url", b"[InternetShortcut]\r\nURL=https://a.example/\r\n", "WEB_SHORTCUT"),
        ("a.url", b"[InternetShortcut]\r\nURL=file://a.example/a.exe\r\n", DANGER),
        ("a.url", b"[InternetShortcut]\nURL=http://a.example/\nIconFile=//a.example/a", DANGER),
        ("a.svg", b"<svg onload='a()'/>", "SCRIPTED_PAGE"),
        ("a.svgz", gzip.compress(b"<svg><x:script>a()</x:script>"), "SCRIPTED_PAGE"),
        ("a.htm", b"<a href='&#106;avascript:a()'>", "SCRIPTED_PAGE"),
        ("a.zip", encrypted_zip("a.pdf"), "ENCRYPTED_FILE"),
        ("a.rar", rar_of({"a.pdf": b"x"}, flags=4), "ENCRYPTED_FILE"),
        ("a.7z", seven_zip_of({"a.pdf": b"x"}, "secret"), "ENCRYPTED_FILE"),
        ("a.docx", ole_of({"EncryptedPackage": b""}), "ENCRYPTED_FILE"),
        ("a.doc", ole_of({"WordDocument": bytes(11) + b"\1"}), "ENCRYPTED_FILE"),
        (
            "a.pdf",
            INVOICE.replace(
                b"trailer<<",
                b"trailer<</Encrypt<</Filter/Standard/V 1/R 2/P 0/O(%b)/U(%b)>>"
                % (b"a" * 32, b"a" * 32),
            ),
            "ENCRYPTED_FILE",
        ),
        ("smime.p7m", cms.ContentInfo({"content_type": "enveloped_data"}).dump(), "ENCRYPTED_FILE"),
        ("a.zip", encrypted_zip("a.exe"), DANGER),
        ("a.rar", rar_of({"a.exe": b"x"}, method=0x33), DANGER),
        ("a.doc", ole_of({"\1Ole10Native": package("a.vbs", b"rem")}), DANGER),
        ("a.msg", ole_of({"__substg1.0_37010102": PROGRAM}), DANGER),
        ("a.gz", b"\x1f\x8b\x08\x08" + bytes(6) + b"a.js\0" + gzip.compress(b"x")[10:], DANGER),
        *((f"a.{ending}", b"x", DANGER) for ending in ("one", "url", "rdp", "library-ms")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_file_gets_its_test(name, content, expected):
    found = findings(name, content)
    assert DANGER in found if expected == DANGER else found == {expected}


ORDINARY = {
    "logo.png": LOGO,
    "logo.jpg": saved(Image.new("RGB", (200, 50)), "JPEG"),
    "logo@example.com": LOGO,
    "www.example.com": b"A list of hosts\n",
    "codes.csv": b"MZ,Mozambique\nNA,Namibia\n",
    "letter.docx": zip_of(WORD),
    "page.html": b"<style>input[type=password]{}</style><input name=q><p>Buy online = cheap",
    "fix.patch": b"-\tmagic = 1\n+\tmagic = 2\n",
    "empty.zip": b"",
}


def test_ordinary_files_get_no_finding_and_need_no_helper(monkeypatch):
    monkeypatch.setattr(helper, "read_document", None)
    assert not findings_of(carrying(*(attachment(c, name) for name, c in ORDINARY.items())))


def test_ordinary_documents_get_no_finding():
    mac = zip_of({"__MACOSX/._a.zip": b"\0\5\x16\7" + bytes(80), "a.docx": zip_of(WORD)})
    files = [(ole_of({"WordDocument": b""}), "a.doc"), (mac, "a.zip"), *[(INVOICE, "a.pdf")] * 8]
    assert not findings_of(carrying(*(attachment(*file) for file in files)))


def test_a_failed_helper_junks_no_good_mail_and_passes_no_program(monkeypatch):
    monkeypatch.setattr(helper, "read_document", lambda *_: helper.Reply([], 0.0, False))
    good = decision(
        carrying(attachment(INVOICE, "a.pdf"), attachment(zip_of({"a.com": b"a"}), "a.zip"))
    )
    assert good.verdict != "spam" and good.warning
    assert findings("a.7z", seven_zip_of({"a.exe": PROGRAM})) == {"UNREAD_FILE"}
    assert DANGER in findings("a.zip", zip_of({"a.exe": PROGRAM}))


@pytest.mark.parametrize("reason", ["known", "reply"])
def test_an_expected_sender_is_excused_source_code_but_no_program(monkeypatch, reason):
    source = (CASES / "reply-with-source-code.eml").read_bytes()
    assert findings_of(source) == {DANGER}
    if reason == "known":
        monkeypatch.setattr(Evidence, "is_known", True)
    else:
        monkeypatch.setattr(senders, "is_reply", lambda *_: True)
    assert findings_of(source) == {"ARCHIVED_SCRIPT"}
    assert findings("a.zip", zip_of({"login.html": FIELD})) == {"ARCHIVED_SCRIPT"}
    assert findings("a.zip", encrypted_zip("a.pdf")) == set()
    for file in (
        ("a.js", b"x"),
        WRAPPERS["eml"]("a.js", b"x"),
        WRAPPERS["zip"]("a.lnk", b"x"),
        WRAPPERS["zip"]("a.js", PROGRAM),
    ):
        assert DANGER in findings(*file)


def test_source_code_in_answer_to_the_recipients_own_mail_is_only_warned_of():
    office, wei = Office(Site(domains=("example.org",))), "wei@example.org"
    answer = (CASES / "reply-with-source-code.eml").read_bytes()
    assert office.receive(answer, wei).decision.verdict == "spam"
    asked = f"From: {wei}\nMessage-ID: {header(answer, 'In-Reply-To')}\n\nCould you send it?\n"
    office.send(asked.encode(), wei, "karl@dev.example")
    decision = office.receive(answer, wei).decision
    assert {"REPLY", "ARCHIVED_SCRIPT"} <= set(decision.test_names)
    assert decision.verdict != "spam" and decision.warning


def test_signed_mail_is_read():
    found = extract_of((CASES / "smime-opaque.eml").read_bytes())
    assert found.text and found.link_hosts == ["prize.example"]


def drawn(image):
    """As the content of a PDF page, with a square for each dark pixel."""
    dark = (divmod(at, image.width) for at, value in enumerate(image.tobytes()) if not value)
    return b"".join(b"%d %d 4 4 re " % (4 * x, 700 - 4 * y) for y, x in dark) + b"f"


def transparent(image):
    black = Image.new("RGBA", image.size)
    black.putalpha(image.point(lambda value: 255 - value))
    return black


@pytest.mark.parametrize(
    "make",
    [
        lambda: (CASES / "qr.eml").read_bytes(),
        lambda: carrying(attachment(saved(qr_image(URL, 1), "GIF"), "a")),
        lambda: carrying(attachment(saved(qr_image(URL, 80), "JPEG"), "a")),
        lambda: carrying(attachment(saved(qr_image(URL), "WEBP"), "a")),
        lambda: carrying(attachment(saved(transparent(qr_image(URL))), "a")),
        lambda: carrying(attachment(saved(qr_image(URL), "PDF"), "a.pdf")),
        lambda: carrying(attachment(pdf([drawn(qr_image(URL, 1))]), "a.pdf")),
        lambda: carrying(attachment(*WRAPPERS["eml"]("a", saved(qr_image(URL)))[::-1])),
        lambda: (
            b"Content-Type: text/html\n\n<img src='data:image/png;base64,%b'>"
            % base64.b64encode(saved(qr_image(URL)))
        ),
    ],
    ids=["case", "tiny", "large", "webp", "transparent", "pdf", "paths", "eml", "data"],
)
def test_the_link_in_a_qr_code_is_read(make):
    assert extract_of(make()).link_hosts == ["login.prize.example"]


def test_qr_codes_are_not_looked_for_beside_a_long_text():
    text = "\n" + "word " * budgets.LITTLE_CHARACTERS
    assert not extract_of(carrying(text, attachment(saved(qr_image(URL)), "a.png"))).link_hosts


def test_what_is_stored_of_many_long_names_is_small():
    archives = (zip_of({f"{'a' * 190}.e{n}x{m}": b"" for m in range(60)}) for n in range(60))
    found = extract_of(carrying(*(attachment(archive, "a.zip") for archive in archives)))
    assert len(msgspec.msgpack.encode(found.files)) < 40_000


def uuencoded(name, content):
    lines = (binascii.b2a_uu(content[at : at + 45]).decode() for at in range(0, len(content), 45))
    return f"begin 644 {name}\n{''.join(lines)}`\nend\n"


NAMED = "Content-Type: application/octet-stream{}\nContent-Disposition: attachment{}\n\nx"
DISGUISES = {
    "uuencode": f"\nSee this.\n{uuencoded('a.js', b'x')}",
    "uuencode, by its content": f"\n{uuencoded('a.txt', b'x')}{uuencoded('b.pdf', PROGRAM)}",
    "uuencode in base64": attachment(uuencoded("a.js", b"x").encode(), "", "text/plain"),
    "a zip in uuencode": f"\n{uuencoded('a.zip', zip_of({'a.exe': b'x'}))}",
    "begin-base64": "\nbegin-base64 644 a.js\neA==\n====\n",
    "yEnc": "\n=ybegin line=128 size=1 name=a.js\nx\n=yend size=1\n",
    "a second filename": NAMED.format("", '; filename="a.txt"; filename="a.js"'),
    "name and filename": NAMED.format("; name=a.js", "; filename=a.txt"),
    "filename and filename*": NAMED.format("", "; filename=a.js; filename*=utf-8''a.txt"),
    "a second field": NAMED.format("", "; filename=a.txt\nContent-Disposition: x; filename=a.js"),
    "a stream's name": attachment(b"x", "a.js::$DATA"),
    "a stream's name in a zip": attachment(zip_of({"a.js. ::$data": b"x"}), "a.zip"),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_file_that_only_some_programs_would_save_as_a_program_is_a_danger(disguise):
    content = carrying(DISGUISES[disguise])
    assert findings_of(content) == {"DANGEROUS_ATTACHMENT"}
    assert findings("a.eml", content) == {"DANGEROUS_ATTACHMENT"}


def test_text_that_speaks_of_uuencode_has_no_file():
    assert findings_of(carrying("\nIt starts with\nbegin 644 setup.exe\nand then stops.")) == set()


def test_an_empty_attachment_in_a_pdf_hides_no_other():
    import pypdfium2

    document = pypdfium2.PdfDocument(pdf([b""]))
    for name, content in (("a.txt", b""), ("b.dat", PROGRAM)):
        document.new_attachment(name).set_data(content)
    document.save(saved := io.BytesIO())
    assert findings("a.pdf", saved.getvalue()) == {"DANGEROUS_ATTACHMENT"}


@pytest.mark.parametrize("name", ["a.gz", "a.bz2", "a.xz", "deflate.zip"])
def test_a_line_end_behind_a_packed_file_is_no_damage(name):
    assert findings(name, PACKERS[name](b"<feedback/>") + b"\r\n") == set()


def test_a_large_pdf_is_read():
    picture = b"<</Length %d>>stream\n%b\nendstream" % (12 << 20, noise(12 << 20))
    assert findings("a.pdf", pdf([pdf_page("An offer")], objects=[picture])) == set()
