"""Erases old entries, by age and then by the ledger's size.

What a person stated outlasts what was inferred, and a common label does not push out a rare one.
The newest reports of each label are never erased, so that the model of a quiet site stays ready.
When those expire, they keep their features, which are hashes, and lose their text.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from spamfilter.classifier.features import without_text
from spamfilter.classifier.reports import Report, Sample
from spamfilter.config import Config
from spamfilter.config.settings import MIB, Retention
from spamfilter.ledger.database import batches
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.live_accuracy import erase_old_traffic
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.ledger.rows import OBSERVATIONS

ALWAYS_KEPT = 1000  # reports of each label: the newest stated ones, then the newest inferred ones
SAMPLE_DAYS = 180  # for unlabelled mail, which nobody chose to teach
# Every erasure costs a rebuild, so a full ledger is cut to this share of its size.
_AFTER_CUT = 0.9
# Likewise, when one entry expires, those past this share of the age limit are erased too.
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
    ledger.raise_clock(min(system_time, ledger.clock() + CLOCK_CATCH_UP * running_seconds))


def trusted_time(ledger: Ledger, system_time: float) -> float:
    return min(system_time, ledger.clock())


def seconds_between_runs(retention: Retention) -> float:
    return min(86400, retention.days * 86400 * (1 - _AFTER_EXPIRY) / 2)


def apply_retention(ledger: Ledger, config: Config, system_time: float) -> int:
    """Returns how many reports were erased, or lost their text."""
    retention, now = config.retention, trusted_time(ledger, system_time)
    erase_old_traffic(ledger, now)
    with ledger.database.reading():
        current, superseded = ledger.all_stored(in_force=True), ledger.all_stored(in_force=False)
        sizes = ledger.sizes()
    erasable = _erasable(current)
    samples = [entry for entry in current if entry.label == Sample.label]

    def expired(entries: list[StoredEntry], share: float, ahead: float = 0) -> set[StoredEntry]:
        day = share * 86400
        old = _expired(sorted(entries), now + ahead - retention.days * day, now)
        return {*old, *_expired(samples, now + ahead - min(retention.days, SAMPLE_DAYS) * day, now)}

    # What would expire before the next run is due now. Once anything is due, a larger step is
    # taken, since each erasure costs a rebuild.
    with_text = _with_text(ledger, sorted(set(current).difference(erasable)))
    candidates = superseded + erasable + with_text
    is_due = expired(candidates, 1, ahead=seconds_between_runs(retention))
    due = expired(candidates, _AFTER_EXPIRY) if is_due else set()
    stripped = sorted(entry.seq for entry in due.intersection(with_text))
    erased = due.difference(with_text)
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
            [e for e in batch if not e.inferred], [e for e in batch if e.inferred], is_expiry=True
        )
        time.sleep(_PAUSE_SECONDS)
    for seqs in batches(stripped):
        ledger.rewrite(
            [(seq, without_text(report, config.model)) for seq, report in _reports(ledger, seqs)]
        )
    return count + len(stripped)


def _with_text(ledger: Ledger, entries: list[StoredEntry]) -> list[StoredEntry]:
    by_seq = {entry.seq: entry for entry in entries if entry.label not in OBSERVATIONS}
    stored = _reports(ledger, by_seq)
    return [by_seq[seq] for seq, each in stored if each.extract.headers or not each.features]


def _reports(ledger: Ledger, seqs: Iterable[int]) -> Iterator[tuple[int, Report]]:
    numbered = (pair for batch in batches(seqs) for pair in ledger.numbered(batch).items())
    return ((seq, entry) for seq, entry in numbered if isinstance(entry, Report))


def _expired(entries: list[StoredEntry], oldest_kept: float, now: float) -> Iterator[StoredEntry]:
    """The entries that are too old. Their order in the ledger overrules a wrong clock's times.

    An entry stored after a recent one of its label counts as recent. One that is dated in the
    future expires with the next old one.
    """
    labels_with_recent, from_the_future = set(), []
    for entry in entries:
        if entry.time > now:
            from_the_future.append(entry)
        elif entry.time >= oldest_kept:
            labels_with_recent.add(entry.label)
        elif entry.label not in labels_with_recent:
            yield from (entry, *(e for e in from_the_future if e.label not in labels_with_recent))
            from_the_future = []


def _erasable(entries: list[StoredEntry]) -> list[StoredEntry]:
    """All but those that always stay, the oldest first."""
    by_label = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (not entry.inferred, entry.seq)):
        by_label[entry.label].append(entry)
    return sorted(entry for ranked in by_label.values() for entry in ranked[:-ALWAYS_KEPT])


def _least_needed_first(entries: list[StoredEntry]) -> Iterator[StoredEntry]:
    """Inferred reports before stated ones. Of each, always the oldest of the commonest label."""
    for inferred in (True, False):
        by_label: defaultdict[str, deque[StoredEntry]] = defaultdict(deque)
        for entry in entries:
            if entry.inferred == inferred:
                by_label[entry.label].append(entry)
        while commonest := max(by_label.values(), key=len, default=None):
            yield commonest.popleft()
