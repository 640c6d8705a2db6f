import json
from typing import Any

import click

from spamfilter.admin.hold import (
    Held,
    discard,
    find_held,
    held_by_us,
    hold_queue,
    release,
    tell_history,
)
from spamfilter.admin.times import short_time
from spamfilter.admin.wording import counted
from spamfilter.cli.common import command, complain, json_option, with_state
from spamfilter.cli.display import cell, print_table
from spamfilter.config import Config
from spamfilter.errors import Problem

_HEADS = ("id", "time", "sender", "to", "subject", "rule", "tests")
_ids = click.argument("ids", metavar="ID...", nargs=-1, required=True)


@command("held", "--json")
@json_option
def held_command(as_json: bool, **flags: Any) -> None:
    """List the mail that the filter has put into Postfix's hold queue, and why. Needs root."""
    config, queue = with_state(flags), hold_queue()
    ours = list(held_by_us(config, queue))
    if as_json:
        for queued, subject, rule, tests, _ in ours:
            print(json.dumps(queued._asdict() | {"subject": subject, "rule": rule, "tests": tests}))
    elif ours:
        rows = (
            (
                each.id,
                short_time(each.time),
                *map(cell, (each.sender, " ".join(each.recipients), subject)),
                rule,
                ",".join(tests),
            )
            for each, subject, rule, tests, _ in ours
        )
        print_table(_HEADS, rows)
    else:
        print("the filter holds no mail")
    if others := len(queue) - len(ours):
        complain(f"the hold queue also has {counted(others, 'other message')}: see postqueue -p")


@command("release", "4F2A81C0D3")
@_ids
def release_command(ids: tuple[str, ...], **flags: Any) -> None:
    """Deliver held mail. It keeps its marks, so it is filed into Junk. Needs root."""
    config = with_state(flags)
    for held in find_held(config, ids):
        release(config, held.queued)
        _report(config, held, is_released=True)


@command("discard", "4F2A81C0D3")
@_ids
def discard_command(ids: tuple[str, ...], **flags: Any) -> None:
    """Delete held mail for good. Nobody is told. Needs root."""
    config = with_state(flags)
    for held in find_held(config, ids):
        discard(held.queued)
        _report(config, held, is_released=False)


def _report(config: Config, held: Held, is_released: bool) -> None:
    print("released" if is_released else "discarded", held.queued.id)
    try:
        tell_history(config, held, is_released)
    except Problem as problem:  # the queue has changed, so the command has not failed
        complain(f"the history still shows {held.queued.id} as held, since {problem}")
