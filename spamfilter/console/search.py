"""The search of the history."""

from flask import Blueprint, render_template, request

from spamfilter.admin.nothing_found import nothing_found
from spamfilter.console.request_state import (
    PAGE_ROWS,
    config,
    ledger,
    moment,
    number,
    organisation,
    text,
)
from spamfilter.history.entries import entry, find
from spamfilter.history.search import Query
from spamfilter.history.summary import VERDICTS

_FILTERS = (
    "to",
    "from",
    "subject",
    "id",
    "since",
    "until",
    "verdict",
    "disagreed",
    "like",
    "organisation",
)

pages = Blueprint("search", __name__)


@pages.get("/messages")
def search() -> tuple[str, int]:
    filters = {name: text(name) for name in _FILTERS if text(name)}
    entries, why_none, fault = [], [], ""
    try:
        query = _query()
    except ValueError as error:
        fault = str(error)
    else:
        entries = list(find(ledger(), query, PAGE_ROWS + 1))
        if not entries and query != Query():
            why_none = nothing_found(query, config(), ledger())
    page = render_template(
        "messages.html",
        entries=entries[:PAGE_ROWS],
        has_more=len(entries) > PAGE_ROWS,
        why_none=why_none,
        filters=filters,
        verdicts=VERDICTS,
        fault=fault,
    )
    return page, 400 if fault else 200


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
        organisation=organisation(),
    )
