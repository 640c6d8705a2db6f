"""What earlier versions stored opens whole.

The archives of format 1 were made by commit 45516d1, which is version 0.1.0, those of format 3
by a48ea67, and that of format 4 by 4135c2b. They do not expire: retention goes by the ledger's own
clock.
"""

import json
import signal
import sqlite3
import subprocess
import sys
import tarfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec import msgpack

from spamfilter.config import Config
from spamfilter.errors import NewerFormat, Unavailable
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.history.row import HistoryRow
from spamfilter.ledger import migrations
from spamfilter.ledger.database import Sqlite
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.postgres import Postgres
from spamfilter.ledger.rows import BOOLEAN_COLUMNS
from spamfilter.mail.sender import Authentication
from tests.support.mail import ham, header, phish, spam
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


def unpack_site(name, site, deliveries_table):
    """The archives were made in /srv/mail, and `feedback.db` names the folders by their paths."""
    unpack(name, site.directory)
    columns = {"items": "folder", "folders": "folder", deliveries_table: "mailbox"}
    with closing(sqlite3.connect(site.state / "feedback.db")) as database, database:
        for table, column in columns.items():
            moved = f"CAST(replace({column}, '/srv/mail', ?) AS BLOB)"
            database.execute(f"UPDATE {table} SET {column} = {moved}", (str(site.directory),))
    return site


def ledger_in(request, site):
    """Moves the ledger, in its old format, to the database that the fixture's parameter names."""
    file = Sqlite(site.state / "ledger.db")
    if request.param == "sqlite":
        return Config(state_dir=str(site.state)), file
    url = request.getfixturevalue("postgresql").new_database()
    database = Postgres(url)
    ((old_format,),) = file.run("SELECT format FROM ledger")
    database.upgrade(
        migrations.STEPS[:old_format], migrations.stored_format, "UPDATE ledger SET format = {}"
    )
    for table in file.tables():
        names = [row[1] for row in file.run(f"PRAGMA table_info({table})")]
        rows = [
            [bool(v) if n in BOOLEAN_COLUMNS else v for n, v in zip(names, row, strict=True)]
            for row in file.run(f"SELECT * FROM {table}")
        ]
        database.run(f"DELETE FROM {table}")
        database.insert(table, ", ".join(names), rows)
    site.configure({"ledger": url})
    return Config(state_dir=str(site.state), ledger=url), database


@pytest.fixture
def old(site):
    """A site as 0.1.0 left it: its state, a backup, and Alice's Maildir."""
    return unpack_site("format-1-site.tar.xz", site, "histories")


@pytest.fixture(params=["sqlite", "postgresql"])
def old_ledger(request, old):
    """The config of that site's ledger, in either database, and a connection that 0.1.0 holds."""
    return ledger_in(request, old)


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
    # Mail that has been kept for long by now gives its label again, which counts as known.
    outcomes = ("learned", "relabelled")
    eventually(lambda: sum(old.metric("feedback_total", outcome=o) for o in outcomes) == 3)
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


ALICE = "alice@example.org"
MAILDIR = "homes/example.org/alice/Maildir"
VERIFIED = ["SPF_PASS", "SENDER_VERIFIED"]
# Subject, user, label, whether it is inferred, source and verdict. 44 from `train` come first.
LAST_REPORTS = [
    ("to the with heron", "", "Birds", False, "train", ""),
    ("listed", "", "spam", True, "check", ""),
    ("answered", ALICE, "ham", True, "maildir", "ham"),
    ("junked", ALICE, "spam", False, "maildir", "ham"),
    ("verified", ALICE, "ham", False, "maildir", "spam"),
    ("regretted", ALICE, "ham", False, "maildir", "ham"),
    ("Parcel 1 for Alice", "", "spam", False, "recall", "ham"),
]


