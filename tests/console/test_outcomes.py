"""Each recipient's story and the page of held mail, in Chromium, behind Postfix and Dovecot."""

import shlex

from tests.support.browser import press, shown, signed_in
from tests.support.dovecot import Dovecot
from tests.support.mail import ham, phish, spam
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.servers import Postfix
from tests.support.system import eventually
from tests.support.users import ALICE, BOB, move, send

FULL = "full@example.org"
RULES = [
    {"name": "waiting", "subject": "wait", "to": ALICE, "then": "hold"},
    {"name": "careful", "subject": "odd", "then": "warn"},
]


def outcomes(page, subject):
    page.goto("/messages")
    return sorted(page.locator("tr", has_text=subject).locator(".more div").all_inner_texts())


def story(page, recipient):
    return page.locator(f"h3:has-text('{recipient}') + p").inner_text()


def open_message(page, subject):
    page.goto("/messages")
    return press(page, subject, "link")


def test_the_pages_follow_each_copy(need, trained, console, scratch, running, monkeypatch):
    need("chromium", "postconf", "dovecot")
    dovecot = running(Dovecot(scratch / "dovecot")).start()
    mailboxes = {
        "feedback.maildirs": [f"{dovecot.homes}/*/*/Maildir"],
        "feedback.dovecot_config": dovecot.config,
    }
    trained.start(SETTINGS["after-queue"] | mailboxes | {"rules": RULES})
    postfix = running(Postfix(scratch / "postfix", **POSITIONS["after-queue"])).start()
    monkeypatch.setenv("MAIL_CONFIG", str(postfix.config))
    send(ham(91, subject="Wait <b>here</b>"), ALICE, BOB)
    send(ham(92, subject="Wait for ever"))
    send(ham(93, subject="An odd request"))
    send(spam(94, subject="Jackpot"), ALICE, BOB)
    send(phish(95, subject="Parcel"), BOB)
    eventually(lambda: len(dovecot.messages("INBOX", BOB)) == 2 and dovecot.messages("Junk"))

    with signed_in(console) as page:
        eventually(lambda: len(outcomes(page, "")) == 6)
        assert outcomes(page, "Wait <b>") == ["held", "inbox"]
        assert outcomes(page, "Jackpot") == ["Junk"]
        assert outcomes(page, "odd request") == ["inbox with a warning"]
        assert "Warning: The postmaster asks you to take care" in shown(page)

        assert "postsuper" in press(page, "Held", "link")
        commands = [
            shlex.split(page.locator(".card", has_text=subject).locator("pre").nth(at).inner_text())
            for at, subject in enumerate(("Wait <b>", "Wait for ever"))
        ]
        page.goto(f"/messages?id={commands[0][2]}")
        assert "until the postmaster releases" in press(page, "Wait <b>", "link")
        for command in commands:
            trained.run(*command[1:])
        eventually(lambda: any(b"X-Held-Flag" in each for each in dovecot.messages()))
        assert len(dovecot.messages("Junk")) == 1
        page.reload()
        assert "the postmaster released it" in story(page, ALICE)
        assert "no mail that is held" in press(page, "Held", "link")
        assert outcomes(page, "Wait") == ["discarded", "inbox", "released"]

        move(dovecot, "Jackpot", "Junk", "INBOX")
        eventually(lambda: outcomes(page, "Jackpot") == ["1 Junk", "1 moved out of Junk"])
        open_message(page, "Jackpot")
        assert "you moved it out of Junk" in story(page, ALICE)
        assert "you moved" not in story(page, BOB)

        open_message(page, "Parcel")
        number = page.url.rpartition("/")[2]
        assert not page.get_by_role("link", name="Always let this sender in").count()  # loopback
        for name, target in (
            ("Block this", f"/rules/new?message={number}&kind=block"),
            ("See its copies", f"/messages/{number}/campaign"),
        ):
            assert page.get_by_role("link", name=name).get_attribute("href") == target
        trained.run("recall", "--like", number, "--apply")
        page.reload()
        assert "recalled it, which moved it into Junk" in story(page, BOB)
        trained.run("recall", "--undo", 1)
        assert outcomes(page, "Parcel") == ["recall undone"]

        # Only LMTP answers for each recipient.
        trained.reload({"smtp.next_hop": "lmtp://127.0.0.1:10026"})
        send(ham(96, subject="Minutes"), ALICE, FULL)
        eventually(lambda: outcomes(page, "Minutes") == ["1 inbox", "1 refused"])
        open_message(page, "Minutes")
        alice, full = story(page, ALICE), story(page, FULL)
        assert "for the inbox" in alice and FULL not in alice and "Quota" not in alice
        assert "Quota exceeded" in full and "Junk" not in full
        explained = " ".join(trained.run("explain", page.url.rpartition("/")[2]).stdout.split())
        assert f"To {ALICE} (inbox): {alice} To {FULL} (refused): {full}" in explained

        del trained.settings["history.days"]
        trained.reload({})
        page.goto("/held")
        assert "The history is off" in shown(page)
