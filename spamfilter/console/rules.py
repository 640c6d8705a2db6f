"""The rules and the stopped logins. A rule is added only after its trial was shown."""

import hashlib
from typing import Any, get_args

import msgspec
from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from spamfilter.admin import rules as admin
from spamfilter.admin.sender_rules import suggest_allow, suggest_block
from spamfilter.admin.times import parse_deadline
from spamfilter.config.reference import tables
from spamfilter.config.rules import CONDITIONS, Rule, Then
from spamfilter.console.long_lists import READING_SECONDS, part_of
from spamfilter.console.request_state import PAGE_ROWS, config, ledger, number, text
from spamfilter.errors import InputProblem
from spamfilter.history.entries import entry, with_reports
from spamfilter.history.rule_trial import try_rule
from spamfilter.history.table import History

LONG_TRIAL_SECONDS = 40  # on request; reverse proxies commonly give up after 60
_FIELDS = ("name", *CONDITIONS, "unless", "then", "amount", "until")
_AMOUNTS = ("points", "spam_score")  # the form offers them as choices of `then`
_HINTS = {key: hint for key, *_, hint in tables(Rule)[0].settings if key in CONDITIONS}
_HINTS["unless"] = "An exception, such as from=example.org."
_SUGGESTIONS = {"allow": suggest_allow, "block": suggest_block}
Form = dict[str, str]
Page = tuple[str, int]

pages = Blueprint("rules", __name__)


@pages.get("/rules")
def rules(fault: str = "") -> str:
    listed = admin.list_rules(config(), ledger())
    return render_template(
        "rules.html",
        names={each.rule.name for each in listed},
        logins=[each for each in listed if each.is_stopped_login],
        rules=part_of([each for each in listed if not each.is_stopped_login], "/rules"),
        in_words=admin.conditions_in_words,
        fault=fault,
    )


@pages.post("/rules/remove")
def remove() -> Response | Page:
    try:
        admin.remove_rule(config(), ledger(), text("name"))
    except InputProblem as problem:
        return rules(f"Nothing was removed: {problem}."), 409
    return redirect(url_for(".rules", removed=text("name")), 303)


@pages.get("/rules/new")
def new() -> Page:
    if (row_id := number("message")) is not None:
        return _from_message(row_id)
    return _tried(_form()) if "then" in request.args else _page({"then": "junk"})


@pages.post("/rules/new")
def add() -> Response | Page:
    form = _form()
    if text("tried") != _digest(form):
        return _tried(form, is_changed=True)
    try:
        admin.add_rule(config(), ledger(), rule := _rule(form))
    except InputProblem as problem:
        return _refused(form, problem)
    return redirect(url_for(".rules", added=rule.name), 303)


def _from_message(row_id: int) -> Page:
    if text("kind") not in _SUGGESTIONS:
        abort(400, "The address must say kind=allow or kind=block. Start again from the message.")
    row = entry(ledger(), row_id).row
    rule, why = _SUGGESTIONS[text("kind")](config(), row)
    source = {"id": row_id, "row": row, "why": why, "is_safe": rule is not None}
    if rule is None:
        return _page({"then": "junk" if text("kind") == "block" else "deliver"}, source=source)
    return _tried(msgspec.to_builtins(rule), source=source)


def _tried(form: Form, **context: object) -> Page:
    try:
        rule = _rule(form)
        admin.refuse_taken_name(config(), ledger(), rule.name)
    except InputProblem as problem:
        return _refused(form, problem, source=context.get("source"))
    form = form | {"name": rule.name}  # so that a form which is sent twice adds one rule
    seconds = LONG_TRIAL_SECONDS if text("longer") else READING_SECONDS
    trial = try_rule(rule, config(), ledger(), seconds)
    kept = History(ledger()).rows(trial.kept_rows[:PAGE_ROWS])
    return _page(
        form,
        rule=rule,
        conditions=admin.conditions_in_words(rule),
        cautions=list(admin.cautions(rule, config())),
        trial=trial,
        sentences=admin.trial_sentences(trial),
        kept=list(with_reports(ledger(), kept.items())),
        digest=_digest(form),
        longer_seconds=LONG_TRIAL_SECONDS if seconds < LONG_TRIAL_SECONDS else None,
        **context,
    )


def _refused(form: Form, problem: InputProblem, **context: object) -> Page:
    why = str(problem).removeprefix(admin.REFUSED)
    return _page(form, fault=f"Nothing was added: {why}.", **context)[0], 400


def _page(form: Form, **context: object) -> Page:
    choices = (*get_args(Then), *_AMOUNTS)
    page = render_template("new_rule.html", form=form, hints=_HINTS, choices=choices, **context)
    return page, 200


def _form() -> Form:
    return {name: text(name) for name in _FIELDS if text(name)}


def _digest(form: Form) -> str:
    return hashlib.sha256(msgspec.json.encode(form, order="sorted")).hexdigest()[:16]


def _rule(form: Form) -> Rule:
    table: dict[str, Any] = {key: form[key] for key in ("name", "then") if key in form}
    for key in form.keys() & CONDITIONS:
        table[key] = [line.strip() for line in form[key].split("\n") if line.strip()]
    if "unless" in form:
        table["unless"] = admin.exception_from(filter(str.strip, form["unless"].split("\n")))
    if form.get("then") in _AMOUNTS:
        try:
            table[table.pop("then")] = float(form.get("amount", ""))
        except ValueError:
            raise InputProblem(f"{form['then']} needs a number as its amount") from None
    elif "amount" in form:
        raise InputProblem("an amount goes only with points or spam_score; choose one, or clear it")
    if "until" in form:
        table["until"] = parse_deadline(form["until"])
        if not table["until"]:
            raise InputProblem(
                "until takes an age (36h, 2d), or a time to come (monday 8:00, 2030-01-07)"
            )
    return admin.new_rule(config(), table)
