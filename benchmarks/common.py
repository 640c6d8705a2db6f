"""What the benchmarks share: a sandbox, corpora, process accounts and tables."""

import compileall
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import spamfilter
from spamfilter.mail.message import to_crlf
from spamfilter.mailboxes import split_envelope_line
from tests.support.system import enter_private_network, open_directory


@contextmanager
def sandbox():
    """A scratch directory, and a network with only loopback. Kills what was left running."""
    if not enter_private_network():
        sys.exit("This needs root, to keep the servers in a network namespace of their own.")
    compileall.compile_dir(spamfilter.__path__[0], quiet=1)  # as an install does
    with tempfile.TemporaryDirectory(prefix="spamfilter-") as directory:
        try:
            yield open_directory(Path(directory))
        finally:
            children = psutil.Process().children(recursive=True)
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            psutil.wait_procs(children, 5)


def read_index(index):
    """The label and the file of each message."""
    rows = (line.split(maxsplit=1) for line in index.read_text().splitlines())
    return [(label, index.parent.absolute() / path) for label, path in rows]


def corpora_of(arguments):
    """The rows under each name. Indexes that are joined by commas are shuffled into one corpus."""
    corpora = {}
    for argument in arguments:
        indexes = list(map(Path, argument.split(",")))
        rows = [row for index in indexes for row in read_index(index)]
        if len(indexes) > 1:
            random.Random(1).shuffle(rows)
        corpora[" with ".join(index.parent.name for index in indexes)] = rows
    return corpora


def write_index(file, rows):
    file.write_text("".join(f"{label} {path}\n" for label, path in rows))
    return file


def on_the_wire(path):
    content = to_crlf(split_envelope_line(path.read_bytes())[1])
    return content if content.endswith(b"\r\n") else content + b"\r\n"


def family(*processes):
    parents = [psutil.Process(process.pid) for process in processes]
    return parents + [child for parent in parents for child in parent.children(recursive=True)]


def cpu_seconds(*processes):
    """Of these processes and all their descendants, running or finished."""
    return sum(sum(member.cpu_times()[:4]) for member in family(*processes))


def pss_mib(*processes):
    return sum(member.memory_full_info().pss for member in family(*processes)) / 2**20


def timed(command, **options):
    """The CPU and wall seconds of a command."""
    started = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1, 2), command  # verdicts, not faults
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - started


def print_table(heads, rows):
    for row in (heads, ["---"] * len(heads)):
        print("|", " | ".join(row), "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
