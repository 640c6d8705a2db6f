"""Work that is spread over the cores gives what one process gives, and leaves no process behind."""

import errno
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from itertools import count, islice

import psutil
import pytest

from spamfilter import parallel
from spamfilter.cli import spamfilter
from spamfilter.config import load
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.state import DAEMON_LOCK, WRITER_LOCK, is_locked, try_lock
from spamfilter.ledger.trainer import Trainer, _train
from spamfilter.parallel import batches_by_size, parallel_map
from tests.support.carrying import carrying
from tests.support.files import pdf, pdf_page
from tests.support.mail import ham, spam, write_folder
from tests.support.product import Site, is_alive
from tests.support.system import eventually

# Other tests leave threads in this process, which the workers do not touch.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")


@pytest.fixture
def forks(monkeypatch):
    """Two workers from the second item on. Gives their ids, and checks that all have ended."""
    pids, fork = [], os.fork
    monkeypatch.setattr(parallel, "ALONE_SECONDS", 0)
    monkeypatch.setattr(parallel, "_BATCH_ITEMS", 5)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    monkeypatch.setattr(os, "fork", lambda: pids.append(fork()) or pids[-1])
    yield pids
    assert not any(map(psutil.pid_exists, pids))


def test_results_keep_their_order_when_a_later_item_is_done_first(forks):
    def work(n):
        time.sleep(0.02 * (n == 1))
        return n, os.getpid()

    numbers, pids = zip(*parallel_map(work, range(20)), strict=True)
    assert numbers == tuple(range(20))
    assert set(pids) == {os.getpid(), *forks}
    assert len(forks) == 2


def test_a_short_job_forks_nothing(forks, monkeypatch):
    monkeypatch.setattr(parallel, "ALONE_SECONDS", 60)
    assert list(parallel_map(abs, [-1, -2, -3])) == [1, 2, 3]
    assert not forks


def test_a_thread_forks_nothing(forks):
    results = []
    thread = threading.Thread(target=lambda: results.extend(parallel_map(abs, [-1, -2, -3])))
    thread.start()
    thread.join()
    assert (results, forks) == ([1, 2, 3], [])


def test_endless_input_is_read_only_a_little_ahead_of_a_slow_item(forks):
    numbers = count()
    with closing(parallel_map(lambda n: time.sleep(0.1 * (n == 1)), numbers)) as results:
        assert len(list(islice(results, 2))) == 2
    assert next(numbers) <= 7


@pytest.mark.parametrize("fatal", [{3}, range(20)])
def test_the_caller_does_the_work_of_killed_workers(forks, fatal):
    caller = os.getpid()

    def work(n):
        if n in fatal and os.getpid() != caller:
            os.kill(os.getpid(), signal.SIGKILL)
        return -n

    assert list(parallel_map(work, range(20))) == [-n for n in range(20)]


