"""Dovecot names a keyword that is new to a folder only after a file has its letter."""

from contextlib import closing

import pytest

from spamfilter.config import load
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.sources import maildir_layout
from spamfilter.feedback.sources.maildirs import Maildirs
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.ledger import Ledger
from spamfilter.protocols.smtp.maildir_hop import create_maildir
from tests.support.mail import ham, spam


@pytest.fixture
def inbox(scratch):
    create_maildir(scratch / "alice")
    return scratch / "alice"


@pytest.fixture(params=["small folders", "large folders"])
def labels(request, scratch, inbox, monkeypatch):
    """Makes one pass, and returns all the labels so far."""
    if request.param == "large folders":
        monkeypatch.setattr(maildir_layout, "LEAST_FILES", 0)
    config = load(flags={"state_dir": str(scratch), "feedback.maildirs": [str(inbox)]})
    with Ledger.open(config) as ledger, closing(SyncState(scratch)) as state:
        source, collector = Maildirs(config), Collector(config, ledger, state, "maildir")

        def one_pass():
            source.poll(collector)
            collector.commit()
            return [report.label for _, report in ledger.recent(100)]

        yield one_pass


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(".Junk", "a", "0 $Recalled\n")], []),
        ([(".Junk", "a", "0 $Recalled\n"), ("", "ab", "0 $Recalled\n1 $RecallUndone\n")], []),
        ([("", "a", "0 $Junk\n")], ["spam"]),
    ],
    ids=["a recall", "its undo", "a junk button"],
)
def test_a_pass_before_a_keyword_is_named_changes_no_label(inbox, labels, steps, expected):
    file = inbox / "cur/1:2,"
    file.write_bytes(ham(1))
    assert labels() == []
    for name, letters, keywords in steps:
        folder = inbox / name
        (folder / "dovecot-keywords").write_text("".join(keywords.splitlines(True)[:-1]))
        (folder / "dovecot-uidlist.lock").touch()
        file = file.rename(folder / f"cur/1:2,{letters}")
        labels()
        (folder / "dovecot-keywords").write_text(keywords)
        (folder / "dovecot-uidlist.lock").unlink()
        labels()
    assert labels() == expected


@pytest.mark.parametrize(("letters", "is_locked"), [("Sa", True), ("Sz", False)])
def test_neither_a_lock_nor_a_nameless_letter_alone_holds_a_folder_up(
    inbox, labels, letters, is_locked
):
    (inbox / ".Junk/dovecot-keywords").write_text("0 Work\n")
    if is_locked:
        (inbox / ".Junk/dovecot-uidlist.lock").touch()
    (inbox / f".Junk/cur/1:2,{letters}").write_bytes(spam(1))
    assert labels() == ["spam"]
