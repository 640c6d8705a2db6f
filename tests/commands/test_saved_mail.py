"""`train` on mailboxes as mail programs save them."""

import bz2
import io
import lzma
import shutil

import pytest

from spamfilter.mail.message import to_crlf
from spamfilter.mailboxes import read_stream
from tests.support.files import zip_of
from tests.support.mail import ham, mbox, spam, write_folder
from tests.support.system import ROOT

CASES = ROOT / "tests/commands/mailboxes"
SEPARATOR = b"From a@example.org Mon Mar  3 10:00:00 2025\n"


def read(content, name="box"):
    found = read_stream(io.BufferedReader(io.BytesIO(content)), name, 1 << 20, False)
    return [each.skipped or to_crlf(each.content).strip() for each in found]


def emlx(content, flags=1):
    properties = b"<plist><dict><key>flags</key><integer>%d</integer></dict></plist>\n" % flags
    return b"%-10d\n%b<?xml version='1.0'?>\n%b" % (len(content), content, properties)


@pytest.mark.parametrize(
    ("name", "label", "learned", "skipped"),
    [
        ("thunderbird-bare-from.mbox", "ham", 3, "0"),
        ("body-from-weekday.mbox", "ham", 1, "0"),
        ("thunderbird-uncompacted-inbox.mbox", "ham", 1, "2 (2: deleted"),
        ("takeout-all-mail.mbox", "ham", 1, "2 (2: labelled or filed as Spam or Trash"),
        ("takeout-all-mail.mbox", "spam", 1, "2 (2: not labelled as Spam"),
    ],
)
def test_the_known_cases(site, name, label, learned, skipped):
    output = site.run("train", f"--{label}", CASES / name).stdout
    assert f"learned {learned} (" in output
    assert f"skipped {skipped}" in output


@pytest.mark.parametrize("line_end", [b"\r", b"\r\n"])
def test_an_mbox_is_the_same_whatever_its_line_ends(line_end):
    content = (CASES / "thunderbird-uncompacted-inbox.mbox").read_bytes()
    assert read(content.replace(b"\n", line_end)) == read(content)


def test_an_emlx_is_its_message_whatever_its_line_ends():
    content = (CASES / "apple.emlx").read_bytes()
    message = to_crlf(content.partition(b"\n")[2][:528]).strip()
    assert read(content) == read(to_crlf(content)) == [message]


@pytest.mark.parametrize("gap", [b"", b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "separator",
    [
        SEPARATOR,
        b"From \r\n",
        b"From MAILER-DAEMON\n",
        b"From a at example.org  Mon Mar  3 10:00:00 2025\n",
        b"From - Mo, 03 M\xc3\xa4r 2025 10:00:00 +0100\n",
    ],
)
def test_only_a_separator_with_a_header_behind_it_splits(separator, gap):
    bodies = (
        f"x\n\n{SEPARATOR.decode()}was the line that I saw.",
        "x\n\nFrom Monday, 09:00\nTo: all staff",
        "x\n\nFrom \n\nFrom me",
        "x\n\nFrom 0a1b2c Mon Sep 17 00:00:00 2001\nFrom: a@b\nSubject: [PATCH] y\n\nz",
    )
    messages = [ham(number, body=body) for number, body in enumerate(bodies)]
    content = b"".join(separator + message + gap for message in messages)
    assert read(content) == [message.strip() for message in messages]


def test_content_length_keeps_an_unquoted_mbox_in_a_body_only_if_it_fits():
    body = b"See this:\n\n" + mbox([spam(1), spam(2)])
    for length, count in ((len(body), 2), (len(body) + 9, 4)):
        first = b"From: a@b\nContent-Length: %d\n\n%b" % (length, body)
        assert len(read(SEPARATOR + first + b"\n" + mbox([ham()]))) == count


def test_a_sender_cannot_mark_their_mail_as_deleted():
    forged = b"Received: by mx\r\nX-Mozilla-Status: 0008\r\nX-Gmail-Labels: Trash\r\n" + spam()
    by_mutt = ham(headers="Status: RO\nX-Status: D\n")
    assert read(mbox([forged, by_mutt])) == [forged.strip(), "deleted"]


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_compressed_files(compress):
    assert read(compress(ham())) == [ham().strip()]
    assert read(compress(ham())[:-20]) == ["damaged"]


def test_a_zip():
    files = {"a/1.eml": ham(1), "__MACOSX/a/._1.eml": b"\0", "b": mbox([ham(2)]), "c.txt": b"Hi"}
    content = zip_of(files)
    assert read(content, "a.ZIP") == ["index-file", ham(1).strip(), ham(2).strip(), "no-header"]
    assert read(content[:-30], "a.zip") == ["damaged"]
    assert read(content[:50] + b"\0" * 9 + content[59:], "a.zip")[1] == "damaged"
    assert read(content, "letter.docx") == ["not-mail"]


def test_outlooks_files_get_advice(site, scratch):
    (scratch / "a.msg").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600))
    assert "msgconvert" in site.run("train", "--ham", scratch / "a.msg", codes=(65,)).stdout


def test_the_trees_of_apple_mail_and_thunderbird(site, scratch):
    files = {
        "INBOX.mbox/Info.plist": b"<?xml?><plist/>",
        "INBOX.mbox/0A/Data/1/Messages/1.emlx": emlx(ham(1)),
        "INBOX.mbox/0A/Data/1/Messages/2.partial.emlx": emlx(ham(2)),
        "INBOX.mbox/0A/Data/1/Messages/3.emlx": emlx(spam(3), flags=3),
        "INBOX.mbox/0A/Data/1/Attachments/2/2/forwarded.eml": spam(4),
        "Junk.mbox/0A/Data/Messages/5.emlx": emlx(spam(5)),
        "Exported.mbox/mbox": mbox([ham(6)]),
        "Exported.mbox/table_of_contents": b"\0\r\xbb\xa0",
        "Local/Inbox": mbox([ham(7)]),
        "Local/Trash": mbox([spam(8)]),
        "Local/msgFilterRules.dat": b'version="9"\nlogging="no"\n',
        "Maildir/cur/9:2,ST": spam(9),
    }
    for name, content in files.items():
        (scratch / "mail" / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / "mail" / name).write_bytes(content)
    output = site.run("train", "--ham", scratch / "mail").stdout
    parts = ("learned 4 (", "2: deleted", "2: labelled or filed as", "1: not mail", "3: an index")
    assert [part for part in parts if part not in output] == []
    assert "learned 1 " in site.run("train", "--spam", scratch / "mail/Junk.mbox").stdout


def test_text_is_litter_among_mail_but_not_among_texts(site, scratch):
    texts = write_folder(scratch / "texts", [b"A fine film, number %d." % n for n in range(20)])
    mail = write_folder(scratch / "mail", [ham(1), ham(2)])
    (mail / "README.txt").write_text("Good mail from March.")
    assert "skipped 1 (1: not mail" in site.run("train", "--ham", mail).stdout
    shutil.copy(mail / "0000.eml", texts / "like mail.txt")
    assert "skipped 0" in site.run("train", "--ham", texts).stdout