def test_an_error_is_raised_in_its_turn(forks, capfd):
    results = parallel_map(lambda n: 6 // n, [1, 2, 3, 0, 6])
    assert list(islice(results, 3)) == [6, 3, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert capfd.readouterr() == ("", "")


def test_the_caller_works_alone_if_it_may_not_fork(forks, monkeypatch):
    def refuse():
        raise OSError(errno.EAGAIN, "too many processes")

    monkeypatch.setattr(os, "fork", refuse)
    assert list(parallel_map(abs, range(-9, 0))) == list(range(9, 0, -1))


_ENDLESS = """
import itertools, subprocess, time
from spamfilter import parallel
parallel.ALONE_SECONDS, parallel.usable_cores = 0, lambda: 2
helpers = []
def work(n):
    if n and not helpers:
        helpers.append(subprocess.Popen("cat", stdin=subprocess.PIPE))
    time.sleep(0.01)
try:
    list(parallel.parallel_map(work, itertools.count()))
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_workers_and_their_helpers_end_with_the_command(how):
    command = [sys.executable, "-c", _ENDLESS]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            eventually(lambda: len(psutil.Process(process.pid).children(recursive=True)) == 4)
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            os.killpg(process.pid, how)
        assert process.stderr.read() == b""
    eventually(lambda: not any(map(is_alive, family)))


def test_a_batch_ends_at_so_many_bytes_or_items():
    assert list(batches_by_size([1, 1 << 20, 1], int)) == [[1, 1 << 20], [1]]
    assert list(map(len, batches_by_size([0] * 150, int))) == [100, 50]


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
        ("1:cpu:/docker/a", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
    ],
)
def test_a_cpu_quota_limits_the_cores(tmp_path, monkeypatch, own, files, cores):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(parallel, "_CGROUPS", tmp_path)
    monkeypatch.setattr(parallel, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    assert parallel.usable_cores() == cores


def _run(site, *arguments):
    """In this process, so that the fixtures apply."""
    spamfilter.main([*map(str, arguments), "--config", str(site.config)], standalone_mode=False)


@pytest.mark.parametrize("command", ["train", "import", "evaluate"])
def test_workers_change_no_row_no_model_and_no_output(scratch, forks, monkeypatch, capsys, command):
    # The caller meets the first document, so a worker inherits its helper, and must not use it.
    junk = [carrying(spam(n), pdf([pdf_page(f"prize{n}")]), "a.pdf") for n in (0, 1)]
    junk[1:1] = map(spam, range(2, 30))
    for folder, messages in ((".Junk/cur", junk), ("cur", map(ham, range(30)))):
        (path := scratch / "homes/alice" / folder).mkdir(parents=True)
        for n, content in enumerate([*messages, b""]):
            (path / f"{n:02}:2,RS").write_bytes(content)
    home = scratch / "homes/alice"
    labelled = ["--spam", home / ".Junk/cur", "--ham", home / "cur"]
    arguments = {
        "train": labelled,
        "import": ["--maildirs", scratch / "homes/*"],
        "evaluate": [*labelled, "--folds", 3, "--json"],
    }
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    monkeypatch.setattr("secrets.token_bytes", lambda length: bytes(length))
    monkeypatch.setattr("spamfilter.cli.teach.clean_up_on_signals", lambda: None)

    def outcome(cores):
        monkeypatch.setattr(parallel, "usable_cores", lambda: cores)
        _run(site := Site(scratch / str(cores)), command, *arguments[command])
        if command == "evaluate":
            return capsys.readouterr().out
        with closing(sqlite3.connect(site.state / "ledger.db")) as database:
            rows = database.execute("SELECT * FROM reports ORDER BY seq").fetchall()
        assert sum(b"prize1" in value for row in rows for value in row if type(value) is bytes) == 1
        return capsys.readouterr().out, rows, site.model_bytes()

    alone = outcome(1)
    assert not forks
    assert outcome(2) == alone
    assert len(forks) >= 3  # for reading, and again for learning


@pytest.fixture
def outdated(site, scratch):
    folder = write_folder(scratch / "spam", map(spam, range(200)))
    site.run("train", "--spam", folder)
    config = load(site.config, {})
    with Ledger.open(config) as ledger:
        ledger.revise()
        yield config, ledger


def test_a_daemon_rebuilds_on_one_core(outdated, forks):
    config, ledger = outdated
    trainer = Trainer(config)
    while trainer.step(ledger):
        pass
    assert trainer.file.position == ledger.position()
    assert not forks


def test_a_command_that_gives_way_to_a_daemon_leaves_no_worker_with_the_lock(site, outdated, forks):
    locks = []

    def start_daemon(*_):
        if forks:
            locks.append(try_lock(site.state / DAEMON_LOCK))

    assert _train(*outdated, start_daemon) is None
    with locks[0]:
        assert not is_locked(site.state / WRITER_LOCK)


def test_check_prints_the_same_with_workers(trained, scratch, forks, monkeypatch, capsys):
    folder = write_folder(scratch / "mail", [*map(spam, range(15)), b"", *map(ham, range(15))])
    _run(trained, "check", folder)
    with_workers = capsys.readouterr()
    assert (len(forks), with_workers.out.count("\n"), with_workers.err.count("\n")) == (2, 30, 1)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 1)
    _run(trained, "check", folder)
    assert capsys.readouterr() == with_workers


def test_a_fork_loads_no_logger():
    """Loading it inside a fork's hook takes long, and makes `logging` print a traceback."""
    code = "import os, sys, spamfilter.logs; os.fork() or os._exit(0); print(*sys.modules)"
    assert b"structlog" not in subprocess.check_output([sys.executable, "-c", code])
