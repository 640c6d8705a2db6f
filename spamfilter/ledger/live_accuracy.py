"""Live accuracy: the verdicts that were given, set against the corrections that came back.

A mistake that nobody corrects counts as right, and rejected mail cannot be corrected. So the
error counts are lower bounds, and the ratios are upper bounds.
"""

from collections.abc import Iterable
from typing import NamedTuple

from spamfilter.classifier.reports import HAM, SPAM
from spamfilter.ledger.ledger import Ledger

WINDOW_DAYS = 7
_HOUR = 3600


class LiveAccuracy(NamedTuple):
    true_positive: int
    false_positive: int
    true_negative: int
    false_negative: int

    @classmethod
    def of(cls, marked: int, passed: int, corrections: Iterable[tuple[str, str]]) -> "LiveAccuracy":
        """`corrections` has the verdict and the reported label of each reported delivery."""
        wrong = [label for verdict, label in corrections if (verdict == SPAM) != (label == SPAM)]
        rescued, missed = wrong.count(HAM), wrong.count(SPAM)
        return cls(max(marked - rescued, 0), rescued, max(passed - missed, 0), missed)

    @property
    def ratios(self) -> dict[str, float | None]:
        hits = self.true_positive
        fractions = {
            "precision": (hits, hits + self.false_positive),
            "recall": (hits, hits + self.false_negative),
            "accuracy": (hits + self.true_negative, sum(self)),
        }
        return {name: part / whole if whole else None for name, (part, whole) in fractions.items()}


def hour_of(time: float) -> int:
    return int(time // _HOUR)


def record_traffic(ledger: Ledger, run: str, hour: int, marked: int, passed: int) -> None:
    """Sets the totals of one run of a daemon for one hour."""
    with ledger.database.writing():
        ledger.database.run(
            "INSERT INTO traffic VALUES (?, ?, ?, ?) ON CONFLICT (hour, run)"
            " DO UPDATE SET marked = excluded.marked, passed = excluded.passed",
            (hour, run, marked, passed),
        )


def erase_old_traffic(ledger: Ledger, now: float) -> None:
    with ledger.database.writing():
        ledger.database.run("DELETE FROM traffic WHERE hour < ?", (_first_hour(now),))


def _first_hour(now: float) -> int:
    return hour_of(now) - 24 * WINDOW_DAYS


def live_accuracy(ledger: Ledger, now: float) -> LiveAccuracy:
    start = _first_hour(now)
    ((marked, passed),) = ledger.database.run(
        "SELECT SUM(marked), SUM(passed) FROM traffic WHERE hour BETWEEN ? AND ?",
        (start, hour_of(now) + 1),
    )
    return LiveAccuracy.of(int(marked or 0), int(passed or 0), ledger.corrections(start * _HOUR))
