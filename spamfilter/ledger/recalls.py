"""Which copies each recall moved, so that it can be undone and is not taken for a user's move.

Each move is noted before it is made. A move back is noted under the recall's number, negated.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spamfilter.classifier.reports import is_same_user
from spamfilter.ledger.database import batches, marks
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.ledger import Ledger

_UNDER_WAY_SECONDS = 60


class Move(NamedTuple):
    message: bytes
    owner: str  # as Dovecot names the user
    folder: str  # where the copy was


class NotedMove(NamedTuple):
    owner: str
    time: float
    is_back: bool  # out of Junk, by an undo


class Recall(NamedTuple):
    number: int
    time: float  # its reports have the same time, which is how an undo finds them
    moves: list[Move]


class RecallState(NamedTuple):
    """Of one user's copies of one message."""

    is_recalled: bool
    is_put_back: bool


def add_recall(ledger: Ledger, moves: Sequence[Move]) -> Recall:
    database, now = ledger.database, time.time()
    with database.writing():
        database.run("UPDATE history_state SET last_recall = last_recall + 1")
        ((number,),) = database.run("SELECT last_recall FROM history_state")
        # An empty first row records the recall itself, even if it moved no message.
        _insert(ledger, number, now, [Move(b"", "", ""), *moves])
    return Recall(number, now, list(moves))


def add_moves_back(ledger: Ledger, number: int, moves: Sequence[Move]) -> None:
    with ledger.database.writing():
        _insert(ledger, -number, time.time(), moves)


def _insert(ledger: Ledger, number: int, now: float, moves: Sequence[Move]) -> None:
    rows = [(number, now, *move) for move in moves]
    ledger.database.insert("recalls", "recall, time, message, owner, folder", rows)


def moves_of(ledger: Ledger, messages: Iterable[bytes]) -> defaultdict[bytes, list[NotedMove]]:
    """Of each message, the earliest first."""
    moves = defaultdict(list)
    for batch in batches(set(messages) - {b""}):
        select = (
            f"SELECT message, owner, time, recall FROM recalls WHERE message IN ({marks(batch)})"
        )
        for message, owner, noted, number in ledger.database.run(f"{select} ORDER BY time", batch):
            moves[message].append(NotedMove(owner, noted, is_back=number < 0))
    return moves


def state_of(ledger: Ledger, message: bytes, user: str) -> RecallState:
    moves = [m for m in moves_of(ledger, [message])[message] if is_same_user(m.owner, user)]
    # Ignore a recall of the last minute: the source may still be seeing the move of an earlier
    # undo.
    made = [m for m in moves if m.is_back or time.time() - m.time > _UNDER_WAY_SECONDS]
    return RecallState(not all(m.is_back for m in moves), bool(made) and made[-1].is_back)


def find_recall(ledger: Ledger, number: int) -> Recall | None:
    select = "SELECT time, message, owner, folder FROM recalls WHERE recall = ?"
    rows = ledger.database.run(select, (number,))
    return Recall(number, rows[0][0], [Move(*r[1:]) for r in rows if r[1]]) if rows else None


def recall_numbers(ledger: Ledger) -> list[int]:
    select = "SELECT DISTINCT recall FROM recalls WHERE recall > 0 ORDER BY 1"
    return [n for (n,) in ledger.database.run(select)]


def recalls_of(ledger: Ledger, messages: Iterable[bytes]) -> dict[bytes, int]:
    """The latest recall of each of these messages that has one."""
    latest: dict[bytes, int] = {}
    for batch in batches(filter(None, messages)):
        select = f"SELECT message, MAX(recall) FROM recalls WHERE message IN ({marks(batch)})"
        latest |= dict(ledger.database.run(f"{select} AND recall > 0 GROUP BY message", batch))
    return latest


def drop_recall(ledger: Ledger, number: int) -> None:
    with ledger.database.writing():
        ledger.database.run("DELETE FROM recalls WHERE recall = ?", (number,))


def erase_before(ledger: Ledger, time: float) -> None:
    if ledger.database.run("SELECT 1 FROM recalls WHERE time < ? LIMIT 1", (time,)):
        with ledger.database.writing():
            ledger.database.run("DELETE FROM recalls WHERE time < ?", (time,))


def forget(ledger: Ledger, forgotten: Forgotten) -> None:
    with ledger.database.writing():
        owners = ledger.database.run("SELECT owner, MIN(time) FROM recalls GROUP BY owner")
        theirs = [(owner,) for owner, time in owners if forgotten.is_recipient(owner, time)]
        ledger.database.run_many("DELETE FROM recalls WHERE owner = ?", theirs)
