import os
import sys
from typing import Any

import click
import msgspec

from spamfilter.classify.report import SPAM
from spamfilter.cli.common import command, complain, json_option, printable, with_state
from spamfilter.errors import InputProblem
from spamfilter.feedback.files import SKIP_TEXTS
from spamfilter.mail.headers import to_crlf
from spamfilter.operations.inputs import STDIN, files_at, messages_in
from spamfilter.scanner import Scanner, shown_score
from spamfilter.trainer import current_model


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
    scanner = Scanner(config, current_model(config))
    code, is_empty = 0, True
    for file in (file for file in files if not file.skipped):
        for name, content, skipped in messages_in(file, config.limits.message_bytes):
            is_empty = False
            if skipped not in ("", "index-file"):
                complain(f"{name}: {SKIP_TEXTS[skipped]}")
                code = os.EX_NOINPUT if skipped == "unreadable" else os.EX_DATAERR
            if skipped:
                continue
            decision = scanner.check(to_crlf(content), [user])
            code = code or int(decision.verdict == SPAM)
            if as_json:
                line = msgspec.json.encode({"path": printable(name), **decision._asdict()}).decode()
            else:
                notes = filter(None, (decision.reason, decision.missing, decision.category))
                line = f"{decision.verdict:6} {shown_score(decision):6.1f}  {printable(name)}"
                line += f"  ({', '.join(notes)})"
            sys.stdout.write(line + "\n")
    if is_empty:
        raise InputProblem(f"no message in {', '.join(paths)}")
    return code
