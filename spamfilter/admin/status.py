"""What the filter knows and how it is doing, who taught it, and what an undo would do."""

import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from spamfilter.classifier.reports import EVERYONE, SPAM, Report
from spamfilter.config import Config
from spamfilter.ledger import precedence
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.live_accuracy import WINDOW_DAYS, live_accuracy
from spamfilter.ledger.model import ModelSpec
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.ledger.rows import OBSERVATIONS
from spamfilter.ledger.state import DAEMON_LOCK, Health, is_locked, read_health
from spamfilter.ledger.trainer import current_model
from spamfilter.mail.message import first_values
from spamfilter.policy.decision import ham_missing_to_reject

TEACHERS_DAYS = 30
_LOW_WEIGHT = 0.5


class Status(Struct):
    daemon_running: bool
    ledger: str
    learned: dict[str, int]
    learner: str
    ready: bool
    missing: dict[str, int]  # messages to learn before any mail is marked
    model_is_current: bool
    rejecting: str  # off, waiting or on
    ham_missing_to_reject: int
    live: dict[str, float | None]
    fault: str
    unreadable: dict[str, str]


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


def in_words(missing: dict[str, int]) -> str:
    return " and ".join(f"{count} more {label}" for label, count in missing.items())


def read_status(config: Config) -> Status:
    state_dir = Path(config.state_dir)
    file = current_model(config)
    is_running = is_locked(state_dir / DAEMON_LOCK)
    health = read_health(state_dir) if is_running else Health()
    with Ledger.open(config) as ledger:
        name, position, counts = ledger.name, ledger.position(), ledger.counts()
        live = live_accuracy(ledger, time.time())
    missing_ham = ham_missing_to_reject(file.model)
    rejecting = "waiting" if missing_ham else "on"
    return Status(
        daemon_running=is_running,
        ledger=name,
        learned=counts | {name: counts.get(name, 0) for name in config.categories},
        learner=file.model.spec.options.learner,
        ready=not file.model.classifier.missing,
        missing=file.model.classifier.missing,
        model_is_current=file.position == position and file.model.spec == ModelSpec.of(config),
        rejecting="off" if config.policy.reject_score is None else rejecting,
        ham_missing_to_reject=missing_ham,
        live={"days": WINDOW_DAYS, **live._asdict(), **live.ratios},
        fault=health.fault,
        unreadable=health.unreadable,
    )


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
