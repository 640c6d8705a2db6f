"""The process that learns: runs the feedback sources, follows the ledger, and does its upkeep."""

import math
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from spamfilter import metrics
from spamfilter.classifier.reports import CLASSES
from spamfilter.config import Config
from spamfilter.daemon.children import HAS_MODEL, Beat, is_told_to_stop
from spamfilter.daemon.sharing import keep_sharing
from spamfilter.daemon.upkeep import keep_keys_current, keep_tidy
from spamfilter.errors import Problem
from spamfilter.feedback.sources import all_sources
from spamfilter.feedback.watcher import Watcher
from spamfilter.ledger import live_accuracy as live
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.retention import advance_clock
from spamfilter.ledger.state import WRITER_LOCK, try_lock
from spamfilter.ledger.trainer import Trainer
from spamfilter.logs import RetriedFault, log
from spamfilter.scan.health import note_learning
from spamfilter.scan.recording import MARKED, PASSED
from spamfilter.shared_memory import Cell

POLL_SECONDS = 0.2
RETRY_SECONDS = 1.0
SEAL_AFTER_SECONDS = 30  # without learning
LIVE_SECONDS = 5
CLOCK_SECONDS = 60
_NICENESS = 10  # mail comes first

# How many marked and passed messages the ledger has counted. These cells outlive the learning
# process, so its replacement after a crash or a reload counts nothing twice.
_STORED = (Cell(), Cell())


def run_learning(config: Config, beat: Beat) -> None:
    os.nice(_NICENESS)
    while not (lock := try_lock(Path(config.state_dir, WRITER_LOCK))):
        beat()
        if is_told_to_stop(POLL_SECONDS):
            return
    with lock:
        _Learning(config, beat).run()


def _chores(config: Config) -> Iterator[Callable[[Config], None]]:
    """Each runs in a thread of its own."""
    yield from (keep_sharing, keep_tidy, keep_keys_current)
    if config.notices.to or config.notices.digest:
        from spamfilter.notices import schedule  # slow to load

        if config.notices.to:
            yield schedule.keep_notifying
        if config.notices.digest:
            yield schedule.keep_sending_digests


class _Learning:
    def __init__(self, config: Config, beat: Beat) -> None:
        self._config = config
        self._beat = beat
        self._trainer = Trainer(config)
        self._watchers = [Watcher(config, new_source) for new_source in all_sources(config)]
        self._traffic = _TrafficRecorder()
        self._fault = RetriedFault("learning waits")
        self._rebuild_reason = ""

    def run(self) -> None:
        for watcher in self._watchers:
            watcher.start()
        for chore in _chores(self._config):
            threading.Thread(target=chore, args=(self._config,), daemon=True).start()
        self._publish()
        while True:
            try:
                with Ledger.open(self._config) as ledger:
                    self._follow(ledger)
                break
            except (Problem, OSError) as error:
                self._trainer.abandon_rebuild()
                self._fault.note(error)
                self._publish()
                if is_told_to_stop(RETRY_SECONDS):
                    break
        self._trainer.seal()

    def _follow(self, ledger: Ledger) -> None:
        """Returns when told to stop."""
        next_live = last_work = 0.0
        last_clock = time.monotonic()
        while True:
            has_more = self._trainer.step(ledger)
            now = time.monotonic()
            if has_more:
                last_work = now
            elif now - last_work > SEAL_AFTER_SECONDS:
                self._trainer.seal()
            if now >= next_live:
                self._traffic.record(ledger)
                _publish_live_accuracy(ledger)
                next_live = now + LIVE_SECONDS
            if now >= last_clock + CLOCK_SECONDS:
                advance_clock(ledger, time.time(), now - last_clock)
                last_clock = now
            if self._fault.text:
                log.info("learning goes on")
                self._fault.clear()
            self._publish()
            if is_told_to_stop(0 if has_more else POLL_SECONDS):
                self._traffic.record(ledger)
                return

    def _publish(self) -> None:
        now, file, reason = time.monotonic(), self._trainer.file, self._trainer.rebuild_reason
        if reason != self._rebuild_reason:
            log.info(
                "model needs a rebuild" if reason else "model rebuilt",
                cause=reason or self._rebuild_reason,
            )
            self._rebuild_reason = reason
        if file:
            learned, missing = file.model.classifier.learned, file.model.classifier.missing
            for label in (*CLASSES, *self._config.categories):
                metrics.LEARNED.set(label, to=learned.get(label, 0))
            for label in CLASSES:
                metrics.MODEL_MISSING.set(label, to=missing.get(label, 0))
            metrics.LAST_LEARNED.set(to=file.position.time)
        metrics.MODEL_READY.set(to=bool(file and not file.model.classifier.missing))
        HAS_MODEL.set(bool(file))
        metrics.LEDGER_UP.set(to=not self._fault.text)
        metrics.LEDGER_LAG.set(to=now - self._trainer.matched_at)
        metrics.FEEDBACK_LAG.set(to=max((now - w.last_pass for w in self._watchers), default=0))
        self._publish_health()
        self._beat()

    def _publish_health(self) -> None:
        unreadable: dict[str, str] = {}
        counts = dict.fromkeys((watcher.source.kind for watcher in self._watchers), 0)
        for watcher in self._watchers:
            of_source = dict(watcher.source.unreadable)
            unreadable |= of_source
            counts[watcher.source.kind] += len(of_source)
        for kind, count in counts.items():
            metrics.UNREADABLE.set(kind, to=count)
        faults = (fault.text for fault in (self._fault, *(w.fault for w in self._watchers)))
        note_learning(next(filter(None, faults), ""), unreadable)


class _TrafficRecorder:
    """Carries the workers' counts of verdicts to the ledger."""

    def __init__(self) -> None:
        self._run = secrets.token_hex(8)
        self._hour = live.hour_of(time.time())
        self._at_start_of_hour = _stored()

    def record(self, ledger: Ledger) -> None:
        totals = [int(MARKED.total()), int(PASSED.total())]
        if totals != _stored():
            pairs = zip(totals, self._at_start_of_hour, strict=True)
            marked, passed = (now - then for now, then in pairs)
            live.record_traffic(ledger, self._run, self._hour, marked, passed)
            for kind, cell, total in zip(("marked", "passed"), _STORED, totals, strict=True):
                cell.set(total)
                metrics.RECORDED.set(kind, to=total)
        if (hour := live.hour_of(time.time())) != self._hour:
            self._hour, self._at_start_of_hour = hour, totals


def _stored() -> list[int]:
    return [int(cell.total()) for cell in _STORED]


def _publish_live_accuracy(ledger: Ledger) -> None:
    accuracy = live.live_accuracy(ledger, time.time())
    for outcome, count in accuracy._asdict().items():
        metrics.LIVE_MESSAGES.set(outcome, to=count)
    for measure, ratio in accuracy.ratios.items():
        metrics.LIVE_RATIO.set(measure, to=math.nan if ratio is None else ratio)
