"""Runs `doctor` beside the pages, which cannot wait for a dead resolver or a large site."""

import threading
import time

from spamfilter.admin.diagnosis import Diagnosis
from spamfilter.admin.doctor import examine
from spamfilter.admin.status import Status
from spamfilter.config import Config
from spamfilter.errors import Problem

FRESH_SECONDS = 60
_PATIENCE_SECONDS = 0.3


class Checkup:
    def __init__(self) -> None:
        self.findings: list[Diagnosis] = []  # empty until the first run has ended
        self.time = 0.0
        self._state: object = None
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def start(self, config: Config) -> None:
        with self._lock:
            if not self.is_running:
                self._thread = threading.Thread(target=self._run, args=(config,), daemon=True)
                self._thread.start()

    def refresh(self, config: Config, status: Status | None) -> None:
        """Runs again if the findings are old, or may contradict the status shown beside them."""
        state = status and (status.missing, status.fault, status.unreadable)
        if not self.is_running and (
            state != self._state or time.time() > self.time + FRESH_SECONDS
        ):
            self._state = state
            self.start(config)
        if self._thread:
            self._thread.join(_PATIENCE_SECONDS)

    def _run(self, config: Config) -> None:
        try:
            self.findings = list(examine(config))
        except (Problem, OSError) as error:
            self.findings = [Diagnosis("failed", "doctor", f"{error}: run spamfilter doctor")]
        self.time = time.time()