@pytest.fixture
def format_3(site):
    """A site as a48ea67 left it, without the model file. Each subject says what befell its mail."""
    unpack_site("format-3-site.tar.xz", site, "deliveries")
    # A folder is known by its inode, so the unpacked Junk would pass for a new folder of that name.
    junk = site.directory / MAILDIR / ".Junk"
    with closing(sqlite3.connect(site.state / "feedback.db")) as database, database:
        update = "UPDATE folders SET identity = ? WHERE folder = ?"
        database.execute(update, (str(junk.stat().st_ino), bytes(junk)))
    return site.configure(
        {"site.domains": ["example.org"], "history.days": 30, "categories.Birds": ["Birds"]}
    )


@pytest.fixture(params=["sqlite", "postgresql"])
def format_3_config(request, format_3):
    config, database = ledger_in(request, format_3)
    database.close()
    return config


def stored(site, subject):
    files = (site.directory / MAILDIR).rglob("*,S=*")
    (file,) = (file for file in files if header(file.read_bytes(), "Subject") == subject)
    return file


def assert_reports_are_whole(site):
    assert site.status()["learned"] == {"Birds": 1, "ham": 25, "spam": 25}
    keys = ("subject", "user", "label", "weak", "source", "verdict")
    assert [tuple(map(report.get, keys)) for report in site.reports()[44:]] == LAST_REPORTS


def test_format_3_keeps_every_kind_of_entry(format_3, format_3_config):
    assert_reports_are_whole(format_3)
    with Ledger.open(format_3_config) as ledger:
        entries = [entry for _, entry in ledger.after(0)]
        (superseded,) = ledger.all_stored(in_force=False)
        stamp = ReturnedMail(stored(format_3, "verified").read_bytes(), ledger.stamp_key()).stamp
        tombstones = ledger.database.run("SELECT COUNT(*) FROM tombstones")
    kinds = Counter(type(entry).__name__ for entry in entries)
    assert kinds == {"Report": 51, "Alias": 2, "SentMail": 1, "Sample": 1}
    assert (superseded.user, superseded.label, tombstones) == (ALICE, "spam", [(1,)])
    (rescue,) = (entry for entry in entries if entry.message == stamp.identity)
    for recorded in (stamp, rescue):
        assert recorded.authentication == Authentication(author="pass", spf="pass")
        assert [name for name, _ in recorded.tests] == VERIFIED


def test_format_3_keeps_its_history_and_recalls(format_3, format_3_config):
    rows = {row["subject"]: row for row in format_3.history()}
    assert [row["id"] for row in rows.values()] == list(range(1, 14))
    assert {subject: row["tests"] for subject, row in rows.items() if row["tests"]} == {
        "verified": VERIFIED,
        "listed": ["CLIENT_LISTED_DIALUP"],
        "overridden": ["REPORTED_SPAM"],
    }
    assert f"{ALICE} reported an earlier message from this sender" in rows["overridden"]["why"]
    assert (rows["trial"]["other_verdict"], rows["Parcel 1 for Alice"]["recall"]) == ("spam", 1)
    for subject, text in (
        ("short", "was passed on unmarked"),
        ("listed", "CLIENT_LISTED_DIALUP"),
        ("overridden", "-9.48  the wording"),
    ):
        assert text in format_3.run("explain", rows[subject]["id"]).stdout
    for like, subject in (("-", "Parcel 1 for Alice"), (rows["short"]["id"], "short")):
        alike = format_3.objects("history", "--like", like, stdin=phish(2))
        assert [row["subject"] for row in alike] == [subject]


def test_rows_of_format_3_are_searched_by_the_present_folding(format_3):
    """The first row gets another subject, and the column that a48ea67 made of that."""
    with closing(sqlite3.connect(format_3.state / "ledger.db")) as database, database:
        ((data,),) = database.execute("SELECT data FROM history_rows WHERE id = 1")
        fields = msgpack.decode(data)
        fields[HistoryRow.__struct_fields__.index("subject")] = "Łódź"
        database.execute("UPDATE history_rows SET data = ? WHERE id = 1", [msgpack.encode(fields)])
        database.execute("UPDATE history SET subject = 'łodz' WHERE id = 1")
    assert [row["id"] for row in format_3.history("--subject", "Lodz")] == [1]


