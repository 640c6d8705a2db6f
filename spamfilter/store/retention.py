"""Erases old reports, without letting a common label push out a rare one."""

from collections import defaultdict, deque

from spamfilter.config.settings import MIB, Retention
from spamfilter.store.ledger import Ledger

ALWAYS_KEPT = 1000  # the newest reports of each label
# Every erasure costs a rebuild, so a full ledger is cut to this share of its size.
_AFTER_CUT = 0.9


def apply_retention(ledger: Ledger, retention: Retention, now: float) -> int:
    """Returns how many reports were erased."""
    by_label: defaultdict[str, deque[tuple[int, float, int]]] = defaultdict(deque)
    for seq, label, time, size in ledger.database.run(
        "SELECT seq, label, time, size FROM reports ORDER BY seq"
    ):
        by_label[label].append((seq, time, size))
    erased = []
    oldest_kept = now - retention.days * 86400
    for reports in by_label.values():
        while len(reports) > ALWAYS_KEPT and reports[0][1] < oldest_kept:
            erased.append(reports.popleft()[0])
    total = sum(size for reports in by_label.values() for _, _, size in reports)
    limit = retention.megabytes * MIB
    while total > limit and len(commonest := max(by_label.values(), key=len)) > ALWAYS_KEPT:
        limit = int(_AFTER_CUT * retention.megabytes * MIB)
        seq, _, size = commonest.popleft()
        erased.append(seq)
        total -= size
    return ledger.erase(erased)
