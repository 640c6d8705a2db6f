"""What `forget` erases is in no file afterwards, and does not come back."""

import shutil
import socket
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from spamfilter.admin.teaching import teach
from spamfilter.config import load
from spamfilter.config.settings import HistoryOptions
from spamfilter.feedback import upkeep
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.feedback.sync_state import FolderVersion, SyncState
from spamfilter.history.table import History
from spamfilter.ledger.forgotten import ERASED, Forgotten
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.extract import Extract
from spamfilter.protocols.smtp.maildir_hop import create_maildir
from spamfilter.reputation.aliases import id_of
from tests.support.history import add_rows, row
from tests.support.mail import forwarding, ham, message, spam, write_folder
from tests.support.product import Site
from tests.support.system import eventually, free_port

VERA, BOB, PARTNER = "vera@example.org", "bob@example.org", "pat@partner.example"
WORD = "xylophone"
PROVEN = "Authentication-Results: mx.example.org; dkim=pass header.d=partner.example\n"


def files_with(text, *folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if text.encode() in file.read_bytes().lower()]


def logged_in(login):
    return (
        "Received: from laptop (unknown [192.0.2.9])\n"
        f"\t(Authenticated sender: {login})\n\tby mx.example.org\n"
    )


class Office:
    """A daemon with every source on. Each public method has it store a message of Vera's."""

    def __init__(self, site, login):
        self.site, self.login, self._number, self._spamd = site, login, 100, free_port()
        self.homes, self.spool = site.directory / "homes", site.directory / "spool"
        self._teach = write_folder(site.directory / "teach", [])
        self.spool.mkdir()
        for user in (login, BOB):
            create_maildir(self.homes / user)
        site.start(
            {
                "site.domains": ["example.org"],
                "model.trusted_servers": ["mx.example.org"],
                "history.days": 30,
                "spamd.listen": f"127.0.0.1:{self._spamd}",
                "spamd.allow_tell": True,
                "feedback.maildirs": [f"{self.homes}/*"],
                "feedback.spam_folders": [self._teach],
                "feedback.spool": self.spool,
                "feedback.spam_address": "spam@example.org",
                "feedback.traps": ["old@example.org"],
            }
        )

    def scanned(self):
        self._delivered()
        self.site.history("--subject", self._number, count=1)

    def answered_by_a_partner(self):
        count = self._sent_entries()
        asked = self._mail(sender=VERA, headers=logged_in(self.login))
        self.site.deliver(
            asked.replace(f"To: {VERA}".encode(), b"To: " + PARTNER.encode()), [PARTNER]
        )
        eventually(lambda: self._sent_entries() > count and self.site.status()["model_is_current"])
        thread = f"In-Reply-To: <ham.{self._number}@mail.example>\n"
        # She is in Bcc, so only the envelope shows that it is hers.
        self.site.send(self._mail(sender=PARTNER, headers=PROVEN + thread, to=BOB), [VERA])
        self._await_report()

    def caught_by_a_trap(self):
        self.site.send(self._mail(is_shared=True), [VERA, "old@example.org"])
        self._await_report()

    def junked(self):
        self._put(self.homes / self.login / ".Junk/cur", self._delivered())

    def flagged(self):
        self._put(self.homes / self.login / "cur", self._delivered(), ":2,F")

    def written_to_a_colleague(self):
        self._put(
            self.homes / BOB / "cur", self.site.deliver(self._mail(VERA, to=BOB), [BOB]), ":2,R"
        )

    def put_into_a_teaching_folder(self):
        self._put(self._teach, self._delivered())

    def trained_by_the_postmaster(self):
        self.site.run("train", "--ham", "-", stdin=self._mail(headers=f"Delivered-To: {VERA}\n"))

    def trained_in_her_name(self):
        self.site.run("train", "--user", self.login, "--spam", "-", stdin=self._mail())

    def taught_in_the_console(self):
        content = self.site.deliver(self._mail(to=BOB, is_shared=True), [VERA, BOB])
        self.site.history("--subject", self._number, count=1)
        with Ledger.open(load(self.site.config)) as ledger:
            teach(ledger, ReturnedMail(content, ledger.stamp_key()).report("", ""), "spam")

    def told_to_spamd(self):
        content = self._mail()
        head = f"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\nUser: {self.login}\r\n"
        with socket.create_connection(("127.0.0.1", self._spamd)) as client:
            client.sendall(f"{head}Content-length: {len(content)}\r\n\r\n".encode() + content)
            assert b"DidSet" in client.recv(1000)

    def forwarded_as_a_report(self):
        report = forwarding(self._mail(), sender=VERA, headers=logged_in(self.login))
        self.site.send(report, ["spam@example.org"])
        self._await_report()

    def read_under_the_hook(self):
        lines = ("spamfilter-report 1", "FLAG", self.login, "INBOX", "", "\\Seen;\\Seen", "")
        (self.spool / "draft").write_bytes("\n".join(lines).encode() + self._delivered())
        (self.spool / "draft").rename(self.spool / f"{self._number}.report")
        eventually(lambda: (self.spool / f"{self._number}.read").exists())

    def left_in_a_damaged_ledger(self):
        (self.site.state / "damaged-ledger.db-wal").write_bytes(self._mail())

    def _mail(self, sender=None, to=VERA, headers="", is_shared=False):
        """The history keeps the subject of mail that others got too."""
        self._number += 1
        subject = f"{WORD * (not is_shared)} {self._number}"
        body = f"{WORD} for {VERA}\n" + ham(self._number).decode()
        content = ham(self._number, sender=sender, subject=subject, body=body, headers=headers)
        return content.replace(b"To: alice@example.org", f"To: {to}".encode(), 1)

    def _delivered(self):
        return self.site.deliver(self._mail(), [VERA])

    def _put(self, folder, content, flags=""):
        (self.site.directory / "draft").write_bytes(content)
        (self.site.directory / "draft").rename(folder / f"{self._number}{flags}")
        self._await_report()

    def _await_report(self):
        number = str(self._number)
        eventually(lambda: any(r["subject"].endswith(number) for r in self.site.reports()))

    def _sent_entries(self):
        with Ledger.open(load(self.site.config)) as ledger:
            return len(ledger.with_label("(sent)"))


