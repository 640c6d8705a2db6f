"""The one way by which sources and commands put entries into the ledger."""

from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from spamfilter import metrics
from spamfilter.classifier.reports import IMPORT, Report
from spamfilter.learning.model import Entry
from spamfilter.ledger.database import batches
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rows import OBSERVATIONS

DILUTION = 20  # earlier reports that a bulk import is mixed into, for each of its own

# Counts by label and outcome, or by "skipped" and the reason.
Tally = Counter[tuple[str, str]]


def submit(
    ledger: Ledger,
    entries: Iterable[Entry],
    is_sorted_by_label: Callable[[Report], bool] = lambda _: False,
) -> Tally:
    """Stores the entries durably, a batch at a time.

    Many reports in a row that are sorted by label would skew the learner. If the first batch has
    that many, all such reports are stored as a bulk import, which a rebuild shuffles.
    """
    tally: Tally = Counter()
    is_bulk = None
    for batch in batches(entries):
        if is_bulk is None:
            count = sum(isinstance(entry, Report) and is_sorted_by_label(entry) for entry in batch)
            is_bulk = count > 0 and count >= min(500, max(10, ledger.size() // DILUTION))
        batch = [
            replace(entry, bulk=entry.source == IMPORT or (is_bulk and is_sorted_by_label(entry)))
            if isinstance(entry, Report)
            else entry
            for entry in batch
        ]
        for entry, outcome in zip(batch, ledger.add(batch), strict=True):
            if entry.label not in OBSERVATIONS:
                tally[entry.label, outcome] += 1
            if metrics.FEEDBACK.is_declared(entry.label, outcome):
                metrics.FEEDBACK.add(entry.label, outcome)
    return tally