def test_format_3_still_knows_correspondents_and_aliases(format_3):
    reply = ham(80, sender="pat@northwind.example", headers="In-Reply-To: <ham.71@mail.example>\n")
    proof = b"Authentication-Results: mx; dkim=pass header.d=northwind.example\r\n"
    format_3.configure({"model.trusted_servers": ["mx"]})
    assert format_3.check(proof + reply, "--user", ALICE)["tests"] == ["REPLY"]
    assert format_3.check(reply, "--user", ALICE)["tests"] == []
    junked = ham(81, sender="junked@ham.example")
    users = (ALICE, "sales@example.org", "bob@example.org")
    verdicts = [format_3.check(junked, "--user", user)["verdict"] for user in users]
    assert verdicts == ["spam", "spam", "ham"]


def test_stamps_of_format_3_give_their_dns_tests_and_their_trial(format_3):
    verified, listed, trial = (
        stored(format_3, subject).read_bytes() for subject in ("verified", "listed", "trial")
    )
    assert format_3.check(verified)["tests"] == VERIFIED
    assert format_3.check(listed)["tests"] == ["CLIENT_LISTED_DIALUP"]
    with Ledger.open(Config(state_dir=str(format_3.state))) as ledger:
        key = ledger.stamp_key()
    assert ReturnedMail(listed, key).stamp.tests[0] == ("CLIENT_LISTED_DIALUP", 7.0)
    assert [ReturnedMail(mail, key).stamp.is_trial for mail in (listed, trial)] == [False, True]
    format_3.configure({"policy.allow": ["shop.example"], "model.trusted_servers": ["mx"]})
    assert format_3.check(verified)["reason"] == "allow-list"  # which needs authentication


def test_a_superseded_report_of_format_3_comes_back_with_an_undo(format_3):
    with Ledger.open(Config(state_dir=str(format_3.state))) as ledger:
        (superseded,) = ledger.all_stored(in_force=False)
        ledger.erase(ledger.about([superseded.message])[superseded.message])
    assert [r["label"] for r in format_3.reports() if r["subject"] == "regretted"] == ["spam"]


def test_checks_that_rescues_wore_away_recover_at_the_upgrade(site):
    """Sixteen users rescued a survey in Jane's name. Then a48ea67 passed both of these."""
    unpack("format-3-worn.tar.xz", site.state)
    site.configure({"site.domains": ["example.org"], "site.people": ["Jane Doe"]})
    site.configure({"model.trusted_servers": ["mx.example.org"]})
    assert sum(report["verdict"] == "spam" for report in site.reports()) == 32
    received = "Received: from x (x [203.0.113.5])\n\tby mx.example.org\n"
    for sender, test in (
        ("bob@example.org", "FORGED_DOMAIN"),
        ("Jane Doe <chief@stranger.example>", "FORGED_NAME"),
    ):
        result = site.check(ham(99, sender=sender, headers=received), "--user", "user0@example.org")
        assert (result["verdict"], result["tests"], result["score"]) == ("spam", [test], 7)


def test_a_backup_of_format_3_restores(format_3, scratch):
    format_3.configure({"state_dir": scratch / "new"})
    format_3.run("restore", format_3.directory / "backup.db")
    assert_reports_are_whole(format_3)
    assert format_3.check(stored(format_3, "verified").read_bytes())["tests"] == VERIFIED


def test_the_feedback_state_of_format_2_still_knows_where_each_message_was(format_3):
    maildir = format_3.directory / MAILDIR
    for subject, folder in (("marked", "cur"), ("passed", ".Junk/cur")):
        file = stored(format_3, subject)
        file.rename(maildir / folder / file.name)
    format_3.start({"feedback.maildirs": [f"{format_3.directory}/homes/*/*/Maildir"]})

    def stated():  # inferred labels depend on how old the mail is by now
        reports = format_3.reports()[44 + len(LAST_REPORTS) :]
        return {(r["subject"], r["user"], r["label"]) for r in reports if not r["weak"]}

    eventually(lambda: len(stated()) >= 2)
    assert stated() == {("marked", ALICE, "ham"), ("passed", ALICE, "spam")}
    assert [r["source"] for r in format_3.reports() if "Parcel" in r["subject"]] == ["recall"]


