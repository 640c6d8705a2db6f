"""How much say the classifier has, by how much it has seen of mail like this.

A learner that has met only patches and spam is sure that a newsletter is spam, and its own past
scores cannot show that. What shows it is the header, whose tokens tell the servers and programs
that made the message. Its *coverage* is the share of them that the learner has met before.

Sites differ in how varied their mail is, so coverage is compared with the *usual* one: the lower
quartile of the latest messages of the class that the learner votes for. A message that falls well
short of that is unfamiliar, unless that class has had nearly all of its text before. So a campaign
that was reported cannot hide behind a strange header.

The say never falls to zero, since a sender can make a header strange on purpose.
"""

import numpy as np
from numpy.typing import NDArray

from spamfilter.classifier.features import Features
from spamfilter.classifier.learner import Weighing
from spamfilter.classifier.tokens import Group

WINDOW = 100  # coverages kept of each class
SIZE = 4 + 2 * WINDOW  # numbers of state
# `benchmarks.unfamiliar` measures the effect of these values.
LEAST_SAY = 0.15
SHORTFALL = (
    0.07,
    0.125,
)  # in coverage: the say starts to fall at the first value, and is LEAST_SAY at the second
KNOWN_TEXT = (
    0.7,
    0.8,
)  # share of the text: the say starts to recover at the first value, and is full at the second
FEW_TOKENS = 40  # with this many header tokens, a shortfall counts half
_ROUTE, _HEADING, _TEXT = int(Group.ROUTE), int(Group.HEADING), int(Group.TEXT)


class Familiarity:
    def __init__(self, state: NDArray[np.float64]) -> None:
        """`state` starts as zeros."""
        self._usual = state[:2]
        self._seen = state[2:4]
        self._coverages = state[4:].reshape(2, WINDOW)

    def say(self, features: Features, weighing: Weighing, votes_spam: bool) -> float:
        """What the classifier's points are multiplied by."""
        coverage, tokens = _header_coverage(features, weighing)
        shortfall = (self._usual.item(int(votes_spam)) - coverage) * tokens / (tokens + FEW_TOKENS)
        if shortfall <= SHORTFALL[0]:
            return 1.0
        in_text = weighing.counts(votes_spam)[features.bands >= _TEXT]
        known_text = np.count_nonzero(in_text) / (len(in_text) + 1)
        by_header = np.interp(shortfall, SHORTFALL, (1.0, LEAST_SAY))
        return float(max(by_header, np.interp(known_text, KNOWN_TEXT, (LEAST_SAY, 1.0))))

    def observe(self, features: Features, weighing: Weighing, is_spam: bool) -> None:
        """`weighing` is from before the message is learned."""
        side = int(is_spam)
        seen = int(self._seen[side]) + 1
        self._seen[side] = seen
        kept = self._coverages[side]
        kept[1:] = kept[:-1]
        kept[0] = _header_coverage(features, weighing)[0]
        # Coverage grows fast in a young model, so its earlier half says little about today.
        latest = sorted(kept[: (seen + 1) // 2].tolist())
        self._usual[side] = latest[len(latest) // 4]


def _header_coverage(features: Features, weighing: Weighing) -> tuple[float, int]:
    """The coverage, and the number of tokens that it is a share of."""
    in_header = (features.bands == _ROUTE) | (features.bands == _HEADING)
    met = np.count_nonzero((weighing.counts(False) + weighing.counts(True)) * in_header)
    tokens = int(np.count_nonzero(in_header))
    return float(met / max(tokens, 1)), tokens
