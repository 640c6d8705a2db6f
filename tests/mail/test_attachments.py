import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psutil
import pytest
from compressed_rtf import compress
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.classifier.features import prepare
from spamfilter.config import Config
from spamfilter.config.settings import ModelOptions
from spamfilter.mail import budgets
from spamfilter.mail.attachments import formats
from spamfilter.mail.attachments.formats import zip_names
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import Message, to_crlf
from spamfilter.policy.decision import decide
from spamfilter.scan.scanner import Scanner
from tests.support.files import attachment, mixed, pdf, pdf_page, tnef, zip_of
from tests.support.hostile import pdf_of_forms
from tests.support.mail import GTUBE, extract_of, ham

URL = "https://prize.example/x"
PAGE = f'<html><body>Claim it <a href="{URL}">now</a>'.encode()
PDF = pdf([pdf_page("Claim it now")], [URL])


def read(*attachments, body="See attached."):
    return extract_of(mixed(f"\n{body}", *attachments).encode())


def running_helper():
    read(attachment(PDF, "a.pdf"))
    (found,) = [p for p in psutil.Process().children() if "helper_main" in " ".join(p.cmdline())]
    return found


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (PAGE, "scan.dat"),
        (b"GIF89a<!---->" + PAGE, "scan.HTM. "),
        (PAGE.decode().encode("utf-16"), "scan.html"),
        (b'<?xml version="1.0"?><svg><a href="%b"><text>Claim it now' % URL.encode(), "logo"),
        (PDF, "photo.jpg"),
        (b"junk\n" + PDF, ""),
        (b'BEGIN:VCALENDAR\nSUMMARY;A="b:c":Cla\n im it\\nnow\nUID:1\nURL:' + URL.encode(), "a"),
        (b"BEGIN:VCALENDAR\r\nX-ALT-DESC;FMTTYPE=text/html:" + PAGE, "a.ics"),
        (tnef(text=b"Claim it now " + URL.encode()), "winmail.dat"),
        (tnef(html=PAGE), "winmail.dat"),
        (tnef(rtf=compress(rb"{\rtf1\ansi Claim {\b it} now %b}" % URL.encode())), "winmail.dat"),
    ],
    ids=range(11),
)
def test_the_words_and_links_of_a_file_are_read(content, name):
    found = read(attachment(content, name))
    assert found.text.startswith("See attached.\n")
    assert found.text.endswith("Claim it now")
    assert found.link_hosts == ["prize.example"]


def test_only_the_first_pages_of_a_pdf_are_read():
    found = read(attachment(pdf([pdf_page(f"page{n}") for n in range(9)]), "a.pdf"))
    assert found.text.split()[2:] == [f"page{n}" for n in range(budgets.PDF_PAGES)]


@pytest.mark.parametrize(
    ("content", "media_type"),
    [
        (b"MZ\x90\0", "application/x-msdownload"),
        (b"L\0\0\0\1\x14\2\0", "application/x-ms-shortcut"),
        (bytes(0x8001) + b"CD001", "application/x-iso9660-image"),
        (b"words", ""),
    ],
    ids=range(4),
)
def test_a_file_is_known_by_its_content(content, media_type):
    (file,) = read(attachment(content, "a.png", "image/png")).files
    assert (file.name, file.declared_type, file.sniffed_type) == ("a.png", "image/png", media_type)


def test_a_page_that_asks_for_a_password_is_noted():
    form = "<input TYPE='password'>once"
    shown = f"Content-Type: text/html; name=c.htm\n\n{form}"
    found = read(attachment(PAGE, "a.htm"), attachment(form.encode(), "b.htm"), shown)
    assert [file.asks_for_password for file in found.files] == [False, True, True]
    assert found.text.count("once") == 2


def test_filler_hides_no_kind_of_file():
    archive = zip_of({f"{n}.txt": b"SECRET" for n in range(3000)} | {"dir/pay.pdf.exe": b"MZ"})
    filler = [attachment(b"x", f"{n}.png") for n in range(2 * budgets.ATTACHMENTS)]
    found = read(
        *filler, attachment(archive, "a.png"), attachment(tnef(names=["é.txt", "b.js"]), "c")
    )
    assert {"dir/pay.pdf.exe", "b.js"} <= {name for f in found.files for name in f.inner_names}
    assert "holds .exe" in found.parts
    assert b"SECRET" not in msgspec.msgpack.encode(found)