PATHS = [name for name in vars(Office) if not name.startswith("_")]


@settings(max_examples=4, phases=[Phase.explicit, Phase.generate])
@given(
    st.lists(st.sampled_from(PATHS), min_size=2, max_size=4),
    st.sampled_from([VERA, "vera"]),
    st.sampled_from([VERA, "vera", "Vera@Example.org"]),
    st.booleans(),
)
@example(PATHS, "vera", VERA, True)
def test_a_forgotten_user_is_in_no_file(taught, paths, login, named_as, is_running):
    with tempfile.TemporaryDirectory() as folder:
        site, backups = Site(Path(folder, "site")), write_folder(Path(folder, "backups"), [])
        shutil.copytree(taught.state, site.state)
        try:
            office = Office(site, login)
            for path in paths:
                getattr(office, path)()
            site.run("backup", Path(folder, "before"))
            shutil.rmtree(office.homes / login)
            if not is_running:
                site.stop()
            assert files_with(WORD, site.state, office.spool)
            site.run("forget", "--user", named_as)
            for _ in ("now", "and after a restore"):
                site.run("backup", backups / "after")
                for text in (WORD, "vera"):
                    assert files_with(text, site.state, office.spool, backups) == []
                assert site.status()["learned"] == {"ham": 40, "spam": 40}
                site.run("restore", Path(folder, "before"))
        finally:
            site.stop()


def test_a_colleagues_report_on_shared_mail_stays_without_her_address(trained):
    link = "https://shop.example/?u=Vera%40example.org"
    content = ham(99, body=f"Vera+news@example.org, see {link}", headers=f'Cc: "V, V" <{VERA}>\n')
    trained.run("train", "--user", BOB, "--spam", "-", stdin=content)
    with Ledger.open(load(trained.config)) as ledger:
        add_rows(ledger, row(recipients=[BOB], subject=f"ask {VERA}"))
    trained.run("forget", "--user", VERA)
    assert [(r["user"], r["label"]) for r in trained.reports()[80:]] == [(BOB, "spam")]
    assert [found["subject"] for found in trained.history()] == ["ask erased@invalid"]
    assert files_with("vera", trained.state) == files_with('"v, v"', trained.state) == []


