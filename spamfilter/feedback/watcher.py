"""Runs each configured source, pass after pass, whatever fails."""

import threading
import time
from contextlib import closing
from pathlib import Path

from spamfilter.config import Config
from spamfilter.errors import NewerFormat, StateProblem
from spamfilter.feedback import sync_state
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.sources import NewSource
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.ledger import Ledger
from spamfilter.logs import RetriedFault, log

RETRY_SECONDS = 2.0


class Watcher(threading.Thread):
    """A thread for one source. It may be killed at any moment: see `Collector`."""

    def __init__(self, config: Config, new_source: NewSource) -> None:
        super().__init__(daemon=True)
        self._new_source = new_source
        self.source = new_source()
        self.last_pass = time.monotonic()
        self.fault = RetriedFault("feedback waits", source=self.source.kind)
        self._config = config
        self._logged: set[str] = set()

    def run(self) -> None:
        is_suspect = False
        while True:
            try:
                self._watch(is_suspect)
            except Exception as error:
                self.fault.note(error)
                is_suspect = isinstance(error, StateProblem)
                time.sleep(RETRY_SECONDS)
                # Start a new source: the failed one has marked messages as seen whose reports were
                # not stored.
                self.source = self._new_source()

    def _watch(self, is_suspect: bool) -> None:
        state_dir = Path(self._config.state_dir)
        with (
            Ledger.open(self._config) as ledger,
            closing(open_sync_state(state_dir, is_suspect)) as state,
        ):
            collector = Collector(self._config, ledger, state, self.source.kind)
            while True:
                collector.start_pass()
                seconds = self.source.poll(collector)
                collector.commit()
                self.last_pass = time.monotonic()
                self.fault.clear()
                self._log(collector)
                self.source.wait(seconds)

    def _log(self, collector: Collector) -> None:
        if collector.outcomes:
            counts = {f"{first}_{second}": n for (first, second), n in collector.outcomes.items()}
            log.info("feedback", source=self.source.kind, **counts)
            collector.outcomes.clear()
        unreadable = dict(self.source.unreadable)
        for name in unreadable.keys() - self._logged:
            log.warning("unreadable", source=self.source.kind, name=name, cause=unreadable[name])
        self._logged = set(unreadable)


def open_sync_state(state_dir: Path, is_suspect: bool = False) -> SyncState:
    """Opens the sync state, and starts afresh if it is damaged.

    The slow integrity check runs only if `is_suspect`.
    """
    try:
        state = SyncState(state_dir)
        if is_suspect and state.database.run("PRAGMA quick_check") != [("ok",)]:
            raise StateProblem
        return state
    except NewerFormat:
        raise
    except StateProblem:
        log.warning("the feedback state is damaged; reading all folders again")
        for file in state_dir.glob(f"{sync_state.FILE_NAME}*"):
            file.unlink(missing_ok=True)
        return SyncState(state_dir)
