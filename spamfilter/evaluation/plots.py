"""Pictures of an evaluation. Needs the plot extra."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spamfilter.classifier.reports import HAM, SPAM
from spamfilter.evaluation.measures import Filtering, Measures, Scores, predicted, scores_of
from spamfilter.evaluation.replay import Prediction

_COLOURS = {HAM: "#0072b2", SPAM: "#d55e00"}
_TICKS = (0.0001, 0.001, 0.01, 0.1, 0.5, 0.9)
_SHOWN_POINTS = 30


def plot(
    predictions: Sequence[Prediction], measures: Measures, threshold: float, file: Path
) -> None:
    if measures.filtering:
        figure = Figure(figsize=(15, 4.8), layout="constrained")
        roc, curve, spread = (figure.add_subplot(1, 3, index) for index in (1, 2, 3))
        ham, spam = scores_of(predictions, HAM), scores_of(predictions, SPAM)
        _roc(roc, ham, spam, measures.filtering)
        _learning_curve(curve, predictions)
        _distributions(spread, ham, spam, threshold)
    else:
        side = 4 + 0.35 * len(measures.confusion)
        figure = Figure(figsize=(side, side), layout="constrained")
        _confusion(figure.add_subplot(), measures)
    figure.savefig(file, dpi=110)


def _roc(axes: Axes, ham: Scores, spam: Scores, figures: Filtering) -> None:
    thresholds = np.unique(np.concatenate((ham, spam)))
    marked = 1 - np.searchsorted(np.sort(ham), thresholds) / len(ham)
    missed = np.searchsorted(np.sort(spam), thresholds) / len(spam)
    edges = (_TICKS[0], _TICKS[-1])
    axes.plot(marked.clip(*edges), missed.clip(*edges), color="black")
    point = np.clip((figures.ham_marked.value, figures.spam_missed.value), *edges)
    axes.plot(*point, "o", color=_COLOURS[SPAM], label="at the threshold", clip_on=False)
    axes.set(xscale="logit", yscale="logit", xlim=edges, ylim=edges[::-1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(_TICKS, [f"{100 * tick:g}%" for tick in _TICKS])
    axes.minorticks_off()
    title = f"ROC: 1-ROCA is {figures.one_minus_roca.value:.3%}"
    axes.set(title=title, xlabel="ham marked", ylabel="spam missed")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")


def _learning_curve(axes: Axes, predictions: Sequence[Prediction]) -> None:
    for label, name in ((HAM, "ham marked"), (SPAM, "spam missed")):
        rows = [
            (n, predicted(p) != label) for n, p in enumerate(predictions, 1) if p.label == label
        ]
        counted, wrong = np.array(rows).T
        share = 100 * wrong.cumsum() / np.arange(1, len(wrong) + 1)
        axes.plot(counted, share, color=_COLOURS[label], label=name)
    axes.set_yscale("symlog", linthresh=0.1)
    axes.set_yticks((0, 0.1, 1, 10, 100), ("0%", "0.1%", "1%", "10%", "100%"))
    axes.set(title="Learning curve", xlabel="messages scored", ylabel="so far", ylim=(0, 110))
    axes.grid(alpha=0.3)
    axes.legend()


def _distributions(axes: Axes, ham: Scores, spam: Scores, threshold: float) -> None:
    bins = np.arange(-_SHOWN_POINTS, _SHOWN_POINTS + 1).tolist()
    for label, scores in ((HAM, ham), (SPAM, spam)):
        shown = scores.clip(-_SHOWN_POINTS, _SHOWN_POINTS)
        axes.hist(shown, bins, color=_COLOURS[label], alpha=0.6, label=label, log=True)
    axes.axvline(threshold, color="black", linestyle="--", label="threshold")
    axes.set(title="Scores", xlabel="points (the outer bars hold the rest)", ylabel="messages")
    axes.legend()


def _confusion(axes: Axes, measures: Measures) -> None:
    labels = list(measures.confusion)
    counts = np.array([list(row.values()) for row in measures.confusion.values()])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        if count:
            colour = "white" if shares[row, column] > 0.4 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title=f"Accuracy {measures.accuracy:.1%}", xlabel="verdict", ylabel="true label")
