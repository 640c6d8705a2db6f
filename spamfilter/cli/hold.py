import json
from typing import Any

import click

from spamfilter.admin.hold import discard, find_held, held_by_us, hold_queue, release
from spamfilter.admin.wording import brief, counted, short_time
from spamfilter.cli.common import command, complain, json_option, with_state
from spamfilter.cli.display import print_table

_HEADS = ("id", "time", "sender", "to", "subject", "rule", "tests")
_CELL_CHARACTERS = 60
_ids = click.argument("ids", metavar="ID...", nargs=-1, required=True)


@command("held", "--json")
@json_option
def held_command(as_json: bool, **flags: Any) -> None:
    """List the mail that the filter has put into Postfix's hold queue, and why. Needs root."""
    config, queue = with_state(flags), hold_queue()
    ours = list(held_by_us(config, queue))
    if as_json:
        for queued, subject, rule, tests in ours:
            print(json.dumps(queued._asdict() | {"subject": subject, "rule": rule, "tests": tests}))
    elif ours:
        rows = (
            (
                each.id,
                short_time(each.time),
                *map(_cell, (each.sender, " ".join(each.recipients), subject)),
                rule,
                ",".join(tests),
            )
            for each, subject, rule, tests in ours
        )
        print_table(_HEADS, rows)
    else:
        print("the filter holds no mail")
    if others := len(queue) - len(ours):
        complain(f"the hold queue also has {counted(others, 'other message')}: see postqueue -p")


def _cell(text: str) -> str:
    return brief(text, _CELL_CHARACTERS)


@command("release", "4F2A81C0D3")
@_ids
def release_command(ids: tuple[str, ...], **flags: Any) -> None:
    """Deliver held mail. It keeps its marks, so it is filed into Junk. Needs root."""
    config = with_state(flags)
    for queued in find_held(config, ids):
        release(config, queued)
        print(f"released {queued.id}")


@command("discard", "4F2A81C0D3")
@_ids
def discard_command(ids: tuple[str, ...], **flags: Any) -> None:
    """Delete held mail for good. Nobody is told. Needs root."""
    for queued in find_held(with_state(flags), ids):
        discard(queued)
        print(f"discarded {queued.id}")
