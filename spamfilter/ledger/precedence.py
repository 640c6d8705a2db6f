"""Which of the entries on one message are in force. Pure.

A user has one answer to whether a message is spam, and one for its category. A later report takes
the place of their earlier one, and an inferred report gives way to any that a person stated. The
others stay in the ledger as superseded, so that erasing a report leaves what there would have been
without it.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from spamfilter.classifier.reports import CLASSES, DISOWNED, Report
from spamfilter.learning.model import Entry
from spamfilter.ledger.rows import OBSERVATIONS

Outcome = Literal["learned", "relabelled", "known"]


class StoredEntry(NamedTuple):
    """An entry in the ledger, without the message's text."""

    seq: int
    message: bytes
    label: str
    user: str
    inferred: bool
    time: float
    source: str

    @classmethod
    def of(cls, seq: int, new: Entry) -> "StoredEntry":
        return cls(seq, new.message, new.label, new.user, new.inferred, new.time, new.source)


def in_force(entries: Iterable[StoredEntry]) -> list[StoredEntry]:
    """`entries` are all on one message, the oldest first."""
    standing: list[StoredEntry] = []
    for entry in (entry for entry in entries if entry.source != DISOWNED):
        others = rivals(entry.label, standing)
        if not entry.inferred or all(rival.inferred for rival in others):
            standing = [e for e in standing if e.user != entry.user or e not in others] + [entry]
    return standing


def is_news(new: Entry, entries: list[StoredEntry]) -> bool:
    """Whether the new entry is worth storing: it changes its user's label, and may replace it."""
    own = _own(new, entries)
    if not own:
        return True
    as_of = new.as_of if isinstance(new, Report) else None
    if not own.inferred and (new.inferred or (as_of is not None and as_of <= own.time)):
        return False
    return (own.label, own.inferred) != (new.label, new.inferred)


def outcome(new: Entry, before: list[StoredEntry], after: list[StoredEntry]) -> Outcome:
    """From the entries that were in force before the new one was added, and those that are now."""
    own = _own(new, before)
    if before == after or (own and own.label == new.label):
        return "known"
    return "relabelled" if own else "learned"


def rivals(label: str, entries: list[StoredEntry]) -> list[StoredEntry]:
    """The entries that compete with this label: spam against ham, or category against category."""
    return [entry for entry in entries if _question(entry.label) == _question(label)]


def _question(label: str) -> str:
    """What a label answers."""
    return label if label in OBSERVATIONS else "spam?" if label in CLASSES else "which category?"


def _own(new: Entry, entries: list[StoredEntry]) -> StoredEntry | None:
    """The same user's latest answer to the same question."""
    latest_first = reversed(rivals(new.label, entries))
    return next((entry for entry in latest_first if entry.user == new.user), None)
