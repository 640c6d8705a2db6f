"""The page of held mail. Only root can read Postfix's queue, so it shows what the history says."""

from itertools import islice

from flask import Blueprint, render_template

from spamfilter.console.request_state import PAGE_ROWS, ledger, number
from spamfilter.history.held import still_held

pages = Blueprint("held", __name__)


@pages.get("/held")
def held() -> str:
    rows = list(islice(still_held(ledger(), number("before")), PAGE_ROWS + 1))
    return render_template("held.html", rows=rows[:PAGE_ROWS], has_more=len(rows) > PAGE_ROWS)
