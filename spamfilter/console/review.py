"""The page that asks for the labels which teach most."""

from flask import Blueprint, make_response, redirect, render_template, url_for
from werkzeug import Response

from spamfilter.admin.prediction import wait_until_learned
from spamfilter.admin.wording import LABEL_WORDS
from spamfilter.console import answers
from spamfilter.console.guard import WITH_OUR_SCRIPT
from spamfilter.console.request_state import (
    ROW_PATH,
    config,
    label,
    ledger,
    number,
    organisation,
    text,
)
from spamfilter.history.review import SKIP, answer, take_back, to_review
from spamfilter.history.table import History
from spamfilter.ledger.trainer import current_model

_SHOWN = 10

pages = Blueprint("review", __name__)


@pages.get("/review")
def review() -> Response:
    classifier, last = current_model(config()).model.classifier, number("last")
    page = render_template(
        "review.html",
        entries=to_review(ledger(), classifier, _SHOWN, organisation()),
        missing=classifier.missing,
        answered=History(ledger()).rows([last] if last and answers.told() else []),
    )
    return make_response(page, WITH_OUR_SCRIPT)


@pages.post(f"{ROW_PATH}/review")
def answer_for(row_id: int) -> Response:
    answer(config(), ledger(), row_id, given := SKIP if text("label") == SKIP else label())
    wait_until_learned(config(), ledger())
    words = "Skipped" if given == SKIP else f"Taught as {LABEL_WORDS[given]}"
    return answers.answer(words, ".review", last=row_id, organisation=text("organisation") or None)


@pages.post(f"{ROW_PATH}/review/undo")
def undo(row_id: int) -> Response:
    take_back(ledger(), row_id)
    wait_until_learned(config(), ledger())
    return redirect(url_for(".review", organisation=text("organisation") or None), 303)
