import gzip
import os
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest
import zstandard

from spamfilter.config import load
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.sources import maildir_layout, maildirs
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.message import to_crlf
from spamfilter.protocols.smtp.maildir_hop import create_maildir
from tests.support.mail import forwarding, ham, header, mbox, message, spam, verdict, write_folder
from tests.support.product import AS_NOBODY
from tests.support.system import ROOT, eventually, open_directory


def learned(site, label):
    return site.metric("learned_messages", label=label)


def test_a_misjudged_message_is_judged_rightly_after_feedback_and_a_restart(trained, scratch):
    folder = write_folder(scratch / "spam", [])
    delivered = trained.start({"feedback.spam_folders": [folder]}).deliver(ham(99))
    assert verdict(delivered) == "ham"
    (folder / "mistake").write_bytes(delivered)
    eventually(lambda: learned(trained, "spam") == 41)
    assert verdict(trained.deliver(ham(99))) == "spam"
    assert trained.metric("predictions_total", label="spam", predicted="ham") == 1
    assert trained.metric("last_learned_timestamp_seconds") > 0
    trained.stop()
    assert verdict(trained.start().deliver(ham(99))) == "spam"
    assert (folder / "mistake").read_bytes() == delivered
    live = trained.status()["live"]
    assert (live["false_negative"], live["true_positive"] >= 1) == (1, True)
    eventually(lambda: trained.metric("live_messages", outcome="false_negative") == 1)


def test_every_kind_of_folder_is_learned_once_across_renames_and_restarts(site, scratch):
    plain, maildir, box = (
        write_folder(scratch / "a/teach", [spam(0)]),
        scratch / "md",
        scratch / "mbox",
    )
    create_maildir(maildir)
    (maildir / "new/1.host").write_bytes(spam(1))
    box.write_bytes(mbox([ham(0), ham(1)]))
    site.start(
        {"feedback.spam_folders": [f"{scratch}/*/teach", maildir], "feedback.ham_folders": [box]}
    )
    eventually(lambda: site.metric("learned_messages") == 4)
    site.run("forget", plain, maildir)
    (maildir / "new/1.host").rename(maildir / "cur/1.host:2,S")
    (plain / "0000.eml").rename(plain / "renamed.eml")
    site.stop()
    write_folder(scratch / "b/teach", [spam(2)])
    box.write_bytes(mbox([ham(0), ham(1), ham(2)]))
    site.start()
    eventually(lambda: site.metric("feedback_total") == 2)
    assert site.status()["learned"] == {"ham": 3, "spam": 1}


def test_moving_a_file_to_the_other_folder_replaces_its_label(site, scratch):
    spams, hams = write_folder(scratch / "spam", [ham()]), write_folder(scratch / "ham", [])
    site.start({"feedback.spam_folders": [spams], "feedback.ham_folders": [hams]})
    eventually(lambda: learned(site, "spam") == 1)
    (spams / "0000.eml").rename(hams / "0000.eml")
    eventually(lambda: (learned(site, "spam"), learned(site, "ham")) == (0, 1))
    assert site.metric("feedback_total", outcome="relabelled") == 1


def test_index_files_and_half_written_files_are_not_learned(site, scratch):
    folder = write_folder(scratch / "spam", [])
    litter = {
        "dovecot.index": spam(1),
        "a.eml.part": spam(2),
        "empty": b"",
        "notes.txt": b"just notes",
    }
    for name, content in litter.items():
        (folder / name).write_bytes(content)
    with (folder / "open").open("wb", buffering=0) as slow:
        slow.write(spam(3)[:-50])
        (folder / "paused").write_bytes(spam(4)[:-50])
        site.start({"feedback.spam_folders": [folder]})
        eventually(
            lambda: (
                site.metric("feedback_total") == 1 and site.metric("feedback_skipped_total") == 4
            )
        )
        slow.write(spam(3)[-50:])
    with (folder / "paused").open("ab") as resumed:
        resumed.write(spam(4)[-50:])
    eventually(lambda: site.metric("feedback_total") == 3)
    assert site.run(
        "train", "--spam", folder / "open", "--spam", folder / "paused"
    ).stdout.startswith("learned 0")
    assert site.status()["learned"]["spam"] == 2
    reasons = ("index-file", "half-written", "empty", "not-mail")
    assert [site.metric("feedback_skipped_total", reason=reason) for reason in reasons] == [
        1,
        2,
        1,
        1,
    ]


def test_a_category_is_taught_from_a_folder(trained, scratch):
    folder = write_folder(scratch / "birds", [message("birds", number) for number in range(3)])
    trained.start({"categories": {"Birds": [folder]}})
    eventually(lambda: learned(trained, "Birds") == 3)
    sent = (message("birds", 9), ham(99))
    assert [header(trained.deliver(m), "X-Spam-Category") for m in sent] == ["Birds", None]
    assert trained.metric("categorised_total", category="Birds") == 1
    assert "Category: Birds" in trained.run("explain", "-", stdin=sent[0]).stdout
    trained.run("forget", folder)
    assert trained.status()["learned"]["Birds"] == 0


