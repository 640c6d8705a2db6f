"""The page of held mail, and the buttons that need root.

Only root can read Postfix's queue. Without the assistant, the page shows what the history says.
"""

from itertools import islice

import msgspec
from flask import Blueprint, abort, render_template
from werkzeug import Response

from spamfilter.admin.assistant import LISTED, Answer, Request, ask, is_assisted
from spamfilter.console.answers import answer, once
from spamfilter.console.campaign import ticked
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
@once
def assist() -> Response:
    wish = {"action": text("action"), "id": text("id"), "choice": ticked()}
    try:
        done, row_id = ask(config(), msgspec.convert(wish, Request)), number("campaign")
    except msgspec.ValidationError:
        abort(400, "Go back, and press one of the buttons.")
    if not done.is_done:
        abort(409, done.text)
    if row_id:
        return answer(done.text, "campaign.campaign_of", row_id=row_id)
    return answer(done.text, ".held")
