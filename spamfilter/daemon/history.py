"""The process that stores the history, so that no scan waits for the database."""

import socket
import threading
import time
from collections import deque
from itertools import islice

import msgspec

from spamfilter import metrics
from spamfilter.config import Config
from spamfilter.daemon.children import Beat, is_told_to_stop
from spamfilter.errors import Problem
from spamfilter.logs import RetriedFault
from spamfilter.scan.history_queue import CHANNEL_BYTES, WAITING_ROWS
from spamfilter.store.history import History
from spamfilter.store.ledger import Ledger
from spamfilter.store.retention import trusted_time

MOST_WAITING_BYTES = 16 << 20  # while the ledger is down: about 25,000 rows
WRITE_SECONDS = 0.5
_ROWS_PER_WRITE = 2000  # others wait for the ledger meanwhile
_TRIM_SECONDS = 5


def run_history(config: Config, channel: tuple[socket.socket, socket.socket], beat: Beat) -> None:
    inbox, fault = _Inbox(*channel), RetriedFault("history waits")
    while True:
        beat()
        try:
            with Ledger.open(config) as ledger:
                return _store(config, History(ledger), inbox, beat, fault)
        except (Problem, OSError) as error:
            fault.note(error)
        if inbox.is_closed or is_told_to_stop(WRITE_SECONDS):
            return inbox.close()


def _store(
    config: Config, history: History, inbox: "_Inbox", beat: Beat, fault: RetriedFault
) -> None:
    """Returns when told to stop."""
    history.set_limits(config.history)
    next_trim = 0.0
    while not inbox.is_closed:
        if is_told_to_stop(WRITE_SECONDS):
            inbox.close()
        while rows := inbox.oldest(_ROWS_PER_WRITE):
            history.add(rows)
            inbox.remove(rows)
            metrics.HISTORY_ROWS.add("stored", amount=len(rows))
            beat()
            if len(rows) < _ROWS_PER_WRITE:
                break
        if time.monotonic() >= next_trim and not inbox.is_closed:
            has_more = history.trim(trusted_time(history.ledger, time.time()))
            next_trim = time.monotonic() + (0 if has_more else _TRIM_SECONDS)
            fault.clear()
        beat()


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
        while (datagram := self._our_end.recv(2 * CHANNEL_BYTES)) or not self.is_closed:
            rows = list(map(bytes, decode(datagram))) if datagram else []
            with self._lock:
                if self._bytes > MOST_WAITING_BYTES:
                    metrics.HISTORY_ROWS.add("lost", amount=len(rows))
                    continue
                self._rows += rows
                self._bytes += sum(map(len, rows))
                WAITING_ROWS.set(len(self._rows))
