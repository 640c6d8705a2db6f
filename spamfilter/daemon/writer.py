"""The process that stores what workers hand over: lessons, stolen logins, hits and the history.

While the ledger is locked or down, the items wait in memory and are tried again.
"""

import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.msgpack import decode

from spamfilter import metrics
from spamfilter.classifier.reports import Report
from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.history import review
from spamfilter.history.table import History
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.intake import submit
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.retention import trusted_time
from spamfilter.ledger.rules import StoredRules
from spamfilter.ledger.submissions import Event, Journal, Submission
from spamfilter.logs import RetriedFault, log
from spamfilter.policy.accounts import stolen_rule
from spamfilter.policy.conditions import login_name
from spamfilter.reputation.aliases import id_of
from spamfilter.reputation.correspondents import SentMail
from spamfilter.scan.outbox import CHANNEL_BYTES, WAITING_ROWS, Kind

# For each kind separately, so strangers' mail cannot crowd out what users sent. About 25,000 rows.
MOST_WAITING_BYTES = 16 << 20
LABELS_PER_DAY = 1000  # from one host, so that a flood cannot fill the ledger
LAST_WAIT_SECONDS = 60  # for the ledger, at a stop, if lessons or stolen logins are waiting
_WRITE_SECONDS = 0.3
_ITEMS_PER_WRITE = 2000  # others wait for the ledger meanwhile
_TRIM_SECONDS = 5
# Sends the heartbeat, waits the given seconds, and returns whether the process was told to stop.
Wait = Callable[[float], bool]


def run_writer(config: Config, channel: tuple[socket.socket, socket.socket], wait: Wait) -> None:
    """Opens the ledger again after each fault."""
    inbox, fault = _Inbox(*channel), RetriedFault("storing waits")
    while True:
        try:
            with Ledger.open(config) as ledger:
                return _follow(config, ledger, inbox, wait, fault)
        except (Problem, OSError) as error:
            fault.note(error)
        if wait(_WRITE_SECONDS):
            inbox.close()
        if inbox.closed_at and not inbox.is_worth_waiting:
            return inbox.drop_lessons()


def _follow(
    config: Config, ledger: Ledger, inbox: "_Inbox", wait: Wait, fault: RetriedFault
) -> None:
    """Returns when told to stop, once all is stored."""
    history, next_trim, is_behind = History(ledger), 0.0, False
    if config.history.days:
        history.set_limits(config.history)
    while True:
        if wait(0 if is_behind else _WRITE_SECONDS):
            inbox.close()
        is_behind = False
        # Features need their rows, so they are taken first and stored last.
        taken = {kind: inbox.oldest(kind, _ITEMS_PER_WRITE) for kind in reversed(Kind)}
        for kind in Kind:
            if (items := taken[kind]) and not (kind is Kind.FEATURES and is_behind):
                try:
                    _store(config, ledger, kind, items)
                except (Problem, OSError):
                    raise
                except Exception as error:  # our bug: a retry would fail too, so drop the items
                    kind.count_as_lost(len(items))
                    fault.note(error)
                inbox.remove(kind, len(items))
                is_behind |= len(items) == _ITEMS_PER_WRITE
        if inbox.closed_at and not is_behind:
            return
        if time.monotonic() >= next_trim:
            now = trusted_time(ledger, time.time())
            review.trim(ledger, now)
            has_more = bool(config.history.days) and history.trim(now) | history.refresh()
            next_trim = time.monotonic() + (0 if has_more else _TRIM_SECONDS)
            fault.clear()


def _store(config: Config, ledger: Ledger, kind: Kind, items: list[bytes]) -> None:
    rules, state_dir = StoredRules(ledger.database), Path(config.state_dir)
    match kind:
        case Kind.STOLEN_LOGIN:
            found = (decode(item, type=tuple[str, str, float]) for item in reversed(items))
            is_forgotten = Forgotten.load(ledger.database).is_user
            stops = {login: reason for login, reason, at in found if not is_forgotten(login, at)}
            for login, reason in stops.items():
                if rules.add(rule := stolen_rule(login), login_name(login), reason):
                    metrics.STOLEN_LOGINS.add()
                    log.warning("login stopped", login=login, rule=rule.name, cause=reason)
                rules.copy_to(state_dir)
                Journal(state_dir).append([Submission.now(id_of(login), Event.STOPPED)])
        case Kind.SENT:
            submit(ledger, [decode(item, type=SentMail) for item in items])
        case Kind.LABEL:
            submit(ledger, [decode(item, type=Report) for item in items])
        case Kind.HITS:
            rules.count(Counter(name for item in items for name in decode(item, type=list[str])))
        case Kind.ROW:
            History(ledger).add(items)
            metrics.HISTORY_ROWS.add("stored", amount=len(items))
        case Kind.FEATURES:
            review.keep(ledger, [decode(item, type=tuple[bytes, float, bytes]) for item in items])


class _Inbox:
    """Takes items from the workers in a thread, which goes on while the database makes us wait."""

    def __init__(self, workers_end: socket.socket, our_end: socket.socket) -> None:
        self._workers_end, self._our_end = workers_end, our_end
        self._items = {kind: deque[bytes]() for kind in Kind}
        self._bytes = dict.fromkeys(Kind, 0)
        self._label_times: deque[float] = deque(maxlen=LABELS_PER_DAY)
        self._lock = threading.Lock()
        self.closed_at = 0.0
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self._thread.start()

    def oldest(self, kind: Kind, count: int) -> list[bytes]:
        with self._lock:
            return list(islice(self._items[kind], count))

    def remove(self, kind: Kind, count: int) -> None:
        with self._lock:
            self._bytes[kind] -= sum(len(self._items[kind].popleft()) for _ in range(count))
            WAITING_ROWS.set(len(self._items[Kind.ROW]))

    def close(self) -> None:
        """Returns once all that was sent so far has been received."""
        if not self.closed_at:
            self.closed_at = time.monotonic()
            self._workers_end.send(b"")
            self._thread.join()

    @property
    def is_worth_waiting(self) -> bool:
        has_any = any(self._items[kind] for kind in (Kind.STOLEN_LOGIN, Kind.SENT, Kind.LABEL))
        return has_any and time.monotonic() < self.closed_at + LAST_WAIT_SECONDS

    def drop_lessons(self) -> None:
        """Counts the waiting lessons as lost. The supervisor does so for the history's rows."""
        for kind in (Kind.SENT, Kind.LABEL):
            kind.count_as_lost(len(self._items[kind]))

    def _receive(self) -> None:
        split = msgspec.msgpack.Decoder(list[tuple[Kind, msgspec.Raw]]).decode
        while (datagram := self._our_end.recv(2 * CHANNEL_BYTES)) or not self.closed_at:
            with self._lock:
                for kind, item in split(datagram) if datagram else []:
                    if self._admits(kind):
                        self._items[kind].append(bytes(item))
                        self._bytes[kind] += len(item)
                    else:
                        kind.count_as_lost(1)
                WAITING_ROWS.set(len(self._items[Kind.ROW]))

    def _admits(self, kind: Kind) -> bool:
        if self._bytes[kind] > MOST_WAITING_BYTES:
            return False
        if kind is Kind.LABEL:
            times, now = self._label_times, time.monotonic()
            if len(times) == LABELS_PER_DAY and times[0] > now - 86400:
                return False
            times.append(now)
        return True
