"""Bounds what one user can do to the shared model.

Each report gets an importance from 0 to 1, which scales what the learner takes from it. With m the
model's score for the reported label (about 1 if it agrees, and -1 if it disagrees):

    contradiction = clip(-m - SURE_SCORE, 0, 1)
    debt          = earlier debt * 2^(-idle time / half-life) + contradiction + a little
    importance    = 1 / (1 + (debt / HALVING_DEBT)^4)

An honest user seldom contradicts the model, so their debt stays low and they count in full. One who
reports against it all day soon counts for nothing. A single slip is bounded too: importance is
divided by 1 + (contradiction / SURPRISE)^2, unless the caller says that the report is expected to
contradict the model, as one that overturns a guess is. Marking good mail is the worse fault, so a
rescue is damped only by as much as its score is above SURE_OF_SPAM.

Some spam is real mail that was turned against one person: a scam in a payment service's notice, or
a flood of real shops' confirmations. What it shares with other people's mail must not be learned.
So a user's report of a good sender reaches only the message's copies. The same holds if the sender
may be real, no test spoke against the message, and it did not look like spam. In a burst of reports
on such senders, each reaches only its own sender.
"""

from enum import Enum

import numpy as np
from numpy.typing import NDArray

from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.reports import EVERYONE, OPERATOR_SOURCES, SPAM, Report
from spamfilter.mail.sender import UNCHECKED, Sender
from spamfilter.reputation.names import name_words

# `benchmarks.learning users` checks these values.
INFERRED_IMPORTANCE = 0.5
SURE_SCORE = 0.2  # a report contradicts the model if the score is this far on the other side
SURE_OF_SPAM = 1.0  # good mail that was marked seldom scores higher
DEBT_PER_REPORT = 0.02  # so that 20 reports a day, kept up, halve a user's weight
DEBT_PER_INFERRED_REPORT = 0.002
# Multiplies the debt at each imported report. An import brings years of mail at once, so the
# half-life cannot reduce the debt.
IMPORT_FADING = 0.99
HALVING_DEBT = 4.0  # at this debt a report counts half, and past it soon nothing
DEBT_STEEPNESS = 4
DEBT_HALF_LIFE_HOURS = 7 * 24
SURPRISE = 0.2  # a report that contradicts the model by this much counts half
OWNER_SHARE = 0.9  # a user who taught this share of the model is exempt from the limits
NARROW_BELOW = {True: 2.0, False: 0.0}  # points, by whether the sender is authenticated
NARROW_TESTS_BELOW = 2.0  # points, of all tests against the message
# A user's reports are a burst once this many have come without a pause this long.
BURST_REPORTS, BURST_PAUSE_HOURS = 3, 1.0
_UNIT = 1000  # the table holds whole numbers, so values are stored in thousandths
_MOST = (1 << 32) - 1


class Reach(Enum):
    """Which of other users' mail a report is to affect."""

    ALL = "mail like it"
    COPIES = "its copies"
    SENDER = "mail with its sender and links"


class Influence:
    def __init__(self, accounts: HashTable, taught_by_all: NDArray[np.float64]) -> None:
        self._accounts = accounts
        self._taught_by_all = taught_by_all

    def charge(
        self,
        report: Report,
        margin: float = 0.0,
        is_expected: bool = False,
        is_rescue: bool = False,
        stays_personal: bool = False,
    ) -> float:
        """The report's importance. `margin` is m above.

        A report that `stays_personal` runs up debt, but leaves the shared model alone.
        """
        importance = INFERRED_IMPORTANCE if report.inferred else 1.0
        contradiction = min(max(-margin - SURE_SCORE, 0.0), 1.0)
        surprise = 1 + (contradiction / SURPRISE) ** 2
        if report.user == EVERYONE and report.inferred:
            importance /= surprise
        elif report.user != EVERYONE:
            debt = self._run_up_debt(report, contradiction)
            if not self._is_owner(report.user):
                importance /= _damping(debt)
                if stays_personal:
                    importance = 0.0
                elif is_rescue:
                    importance /= 1 + (max(-margin - SURE_OF_SPAM, 0.0) / SURPRISE) ** 2
                elif not is_expected:
                    importance /= surprise
            self._write("taught", report.user, self._read("taught", report.user) + importance)
        self._taught_by_all += importance
        return importance

    def reach(
        self, report: Report, sender: Sender, points: float, is_good_sender: bool, is_repeated: bool
    ) -> Reach:
        """Decides how far a report reaches, and counts it towards its user's burst.

        `points` are the classifier's. `is_repeated` says that a near-copy was reported as spam
        before.
        """
        user, hours = report.user, report.time / 3600
        is_users = user != EVERYONE and report.source not in OPERATOR_SOURCES
        if not is_users or report.label != SPAM or report.inferred or self._is_owner(user):
            return Reach.ALL
        if is_good_sender:
            return Reach.COPIES
        against = sum(max(weight, 0.0) for _, weight in report.tests)
        if not _may_be_real(report, sender) or against >= NARROW_TESTS_BELOW:
            return Reach.ALL
        has_paused = hours - self._read("burst hours", user) > BURST_PAUSE_HOURS
        earlier = 0.0 if has_paused else self._read("burst", user)
        if is_repeated and not earlier:  # so the other report was not part of this burst
            return Reach.ALL
        # A narrow lesson raises the scores of similar mail, which would then look like spam. So the
        # later reports of the same burst stay narrow.
        was_narrow = earlier and self._read("narrow", user)
        is_narrow = bool(was_narrow) or points < NARROW_BELOW[sender.is_authenticated]
        for item, value in (("burst", earlier + 1), ("burst hours", hours), ("narrow", is_narrow)):
            self._write(item, user, value)
        if earlier >= BURST_REPORTS:
            return Reach.SENDER
        return Reach.COPIES if is_narrow else Reach.ALL

    def weight_of(self, user: str, time: float) -> float:
        """The most that the user's next report could count for."""
        return 1.0 if self._is_owner(user) else 1 / _damping(self._debt(user, time / 3600))

    def _is_owner(self, user: str) -> bool:
        return bool(self._read("taught", user) >= OWNER_SHARE * self._taught_by_all.item())

    def _debt(self, user: str, hours: float) -> float:
        idle = max(hours - self._read("hours", user), 0.0)
        return float(self._read("debt", user) * 0.5 ** (idle / DEBT_HALF_LIFE_HOURS))

    def _run_up_debt(self, report: Report, contradiction: float) -> float:
        hours = report.time / 3600
        debt = self._debt(report.user, hours) + contradiction
        if report.source in OPERATOR_SOURCES:
            debt *= IMPORT_FADING
        else:
            debt += DEBT_PER_INFERRED_REPORT if report.inferred else DEBT_PER_REPORT
        self._write("debt", report.user, debt)
        self._write("hours", report.user, hours)
        return float(debt)

    def _read(self, item: str, user: str) -> float:
        return self._accounts.get(f"{item}\0{user}".encode()) / _UNIT

    def _write(self, item: str, user: str, value: float) -> None:
        self._accounts.put(f"{item}\0{user}".encode(), min(int(value * _UNIT), _MOST))


def _may_be_real(report: Report, sender: Sender) -> bool:
    """Whether the sender is authenticated or, if unchecked, has its display name in its domain."""
    if sender.is_authenticated or report.authentication != UNCHECKED:
        return sender.is_authenticated
    return any(len(word) > 2 and word in sender.domain for word in name_words(sender.name))


def _damping(debt: float) -> float:
    return 1 + (debt / HALVING_DEBT) ** DEBT_STEEPNESS
