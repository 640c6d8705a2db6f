"""Stores what scans have to teach, without ever making a scan wait.

While the ledger is locked or down, the entries wait in memory and are tried again.
"""

import threading
import time
from collections import deque
from itertools import islice

from spamfilter import metrics
from spamfilter.classifier.reports import Report
from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.ledger.database import BATCH
from spamfilter.ledger.ledger import Ledger, submit
from spamfilter.logs import RetriedFault
from spamfilter.reputation.correspondents import SentMail

# Past these, entries are dropped. They are counted apart, so that strangers' mail cannot crowd out
# what users sent. A label holds a message's text, and a sent message only some hashes.
MOST_WAITING_LABELS = 500
MOST_WAITING_SENT = 50_000
LABELS_PER_DAY = 1000  # from one worker, so that a flood cannot fill the ledger
FLUSH_SECONDS = 60  # that a worker which is told to stop waits for the ledger
_GATHER_SECONDS = 0.2  # so that a busy worker stores many entries in one transaction
_RETRY_SECONDS = 1.0


class BackgroundWriter:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._labels: deque[Report] = deque()
        self._sent: deque[SentMail] = deque()
        self._changed = threading.Condition()
        self._label_times: deque[float] = deque(maxlen=LABELS_PER_DAY)
        self._thread: threading.Thread | None = None
        self._fault = RetriedFault("lessons wait")

    def add(self, entry: Report | SentMail) -> None:
        with self._changed:
            if isinstance(entry, SentMail) and len(self._sent) < MOST_WAITING_SENT:
                self._sent.append(entry)
            elif isinstance(entry, Report) and self._has_room_for_a_label():
                self._labels.append(entry)
            else:
                metrics.SKIPS.add("dropped")
            self._changed.notify_all()
        if not self._thread:
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting(), FLUSH_SECONDS)
            metrics.SKIPS.add("dropped", amount=self._waiting())

    def _waiting(self) -> int:
        return len(self._labels) + len(self._sent)

    def _has_room_for_a_label(self) -> bool:
        times, now = self._label_times, time.monotonic()
        is_day_full = len(times) == LABELS_PER_DAY and times[0] > now - 86400
        if is_day_full or len(self._labels) >= MOST_WAITING_LABELS:
            return False
        times.append(now)
        return True

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._waiting)
            time.sleep(_GATHER_SECONDS)
            with self._changed:
                sent, labels = list(islice(self._sent, BATCH)), list(islice(self._labels, BATCH))
            try:
                with Ledger.open(self._config) as ledger:
                    submit(ledger, [*sent, *labels])
                self._fault.clear()
            except (Problem, OSError) as error:
                self._fault.note(error)
                time.sleep(_RETRY_SECONDS)
                continue
            except Exception as error:  # a fault of ours, which the same entries would meet again
                metrics.SKIPS.add("dropped", amount=len(sent) + len(labels))
                self._fault.note(error)
            with self._changed:
                for queue, done in ((self._sent, sent), (self._labels, labels)):
                    for _ in done:
                        queue.popleft()
                self._changed.notify_all()
