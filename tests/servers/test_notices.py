"""Digests and notices, through a real Postfix into a real Dovecot."""

import re
import time
from contextlib import nullcontext
from email import message_from_bytes, policy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.config import load
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import StoredRules
from spamfilter.notices import postmaster
from spamfilter.notices.digest import harmless, send_digests
from spamfilter.policy.accounts import stolen_rule
from tests.support.carrying import carrying
from tests.support.history import add_rows, row
from tests.support.mail import ham, header, spam, verdict
from tests.support.postfix import POSITIONS, swaks
from tests.support.system import eventually, free_port

ALICE, BOB = "alice@example.org", "bob@example.org"


def text_of(content):
    return message_from_bytes(content, policy=policy.default).get_content()


@pytest.mark.parametrize("position", ["after-queue", "milter"])
def test_each_user_gets_one_digest_of_their_own_mail(
    start, trained, dovecot, monkeypatch, position
):
    rules = [{"test": "DANGEROUS_ATTACHMENT", "then": "hold"}, {"text": "jackpot", "then": "junk"}]
    settings = {"history.days": 30, "site.domains": ["example.org"], "rules": rules}
    settings |= {"feedback.maildirs": [f"{dovecot.homes}/*/*/Maildir"], "feedback.kept_days": 0}
    aliases = "virtual_alias_maps = inline:{{away@example.org=full@example.org, pat@example.net}}\n"
    postfix = start(position, settings, main=POSITIONS[position].get("main", "") + aliases)
    monkeypatch.setenv("MAIL_CONFIG", str(postfix.config))
    swaks(spam(90, subject="jackpot at www.win.example/now"), ALICE)
    swaks(carrying(ham(91, subject="my tool"), b"text", "setup.exe"), ALICE)
    swaks(spam(92, subject="only for Bob"), BOB)
    swaks(spam(93, subject="for someone away"), "away@example.org")
    trained.history(count=4)
    printed = trained.run("digest", "--user", ALICE).stdout

    trained.stop()
    trained.start({"notices.digest": "daily"})
    (digest,) = eventually(dovecot.messages)
    (bobs,) = eventually(lambda: dovecot.messages(user=BOB))
    assert header(digest, "Subject") == "1 new message in Junk and 1 new message held"
    assert text_of(digest).split() == printed.partition("\n\n")[2].split()
    assert "www[.]win[.]example / now" in printed and "my tool" in printed
    assert "Bob" not in printed and "only for Bob" in text_of(bobs)
    assert verdict(digest) == "unscanned"

    swaks(spam(94), ALICE)
    trained.history(count=7)
    with Ledger.open(config := load(trained.config)) as ledger:
        send_digests(config, ledger)  # as another host would, or this one after a restart
    # Its signature fits no other text.
    swaks(digest[digest.index(b"X-Spam-Notice") :] + b"And a jackpot.\r\n", BOB)
    rows = trained.history(count=8)
    assert [each["verdict"] for each in rows[6:]] == ["spam", "spam"]

    with dovecot.login() as client:
        client.select_folder("INBOX")
        client.add_flags(client.search(), ["\\Seen", "\\Flagged"])
        client.append("Junk", spam(95, subject="marker"))
    eventually(lambda: trained.reports()[-1]["subject"] == "marker")
    assert not [each for each in trained.reports() if "new message" in each["subject"]]


@given(st.text(st.sampled_from([*'aw1.:/@\\"\n \u3002\uff0e\uff0f\u202e\u200b\0']), max_size=90))
def test_a_senders_words_cannot_become_a_link(text):
    shown = harmless(text).removesuffix("...")
    assert shown.isascii() or "\u3002" in shown
    assert len(shown) <= 60 and shown.isprintable()
    assert not re.search(r'[.:\u3002]\w|//|[@\\"]|\d{7}', shown)


def test_the_postmaster_is_told_of_a_stopped_account(start, trained, dovecot):
    start("after-queue", {"notices.to": BOB})
    with Ledger.open(load(trained.config)) as ledger:
        StoredRules(ledger.database).add(stolen_rule(ALICE), ALICE, "it wrote to 81 strangers")
    (notice,) = eventually(lambda: dovecot.messages(user=BOB))
    assert re.search(f"{ALICE} was stopped on .* 81 strangers", " ".join(text_of(notice).split()))


def test_a_lasting_fault_gives_one_notice_and_waits_for_the_server(trained, hop, monkeypatch):
    settings = {"notices.to": BOB, "notices.server": hop.url, "history.days": 30}
    config = load(
        trained.configure(settings | {"antivirus.clamd": f"127.0.0.1:{free_port()}"}).config
    )
    monkeypatch.setattr(postmaster, "CHECK_SECONDS", 0)
    with Ledger.open(config) as ledger:
        reporter = postmaster.Reporter(config)
        reporter.step(ledger)
        assert hop.messages == []  # clamd may only be starting
        hop.script = {".": "451 4.3.0 Not now"}
        with pytest.raises(OSError, match="Not now"):
            reporter.step(ledger)
        hop.script, hop.messages = {}, []
        add_rows(ledger, row(action="held", time=time.time() - 4 * 86400))
        for each in (reporter, reporter, *[postmaster.Reporter(config)] * 3):
            each.step(ledger)
    subjects = [header(content, "Subject") for content in hop.messages]
    assert subjects == ["spamfilter: antivirus is failing", "spamfilter: Held mail is waiting"]


@pytest.mark.parametrize("reply", ["450 4.2.2 Over quota", "550 5.1.1 Unknown"])
def test_a_user_whose_digest_is_refused_holds_up_nobody_else(trained, hop, reply):
    settings = {"notices.digest": "daily", "notices.server": hop.url, "history.days": 30}
    config = load(trained.configure(settings).config)
    junked = {"verdict": "spam", "action": "accepted", "time": time.time()}
    hop.script = {f"rcpt TO:<{ALICE}>": reply}
    with Ledger.open(config) as ledger:
        add_rows(
            ledger, *(row(ham(n), recipients=[to], **junked) for n, to in enumerate((ALICE, BOB)))
        )
        with pytest.raises(OSError, match="put off 1") if reply[0] == "4" else nullcontext():
            send_digests(config, ledger)
        hop.script = {}
        send_digests(config, ledger)
    assert [header(each, "To") for each in hop.messages] == [BOB] + [ALICE] * (reply[0] == "4")
