"""What version 0.1.0 stored opens whole. The archives were made by commit 45516d1."""

import signal
import sqlite3
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from spamfilter.config import Config
from spamfilter.errors import NewerFormat, Unavailable
from spamfilter.ledger import migrations
from spamfilter.ledger.database import Sqlite
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.postgres import Postgres
from tests.support.mail import ham, spam
from tests.support.system import ROOT, eventually

LEARNED = {"Birds": 1, "ham": 22, "spam": 22}
ALICES = [("spam", False, "ham"), ("ham", False, "spam"), ("ham", True, "ham")]


def unpack(name, directory):
    with tarfile.open(ROOT / "tests/ledger" / name) as archive:
        for member in archive:
            path = directory / member.name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.isfile():
                path.write_bytes(archive.extractfile(member).read())


def alices(site):
    return [(r["label"], r["weak"], r["verdict"]) for r in site.reports() if r["user"] == "alice"]


@pytest.fixture
def old(site):
    """A site as 0.1.0 left it: its state, a backup, and Alice's Maildir."""
    unpack("format-1-site.tar.xz", site.directory)
    with closing(sqlite3.connect(site.state / "feedback.db")) as database, database:
        for table, column in (("items", "folder"), ("folders", "folder"), ("histories", "mailbox")):
            moved = f"CAST(replace({column}, '/srv/mail', ?) AS BLOB)"
            database.execute(f"UPDATE {table} SET {column} = {moved}", (str(site.directory),))
    return site


@pytest.fixture(params=["sqlite", "postgresql"])
def old_ledger(request, old):
    """The config of that site's ledger, in either database, and a connection that 0.1.0 holds."""
    file = Sqlite(old.state / "ledger.db")
    if request.param == "sqlite":
        return Config(state_dir=str(old.state)), file
    url = request.getfixturevalue("postgresql").new_database()
    database = Postgres(url)
    migrations.STEPS[0](database)
    database.run("DELETE FROM ledger")
    for table in ("ledger", "reports", "traffic"):
        names = [row[1] for row in file.run(f"PRAGMA table_info({table})")]
        rows = [
            [bool(v) if n in ("weak", "bulk") else v for n, v in zip(names, row, strict=True)]
            for row in file.run(f"SELECT * FROM {table}")
        ]
        database.insert(table, ", ".join(names), rows)
    old.configure({"ledger": url})
    return Config(state_dir=str(old.state), ledger=url), database


def test_a_stored_state_of_format_1_opens_whole(site):
    unpack("format-1.tar.xz", site.state)
    assert site.status()["learned"] == {"Birds": 1, "ham": 21, "spam": 21}
    assert [(r["user"], r["label"], r["weak"], r["verdict"]) for r in site.reports()[-3:]] == [
        ("alice", "spam", False, "ham"),
        ("alice", "ham", True, ""),
        ("", "Birds", False, ""),
    ]
    assert [site.check(content)["verdict"] for content in (ham(99), spam(99))] == ["ham", "spam"]
    stamped = (site.state / "stamped.eml").read_bytes()
    assert "known 1" in site.run("train", "--user", "alice", "--spam", "-", stdin=stamped).stdout
    assert "known 1" in site.run("train", "--ham", "-", stdin=ham(0)).stdout
    site.run("train", "--user", "bob", "--spam", "-", stdin=stamped)
    assert site.reports()[-1]["verdict"] == "ham"


def test_the_ledger_opens_whole_in_either_database(old, old_ledger):
    assert (old.status()["learned"], alices(old)) == (LEARNED, ALICES)
    assert [old.check(content)["verdict"] for content in (ham(99), spam(99))] == ["ham", "spam"]


def test_an_old_backup_restores_and_is_left_as_it_is(old, scratch):
    backup = old.directory / "backup.db"
    before = backup.read_bytes()
    old.configure({"state_dir": scratch / "new"})
    assert old.run("restore", backup).stdout == "restored 45 reports\n"
    assert (old.status()["learned"], alices(old), backup.read_bytes()) == (LEARNED, ALICES, before)
    old.run("backup", backup)


@pytest.mark.parametrize("name", ["marked", "broken"])
def test_old_stamps_verify(old, name):
    old.run("train", "--user", "alice", "--ham", old.directory / f"homes/alice/.Junk/cur/{name}:2,")
    assert alices(old)[-1] == ("ham", False, "spam")
    assert "[SPAM]" not in old.reports()[-1]["subject"]


def test_the_old_feedback_state_still_knows_where_each_message_was(old):
    maildir = old.directory / "homes/alice"
    (maildir / ".Junk/cur/marked:2,").rename(maildir / "cur/marked:2,")
    for name in ("passed", "rescued"):
        (maildir / f"cur/{name}:2,").rename(maildir / f".Junk/cur/{name}:2,")
    old.start({"feedback.maildirs": [f"{old.directory}/homes/*"]})
    eventually(lambda: old.metric("feedback_total") == 3)
    labels = {r["subject"]: (r["label"], r["weak"]) for r in old.reports() if r["user"]}
    assert labels == {
        **dict.fromkeys(("junked", "passed", "rescued"), ("spam", False)),
        "marked": ("ham", False),
        "answered": ("ham", True),
    }


_KILLED_MIGRATION = """
import os, sys
from spamfilter.config import Config
from spamfilter.ledger import ledger, migrations
migrations.STEPS.append(lambda database: os.kill(os.getpid(), 9))
ledger.Ledger.open(Config(state_dir=sys.argv[1], ledger=sys.argv[2]))
"""


def test_a_migration_that_is_killed_leaves_the_old_format_whole(old, old_ledger):
    config, database = old_ledger
    command = [sys.executable, "-c", _KILLED_MIGRATION, config.state_dir, config.ledger]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert database.run("SELECT format, head FROM ledger") == [(1, 46)]
    assert sorted(database.tables()) == ["ledger", "reports", "traffic"]
    assert old.status()["learned"] == LEARNED


def test_a_connected_host_of_the_old_version_is_made_to_reconnect(old_ledger):
    config, database = old_ledger
    with ThreadPoolExecutor() as pool:  # hosts that are upgraded at the same moment
        list(pool.map(lambda _: Ledger.open(config).close(), range(4)))
    with pytest.raises(Unavailable):
        database.run("SELECT revision, head FROM ledger")  # 0.1.0 does this before each write
    assert database.run("SELECT format FROM ledger") == [(migrations.FORMAT,)]


def test_a_connected_host_of_this_version_notices_a_later_migration(old_ledger):
    config, database = old_ledger
    with Ledger.open(config) as ledger:
        database.run("UPDATE ledger SET format = format + 1")
        for use in (ledger.position, lambda: ledger.forget_user("alice")):
            with pytest.raises(NewerFormat, match="upgrade spamfilter"):
                use()
