"""Turns a learner's score into points, so that five points mean the same at every site.

This is Platt's method: a straight line from the score s to the log-odds of spam,

    log-odds = slope * s + intercept        points = log-odds * 5 / ln 20

It is fitted to the latest WINDOW scores of each class. Each score was given before its message was
learned, as a new message's would be. With y = 1 for spam and -1 for ham, the fit maximises

    sum(weight * ln(sigmoid(y * log-odds) + WRONG_LABELS)) - penalty for leaving the prior

The weights make both classes count the same, so the odds say how much more typical of spam than of
ham a score is, whatever the site's share of spam. WRONG_LABELS caps what one wrong label can cost.
The prior keeps a fit on a few messages sane.
Zero points are even odds, 5 are 20 to 1, and 10 are 400 to 1. So at a threshold of 5, marking one
good message is taken to cost as much as missing 20 spams.

A young model has not met most kinds of good mail, which its own past scores cannot show. So with n
scores of the rarer class, the log-odds are divided by 1 + YOUNG_DOUBT * exp(-n / YOUNG_SCORES).
"""

import math

import numpy as np
from numpy.typing import NDArray

SPAM_POINTS, SPAM_ODDS = 5, 20  # at that score, a message is so many times as typical of spam
POINTS_PER_LOG_ODDS = SPAM_POINTS / math.log(SPAM_ODDS)
WINDOW = 1000  # scores kept of each class; enough for errors of one in several hundred to show
SIZE = 4 + 2 * WINDOW  # numbers of state
# Fits on the public corpora end with a slope of 5 to 9, and an intercept near 0.
PRIOR_SLOPE = 8.0
PRIOR_PRECISION = (1.0, 25.0)  # one over the variance: of the slope, and of the intercept
WRONG_LABELS = 0.001  # the assumed share
# Without this, `benchmarks.feedback` marks 1% of the ham among the first 500 messages.
YOUNG_DOUBT, YOUNG_SCORES = 0.5, 100
_MIN_SLOPE = 0.5  # a fit on bad labels must not flatten or reverse the order of scores
_REFIT_EVERY = 16  # scores of a class; a fit costs as much as learning several messages
_NEWTON_STEPS = 2


class Calibration:
    def __init__(self, state: NDArray[np.float64]) -> None:
        """`state` starts as zeros."""
        self._fit = state[:2]  # the slope less its prior, and the intercept
        self._seen = state[2:4]
        self._scores = state[4:].reshape(2, WINDOW)

    @property
    def points_per_score(self) -> float:
        return self._fitted_slope / self._doubt * POINTS_PER_LOG_ODDS

    def log_odds(self, score: float) -> float:
        return (self._fitted_slope * score + self._fit.item(1)) / self._doubt

    @property
    def _fitted_slope(self) -> float:
        return PRIOR_SLOPE + self._fit.item(0)

    @property
    def _doubt(self) -> float:
        return 1 + YOUNG_DOUBT * math.exp(-min(self._seen.tolist()) / YOUNG_SCORES)

    def observe(self, score: float, is_positive: bool) -> None:
        side = int(is_positive)
        seen = int(self._seen[side])
        self._scores[side, seen % WINDOW] = score
        self._seen[side] += 1
        if self._seen.all() and (seen < _REFIT_EVERY or seen % _REFIT_EVERY == 0):
            self._refit()

    def _refit(self) -> None:
        """Newton steps, each of at most 1, from the last fit, which is close."""
        sizes = np.minimum(self._seen, WINDOW).astype(int)
        scores = np.concatenate(
            [kept[:size] for kept, size in zip(self._scores, sizes, strict=True)]
        )
        signs = np.repeat([-1.0, 1.0], sizes)
        # Each class weighs as much as the harmonic mean of the two sizes.
        weights = np.repeat(2 * sizes.prod() / sizes.sum() / sizes, sizes)
        inputs = np.stack((scores, np.ones_like(scores)))
        for _ in range(_NEWTON_STEPS):
            # The probability given to the true label. This form of the sigmoid cannot overflow.
            right = (1 + np.tanh(signs * (self._fitted_slope * scores + self._fit[1]) / 2)) / 2
            pull = weights * (1 - right) * right / (right + WRONG_LABELS)
            gradient = inputs @ (signs * pull) - self._fit * PRIOR_PRECISION
            curvature = (inputs * (weights * right * (1 - right))) @ inputs.T
            step = np.linalg.solve(curvature + np.diag(PRIOR_PRECISION), gradient)
            self._fit += step / max(1.0, float(np.abs(step).max()))
            self._fit[0] = max(self._fit[0], _MIN_SLOPE - PRIOR_SLOPE)
