"""`rules list`, `rules add` and `rules remove`."""

import json
import shlex
import time
from datetime import UTC, datetime
from typing import Any, get_args

import click
import msgspec

from spamfilter.admin.rules import ListedRule, add_rule, list_rules, new_rule, remove_rule
from spamfilter.admin.wording import brief, counted, exact_time, parse_moment, short_time
from spamfilter.cli.common import command, complain, json_option, with_state
from spamfilter.cli.display import print_table
from spamfilter.config import Config
from spamfilter.config.reference import tables
from spamfilter.config.rules import CONDITIONS, Rule, Then
from spamfilter.errors import InputProblem
from spamfilter.history.entries import IS_OFF
from spamfilter.history.rule_trial import RuleTrial, try_rule
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger

_CELL_CHARACTERS = 50
_ROWS_SHOWN = 10


@command("rules list", "--json")
@json_option
def _list(as_json: bool, **flags: Any) -> None:
    """Show all rules in the order in which they are tried, with their hits."""
    config = with_state(flags)
    with Ledger.open(config) as ledger:
        rules = list_rules(config, ledger)
    if as_json:
        for listed in rules:
            last = exact_time(listed.hits.last) if listed.hits.messages else None
            facts = {"origin": listed.origin, "hits": listed.hits.messages, "last_matched": last}
            print(json.dumps(msgspec.to_builtins(listed.rule) | facts))
    elif rules:
        heads = ("name", "origin", "if", "then", "until", "hits", "last matched")
        print_table(heads, map(_cells, rules), "     #")
    else:
        complain("there are no rules")


def _cells(listed: ListedRule) -> list[object]:
    rule, origin, hits = listed
    conditions = (
        f"{key} {' or '.join(map(shlex.quote, entries))}"
        for key, entries in rule.conditions.items()
    )
    until = short_time(rule.ends) + " (ended)" * (rule.ends < time.time()) if rule.until else ""
    last = short_time(hits.last) if hits.messages else "never"
    return [rule.name, origin, ", ".join(conditions), rule.effect, until, hits.messages, last]


@command("rules add", '--subject "your parcel" --then junk --for 2d --try')
@click.option("--name", metavar="NAME", help="By default one is made up.")
@click.option("--then", type=click.Choice(get_args(Then)), help="By default junk.")
@click.option("--points", type=float, help="In place of --then: add to the score.")
@click.option("--spam-score", type=float, help="In place of --then: another threshold.")
@click.option("--for", "span", metavar="AGE", help="End after this time, such as 36h or 2d.")
@click.option("--until", metavar="TIME", help="End at this time, such as 2030-01-07 08:00.")
@click.option("--try", "is_trial", is_flag=True, help="Only say what it would have done.")
@json_option
def _add(span: str | None, until: str | None, is_trial: bool, as_json: bool, **flags: Any) -> None:
    """Add a rule, which works on every host within five seconds.

    All conditions must match. Repeat a flag to match any of its values. * stands for any text.
    """
    config = with_state(flags)
    keys = ("name", *CONDITIONS, "then", "points", "spam_score")
    table = {key: flags[key] for key in keys if flags[key] not in (None, ())}
    if table.keys().isdisjoint(("points", "spam_score")):
        table.setdefault("then", "junk")
    rule = new_rule(config, table | {"until": _end(span, until)})
    with Ledger.open(config) as ledger:
        if is_trial:
            return _try(rule, config, ledger, as_json)
        add_rule(config, ledger, rule)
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
    try:
        if until is not None:
            end = datetime.fromisoformat(until).timestamp()
        elif span and span[-1].isalpha():  # as far ahead as that age lies back
            end = 2 * time.time() - parse_moment(span)
        else:
            end = 0
        if end > time.time():
            return datetime.fromtimestamp(end, UTC)
    except (ValueError, OverflowError):
        pass
    raise click.UsageError("--for takes an age (36h, 2d), and --until a time to come (2030-01-07)")


def _try(rule: Rule, config: Config, ledger: Ledger, as_json: bool) -> None:
    trial = try_rule(rule, config, ledger)
    if not trial.searched and not config.history.days:
        raise InputProblem(IS_OFF)
    if as_json:
        return print(json.dumps(msgspec.to_builtins(trial)))
    print(*_sentences(trial), sep="\n")
    if kept := History(ledger).rows(trial.kept_rows[:_ROWS_SHOWN]):
        print()
        cells = [
            (id, short_time(r.time), *(brief(t, _CELL_CHARACTERS) for t in (r.address, r.subject)))
            for id, r in kept.items()
        ]
        print_table(("kept", "time", "from", "subject"), cells, "#")
    return None


def _sentences(trial: RuleTrial) -> list[str]:
    at_most = "at most " * bool(trial.unanswered)
    sentences = [
        f"The rule would have matched {at_most}{counted(trial.messages, 'message')} "
        f"of {trial.searched:,} in the history, and changed the outcome of {trial.changed:,}.",
        f"Of the matches, {trial.marked:,} were marked as spam. "
        f"Users kept {trial.kept:,}, and reported {trial.reported:,} as spam.",
    ]
    for key in trial.unanswered:
        instead = "only its registered domain was tried" if key == "link" else "it was left out"
        sentences.append(f"The history cannot answer the condition {key}, so {instead}.")
    return [*sentences, "Nothing was added."]


@command("rules remove", "stolen-alice@example.org")
@click.argument("name")
def _remove(name: str, **flags: Any) -> None:
    """Remove a rule that was added, or one that stops a stolen login."""
    config = with_state(flags)
    with Ledger.open(config) as ledger:
        remove_rule(config, ledger, name)
    print(f"removed {name}")


@click.group(
    "rules",
    commands={"list": _list, "add": _add, "remove": _remove},
    params=[param for param in _remove.params if isinstance(param, click.Option)],
    epilog='\b\nExample:\n  spamfilter rules add --subject "your parcel" --for 2d',
)
@click.pass_context
def rules_command(context: click.Context, /, **flags: Any) -> None:
    """List, add and remove the postmaster's rules."""
    given = {name: value for name, value in flags.items() if value is not None}
    context.default_map = dict.fromkeys(("list", "add", "remove"), given)
