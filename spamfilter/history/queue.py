"""Carries rows from the workers to a process that stores them, so no scan waits for the ledger."""

import asyncio
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

import msgspec

from spamfilter import metrics
from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.history.row import DraftRow, storable
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.retention import trusted_time
from spamfilter.logs import RetriedFault, log, where
from spamfilter.shared_memory import HeldCell

_CHANNEL_BYTES = 1 << 20  # asked for; the kernel's default allows 416 KiB
_ROWS_PER_DATAGRAM = 32
_GATHER_SECONDS = 0.1  # waking the other process costs more than making a row
_MOST_WAITING_BYTES = 16 << 20  # while the ledger is down: about 25,000 rows
_WRITE_SECONDS = 0.5
_ROWS_PER_WRITE = 2000  # others wait for the ledger meanwhile
_TRIM_SECONDS = 5
# Shows that the process is alive, waits so many seconds, and says whether it was told to stop.
Wait = Callable[[float], bool]

# Rows in a process's memory. The supervisor counts as lost what an ended process still had.
WAITING_ROWS = HeldCell()


def open_channel() -> tuple[socket.socket, socket.socket]:
    """The workers' end, and the other. A datagram is a list of encoded rows."""
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHANNEL_BYTES)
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


def run_writer(config: Config, channel: tuple[socket.socket, socket.socket], wait: Wait) -> None:
    """The process that stores the history. It opens the ledger again after each fault."""
    inbox, fault = _Inbox(*channel), RetriedFault("history waits")
    while True:
        try:
            with Ledger.open(config) as ledger:
                return _store(config, History(ledger), inbox, wait, fault)
        except (Problem, OSError) as error:
            fault.note(error)
        if inbox.is_closed or wait(_WRITE_SECONDS):
            return inbox.close()


def _store(
    config: Config, history: History, inbox: "_Inbox", wait: Wait, fault: RetriedFault
) -> None:
    """Returns when told to stop."""
    history.set_limits(config.history)
    next_trim = 0.0
    while not inbox.is_closed:
        if wait(_WRITE_SECONDS):
            inbox.close()
        while rows := inbox.oldest(_ROWS_PER_WRITE):
            history.add(rows)
            inbox.remove(rows)
            metrics.HISTORY_ROWS.add("stored", amount=len(rows))
            if wait(0):
                inbox.close()
            if len(rows) < _ROWS_PER_WRITE:
                break
        if time.monotonic() >= next_trim and not inbox.is_closed:
            has_more = history.trim(trusted_time(history.ledger, time.time()))
            has_more |= history.refresh()
            next_trim = time.monotonic() + (0 if has_more else _TRIM_SECONDS)
            fault.clear()


class _Inbox:
    """Takes rows from the workers in a thread, which goes on while the database makes us wait."""

    def __init__(self, workers_end: socket.socket, our_end: socket.socket) -> None:
        self._workers_end, self._our_end = workers_end, our_end
        self._rows: deque[bytes] = deque()
        self._bytes = 0
        self._lock = threading.Lock()
        self.is_closed = False
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self._thread.start()

    def oldest(self, count: int) -> list[bytes]:
        with self._lock:
            return list(islice(self._rows, count))

    def remove(self, oldest: list[bytes]) -> None:
        with self._lock:
            self._bytes -= sum(len(self._rows.popleft()) for _ in oldest)
            WAITING_ROWS.set(len(self._rows))

    def close(self) -> None:
        """Returns once all that was sent so far has been received."""
        if not self.is_closed:
            self.is_closed = True
            self._workers_end.send(b"")
            self._thread.join()

    def _receive(self) -> None:
        decode = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
        while (datagram := self._our_end.recv(2 * _CHANNEL_BYTES)) or not self.is_closed:
            rows = list(map(bytes, decode(datagram))) if datagram else []
            with self._lock:
                if self._bytes > _MOST_WAITING_BYTES:
                    metrics.HISTORY_ROWS.add("lost", amount=len(rows))
                    continue
                self._rows += rows
                self._bytes += sum(map(len, rows))
                WAITING_ROWS.set(len(self._rows))
