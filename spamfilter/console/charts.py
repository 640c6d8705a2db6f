"""Lays out the overview's charts. The template draws them as SVG, 100 units high."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from spamfilter.classifier.reports import HAM, SPAM, UNSURE
from spamfilter.history.summary import Totals
from spamfilter.policy.decision import UNSCANNED


class Mark(NamedTuple):
    series: str
    top: float
    height: float


class Chart(NamedTuple):
    title: str
    series: list[str]
    columns: list[tuple[str, list[Mark]]]  # each with its figures in words
    axis: list[str]  # from the top down
    is_bars: bool = True


def charts(steps: Sequence[Totals]) -> list[Chart]:
    volume = [{"messages": step.messages} for step in steps]
    verdicts = [
        {
            "spam": step.verdicts[SPAM],
            "good": step.verdicts[HAM],
            "undecided": step.verdicts[UNSURE] + step.verdicts[UNSCANNED],
        }
        for step in steps
    ]
    corrections = [{"rescued": step.rescued, "missed": step.missed} for step in steps]
    return [
        _bars("Volume", volume),
        _bars("Verdicts", verdicts, as_shares=True),
        _bars("Corrections", corrections),
        _accuracy([step.accuracy for step in steps]),
    ]


def _bars(title: str, steps: Sequence[Mapping[str, int]], as_shares: bool = False) -> Chart:
    most = _round_up(max(2, *(sum(step.values()) for step in steps)))
    columns = []
    for step in steps:
        marks, top, whole = [], 100.0, sum(step.values()) if as_shares else most
        for series, count in step.items():
            if count:
                top -= (height := 100 * count / whole)
                marks.append(Mark(series, top, height))
        columns.append((", ".join(f"{count:,} {name}" for name, count in step.items()), marks))
    axis = ["100%", "50%", "0%"] if as_shares else [f"{most:,.0f}", f"{most / 2:,.0f}", "0"]
    return Chart(title, list(steps[0]), columns, axis)


def _accuracy(ratios: Sequence[float | None]) -> Chart:
    """The axis ends at 100%, and begins just low enough, so these are dots and not bars."""
    span = min(_round_up(max(0.2, *(100 * (1 - (r if r is not None else 1)) for r in ratios))), 100)
    columns = [
        ("no mail", []) if r is None else (f"{r:.2%}", [Mark("accuracy", 1e4 * (1 - r) / span, 0)])
        for r in ratios
    ]
    axis = [f"{100 - span * share:g}%" for share in (0, 0.5, 1)]
    return Chart("Live accuracy", ["accuracy"], columns, axis, is_bars=False)


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * digit for digit in (1, 2, 4, 6, 8, 10) if power * digit >= value)
