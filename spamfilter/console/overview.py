"""Whether all is well, and what the filter has done."""

import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

from flask import Blueprint, redirect, render_template
from werkzeug import Response

from spamfilter.admin.checks import check_states
from spamfilter.admin.doctor.diagnosis import Diagnosis
from spamfilter.admin.doctor.examination import examine
from spamfilter.admin.doctor.flow import SUBJECT, diagnose_flow, is_flowing
from spamfilter.admin.status import Status, read_status
from spamfilter.admin.times import exact_time
from spamfilter.config import Config
from spamfilter.console.charts import SEARCHES, charts
from spamfilter.console.request_state import config, ledger, organisation, text
from spamfilter.errors import Problem
from spamfilter.history.counts import Counts
from spamfilter.history.summary import TRIAL_CAVEAT, Totals, timeline, trial_of
from spamfilter.ledger.trainer import current_model
from spamfilter.scan.health import MailFlow, read_health

_FRESH_SECONDS = 60
_PATIENCE_SECONDS = 0.3


class Period(NamedTuple):
    steps: int
    step_hours: int
    time_format: str


class _Checkup:
    """Runs `doctor` in a thread, since a page cannot wait for a dead resolver or a large site."""

    def __init__(self) -> None:
        self.diagnoses: list[Diagnosis] = []  # empty until the first run has ended
        self.time = 0.0
        self._state: object = None
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def start(self, config: Config) -> None:
        with self._lock:
            if not self.is_running:
                self._thread = threading.Thread(target=self._run, args=(config,), daemon=True)
                self._thread.start()

    def refresh(self, config: Config, status: Status | None, flow: MailFlow | None) -> None:
        """Runs again if the diagnoses are old, or may contradict the status shown beside them."""
        shown = status and (status.missing, status.fault, status.unreadable, status.stopped)
        state = shown, flow and (diagnose_flow(flow).level, flow.refused_reload)
        if flow and flow.refused_reload and state != self._state:
            self.diagnoses = []  # they would say that all is well
        if not self.is_running and (
            state != self._state or time.time() > self.time + _FRESH_SECONDS
        ):
            self._state = state
            self.start(config)

    def wait(self, deadline: float) -> None:
        if self._thread:
            self._thread.join(max(deadline - time.monotonic(), 0))

    def _run(self, config: Config) -> None:
        try:
            self.diagnoses = [each for each in examine(config) if each.subject != SUBJECT]
        except (Problem, OSError) as error:
            self.diagnoses = [Diagnosis("failed", "doctor", f"{error}: run spamfilter doctor")]
        self.time = time.time()


PERIODS = {
    "day": Period(24, 1, "%H:%M"),
    "week": Period(28, 6, "%a %H:%M"),
    "month": Period(30, 24, "%d %b"),
}

pages = Blueprint("overview", __name__)
_checkup = _Checkup()


@pages.get("/")
def overview() -> str:
    period = text("period") if text("period") in PERIODS else "day"
    deadline = time.monotonic() + _PATIENCE_SECONDS  # a page that is slow anyway waits no longer
    shown: dict[str, Any] = {}
    with suppress(Problem):  # the checkup says what is wrong
        shown = _figures(PERIODS[period])
    flow = read_health(config()).mail  # read anew for each page, unlike the checkup
    mail = diagnose_flow(flow) if flow else None
    _checkup.refresh(config(), shown.get("status"), flow)
    _checkup.wait(deadline)
    shown |= {"checkup": _checkup, "mail": mail, "is_flowing": flow and is_flowing(flow)}
    return render_template("overview.html", periods=PERIODS, period=period, **shown)


@pages.post("/check")
def check_again() -> Response:
    _checkup.start(config())
    return redirect("/", 303)


def _figures(period: Period) -> dict[str, Any]:
    now, step = time.time(), period.step_hours
    zone = time.localtime().tm_gmtoff // 3600  # so that days begin at midnight here
    last = (int(now // 3600) + zone) // step * step - zone
    hours = range(last - (period.steps - 1) * step, last + 1, step)
    counts = Counts(ledger(), hours.start * 3600, now, organisation())
    volume, corrections, status = counts.volume(), counts.corrections(), read_status(config())
    totals, model = Totals.of(volume, corrections), current_model(config()).model
    return {
        "status": status,
        "totals": totals,
        "searches": SEARCHES,
        "since": exact_time(hours.start * 3600),
        "charts": charts(totals, timeline(volume, corrections, hours)),
        "checks": check_states(config(), model, counts.tests(), corrections),
        "times": [time.strftime(period.time_format, time.localtime(h * 3600)) for h in hours],
        "trial": trial_of(counts, volume),
        "caveat": TRIAL_CAVEAT,
    }
