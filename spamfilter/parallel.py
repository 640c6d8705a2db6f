"""Spreads a command's work over the cores, with the results that one process would give.

Work begins in the calling process, so a short job forks nothing. After that, each forked worker
holds one item at a time. The function is inherited, and items and results are pickled. The function
must not use a connection that the caller opened, and what it changes in a worker is lost.

Workers only save time. If one cannot be started, raises or is killed, the caller does that item
itself, so an error shows where and as it would without them.

The standard pools are not used. They hang or give up when a worker is killed, and their workers
outlive a killed command.
"""

import gc
import math
import os
import pickle
import select
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

MOST_WORKERS = 4  # the caller, which stores or learns every result, could not keep more busy
ALONE_SECONDS = 0.05  # of work, before the first fork
_AHEAD = 3  # items for each worker that may be begun before the oldest one's result is taken
_BATCH_BYTES = 1 << 18
_BATCH_ITEMS = 100
_BUFFER_BYTES = 1 << 21
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# The files that hold a CPU quota and its period, in cgroup v2 and in v1.
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """Like `map`, for items that take some milliseconds each. Closing it ends the workers."""
    pending, spent = iter(items), 0.0
    for item in pending:
        started = time.monotonic()
        result = function(item)
        spent += time.monotonic() - started
        yield result
        if spent >= ALONE_SECONDS:
            break
    else:
        return
    # A server's thread must not fork: the child would inherit its clients, and others' locks.
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and (cores := min(usable_cores(), MOST_WORKERS)) > 1:
        with closing(_Pool(function, cores)) as pool:
            yield from pool.map(pending)
    else:
        yield from map(function, pending)


def parallel_map_in_batches(
    function: Callable[[T], R], items: Iterable[T], size: Callable[[T], int]
) -> Generator[R, None, None]:
    """For items that are too quick to be sent one by one, such as messages."""
    batches = batches_by_size(items, size)
    with closing(parallel_map(lambda batch: list(map(function, batch)), batches)) as results:
        for batch in results:
            yield from batch


def batches_by_size(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """`size` gives an item's bytes."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size(item)
        if total > _BATCH_BYTES or len(batch) == _BATCH_ITEMS:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def usable_cores() -> int:
    """Those that we may run on, or fewer if a container or a systemd unit has a CPU quota."""
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, _cpu_quotas())])


def _cpu_quotas() -> Iterator[float]:
    """In cores, of our control group and of those above it."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for group in (Path(f"./{path}"), *Path(f"./{path}").parents):
                for names in _QUOTA_FILES:
                    with suppress(OSError, ValueError):  # no such file, or "max"
                        texts = ((_CGROUPS / controllers / group / n).read_text() for n in names)
                        quota, period = map(int, " ".join(texts).split())
                        if quota > 0:
                            yield quota / period


@dataclass
class _Task:
    item: Any
    result: Any = None
    is_done: bool = False


class _Pool:
    def __init__(self, function: Callable[[Any], Any], size: int) -> None:
        self._function, self._size = function, size
        self._pids: dict[socket.socket, int] = {}
        self._busy: dict[socket.socket, _Task] = {}

    def map(self, items: Iterator[Any]) -> Iterator[Any]:
        tasks, begun = map(_Task, items), deque[_Task]()
        while True:
            while self._has_room(len(begun)) and (task := next(tasks, None)):
                begun.append(task)
                self._hand_out(task)
            if not begun:
                yield from map(self._function, items)  # any that remain have no worker left
                return
            must_wait = any(task is begun[0] for task in self._busy.values())
            if not self._collect(must_wait):
                task = begun.popleft()
                yield task.result if task.is_done else self._function(task.item)

    def close(self) -> None:
        for worker in list(self._pids):
            self._end(worker)

    def _has_room(self, begun: int) -> bool:
        return len(self._busy) < self._size and begun < _AHEAD * self._size

    def _hand_out(self, task: _Task) -> None:
        try:
            worker = next((w for w in self._pids if w not in self._busy), None) or self._fork()
        except OSError:  # a limit on processes, files or memory
            self._size = len(self._pids)
            return
        self._busy[worker] = task
        with suppress(OSError):  # it has died, which `_collect` will see
            worker.sendall(pickle.dumps(task.item, pickle.HIGHEST_PROTOCOL))

    def _collect(self, must_wait: bool) -> bool:
        """Returns whether any worker has finished or died."""
        ready = select.select(list(self._busy), [], [], None if must_wait else 0)[0]
        for worker in ready:
            task = self._busy.pop(worker)
            try:
                task.item, task.result, task.is_done = None, _receive(worker), True
            except (OSError, EOFError, pickle.UnpicklingError):
                self._end(worker)
                self._size -= 1  # memory may be short, so it is not replaced
        return bool(ready)

    def _fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):  # so that a sender need not wait until the other gets a core
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        # The worker keeps Ctrl-C blocked: we end it ourselves.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            if not (pid := os.fork()):
                self._work_and_exit(theirs, ours)
            self._pids[ours] = pid
            # A group of its own lets `_end` kill its helper for documents too.
            with suppress(OSError):
                os.setpgid(pid, pid)
        except OSError:
            ours.close()
            raise
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return ours

    def _work_and_exit(self, caller: socket.socket, other_end: socket.socket) -> None:
        try:
            gc.freeze()  # or a collection would copy the caller's pages, and finalise its objects
            for inherited in (other_end, *self._pids):
                inherited.close()  # so that every worker reads an end of file if the caller dies
            while True:
                result = self._function(_receive(caller))
                caller.sendall(pickle.dumps(result, pickle.HIGHEST_PROTOCOL))
        finally:
            os._exit(0)

    def _end(self, worker: socket.socket) -> None:
        pid = self._pids.pop(worker)
        worker.close()
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        with suppress(ChildProcessError):  # whoever started us may have ignored SIGCHLD
            os.waitpid(pid, 0)


def _receive(connection: socket.socket) -> Any:
    """The two ends take turns, so the buffer never holds the start of another object."""
    with connection.makefile("rb") as stream:
        return pickle.load(stream)
