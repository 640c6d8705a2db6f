"""Bounds what one user can do to the shared model.

A user runs up a debt by contradicting what the model is sure of, and a little by every report.
The debt fades with time, and while it lasts their reports count for less.
"""

import numpy as np
from numpy.typing import NDArray

from spamfilter.classify.memory import Memory
from spamfilter.classify.report import OPERATOR_SOURCES, SITE, Report

WEAK_IMPORTANCE = 0.5
SURE_SCORE = 0.2  # from here on the wrong side, a report begins to contradict the model
DEBT_PER_REPORT = 0.02
DEBT_PER_WEAK_REPORT = 0.002
IMPORT_FADING = 0.99  # a report; years of mail come at once, so time cannot fade the debt
HALVING_DEBT = 4.0  # at this debt a report counts half, and past it soon nothing
DEBT_HALF_LIFE = 7 * 86400
SURPRISE = 0.2  # a report that contradicts the model by this much counts half
_UNIT = 1000  # the memory holds whole numbers
_MOST = (1 << 32) - 1


class Influence:
    def __init__(self, accounts: Memory, taught_by_all: NDArray[np.float64]) -> None:
        self._accounts = accounts
        self._taught_by_all = taught_by_all

    def charge(self, report: Report, margin: float) -> float:
        """The report's importance, from 0 to 1. `margin` is negative if the model disagrees."""
        importance = WEAK_IMPORTANCE if report.weak else 1.0
        if report.user != SITE:
            importance *= self._standing(report, margin, importance)
        self._taught_by_all += importance
        return importance

    def _standing(self, report: Report, margin: float, importance: float) -> float:
        keys = [f"{item}\0{report.user}".encode() for item in ("debt", "time", "taught")]
        debt, last_time, taught = (self._accounts.get(key) / _UNIT for key in keys)
        hours = report.time / 3600
        debt *= 0.5 ** (max(hours - last_time, 0) * 3600 / DEBT_HALF_LIFE)
        contradiction = min(max(-margin - SURE_SCORE, 0.0), 1.0)
        debt += contradiction
        if report.source in OPERATOR_SOURCES:
            debt *= IMPORT_FADING
        else:
            debt += DEBT_PER_WEAK_REPORT if report.weak else DEBT_PER_REPORT
        standing = 1 / (1 + (debt / HALVING_DEBT) ** 4) / (1 + (contradiction / SURPRISE) ** 2)
        # Someone who taught most of what the model knows is not spoiling it for others.
        if 2 * taught >= self._taught_by_all.item():
            standing = 1.0
        for key, value in zip(keys, (debt, hours, taught + standing * importance), strict=True):
            self._accounts.put(key, min(int(value * _UNIT), _MOST))
        return float(standing)
