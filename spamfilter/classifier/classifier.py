"""The learner with its calibration and categories: from a message's features to its points.

A score is made in these steps:

1. `tokens` and `features` turn the message into groups of hashed tokens.
2. `learner` scores them, ignores padding, and measures the drift, which is subtracted.
3. `calibration` turns that score into points.
4. `familiarity` scales the points down if the model has seen little mail like this.

The scan then adds the points of the tests.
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
from spamfilter.classifier.learner import COLUMNS, SPAM_TUNING, TOTALS, Learner, Weighing
from spamfilter.classifier.reports import CLASSES
from spamfilter.config.settings import ModelOptions

READY_MESSAGES = 20  # of each class, before any mail is marked
_CALIBRATE_FROM = 3  # messages of each class; earlier scores mean nothing
# A narrow lesson raises its message to this score, so that the message's copies are spam.
NARROW_POINTS = 7.0
# The most that a narrow lesson adds, so that a mistaken report on clearly good mail does not junk
# the replies to that mail.
NARROW_MOST = 18.0


class Opinion(NamedTuple):
    points: float  # fewer, either way, if the message is unfamiliar
    weighing: Weighing


def layout(categories: int) -> np.dtype[Any]:
    return np.dtype(
        [
            ("table", "<f4", (1 << SLOT_BITS, COLUMNS)),
            ("category_tables", "<f4", (categories, 1 << CATEGORY_SLOT_BITS, COLUMNS)),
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
        self._labels, self._learned = (*CLASSES, *categories), arrays["learned"]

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
        """The points for a learner's score, before any reduction for unfamiliar mail."""
        return self.calibration.log_odds(score - self.learner.drift) * POINTS_PER_LOG_ODDS

    def count(self, label: str) -> None:
        """Notes that one more message has this label."""
        if label in self._labels:
            self._learned[self._labels.index(label)] += 1

    def learn_narrowly(
        self, features: Features, weighing: Weighing, importance: float, by_text: bool
    ) -> None:
        """A report of spam that should reach the copies of its message, and no other mail."""
        missing = NARROW_POINTS - self.points_of(weighing.score)
        gain = importance * min(max(missing, 0.0), NARROW_MOST) / self.calibration.points_per_score
        self.learner.learn_narrowly(features, weighing, gain, by_text)

    def calibrate(self, features: Features, weighing: Weighing, is_spam: bool) -> None:
        if self._learned[: len(CLASSES)].min() >= _CALIBRATE_FROM:
            self.calibration.observe(weighing.unpadded - self.learner.drift, is_spam)
            self._familiarity.observe(features, weighing, is_spam)