@given(st.integers(1000, 100_000))
def test_each_name_in_a_zip_is_found_once_wherever_blocks_end(size):
    blocks = [_ARCHIVE[at : at + size] for at in range(0, len(_ARCHIVE), size)]
    assert list(zip_names(blocks)) == _NAMES


_NAMES = [f"{'é' * 80}{n}" for n in range(600)]
_ARCHIVE = zip_of(dict.fromkeys(_NAMES, b""))


@pytest.mark.parametrize(
    "header",
    [
        "Content-Type: text/plain\nContent-Disposition: attachment",
        "Content-Type: application/octet-stream; name=a.html",
        "Content-Type: text/css",
        "Content-Type: message/rfc822\nContent-Disposition: attachment\n\nSubject: a",
    ],
)
def test_attached_text_comes_last_and_takes_nothing_from_the_body(header):
    body, salt = (" ".join(f"{word}{n}" for n in range(2000)) for word in ("body", "salt"))
    found = extract_of(mixed(f"{header}\n\n{salt}", f"\n{body}").encode())
    assert found.text.startswith(body)
    assert 0 < len(found.text) - len(body) < budgets.ATTACHED_CHARACTERS + 5


def test_the_digest_covers_attachments():
    def digest(part):
        return prepare(read(part), ModelOptions()).content

    one, other = (attachment(byte * 200, "a.gpg") for byte in (b"1", b"2"))
    assert digest(one) == digest(one + "\n\n") != digest(other)


def test_a_plain_message_keeps_the_digest_of_its_old_extract():
    url = f"http://a.example/?u=http://b.example/{'c' * 300}"
    old = Extract([("subject", "x")], "see", links=[(url[:200], "")])
    new = extract_of(f"Subject: x\n\nsee {url}".encode())
    assert prepare(old, ModelOptions()).content == prepare(new, ModelOptions()).content


@pytest.mark.parametrize(
    ("content", "text"),
    [(pdf_of_forms(), ["first", "page"]), (b"%PDF-1.4 damaged", [])],
    ids=range(2),
)
def test_a_document_that_fails_costs_only_its_own_text(content, text):
    found = read(attachment(content, "a.pdf"), attachment(PAGE, "b.htm"), body="body")
    assert found.text.split() == ["body", *text, "Claim", "it", "now"]
    assert [file.is_unread for file in found.files] == [True, False]
    assert "Claim" in read(attachment(PDF, "a.pdf")).text


def test_a_helper_that_died_between_messages_is_replaced():
    found = running_helper()
    found.kill()
    os.waitid(os.P_PID, found.pid, os.WEXITED | os.WNOWAIT)
    assert "Claim" in read(attachment(PDF, "a.pdf")).text


def test_threads_get_their_own_documents_back():
    def text(number):
        return read(attachment(pdf([pdf_page(str(number))]), "a.pdf"), body="").text

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, range(20))) == list(map(str, range(20)))


def test_a_stuck_helper_holds_up_no_other_scan_and_the_rest_is_scored(taught, monkeypatch):
    scanner, stuck, verdicts = Scanner(Config(state_dir=str(taught.state))), running_helper(), []
    stuck.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(budgets, "DOCUMENT_WAIT_SECONDS", 0.5)

    async def scan(content):
        scanned = await scanner.scan(Envelope(), Message(to_crlf(content)))
        verdicts.append(decide(scanned.cases[0]).verdict)

    async def both():
        await asyncio.gather(scan(mixed(f"\n{GTUBE}", attachment(PDF, "a")).encode()), scan(ham()))

    asyncio.run(both())
    assert verdicts == ["ham", "spam"]
    assert not stuck.is_running()


def test_zip_names_that_overlap_are_read_only_as_far_as_the_file_is_long():
    content = (b"PK\1\2" + bytes(24) + b"\xff" * 18) * 5000
    names = list(formats.zip_names([content]))
    assert len(names) == 5000 and sum(map(bool, names)) <= len(content) // 0xFFFF
    assert not formats.is_plain_office_file("a.docx", ["[Content_Types].xml", "word/a.xml", ""])
    assert formats.is_plain_office_file("a.docx", ["[Content_Types].xml", "word/a.xml"])
