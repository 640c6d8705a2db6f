"""`rules list`, `rules add` and `rules remove`."""

import json
from datetime import datetime
from typing import Any, get_args

import click
import msgspec

from spamfilter.admin.rules import (
    ListedRule,
    add_rule,
    cautions,
    ended_rules,
    exception_from,
    in_words,
    list_rules,
    new_rule,
    preview_sentences,
    refuse_taken_name,
    remove_rule,
    with_free_name,
)
from spamfilter.admin.times import age_of, exact_time, parse_deadline, short_time
from spamfilter.cli.common import command, command_group, complain, json_option, with_state
from spamfilter.cli.display import cell, print_table
from spamfilter.config import Config
from spamfilter.config.reference import tables
from spamfilter.config.rules import CONDITIONS, Rule, Then
from spamfilter.errors import InputProblem
from spamfilter.history.entries import IS_OFF
from spamfilter.history.rule_preview import try_rule
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger

_ROWS_SHOWN = 10


@command("rules list", "--json")
@click.option("--ended", is_flag=True, help="Those that ran out or were removed lately.")
@json_option
def _list(ended: bool, as_json: bool, **flags: Any) -> None:
    """Show all rules in the order in which they are tried, with their hits."""
    config = with_state(flags)
    with Ledger.open(config) as ledger:
        rules = ended_rules(ledger) if ended else list_rules(config, ledger)
    if as_json:
        for listed in rules:
            last = exact_time(listed.hits.last) if listed.hits.messages else None
            facts = {"origin": listed.origin, "hits": listed.hits.messages, "last_matched": last}
            print(json.dumps(msgspec.to_builtins(listed.rule) | facts))
    elif rules:
        heads = ("name", "origin", "what it does", "until", "hits", "last matched")
        print_table(heads, map(_cells, rules), "    #")
    else:
        complain("there are no rules")


def _cells(listed: ListedRule) -> list[object]:
    rule, origin, hits, _ = listed
    return [rule.name, origin, in_words(rule), listed.until, hits.messages, listed.last_matched]


@command("rules add", '--subject "your parcel" --then junk --for 2d --try')
@click.option("--name", metavar="NAME", help="By default it says what the rule does.")
@click.option(
    "--unless", multiple=True, metavar="KEY=TEXT", help="An exception, such as from=example.org."
)
@click.option("--then", type=click.Choice(get_args(Then)), help="By default junk.")
@click.option("--points", type=float, help="In place of --then: add to the score.")
@click.option("--spam-score", type=float, help="In place of --then: another threshold.")
@click.option("--for", "span", metavar="AGE", help="End after this time, such as 36h or 2d.")
@click.option("--until", metavar="TIME", help="End at this time, such as 'monday 8:00'.")
@click.option("--try", "is_preview", is_flag=True, help="Only say what it would have done.")
@json_option
def _add(
    span: str | None, until: str | None, is_preview: bool, as_json: bool, **flags: Any
) -> None:
    """Add a rule, which works on every host within five seconds.

    All conditions must match. Repeat a flag to match any of its values. * stands for any text.
    A value may also be regex:PATTERN or file:PATH.
    """
    config = with_state(flags, may_create=not is_preview)
    keys = ("name", *CONDITIONS, "then", "points", "spam_score")
    table = {key: flags[key] for key in keys if flags[key] not in (None, ())}
    if table.keys().isdisjoint(("points", "spam_score")):
        table.setdefault("then", "junk")
    table |= {"until": _end(span, until), "unless": exception_from(flags["unless"]) or None}
    rule = new_rule(config, table)
    with Ledger.open(config) as ledger:
        rule = rule if "name" in table else with_free_name(rule, config, ledger)
        if is_preview:
            return _try(rule, config, ledger, as_json)
        add_rule(config, ledger, rule)
    for caution in cautions(rule, config):
        complain(caution)
    ending = f", until {short_time(rule.ends)}" if rule.until else ""
    print(json.dumps(msgspec.to_builtins(rule)) if as_json else f"added {rule.name}{ending}")
    return None


_add.params[:0] = [
    click.Option([f"--{key.replace('_', '-')}"], multiple=True, metavar="TEXT", help=description)
    for key, *_, description in tables(Rule)[0].settings
    if key in CONDITIONS
]


def _end(span: str | None, until: str | None) -> datetime | None:
    if span is None and until is None:
        return None
    if span is not None and until is not None:
        raise click.UsageError("give either --for or --until")
    text = span or until or ""
    if (end := parse_deadline(text)) and (age_of(text) is None) == (span is None):
        return end
    if span is not None:
        raise click.UsageError("--for takes an age, such as 36h or 2d")
    raise click.UsageError("--until takes a time to come, such as 'monday 8:00' or 2030-01-07")


def _try(rule: Rule, config: Config, ledger: Ledger, as_json: bool) -> None:
    refuse_taken_name(config, ledger, rule.name)
    preview = try_rule(rule, config, ledger)
    if not preview.searched and not config.history.days:
        raise InputProblem(IS_OFF)
    if as_json:
        return print(json.dumps(msgspec.to_builtins(preview)))
    print(*preview_sentences(preview), *cautions(rule, config), "Nothing was added.", sep="\n")
    for title, ids in (("kept", preview.kept_rows), ("matched", preview.rows)):
        if rows := History(ledger).rows(ids[:_ROWS_SHOWN]):
            print()
            cells = [
                (id, short_time(r.time), *(cell(t) for t in (r.address, r.subject)))
                for id, r in rows.items()
            ]
            print_table((title, "time", "from", "subject"), cells, "#")
    return None


@command("rules remove", "parcel-scam")
@click.argument("name")
def _remove(name: str, **flags: Any) -> None:
    """Remove a rule that was added. For a stopped account, see unlock."""
    config = with_state(flags)
    with Ledger.open(config) as ledger:
        remove_rule(config, ledger, name)
    print(f"removed {name}")


rules_command = command_group(
    "rules", "List, add and remove the postmaster's rules.", _add, _list, _remove
)