def test_an_outsiders_address_does_not_erase_the_login_with_its_local_part(trained):
    trained.configure({"site.domains": ["example.org"]})
    trained.run("train", "--user", "info", "--spam", "-", stdin=spam(99))
    assert trained.run("forget", "--user", "info@stranger.example").stdout == "erased 0 reports\n"


def test_what_was_on_its_way_is_not_stored_but_later_mail_is(trained):
    config = load(trained.config)
    early = ReturnedMail(ham(98), b"").report("ham", "maildir", VERA, inferred=True)
    early_row = row(recipients=[VERA])
    trained.run("forget", "--user", VERA)
    late = ReturnedMail(ham(99), b"").report("ham", "maildir", VERA, inferred=True)
    with Ledger.open(config) as ledger:
        assert ledger.add([early, late]) == ["known", "learned"]
        add_rows(ledger, early_row, row(recipients=[VERA], subject="late"))
    assert [found["subject"] for found in trained.history()] == ["late"]


def test_forget_fails_while_a_reader_keeps_the_text_on_disk(trained):
    with closing(sqlite3.connect(trained.state / "ledger.db", isolation_level=None)) as reader:
        reader.execute("SELECT * FROM ledger").fetchall()
        trained.run("train", "--user", VERA, "--ham", "-", stdin=ham(99, subject=WORD))
        reader.execute("BEGIN").execute("SELECT * FROM ledger").fetchall()
        assert "still on the disk" in trained.run("forget", "--user", VERA, codes=(75,)).stderr
        reader.execute("COMMIT")
        trained.run("forget", "--user", VERA)
        assert files_with(WORD, trained.state) == []


def test_rows_that_have_moved_between_pages_leave_no_copy(site):
    site.state.mkdir()
    users = (f"user{n * n % 11}x@a.example" for n in range(2000))
    rows = [row(recipients=[user], subject="s" * (n % 250)) for n, user in enumerate(users)]
    with Ledger.open(load(site.config)) as ledger:
        add_rows(ledger, *rows)
    for number in (1, 3, 4, 5):
        site.run("forget", "--user", f"user{number}x@a.example")
        assert files_with(f"user{number}x", site.state) == []


def test_a_restore_keeps_erased_messages_erased_and_the_clock_where_it_is(trained, scratch):
    trained.run("train", "--ham", "-", stdin=message("birds", subject=WORD))
    trained.run("backup", scratch / "backup")
    with closing(sqlite3.connect(scratch / "backup")) as backup, backup:
        backup.execute("UPDATE ledger SET clock = clock - 100 * 86400")
    trained.run("forget", "-", stdin=message("birds", subject=WORD))
    with Ledger.open(load(trained.config)) as ledger:
        History(ledger).set_limits(HistoryOptions(days=30))
        add_rows(ledger, row(time=time.time() - 40 * 86400), row(subject="recent"))
    assert trained.run("restore", scratch / "backup").stdout == "restored 80 reports\n"
    assert files_with(WORD, trained.state) == []
    trained.start({"history.days": 30})
    eventually(lambda: [found["subject"] for found in trained.history()] == ["recent"])


@pytest.mark.parametrize(("days", "left"), [(1, 4), (upkeep.MISSING_DAYS + 1, 1)])
def test_a_removed_mailbox_leaves_the_feedback_state(scratch, days, left):
    config = load(flags={"state_dir": str(scratch), "feedback.maildirs": [f"{scratch}/homes/*"]})
    for folder in ("homes/here/.Junk", "no longer watched"):
        (scratch / folder).mkdir(parents=True)
    folders = [
        f"{scratch}/{name}" for name in ("homes/here/.Junk", "homes/gone", "no longer watched")
    ]
    with closing(SyncState(scratch)) as state:
        for folder in (*folders, "imap://vera@example.org@mail.example:993/INBOX"):
            state.set_version(folder, FolderVersion())
        for now in (0, days * 86400):
            upkeep.drop_removed_mailboxes(config, state, now)
        assert len(state.names()) == left and folders[0] in state.names()


