import json
import sys
from collections.abc import Iterator
from itertools import starmap
from typing import Any

import click
import msgspec

from spamfilter.admin.accounts import stop_in_words
from spamfilter.admin.doctor.flow import diagnose_flow
from spamfilter.admin.reports import ReportQuery, find_reports, heading, teachers
from spamfilter.admin.status import Status, in_words, read_status
from spamfilter.admin.times import exact_time
from spamfilter.admin.wording import printable, stored_name, verdict_word
from spamfilter.classifier.reports import Report, fold_user
from spamfilter.cli.common import command, complain, json_option, since_option, with_state
from spamfilter.cli.display import print_table
from spamfilter.ledger.ledger import Ledger

_UNREADABLE_SHOWN = 10
_FIELD_SHOWN = 60


@command("status", "--json")
@json_option
def status_command(as_json: bool, **flags: Any) -> None:
    """Show whether mail flows, what is learned, and live accuracy."""
    status = read_status(with_state(flags))
    if as_json:
        print(json.dumps(msgspec.to_builtins(status)))
    else:
        print_table(("", ""), _rows(status))


def _rows(status: Status) -> Iterator[tuple[str, str]]:
    yield "daemon", "running" if status.daemon_running else "not running"
    if status.mail:
        level, subject, text = diagnose_flow(status.mail)
        yield subject, text if level == "ok" else f"{level}: {text}"
    for stop in status.stopped:
        yield "account", printable(stop_in_words(stop))
    yield "ledger", status.ledger
    yield (
        "learned",
        ", ".join(f"{count} {verdict_word(label)}" for label, count in status.learned.items()),
    )
    needs = in_words(status.missing)
    readiness = f"not ready: mail passes as unsure until it has {needs}" if needs else "ready"
    yield (
        "model",
        f"{status.learner}, {readiness}" + ", catching up" * (not status.model_is_current),
    )
    waiting = f" for {status.ham_missing_to_reject} more good" * (status.rejecting == "waiting")
    yield "rejecting", status.rejecting + waiting
    live = status.live
    marked, missed = (int(live[f"false_{kind}"] or 0) for kind in ("positive", "negative"))
    right = "" if live["accuracy"] is None else f", {live['accuracy']:.2%} of all mail judged right"
    yield f"last {live['days']} days", f"{marked:,} good mail marked, {missed:,} spam missed{right}"
    yield "", "These are estimates: an uncorrected mistake, and all rejected mail, counts as right."
    if status.fault:
        yield "learning waits", status.fault
    for name, cause in list(status.unreadable.items())[:_UNREADABLE_SHOWN]:
        yield "unreadable", f"{name} ({cause})"
    if (more := len(status.unreadable) - _UNREADABLE_SHOWN) > 0:
        yield "unreadable", f"{more} more: see --json"


@command("reports", "--user alice@example.org")
@click.option("--user", metavar="NAME", help="Only this user's.")
@click.option("--subject", default="", metavar="WORDS", help="All in the subject, in any order.")
@click.option("--from", "sender", default="", metavar="WORDS", help="Likewise, in From.")
@click.option("--label", default="", metavar="LABEL", help="spam, good or a category.")
@click.option(
    "--limit", type=click.IntRange(1, 10_000), default=20, help="How many, by default 20."
)
@since_option
@click.option("--by-user", is_flag=True, help="Sum up each user, the most contrary first.")
@json_option
def reports_command(
    user: str | None, limit: int, since: float | None, by_user: bool, as_json: bool, **flags: Any
) -> None:
    """List who taught what, the newest first."""
    config, user = with_state(flags), user and fold_user(user)
    query = ReportQuery(
        user, flags["subject"], flags["sender"], stored_name(flags["label"]), since or 0.0
    )
    if by_user and query.is_search:
        raise click.UsageError("--by-user takes no --subject, --from or --label")
    with Ledger.open(config) as ledger:
        if by_user:
            users = [t for t in teachers(config, ledger, since or 0.0) if user in (None, t.user)]
            users = [t for t in users if t.last_report >= query.since][:limit]
            rows = [t._asdict() | {"last_report": exact_time(t.last_report)} for t in users]
        else:
            rows = [_described(report) for _, report in find_reports(ledger, query, limit).reports]
    if len(rows) == limit:
        complain(f"showing the {'first' if by_user else 'newest'} {limit}; --limit shows more")
    if as_json:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in rows)
    elif rows:
        heads = [{"weak": "note", "ham": "good"}.get(name, name) for name in rows[0]]
        print_table(heads, (starmap(_shown, row.items()) for row in rows))
    else:
        print("no user has reported" if by_user else "no reports")


def _described(report: Report) -> dict[str, Any]:
    return {
        "time": exact_time(report.time),
        "user": report.user,
        "label": report.label,
        "weak": report.inferred,
        "source": report.source,
        "verdict": report.verdict,
        **{name: text[:_FIELD_SHOWN] for name, text in heading(report).items()},
    }


def _shown(column: str, value: object) -> object:
    if column == "weak":
        return "a guess" if value else ""
    if column in ("label", "verdict"):
        return verdict_word(str(value))
    return "(site)" if column == "user" and not value else value
