"""The search of the history, and the page of one message."""

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from spamfilter.admin.sentences import parts_of, sentences
from spamfilter.admin.training import has_text, retrieve, teach
from spamfilter.console.request_state import PAGE_ROWS, config, label, ledger, moment, number, text
from spamfilter.history.entries import entry, find
from spamfilter.history.summary import VERDICTS
from spamfilter.history.table import Query

_FILTERS = ("to", "from", "subject", "id", "since", "until", "verdict", "disagreed", "like")
_NEAR_COPIES_SHOWN = 10
_ROW = "/messages/<int(max=999999999999999):row_id>"

pages = Blueprint("messages", __name__)


@pages.get("/messages")
def search() -> tuple[str, int]:
    filters = {name: text(name) for name in _FILTERS if text(name)}
    entries, fault = [], ""
    try:
        query = _query()
    except ValueError as error:
        fault = str(error)
    else:
        entries = list(find(ledger(), query, PAGE_ROWS + 1))
    page = render_template(
        "messages.html",
        entries=entries[:PAGE_ROWS],
        has_more=len(entries) > PAGE_ROWS,
        filters=filters,
        verdicts=VERDICTS,
        fault=fault,
    )
    return page, 400 if fault else 200


@pages.get(_ROW)
def message(row_id: int) -> str:
    recorded = entry(ledger(), row_id)
    row, copies = recorded.row, []
    if row.fingerprint.whole:
        alike = find(ledger(), Query(like=row.fingerprint), _NEAR_COPIES_SHOWN + 2)
        copies = [other for other in alike if other.id != row_id]
    return render_template(
        "message.html",
        entry=recorded,
        row=row,
        sentences=sentences(row, ledger()),
        parts=parts_of(row),
        copies=copies[:_NEAR_COPIES_SHOWN],
        has_more_copies=len(copies) > _NEAR_COPIES_SHOWN,
        has_text=has_text(config(), ledger(), row.message),
    )


@pages.post(_ROW)
def teach_message(row_id: int) -> Response:
    chosen, held = label(), retrieve(config(), ledger(), entry(ledger(), row_id).row.message)
    done = teach(ledger(), held, chosen) if held else "gone"
    return redirect(url_for(".message", row_id=row_id, done=done), 303)


def _query() -> Query:
    like = number("like")
    return Query(
        recipient=text("to"),
        sender=text("from"),
        subject=text("subject"),
        id=text("id"),
        verdict=text("verdict").lower(),
        since=moment("since"),
        until=moment("until"),
        disagreed="disagreed" in request.args,
        like=None if like is None else entry(ledger(), like).row.fingerprint,
        before=number("before"),
    )
