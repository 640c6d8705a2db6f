"""Stores what scans have to teach, without ever making a scan wait."""

import queue
import threading
import time
from collections import deque

from spamfilter import metrics
from spamfilter.config import Config
from spamfilter.learning.submission import submit
from spamfilter.logs import RetriedFault
from spamfilter.model.report import CLASSES, Report
from spamfilter.store.ledger import Ledger

MOST_WAITING = 200  # reports; more are dropped, as are those that the ledger does not take
LABELS_PER_DAY = 1000  # from one worker, so that a flood cannot fill the ledger
_GATHER_SECONDS = 0.2  # so that a busy worker stores many reports in one transaction


class BackgroundWriter:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._waiting: queue.Queue[Report] = queue.Queue(MOST_WAITING)
        self._label_times: deque[float] = deque(maxlen=LABELS_PER_DAY)
        self._thread: threading.Thread | None = None
        self._fault = RetriedFault("lessons dropped")

    def add(self, report: Report) -> None:
        if self._waiting.full() or (report.label in CLASSES and not self._has_room_today()):
            metrics.SKIPS.add("dropped")
            return
        self._waiting.put(report)
        if not self._thread:
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    def flush(self) -> None:
        self._waiting.join()

    def _has_room_today(self) -> bool:
        times, now = self._label_times, time.monotonic()
        if len(times) == LABELS_PER_DAY and times[0] > now - 86400:
            return False
        times.append(now)
        return True

    def _run(self) -> None:
        while True:
            reports = [self._waiting.get()]
            time.sleep(_GATHER_SECONDS)
            reports += [self._waiting.get() for _ in range(self._waiting.qsize())]
            try:
                with Ledger.open(self._config) as ledger:
                    submit(ledger, reports)
                self._fault.clear()
            except Exception as error:
                metrics.SKIPS.add("dropped", amount=len(reports))
                self._fault.note(error)
            finally:
                for _ in reports:
                    self._waiting.task_done()
