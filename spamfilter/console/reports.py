"""Who taught what, and undo."""

import math
import time
from collections import Counter

from flask import Blueprint, abort, render_template
from werkzeug import Response

from spamfilter.admin.reports import (
    NEWEST,
    TEACHERS_DAYS,
    ReportQuery,
    Teacher,
    Undo,
    find_reports,
    heading,
    numbered_reports,
    plan_undo,
    teachers,
)
from spamfilter.admin.wording import counted
from spamfilter.classifier.reports import CLASSES, fold_user
from spamfilter.console.answers import answer, once
from spamfilter.console.long_lists import READING_SECONDS, part_of
from spamfilter.console.request_state import PAGE_ROWS, config, ledger, moment, number, text
from spamfilter.history.table import History

_FILTERS = ("user", "subject", "from", "label")

pages = Blueprint("reports", __name__)


@pages.get("/reports")
def reports() -> str:
    user, before = fold_user(text("user")) or None, number("before")
    query = ReportQuery(user, text("subject"), text("from"), text("label"), before=before or NEWEST)
    found, stopped_at = find_reports(ledger(), query, PAGE_ROWS + 1, READING_SECONDS)
    history = History(ledger())
    return render_template(
        "reports.html",
        user=user,
        is_search=query.is_search,
        filters={name: text(name) for name in _FILTERS if text(name)},
        labels=(*CLASSES, *config().categories),
        reports=[
            (seq, report, heading(report), history.ids_of(report.message)[-1:])
            for seq, report in found[:PAGE_ROWS]
        ],
        has_more=len(found) > PAGE_ROWS,
        stopped_at=stopped_at,
        stopped_time=stopped_at and ledger().time_of(stopped_at),
        teachers=[] if before or query.is_search else _teachers(user),
        days=TEACHERS_DAYS,
    )


@pages.get("/reports/users")
def users() -> str:
    part = part_of(_teachers(), "/reports/users")
    return render_template("users.html", users=part, days=TEACHERS_DAYS)


def _teachers(user: str | None = None) -> list[Teacher]:
    everyone = teachers(config(), ledger(), time.time() - TEACHERS_DAYS * 86400)
    return [teacher for teacher in everyone if user in (None, teacher.user)]


@pages.get("/reports/undo")
def preview() -> str:
    user, undo = fold_user(text("user")), _planned()
    times = [entry.time for entry in undo.erased]
    if not times:
        return render_template("undo.html", user=user, undo=undo)
    # A restore can give a number to another report, so the times are bounded too.
    bounds = {"user": user, "first": undo.erased[0].seq, "last": undo.erased[-1].seq}
    bounds |= {"time": min(times), "latest": max(times)}
    part = part_of([entry.seq for entry in reversed(undo.erased)], "/reports/undo", **bounds)
    return render_template(
        "undo.html",
        user=user,
        undo=undo,
        bounds=bounds,
        labels=Counter(entry.label for entry in undo.erased).most_common(),
        part=part,
        reports=[(r, heading(r)) for _, r in numbered_reports(ledger(), list(part.rows))],
    )


@pages.post("/reports/undo")
@once
def undo() -> Response:
    """The form has the bounds of the preview, so no report is erased that was not in it."""
    if number("first") is None or number("last") is None:
        abort(400, "An undo begins with its preview. Start again from Reports.")
    if not (count := ledger().erase(_planned().erased)):
        return answer("Those reports have been erased already.", ".reports")
    done = f"Undone: {counted(count, 'report')} erased."
    return answer(f"{done} The model is being rebuilt, while mail flows.", ".reports")


def _planned() -> Undo:
    user, first, last = fold_user(text("user")), number("first"), number("last")
    if not user and (first is None or first != last):
        abort(400, "Name a user. Reports for everyone are undone one at a time.")
    try:
        since = float(text("time") or 0) or moment("since") or 0.0
        latest = float(text("latest") or math.inf)
    except ValueError as error:
        abort(400, f"{error} Go back and correct it.")
    return plan_undo(ledger(), user, since, first or 0, NEWEST if last is None else last, latest)