@pytest.mark.parametrize(
    ("domains", "users", "name"),
    [
        ([], ["vera"], "vera@elsewhere.example"),
        ([], [VERA], "vera"),
        (["example.org", "example.net"], [VERA, "vera@example.net"], "vera"),
        (
            ["example.org", "example.com", "example.net"],
            ["vera", "vera@example.com", "vera@example.net"],
            VERA,
        ),
    ],
)
def test_nothing_is_erased_if_it_is_not_certain_who_is_meant(trained, domains, users, name):
    trained.configure({"site.domains": domains})
    for number, user in enumerate(users, 100):
        trained.run("train", "--user", user, "--spam", "-", stdin=spam(number))
    assert "nothing was erased" in trained.run("forget", "--user", name, codes=(65,)).stderr
    assert trained.run("forget", "--user", users[-1]).stdout == "erased 1 report\n"
    assert [report["user"] for report in trained.reports()[80:]] == users[:-1]


def test_a_namesake_elsewhere_keeps_their_rows(trained):
    customer = {"name": "law", "domains": ["law.example"]}
    trained.configure({"site.domains": ["example.org"], "organisations": [customer]})
    others = [["vera@law.example"], ["vera@partner.example"]]
    with Ledger.open(load(trained.config)) as ledger:
        add_rows(ledger, *(row(recipients=to) for to in ([VERA], *others)))
    trained.run("forget", "--user", "vera")
    assert [found["recipients"] for found in trained.history()] == others


@pytest.mark.parametrize(
    "text",
    [
        "请联系vera@example.org获取帮助",
        "_vera@example.org_",
        "mail_vera@example.org_2024.pdf",
        "ask...vera@example.org...",
        "\tvera@example.org-2024",
        "https://a.example/?r=https%3A%2F%2Fb.example%2F%3Fu%3DVera%2540example.org%26x",
        "https://a.example/u/vera%2Bnews%40example%2Eorg",
        "list-bounce-77-vera=example.org@lists.example",
        "bounces+77-vera%3Dexample.org%40lists.example",
        "SRS0=ab=cd=example.org=vera@forwarder.example",
    ],
)
def test_an_address_is_found_however_it_is_embedded(text):
    forgotten = Forgotten({id_of(VERA): 1.0})
    redacted = forgotten.redacted(Extract(text=f"a {text} b"), 0).text
    assert "vera" not in redacted.lower()
    assert redacted.startswith("a ") and redacted.endswith(" b") and ERASED in redacted


def test_no_other_address_is_taken_for_hers():
    others = "elvera@example.org maria.vera@example.org de_vera@example.org vera@example.org.uk"
    assert Forgotten({id_of(VERA): 1.0}).redacted(Extract(text=others), 0).text == others


def test_trained_mail_that_was_only_to_her_is_erased(trained):
    content = ham(99, body=WORD).replace(b"To: alice@example.org", f"To: V <{VERA}>".encode())
    trained.run("train", "--ham", "-", stdin=content)
    assert trained.run("forget", "--user", VERA).stdout == "erased 1 report\n"
    assert files_with(WORD, trained.state) == []


@pytest.mark.parametrize("exists", [False, True])
def test_a_command_that_stores_nothing_creates_no_state(site, exists):
    if exists:
        site.state.mkdir(0o700)
    commands = "status,reports,history,summary,review,check,explain -,rules list,dkim list,doctor"
    commands += ",digest --user a@example.org,forget --user a,rules add --text a --try,console"
    for command in (*commands.split(","), f"backup {site.directory}/backup"):
        site.run(*command.split(), stdin=ham(), codes=range(100))
        assert site.state.exists() == exists and not list(site.state.glob("*")), command
    assert f"there is no state in {site.state}" in site.run("status").stderr
