"""The figures of an evaluation. Rates are shares from 0 to 1, and intervals hold 95%."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from spamfilter.classifier.reports import CLASSES, HAM, SPAM, UNSURE
from spamfilter.evaluation.replay import Prediction

Scores = NDArray[np.float64]

STRICT_HAM_MARKED = 0.001
THRESHOLDS = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20)  # points
WORST_SHOWN = 10
_RESAMPLES = 200
_Z = 1.96


class Estimate(Struct):
    value: float
    low: float
    high: float


class Quality(Struct):
    precision: float
    recall: float
    f1: float
    messages: int


class Mistake(Struct):
    path: str
    label: str
    score: float
    verdict: str


class Filtering(Struct):
    one_minus_roca: Estimate
    ham_marked: Estimate
    spam_missed: Estimate
    spam_missed_at_0_1_percent: Estimate


class AtThreshold(Struct):
    threshold: float
    ham_marked: float
    spam_missed: float


class Measures(Struct):
    messages: int
    unsure: int  # scored before the model was ready
    accuracy: float
    confusion: dict[str, dict[str, int]]  # by true label, then by verdict
    classes: dict[str, Quality]
    micro: Quality
    macro: Quality
    filtering: Filtering | None  # needs both spam and ham
    worst: list[Mistake]
    thresholds: list[AtThreshold]  # needs both too


def predicted(prediction: Prediction) -> str:
    """Unsure mail is delivered, as ham is."""
    return (
        HAM if prediction.verdict == UNSURE and prediction.label in CLASSES else prediction.verdict
    )


def measure(predictions: Sequence[Prediction]) -> Measures:
    cells = Counter((prediction.label, predicted(prediction)) for prediction in predictions)
    labels = sorted({label for pair in cells for label in pair})
    confusion = {truth: {verdict: cells[truth, verdict] for verdict in labels} for truth in labels}
    classes = {
        label: _quality(
            cells[label, label],
            sum(row[label] for row in confusion.values()),
            sum(confusion[label].values()),
        )
        for label in labels
    }
    count, right = len(predictions), sum(cells[label, label] for label in labels)
    means = np.mean([(q.precision, q.recall, q.f1) for q in classes.values()], axis=0).tolist()
    is_filtering = {prediction.label for prediction in predictions} == set(CLASSES)
    return Measures(
        count,
        sum(predicted(prediction) != prediction.verdict for prediction in predictions),
        right / count,
        confusion,
        classes,
        _quality(right, count, count),
        Quality(means[0], means[1], means[2], count),
        _filtering(predictions, confusion) if is_filtering else None,
        _worst(predictions, by_class=set(labels) <= set(CLASSES)),
        _at_thresholds(predictions) if is_filtering else [],
    )


def scores_of(predictions: Sequence[Prediction], label: str) -> Scores:
    return np.array([prediction.score for prediction in predictions if prediction.label == label])


def one_minus_roca(ham: Scores, spam: Scores) -> float:
    """The chance that a ham outscores a spam. A tie counts half."""
    ham = np.sort(ham)
    below = (np.searchsorted(ham, spam, "left") + np.searchsorted(ham, spam, "right")) / 2
    return float(1 - below.mean() / len(ham))


def missed_at_strict_threshold(ham: Scores, spam: Scores) -> float:
    threshold = np.sort(ham)[-1 - int(STRICT_HAM_MARKED * len(ham))]
    return float((spam <= threshold).mean())


def wilson(hits: int, count: int) -> Estimate:
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    spread = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return Estimate(hits / count, max(centre - spread, 0.0), min(centre + spread, 1.0))


def _quality(right: int, given: int, present: int) -> Quality:
    return Quality(
        right / max(given, 1), right / max(present, 1), 2 * right / (given + present), present
    )


def _filtering(
    predictions: Sequence[Prediction], confusion: dict[str, dict[str, int]]
) -> Filtering:
    ham, spam = scores_of(predictions, HAM), scores_of(predictions, SPAM)
    return Filtering(
        _bootstrap(one_minus_roca, ham, spam),
        wilson(confusion[HAM][SPAM], len(ham)),
        wilson(confusion[SPAM][HAM], len(spam)),
        _bootstrap(missed_at_strict_threshold, ham, spam),
    )


def _at_thresholds(predictions: Sequence[Prediction]) -> list[AtThreshold]:
    """Mail that came before the model was ready passes at any threshold."""
    held = [p._replace(score=-math.inf) if p.verdict == UNSURE else p for p in predictions]
    ham, spam = scores_of(held, HAM), scores_of(held, SPAM)
    return [AtThreshold(t, float((ham >= t).mean()), float((spam < t).mean())) for t in THRESHOLDS]


def _bootstrap(figure: Callable[[Scores, Scores], float], ham: Scores, spam: Scores) -> Estimate:
    draw = np.random.default_rng(0).choice
    values = [figure(draw(ham, len(ham)), draw(spam, len(spam))) for _ in range(_RESAMPLES)]
    low, high = np.quantile(values, (0.025, 0.975)).tolist()
    return Estimate(figure(ham, spam), low, high)


def _worst(predictions: Sequence[Prediction], by_class: bool) -> list[Mistake]:
    """The surest wrong verdicts. With spam and ham, half of each kind."""
    wrong = sorted((p for p in predictions if predicted(p) != p.label), key=lambda p: -p.score)
    if by_class:
        marked = [prediction for prediction in wrong if prediction.label == HAM]
        missed = [prediction for prediction in reversed(wrong) if prediction.label == SPAM]
        wrong = marked[: WORST_SHOWN // 2] + missed[: WORST_SHOWN // 2]
    return [Mistake(p.path, p.label, p.score, p.verdict) for p in wrong[:WORST_SHOWN]]
