"""The IMAP source on large folders, with IDLE, with OAuth2, and on a server like Gmail."""

import random
import threading
import time
from contextlib import closing

import pytest

from spamfilter.config import load
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.sources import imap
from spamfilter.feedback.sources.imap import contents
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.ledger import Ledger
from tests.support.dovecot import Dovecot
from tests.support.gmail import Gmail
from tests.support.mail import ham, spam
from tests.support.mailbox import USER
from tests.support.servers import Certificates
from tests.support.system import eventually, loopback_bytes, run


@pytest.fixture
def watch(site):
    """Makes a source in this process. Its `lessons` makes a pass, and gives all that is learned."""

    def make(ca, settings=(), **account):
        (site.directory / "secret").write_text("secret\n")
        account = {"host": "localhost", "user": USER, "ca": ca} | account
        if "token_file" not in account:
            account["password_file"] = site.directory / "secret"
        site.configure({"feedback.imap": [account], **dict(settings)}).state.mkdir()
        config = load(site.config)
        source, ledger = imap.Imap(config, *config.feedback.imap), Ledger.open(config)
        state = SyncState(site.state)
        collector = Collector(config, ledger, state, "imap")
        opened.extend((ledger, state))

        def lessons():
            source.poll(collector)
            collector.commit()
            return sorted((r["subject"], r["label"] + "?" * r["weak"]) for r in site.reports())

        source.lessons = lessons
        return source

    opened = []
    yield make
    for each in opened:
        each.close()


def test_a_change_in_a_large_folder_moves_little(need, scratch, running, watch):
    need("dovecot")
    dovecot = running(Dovecot(scratch / "dovecot", "mbox:~/mail:INBOX=~/inbox"))
    home = dovecot.homes / "example.org/alice"
    home.mkdir(parents=True)
    old = "From a@b Mon Mar  3 10:00:00 2014\nFrom: a@b\nSubject: old {0}\n\n{0}\n\n"
    (home / "inbox").write_text("".join(map(old.format, range(20_000))))
    run("chown", "-R", "nobody:nogroup", dovecot.homes)
    source = watch(dovecot.start().certificates.ca)
    client = dovecot.login()
    client.enable("CONDSTORE")
    client.select_folder("INBOX")
    assert source.lessons() == []
    before = loopback_bytes()
    client.add_flags([777], ["$Junk"])
    client.move([12_345], "Junk")
    assert source.lessons() == [("old 12344", "spam"), ("old 776", "spam")]
    assert loopback_bytes() - before < 50_000


@pytest.mark.parametrize("has_condstore", [True, False])
def test_the_contents_follow_any_changes(dovecot, monkeypatch, has_condstore):
    monkeypatch.setattr(contents, "PAGE", 4)
    monkeypatch.setattr(contents, "_SEARCH_PAGE", 7)
    user, reader, chance = dovecot.login(), dovecot.login(), random.Random(0)
    reader.enable("CONDSTORE")
    user.select_folder("INBOX")
    known, before = contents.Contents(1, None), {}
    for turn in range(12):
        if turn < 9:
            user.multiappend("INBOX", [ham(n) for n in range(chance.randrange(1, 15))])
        uids = user.search()
        user.add_flags(chance.sample(uids, len(uids) // 4), ["\\Seen"])
        user.delete_messages(chance.sample(uids, len(uids) // 6) if turn < 11 else uids)
        if turn % 2:
            user.expunge()
        selected = reader.select_folder("INBOX", readonly=True)
        assert selected[b"HIGHESTMODSEQ"]
        changed = known.update(reader, selected | ({} if has_condstore else {b"HIGHESTMODSEQ": 0}))
        reader.close_folder()
        flags = user.get_flags(user.search("UNDELETED"))
        now = {f"1.{uid}": {"\\seen"} if b"\\Seen" in f else set() for uid, f in flags.items()}
        assert known.flags == now
        assert changed == {key for key in before | now if before.get(key) != now.get(key)}
        before = now
    assert before == {}


def test_a_quiet_account_waits_in_idle_until_mail_is_moved(dovecot, watch, monkeypatch):
    monkeypatch.setattr(imap, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(imap, "QUIET_POLL_SECONDS", 3600)
    source, client = watch(dovecot.certificates.ca), dovecot.login()
    assert source.lessons() == []
    for wake in (
        lambda: client.append("Junk", spam(subject="new")),
        lambda: run("doveadm", "-c", dovecot.config, "kick", USER),
    ):
        waiting = threading.Thread(target=source.wait, args=(0,), daemon=True)
        waiting.start()
        time.sleep(1.5)
        assert waiting.is_alive()
        wake()
        waiting.join(60)
        assert not waiting.is_alive()
        eventually(lambda: source.lessons() == [("new", "spam?")])


def test_a_token_is_read_again_once_it_has_been_renewed(need, scratch, running, watch):
    need("dovecot")
    # With a password file, Dovecot takes the token for the password.
    dovecot = running(Dovecot(scratch / "dovecot", extra="auth_mechanisms = plain xoauth2")).start()
    dovecot.login().append("Junk", spam(subject="new"))
    source = watch(dovecot.certificates.ca, token_file=scratch / "token")
    for text, complaint in (('{"access_token": "x"}', "nothing else"), ("expired", "")):
        (scratch / "token").write_text(text)
        assert source.lessons() == source.lessons() == []
        assert complaint in str(*source.unreadable.values())
    (scratch / "token").write_text("\ufeffsecret\r\n")
    assert source.lessons() == [("new", "spam?")]
    eventually(lambda: "method=XOAUTH2" in dovecot.log_file.read_text())


def test_a_message_with_several_gmail_labels_counts_once(scratch, watch):
    certificates = Certificates(scratch / "tls")
    with closing(Gmail(certificates.server)) as gmail:
        settings = {"categories": {"Receipts": ["Receipts"]}}
        source = watch(certificates.ca, settings, port=gmail.port)
        assert source.lessons() == []
        for name, labels in (("junked", "\\Inbox"), ("labelled", "\\Inbox"), ("saved", "\\Spam")):
            gmail.put(name, labels)
        gmail.put("own", "\\Sent Work", flags="\\Flagged")
        gmail.put("archived", "\\Important", flags="\\Flagged")
        assert source.lessons() == [("archived", "ham?"), ("saved", "spam?")]
        gmail.put("junked", "\\Spam")
        gmail.put("labelled", "\\Inbox Receipts")
        gmail.put("saved", "")
        expected = [("archived", "ham?"), ("junked", "spam"), ("saved", "ham")]
        assert source.lessons() == sorted([*expected, ("labelled", "Receipts")])
        gmail.put("labelled", "\\Inbox")
        assert source.lessons() == sorted([*expected, ("labelled", "none")])
