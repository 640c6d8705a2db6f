"""The learner with its calibration and categories, and the labels that it has been given.

Corrections are no fair sample of mail: a learner that sees only its own mistakes forgets what usual
mail looks like. So samples of uncontested mail are learned too, as in expectation-maximisation. The
classifier guesses each sample's label from its present score, and gives the clear guesses a small
weight.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamfilter.classifier import calibration, familiarity
from spamfilter.classifier.calibration import POINTS_PER_LOG_ODDS, Calibration
from spamfilter.classifier.categories import CATEGORY_SLOT_BITS, Categories
from spamfilter.classifier.familiarity import Familiarity
from spamfilter.classifier.features import SLOT_BITS, Example, Features
from spamfilter.classifier.hash_table import HashTable, table_of
from spamfilter.classifier.learner import COLUMNS, SPAM_TUNING, TOTALS, Learner, Weighing
from spamfilter.classifier.likeness import (
    GROUP_BYTES,
    GROUPS,
    Fingerprint,
    Given,
    NearCopies,
    Vocabulary,
)
from spamfilter.classifier.reports import CLASSES, EVERYONE, HAM, NO_CATEGORY, SPAM, Report, Sample
from spamfilter.config.settings import ModelOptions

READY_MESSAGES = 20  # of each class, before any mail is marked
_CALIBRATE_FROM = 3  # messages of each class; earlier scores mean nothing
_CALIBRATE_ABOVE = 0.25  # importance; a report that counts for less is likely wrong
CORRECTION_REPEATS = 3.0  # a correction also stands for similar mistakes that nobody reported
_UNSORTED_IMPORTANCE = 0.2  # of good mail as an example of no category
_INFERRED, _STATED, _STATED_FOR_ALL = 1, 2, 3  # the strengths of a label
# How a sample's label is guessed. Each value was chosen from a few by `benchmarks.feedback` or
# `benchmarks.day_one`.
SPAM_FROM, HAM_UP_TO = 5.0, -2.0  # points
SPAM_FROM_UNCHECKED = 8.0  # where no person has given a label, and so none would contest a verdict
SAMPLE_IMPORTANCE = {HAM: 0.3, SPAM: 0.45}  # good mail is also learned when it is kept
MANY_MISSES = 0.08  # share of the latest spam that users reported as missed
_MISSES_MEMORY = 100  # spams
NARROW_POINTS = 7.0  # that a narrow lesson lifts its message to; enough for its copies to be spam
NARROW_MOST = 18.0  # points of that lift, so that a slip on clearly good mail junks no reply to it


class Opinion(NamedTuple):
    points: float  # fewer, either way, if the message is unfamiliar
    weighing: Weighing


def layout(categories: int) -> np.dtype[Any]:
    return np.dtype(
        [
            ("table", "<f4", (1 << SLOT_BITS, COLUMNS)),
            ("category_tables", "<f4", (categories, 1 << CATEGORY_SLOT_BITS, COLUMNS)),
            ("labels_given", table_of(1 << 19)),
            ("near_copies", table_of(1 << 19)),
            ("group_sketches", "u1", (GROUPS, GROUP_BYTES)),
            ("group_count", "<u8", (1,)),
            ("stated_count", "<u8", (1,)),
            ("missed_share", "<f8", (1,)),
            ("totals", "<f8", (1 + categories, TOTALS)),
            ("learned", "<f8", (len(CLASSES) + categories,)),
            ("calibration", "<f8", (calibration.SIZE,)),
            ("familiarity", "<f8", (familiarity.SIZE,)),
        ]
    )


class Classifier:
    def __init__(
        self, arrays: NDArray[Any], options: ModelOptions, categories: Sequence[str]
    ) -> None:
        """`arrays` have the `layout`, and start as zeros."""
        totals = arrays["totals"]
        self.options = options
        self.learner = Learner(arrays["table"], totals[0], options, SPAM_TUNING)
        self.calibration = Calibration(arrays["calibration"])
        self._familiarity = Familiarity(arrays["familiarity"])
        self.categories = Categories(categories, arrays["category_tables"], totals[1:], options)
        self._near_copies = NearCopies(
            HashTable(arrays["near_copies"]), arrays["group_sketches"], arrays["group_count"]
        )
        self._labels_given = HashTable(arrays["labels_given"])
        self._labels = (*CLASSES, *categories)
        self._learned, self._stated_count = arrays["learned"], arrays["stated_count"]
        self._missed_share = arrays["missed_share"]

    @property
    def learned(self) -> dict[str, int]:
        return dict(zip(self._labels, map(int, self._learned.tolist()), strict=True))

    @property
    def missing(self) -> dict[str, int]:
        """How many messages of which class it still needs. Empty once it is ready."""
        learned = self.learned
        return {c: READY_MESSAGES - learned[c] for c in CLASSES if learned[c] < READY_MESSAGES}

    def points(self, example: Example) -> float:
        return self.opinion(example.features).points

    def opinion(self, features: Features) -> Opinion:
        weighing = self.learner.weigh(features)
        points = self.points_of(weighing.unpadded)
        return Opinion(points * self._familiarity.say(features, weighing, points > 0), weighing)

    def points_of(self, score: float) -> float:
        """On familiar mail."""
        return self.calibration.log_odds(score - self.learner.drift) * POINTS_PER_LOG_ODDS

    def note_on_near_copies(self, mail: Report | Sample, example: Example, given: Given) -> Given:
        """Returns the labels that the message and its near-copies had before."""
        self._stated_count += given in Given.STATED
        fingerprint = Fingerprint.of(mail.extract, example, Vocabulary.of(example), [mail.user])
        return self._near_copies.add(fingerprint, given)

    def count(self, report: Report, label: str) -> bool:
        """Returns False if the message has this label already, from a source as strong."""
        if label not in CLASSES:
            self._labels_given.put(b"a category\0" + report.message, _STATED)
        key = b"%b\0%b" % (label.encode(), report.message)
        strength = _STATED_FOR_ALL if report.user == EVERYONE else _STATED
        strength = _INFERRED if report.inferred else strength
        known = self._labels_given.get(key)
        if not known and label in self._labels:
            self._learned[self._labels.index(label)] += 1
        self._labels_given.put(key, max(known, strength))
        return strength > known

    def learn(
        self, report: Report, features: Features, opinion: Opinion, importance: float
    ) -> None:
        """A report of spam or ham, which has been counted."""
        is_spam, weighing = report.label == SPAM, opinion.weighing
        if importance > _CALIBRATE_ABOVE and not self._may_be_missed_spam(report, is_spam, opinion):
            self._calibrate(features, weighing, is_spam)
        is_correction = not report.inferred and report.verdict == (HAM if is_spam else SPAM)
        if is_spam and report.verdict and not report.inferred:
            self._note_spam(was_missed=is_correction)
        repeats = CORRECTION_REPEATS if is_correction else 1.0
        self.learner.learn(features, weighing, is_spam, importance, repeats)
        if self.categories.learners and not is_spam and not self._is_sorted(report):
            self.categories.learn(features, NO_CATEGORY, importance * _UNSORTED_IMPORTANCE)

    def learn_narrowly(
        self, features: Features, weighing: Weighing, importance: float, by_text: bool
    ) -> None:
        """A report of spam that should reach the copies of its message, and no other mail."""
        missing = NARROW_POINTS - self.points_of(weighing.score)
        gain = importance * min(max(missing, 0.0), NARROW_MOST) / self.calibration.points_per_score
        self.learner.learn_narrowly(features, weighing, gain, by_text)

    def learn_sample(self, sample: Sample, features: Features) -> None:
        """Mail that we marked is never guessed to be ham: only a person can say so."""
        opinion, was_marked = self.opinion(features), sample.verdict == SPAM
        points, weighing = opinion
        if not self._may_be_missed_spam(sample, was_marked, opinion):
            self._calibrate(features, weighing, was_marked)
        if was_marked:
            self._note_spam(was_missed=False)
        is_spam = points >= (SPAM_FROM if self._stated_count.item() else SPAM_FROM_UNCHECKED)
        if is_spam or (points <= HAM_UP_TO and not was_marked):
            self.learner.learn(features, weighing, is_spam, SAMPLE_IMPORTANCE[CLASSES[is_spam]])

    def _note_spam(self, was_missed: bool) -> None:
        self._missed_share += (was_missed - self._missed_share) / _MISSES_MEMORY

    def _may_be_missed_spam(self, mail: Report | Sample, is_spam: bool, opinion: Opinion) -> bool:
        """Half of the spam that passes is never reported, and some of it is even read and kept.

        If its scores counted as those of good mail, the threshold would rise, and more would pass.
        Where little spam is reported as missed, such mail is more likely good, and does count.
        """
        is_doubtful = mail.inferred and not is_spam and opinion.points > 0
        return is_doubtful and self._missed_share.item() > MANY_MISSES

    def _calibrate(self, features: Features, weighing: Weighing, is_spam: bool) -> None:
        if self._learned[: len(CLASSES)].min() >= _CALIBRATE_FROM:
            self.calibration.observe(weighing.unpadded - self.learner.drift, is_spam)
            self._familiarity.observe(features, weighing, is_spam)

    def _is_sorted(self, report: Report) -> bool:
        return bool(report.category or self._labels_given.get(b"a category\0" + report.message))
