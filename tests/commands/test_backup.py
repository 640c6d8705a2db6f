"""Backups, restores, and moving a server."""

import os
import shutil
import signal
import sqlite3
import subprocess
import zlib
from contextlib import closing

import pytest

from spamfilter.classifier.reports import Report
from spamfilter.config import Config
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.extract import Extract
from spamfilter.protocols.smtp.maildir_hop import create_maildir
from tests.support.mail import ham, message, spam, verdict, write_folder
from tests.support.product import COMMAND, Site
from tests.support.system import eventually


def test_backup_wipe_and_restore_give_the_same_scores_and_stamps(trained, scratch):
    delivered = trained.start().deliver(spam(99))
    trained.run("train", "--ham", "-", stdin=message("birds"))
    trained.run("backup", scratch / "backup")
    trained.stop()
    before = trained.check(message("birds", 1))
    shutil.rmtree(trained.state)
    assert trained.run("restore", scratch / "backup").stdout == "restored 81 reports\n"
    assert trained.check(message("birds", 1)) == before
    trained.run("train", "--ham", "-", stdin=delivered)
    assert trained.reports()[-1]["verdict"] == "spam"
    assert (scratch / "backup").stat().st_mode & 0o077 == 0


def test_restore_checks_the_file_before_it_touches_anything(trained, scratch):
    trained.run("backup", scratch / "backup")
    whole, ledger = (scratch / "backup").read_bytes(), (trained.state / "ledger.db").read_bytes()
    for damaged in (b"", b"not a database", whole[:-5000], whole.replace(b"\xa4text", b"\xc1text")):
        (scratch / "bad").write_bytes(damaged)
        assert "nothing was changed" in trained.run("restore", scratch / "bad", codes=(65,)).stderr
    assert (trained.state / "ledger.db").read_bytes() == ledger


def test_restore_replaces_a_damaged_ledger_under_a_running_daemon(trained, scratch):
    trained.run("backup", scratch / "backup")
    (trained.state / "ledger.db").write_bytes(b"damaged" * 1000)
    trained.start()
    trained.run("restore", scratch / "backup")
    eventually(lambda: trained.metric("ledger_up"))
    assert (trained.state / "damaged-ledger.db").read_bytes().startswith(b"damaged")
    assert trained.run("rebuild").stdout == "rebuilt from 80 reports\n"


def test_a_slip_in_a_path_destroys_nothing(trained, scratch):
    mistyped = ("--state-dir", scratch / "mistyped")
    trained.run("backup", scratch / "good")
    good = (scratch / "good").read_bytes()
    trained.run("backup", *mistyped, scratch / "good", codes=(66,))
    assert "there is no state" in trained.run("status", *mistyped).stderr
    trained.run("rebuild", *mistyped)
    trained.run("backup", *mistyped, scratch / "good", codes=(65,))
    trained.run("backup", *mistyped, scratch / "empty")
    trained.run("restore", scratch / "empty", codes=(65,))
    trained.run("backup", trained.config, codes=(65,))
    assert (scratch / "good").read_bytes() == good
    assert trained.status()["learned"] == {"ham": 40, "spam": 40}


@pytest.mark.parametrize("table", ["contacts (name)", "ledger (format)"])
def test_a_backup_replaces_no_other_database(trained, taught, scratch, table):
    with closing(sqlite3.connect(scratch / "other.db")) as database, database:
        database.execute(f"CREATE TABLE {table}")
        database.execute(f"INSERT INTO {table} VALUES (1)")
    shutil.copy(taught.state / "ledger.db", scratch / "ledger.db")
    os.mkfifo(scratch / "pipe")
    for file in (scratch / "other.db", scratch / "ledger.db", trained.state / "ledger.db"):
        before = file.read_bytes()
        trained.run("backup", file, codes=(65,))
        assert file.read_bytes() == before
    trained.run("backup", scratch / "pipe", codes=(65,))
    trained.run("backup", trained.state / "ledger.db-wal", codes=(65,))
    for _ in range(2):
        trained.run("backup", scratch / "backup")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGKILL])
def test_a_backup_that_is_ended_leaves_no_mail_behind(trained, scratch, how):
    with Ledger.open(Config(state_dir=str(trained.state))) as ledger:
        ledger.add([Report(b"%d" % n, "ham", Extract(text="x" * 100_000)) for n in range(500)])
    (folder := scratch / "backups").mkdir()
    with subprocess.Popen([*COMMAND, "backup", "--config", trained.config, folder / "b"]) as backup:
        while not any(folder.glob("*/*")):
            assert backup.poll() is None
        backup.send_signal(how)
    assert backup.returncode != 0
    if how == signal.SIGKILL:  # nothing can clean up but the next backup
        trained.run("backup", folder / "next")
        (folder / "next").unlink()
    assert list(folder.iterdir()) == []


