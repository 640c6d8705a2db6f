"""Erases old reports, by age and then by the ledger's size.

What a person stated outlasts what was inferred, and a common label does not push out a rare one.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterator

from spamfilter.config.settings import MIB, Retention
from spamfilter.model.report import UNLABELLED
from spamfilter.store.database import batches
from spamfilter.store.history import History
from spamfilter.store.ledger import Ledger
from spamfilter.store.live_accuracy import erase_old_traffic
from spamfilter.store.precedence import StoredReport

ALWAYS_KEPT = (
    1000  # reports of each label: the newest stated ones, and then the newest inferred ones
)
SAMPLE_DAYS = 180  # for unlabelled mail, which nobody chose to teach
# Every erasure costs a rebuild, so a full ledger is cut to this share of its size.
_AFTER_CUT = 0.9
# Likewise, once a report is too old, those that have this share of their time behind them go too.
_AFTER_EXPIRY = 0.9
_PAUSE_SECONDS = 0.1  # between two batches, in which other writers get their turn
# After a day of downtime the ledger's clock catches up within hours, but a system clock that is
# wrong for a whole weekend brings erasures forward by less than a month.
CLOCK_CATCH_UP = 10


def advance_clock(ledger: Ledger, system_time: float, running_seconds: float) -> None:
    """Moves the ledger's clock towards the system's, by no more than the time that really passed.

    A system clock that is years ahead at one start would otherwise erase years of reports.
    `running_seconds` is how long the daemon has run since the last call.
    """
    with ledger.database.writing():
        ((clock,),) = ledger.database.run("SELECT clock FROM ledger")
        advanced = min(system_time, clock + CLOCK_CATCH_UP * running_seconds)
        ledger.database.run("UPDATE ledger SET clock = ?", (max(advanced, clock),))


def trusted_time(ledger: Ledger, system_time: float) -> float:
    return min(system_time, float(ledger.database.run("SELECT clock FROM ledger")[0][0]))


def apply_retention(ledger: Ledger, retention: Retention, system_time: float) -> int:
    """Returns how many reports were erased."""
    now = trusted_time(ledger, system_time)
    erase_old_traffic(ledger, now)
    while History(ledger).trim(now):
        pass
    with ledger.database.reading():
        current, superseded = ledger.all_stored(in_force=True), ledger.all_stored(in_force=False)
        sizes: dict[int, int] = dict(ledger.database.run("SELECT seq, size FROM reports"))
    erasable = _erasable(current)
    samples = [entry for entry in current if entry.label == UNLABELLED]

    def expired(share: float) -> set[StoredReport]:
        day = share * 86400
        old = _expired(sorted(superseded + erasable), now - retention.days * day, now)
        return {*old, *_expired(samples, now - min(retention.days, SAMPLE_DAYS) * day, now)}

    # Once anything is due, a larger step is taken, since each erasure costs a rebuild.
    erased = expired(_AFTER_EXPIRY) if expired(1) else set()
    total = sum(sizes.values()) - sum(sizes[entry.seq] for entry in erased)
    if total > retention.megabytes * MIB:
        for entry in (*superseded, *samples, *_least_needed_first(erasable)):
            if total <= _AFTER_CUT * retention.megabytes * MIB:
                break
            total -= 0 if entry in erased else sizes[entry.seq]
            erased.add(entry)
    # Retention is no undo: what an erased report had superseded must not come back into force.
    messages = {entry.message for entry in erased.intersection(current)}
    erased.update(entry for entry in superseded if entry.message in messages)
    count = 0
    for batch in batches(entry for entry in (*superseded, *current) if entry in erased):
        # A tombstone for each of the many inferred reports would outgrow the limit in the end.
        count += ledger.erase(
            [e for e in batch if not e.inferred], [e for e in batch if e.inferred]
        )
        time.sleep(_PAUSE_SECONDS)
    return count


def _expired(entries: list[StoredReport], oldest_kept: float, now: float) -> Iterator[StoredReport]:
    """A report that came after a recent one is recent too, whatever a wrong clock wrote on it."""
    labels_with_recent = set()
    for entry in entries:
        if oldest_kept <= entry.time <= now:
            labels_with_recent.add(entry.label)
        elif entry.time < oldest_kept and entry.label not in labels_with_recent:
            yield entry


def _erasable(entries: list[StoredReport]) -> list[StoredReport]:
    """All but those that always stay, the oldest first."""
    by_label = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (not entry.inferred, entry.seq)):
        by_label[entry.label].append(entry)
    return sorted(entry for ranked in by_label.values() for entry in ranked[:-ALWAYS_KEPT])


def _least_needed_first(entries: list[StoredReport]) -> Iterator[StoredReport]:
    """Inferred reports before stated ones. Of each, always the oldest of the commonest label."""
    for inferred in (True, False):
        by_label: defaultdict[str, deque[StoredReport]] = defaultdict(deque)
        for entry in entries:
            if entry.inferred == inferred:
                by_label[entry.label].append(entry)
        while commonest := max(by_label.values(), key=len, default=None):
            yield commonest.popleft()
