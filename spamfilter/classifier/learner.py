"""One class against the rest: Naive Bayes and a linear learner over the same table.

Bayes is right from few examples, and the linear learner learns what Bayes gets wrong. Bayes also
tells the linear learner which features matter, by scaling them.

The score. Feature i has Bayes's log-ratio r[i] and the linear learner's weight w[i]. Its value is
x[i] = |r[i]| + neutral_value. Each group of features (see `tokens.Group`) has a fixed length L, and
adds this to the score, with the sums taken over the group's features:

    L * sum(w x) / sqrt(sum(x^2) + LENGTH_FLOOR)
    + bayes_share * L^2 * sum(r |r|) / (sum(|r|) + OPINION_FLOOR)

The first term is a dot product with the group's values, scaled to the length L. The second is a
mean of the log-ratios, in which strong opinions weigh most. Neither grows with the number of
features, so a long header or text cannot drown the other groups. A clear example scores about 1
if it is positive (spam), and about -1 if it is negative.

Padding. A spammer adds what good mail has, to pull the score down. Where the tuning
`expects_padding`, three things work against that:
- A feature of the UNSHOWN group counts only if it speaks for spam, and constants stand for the
  group's sum(x^2) and sum(|r|). So a further feature cannot lower the score, even by diluting it.
- `Weighing.unpadded` is the score with padding in the text ignored: see `padding_gain`.
- Bayes counts each feature of a long example for less, so that a padded one teaches no more.

Learning. Bayes counts the example's features. The linear learner's rule (see `linear`) is given the
scaled values and the score of both learners together, so it corrects only what is left wrong. A
negative example is judged by its unpadded score: good mail must pass by its worst passage too.

Drift. A run of positive examples, as from a spam trap, also raises the weights of features that all
mail has. Each update therefore adds to `drift` what it adds to the score of the average negative
example: sum(change of w * scaled x * share of the negative examples that have the feature).
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamfilter.classifier import linear
from spamfilter.classifier.features import Features
from spamfilter.classifier.linear import Floats
from spamfilter.classifier.tokens import Group
from spamfilter.config.settings import ModelOptions

Doubles = NDArray[np.float64]


class Tuning(NamedTuple):
    prior: float  # Bayes's imagined count of each feature
    bayes_share: float  # of Bayes's mean log-ratio in the score
    neutral_value: float  # of a feature that Bayes has no opinion on
    slack: float  # of the combined learner's rule: see `linear.AROW_SLACK`
    group_lengths: tuple[float, ...]  # in the order of `Group`; the squares add up to about one
    drift_allowed: float  # see `Learner.drift`
    expects_padding: bool  # whether senders try to pull the score down; see the top of this file


# `benchmarks.tuning` searches around these values. ROUTE's length is kept short, so that fields
# copied from good mail gain a spammer little.
SPAM_TUNING = Tuning(
    prior=0.15,
    bayes_share=0.5,
    neutral_value=1.0,
    slack=0.2,
    group_lengths=(0.25, 0.35, 0.5, 0.3, 0.3, 0.25, 0.7),
    drift_allowed=0.1,
    expects_padding=True,
)
# A topic shows in the words more than in the route or the look, and each class is rare.
CATEGORY_TUNING = Tuning(
    prior=1.5,
    bayes_share=0.4,
    neutral_value=0.5,
    slack=0.1,
    group_lengths=(0.15, 0.35, 0.45, 0.2, 0.15, 0.1, 0.8),
    drift_allowed=0.68,
    expects_padding=False,
)


# The table has a row for each slot. The evidence is the linear rule's own record of a weight.
COLUMNS = 4
_NEGATIVE_COUNT, _POSITIVE_COUNT, _WEIGHT, _EVIDENCE = range(COLUMNS)
_WHOLE_ROW = np.dtype((np.void, COLUMNS * np.float32().itemsize))
# For each class, the sum of its counts and the weight of its examples. Then the drift.
TOTALS = 5
_NEGATIVE, _EXAMPLES = 0, 1  # a row and a column of the classes' totals
# The rows of the sums over a group or a band: sum(w x), sum(x^2), sum(r |r|) and sum(|r|).
_DOT_PRODUCT, _SQUARED_LENGTH, _WEIGHTED_RATIOS, _OPINIONS = range(4)

# Whether Bayes has a say, and the linear learner's rule.
LEARNERS: dict[str, tuple[bool, linear.Update | None]] = {
    "combined": (True, linear.confident_margin),
    "bayes": (True, None),
    "perceptron": (False, linear.perceptron),
    "margin-perceptron": (False, linear.margin_perceptron),
    "logistic": (False, linear.logistic),
    "svm": (False, linear.svm),
}

# The floors keep a group of a few tokens from getting its full share.
LENGTH_FLOOR = 30.0  # as much as 30 features on which Bayes has no opinion
OPINION_FLOOR = 15.0  # as much as five features with odds of 20 to 1
DRIFT_FADING = 0.8  # multiplies the drift at each negative example, as the learner recovers

# The UNSHOWN group is scaled by constants: see "Padding" at the top of this file.
UNSHOWN_SQUARED_LENGTH = 2000.0  # stands for sum(x^2), as of a few hundred features
UNSHOWN_OPINIONS = 500.0  # stands for sum(|r|), likewise
UNSHOWN_MOST = 0.15  # the most that the group adds to a score: good bulk mail has markup too
FULL_FEATURES = 600  # an example with more features counts for less in Bayes

# For `learn_narrowly`.
TRACE = 0.004  # of a count; too little for Bayes to form an opinion
MOST_NARROW_SHARE = 0.3  # of the gain, for one feature

# For `padding_gain`; `benchmarks.padding` measures their effect. Less doubt, or shorter stretches,
# catch more padded spam and mark more good mail.
END_DOUBT = 0.05  # a clear spam scores about 1
FRONT_DOUBT = 0.48
# Suspicion starts when both halves of the header score SUSPECT_HEADER, and is full at
# SUSPICION_WIDTH above that. Each half of a clear spam's header scores about 0.2.
SUSPECT_HEADER, SUSPICION_WIDTH = 0.02, 0.08
SUSPICION_EXAMPLES = 300  # good messages to learn before suspicion counts in full
LEAST_PADDING_BANDS = 8
LEAST_START_BANDS = 2
LEAST_END_BANDS = 4
PASSAGE_BANDS = 6

_UNSHOWN, _TEXT = int(Group.UNSHOWN), int(Group.TEXT)
_FIRST_BANDS = np.arange(len(Group))  # of each group; the text has all the bands from its own on


class Weighing(NamedTuple):
    """A score, with what is needed to learn from the example or to explain it."""

    score: float
    unpadded: float  # the score with padding ignored, which is never lower
    parts: list[float]  # of `score`, by group
    rows: Floats  # a copy of the table's row for each feature
    values: Floats  # x
    ratios: Floats  # r
    linear_scales: Doubles  # for each group, what multiplies sum(w x) in the score
    bayes_scales: Doubles  # and what multiplies sum(r |r|)

    def counts(self, is_positive: bool) -> Floats:
        """How often that class has had each feature."""
        return self.rows[:, _POSITIVE_COUNT if is_positive else _NEGATIVE_COUNT]

    def scores_at(self, places: NDArray[np.intp], group: Group) -> Floats:
        """What some features of one shown group add to `score`."""
        ratios = self.ratios.take(places)
        scores: Floats = self.rows[places, _WEIGHT] * self.values.take(places)
        scores *= self.linear_scales.item(group)
        scores += ratios * np.abs(ratios) * self.bayes_scales.item(group)
        return scores


class Learner:
    def __init__(
        self, table: Floats, totals: Doubles, options: ModelOptions, tuning: Tuning
    ) -> None:
        self._table = table
        self._totals = totals[:-1].reshape(2, 2)
        self._drift = totals[-1:]
        self._tf_idf = options.tf_idf
        uses_bayes, self._rule = LEARNERS[options.learner]
        if self._rule is linear.confident_margin:
            self._rule = partial(linear.confident_margin, slack=tuning.slack)
        self._bayes_share = tuning.bayes_share if uses_bayes else 0.0
        self._tuning = tuning
        self._lengths = np.array(tuning.group_lengths)

    @property
    def drift(self) -> float:
        """How far a run of positive examples has lifted the usual negative's score.

        Such a run, as from a spam trap, teaches that all mail is positive. Subtract this.
        """
        return max(self._drift.item() - self._tuning.drift_allowed, 0.0)

    @property
    def knows_both_classes(self) -> bool:
        return bool(self._totals[:, _EXAMPLES].all())

    def weigh(self, features: Features) -> Weighing:
        """Scores an example by the equation at the top of this file, and changes nothing."""
        rows = self._table.take(features.slots, axis=0)
        negative, positive, weights, _ = rows.T
        (negative_total, negatives), (positive_total, positives) = self._totals.tolist()
        ratios = log_ratios(negative, positive, negative_total, positive_total, self._tuning.prior)
        opinions: Floats = np.abs(ratios)
        values = (
            opinions + self._tuning.neutral_value if self._bayes_share else np.ones_like(ratios)
        )
        if features.counts is not None:
            values *= 1 + np.log(features.counts, dtype=np.float32)
        if self._tf_idf:
            values *= np.log((negatives + positives + 2) / (negative + positive + 1)).clip(0) + 1
        terms = (weights * values, values * values, ratios * opinions, opinions)
        by_band = np.array([np.bincount(features.bands, term, _TEXT + 1) for term in terms], float)
        sums = np.add.reduceat(by_band, _FIRST_BANDS, axis=1)  # by group
        if self._tuning.expects_padding:
            sums[_SQUARED_LENGTH, _UNSHOWN] = UNSHOWN_SQUARED_LENGTH
            sums[_OPINIONS, _UNSHOWN] = UNSHOWN_OPINIONS
        linear_scales, bayes_scales = self._scales(sums, self._lengths)
        parts = sums[_DOT_PRODUCT] * linear_scales + sums[_WEIGHTED_RATIOS] * bayes_scales
        gain = 0.0
        if self._tuning.expects_padding:
            unshown = (features.bands == _UNSHOWN).nonzero()
            scores = terms[_DOT_PRODUCT][unshown] * linear_scales[_UNSHOWN]
            scores += terms[_WEIGHTED_RATIOS][unshown] * bayes_scales[_UNSHOWN]
            parts[_UNSHOWN] = scores @ _counted_shares(scores)
            in_favour = -min(parts.item(_TEXT), 0.0) - min(parts.item(Group.OUTLINE), 0.0)
            suspicion = _suspicion(parts, negatives)
            gain = padding_gain(by_band[:, _TEXT:], self._text_scores, suspicion, in_favour)
        listed = parts.tolist()
        score = sum(listed)
        return Weighing(
            score, score + gain, listed, rows, values, ratios, linear_scales, bayes_scales
        )

    def learn(
        self,
        features: Features,
        weighing: Weighing,
        is_positive: bool,
        importance: float = 1.0,
        repeats: float = 1.0,
    ) -> None:
        """`weighing` must be the latest: its rows are changed and written back to the table."""
        rows, sign = weighing.rows, 1 if is_positive else -1
        if self._rule:
            scales = (sign * weighing.linear_scales).astype(np.float32)
            values = weighing.values * scales.take(features.bands, mode="clip")
            weights = rows[:, _WEIGHT]
            before = weights.copy()
            margin = weighing.score if is_positive else -weighing.unpadded
            self._rule(weights, rows[:, _EVIDENCE], values, margin, importance)
            negatives = self._totals.item(_NEGATIVE, _EXAMPLES)
            usual_negative = rows[:, _NEGATIVE_COUNT] * values * (sign / (negatives + 1))
            self._drift += float((weights - before) @ usual_negative)
        if not is_positive:
            self._drift *= DRIFT_FADING
        importance *= repeats  # for Bayes alone: the linear rule already steps as far as it must
        counts, column = features.counts, _POSITIVE_COUNT if is_positive else _NEGATIVE_COUNT
        size = len(rows) if counts is None else int(counts.sum())
        if self._tuning.expects_padding:
            importance *= min(FULL_FEATURES / max(size, 1), 1.0)
        rows[:, column] += importance if counts is None else importance * counts
        self._totals[int(is_positive)] += (importance * size, importance)
        self._write(features, rows)

    def learn_narrowly(
        self, features: Features, weighing: Weighing, gain: float, by_text: bool
    ) -> None:
        """Raises the score of this example and its copies by `gain`, and little else.

        The gain goes to the features of its sender and body that were met least, so what it shares
        with other mail stays as it is. Each new feature gets a trace of a count. A second example
        of the same form is then told by what is new in it, and the gains do not add up.

        Without `by_text`, only the sender and the hosts of links take part. Many senders use this
        text, so whatever earlier narrow lessons made of it is taken back.
        """
        rows, groups = weighing.rows, features.bands.clip(max=_TEXT)
        met = rows[:, _NEGATIVE_COUNT] + rows[:, _POSITIVE_COUNT]
        if not by_text:
            rows[(groups >= Group.OUTLINE) & (met <= np.float32(TRACE)), _WEIGHT] = 0
        takes_part = (groups >= Group.SENDER) & (by_text | (groups < Group.OUTLINE))
        rarities = takes_part / np.square(met + TRACE / 100)
        shares = np.minimum(rarities / (rarities.sum() or 1.0), MOST_NARROW_SHARE)
        values = weighing.values * weighing.linear_scales.take(groups)
        rows[:, _WEIGHT] += gain * shares / values
        rows[:, _POSITIVE_COUNT] = rows[:, _POSITIVE_COUNT].clip(TRACE)
        self._write(features, rows)

    def _write(self, features: Features, rows: Floats) -> None:
        """Writes each row as one array item, which is several times faster than by columns."""
        self._table.view(_WHOLE_ROW).put(features.slots, rows.view(_WHOLE_ROW))

    def contributions(self, features: Features, weighing: Weighing) -> tuple[Doubles, Doubles]:
        """What each feature adds to `score`, through the linear learner and through Bayes."""
        groups, ratios = features.bands.clip(max=_TEXT), weighing.ratios
        by_linear = weighing.rows[:, _WEIGHT] * weighing.values * weighing.linear_scales[groups]
        by_bayes = ratios * np.abs(ratios) * weighing.bayes_scales[groups]
        shares = np.ones(len(groups))
        if self._tuning.expects_padding:
            unshown = groups == _UNSHOWN
            shares[unshown] = _counted_shares((by_linear + by_bayes)[unshown])
        return by_linear * shares, by_bayes * shares

    def _text_scores(self, sums: Doubles) -> Doubles:
        linear_scales, bayes_scales = self._scales(sums, self._tuning.group_lengths[_TEXT])
        scores: Doubles = sums[_DOT_PRODUCT] * linear_scales + sums[_WEIGHTED_RATIOS] * bayes_scales
        return scores

    def _scales(self, sums: Doubles, lengths: Doubles | float) -> tuple[Doubles, Doubles]:
        """For each column, what multiplies sum(w x) and sum(r |r|) in the score."""
        return (
            lengths / np.sqrt(sums[_SQUARED_LENGTH] + LENGTH_FLOOR),
            self._bayes_share * lengths * lengths / (sums[_OPINIONS] + OPINION_FLOOR),
        )


def log_ratios(
    negative: Floats, positive: Floats, negative_total: float, positive_total: float, prior: float
) -> Floats:
    """log P(feature | positive) / P(feature | negative), from each class's counts.

    This is multinomial Naive Bayes with a Dirichlet prior. A feature's prior count is divided
    between the classes in proportion to their totals. An unseen feature then says nothing, however
    unequal the classes are.
    """
    share = (positive_total + 1) / (negative_total + positive_total + 2)
    ratios = positive * (1 / share) + prior
    ratios /= negative * (1 / (1 - share)) + prior
    return np.log(ratios, out=ratios)


def _counted_shares(unshown: Doubles) -> Doubles:
    """How much of each unshown feature's score counts: none if negative, UNSHOWN_MOST in all."""
    is_against = unshown > 0
    return np.where(is_against, UNSHOWN_MOST / max(float(unshown @ is_against), UNSHOWN_MOST), 0.0)


