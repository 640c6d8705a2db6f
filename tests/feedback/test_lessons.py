"""What scans teach reaches the ledger, within bounds."""

import random
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest
from msgspec import msgpack

from spamfilter.config import load
from spamfilter.daemon import writer
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.learning.quotas import DAILY_QUOTA
from spamfilter.ledger import database
from spamfilter.ledger.ledger import Ledger
from spamfilter.reputation.correspondents import sent_mail
from spamfilter.scan.outbox import Kind, open_channel
from tests.support.mail import extract_of, ham, spam
from tests.support.system import eventually

TRAP = "old@example.org"


def label(number):
    return ReturnedMail(spam(number), b"").report("spam", "check", inferred=True)


def sent(number):
    return sent_mail(b"%016d" % number, extract_of(ham(number)), "alice", b"", ["a@b.example"])


def stored(config):
    with Ledger.open(config) as ledger:
        return len(ledger.with_label("spam")), len(ledger.with_label("(sent)"))


@pytest.fixture
def config(scratch):
    return load(flags={"state_dir": str(scratch)})


@contextmanager
def running_writer(config):
    """Gives a function that hands it an item. It has stored them all when the block ends."""
    channel, stopping = open_channel(), threading.Event()
    thread = threading.Thread(target=writer.run_writer, args=(config, channel, stopping.wait))
    thread.start()
    try:
        yield lambda kind, item: channel[0].send(msgpack.encode([(kind, item)]))
    finally:
        stopping.set()
        thread.join()


def test_lessons_wait_for_a_locked_ledger_and_labels_do_not_crowd_out_sent_mail(
    config, scratch, monkeypatch, capfd
):
    monkeypatch.setattr(database, "LOCK_SECONDS", 0)
    monkeypatch.setattr(writer, "MOST_WAITING_BYTES", 100_000)
    Ledger.open(config).close()
    with closing(sqlite3.connect(scratch / "ledger.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with running_writer(config) as hand_over:
            for number in range(300):
                hand_over(Kind.LABEL, label(number))
            for number in range(300):
                hand_over(Kind.SENT, sent(number))
            eventually(lambda: "locked" in capfd.readouterr().err)
            other.execute("ROLLBACK")
    labels, sent_messages = stored(config)
    assert (50 < labels < 200, sent_messages) == (True, 300)


def test_a_host_stores_only_so_many_labels_a_day(config, monkeypatch):
    monkeypatch.setattr(writer, "LABELS_PER_DAY", 3)
    with running_writer(config) as hand_over:
        for number in range(5):
            hand_over(Kind.LABEL, label(number))
            hand_over(Kind.SENT, sent(number))
    assert stored(config) == (3, 5)


@pytest.mark.parametrize("is_ready", [True, False])
@pytest.mark.parametrize("client", ["203.0.113.{}", "IPv6:2001:db8::{}", "127.0.0.1"])
def test_one_client_teaches_little_through_a_trap(request, is_ready, client):
    site = request.getfixturevalue("trained" if is_ready else "site")
    site.start({"feedback.traps": [TRAP]})
    before = site.metric("learned_messages", label="spam")
    for number, address in enumerate([*map(client.format, range(1, 41)), "198.51.100.1"]):
        words = random.Random(number).choices("abcdefghijklmnopqrstuvwxyz    ", k=400)
        route = f"Received: from mx (mx [{address}]) by mx.example.org\n"
        sender, subject = f"a@domain{number}.example", f"from {address}"
        site.send(ham(sender=sender, subject=subject, body="".join(words), headers=route), [TRAP])
    eventually(lambda: site.reports()[-1:] and "198.51" in site.reports()[-1]["subject"])
    eventually(lambda: site.status()["model_is_current"])
    eventually(lambda: site.metric("learned_messages", label="spam") - before == DAILY_QUOTA + 1)
