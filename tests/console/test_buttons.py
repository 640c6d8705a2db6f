"""The review, and the buttons that need root, in Chromium with a real Postfix and Dovecot."""

import signal
import socket
import subprocess

import pytest

from spamfilter.admin.assistant import is_assisted
from spamfilter.admin.hold import hold_queue
from spamfilter.config import load
from tests.support.browser import press, shown, signed_in
from tests.support.carrying import carrying
from tests.support.mail import ham, header, phish
from tests.support.postfix import POSITIONS, swaks
from tests.support.product import COMMAND
from tests.support.system import end, eventually

ALICE, BOB = "alice@example.org", "bob@example.org"


@pytest.fixture
def page(need, console, start, dovecot, monkeypatch):
    need("chromium")
    rules = [{"name": "programs", "test": "DANGEROUS_ATTACHMENT", "then": "hold"}]
    main = POSITIONS["milter"]["main"] + "header_checks = regexp:{{/^Subject:.wait/ HOLD}}\n"
    postfix = start(
        "milter", {"rules": rules, "feedback.dovecot_config": dovecot.config}, main=main
    )
    monkeypatch.setenv("MAIL_CONFIG", str(postfix.config))
    with signed_in(console) as tab:
        yield tab


@pytest.fixture
def assist(trained):
    started = []

    def assist():
        started.append(subprocess.Popen([*COMMAND, "assist", "--config", trained.config]))
        eventually(lambda: is_assisted(load(trained.config)))
        eventually((trained.state / "assistant.sock").exists)

    yield assist
    for process in started:
        end(process, signal.SIGTERM)


def asked(site, request):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(site.state / "assistant.sock"))
        connection.sendall(request)
        return connection.makefile("rb").read()


def test_one_key_answers_and_another_undoes(page, trained):
    swaks(phish(0, subject="<b>Parcel</b>"))
    swaks(ham(90, subject="Lunch"))
    eventually(lambda: page.goto("/review") and page.locator("main section").count() == 2)

    def key(letter):
        with page.expect_navigation():
            page.keyboard.press(letter)
        return shown(page)

    assert key("s").startswith("Taught as spam: <b>Parcel</b>")
    assert trained.status()["learned"]["spam"] == len(trained.reports()) // 2 + 1
    assert "Parcel" in key("u").partition("Review")[2]
    assert press(page, "Skip").startswith("Skipped: <b>Parcel</b>")
    assert "No message waits" in key("g")
    assert [report["label"] for report in trained.reports() if report["source"] == "console"] == [
        "ham"
    ]


def test_held_mail_is_released_and_discarded(page, trained, dovecot, assist):
    for number in (1, 2):
        swaks(carrying(ham(number, subject=f"tool {number}"), b"text", "setup.exe"))
    swaks(ham(3, subject="wait"))
    trained.history(count=3)
    page.goto("/held")
    why = "Hold it if it fails the test DANGEROUS_ATTACHMENT. Files setup.exe Found A program"
    assert "spamfilter release" in shown(page) and why in shown(page)
    assist()
    page.goto("/held")
    text = shown(page)
    assert "tool 1" in text and "spamfilter release" not in text and "wait" not in text
    assert why in text
    first = page.locator("main h2").first.inner_text()
    assert press(page, "Release").startswith("It is released.")
    assert header(eventually(dovecot.messages)[0], "Subject") == first
    assert "holds no mail" in press(page, "Discard")
    page.goto("/held?told=Call+this+number&by=0")
    assert "Call" not in shown(page)

    (other,) = hold_queue()
    for request in (
        b'{"action": "discard", "id": "%b"}' % other.id.encode(),
        b'{"action": "discard", "id": "ALL"}',
        b'{"action": "release", "id": "../a"}',
        b'{"action": "recall", "id": "999"}',
        b'{"action": "list", "config": "/tmp/a"}',
        b'{"action": "forget"}',
        b"\xff" * 100,
    ):
        assert b'"is_done":false' in asked(trained, request)
    assert hold_queue() == [other]


def test_a_campaign_is_recalled_and_put_back(page, trained, dovecot, assist):
    assist()
    for number, user in enumerate((ALICE, BOB)):
        swaks(phish(number), user)
        trained.history(count=number + 1)
    eventually(lambda: dovecot.messages() and dovecot.messages(user=BOB))
    page.goto(f"/messages/{trained.history(count=2)[0]['id']}/campaign")
    page.get_by_label("Recall message 2").uncheck()
    swaks(phish(7, host="other.example"), BOB)
    swaks(phish(8), BOB)  # after the page was made
    trained.history(count=4)
    eventually(lambda: len(dovecot.messages(user=BOB)) == 3)
    assert press(page, "Recall what is ticked").startswith("1 copy moved to Junk")
    assert press(page, "Undo").startswith("1 copy moved back")
    page.locator("#copies [type=checkbox]").first.uncheck()
    page.get_by_label("Recall message 2").uncheck()
    page.locator("#likely [type=checkbox]").check()
    assert press(page, "Recall what is ticked").startswith("2 copies moved to Junk")
    assert b"other.example" in dovecot.messages("Junk", BOB)[0]
    assert [len(dovecot.messages("Junk", user)) for user in (ALICE, BOB)] == [1, 1]
    assert press(page, "Undo").startswith("2 copies moved back")
    assert [len(dovecot.messages("INBOX", user)) for user in (ALICE, BOB)] == [1, 3]
