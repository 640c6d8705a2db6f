"""Whether all is well, and what the filter has done."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

from flask import Blueprint, redirect, render_template
from werkzeug import Response

from spamfilter.admin.status import read_status
from spamfilter.console.charts import charts
from spamfilter.console.checkup import Checkup
from spamfilter.console.request_state import config, ledger, text
from spamfilter.errors import Problem
from spamfilter.history.summary import TRIAL_CAVEAT, Totals, timeline, trial_of
from spamfilter.history.table import Counts


class Period(NamedTuple):
    steps: int
    step_hours: int
    time_format: str


PERIODS = {
    "day": Period(24, 1, "%H:%M"),
    "week": Period(28, 6, "%a %H:%M"),
    "month": Period(30, 24, "%d %b"),
}

pages = Blueprint("overview", __name__)
_checkup = Checkup()


@pages.get("/")
def overview() -> str:
    period = text("period") if text("period") in PERIODS else "day"
    shown: dict[str, Any] = {}
    with suppress(Problem):  # the checkup says what is wrong
        shown = _figures(PERIODS[period])
    _checkup.refresh(config(), shown.get("status"))
    return render_template(
        "overview.html", checkup=_checkup, periods=PERIODS, period=period, **shown
    )


@pages.post("/check")
def check_again() -> Response:
    _checkup.start(config())
    return redirect("/", 303)


def _figures(period: Period) -> dict[str, Any]:
    now, step = time.time(), period.step_hours
    zone = time.localtime().tm_gmtoff // 3600  # so that days begin at midnight here
    last = (int(now // 3600) + zone) // step * step - zone
    hours = range(last - (period.steps - 1) * step, last + 1, step)
    counts = Counts(ledger(), hours.start * 3600, now)
    volume, corrections, status = counts.volume(), counts.corrections(), read_status(config())
    return {
        "status": status,
        "totals": Totals.of(volume, corrections),
        "charts": charts(timeline(volume, corrections, hours)),
        "times": [time.strftime(period.time_format, time.localtime(h * 3600)) for h in hours],
        "trial": trial_of(counts, volume),
        "caveat": TRIAL_CAVEAT,
    }
