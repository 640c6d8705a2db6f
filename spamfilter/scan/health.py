"""The running daemon's health: whether mail flows, whether learning does, and with which config.

For mail flow, we record when a message was last passed on, and what became of the later ones.

A refusal that concerns one sender, message or recipient is not a fault, so a spam run or a
dictionary attack raises no alarm. But a next hop that has lost its user database refuses recipients
in the same way. So refusals of recipients who got mail before are counted separately.

All processes write one record in shared memory, with no lock: a race costs a count at worst. The
supervisor copies the record to a file for the commands.
"""

import ctypes
import json
import mmap
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from spamfilter.classifier.reports import SPAM, fold_user
from spamfilter.config import Config
from spamfilter.ledger.state import DAEMON_LOCK, is_locked, open_private
from spamfilter.policy.case import Action
from spamfilter.policy.decision import Decision, Row

HEALTH_FILE = "health.json"
_FILE_BYTES = 4096  # at least, so that a fault can still be written once the disk is full
_LEARNING_BYTES, _MOST_UNREADABLE = 1 << 20, 1000
_REPLY_BYTES, _FAULT_BYTES = 200, 600
_REMEMBERED_RECIPIENTS = 1 << 16

# By the status codes of RFC 3463. Exchange answers 5.4.1 for an unknown recipient.
_ABOUT_RECIPIENT = re.compile(r"\d+ (?:[45]\.(?:1\.(?:[1236]|10)|2\.[12])|5\.4\.1)\b")
_ABOUT_MESSAGE = re.compile(r"\d+ (?:[45]\.1\.\d+|5\.(?:2\.3|3\.4|6\.\d+))\b")
_OF_A_MAILBOX = re.compile(r"4\d+ 4\.2\.")  # the mailbox exists, so this is no guessed address
# A refusal of a mailbox, with no specific enhanced status code.
_MAILBOX_UNAVAILABLE = re.compile(r"(?:450|55[0-3]) (?![45]\.[1-7]\.)")


class MailFlow(Struct):
    """Since the daemon started. The counts and `last_failure` reset whenever a message passes."""

    last_passed: float = 0.0
    failed: int = 0  # attempts that were deferred or refused by a fault of ours or the next hop's
    kept_back: int = 0  # as spam, by a rule, or for their sender, size or recipient
    lost_recipients: int = 0  # who are known to exist, and are now turned away
    last_failure: str = ""  # the reply, without addresses
    refused_reload: str = ""  # why the daemon still runs with an earlier config


class Health(Struct):
    mail: MailFlow | None = None  # None if no daemon runs
    settings: dict[str, str] = {}  # see `setting_digests`
    fault: str = ""  # why learning waits
    unreadable: dict[str, str] = {}  # feedback sources, and the cause


class _Record(ctypes.Structure):
    _fields_ = (
        ("last_passed", ctypes.c_double),
        ("failed", ctypes.c_uint64),
        ("kept_back", ctypes.c_uint64),
        ("lost_recipients", ctypes.c_uint64),
        ("last_failure", ctypes.c_char * _REPLY_BYTES),
        ("refused_reload", ctypes.c_char * _FAULT_BYTES),
        ("learning", ctypes.c_char * _LEARNING_BYTES),  # JSON; unused pages take no memory
    )


_record = _Record.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Record)))
# Hashes of the recipients who got mail. On a collision, the newer hash replaces the older.
_served = memoryview(mmap.mmap(-1, _REMEMBERED_RECIPIENTS * 8)).cast("q")


def note_message(
    decision: Decision, fate: str, recipients: Sequence[str], replies: Sequence[str]
) -> None:
    """`replies` are the next hop's, one for each recipient. The milter and spamd have none."""
    served = [to for to, reply in zip(recipients, replies, strict=False) if reply.startswith("2")]
    if decision.action is Action.DEFER and decision.row is Row.OUTAGE:
        note_failure(next(f.test.description for f in decision.case.findings if f.test.defers))
    elif decision.action > Action.JUNK:
        _record.kept_back += 1
    elif served or fate == "accepted":
        _note_passed(served)
    elif not replies:
        return  # a copy that was not sent, since an earlier one was deferred
    elif decision.verdict == SPAM and replies[0].startswith("5"):
        _record.kept_back += 1  # the next hop may have checks of its own
    else:
        note_refusal(replies[0], recipients[0] if _ABOUT_RECIPIENT.match(replies[0]) else "")


