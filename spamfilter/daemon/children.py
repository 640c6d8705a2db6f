"""Forked processes that die with their parent and show that they are alive."""

import ctypes
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from spamfilter import metrics
from spamfilter.daemon.memory import release_unused
from spamfilter.logs import load_logger, log, where
from spamfilter.mail import crash_guard
from spamfilter.shared_memory import Cell, HeldCell, use_row

SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD}
_PR_SET_PDEATHSIG = 1

Beat = Callable[[], None]

_HEARTBEAT = HeldCell()  # when each process last showed that it is alive

# Whether the daemon is fit to take mail: for the supervisor, /readyz and the metrics.
HAS_MODEL = Cell()  # set by the learning process
IS_SERVING = Cell()  # set by the supervisor
metrics.MODEL_LOADED.show(HAS_MODEL)
metrics.SERVING.show(IS_SERVING)


@dataclass
class Child:
    role: str
    row: int  # in the shared memory
    pid: int
    started: float
    retired: float | None = None  # when it was told to finish

    @property
    def has_beaten(self) -> bool:
        return _HEARTBEAT.of_row(self.row) > 0

    @property
    def silence(self) -> float:
        return time.monotonic() - max(_HEARTBEAT.of_row(self.row), self.started)

    def retire(self) -> None:
        if self.retired is None:
            self.retired = time.monotonic()
            os.kill(self.pid, signal.SIGTERM)


def spawn(role: str, row: int, main: Callable[[Beat], None]) -> Child:
    """`main` starts with SIGTERM blocked, and unblocks it once it can handle it."""

    def beat() -> None:
        _HEARTBEAT.set(time.monotonic())
        release_unused()

    crash_guard.collect_note(row)
    parent = os.getpid()
    load_logger()
    if pid := os.fork():
        return Child(role, row, pid, time.monotonic())
    code = os.EX_SOFTWARE
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == parent:
            use_row(row)
            crash_guard.use_row(row)
            main(beat)
            code = os.EX_OK
    except Exception as error:
        log.error("process failed", role=role, fault=where(error))
    finally:
        os._exit(code)


def is_told_to_stop(seconds: float) -> bool:
    """Waits this long for SIGTERM, in a process that keeps it blocked."""
    return signal.sigtimedwait({signal.SIGTERM}, seconds) is not None


def beat_and_wait(beat: Beat, seconds: float) -> bool:
    beat()
    return is_told_to_stop(seconds)


def allow_termination() -> None:
    """A terminal's Ctrl-C and hang-up stay blocked: the supervisor decides what they mean."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