def test_maildirs_of_later_users_with_compressed_mail(site, scratch):
    site.start({"feedback.maildirs": [f"{scratch}/homes/*/Maildir"]})
    junk = scratch / "homes/alice/Maildir/Junk/cur"
    junk.mkdir(parents=True)
    (scratch / "secret").write_bytes(spam(3))
    (junk / "3:2,").symlink_to(scratch / "secret")
    os.mkfifo(junk / "4:2,")
    for name, content in (("1:2,", gzip.compress(spam(1))), ("2:2,S", zstandard.compress(spam(2)))):
        (scratch / "draft").write_bytes(content)
        (scratch / "draft").rename(junk / name)
    eventually(lambda: learned(site, "spam") == 2 and site.metric("feedback_skipped_total") == 2)
    assert {(r["user"], r["source"]) for r in site.reports()} == {("alice", "maildir")}


def test_an_unreadable_mailbox_shows_in_log_metric_status_and_doctor(need, site, scratch):
    need("unshare")
    maildir = open_directory(scratch / "homes") / "alice"
    create_maildir(maildir)
    (maildir / ".Junk/new/1").write_bytes(spam())
    shutil.chown(site.directory, "nobody")
    site.start({"feedback.maildirs": [f"{scratch}/homes/*"]}, prefix=AS_NOBODY)
    assert eventually(lambda: site.events("unreadable"))[0]["name"] == str(maildir)
    assert str(maildir) in eventually(lambda: site.status()["unreadable"])
    assert site.metric("feedback_unreadable", source="maildir") == 1
    assert "the daemon cannot read" in site.run("doctor", codes=(69,)).stdout
    for path in (maildir, *maildir.rglob("*")):
        path.chmod(0o755)
    eventually(lambda: learned(site, "spam") == 1 and not site.metric("feedback_unreadable"))


def test_import_starts_a_site_from_its_mailboxes(site, scratch):
    old = time.time() - 400 * 86400
    for user, numbers in (("alice", range(15)), ("bob", range(15, 30))):
        maildir = scratch / "homes" / user
        create_maildir(maildir)
        (maildir / ".Trash/cur").mkdir(parents=True)
        for n in numbers:
            files = {
                f"cur/{n}:2,S": ham(n),
                f"new/u{n}": spam(n + 50),
                f".Junk/cur/{n}:2,": spam(n),
            }
            for name, content in (files | {f".Trash/cur/{n}:2,S": spam(n + 100)}).items():
                (maildir / name).write_bytes(content)
                os.utime(maildir / name, (old, old))
    (maildir / ".Sent/cur").mkdir(parents=True)
    (maildir / ".Sent/cur/1:2,S").write_bytes(ham(500, headers="Cc: pat@partner.example\n"))
    os.utime(maildir / ".Sent/cur/1:2,S", (old, old))
    assert (
        "learned 60 (30 good; 30 spam)"
        in site.run("import", "--maildirs", f"{scratch}/homes/*").stdout
    )
    assert [site.check(m)["verdict"] for m in (ham(999), spam(999))] == ["ham", "spam"]
    reply = ham(501, sender="pat@partner.example", headers="In-Reply-To: <ham.500@mail.example>\n")
    proof = b"Authentication-Results: mx; dkim=pass header.d=partner.example\r\n"
    site.configure({"model.trusted_servers": ["mx"]})
    assert site.check(proof + reply, "--user", "bob@example.org")["tests"] == ["REPLY"]


def test_a_teaching_folder_learns_what_was_forwarded_but_not_what_a_stranger_attached(
    trained, scratch
):
    folder = write_folder(scratch / "teach", [forwarding(spam(97, subject="attached"))])
    trained.start({"feedback.spam_folders": [folder]})
    delivered = trained.deliver(ham(98, subject="delivered"))
    (folder / "colleague").write_bytes(trained.deliver(forwarding(delivered)))
    (folder / "stranger").write_bytes(
        trained.deliver(forwarding(ham(99, subject="decoy"), sender="x@spam.example"))
    )
    eventually(lambda: learned(trained, "spam") == 43)
    assert {r["subject"] for r in trained.reports()[80:]} == {"attached", "delivered", "Fwd"}
    assert trained.run("forget", folder).stdout == "erased 3 reports\n"


