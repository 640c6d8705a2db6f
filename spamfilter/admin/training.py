"""Puts labelled mail, or whole mailboxes, into the ledger, and takes mail out."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from spamfilter.admin.inputs import Labelled, files_at, messages_in
from spamfilter.classifier.reports import IMPORT, TRAIN, Report
from spamfilter.config import Config
from spamfilter.errors import ConfigProblem
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.feedback.sources import mailbox_sources
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.ledger import Ledger, Tally, submit


def train(
    config: Config, ledger: Ledger, entries: Iterable[Labelled], user: str, is_sorted: bool
) -> Tally:
    tally: Tally = Counter()
    key = ledger.stamp_key()

    def reports() -> Iterator[Report]:
        for entry in entries:
            for found in entry.messages(config.limits.message_bytes):
                if found.skipped:
                    tally["skipped", found.skipped] += 1
                else:
                    yield ReturnedMail(found.content, key).report(entry.label, TRAIN, user)

    stored = submit(ledger, reports(), lambda _: is_sorted)
    return tally + stored


def forget_mail(config: Config, ledger: Ledger, paths: Iterable[str]) -> int:
    """Returns how many reports were erased."""
    key, limit = ledger.stamp_key(), config.limits.message_bytes
    files = [file for path in paths for file in files_at(path)]
    contents = (found.content for file in files for found in messages_in(file, limit))
    returned = (ReturnedMail(content, key) for content in contents if content)
    # A teaching folder has learned the attached messages in place of the one that forwards them.
    return ledger.forget_messages(
        [m.identity for mail in returned for m in (mail, *mail.attached())]
    )


def import_mailboxes(config: Config, ledger: Ledger) -> tuple[Tally, dict[str, str]]:
    """Reads every mailbox as if for the first time. Also returns what could not be read."""
    sources = [new_source() for new_source in mailbox_sources(config)]
    if not sources:
        raise ConfigProblem(
            "no mailboxes: give --maildirs, or set feedback.maildirs or feedback.imap"
        )
    unreadable: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder, closing(SyncState(Path(folder))) as sync_state:
        collector = Collector(config, ledger, sync_state, IMPORT)
        for source in sources:
            source.poll(collector)
            collector.commit()
            unreadable |= source.unreadable
    return collector.outcomes, unreadable
