"""What a page can reach: the config, the ledger, and its own arguments."""

import re

from flask import abort, current_app, g, request

from spamfilter.admin.site import organisation_named
from spamfilter.admin.times import parse_moment
from spamfilter.classifier.reports import CLASSES
from spamfilter.config import Config
from spamfilter.config.organisations import Organisation
from spamfilter.errors import InputProblem
from spamfilter.ledger.ledger import Ledger

PAGE_ROWS = 50
ROW_PATH = "/messages/<int(max=999999999999999):row_id>"


def config() -> Config:
    settings: Config = current_app.config["SPAMFILTER"]
    return settings


def ledger() -> Ledger:
    """Opened for this request, at its first use."""
    if "ledger" not in g:
        g.ledger = Ledger.open(config())
    opened: Ledger = g.ledger
    return opened


def close_ledger(error: BaseException | None) -> None:
    if opened := g.pop("ledger", None):
        opened.close()


def text(name: str) -> str:
    return request.values.get(name, "").replace("\0", "").strip()


def number(name: str) -> int | None:
    if text(name) and not re.fullmatch("[0-9]{1,15}", text(name)):
        abort(400, f"The address has no number as its {name}. Start again from the menu.")
    return int(text(name)) if text(name) else None


def numbers(name: str) -> tuple[int, ...]:
    given = request.values.getlist(name)
    return tuple(sorted({int(each) for each in given if re.fullmatch("[0-9]{1,15}", each)}))


def moment(name: str) -> float | None:
    """Raises `ValueError`, with a text for the page."""
    try:
        since = moment("since") if name == "until" else None
        return parse_moment(text(name), name == "until", since) if text(name) else None
    except ValueError as error:
        raise ValueError(f"{name.capitalize()} {error}") from None


def organisation() -> Organisation | None:
    try:
        return organisation_named(text("organisation"), config())
    except InputProblem as problem:
        abort(404, f"Nothing is shown: {problem}.")


def label() -> str:
    if text("label") not in CLASSES:
        abort(400, "Go back, and choose spam or good mail.")
    return text("label")
