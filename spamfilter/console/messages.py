"""The page of one message."""

from collections.abc import Sequence

from flask import Blueprint, abort, render_template
from werkzeug import Response

from spamfilter.admin.prediction import prediction_of_row, wait_until_learned
from spamfilter.admin.sender_rules import remedy_by_settings, suggest_allow
from spamfilter.admin.sentences import outcomes, parts_of, stories
from spamfilter.admin.teaching import has_text, retrieve, teach
from spamfilter.console.answers import answer, once, told
from spamfilter.console.request_state import ROW_PATH, config, label, ledger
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
        remedy=remedy_by_settings(config(), row),
        can_allow=suggest_allow(config(), row).rule is not None,
        has_text=has_text(config(), ledger(), row.message),
        prediction=prediction_of_row(config(), ledger(), row_id) if told() else None,
    )


@pages.post(ROW_PATH)
@once
def teach_message(row_id: int) -> Response:
    chosen, report = label(), retrieve(config(), ledger(), entry(ledger(), row_id).row.message)
    if not report:
        gone = "Nothing was taught: the message was not found in its mailbox."
        abort(410, f"{gone} Ask for a copy, and use Try a message.")
    done = teach(ledger(), report, chosen)
    wait_until_learned(config(), ledger())
    return answer(done, ".message", row_id=row_id)
