"""`history`, `review` and `summary`."""

import json
import sys
import time
from typing import Any

import click
import msgspec

from spamfilter.admin.inspection import specimen_at
from spamfilter.admin.nothing_found import nothing_found
from spamfilter.admin.sentences import outcomes, reporter, sender_of, stories_as_fields
from spamfilter.admin.site import organisation_named
from spamfilter.admin.times import exact_time, short_time
from spamfilter.admin.wording import stored_name, verdict_word
from spamfilter.classifier.reports import CLASSES
from spamfilter.cli.common import (
    command,
    complain,
    json_option,
    since_option,
    until_option,
    with_state,
)
from spamfilter.cli.display import cell, print_table, update_model
from spamfilter.history.counts import FINAL_ACTIONS, Counts
from spamfilter.history.entries import IS_OFF, HistoryEntry, find
from spamfilter.history.review import KEPT_MESSAGES, SKIP, answer, take_back, to_review
from spamfilter.history.search import Query, without_tags
from spamfilter.history.summary import (
    TRIAL_CAVEAT,
    VERDICTS,
    Summary,
    Totals,
    Traffic,
    Trial,
    summarise,
)
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.trainer import current_model

_HEADS = ("id", "time", "verdict", "score", "from", "to", "subject", "outcome", "reports")
_ROW = click.IntRange(1, 10**15)
_organisation_option = click.option(
    "--organisation", metavar="NAME", help="Only mail to or from this one of [[organisations]]."
)


@command("history", "--to alice@example.org --from bank.example --since 2d")
@click.option("--to", "recipient", default="", metavar="TEXT", help="In a recipient.")
@click.option(
    "--from", "sender", default="", metavar="TEXT", help="In From, the sender or the login."
)
@click.option("--subject", default="", metavar="TEXT", help="Words of the subject, in any order.")
@click.option("--id", default="", metavar="TEXT", help="In the Message-ID or a queue id.")
@since_option
@until_option
@click.option("--verdict", type=click.Choice(("good", *VERDICTS), case_sensitive=False))
@click.option("--disagreed", is_flag=True, help="In a trial, the other filter said otherwise.")
@click.option(
    "--like", metavar="PATH", help="Near-copies of a message, or of the row with this id."
)
@click.option("--limit", type=click.IntRange(1, 10**9), default=100, help="By default 100.")
@_organisation_option
@json_option
def history_command(like: str | None, limit: int, as_json: bool, **flags: Any) -> None:
    """Find scanned messages, the newest first. Letter case and accents are ignored."""
    config = with_state(flags)
    flags["organisation"] = organisation_named(flags["organisation"], config)
    flags |= {"verdict": stored_name(flags["verdict"] or "")}
    flags |= {"subject": without_tags(flags["subject"], config)}
    query = Query(**{name: flags[name] for name in Query._fields if flags.get(name) is not None})
    with Ledger.open(config) as ledger:
        if like is not None:
            query = query._replace(like=specimen_at(like, config, ledger).row.fingerprint)
        rows, count = [], 0
        for entry in find(ledger, query, limit):
            count += 1
            if as_json:
                print(json.dumps(as_object(entry, ledger)))
            else:
                rows.append(_cells(entry, ledger))
        if not count:
            complain(" ".join(nothing_found(query, config, ledger)))
    if rows:
        print_table(_HEADS, rows, "#  #")
    if count == limit:
        complain(f"showing the newest {limit}; --limit shows more")


@command("review", "--limit 5")
@click.option("--limit", type=click.IntRange(1, KEPT_MESSAGES), default=20, help="By default 20.")
@click.option("--spam", type=_ROW, multiple=True, metavar="ID", help="Label this row as spam.")
@click.option("--ham", type=_ROW, multiple=True, metavar="ID", help="Label it as good mail.")
@click.option("--skip", type=_ROW, multiple=True, metavar="ID", help="Take it off the list.")
@click.option("--undo", type=_ROW, multiple=True, metavar="ID", help="Take an answer back.")
@_organisation_option
@json_option
def review_command(limit: int, undo: tuple[int, ...], as_json: bool, **flags: Any) -> None:
    """List the recent messages that are most worth a label, or label some."""
    config = with_state(flags)
    answers = [(number, label) for label in (*CLASSES, SKIP) for number in flags[label]]
    with Ledger.open(config) as ledger:
        for number in undo:
            take_back(ledger, number)
        for number, label in answers:
            answer(config, ledger, number, label)
        if undo or answers:
            update_model(config, ledger)
            return
        organisation = organisation_named(flags["organisation"], config)
        entries = to_review(ledger, current_model(config).model.classifier, limit, organisation)
        if as_json:
            sys.stdout.writelines(json.dumps(as_object(each, ledger)) + "\n" for each in entries)
        elif entries:
            print_table(_HEADS, [_cells(each, ledger) for each in entries], "#  #")
    if not entries:
        complain("no message waits for a label" if config.history.days else IS_OFF)


