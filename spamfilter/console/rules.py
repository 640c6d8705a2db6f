"""The rules and the stopped logins. A rule is added only after its preview was shown."""

import hashlib
import time
from typing import Any, get_args

import msgspec
from flask import Blueprint, abort, g, render_template, request
from werkzeug import Response

from spamfilter.admin import rules as admin
from spamfilter.admin.sender_rules import suggest_allow, suggest_block
from spamfilter.admin.times import parse_deadline, short_time
from spamfilter.config.reference import tables
from spamfilter.config.rules import CONDITIONS, Rule, Then
from spamfilter.console.answers import answer, once
from spamfilter.console.long_lists import READING_SECONDS, part_of
from spamfilter.console.request_state import PAGE_ROWS, config, ledger, number, text
from spamfilter.errors import InputProblem
from spamfilter.history.entries import entry, with_reports
from spamfilter.history.rule_preview import try_rule
from spamfilter.history.table import History
from spamfilter.ledger.rules import ENDED_DAYS

LONG_PREVIEW_SECONDS = 40  # on request; reverse proxies commonly give up after 60
_FIELDS = ("name", *CONDITIONS, "unless", "then", "amount", "until", "edit")
_AMOUNTS = ("points", "spam_score")  # the form offers them as choices of `then`
_HINTS = {key: hint for key, *_, hint in tables(Rule)[0].settings if key in CONDITIONS}
_HINTS["unless"] = "An exception, such as from=example.org."
_SPREADS = "That holds on every host within five seconds."
_SUGGESTIONS = {"allow": suggest_allow, "block": suggest_block}
Form = dict[str, str]
Page = tuple[str, int]

pages = Blueprint("rules", __name__)


@pages.get("/rules")
def rules(fault: str = "") -> str:
    listed, ended = admin.list_rules(config(), ledger()), admin.ended_rules(ledger())
    return render_template(
        "rules.html",
        logins=[each for each in listed if each.is_stopped_login],
        rules=part_of([each for each in listed if not each.is_stopped_login], "/rules"),
        ended=ended[:PAGE_ROWS],
        removed=any(each.rule.name == text("removed") for each in ended),
        days=ENDED_DAYS,
        in_words=admin.in_words,
        fault=fault,
    )


def rules_in_words() -> dict[str, str]:
    """By name, for other pages."""
    if "rules" not in g:
        listed = (*admin.ended_rules(ledger()), *admin.list_rules(config(), ledger()))
        g.rules = {each.rule.name: admin.in_words(each.rule) for each in listed}
    return dict(g.rules)


@pages.post("/rules/remove")
def remove() -> Response | Page:
    name = text("name")
    if any(each.rule.name == name for each in admin.list_rules(config(), ledger())):
        try:
            admin.remove_rule(config(), ledger(), name)
        except InputProblem as problem:
            return rules(f"Nothing was removed: {problem}."), 409
    done = f"Unlocked {text('login')}." if text("login") else f"Removed {name}."
    return answer(f"{done} {_SPREADS}", ".rules", removed=name)


@pages.post("/rules/restore")
def restore() -> Response | Page:
    if not (rule := _added(text("name"))) or rule.ends <= time.time():
        return rules("That rule is no longer kept, or its time has run out."), 409
    admin.change_rule(config(), ledger(), rule)
    return answer(f"{rule.name} is in force again. {_SPREADS}", ".rules")


@pages.get("/rules/new")
def new() -> Page:
    if (row_id := number("message")) is not None:
        return _from_message(row_id)
    if "then" in request.args:
        return _tried(_form())
    if not text("edit"):
        return _page({"then": "junk"})
    if not (rule := _added(text("edit"))):
        abort(404)
    return _page(_form_of(rule) | {"edit": rule.name})


@pages.post("/rules/new")
@once
def add() -> Response | Page:
    form = _form()
    if text("tried") != _digest(form):
        return _tried(form, is_changed=True)
    try:
        rule = _rule(form)
        if "edit" in form and _added(rule.name):
            admin.change_rule(config(), ledger(), rule)
        elif not _is_in_force(rule):  # as it is after a second click
            admin.add_rule(config(), ledger(), rule)
    except InputProblem as problem:
        return _refused(form, problem)
    return answer(f"{'Changed' if 'edit' in form else 'Added'} {rule.name}. {_SPREADS}", ".rules")


