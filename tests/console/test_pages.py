"""A postmaster's jobs, in headless Chromium."""

import base64
import re
import time
from contextlib import closing
from pathlib import Path

import pytest

from spamfilter.config import load
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.ledger import Ledger
from tests.support.browser import press, shown, signed_in
from tests.support.history import add_rows, row
from tests.support.mail import ham, phish, spam
from tests.support.system import eventually

MARKUP = """<script>alert(1)</script><img src=//evil.example/x onerror=alert(1)>"'{{7*7}}"""
HOSTILE = f"{MARKUP} \u202e{'W' * 150}"
ENCODED = f"=?utf-8?b?{base64.b64encode(HOSTILE.encode()).decode()}?="
PAGE = f'<a href="https://evil.example/">Click</a> &lt;b&gt;bold <p hidden>salt</p>{MARKUP}'


@pytest.fixture
def page(need, trained, console):
    need("chromium")
    trained.start({"feedback.maildirs": [trained.maildir]})
    with signed_in(console) as tab:
        yield tab


def is_watched(site, count):
    with closing(SyncState(site.state)) as state:
        return len(state.database.run("SELECT key FROM items")) >= count


def test_find_a_message_see_why_and_put_it_right(page, trained):
    trained.send(
        spam(99, sender=f"{ENCODED} <a@x.example>", subject=ENCODED), ['"<b>"@example.org']
    )
    for number in range(55):
        trained.send(phish(number))
    trained.history(count=56)
    eventually(lambda: is_watched(trained, 56))

    assert "Parcel 54" in press(page, "Messages", "link")
    page.get_by_label("To", exact=True).focus()
    page.keyboard.press("Tab")
    page.keyboard.type("POST")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert "from=POST" in page.url and page.locator("tbody tr").count() == 50
    assert "Parcel 0 " in press(page, "Older", "link")
    assert "from=POST" in page.url and page.locator("tbody tr").count() == 5
    text = press(page, "Parcel 3 ", "link")
    assert "Its score is" in text and "Nobody has reported" in text
    command = page.inner_text("pre").split()
    assert command == ["spamfilter", "recall", "--like", "5", "--config", str(trained.config)]

    page.goto("/messages")
    page.get_by_label("Subject").fill(MARKUP)
    page.get_by_label("Verdict").select_option("spam")
    press(page, "Search")
    assert page.get_by_label("Subject").input_value() == MARKUP
    text = press(page, "alert(1)", "link")
    assert MARKUP in text and "was marked as spam" in text and "The wording" in text
    assert "the postmaster reported it as good mail" in press(page, "Teach as good mail")
    for file in trained.delivered():
        file.unlink()
    assert "in place of your earlier label" in press(page, "Teach as spam")  # from the ledger
    assert [(r["label"], r["source"], r["verdict"]) for r in trained.reports()[80:]] == [
        ("spam", "console", "spam")
    ]
    eventually(lambda: page.goto("/messages/2") and "cannot be taught from here" in shown(page))


def test_try_a_message_teach_it_and_undo_a_contrary_user(page, trained, scratch):
    press(page, "Try a message", "link")
    content = ham(99, subject=ENCODED, headers="Content-Type: text/html\n", body=PAGE)
    page.get_by_label("Paste").fill(content.decode())
    text = press(page, "Score it")
    assert MARKUP in text and "Click <b>bold" in text and "hidden from a reader salt" in text
    assert len(trained.reports()) == 80
    assert MARKUP in press(page, "Teach as good mail")
    assert trained.reports()[-1]["label"] == "ham"

    page.goto("/try")
    page.get_by_label("saved message").set_input_files(
        Path(__file__).parents[2] / "docs/samples/spam.eml"
    )
    assert "prize.example.net" in press(page, "Score it")

    mallory = "<b>mallory</b>&x=1"
    for user, label in (
        ("alice", "--spam"),
        ("bob", "--spam"),
        (mallory, "--spam"),
        (mallory, "--ham"),
    ):
        trained.run("train", "--user", user, label, "-", stdin=spam(98))
    assert f"{mallory} was outvoted on 1 of 1" in press(page, "Reports", "link")
    assert trained.objects("reports", "--by-user")[0]["user"] == mallory
    press(page, mallory, "link")
    assert "1 earlier label would be in force again" in press(page, "Undo", "link")
    page.go_back()
    assert "Undo 2 reports?" in press(page, "Preview")
    trained.run("train", "--user", mallory, "--ham", "-", stdin=ham(97))  # after the preview
    assert "Undone" in press(page, "Erase 2 reports")
    assert [r["label"] for r in trained.reports() if r["user"] == mallory] == ["ham"]
    assert "Nobody has been outvoted" in shown(page)


def test_the_overview_shows_health_periods_and_a_trial_in_light_and_dark(page, trained):
    assert "The history has no mail from this period" in shown(page)
    passed = trained.deliver(ham(99))
    trained.history(count=1)
    trained.run("train", "--user", "alice", "--spam", "-", stdin=passed)
    with Ledger.open(load(trained.config)) as ledger:
        ours = {"verdict": "spam", "other_verdict": "ham", "subject": "disputed"}
        add_rows(ledger, *(row(time=time.time() - days * 86400, **ours) for days in (3, 20, 21)))
    eventually(lambda: "All is well" in press(page, "Check again"))
    for period, figures in (("Day", "1 message"), ("Week", "2 messages"), ("Month", "4 messages")):
        text = press(page, period, "link")
        assert f"Volume {figures}" in text and "0 rescued, 1 missed" in text
        assert page.locator("svg rect.missed").count() == 1
    assert "at most 75.00%" in text and re.search(r"old filter Messages 3 0", text)
    assert press(page, "See where they disagreed", "link").count("disputed") == 3

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2

    trained.reload({"feedback.spam_folders": ["/nowhere"]})
    page.goto("/")
    eventually(lambda: "/nowhere" in press(page, "Check again"))
    with page.expect_navigation():
        page.get_by_role("button", name="Sign out").click()
    assert "signed out" in page.inner_text("body")