def as_object(entry: HistoryEntry, ledger: Ledger) -> dict[str, Any]:
    row = entry.row
    plain = (
        *("verdict", "score", "reason", "subject", "message_id", "queue_id", "mail_from"),
        *("recipients", "client", "helo", "login", "size", "link_domains", "attachments"),
        *("category", "warning", "virus", "other_verdict", "action", "replies", "hold_id"),
    )
    reports = [
        {"time": exact_time(r.time), "user": r.user, "label": r.label}
        | {"weak": bool(r.inferred), "source": r.source}
        for r in entry.reports
    ]
    return {
        "id": entry.id,
        "time": exact_time(row.time),
        "from": row.author,
        **{name: getattr(row, name) for name in plain},
        "tests": row.test_names,
        "rules": [name for name, _ in row.rules],
        "table_row": row.table_row or None,
        **stories_as_fields(entry, ledger),
        "reports": reports,
        "recall": entry.recall,
    }


def _cells(entry: HistoryEntry, ledger: Ledger) -> list[object]:
    row = entry.row
    later = [f"{verdict_word(r.label)}{'?' * r.inferred} by {reporter(r)}" for r in entry.reports]
    reply = f": {row.replies[0]}" if len(row.replies) == 1 else ""
    texts = (
        sender_of(row),
        ", ".join(row.recipients),
        row.subject,
        ", ".join(outcomes([entry], ledger)[entry.id]) + reply,
        ", ".join(later),
    )
    verdict = verdict_word(row.verdict) + ", warned" * bool(row.warning)
    verdict += f", {cell(row.virus)}" if row.virus else ""
    verdict += f", rule {cell(row.rules[0][0])}" if row.rules else ""
    verdict += f" (other: {verdict_word(row.other_verdict)})" if row.other_verdict else ""
    cut = [cell(text) for text in texts]
    return [entry.id, short_time(row.time), verdict, f"{row.score:.1f}", *cut]


@command("summary", "--since 7d")
@since_option
@until_option
@_organisation_option
@json_option
def summary_command(since: float | None, until: float | None, as_json: bool, **flags: Any) -> None:
    """Sum up the history, or a period of it. In a trial, compare the two filters."""
    config = with_state(flags)
    period = since or 0.0, time.time() if until is None else until
    organisation = organisation_named(flags["organisation"], config)
    with Ledger.open(config) as ledger:
        summary = summarise(Counts(ledger, *period, organisation))
    if as_json:
        print(json.dumps(msgspec.to_builtins(summary)))
    elif not summary.totals.is_empty:
        _print_summary(summary)
    if not summary.totals.actions:
        complain("no message in this period" if config.history.days else IS_OFF)


def _print_summary(summary: Summary) -> None:
    _print_totals(summary.totals)
    if summary.trial:
        _print_trial(summary.trial)
    flows = [*summary.domains.items(), ("outbound", summary.outbound)]
    cells = [(name, *msgspec.structs.astuple(flow)) for name, flow in flows if flow != Traffic()]
    if cells:
        print()
        print_table(("mail to", "messages", "spam", "deferred", "rejected"), cells, " ####")
    senders = [(s.address or "(none)", s.messages, s.spam) for s in summary.top_senders]
    print()
    print_table(("top senders", "messages", "spam"), senders, " ##")
    if summary.tests:
        heads = (
            "most useful tests",
            "hits",
            "on spam",
            "decided",
            "of those, overturned",
            "corrected",
        )
        print()
        print_table(heads, map(msgspec.structs.astuple, summary.tests), " #####")


def _print_totals(totals: Totals) -> None:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count} {verdict_word(name)}" for name, count in counts.items() if count)

    taken = {action: n for action, n in totals.actions.items() if action in FINAL_ACTIONS}
    others = {action: n for action, n in totals.actions.items() if action not in taken}
    rows = [
        ("messages", f"{totals.messages}: {listed(taken)}" if taken else "0"),
        ("verdicts", listed(totals.verdicts) or "none"),
        ("warnings", f"{totals.warned} passed on with a warning"),
        ("not passed on", listed(others) or "none"),
        ("corrections", f"{totals.rescued} good mail marked, {totals.missed} spam missed"),
    ]
    if totals.accuracy is not None:
        rows.append(
            ("accuracy", f"at most {totals.accuracy:.2%}: what nobody corrects counts as right")
        )
    print_table(("", ""), rows)


def _print_trial(trial: Trial) -> None:
    print(f"\nIn the trial, both filters marked {trial.both_spam} and passed {trial.neither_spam}.")
    heads = ("they disagreed", "messages", "users sided with us", "with the other", "only kept it")
    rows = [
        ("only spamfilter marked", *msgspec.structs.astuple(trial.only_we_marked)),
        ("only the other filter marked", *msgspec.structs.astuple(trial.only_other_marked)),
    ]
    print_table(heads, rows, " ####")
    print(f"{TRIAL_CAVEAT} `spamfilter history --disagreed` lists them.")
    if not trial.both_spam and not trial.only_other_marked.messages:
        print("The other filter marked nothing. Its headers count only if it runs before this one.")
