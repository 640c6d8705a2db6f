"""What a report teaches the sender record, the signs' weights and the classifier, and how much.

Corrections are no fair sample of mail: a learner that sees only its own mistakes forgets what usual
mail looks like. So samples of uncontested mail are learned too, as in expectation-maximisation. A
sample's label is guessed from its present score, and the clear guesses get a small weight.

Near-copies count as one inferred label or one sample, and `quotas` limits the samples from each
domain and network, so a flood of mail cannot teach the model.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spamfilter.classifier.classifier import Classifier, Opinion
from spamfilter.classifier.features import Example
from spamfilter.classifier.hash_table import HashTable, table_of
from spamfilter.classifier.likeness import (
    GROUP_BYTES,
    GROUPS,
    Fingerprint,
    Given,
    NearCopies,
    Vocabulary,
)
from spamfilter.classifier.reports import (
    CHECK,
    EVERYONE,
    HAM,
    NO_CATEGORY,
    SPAM,
    Report,
    Sample,
)
from spamfilter.learning.influence import Influence, Reach
from spamfilter.learning.quotas import Quotas
from spamfilter.learning.weights import Weights
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import Sender
from spamfilter.reputation.senders import Record, Senders

_CALIBRATE_ABOVE = 0.25  # importance; a report that counts for less is likely wrong
CORRECTION_REPEATS = 3.0  # a correction also stands for similar mistakes that nobody reported
_UNSORTED_IMPORTANCE = 0.2  # of good mail as an example of no category
_INFERRED, _STATED, _STATED_FOR_ALL = 1, 2, 3  # the strengths of a label
# How a sample's label is guessed. `benchmarks.feedback` and `benchmarks.day_one` measure these.
SPAM_FROM, HAM_UP_TO = 5.0, 1.0  # points
# Replaces SPAM_FROM until a person has stated a label. Before that, nobody may be correcting wrong
# verdicts.
SPAM_FROM_UNCHECKED = 8.0
SAMPLE_IMPORTANCE = 0.45
MANY_MISSES = 0.08  # share of the latest spam that users reported as missed
_MISSES_MEMORY = 100  # spams

LAYOUT = np.dtype(
    [
        ("labels_given", table_of(1 << 19)),
        ("near_copies", table_of(1 << 19)),
        ("group_sketches", "u1", (GROUPS, GROUP_BYTES)),
        ("group_count", "<u8", (1,)),
        ("stated_count", "<u8", (1,)),
        ("missed_share", "<f8", (1,)),
    ]
)


class Teacher:
    def __init__(
        self,
        arrays: NDArray[Any],
        classifier: Classifier,
        senders: Senders,
        influence: Influence,
        weights: Weights,
        quotas: Quotas,
    ) -> None:
        """`arrays` have the `LAYOUT`, and start as zeros."""
        self._classifier, self._senders = classifier, senders
        self._influence, self._weights, self._quotas = influence, weights, quotas
        self._near_copies = NearCopies(
            HashTable(arrays["near_copies"]), arrays["group_sketches"], arrays["group_count"]
        )
        self._labels_given = HashTable(arrays["labels_given"])
        self._stated_count, self._missed_share = arrays["stated_count"], arrays["missed_share"]

    def teach(self, report: Report, example: Example) -> float | None:
        """A report of spam or ham. Returns its points before, if the classifier learned it."""
        if self._needs_quota(report) and not self._quotas.admit(report, example.sender):
            return None
        opinion = self._classifier.opinion(example.features)
        # Every user who keeps a newsletter adds to its sender's record. Its text is learned only
        # once.
        self._senders.learn(report, example, opinion.points)
        given = Given.of(report.label, report.inferred)
        earlier = self._note_on_near_copies(report, example, given)
        if report.inferred and earlier & (given | Given.STATED):
            return None  # a near-copy already has this inferred label, or a stated label
        if not self._count(report, report.label):
            return None
        importance, reach = self._importance(report, example, opinion, earlier)
        self._weights.learn(report, report.label == SPAM, importance)
        if reach is Reach.ALL:
            self._teach_text(report, example, opinion, importance)
        else:
            by_text = reach is Reach.COPIES
            self._classifier.learn_narrowly(example.features, opinion.weighing, importance, by_text)
        return opinion.points

    def teach_sample(self, sample: Sample, example: Example) -> None:
        """Learns from uncontested mail. Mail that we marked as spam is never guessed to be ham.

        Nobody reads Junk, so the lack of a rescue proves nothing. A marked sample therefore leaves
        the tests' weights alone, and is ignored if only the tests made it spam.
        """
        classifier, features = self._classifier, example.features
        if classifier.missing or not self._quotas.admit(sample, example.sender):
            return
        if self._note_on_near_copies(sample, example, Given.UNLABELLED):
            return
        opinion, was_marked = classifier.opinion(features), sample.verdict == SPAM
        points, weighing = opinion
        if not was_marked:
            self._weights.learn(sample, False, 1.0)
        elif points < SPAM_FROM and any(start > 0 for _, start in sample.tests):
            return
        if not self._may_be_missed_spam(sample, was_marked, opinion):
            classifier.calibrate(features, weighing, was_marked)
        if was_marked:
            self._note_spam(was_missed=False)
        is_spam = points >= (SPAM_FROM if self._stated_count.item() else SPAM_FROM_UNCHECKED)
        if is_spam or (points <= HAM_UP_TO and not was_marked):
            classifier.learner.learn(features, weighing, is_spam, SAMPLE_IMPORTANCE)

    def teach_category(self, report: Report, example: Example, category: str) -> None:
        self._labels_given.put(b"a category\0" + report.message, _STATED)
        if self._count(report, category):
            importance = self._influence.charge(report)
            self._classifier.categories.learn(example.features, category, importance)

    def has_quota_for(self, report: Report, sender: Sender) -> bool:
        return not self._needs_quota(report) or self._quotas.has_room(report, sender)

    def _needs_quota(self, report: Report) -> bool:
        """Labels from scans have a quota, since any sender can cause them.

        Ham is exempt until the model is ready.
        """
        return report.source == CHECK and (report.label == SPAM or not self._classifier.missing)

    def _note_on_near_copies(self, mail: Report | Sample, example: Example, given: Given) -> Given:
        """Returns the labels that the message and its near-copies had before."""
        self._stated_count += given in Given.STATED
        fingerprint = Fingerprint.of(mail.extract, example, Vocabulary.of(example), [mail.user])
        return self._near_copies.add(fingerprint, given)

    def _count(self, report: Report, label: str) -> bool:
        """Returns False if the message has this label already, from a source as strong."""
        key = b"%b\0%b" % (label.encode(), report.message)
        strength = _STATED_FOR_ALL if report.user == EVERYONE else _STATED
        strength = _INFERRED if report.inferred else strength
        if not (known := self._labels_given.get(key)):
            self._classifier.count(label)
        self._labels_given.put(key, max(known, strength))
        return strength > known

    def _importance(
        self, report: Report, example: Example, opinion: Opinion, earlier: Given
    ) -> tuple[float, Reach]:
        """`earlier` are the labels that the message and its near-copies had before."""
        overturns_guess = Given.of(report.label, report.inferred).overturns(earlier)
        is_spam, sender, reach = report.label == SPAM, example.sender, Reach.ALL
        record = Record(self._senders, first_values(report.extract.headers), sender)
        is_disputed = report.user != EVERYONE and record.is_disputed
        # Where users dispute a sender, the shared model sides with those who want the mail. The
        # others are served by their own reports on that sender.
        stays_personal = is_spam and is_disputed and not overturns_guess
        if is_good_sender := sender.is_authenticated and (record.has_standing or stays_personal):
            # If its near-copies were kept, this is that sender's usual mail. If not, it may be a
            # scam that was sent through that sender, which others must be spared.
            stays_personal = is_spam and overturns_guess
        margin = 0.0
        if not self._classifier.missing:
            margin = opinion.weighing.score if is_spam else -opinion.weighing.score
            known = is_good_sender, Given.STATED_SPAM in earlier
            reach = self._influence.reach(report, sender, opinion.points, *known)
        importance = self._influence.charge(
            report,
            margin,
            is_expected=overturns_guess or is_disputed or reach is not Reach.ALL,
            is_rescue=not is_spam and not report.inferred and report.verdict == SPAM,
            stays_personal=stays_personal,
        )
        return importance, reach

    def _teach_text(
        self, report: Report, example: Example, opinion: Opinion, importance: float
    ) -> None:
        classifier, features, is_spam = self._classifier, example.features, report.label == SPAM
        if importance > _CALIBRATE_ABOVE and not self._may_be_missed_spam(report, is_spam, opinion):
            classifier.calibrate(features, opinion.weighing, is_spam)
        is_correction = not report.inferred and report.verdict == (HAM if is_spam else SPAM)
        if is_spam and report.verdict and not report.inferred:
            self._note_spam(was_missed=is_correction)
        repeats = CORRECTION_REPEATS if is_correction else 1.0
        classifier.learner.learn(features, opinion.weighing, is_spam, importance, repeats)
        if classifier.categories.learners and not is_spam and not self._is_sorted(report):
            classifier.categories.learn(features, NO_CATEGORY, importance * _UNSORTED_IMPORTANCE)

    def _note_spam(self, was_missed: bool) -> None:
        self._missed_share += (was_missed - self._missed_share) / _MISSES_MEMORY

    def _may_be_missed_spam(self, mail: Report | Sample, is_spam: bool, opinion: Opinion) -> bool:
        """Whether mail that is only guessed to be ham should be left out of the calibration.

        Much of the spam that passes is never reported, and some is even read and kept. If its
        scores counted as those of good mail, the threshold would rise, and more spam would pass.
        Where users report few misses, such mail is more likely good, and does count.
        """
        is_doubtful = mail.inferred and not is_spam and opinion.points > 0
        return is_doubtful and self._missed_share.item() > MANY_MISSES

    def _is_sorted(self, report: Report) -> bool:
        return bool(report.category or self._labels_given.get(b"a category\0" + report.message))
