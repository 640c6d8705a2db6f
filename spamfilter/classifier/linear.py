"""The update rules of the linear learners.

Each changes `weights` and `evidence`, one entry a feature, in place. `values` is the example,
with its sign flipped if it is negative, and `margin` is its score, flipped likewise.
`importance` is 1 for a full example. Steps are set so that a clear example scores about 1.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

Update = Callable[[Floats, Floats, Floats, float, float], None]

# `benchmarks.learning learners` compares the learners with these values.
PERCEPTRON_STEP = 2.0
MARGIN_STEP = 0.5
LOGISTIC_STEP = 0.1
LOGISTIC_SLOPE = 5.0
SVM_STEP = 0.05
ADAGRAD_FLOOR = 1e-3  # keeps the first step of a new feature finite
AROW_SLACK = 0.1  # r in Crammer, Kulesza and Dredze (2009): the larger, the smaller each step


def perceptron(
    weights: Floats, evidence: Floats, values: Floats, margin: float, importance: float
) -> None:
    if margin <= 0:
        weights += PERCEPTRON_STEP * importance * values


def margin_perceptron(
    weights: Floats, evidence: Floats, values: Floats, margin: float, importance: float
) -> None:
    if margin < 1:
        weights += MARGIN_STEP * importance * values


def logistic(
    weights: Floats, evidence: Floats, values: Floats, margin: float, importance: float
) -> None:
    error = (1 - math.tanh(LOGISTIC_SLOPE * margin / 2)) / 2
    _adagrad(weights, evidence, error * values, LOGISTIC_STEP * importance)


def svm(
    weights: Floats, evidence: Floats, values: Floats, margin: float, importance: float
) -> None:
    if margin < 1:
        _adagrad(weights, evidence, values, SVM_STEP * importance)


def confident_margin(
    weights: Floats,
    evidence: Floats,
    values: Floats,
    margin: float,
    importance: float,
    slack: float = AROW_SLACK,
) -> None:
    """A margin perceptron whose weights move less as their evidence grows: diagonal AROW."""
    if margin < 1:
        direction = values / (1 + evidence)
        weights += importance * (1 - margin) / (float(direction @ values) + slack) * direction
        evidence += importance / slack * values * values


def _adagrad(weights: Floats, evidence: Floats, descent: Floats, step: float) -> None:
    evidence += descent * descent
    weights += step * descent / np.sqrt(evidence + ADAGRAD_FLOOR)
