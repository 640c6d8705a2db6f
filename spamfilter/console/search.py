"""The search of the history."""

from flask import Blueprint, render_template, request

from spamfilter.admin.nothing_found import nothing_found
from spamfilter.admin.wording import stored_name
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
from spamfilter.history.search import Query, without_tags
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

# These come from the figures of the overview.
_NARROWINGS = {
    "action": "Only mail that was {}",
    "warned": "Only mail with a warning",
    "test": "Only mail with the test {}",
    "corrected": "Only mail whose verdict somebody corrected",
}

pages = Blueprint("search", __name__)


@pages.get("/messages")
def search() -> tuple[str, int]:
    filters = {name: text(name) for name in (*_FILTERS, *_NARROWINGS) if text(name)}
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
        narrowings=_NARROWINGS,
        fault=fault,
    )
    return page, 400 if fault else 200


def _query() -> Query:
    like = number("like")
    return Query(
        recipient=text("to"),
        sender=text("from"),
        subject=without_tags(text("subject"), config()),
        id=text("id"),
        verdict=stored_name(text("verdict").lower()),
        since=moment("since"),
        until=moment("until"),
        disagreed="disagreed" in request.args,
        like=None if like is None else entry(ledger(), like).row.fingerprint,
        before=number("before"),
        organisation=organisation(),
        action=text("action"),
        warned=bool(text("warned")),
        test=text("test"),
        corrected=text("corrected"),
    )
