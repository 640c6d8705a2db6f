"""Picks the scans whose features are kept, so that the postmaster can label them later."""

import heapq
import time

from spamfilter.policy.decision import Row
from spamfilter.scan.scan import Scan

NEAREST_PER_HOUR = 200  # for each worker


class Shortlist:
    def __init__(self) -> None:
        self._hour = 0.0
        self._nearness: list[float] = []  # a heap of the hour's best

    def takes(self, scan: Scan) -> bool:
        """Whether its score decided it, and is among this hour's nearest to the threshold."""
        decision = scan.decision
        if decision.row < Row.SCORE or not scan.weighing or not scan.has_model:
            return False
        if (hour := time.time() // 3600) != self._hour:
            self._hour, self._nearness = hour, []
        nearness = -abs(decision.score - decision.threshold)
        if len(self._nearness) < NEAREST_PER_HOUR:
            heapq.heappush(self._nearness, nearness)
            return True
        return heapq.heappushpop(self._nearness, nearness) < nearness
