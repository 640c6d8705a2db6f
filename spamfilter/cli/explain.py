import json
import textwrap
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any

import click
import msgspec

from spamfilter.admin.inputs import recipient_named
from spamfilter.admin.inspection import Inspection, Inspector, messages_at, row_number
from spamfilter.admin.sentences import ROWS, parts_of, reporter, sentences, stories
from spamfilter.admin.times import short_time
from spamfilter.admin.wording import printable, verdict_word
from spamfilter.checks import describe
from spamfilter.classifier.explanation import explain
from spamfilter.cli.common import command, json_option, with_state
from spamfilter.cli.display import print_table
from spamfilter.cli.history import as_object
from spamfilter.errors import Problem
from spamfilter.history.entries import HistoryEntry, entry
from spamfilter.history.row import HistoryRow
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger
from spamfilter.policy.decision import Row

_TOKENS_SHOWN = 12  # of each sign
_CHARACTERS_SHOWN = 300  # of each thing that was read; --json has the rest
_LINE_CHARACTERS = 78  # so that the sentences can be pasted into a mail


@command("explain", "message.eml")
@click.argument("path")
@click.option("--user", default="", metavar="NAME", help="Score as for this recipient.")
@click.option("--verbose", is_flag=True, help="Also show the learners and the heaviest tokens.")
@json_option
def explain_command(path: str, user: str, verbose: bool, as_json: bool, **flags: Any) -> None:
    """Say why a message gets its verdict.

    PATH is a message, which is scored as it would be today, or the id of a row of the history,
    which gives the reasons as they were then.
    """
    config = with_state(flags)
    if (number := row_number(path)) is not None:
        with Ledger.open(config) as ledger:
            recorded = entry(ledger, number)
            if as_json:
                return print(json.dumps(as_object(recorded, ledger)))
            return _print_entry(recorded, ledger)
    with Inspector(config) as inspector, ExitStack() as stack:
        opened = None
        with suppress(Problem):  # the model alone can explain all but a report
            opened = stack.enter_context(Ledger.open(config))
        for count, (name, content) in enumerate(messages_at(path, config)):
            inspection = inspector.inspect(content, recipient_named(user))
            if as_json:
                _print_json(name, inspection, opened)
            else:
                print(end="\n" * bool(count))
                _print_inspection(name, inspection, opened, verbose)
    return None


def _print_json(name: str, inspection: Inspection, ledger: Ledger | None) -> None:
    extract = inspection.scan.extract
    fields = {
        "path": printable(name),
        **inspection.scan.as_object(),
        "why": " ".join(sentences(inspection.row, ledger)),
        "subject": inspection.scan.fields.get("subject", ""),
        "text": extract.text,
        "hidden": extract.hidden,
        "link_hosts": extract.link_hosts,
        "attachments": list(map(msgspec.structs.asdict, extract.files)),
    }
    # In ASCII, since a terminal obeys some characters that JSON would leave as they are.
    print(json.dumps(fields))


def _print_entry(recorded: HistoryEntry, ledger: Ledger) -> None:
    row = recorded.row
    told = stories(recorded, ledger)
    for recipients, outcome, text, retry in told:
        if len(told) > 1:
            print(printable(f"To {', '.join(recipients)} ({outcome}):"))
        _print_paragraph(text)
        if retry:
            print(f"`spamfilter explain {retry}` tells of the copy that came again.\n")
    _print_verdict(f"message {recorded.id}", row)
    facts = {
        "from": row.author,
        "sender": row.mail_from,
        "recipients": ", ".join(row.recipients),
        "client": f"{row.client} {row.helo}".strip(),
        "login": row.login,
        "Message-ID": row.message_id,
        "queue id": row.queue_id,
        "held as": row.hold_id,
        "rules": ", ".join(name for name, _ in row.rules),
        "link domains": " ".join(row.link_domains),
        "attachments": ", ".join(row.attachments),
        "next hop": "; ".join(row.replies),
        "recall": recorded.recall,
    }
    _print_section(("recorded", ""), [pair for pair in facts.items() if pair[1]])
    _print_points(row)
    reports = [
        (
            short_time(r.time),
            reporter(r),
            verdict_word(r.label) + " (a guess)" * r.inferred,
            r.source,
        )
        for r in recorded.reports
    ]
    _print_section(("reported", "by", "as", "source"), reports)


def _print_inspection(
    name: str, inspection: Inspection, ledger: Ledger | None, verbose: bool
) -> None:
    mail, scan, row = inspection
    reasons = sentences(row, ledger)
    if mail.stamp:
        when = short_time(mail.stamp.time)
        verdict = verdict_word(mail.stamp.verdict)
        reasons.append(f"When it arrived, on {when}, it was {verdict} at {mail.stamp.score}.")
    _print_paragraph(" ".join(reasons))
    _print_verdict(printable(name), row)
    if mail.attached():
        print("This is the covering message. Save an attached one to have that explained.")
    if ledger and (ids := History(ledger).ids_of(row.message)):
        print(f"`spamfilter explain {ids[-1]}` gives the reasons as they were when it arrived.")
    if scan.model.spec.categories:
        print(f"Category: {row.category or 'none with confidence'}")
    reading = [(title, _start_of(text)) for title, text in inspection.reading.items()]
    _print_section(("read", ""), reading)
    _print_points(row)
    if verbose:
        why = explain(scan.model.classifier, scan.extract, scan.example, _TOKENS_SHOWN)
        _print_weights("points", "learner", why.parts)
        _print_weights("points", "token", why.tokens)
        _print_weights("score", "category", why.categories)
        _print_weights("score", "token for the best category", why.category_tokens)


def _print_paragraph(text: str) -> None:
    lines = textwrap.wrap(
        printable(text), _LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False
    )
    print(*lines, "", sep="\n")


def _print_verdict(name: str, row: HistoryRow) -> None:
    print(f"{name}: {verdict_word(row.verdict)}, score {row.score:.1f}, reason: {row.reason}")
    if row.table_row:
        print(f"Row {row.table_row} of the decision table applies: {ROWS[Row(row.table_row)]}.")
    if row.missing:
        print("Only tests mark spam until more is learned. See spamfilter status.")


def _print_points(row: HistoryRow) -> None:
    _print_weights(
        "points", "test", [(f"{t.name}: {describe(t.name)}", t.points) for t in row.tests]
    )
    _print_weights("points", "what the model weighed", parts_of(row))


def _print_weights(unit: str, title: str, weights: Iterable[tuple[str, float]]) -> None:
    _print_section((unit, title), [(f"{weight:+.2f}", text) for text, weight in weights], "#")


def _print_section(heads: tuple[str, ...], rows: list[Any], numbers: str = "") -> None:
    if rows:
        print()
        print_table(heads, rows, numbers)


def _start_of(text: str) -> str:
    more = len(text) - _CHARACTERS_SHOWN
    start = text[:_CHARACTERS_SHOWN].replace("\n", " ")
    return f"{start}... ({more:,} more characters)" if more > 0 else start
