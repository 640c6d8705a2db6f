"""Puts labelled mail, or whole mailboxes, into the ledger, and takes mail out."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from spamfilter.admin.inputs import Labelled, files_at, messages_in
from spamfilter.classifier.reports import (
    CLASSES,
    IMPORT,
    SPAM,
    TRAIN,
    Report,
)
from spamfilter.config import Config
from spamfilter.errors import ConfigProblem
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.feedback.sources import mailbox_sources
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.intake import Tally, submit
from spamfilter.ledger.ledger import Ledger
from spamfilter.mailboxes.messages import SavedMessage
from spamfilter.parallel import parallel_map_in_batches

MOST_SINGLES = 10  # `train` predicts the outcome for up to this many messages given singly


@dataclass
class Training:
    tally: Tally = field(default_factory=Counter)
    forwards: int = 0  # whose attached messages were learned in their place
    # The name and content of mail that came through the filter, and was given by itself.
    singles: list[tuple[str, bytes]] = field(default_factory=list)


class _Given(NamedTuple):
    saved: SavedMessage
    label: str
    is_alone: bool


class _Reading(NamedTuple):
    """What one given message adds to a `Training`."""

    reports: Sequence[Report] = ()
    singles: Sequence[tuple[str, bytes]] = ()
    is_forward: bool = False
    skipped: str = ""


def train(
    config: Config,
    ledger: Ledger,
    entries: Iterable[Labelled],
    user: str,
    is_sorted: bool,
    as_is: bool = False,
) -> Training:
    training, key = Training(), ledger.stamp_key()

    def reports(readings: Iterable[_Reading]) -> Iterator[Report]:
        for reading in readings:
            if reading.skipped:
                training.tally["skipped", reading.skipped] += 1
            training.forwards += reading.is_forward
            training.singles += reading.singles[: MOST_SINGLES - len(training.singles)]
            # Workers finish out of turn, and the ledger's times should rise with its numbers.
            yield from (replace(report, time=time.time()) for report in reading.reports)

    given = (
        _Given(saved, entry.label, is_alone)
        for entry in entries
        for saved, is_alone in _each_and_whether_alone(entry, config.limits.message_bytes)
    )
    read = partial(_read, config=config, key=key, user=user, as_is=as_is)
    with closing(parallel_map_in_batches(read, given, lambda g: len(g.saved.content))) as readings:
        stored = submit(ledger, reports(readings), lambda _: is_sorted)
    training.tally += stored
    return training


def _read(given: _Given, config: Config, key: bytes, user: str, as_is: bool) -> _Reading:
    saved, label, is_alone = given
    if saved.skipped:
        return _Reading(skipped=saved.skipped)
    whole = ReturnedMail(saved.content, key)
    may_forward = not as_is and _may_be_forward(whole, label, is_alone)
    if not (meant := whole.meant(config) if may_forward else [whole]):
        return _Reading(skipped="unproven-user")
    return _Reading(
        [mail.report(label, TRAIN, user) for mail in meant],
        [(saved.name, mail.content) for mail in meant if is_alone and mail.stamp],
        is_forward=whole not in meant,
    )


def _each_and_whether_alone(entry: Labelled, limit: int) -> Iterator[tuple[SavedMessage, bool]]:
    messages = entry.messages(limit)
    first = list(islice(messages, 2 if entry.is_named else 0))
    return ((saved, len(first) == 1) for saved in chain(first, messages))


def _may_be_forward(mail: ReturnedMail, label: str, is_alone: bool) -> bool:
    """Whether the attached messages may be meant, in place of this one.

    In a sorted folder, a colleague's "is this real?" forward is good mail, and spam may carry a
    decoy. So there it must be labelled spam, and it or an attachment must have our stamp.
    """
    if is_alone:
        return label in CLASSES
    return label == SPAM and any(each.stamp for each in (mail, *mail.attached()))


def forget_mail(config: Config, ledger: Ledger, paths: Iterable[str]) -> int:
    """Returns how many reports were erased."""
    key, limit = ledger.stamp_key(), config.limits.message_bytes
    files = [file for path in paths for file in files_at(path)]
    contents = (saved.content for file in files for saved in messages_in(file, limit))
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
