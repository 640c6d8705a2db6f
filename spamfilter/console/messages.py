"""The page of one message."""

from collections.abc import Sequence

from flask import Blueprint, redirect, render_template, url_for
from werkzeug import Response

from spamfilter.admin.outlook import outlook_of_row, wait_until_learned
from spamfilter.admin.sentences import outcomes, parts_of, stories
from spamfilter.admin.training import has_text, retrieve, teach
from spamfilter.console.request_state import config, label, ledger, text
from spamfilter.history.entries import HistoryEntry, entry

_ROW = "/messages/<int(max=999999999999999):row_id>"

pages = Blueprint("messages", __name__)


@pages.app_template_filter("outcomes")
def outcomes_now(entries: Sequence[HistoryEntry]) -> dict[int, list[str]]:
    return outcomes(entries, ledger())


@pages.get(_ROW)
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
        outlook=outlook_of_row(config(), ledger(), row_id) if text("done") else None,
    )


@pages.post(_ROW)
def teach_message(row_id: int) -> Response:
    chosen, held = label(), retrieve(config(), ledger(), entry(ledger(), row_id).row.message)
    done = teach(ledger(), held, chosen) if held else "gone"
    wait_until_learned(config(), ledger())
    return redirect(url_for(".message", row_id=row_id, done=done), 303)
