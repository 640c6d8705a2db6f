"""Mail as people hand it over: pasted, saved by an editor, forwarded, or not mail at all."""

import codecs
import io

import pytest

from spamfilter.admin.inputs import recipient_named
from spamfilter.errors import InputProblem
from spamfilter.mailboxes import read_stream
from tests.support.mail import extract_of, forwarding, ham, mbox, spam, write_folder


def resaved(text):
    stream = io.BufferedReader(io.BytesIO(codecs.BOM_UTF8 + text.encode()))
    (message,) = read_stream(stream, "", 1 << 20, False)
    return message.content


def labelled(charset, body):
    return ham(body=body, headers=f"Content-Type: text/plain; charset={charset}\n").decode()


@pytest.mark.parametrize(
    ("charset", "body"),
    [
        ("koi8-r", "Привет, как дела"),
        ("iso-8859-2", "Zażółć gęślą jaźń"),
        ("iso-8859-1", "Grüße für später"),
        ("gb2312", "会议改到星期四"),
        ("shift_jis", "会議は木曜日です"),
        ("iso-2022-jp", "会議は木曜日です"),
        ("utf-8", "Привет"),
    ],
)
def test_decoded_mail_becomes_the_message_that_was_sent(charset, body):
    text = labelled(charset, body)
    assert resaved(text) == text.encode(charset)
    assert extract_of(resaved(text)).text == body
    assert body in extract_of(resaved(forwarding(text.encode()).decode())).text


@pytest.mark.parametrize("charset", ["koi8-r", "us-ascii", "utf-16", "unheard-of", "ü", '""'])
def test_text_that_its_charset_cannot_hold_is_still_read(charset):
    assert extract_of(resaved(labelled(charset, "Привет 会議"))).text == "Привет 会議"


def test_html_that_names_its_own_charset_is_read_once():
    page = '<meta charset="windows-1251"><p>Привет'
    text = ham(body=page, headers="Content-Type: text/html\n").decode()
    assert extract_of(resaved(text)).text == "Привет"


def test_data_files_and_piped_paths_are_not_mail_but_plain_text_is(trained, scratch):
    for name in ("logo.svg", "list.CSV", "note.txt"):
        (scratch / name).write_text("from,subject\nalice,lunch\n")
    for path, stdin in (("logo.svg", b""), ("list.CSV", b""), ("", bytes(scratch / "note.txt"))):
        given = scratch / path if path else "-"
        assert "no mail header" in trained.run("check", given, stdin=stdin, codes=(65,)).stderr
        trained.run("train", "--spam", given, stdin=stdin, codes=(65,))
    assert "learned 1" in trained.run("train", "--ham", scratch / "note.txt").stdout


def test_train_learns_what_was_forwarded(trained, scratch):
    def learned(*arguments, stdin=b""):
        before = len(trained.reports())
        trained.run("train", *arguments, stdin=stdin)
        return sorted(report["subject"] for report in trained.reports()[before:])

    forward = forwarding(spam(91, subject="one"), spam(92, subject="two"))
    assert learned("--spam", "-", stdin=forward) == ["one", "two"]
    assert learned("--as-is", "--spam", "-", stdin=forward) == ["Fwd"]
    missed = forwarding(trained.start().deliver(spam(93, subject="missed")))
    decoy = forwarding(ham(94), sender="x@spam.example")
    assert learned("--spam", write_folder(scratch / "f", [missed, decoy])) == ["Fwd", "missed"]
    archive = mbox([forwarding(spam(95)), ham(96, subject="lunch")])
    assert learned("--ham", "-", stdin=archive) == ["Fwd", "lunch"]


@pytest.mark.parametrize(
    "text",
    [
        "Alice <alice@example.org>",
        '"Smith, Alice (bob@example.org)" <Alice@example.org>;',
        "alice@example.org (Alice)",
        "mailto:alice@example.org",
        " alice@example.org ",
    ],
)
def test_a_recipient_as_people_copy_it(text):
    assert recipient_named(text) == "alice@example.org"


def test_a_login_stays_and_two_addresses_are_refused():
    assert recipient_named("<b>alice</b>") == "<b>alice</b>"
    with pytest.raises(InputProblem, match="Give one"):
        recipient_named("alice@example.org, bob@example.org")


def test_the_commands_take_a_display_name(trained):
    trained.run("train", "--user", "A <alice@example.org>", "--spam", "-", stdin=ham(99))
    named = ("--user", "Alice Smith <alice@example.org>")
    assert "REPORTED_SPAM" in trained.check(ham(99), *named)["tests"]
    assert "REPORTED_SPAM" in trained.objects("explain", "-", *named, stdin=ham(99))[0]["tests"]
