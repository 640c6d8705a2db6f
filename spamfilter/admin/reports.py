"""Who taught the filter, and what an undo would do."""

import time
from collections import Counter, defaultdict
from typing import NamedTuple

from spamfilter.classifier.reports import EVERYONE, SPAM, Report
from spamfilter.config import Config
from spamfilter.ledger import precedence
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.ledger.rows import OBSERVATIONS
from spamfilter.ledger.trainer import current_model
from spamfilter.mail.message import first_values

TEACHERS_DAYS = 30
_LOW_WEIGHT = 0.5


class Teacher(NamedTuple):
    user: str
    spam: int
    ham: int
    outvoted: int  # reports on a message of which more people said the opposite
    weight: float  # in the shared model, from 0 to 1: see `reputation.influence`

    @property
    def is_contrary(self) -> bool:
        return bool(self.outvoted) or self.weight < _LOW_WEIGHT


class Undo(NamedTuple):
    erased: list[StoredEntry]
    restored: list[StoredEntry]  # earlier reports that come back into force


def heading(report: Report) -> dict[str, str]:
    fields = first_values(report.extract.headers)
    return {name: fields.get(name, "") for name in ("from", "subject")}


def teachers(config: Config, ledger: Ledger, since: float) -> list[Teacher]:
    """The users who stated labels, those who most contradict the rest first."""
    stated = ledger.stated_since(since)
    leads = Counter[bytes]()  # of spam over ham
    for _, message, label in stated:
        leads[message] += 1 if label == SPAM else -1
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for user, message, label in stated:
        if user != EVERYONE:
            counts[user][label] += 1
            counts[user]["outvoted"] += leads[message] * (1 if label == SPAM else -1) < 0
    influence, now = current_model(config).model.influence, time.time()
    users = [
        Teacher(user, n["spam"], n["ham"], n["outvoted"], influence.weight_of(user, now))
        for user, n in counts.items()
    ]
    return sorted(users, key=lambda t: (-t.outvoted, round(t.weight, 1), -t.spam - t.ham, t.user))


def plan_undo(ledger: Ledger, user: str, since: float, first: int, last: int) -> Undo:
    """Of the user's reports from that time on, those with numbers from `first` to `last`."""
    theirs = ledger.by_user(user, since)
    erased = [r for r in theirs if first <= r.seq <= last and r.label not in OBSERVATIONS]
    gone, restored = set(erased), []
    for entries in ledger.stored_about(entry.message for entry in erased).values():
        before = precedence.in_force(entries)
        after = precedence.in_force(entry for entry in entries if entry not in gone)
        restored += [entry for entry in after if entry not in before]
    return Undo(erased, restored)
