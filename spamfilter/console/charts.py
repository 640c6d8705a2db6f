"""Lays out the overview's charts. The template draws them as SVG, 100 units high."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from spamfilter.admin.wording import counted, verdict_word
from spamfilter.classifier.reports import HAM, SPAM, UNSURE
from spamfilter.history.summary import Totals
from spamfilter.policy.decision import UNSCANNED

# The search that lists the messages of each series.
SEARCHES = {
    **{verdict_word(name): {"verdict": name} for name in (SPAM, HAM, UNSURE, UNSCANNED)},
    **{name: {"action": name} for name in ("held", "rejected", "deferred", "refused")},
    "passed on": {"action": "accepted"},
    "warned": {"warned": "1"},
    "rescued": {"corrected": HAM},
    "missed": {"corrected": SPAM},
}


class Mark(NamedTuple):
    series: str
    top: float
    height: float


Column = tuple[str, list[Mark]]  # with its figures in words


class Chart(NamedTuple):
    title: str
    headline: str
    series: dict[str, int]  # each with its total
    columns: list[Column]
    axis: list[str]  # from the top down
    is_bars: bool = True


def charts(totals: Totals, steps: Sequence[Totals]) -> list[Chart]:
    """Only those that have something to show."""

    def bars(
        title: str, headline: str, parts: Callable[[Totals], dict[str, int]], shares: bool = False
    ) -> Chart:
        return Chart(title, headline, parts(totals), *_bars(list(map(parts, steps)), shares))

    drawn = [
        bars("Volume", counted(totals.messages, "message"), _outcomes),
        bars("Verdicts", f"{totals.verdicts[SPAM]:,} spam", _verdicts, shares=True),
        bars("Warnings", f"{totals.warned:,} with a warning", lambda t: {"warned": t.warned}),
        bars("Not passed on", counted(sum(_not_taken(totals).values()), "attempt"), _not_taken),
        bars("Corrections", f"{totals.rescued:,} rescued, {totals.missed:,} missed", _corrections),
        _accuracy(totals.accuracy, [step.accuracy for step in steps]),
    ]
    # An accuracy that nobody has corrected is always 100%.
    return [each for each in drawn if any((each.series or _corrections(totals)).values())]


def _outcomes(totals: Totals) -> dict[str, int]:
    names = {"accepted": "passed on", "held": "held", "rejected": "rejected"}
    return {name: totals.actions.get(action, 0) for action, name in names.items()}


def _verdicts(totals: Totals) -> dict[str, int]:
    counts = totals.verdicts
    return {verdict_word(name): counts[name] for name in (SPAM, HAM, UNSURE, UNSCANNED)}


def _not_taken(totals: Totals) -> dict[str, int]:
    return {action: totals.actions.get(action, 0) for action in ("deferred", "refused")}


def _corrections(totals: Totals) -> dict[str, int]:
    return {"rescued": totals.rescued, "missed": totals.missed}


def _bars(steps: Sequence[dict[str, int]], as_shares: bool) -> tuple[list[Column], list[str]]:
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
    return columns, axis


def _accuracy(whole: float | None, ratios: Sequence[float | None]) -> Chart:
    """The axis ends at 100%, and begins just low enough, so these are dots and not bars."""
    span = min(_round_up(max(0.2, *(100 * (1 - (r if r is not None else 1)) for r in ratios))), 100)
    columns = [
        ("no mail", []) if r is None else (f"{r:.2%}", [Mark("accuracy", 1e4 * (1 - r) / span, 0)])
        for r in ratios
    ]
    axis = [f"{100 - span * share:g}%" for share in (0, 0.5, 1)]
    headline = "no verdicts" if whole is None else f"at most {whole:.2%}"
    return Chart("Live accuracy", headline, {}, columns, axis, is_bars=False)


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * digit for digit in (1, 2, 4, 6, 8, 10) if power * digit >= value)
