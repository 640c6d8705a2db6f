"""The first process. It binds the sockets, keeps the children running, and handles the signals.

It has one thread and touches neither mail nor the model, so that it can always fork safely. A
reload starts new children with the new config while the old ones finish their messages.

The children are the workers, and one process each for learning, the writer, the HTTP monitor and
the console. The kernel kills them if the supervisor dies.
"""

import os
import resource
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from spamfilter import metrics, shared_memory
from spamfilter.config import Address, Config, parse_address
from spamfilter.config.addresses import OFF
from spamfilter.daemon.children import (
    HAS_MODEL,
    IS_SERVING,
    SIGNALS,
    Beat,
    Child,
    beat_and_wait,
    spawn,
)
from spamfilter.daemon.learning import run_learning
from spamfilter.daemon.memory import prepare_for_forks
from spamfilter.daemon.monitor import run_monitor
from spamfilter.daemon.worker import BACKLOG, run_worker
from spamfilter.daemon.writer import run_writer
from spamfilter.errors import ConfigProblem, NewerFormat, Problem, Unavailable
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.model_file import refuse_newer_model
from spamfilter.ledger.state import DAEMON_LOCK, create_state_dir, try_lock
from spamfilter.logs import log, where
from spamfilter.policy.rules import refuse_unknown_tests
from spamfilter.protocols.smtp.setup import ProxySetup
from spamfilter.scan.health import HealthWriter, note_reload
from spamfilter.scan.outbox import WAITING_ROWS, open_channel

AUTOMATIC_WORKERS = 8  # at most
STUCK_SECONDS = {"worker": 20, "monitor": 20, "learning": 600, "writer": 600, "console": 60}
FINISH_SECONDS = 120  # for messages in flight, after SIGTERM
MODEL_WAIT_SECONDS = 10  # at the start; after that, mail is judged without the model
_RESPAWN_SECONDS = 1  # the least from one start of a role to its replacement
_TICK_SECONDS = 0.25
_FIXED_ROWS = {"learning": 1, "monitor": 2, "writer": 3, "console": 4}  # we have row 0
_WORKER_ROWS = range(1 + len(_FIXED_ROWS), shared_memory.ROWS)


