import json
import time
from typing import Any

import msgspec

from spamfilter.cli.common import (
    command,
    complain,
    json_option,
    since_option,
    until_option,
    with_state,
)
from spamfilter.cli.display import print_table
from spamfilter.history.entries import IS_OFF
from spamfilter.history.summary import TRIAL_CAVEAT, Summary, Totals, Trial, summarise
from spamfilter.history.table import Counts
from spamfilter.ledger.ledger import Ledger


@command("summary", "--since 7d")
@since_option
@until_option
@json_option
def summary_command(since: float | None, until: float | None, as_json: bool, **flags: Any) -> None:
    """Sum up the history, or a period of it. In a trial, compare the two filters."""
    config = with_state(flags)
    with Ledger.open(config) as ledger:
        summary = summarise(Counts(ledger, since or 0.0, time.time() if until is None else until))
    if as_json:
        print(json.dumps(msgspec.to_builtins(summary)))
    elif summary.totals.messages:
        _print_summary(summary)
    if not summary.totals.messages:
        complain("no message in this period" if config.history.days else IS_OFF)


def _print_summary(summary: Summary) -> None:
    _print_totals(summary.totals)
    if summary.trial:
        _print_trial(summary.trial)
    senders = [(s.address or "(none)", s.messages, s.spam) for s in summary.top_senders]
    print()
    print_table(("top senders", "messages", "spam"), senders, " ##")
    if summary.tests:
        heads = ("most useful tests", "hits", "on spam", "decided", "of those, overturned")
        print()
        print_table(heads, map(msgspec.structs.astuple, summary.tests), " ####")


def _print_totals(totals: Totals) -> None:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count} {name}" for name, count in counts.items() if count)

    rows = [
        ("messages", f"{totals.messages}: {listed(totals.actions)}"),
        ("verdicts", listed(totals.verdicts)),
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
