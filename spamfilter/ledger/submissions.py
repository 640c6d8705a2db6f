"""What each account has sent lately, for all workers and hosts to see.

A worker appends a short record to the day's journal, and reads what the others have appended. The
kernel keeps such appends whole and in order, so nobody takes a lock or waits for a database. Hosts
that share a ledger pass their records to each other through it.
"""

import os
import secrets
import struct
import time
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from spamfilter.ledger.database import Database
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.state import open_private

DAY = 86400
_PREFIX = "logins-"
# A record's size divides a disk block, so a full disk never leaves half a record.
_RECORD = struct.Struct("<8s8sdiii8s8s12x")


class Event(IntEnum):
    SENT = 0
    SENT_FROM_NEW = 1  # from a network that is new to the account
    STOPPED = 2  # a rule has been added to stop the account
    VOUCHED_FOR = 3  # the postmaster has released its mail


class Submission(NamedTuple):
    id: bytes
    account: bytes  # `id_of` its name
    time: float
    event: int
    recipients: int = 0
    strangers: int = 0  # among those
    network: bytes = b""  # a keyed hash
    text: bytes = b""  # likewise

    @classmethod
    def now(cls, account: bytes, event: int = Event.SENT) -> "Submission":
        return cls(secrets.token_bytes(8), account, time.time(), event)

    def undone(self) -> "Submission":
        """The record that takes this one back, for a message that was deferred."""
        new_id = secrets.token_bytes(8)
        return self._replace(id=new_id, recipients=-self.recipients, strangers=-self.strangers)


def today() -> int:
    return int(time.time() // DAY)


class Journal:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._read_bytes: dict[int, int] = {}  # of each day's file

    def append(self, submissions: Iterable[Submission]) -> None:
        if records := b"".join(_RECORD.pack(*each) for each in submissions):
            with open_private(self._path(today()), os.O_APPEND) as file:
                file.write(records)

    def read_new(self) -> list[Submission]:
        """At first, all of yesterday's and today's."""
        submissions, day = [], today()
        self._read_bytes = {each: self._read_bytes.get(each, 0) for each in (day - 1, day)}
        for each, start in self._read_bytes.items():
            submissions += (new := _read(self._path(each), start))
            self._read_bytes[each] += len(new) * _RECORD.size
        return submissions

    def expire(self) -> None:
        kept = {self._path(today() + days) for days in (-1, 0, 1)}
        for path in set(self._state_dir.glob(f"{_PREFIX}*")) - kept:
            path.unlink(missing_ok=True)

    def forget(self, forgotten: Forgotten) -> None:
        """Overwrites their records in place, since workers may be appending."""
        for path in self._state_dir.glob(f"{_PREFIX}*") if forgotten.latest else ():
            with open_private(path) as file:
                for number, each in enumerate(_read(path, 0)):
                    if forgotten.has_any([each.account], each.time):
                        os.pwrite(file.fileno(), bytes(_RECORD.size), number * _RECORD.size)

    def _path(self, day: int) -> Path:
        return self._state_dir / f"{_PREFIX}{day}.{_RECORD.size}"  # `expire` removes other layouts


def _read(path: Path, start: int) -> list[Submission]:
    try:
        with path.open("rb", buffering=0) as file:
            file.seek(start)
            data = file.readall()
    except FileNotFoundError:
        return []
    whole = data[: len(data) - len(data) % _RECORD.size]
    return list(map(Submission._make, _RECORD.iter_unpack(whole)))


class Exchange:
    """Syncs records between this host's journal and the ledger. Make a new one after a fault."""

    def __init__(self, database: Database, state_dir: Path) -> None:
        self._database, self._journal = database, Journal(state_dir)
        self._seq = 0
        self._in_both: set[bytes] = set()

    def step(self) -> None:
        run, oldest = self._database.run, time.time() - DAY
        rows = run("SELECT seq, record FROM submissions WHERE seq > ? ORDER BY seq", (self._seq,))
        self._seq = rows[-1][0] if rows else self._seq
        theirs = self._unknown((Submission(*_RECORD.unpack(record)) for _, record in rows), oldest)
        ours = self._unknown(self._journal.read_new(), oldest)
        self._in_both |= {*theirs, *ours}
        self._journal.append(each for id, each in theirs.items() if id not in ours)
        if new := [each for id, each in ours.items() if id not in theirs]:
            with self._database.writing():
                # From the clock, so that the numbers go on rising after all rows have expired.
                ((last,),) = run("SELECT MAX(seq) FROM submissions")
                first = max((last or 0) + 1, time.time_ns() // 1000)
                forgotten = Forgotten.load(self._database)
                values = [
                    (seq, each.account, each.time, _RECORD.pack(*each))
                    for seq, each in enumerate(new, first)
                    if not forgotten.has_any([each.account], each.time)
                ]
                self._database.insert("submissions", "seq, login, time, record", values)

    def _unknown(self, submissions: Iterable[Submission], oldest: float) -> dict[bytes, Submission]:
        return {s.id: s for s in submissions if s.time > oldest and s.id not in self._in_both}


def expire(database: Database, state_dir: Path) -> None:
    Journal(state_dir).expire()
    if database.run("SELECT 1 FROM submissions LIMIT 1"):
        with database.writing():
            database.run("DELETE FROM submissions WHERE time < ?", (time.time() - DAY,))


def forget(database: Database, state_dir: Path, forgotten: Forgotten) -> None:
    Journal(state_dir).forget(forgotten)
    with database.writing():
        rows = database.run("SELECT login, MIN(time) FROM submissions GROUP BY login")
        theirs = [(login,) for login, first in rows if forgotten.has_any([bytes(login)], first)]
        database.run_many("DELETE FROM submissions WHERE login = ?", theirs)