def _added(name: str) -> Rule | None:
    """In force or ended. The rules of the config cannot be changed here."""
    listed = (*admin.list_rules(config(), ledger()), *admin.ended_rules(ledger()))
    return next((e.rule for e in listed if e.rule.name == name and e.origin == "added"), None)


def _is_in_force(rule: Rule) -> bool:
    return any(admin.is_same(each.rule, rule) for each in admin.list_rules(config(), ledger()))


def _from_message(row_id: int) -> Page:
    if text("kind") not in _SUGGESTIONS:
        abort(400, "The address must say kind=allow or kind=block. Start again from the message.")
    row = entry(ledger(), row_id).row
    rule, why = _SUGGESTIONS[text("kind")](config(), row)
    source = {"id": row_id, "row": row, "why": why, "is_safe": rule is not None}
    if rule is None:
        return _page({"then": "junk" if text("kind") == "block" else "deliver"}, source=source)
    return _tried(_form_of(admin.with_free_name(rule, config(), ledger())), source=source)


def _tried(form: Form, **context: object) -> Page:
    try:
        rule = _rule(form)
        rule = rule if "name" in form else admin.with_free_name(rule, config(), ledger())
        if not (is_in_force := _is_in_force(rule)) and "edit" not in form:
            admin.refuse_taken_name(config(), ledger(), rule.name)
    except InputProblem as problem:
        return _refused(form, problem, source=context.get("source"))
    form = form | {"name": rule.name}  # so that a form which is sent twice adds one rule
    seconds = LONG_PREVIEW_SECONDS if text("longer") else READING_SECONDS
    preview = try_rule(rule, config(), ledger(), seconds)
    kept, matched = (
        History(ledger()).rows(ids[:PAGE_ROWS]) for ids in (preview.kept_rows, preview.rows)
    )
    return _page(
        form,
        rule=rule,
        in_words=admin.in_words(rule),
        is_in_force=is_in_force and "edit" not in form,
        cautions=list(admin.cautions(rule, config())),
        preview=preview,
        sentences=admin.preview_sentences(preview),
        kept=list(with_reports(ledger(), kept.items())),
        matched=list(with_reports(ledger(), matched.items())),
        digest=_digest(form),
        longer_seconds=LONG_PREVIEW_SECONDS if seconds < LONG_PREVIEW_SECONDS else None,
        **context,
    )


def _refused(form: Form, problem: InputProblem, **context: object) -> Page:
    why = str(problem).removeprefix(admin.REFUSED)
    field, _, rest = why.partition(": ")
    field = (
        "amount" if field in _AMOUNTS else "name" if why.startswith("there is a rule") else field
    )
    wrong = {field: rest or why} if field in _FIELDS else {}
    return _page(form, fault=f"This rule cannot be saved: {why}.", wrong=wrong, **context)[0], 400


def _page(form: Form, **context: object) -> Page:
    context = {"wrong": {}, "choices": (*get_args(Then), *_AMOUNTS)} | context
    return render_template("new_rule.html", form=form, hints=_HINTS, **context), 200


def _form_of(rule: Rule) -> Form:
    form = {key: "\n".join(entries) for key, entries in rule.conditions.items()}
    if exception := rule.exception(0):
        pairs = exception.conditions.items()
        form["unless"] = "\n".join(f"{key}={each}" for key, entries in pairs for each in entries)
    if rule.until and rule.ends > time.time():
        form["until"] = short_time(rule.ends)
    for key in (key for key in _AMOUNTS if getattr(rule, key) is not None):
        form |= {"then": key, "amount": f"{getattr(rule, key):g}"}
    return {"name": rule.name, "then": rule.then or ""} | form


def _form() -> Form:
    return {name: text(name).replace("\r", "") for name in _FIELDS if text(name)}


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
            raise InputProblem(f"amount: {form['then']} needs a number") from None
    elif "amount" in form:
        raise InputProblem(
            "amount: it goes only with points or spam_score; choose one, or clear it"
        )
    if "until" in form:
        table["until"] = parse_deadline(form["until"])
        if not table["until"]:
            raise InputProblem(
                "until: expected an age (36h, 2d), or a time to come (monday 8:00, 2030-01-07)"
            )
    return admin.new_rule(config(), table)
