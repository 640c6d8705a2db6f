import os
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import click
import msgspec

from spamfilter.admin.inputs import STDIN, files_at, messages_in, recipient_named
from spamfilter.admin.scanning import fetch_rules
from spamfilter.admin.wording import printable
from spamfilter.classifier.reports import SPAM
from spamfilter.cli.common import command, complain, json_option, with_state
from spamfilter.errors import InputProblem
from spamfilter.ledger.trainer import current_model
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mailboxes.messages import SKIP_TEXTS, SavedMessage
from spamfilter.parallel import batches_by_size, parallel_map
from spamfilter.scan.scan import Scan
from spamfilter.scan.scanner import Scanner

_LITTER = ("empty", "not-mail", "no-header", "deleted")


@command("check", "--json message.eml")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--user", default="", metavar="NAME", help="Score as for this recipient.")
@json_option
def check_command(paths: tuple[str, ...], user: str, as_json: bool, **flags: Any) -> int:
    """Score mail.

    Exits with 1 if any message is spam, and with 0 if none is. With no PATH, reads standard input.
    """
    files = [file for path in paths or (STDIN,) for file in files_at(path)]
    config = with_state(flags)
    fetch_rules(config)
    scanner = Scanner(config, current_model(config))
    run = _runner(scanner)
    messages = (
        message
        for file in files
        for message in messages_in(file, config.limits.message_bytes)
        if message.skipped != "index-file" and not file.skipped
    )

    def check(batch: list[SavedMessage]) -> tuple[list[SavedMessage], str, set[int]]:
        """The skipped messages, and the lines and exit codes of the others."""
        readable = [message for message in batch if not message.skipped]
        parsed = [Message(to_crlf(message.content)) for message in readable]
        reading = scanner.scan_saved(Envelope(recipients=(recipient_named(user),)), parsed)
        scans = run(reading)
        names = (printable(message.name) for message in readable)
        return (
            [message for message in batch if message.skipped],
            "".join(map(_json_line if as_json else _line, names, scans)),
            {int(scan.decision.verdict == SPAM) for scan in scans},
        )

    batches, codes = batches_by_size(messages, lambda message: len(message.content)), set()
    # Workers could share neither the connections to servers nor the DNS cache.
    spread = map if scanner.asks_servers else parallel_map
    for left_out, lines, verdicts in spread(check, batches):
        for name, _, skipped, *_ in left_out:
            complain(f"{name}: {SKIP_TEXTS[skipped]}")
            # Litter in a folder is no error. Mail that was not scored is.
            if skipped not in _LITTER or name in (*paths, STDIN):
                codes.add(os.EX_NOINPUT if skipped == "unreadable" else os.EX_DATAERR)
        codes |= verdicts
        sys.stdout.write(lines)
    if not codes:
        raise InputProblem(f"no message in {', '.join(paths)}")
    return max(codes)


def _runner(scanner: Scanner) -> Callable[[Coroutine[Any, Any, list[Scan]]], list[Scan]]:
    """Loading asyncio takes a tenth of this command's time, so it is left out if nothing waits."""
    if not scanner.asks_servers:
        return _run_without_loop
    import asyncio

    # One loop for all messages, since the DNS cache belongs to it.
    return asyncio.new_event_loop().run_until_complete


def _run_without_loop(scanning: Coroutine[Any, Any, list[Scan]]) -> list[Scan]:
    try:
        scanning.send(None)
    except StopIteration as end:
        return list(end.value)
    raise RuntimeError("a scan that asks no server has waited")


def _json_line(name: str, scan: Scan) -> str:
    return msgspec.json.encode({"path": name, **scan.as_object()}).decode() + "\n"


def _line(name: str, scan: Scan) -> str:
    decision, warned = scan.decision, "warning" if scan.decision.warning else ""
    facts = decision.reason, decision.rule_name, decision.missing, scan.category, scan.virus, warned
    notes = ", ".join(filter(None, facts))
    return f"{decision.verdict:6} {decision.shown_score:6.1f}  {name}  ({notes})\n"