@pytest.fixture
def format_4(site):
    """A site as 4135c2b left it, with its model, two rules, a stopped login and a history."""
    unpack_site("format-4-site.tar.xz", site, "deliveries")
    junk = site.directory / MAILDIR / ".Junk"
    with closing(sqlite3.connect(site.state / "feedback.db")) as database, database:
        update = "UPDATE folders SET identity = ? WHERE folder = ?"
        database.execute(update, (f"{junk.stat().st_ino} 7", bytes(junk)))
    return site.configure({"site.domains": ["example.org"], "history.days": 3650})


@pytest.mark.parametrize("is_from_backup", [False, True])
def test_format_4_keeps_its_reports_rules_and_what_users_said(format_4, scratch, is_from_backup):
    if is_from_backup:
        format_4.configure({"state_dir": scratch / "new"})
        format_4.run("restore", format_4.directory / "backup.db")
    assert format_4.status()["learned"] == {"ham": 23, "spam": 23}
    rules = map(json.loads, format_4.run("rules", "list", "--json").stdout.splitlines())
    assert [rule["name"] for rule in rules] == ["stolen-eve@example.org", "fairs", "heavy"]
    later = ham(99, sender="ads@shop.example"), spam(99, sender="rescued@rescued.example")
    found = [format_4.check(content, "--user", ALICE)["tests"] for content in later]
    assert found == [["REPORTED_SPAM"], ["REPORTED_HAM"]]


def test_format_4_keeps_its_history_for_explain_and_for_trials(format_4):
    rows = format_4.history()
    assert len(rows) == 56
    assert 'The rule "fairs" says to mark it as spam' in rows[2]["why"]

    def changed(*rule):
        arguments = "add", "--to", ALICE, *rule, "--try", "--json"
        return json.loads(format_4.run("rules", *arguments).stdout)["changed"]

    assert changed("--then", "deliver") == 4
    assert changed("--points", "-100") == 3  # not the one that a rule junked


def test_format_4_still_knows_where_each_message_was_and_its_stamps_verify(format_4):
    maildir = format_4.directory / MAILDIR
    (marked,) = (f for f in maildir.glob(".Junk/new/*") if b"Subject: marked" in f.read_bytes())
    marked.rename(maildir / "cur" / f"{marked.name}:2,")
    format_4.start({"feedback.maildirs": [f"{format_4.directory}/homes/*/*/Maildir"]})
    eventually(lambda: len(format_4.reports()) == 47)
    keys = ("subject", "label", "weak", "verdict")
    assert tuple(map(format_4.reports()[-1].get, keys)) == ("marked", "ham", False, "spam")


@pytest.mark.parametrize(
    ("has_history", "has_list", "learned"), [(True, True, 1), (False, False, 1), (False, True, 2)]
)
def test_labels_that_signs_gave_stop_counting_where_they_can_be_told(
    site, has_history, has_list, learned
):
    """The ledger has two labels of spam: one from the signs, and one from a trap."""
    unpack("format-4-labels.tar.xz", site.directory)
    with closing(sqlite3.connect(site.state / "ledger.db")) as database, database:
        database.execute("DELETE FROM history WHERE ?", (not has_history,))
    site.configure({"feedback.traps": ["trap@example.org"]})
    if has_list:
        entry = {"zone": "list.example", "of": "client", "codes": ["127.0.0.2"]}
        site.configure({"dns.resolver": "127.0.0.1:53", "dns.lists": [entry]})
    assert site.status()["learned"]["spam"] == learned
    assert "trapped" in [report["subject"] for report in site.reports()]
