import json
from typing import Any

import click

from spamfilter.admin.accounts import find_stop, held_for, unlock
from spamfilter.admin.assistant import serve_requests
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
from spamfilter.admin.wording import counted, printable
from spamfilter.cli.common import command, complain, configured, json_option, with_state
from spamfilter.cli.display import cell, print_table
from spamfilter.config import Config
from spamfilter.errors import Problem

_HEADS = ("id", "time", "sender", "to", "subject", "rule", "tests", "files")
_ids = click.argument("ids", metavar="ID...", nargs=-1, required=True)


@command("held", "--json")
@json_option
def held_command(as_json: bool, **flags: Any) -> None:
    """List the mail that the filter has put into Postfix's hold queue, and why. Needs root."""
    config, queue = with_state(flags), hold_queue()
    ours = list(held_by_us(config, queue))
    if as_json:
        for queued, subject, rule, tests, _, files in ours:
            found = {"subject": subject, "rule": rule, "tests": tests, "files": files}
            print(json.dumps(queued._asdict() | found))
    elif ours:
        rows = (
            (
                each.id,
                short_time(each.time),
                *map(cell, (each.sender, " ".join(each.recipients), subject)),
                rule,
                ",".join(tests),
                cell(", ".join(files)),
            )
            for each, subject, rule, tests, _, files in ours
        )
        print_table(_HEADS, rows)
    else:
        print("the filter holds no mail")
    if others := len(queue) - len(ours):
        complain(f"the hold queue also has {counted(others, 'other message')}: see postqueue -p")


@command("release", "4F2A81C0D3")
@_ids
def release_command(ids: tuple[str, ...], **flags: Any) -> None:
    """Deliver held mail to the inbox. Needs root."""
    config = with_state(flags)
    for held in find_held(config, ids):
        release(held.queued)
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


@command("unlock", "alice@example.org --discard")
@click.argument("account")
@click.option("--release", "releases", is_flag=True, help="It was its owner: send the held mail.")
@click.option("--discard", "discards", is_flag=True, help="It was a thief: delete the held mail.")
def unlock_command(account: str, releases: bool, discards: bool, **flags: Any) -> None:
    """Let a stopped account send again. If it was stolen, change its password first. Needs root."""
    if releases and discards:
        raise click.UsageError("give either --release or --discard")
    config = with_state(flags)
    waiting = held_for(config, stop := find_stop(config, account))
    if waiting and not (releases or discards):
        count = counted(len(waiting), "held message")
        raise click.UsageError(
            f"it has {count}: see spamfilter held, and give --release or --discard"
        )
    for held in waiting if discards else ():
        discard(held.queued)
        _report(config, held, is_released=False)
    unlock(config, stop, is_innocent=releases)
    for held in held_for(config, stop) if releases else ():
        release(held.queued)
        _report(config, held, is_released=True)
    print("unlocked", printable(stop.account))


@command("assist", "--config /etc/spamfilter/spamfilter.toml")
def assist_command(**flags: Any) -> None:
    """Carry out the console's Release, Discard, Recall and Undo, until stopped. Needs root."""
    serve_requests(lambda: configured(flags))