class Mailboxes:
    """Alice's Maildir and a teaching folder, which outlast the machines that watch them."""

    def __init__(self, scratch):
        self.maildir, self.teach = scratch / "homes/alice", write_folder(scratch / "teach", [])
        create_maildir(self.maildir)
        self.settings = {
            "smtp.next_hop": f"maildir:{self.maildir}",
            "feedback.maildirs": [f"{scratch}/homes/*"],
            "feedback.spam_folders": [self.teach],
        }

    def start(self, site):
        site.maildir = self.maildir
        return site.start(self.settings)

    def move(self, site, content, name):
        before = site.delivered()
        site.send(content)
        (file,) = site.delivered() - before
        self.settle(site)
        file.rename(self.maildir / name)

    def settle(self, site):
        """Waits for a pass of both sources, by markers in the places that each reads last."""
        for folder in (self.maildir / ".Junk/cur", self.teach):
            name = f"marker {len(list(folder.iterdir()))} in {folder.name}"
            (folder / name).write_bytes(spam(zlib.crc32(name.encode()), subject=name))
            eventually(lambda n=name: any(r["subject"] == n for r in site.reports()))

    def lessons(self, site):
        self.settle(site)
        reports = [r for r in site.reports() if r["subject"].startswith("[")]
        return {r["subject"].strip("[]"): r["label"] + "?" * r["weak"] for r in reports}


def test_moving_a_server_keeps_what_was_learned_and_what_was_erased(
    trained, taught, scratch, running
):
    boxes = Mailboxes(scratch)
    boxes.start(trained)
    boxes.move(trained, ham(90, subject="[erased]"), ".Junk/cur/1:2,")
    boxes.move(trained, ham(91, subject="[erased too]"), "cur/2:2,R")
    for name in ("taught and erased", "corrected"):
        (boxes.teach / name).write_bytes(message("birds", 92, subject=f"[{name}]"))
    eventually(lambda: len(boxes.lessons(trained)) == 4)
    trained.run("forget", "--user", "alice")
    trained.run("forget", boxes.teach / "taught and erased")
    trained.run("train", "--ham", boxes.teach / "corrected")
    # What the site had been trained with was addressed to alice, and has gone with her.
    trained.run("train", "--spam", taught.directory / "spam", "--ham", taught.directory / "ham")
    eventually(lambda: verdict(trained.deliver(spam(89))) == "spam")
    boxes.move(trained, ham(93, subject="[junked]"), ".Junk/cur/3:2,")
    boxes.move(trained, spam(94, subject="[rescued]"), "cur/4:2,")
    trained.send(spam(95, subject="[marked]"))
    expected = {"corrected": "ham", "junked": "spam", "rescued": "ham"}
    eventually(lambda: boxes.lessons(trained) == expected)

    trained.stop()
    trained.run("backup", scratch / "backup")
    new = running(Site(scratch / "new"))
    new.run("restore", scratch / "backup")
    assert boxes.lessons(boxes.start(new)) == expected

    (boxes.maildir / ".Junk/cur/1:2,").rename(boxes.maildir / "cur/1:2,")
    eventually(lambda: boxes.lessons(new) == expected | {"erased": "ham"})


@pytest.mark.parametrize("is_running", [False, True])
def test_reports_since_the_backup_come_back_from_the_mailboxes(trained, scratch, is_running):
    boxes = Mailboxes(scratch)
    boxes.start(trained).run("backup", scratch / "backup")
    boxes.move(trained, ham(90, subject="[junked]"), ".Junk/cur/1:2,")
    boxes.move(trained, spam(91, subject="[rescued]"), "cur/2:2,")
    boxes.move(trained, ham(92, subject="[answered]"), "cur/3:2,R")
    boxes.move(trained, ham(93, subject="[erased]"), ".Junk/cur/4:2,")
    (boxes.teach / "1").write_bytes(spam(94, subject="[taught]"))
    expected = {"junked": "spam", "rescued": "ham", "answered": "ham?", "taught": "spam"}
    eventually(lambda: boxes.lessons(trained) == expected | {"erased": "spam"})
    trained.run("forget", boxes.maildir / ".Junk/cur/4:2,")
    if not is_running:
        trained.stop()
    trained.run("restore", scratch / "backup")
    if not is_running:
        trained.start()
    eventually(lambda: boxes.lessons(trained) == expected)
