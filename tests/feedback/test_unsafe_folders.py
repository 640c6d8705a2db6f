"""Users can write to the folders that the daemon reads."""

import os
import shutil
from pathlib import Path

import pytest

from spamfilter.protocols.smtp.maildir_hop import create_maildir
from tests.support.mail import ham, spam, write_folder
from tests.support.system import eventually


@pytest.fixture
def homes(scratch):
    for user in ("alice", "mallory"):
        create_maildir(scratch / f"homes/{user}/Maildir")
    (scratch / "homes/alice/Maildir/cur/1:2,").write_bytes(ham(subject="private"))
    return scratch / "homes"


def replace_by_link(path, target):
    shutil.rmtree(path, ignore_errors=True)
    path.symlink_to(target)


@pytest.mark.parametrize("source", ["maildirs", "spam_folders"])
@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("Maildir/.Junk/cur", "Maildir/cur"),
        ("Maildir/.Junk/new", "Maildir/cur"),
        ("Maildir/.Junk", "Maildir"),
        ("Maildir/.Junk/cur/1:2,", "Maildir/cur/1:2,"),
        ("Maildir", "Maildir"),
    ],
)
def test_a_users_link_does_not_lead_into_anothers_mail(site, homes, source, link, target):
    (homes / "alice/Maildir/.Junk/cur/2:2,").write_bytes(spam(subject="hers"))
    replace_by_link(homes / "mallory" / link, homes / "alice" / target)
    pattern = f"{homes}/*/Maildir" + "/.Junk" * (source == "spam_folders")
    site.start({f"feedback.{source}": [pattern]})
    eventually(lambda: site.events("feedback"))
    assert [r["subject"] for r in site.reports()] == ["hers"]
    assert site.metric("feedback_total") == 1


def test_the_operators_own_links_are_followed(site, homes, scratch):
    (homes / "alice/Maildir/.Junk/cur/2:2,").write_bytes(spam(1))
    (scratch / "vmail").symlink_to(homes)
    (scratch / "teach").symlink_to(write_folder(scratch / "elsewhere", [spam(2)]))
    settings = {"maildirs": [f"{scratch}/vmail/*/Maildir"], "spam_folders": [scratch / "teach"]}
    site.start({"feedback": settings})
    eventually(lambda: site.metric("learned_messages", label="spam") == 2)


def test_pipes_hang_neither_the_other_folders_nor_the_commands(site, homes, scratch):
    os.mkfifo(scratch / "pipe")
    os.mkfifo(homes / "mallory/Maildir/.Junk/cur/0")
    plain = write_folder(scratch / "plain", [spam(1)])
    os.mkfifo(plain / "000")
    (plain / "00").symlink_to(plain / "00")
    folders = [scratch / "pipe", homes / "mallory/Maildir/.Junk", plain]
    site.start({"feedback.spam_folders": folders})
    eventually(lambda: site.metric("learned_messages", label="spam") == 1)
    assert "pipe: Is not a regular file" in site.run("doctor", codes=(69,)).stdout
    assert "known 1" in site.run("train", "--spam", folders[1], "--spam", plain).stdout


def test_a_directory_in_place_of_a_file_leaks_no_descriptor(site, homes, scratch):
    (homes / "mallory/Maildir/dovecot-keywords").mkdir()
    (scratch / "spool/1.report").mkdir(parents=True)
    site.start({"feedback": {"maildirs": [f"{homes}/*/Maildir"], "spool": scratch / "spool"}})
    for number in range(1, 4):
        (homes / f"alice/Maildir/.Junk/cur/{number}:2,").write_bytes(spam(number))
        eventually(lambda n=number: site.metric("feedback_total") == n)
    held = [
        link.resolve().name
        for child in site.children()
        for link in Path(f"/proc/{child.pid}/fd").iterdir()
    ]
    assert held.count("dovecot-keywords") + held.count("1.report") <= 1
