"""The page of held mail, and the buttons that need root.

Only root can read Postfix's queue. Without the assistant, the page shows what the history says.
"""

import hmac
from itertools import islice
from typing import Any

import msgspec
from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from werkzeug import Response

from spamfilter.admin.assistant import LISTED, Answer, Request, ask, is_assisted
from spamfilter.console.request_state import PAGE_ROWS, config, ledger, number, text
from spamfilter.history.held import still_held
from spamfilter.history.table import History

pages = Blueprint("held", __name__)


@pages.get("/held")
def held() -> str:
    listing = ask(config(), Request("list")) if is_assisted(config()) else Answer(is_done=False)
    if listing.is_done:
        queue = [(each, History(ledger()).ids_of(each.message)[-1:]) for each in listing.held]
        return render_template("queue.html", queue=queue, most=LISTED)
    rows = list(islice(still_held(ledger(), number("before")), PAGE_ROWS + 1))
    has_more = len(rows) > PAGE_ROWS
    return render_template(
        "held.html", rows=rows[:PAGE_ROWS], has_more=has_more, fault=listing.text
    )


@pages.post("/assist")
def assist() -> Response:
    try:
        wish = msgspec.convert({"action": text("action"), "id": text("id")}, Request)
    except msgspec.ValidationError:
        abort(400, "Go back, and press one of the buttons.")
    answer, row_id = ask(config(), wish), number("campaign")
    if not answer.is_done:
        abort(409, answer.text)
    told: dict[str, Any] = {"told": answer.text, "by": _signed(answer.text)}
    page = (
        url_for("campaign.campaign_of", row_id=row_id, **told)
        if row_id
        else url_for(".held", **told)
    )
    return redirect(page, 303)


@pages.app_template_global()
def assistants_answer() -> str:
    """It is signed, or any link could put its own words on the page."""
    told, by = request.args.get("told", ""), request.args.get("by", "")
    return told if told and hmac.compare_digest(by.encode(), _signed(told).encode()) else ""


def _signed(words: str) -> str:
    return hmac.new(g.get("form_token", "").encode(), words.encode(), "sha256").hexdigest()[:16]
