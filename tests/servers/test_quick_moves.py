"""Moves that are made before a pass has seen the message, in a real Dovecot."""

import smtplib
import time
from contextlib import closing

import pytest

from spamfilter.config import load
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.sources import quick_moves
from spamfilter.feedback.sources.imap import Imap
from spamfilter.feedback.sources.maildirs import Maildirs
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.ledger import Ledger
from tests.support.dovecot import Dovecot
from tests.support.mail import ham, spam
from tests.support.mailbox import USER

MARKED = "X-Spam-Flag: YES\nX-Spam-Status: Yes, verdict=spam\n"
PASSED = "X-Spam-Status: No, verdict=ham\n"
RULES = """require "fileinto";
if header :contains "Subject" "to inbox" { fileinto "INBOX"; }
if header :contains "Subject" "to junk" { fileinto "Junk"; }
if header :contains "Subject" "to both" { fileinto "INBOX"; fileinto "Junk"; }
"""
LOCATIONS = {
    "maildir": "maildir:~/Maildir",
    "maildir without index": "maildir:~/Maildir:INDEX=~/index",
    "imap": "mdbox:~/mdbox",
    "imap on maildir": "maildir:~/Maildir",
}
ALL, NAMING, DATING = list(LOCATIONS), ["maildir"], ["imap", "imap on maildir"]


class Watched:
    """Passes are made only when asked for, each by a new source, as after a restart."""

    def __init__(self, site, dovecot, kind):
        self.dovecot, self.client, self._kind = dovecot, dovecot.login(), kind
        dovecot.set_script(USER, RULES)
        (password := site.directory / "secret").write_text("secret")
        account = {"host": "localhost", "user": USER, "password_file": password}
        site.configure({"feedback.imap": [account | {"ca": dovecot.certificates.ca}]})
        site.configure({"feedback.maildirs": [f"{dovecot.homes}/*/*/Maildir"]}).state.mkdir()
        self._site, self._config = site, load(site.config)
        self.client.create_folder("Archive")
        self.deliver("earlier", PASSED)
        self.deliver("earlier spam")
        assert self.lessons() == {}

    def deliver(self, subject, marking=MARKED):
        make = spam if marking == MARKED else ham
        with smtplib.LMTP("127.0.0.1", 10026, "client.example") as client:
            client.sendmail("a@b.example", [USER], make(subject=subject, headers=marking))

    def act(self, folder, subject, action, *arguments):
        self.client.select_folder(folder)
        (uid,) = self.client.search(["SUBJECT", subject])
        getattr(self.client, action)([uid], *arguments)

    def expunge(self, folder, subject):
        self.act(folder, subject, "delete_messages")
        self.client.expunge()

    def lessons(self):
        config, is_imap = self._config, "imap" in self._kind
        source = Imap(config, *config.feedback.imap) if is_imap else Maildirs(config)
        with Ledger.open(config) as ledger, closing(SyncState(self._site.state)) as state:
            collector = Collector(config, ledger, state, source.kind)
            source.poll(collector)
            collector.commit()
            assert not source.unreadable
            return {
                dict(report.extract.headers)["subject"]: report.label + "?" * report.inferred
                for _, report in ledger.recent(100)
            }


@pytest.fixture
def box(request, need, site, scratch, running):
    need("dovecot")
    dovecot = running(Dovecot(scratch / "dovecot", LOCATIONS[request.param])).start()
    return Watched(site, dovecot, request.param)


@pytest.mark.parametrize("box", NAMING, indirect=True)
def test_a_quick_move_is_stated_and_filing_by_a_rule_is_not(box):
    box.deliver("to inbox")
    box.deliver("to junk", PASSED)
    box.deliver("to both")
    assert box.lessons() == (expected := {"to junk": "spam?"})
    box.expunge("Junk", "to both")

    for subject in ("other spam", "code", "more spam"):
        box.deliver(subject)
    box.act("Junk", "code", "add_flags", ["\\Seen"])
    box.act("Junk", "code", "move", "INBOX")
    assert box.lessons() == (expected := expected | {"code": "ham"})

    box.deliver("copied")
    box.act("Junk", "copied", "copy", "Archive")
    box.act("Junk", "copied", "delete_messages")
    assert box.lessons() == (expected := expected | {"copied": "ham"})

    box.deliver("missed", PASSED)
    box.act("INBOX", "missed", "move", "Junk")
    assert box.lessons() == (expected := expected | {"missed": "spam"})

    box.deliver("guessed", PASSED)
    box.act("INBOX", "guessed", "add_flags", ["Junk"])
    box.act("INBOX", "guessed", "move", "Junk")
    assert box.lessons() == (expected := expected | {"guessed": "spam?"})

    # Each departure is evidence only once.
    box.deliver("again to inbox")
    box.act("INBOX", "code", "move", "Junk")
    assert box.lessons() == expected | {"code": "spam"}


@pytest.mark.parametrize("box", NAMING + DATING, indirect=True)
def test_a_long_stop_tells_moves_from_rules_and_deletions(box, monkeypatch):
    monkeypatch.setattr(quick_moves, "NEW_SECONDS", -60)
    for subject in ("to inbox", "code", "deleted"):
        box.deliver(subject)
    for subject in ("to junk", "missed", "fetched"):
        box.deliver(subject, PASSED)
    time.sleep(2)  # IMAP's dates are in whole seconds
    box.act("INBOX", "to inbox", "add_flags", ["\\Seen"])
    box.expunge("Junk", "deleted")
    box.expunge("INBOX", "fetched")
    box.act("Junk", "code", "move", "INBOX")
    box.act("INBOX", "missed", "move", "Junk")
    assert box.lessons() == {"code": "ham", "missed": "spam", "to junk": "spam?"}


@pytest.mark.parametrize("box", ALL, indirect=True)
def test_deleted_spam_does_not_turn_a_rules_filing_into_a_rescue(box):
    box.deliver("to inbox")
    box.deliver("deleted")
    box.expunge("Junk", "deleted")
    assert box.lessons() == {}


@pytest.mark.parametrize("box", ["imap"], indirect=True)
def test_a_rescue_in_the_middle_of_a_pass_counts(box, monkeypatch):
    version, waiting = Imap._version, ["code"]

    def rescue_before_junk_is_read(source, name):
        if name == "Junk" and waiting:
            box.act("Junk", waiting.pop(), "move", "INBOX")
        return version(source, name)

    monkeypatch.setattr(Imap, "_version", rescue_before_junk_is_read)
    box.deliver("code")
    time.sleep(2)  # IMAP's dates are in whole seconds
    assert box.lessons() == {"code": "ham"}