class Supervisor:
    def __init__(self, load_config: Callable[[], Config], flags: Callable[[Config], str]) -> None:
        """`flags` gives the flags to include in the commands that the console shows."""
        self._flags = flags
        self._load_config = load_config
        self._config = config = load_config()
        refuse_unknown_tests(config)
        self._proxy = ProxySetup(config)
        state_dir = Path(config.state_dir)
        create_state_dir(state_dir)
        lock = try_lock(state_dir / DAEMON_LOCK)
        if not lock:
            raise Unavailable(f"another daemon is running on {state_dir}")
        self._lock = lock
        self._health = HealthWriter(config)
        self._health.update()  # the file still holds the last run's state
        _refuse_newer_state(config)
        self._listeners = {n: listen(parse_address(a)) for n, a in config.listeners.items()}
        self._http = listen(parse_address(config.metrics)) if config.metrics != OFF else None
        self._channel = open_channel()
        self._children: dict[int, Child] = {}
        self._not_before = dict.fromkeys(STUCK_SECONDS, 0.0)
        self._cores = min(len(os.sched_getaffinity(0)), AUTOMATIC_WORKERS)
        self._is_stopping = False
        self._is_announced = False
        self._model_deadline = time.monotonic() + MODEL_WAIT_SECONDS

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        _declare_labels(self._config)
        prepare_for_forks(self._config)
        while self._children or not self._is_stopping:
            if not self._is_stopping:
                self._fill_roles()
                self._announce()
            received = signal.sigtimedwait(SIGNALS, _TICK_SECONDS if self._is_announced else 0.02)
            if received and received.si_signo == signal.SIGHUP:
                self._reload()
            elif received and received.si_signo != signal.SIGCHLD:
                self._stop()
            self._reap()
            self._end_overdue()
            self._health.update()
            notify("WATCHDOG=1")
        log.info("stopped")

    def _wanted(self) -> dict[str, int]:
        workers = (self._config.workers or self._cores) if self._listeners else 0
        return {
            "learning": 1,
            "monitor": int(self._http is not None),
            "writer": 1,
            "console": int(self._config.console.is_on),
            "worker": workers,
        }

    def _fill_roles(self) -> None:
        now = time.monotonic()
        has_model = HAS_MODEL.total() or now > self._model_deadline
        for role, wanted in self._wanted().items():
            if now < self._not_before[role] or (role == "worker" and not has_model):
                continue
            taken = {child.row for child in self._children.values()}
            rows = [_FIXED_ROWS[role]] if role in _FIXED_ROWS else _WORKER_ROWS
            running = sum(c.role == role and c.retired is None for c in self._children.values())
            free = [row for row in rows if row not in taken]
            for row in free[: max(wanted - running, 0)]:
                self._spawn(role, row)
            if role == "worker" and len(free) < wanted - running:
                # After many reloads in a row, old workers still wait for sessions to end.
                old = [c for c in self._children.values() if c.role == role and c.retired]
                os.kill(min(old, key=lambda child: child.started).pid, signal.SIGKILL)

    def _spawn(self, role: str, row: int) -> None:
        def main(beat: Beat) -> None:
            self._lock.close()
            if role == "worker":
                channel = self._channel[0]
                return run_worker(self._config, self._proxy, self._listeners, channel, beat)
            for listener in self._listeners.values():
                listener.close()
            if role == "learning":
                return run_learning(self._config, beat)
            if role == "writer":
                return run_writer(self._config, self._channel, partial(beat_and_wait, beat))
            if role == "console":
                from spamfilter.console.server import run_console  # no other process loads Flask

                wait = partial(beat_and_wait, beat)
                return run_console(self._config, self._flags(self._config), wait)
            assert self._http
            return run_monitor(self._http, beat)

        try:
            child = spawn(role, row, main)
        except OSError as error:
            log.error("cannot fork", role=role, fault=error.strerror)
            self._not_before[role] = time.monotonic() + _RESPAWN_SECONDS
        else:
            self._children[child.pid] = child

    def _announce(self) -> None:
        ready = [c for c in self._children.values() if c.retired is None and c.has_beaten]
        if not self._is_announced and len(ready) == sum(self._wanted().values()):
            self._is_announced = True
            self._health.update()
            IS_SERVING.set(1)
            notify("READY=1")
            workers = [child.pid for child in ready if child.role == "worker"]
            log.info(
                "ready", **self._config.listeners, metrics=self._config.metrics, workers=workers
            )

    def _reap(self) -> None:
        for pid, child in list(self._children.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            del self._children[pid]
            metrics.HISTORY_ROWS.add("lost", amount=WAITING_ROWS.of_row(child.row))
            shared_memory.drop_held(child.row)
            if child.retired is None:
                metrics.RESTARTS.add("died")
                code = os.waitstatus_to_exitcode(status)
                log.error("process died", role=child.role, pid=pid, status=code)
                self._not_before[child.role] = child.started + _RESPAWN_SECONDS
        # The others go last, since they store and show the workers' final counts and rows.
        if self._is_stopping and not any(c.role == "worker" for c in self._children.values()):
            for child in self._children.values():
                child.retire()

    def _end_overdue(self) -> None:
        now = time.monotonic()
        # At a reload there is no hurry, so an old worker may wait for the next hop's final reply.
        grace = FINISH_SECONDS + (0 if self._is_stopping else self._proxy.final_seconds)
        for child in self._children.values():
            if child.retired is None and child.silence > STUCK_SECONDS[child.role]:
                metrics.RESTARTS.add("stuck")
                log.error("process stuck", role=child.role, pid=child.pid)
                child.retired = now - grace
            if child.retired is not None and now >= child.retired + grace:
                os.kill(child.pid, signal.SIGKILL)

    def _stop(self) -> None:
        if self._is_stopping:
            return
        self._is_stopping = True
        IS_SERVING.set(0)
        notify("STOPPING=1")
        log.info("stopping")
        for listener in self._listeners.values():
            listener.close()
        for child in self._children.values():
            if child.role == "worker":
                child.retire()

    def _reload(self) -> None:
        if self._is_stopping:
            return
        notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = self._load_config()
            _refuse_changes_that_need_a_restart(self._config, config)
            refuse_unknown_tests(config)
            proxy = ProxySetup(config)
            _declare_labels(config)
        except Exception as error:  # whatever a config does, mail must go on flowing
            metrics.RELOADS.add("refused")
            fault = str(error) if isinstance(error, Problem) else where(error)
            note_reload(fault)
            log.error("reload refused; the old config stays", fault=fault)
            notify("READY=1")
            return
        self._config, self._proxy, self._health = config, proxy, HealthWriter(config)
        note_reload("")
        metrics.RELOADS.add("applied")
        log.info("reloading")
        self._is_announced = False
        for child in self._children.values():
            child.retire()


def _declare_labels(config: Config) -> None:
    metrics.declare_categories(config.categories)
    metrics.declare_lists(entry.label for entry in config.dns.lists)


def _refuse_newer_state(config: Config) -> None:
    """Refuses to start on state from a newer version.

    Other faults in the state must not hold up mail. The trainer logs them.
    """
    refuse_newer_model(Path(config.state_dir))
    try:
        if not config.ledger:
            Ledger.open(config).close()
    except NewerFormat:
        raise
    except (Problem, OSError):
        pass


def _refuse_changes_that_need_a_restart(old: Config, new: Config) -> None:
    for key in ("state_dir", "ledger", "metrics", "listeners"):
        if getattr(old, key) != getattr(new, key):
            raise ConfigProblem(f"a change of {key} needs a restart")


def listen(address: Address) -> socket.socket:
    try:
        if address.path:
            return _listen_unix(Path(address.path))
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server(address[:2], family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise Unavailable(f"cannot listen on {address}: {cause}") from None


def _listen_unix(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe, suppress(BlockingIOError):
            probe.setblocking(False)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()  # left by a run that is over
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path))
    path.chmod(0o660)  # whoever connects may relay, so that is for our group alone
    server.listen(BACKLOG)
    return server


def notify(*assignments: str) -> None:
    """Tells systemd our state: see sd_notify(3)."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            target = "\0" + address[1:] if address.startswith("@") else address
            channel.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, target)
