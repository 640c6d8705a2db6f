"""Teaches one message that the console shows.

The history keeps no text, so `retrieve` looks for it in the ledger and then in the mailboxes.
"""

import time
from contextlib import closing
from pathlib import Path

from msgspec.structs import asdict, replace

from spamfilter.classifier.reports import (
    CHECK,
    CONSOLE,
    EVERYONE,
    Report,
    Sample,
)
from spamfilter.config import Config
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.feedback.sources import mailbox_sources
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.intake import submit
from spamfilter.ledger.ledger import Ledger

_COPIES_TRIED = 5


def has_text(config: Config, ledger: Ledger, message: bytes) -> bool:
    """Without opening a mailbox, so a copy may turn out to be gone."""
    return bool(_stored(ledger, message) or _places(config, message))


def retrieve(config: Config, ledger: Ledger, message: bytes) -> Report | None:
    """A report that holds the message, whatever its label."""
    stored = _stored(ledger, message)
    if stored and stored.source != CHECK:  # a scan's label lacks some header fields
        return stored
    for folder, key in _places(config, message)[:_COPIES_TRIED]:
        for new_source in mailbox_sources(config):
            mail = ReturnedMail(new_source().fetch(folder, key), ledger.stamp_key())
            if mail.identity == message:
                return mail.report("", CONSOLE)
    return stored


def teach(ledger: Ledger, report: Report, label: str) -> str:
    """As the postmaster's report, like `train`. Says what became of it."""
    who = {"user": EVERYONE, "source": CONSOLE, "inferred": False}
    ((_, outcome),) = submit(ledger, [replace(report, label=label, time=time.time(), **who)])
    instead = " in place of your earlier label" * (outcome == "relabelled")
    return f"Your report is stored{instead}, and Reports can undo it."


def _stored(ledger: Ledger, message: bytes) -> Report | None:
    entries = ledger.fetch([entry.seq for entry in ledger.stored_about([message])[message]])
    report = next(
        (entry for entry in reversed(entries) if isinstance(entry, Report | Sample)), None
    )
    return Report(label="", **asdict(report)) if isinstance(report, Sample) else report


def _places(config: Config, message: bytes) -> list[tuple[str, str]]:
    if not message or not (config.feedback.maildirs or config.feedback.imap):
        return []
    with closing(SyncState(Path(config.state_dir))) as sync_state:
        return sync_state.places_of(message)
