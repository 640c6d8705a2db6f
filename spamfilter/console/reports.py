"""Who taught what, and undo."""

import time

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from spamfilter.admin.reports import TEACHERS_DAYS, Undo, heading, plan_undo, teachers
from spamfilter.classifier.reports import Report, fold_user
from spamfilter.console.request_state import PAGE_ROWS, config, ledger, moment, number, text
from spamfilter.history.table import History

pages = Blueprint("reports", __name__)


@pages.get("/reports")
def reports() -> str:
    user, before = fold_user(text("user")) or None, number("before")
    recent = ledger().recent(PAGE_ROWS + 1, user, before=before or 1 << 62)
    history, since = History(ledger()), time.time() - TEACHERS_DAYS * 86400
    everyone = [] if before else teachers(config(), ledger(), since)
    return render_template(
        "reports.html",
        user=user,
        reports=[
            (seq, report, heading(report), history.ids_of(report.message)[-1:])
            for seq, report in recent[:PAGE_ROWS]
        ],
        has_more=len(recent) > PAGE_ROWS,
        contrary=[t for t in everyone if t.is_contrary and user in (None, t.user)][:PAGE_ROWS],
        days=TEACHERS_DAYS,
    )


@pages.get("/reports/undo")
def preview() -> str:
    undo = _planned()
    newest = ledger().fetch([entry.seq for entry in undo.erased[: -PAGE_ROWS - 1 : -1]])
    return render_template(
        "undo.html",
        undo=undo,
        user=fold_user(text("user")),
        reports=[(report, heading(report)) for report in newest if isinstance(report, Report)],
    )


@pages.post("/reports/undo")
def undo() -> Response:
    """The form names the first and the last report of the preview, so no later one is erased."""
    if number("first") is None or number("last") is None:
        abort(400, "An undo begins with its preview. Start again from Reports.")
    ledger().erase(_planned().erased)
    return redirect(url_for(".reports", done="undone"), 303)


def _planned() -> Undo:
    user, first, last = fold_user(text("user")), number("first"), number("last")
    if not user and (first is None or first != last):
        abort(400, "Name a user. Reports for everyone are undone one at a time.")
    try:
        since = float(request.form.get("time", 0)) or moment("since") or 0.0
    except ValueError as error:
        abort(400, f"{error} Go back and correct it.")
    return plan_undo(ledger(), user, since, first or 0, 1 << 62 if last is None else last)
