"""The page of one message."""

from collections.abc import Sequence

from flask import Blueprint, redirect, render_template, url_for
from werkzeug import Response

from spamfilter.admin.prediction import prediction_of_row, wait_until_learned
from spamfilter.admin.sentences import outcomes, parts_of, stories
from spamfilter.admin.teaching import has_text, retrieve, teach
from spamfilter.console.request_state import ROW_PATH, config, label, ledger, text
from spamfilter.history.entries import HistoryEntry, entry

pages = Blueprint("messages", __name__)


@pages.app_template_filter("outcomes")
def outcomes_now(entries: Sequence[HistoryEntry]) -> dict[int, list[str]]:
    return outcomes(entries, ledger())


@pages.get(ROW_PATH)
def message(row_id: int) -> str:
    recorded = entry(ledger(), row_id)
    row = recorded.row
    return render_template(
        "message.html",
        entry=recorded,
        row=row,
        stories=stories(recorded, ledger()),
        parts=parts_of(row),
        has_text=has_text(config(), ledger(), row.message),
        prediction=prediction_of_row(config(), ledger(), row_id) if text("done") else None,
    )


@pages.post(ROW_PATH)
def teach_message(row_id: int) -> Response:
    chosen, report = label(), retrieve(config(), ledger(), entry(ledger(), row_id).row.message)
    done = teach(ledger(), report, chosen) if report else "gone"
    wait_until_learned(config(), ledger())
    return redirect(url_for(".message", row_id=row_id, done=done), 303)
