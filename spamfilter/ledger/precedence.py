"""Which of the reports on one message are in force. Pure.

A user has one word on whether a message is spam, and one on its category. A later report takes
the place of their earlier one, and an inferred report gives way to any that a person stated. The
others stay in the ledger as superseded, so that erasing a report leaves what there would have been
without it.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from spamfilter.classifier.reports import CLASSES, Report
from spamfilter.ledger.rows import OBSERVATIONS, Entry

Outcome = Literal["learned", "relabelled", "known"]


class StoredReport(NamedTuple):
    """A report in the ledger, without the message's text."""

    seq: int
    message: bytes
    label: str
    user: str
    inferred: bool
    time: float
    source: str

    @classmethod
    def of(cls, seq: int, new: Entry) -> "StoredReport":
        return cls(seq, new.message, new.label, new.user, new.inferred, new.time, new.source)


STORED_COLUMNS = "seq, message, label, reporter, weak, time, source"


def in_force(entries: Iterable[StoredReport]) -> list[StoredReport]:
    """`entries` are all on one message, the oldest first."""
    standing: list[StoredReport] = []
    for entry in entries:
        others = rivals(entry.label, standing)
        if not entry.inferred or all(rival.inferred for rival in others):
            standing = [e for e in standing if e.user != entry.user or e not in others] + [entry]
    return standing


def is_news(report: Entry, entries: list[StoredReport]) -> bool:
    """Whether the report could ever be in force, and says more than its user has said."""
    own = _own(report, entries)
    if not own:
        return True
    as_of = report.as_of if isinstance(report, Report) else None
    if not own.inferred and (report.inferred or (as_of is not None and as_of <= own.time)):
        return False
    return (own.label, own.inferred) != (report.label, report.inferred)


def outcome(report: Entry, before: list[StoredReport], after: list[StoredReport]) -> Outcome:
    """From the entries that were in force before the report was added, and those that are now."""
    own = _own(report, before)
    if before == after or (own and own.label == report.label):
        return "known"
    return "relabelled" if own else "learned"


def rivals(label: str, entries: list[StoredReport]) -> list[StoredReport]:
    """Those that answer the same question as this label."""
    return [entry for entry in entries if _question(entry.label) == _question(label)]


def _question(label: str) -> str:
    """What a label answers."""
    return label if label in OBSERVATIONS else "spam?" if label in CLASSES else "which category?"


def _own(report: Entry, entries: list[StoredReport]) -> StoredReport | None:
    """The same user's latest word on the same question."""
    latest_first = reversed(rivals(report.label, entries))
    return next((entry for entry in latest_first if entry.user == report.user), None)