def note_refusal(reply: str, recipient: str = "") -> None:
    """Notes a 4xx or 5xx from, or on behalf of, the next hop.

    `recipient` is set if the reply is about one recipient.
    """
    if recipient and (_ABOUT_RECIPIENT.match(reply) or _MAILBOX_UNAVAILABLE.match(reply)):
        _record.kept_back += 1
        place, mark = _place_of(recipient)
        if _served[place] == mark or (_OF_A_MAILBOX.match(reply) and _served[place] != ~mark):
            _served[place] = ~mark  # one full or deleted mailbox counts once
            _record.lost_recipients += 1
        _keep(reply)
    elif _ABOUT_MESSAGE.match(reply):
        _record.kept_back += 1
        _keep(reply)
    else:
        note_failure(reply)


def note_reload(fault: str) -> None:
    """Why the config was refused. Empty once one is taken."""
    _record.refused_reload = fault.encode(errors="replace")[:_FAULT_BYTES]


def note_learning(fault: str, unreadable: dict[str, str]) -> None:
    first = dict(islice(unreadable.items(), _MOST_UNREADABLE))
    # The standard encoder, since file names need not be UTF-8.
    _record.learning = json.dumps([fault, first]).encode()[:_LEARNING_BYTES]


def note_failure(reply: str) -> None:
    _record.failed += 1
    _keep(reply)


def _note_passed(recipients: Sequence[str]) -> None:
    _record.last_passed, _record.last_failure = time.time(), b""
    _record.failed = _record.kept_back = _record.lost_recipients = 0
    for place, mark in map(_place_of, recipients):
        _served[place] = mark


def _place_of(recipient: str) -> tuple[int, int]:
    mark = hash(fold_user(recipient))  # the same in all workers, since they are forked
    return mark % _REMEMBERED_RECIPIENTS, mark


def _keep(reply: str) -> None:
    """Stores the reply without addresses, since `forget` does not erase this record."""
    text = " ".join("..." if "@" in word else word for word in reply.split())
    _record.last_failure = text.encode(errors="replace")[:_REPLY_BYTES]


def setting_digests(config: Config) -> dict[str, str]:
    """A digest of each table or top-level setting. Omits the ledger's URL, with its password."""
    values = msgspec.structs.asdict(config) | {"state_dir": "", "ledger": bool(config.ledger)}
    return {key: xxh3_64_hexdigest(repr(value).encode()) for key, value in values.items()}


class HealthWriter:
    """Writes in place, which still works on a full disk."""

    def __init__(self, config: Config) -> None:
        self._path = Path(config.state_dir, HEALTH_FILE)
        self._settings = setting_digests(config)
        self._written = b""

    def update(self) -> None:
        counts = _record.failed, _record.kept_back, _record.lost_recipients
        texts = (t.decode(errors="replace") for t in (_record.last_failure, _record.refused_reload))
        start = json.dumps([[_record.last_passed, *counts, *texts], self._settings])
        data = f"[{start},{(_record.learning or b'[]').decode()}]".encode().ljust(_FILE_BYTES)
        if data != self._written:
            with suppress(OSError), open_private(self._path) as file:
                file.write(data.ljust(self._path.stat().st_size))
                self._written = data


def read_health(config: Config) -> Health:
    state_dir = Path(config.state_dir)
    with suppress(OSError, ValueError):
        (flow, settings), learning = json.loads((state_dir / HEALTH_FILE).read_bytes())
        if is_locked(state_dir / DAEMON_LOCK):
            return Health(MailFlow(*flow), settings, *learning)
    return Health()