def _suspicion(parts: Doubles, negatives: float) -> float:
    """From 0 to 1: how far both halves of the header speak for spam.

    A young model has little, since most good headers are new to it.
    """
    _, route, heading, sender, *_ = parts.tolist()
    header: float = min(heading, route + sender)
    experience = min(negatives / SUSPICION_EXAMPLES, 1.0)
    return experience * min(max((header - SUSPECT_HEADER) / SUSPICION_WIDTH, 0.0), 1.0)


def padding_gain(
    band_sums: Doubles, score_of: Callable[[Doubles], Doubles], suspicion: float, in_favour: float
) -> float:
    """What the text's score gains if padding, good words put around a spam, is ignored.

    The text is cut into bands of a few words. Running totals over the bands give the score of any
    stretch by one subtraction. The stretches tried are every start of the text, every end, and
    every passage of PASSAGE_BANDS in between. The best of them stands for the text, if it scores
    higher than the whole text by more than a penalty for its cuts, the doubt.

    Good mail has passages that look like spam too, above all at the end, where footers and
    advertisements are. So cutting off the front is doubted much more than cutting off the end.

    That doubt fades with the `suspicion` of the header. So does all that a long text and the look
    of its first lines score `in_favour` of the message, since the spam in it may be one short line.

    `band_sums` has a column for each band, and `score_of` scores each column of such sums.
    """
    rows, bands = band_sums.shape
    if bands < LEAST_PADDING_BANDS + LEAST_START_BANDS:
        return 0.0
    totals = np.zeros((rows, bands + 1))
    band_sums.cumsum(axis=1, out=totals[:, 1:])
    starts, ends = _stretches(bands)
    doubts = FRONT_DOUBT * (1 - suspicion) * (starts > 0) + END_DOUBT * (ends < bands)
    scores = score_of(totals.take(ends, axis=1) - totals.take(starts, axis=1))
    # Only a stretch that leans to spam is worth padding.
    best = (scores - doubts).max(where=scores > 0, initial=scores[0])
    return max(float(best - scores[0]), suspicion * in_favour)


@lru_cache(maxsize=256)
def _stretches(bands: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The start and end band (exclusive) of each stretch to try. The first is the whole text."""
    longest = bands - LEAST_PADDING_BANDS
    stretches = [(0, bands)]
    stretches += [(0, size) for size in range(LEAST_START_BANDS, longest + 1)]
    stretches += [(bands - size, bands) for size in range(LEAST_END_BANDS, longest + 1)]
    if longest >= PASSAGE_BANDS:
        stretches += [(at, at + PASSAGE_BANDS) for at in range(1, bands - PASSAGE_BANDS)]
    starts, ends = np.array(stretches).T.copy()
    return starts, ends
