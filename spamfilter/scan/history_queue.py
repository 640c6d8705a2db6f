"""Hands the history's rows from a worker to the process that stores them, without ever waiting."""

import asyncio
import socket
from collections.abc import Sequence

import msgspec

from spamfilter import metrics
from spamfilter.logs import log, where
from spamfilter.scan.draft_row import DraftRow, storable
from spamfilter.shared_memory import HeldCell

CHANNEL_BYTES = 1 << 20  # asked for; the kernel's default allows 416 KiB
_ROWS_PER_DATAGRAM = 32
_GATHER_SECONDS = 0.1  # waking the other process costs more than making a row

# Rows in a process's memory. The supervisor counts as lost what an ended process still had.
WAITING_ROWS = HeldCell()


def open_channel() -> tuple[socket.socket, socket.socket]:
    """The workers' end, and the other. A datagram is a list of encoded rows."""
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CHANNEL_BYTES)
    return ends


class HistoryQueue:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._drafts: list[DraftRow] = []
        self._recipients = 0

    def add(self, draft: DraftRow, action: str, replies: Sequence[str]) -> None:
        row = draft.row
        row.action = action
        row.replies = list(map(storable, replies[:1] if len(set(replies)) == 1 else replies))
        if not self._drafts:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.flush)
        self._drafts.append(draft)
        WAITING_ROWS.add(1)
        # Only its recipients can make a row large, so they count towards a full datagram.
        self._recipients += max(len(row.recipients), 1)
        if self._recipients >= _ROWS_PER_DATAGRAM:
            self.flush()

    def flush(self) -> None:
        drafts, self._drafts, self._recipients = self._drafts, [], 0
        WAITING_ROWS.set(0)
        try:
            if rows := [draft.finished() for draft in drafts]:
                self._channel.send(msgspec.msgpack.encode(rows), socket.MSG_DONTWAIT)
        except Exception as error:  # no fault of the history may reach a client
            metrics.HISTORY_ROWS.add("lost", amount=len(drafts))
            if not isinstance(error, OSError):
                log.error("history failed", fault=where(error))
