"""Sorts by any labels: one learner for each, against the rest."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spamfilter.classifier.features import SLOT_BITS, Features
from spamfilter.classifier.learner import CATEGORY_TUNING, Learner
from spamfilter.classifier.linear import Floats
from spamfilter.config.settings import ModelOptions

CATEGORY_SLOT_BITS = 19  # a table of 8 MiB for each category
# On the learner's scale, where a clear example scores 1.
CONFIDENT_SCORE = 0.35
CONFIDENT_LEAD = 0.2  # over the next best category


class Categories:
    def __init__(
        self,
        names: Sequence[str],
        tables: Floats,
        totals: NDArray[np.float64],
        options: ModelOptions,
    ) -> None:
        self.learners = {
            name: Learner(table, total, options, CATEGORY_TUNING)
            for name, table, total in zip(names, tables, totals, strict=True)
        }

    def learn(self, features: Features, label: str, importance: float) -> None:
        """A label that is no category's name teaches that the message is in none of them."""
        features = narrowed(features)
        for name, learner in self.learners.items():
            learner.learn(features, learner.weigh(features), name == label, importance)

    def ranked(self, features: Features) -> list[tuple[float, str]]:
        """Each category's score, the best first."""
        features = narrowed(features)
        scores = [
            (learner.weigh(features).score - learner.drift, name)
            for name, learner in self.learners.items()
        ]
        return sorted(scores, reverse=True)

    def confident_choice(self, features: Features) -> str:
        (best, name), (second, _), *_ = [*self.ranked(features), (-np.inf, "")]
        # A category that has seen no other mail would claim everything.
        knows_both_sides = self.learners[name].knows_both_classes
        is_clear = best >= CONFIDENT_SCORE and best - second >= CONFIDENT_LEAD
        return name if knows_both_sides and is_clear else ""


def narrowed(features: Features) -> Features:
    """The same features in a category's smaller table."""
    return features._replace(slots=features.slots >> (SLOT_BITS - CATEGORY_SLOT_BITS))
