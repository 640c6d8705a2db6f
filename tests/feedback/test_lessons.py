"""What scans teach reaches the ledger, within bounds."""

import random
import sqlite3
from contextlib import closing

import pytest

from spamfilter.config import load
from spamfilter.feedback import background_writer
from spamfilter.feedback.background_writer import BackgroundWriter
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.ledger import database
from spamfilter.ledger.ledger import Ledger
from spamfilter.reputation.correspondents import sent_mail
from spamfilter.reputation.quotas import DAILY_QUOTA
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


def test_lessons_wait_for_a_locked_ledger_and_labels_do_not_crowd_out_sent_mail(
    config, scratch, monkeypatch, capfd
):
    monkeypatch.setattr(database, "LOCK_SECONDS", 0)
    monkeypatch.setattr(background_writer, "MOST_WAITING_LABELS", 5)
    writer = BackgroundWriter(config)
    Ledger.open(config).close()
    with closing(sqlite3.connect(scratch / "ledger.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        for report in (*map(label, range(10)), *map(sent, range(600))):
            writer.add(report)
        eventually(lambda: "locked" in capfd.readouterr().err)
    writer.flush()
    assert stored(config) == (5, 600)


def test_a_worker_stores_only_so_many_labels_a_day(config, monkeypatch):
    monkeypatch.setattr(background_writer, "LABELS_PER_DAY", 3)
    writer = BackgroundWriter(config)
    for number in range(5):
        writer.add(label(number))
        writer.add(sent(number))
        writer.flush()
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
