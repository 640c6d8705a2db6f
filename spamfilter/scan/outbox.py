"""The one channel by which workers hand over what must be stored, so that no scan waits for it.

A datagram is a list of items, each with its kind. `daemon/writer.py` is the other end.
"""

import asyncio
import socket
from enum import IntEnum

import msgspec

from spamfilter import metrics
from spamfilter.history.row import DraftRow
from spamfilter.logs import log, where
from spamfilter.reputation.correspondents import SentMail
from spamfilter.shared_memory import HeldCell

CHANNEL_BYTES = 1 << 20  # asked for; the kernel's default allows 416 KiB
_FULL = 32  # items, or recipients of rows, that fill a datagram
_FACTS_PER_ITEM = 300
_GATHER_SECONDS = 0.1  # waking the other process costs more than making a row

# Rows that wait in a process's memory. If the process ends, the supervisor counts them as lost.
WAITING_ROWS = HeldCell()


class Kind(IntEnum):
    """In the order in which they are stored."""

    STOLEN_LOGIN = 0  # its name, the reason and the time
    SENT = 1  # a `SentMail`
    LABEL = 2  # a `Report`
    HITS = 3  # the names of the rules that had a say on one message
    ROW = 4  # a `DraftRow`, which arrives as its `HistoryRow`
    FEATURES = 5  # a row's identity and time, and its packed features for the review

    def count_as_lost(self, count: int) -> None:
        if self is Kind.ROW:
            metrics.HISTORY_ROWS.add("lost", amount=count)
        elif self in (Kind.SENT, Kind.LABEL):
            metrics.SKIPS.add("dropped", amount=count)


def open_channel() -> tuple[socket.socket, socket.socket]:
    """The workers' end, and the writer's."""
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CHANNEL_BYTES)
    return ends


def _room_for(item: object) -> int:
    if isinstance(item, DraftRow):
        return max(len(item.row.recipients), 1)
    return 1 + len(item.facts) // _FACTS_PER_ITEM if isinstance(item, SentMail) else 1


class Outbox:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._items: list[tuple[Kind, object]] = []
        self._filled = 0

    def add(self, kind: Kind, item: object) -> None:
        if not self._items:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.flush)
        self._items.append((kind, item))
        self._filled += _room_for(item)
        WAITING_ROWS.add(kind is Kind.ROW)
        if self._filled >= _FULL or kind in (Kind.LABEL, Kind.FEATURES):  # which are large
            self.flush()

    def flush(self) -> None:
        items, self._items, self._filled = self._items, [], 0
        WAITING_ROWS.set(0)
        try:
            if done := [(k, i.finished() if isinstance(i, DraftRow) else i) for k, i in items]:
                self._channel.send(msgspec.msgpack.encode(done), socket.MSG_DONTWAIT)
        except Exception as error:  # no fault of ours here may reach a client
            for kind, _ in items:
                kind.count_as_lost(1)
            if not isinstance(error, OSError):
                log.error("history failed", fault=where(error))