@pytest.mark.parametrize(
    ("client", "domains", "subjects"),
    [
        ("10.0.0.5", ["example.org"], ["You have won"]),
        ("203.0.113.5", ["example.org"], []),
        ("", ["example.org"], []),
        ("203.0.113.5", [], []),
    ],
)
def test_a_colleagues_covering_message_is_not_learned(trained, scratch, client, domains, subjects):
    folder = write_folder(scratch / "teach", [])
    trained.start({"feedback.spam_folders": [folder], "site.domains": domains})
    route = f"Received: from pc (pc [{client}]) by mx.example.org\n" * bool(client)
    content = route.encode() + (ROOT / "tests/feedback/cases/forwarded-unstamped.eml").read_bytes()
    (folder / "a").write_bytes(trained.deliver(to_crlf(content)))
    eventually(lambda: trained.metric("feedback_total") + trained.metric("feedback_skipped_total"))
    assert [report["subject"] for report in trained.reports()[80:]] == subjects


def test_what_a_user_junks_at_one_address_of_their_catch_all_holds_at_the_next(trained, scratch):
    for user in ("alice", "bob"):
        create_maildir(scratch / "homes" / user)
    trained.start({"feedback.maildirs": [f"{scratch}/homes/*"]})
    first, second = (
        to_crlf((ROOT / f"tests/feedback/cases/catch-all-{n}.eml").read_bytes()) for n in "12"
    )

    def file(content, to, user, folder):
        (scratch / "draft").write_bytes(trained.deliver(content, [to]))
        path = (scratch / "draft").rename(scratch / "homes" / user / f"cur/{to}:2,F")
        eventually(lambda: any(r["user"] == user for r in trained.reports()))
        if folder:
            path.rename(scratch / "homes" / user / folder / f"cur/{to}:2,")
            eventually(lambda: trained.reports()[-1]["label"] == "spam")
        eventually(lambda: trained.status()["model_is_current"])

    def reasons(*recipients):
        return [
            "REPORTED_SPAM" in trained.check(second, "--user", to)["tests"] for to in recipients
        ]

    file(first, "shop1@example.org", "alice", ".Junk")
    assert verdict(trained.deliver(second, ["shop2@example.org"])) == "spam"
    assert reasons("shop2@example.org", "bob@example.org", "a@other.example") == [
        True,
        False,
        False,
    ]
    # Once other users turn out to have aliases too, a new address may be anyone's.
    file(ham(99, headers="Cc: sales@example.org\n"), "sales@example.org", "bob", "")
    assert reasons("shop1@example.org", "shop3@example.org") == [True, False]


def test_a_large_folder_is_read_in_parts_and_then_only_where_it_changes(scratch, monkeypatch):
    monkeypatch.setattr(maildirs, "READS_PER_PASS", 10)
    monkeypatch.setattr(maildir_layout, "LEAST_FILES", 5)
    for user in ("alice", "bob"):
        create_maildir(scratch / user)
    config = load(flags={"state_dir": str(scratch), "feedback.maildirs": [f"{scratch}/[ab]*"]})
    source, alice = maildirs.Maildirs(config), scratch / "alice"
    with Ledger.open(config) as ledger, closing(SyncState(scratch)) as state:
        collector = Collector(config, ledger, state, "maildir")

        def reports():
            source.poll(collector)
            collector.commit()
            return Counter((r.user, r.label, r.inferred) for _, r in ledger.recent(100))

        for number in range(25):
            (alice / f".Junk/cur/{number}:2,").write_bytes(spam(number))
            (alice / f"cur/{number}:2,").write_bytes(ham(number))
        (scratch / "bob/.Junk/new/1").write_bytes(spam(99))
        assert reports() == {("alice", "spam", True): 10, ("bob", "spam", True): 1}
        assert [reports()["alice", "spam", True] for _ in range(2)] == [20, 25]
        (alice / ".Junk/cur/3:2,").rename(alice / "new/rescued")
        (alice / "cur/4:2,").rename(alice / ".Junk/cur/junked:2,")
        (alice / "cur/5:2,").rename(alice / "cur/5:2,F")
        expected = {("spam", True): 24, ("spam", False): 1, ("ham", False): 1, ("ham", True): 1}
        assert {key[1:]: n for key, n in reports().items() if key[0] == "alice"} == expected
        assert len(state.items(str(alice))) == len(state.items(f"{alice}/.Junk")) == 25


def test_damage_deep_in_the_feedback_state_is_mended(site, scratch):
    folder = write_folder(scratch / "teach", [spam(1)])
    site.start({"feedback.spam_folders": [folder]})
    eventually(lambda: site.events("feedback"))
    site.stop()
    with closing(sqlite3.connect(file := site.state / "feedback.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        ((page,),) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'files'")
    with file.open("r+b") as stream:
        stream.seek((page - 1) * 4096)
        stream.write(b"\xff" * 4096)
    (folder / "later").write_bytes(spam(2))
    site.start()
    eventually(lambda: "feedback.db is damaged" in site.status()["fault"])
    eventually(lambda: site.metric("learned_messages", label="spam") == 2)
    eventually(lambda: not site.status()["fault"])
