"""The mail that we put into Postfix's hold queue: listing, releasing and discarding it.

The signed stamp shows that we held a message, and names the rule. The commands rely on the queue
alone, and update the history afterwards. A message leaves the queue by one rename or unlink.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from spamfilter.admin.servers.postfix import (
    PostfixProblem,
    run_postfix,
)
from spamfilter.admin.servers.queue_file import prepare_release
from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.history.held import note_hold_end
from spamfilter.history.row import ATTACHMENTS
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.attachments.formats import short_name
from spamfilter.mail.decoding import decode_field
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.mime import parts
from spamfilter.mail.stamp import unstamp

OLD_DAYS = 3
_ROW_SECONDS = 3  # from a message's arrival, which Postfix rounds down, until its row is stored


class NotHeld(Problem):
    exit_code = os.EX_NOINPUT


class Queued(NamedTuple):
    """A message in the hold queue, whoever put it there."""

    id: str
    time: int
    sender: str
    recipients: list[str]


class Held(NamedTuple):
    queued: Queued
    subject: str
    rule: str
    tests: list[str]  # that gave points
    message: bytes  # its identity
    files: list[str]  # the names of its attachments


def hold_queue() -> list[Queued]:
    """The oldest first."""
    lines = run_postfix("postqueue", "-j").split(b"\n")
    entries = (json.loads(line.decode(errors="replace"), strict=False) for line in lines if line)
    queued = (
        Queued(
            e["queue_id"], e["arrival_time"], e["sender"], [r["address"] for r in e["recipients"]]
        )
        for e in entries
        if e["queue_name"] == "hold"
    )
    return sorted(queued, key=lambda each: each.time)


def held_by_us(config: Config, queue: list[Queued]) -> Iterator[Held]:
    with Ledger.open(config) as ledger:
        key = ledger.stamp_key()
    for queued in queue:
        try:
            content = run_postfix("postcat", "-bhq", queued.id)
        except PostfixProblem as problem:
            if "No such file" in str(problem):  # it has just left the queue
                continue
            raise PostfixProblem(f"{problem}: run this as root") from None
        stamp, message = unstamp(Message(to_crlf(content)), key)
        if stamp and stamp.held_by:
            subject = decode_field(message.header.values.get("subject", ""))
            tests = [name for name, points in stamp.tests if points > 0]
            header = message.strict_header
            names = (
                part.filename for part in parts(message.data, header.fields, header.body_start)
            )
            files = list(islice(filter(None, map(short_name, names)), ATTACHMENTS))
            yield Held(queued, subject, stamp.held_by, tests, stamp.identity, files)


def find_held(config: Config, ids: tuple[str, ...]) -> list[Held]:
    """Raises `NotHeld` unless we hold them all."""
    named = [queued for queued in hold_queue() if queued.id in ids]
    ours = {held.queued.id: held for held in held_by_us(config, named)}
    if missing := [each for each in ids if each not in ours]:
        raise NotHeld(f"{missing[0]} is no message that the filter holds: see spamfilter held")
    return list(ours.values())


def release(queued: Queued) -> None:
    """The message goes on from behind the filter, to the inbox, and is not scanned again."""
    prepare_release(queued.id)
    run_postfix("postsuper", "-H", queued.id, "hold")
    with suppress(PostfixProblem):  # Postfix also finds it by itself, a little later
        run_postfix("postqueue", "-i", queued.id)


def discard(queued: Queued) -> None:
    run_postfix("postsuper", "-d", queued.id, "hold")


def tell_history(config: Config, held: Held, is_released: bool) -> None:
    with Ledger.open(config) as ledger:
        note = partial(note_hold_end, ledger, held.message, held.queued.id, is_released)
        wait = min(held.queued.time + _ROW_SECONDS - time.time(), _ROW_SECONDS)
        if not note() and config.history.days and wait > 0:  # the row may not be stored yet
            time.sleep(wait)
            note()
