"""How the daemon grows with workers, connections, message size, ledger size and time."""

import argparse
import itertools
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks import load
from benchmarks.common import (
    cpu_seconds,
    on_the_wire,
    print_table,
    pss_mib,
    read_index,
    sandbox,
    timed,
)
from spamfilter.config import load as load_config
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.ledger.database import BATCH
from spamfilter.ledger.ledger import Ledger
from tests.support.product import COMMAND
from tests.support.system import eventually


def fill_ledger(site, rows, count):
    """The corpus over and over, under new identities."""
    site.run("rebuild")
    reports = [ReturnedMail(file.read_bytes(), b"").report(label, "train") for label, file in rows]
    with Ledger.open(load_config(site.config)) as ledger:
        for start in range(0, count, BATCH):
            numbers = range(start, min(start + BATCH, count))
            ledger.add([replace(reports[n % len(rows)], message=b"%016d" % n) for n in numbers])
    site.run("rebuild")
    return site


def workers(site, sink, messages):
    rounds = {1: [], 2: []}
    for count in (1, 2) * 3:
        site.start({"workers": count})
        before, sink_before = cpu_seconds(site.process), cpu_seconds(sink.process)
        result = load.send(site.port, messages, 8000, connections=16)
        others = result.cpu_seconds + cpu_seconds(sink.process) - sink_before
        cores = (cpu_seconds(site.process) - before) / result.seconds
        rounds[count].append((result.rate, cores, others / result.seconds))
        site.stop()
    one, two = (np.median(rounds[count], axis=0) for count in (1, 2))
    yield (
        "one worker",
        f"{one[0]:.0f} messages/s on {one[1]:.2f} cores; generator and sink {one[2]:.2f}",
    )
    yield (
        "two workers",
        f"{two[0]:.0f} messages/s on {two[1]:.2f} cores; generator and sink {two[2]:.2f}",
    )
    yield "two to one", f"{two[0] / one[0]:.2f}"


def ledger_sizes(sites, messages, sample):
    rounds = {name: [] for name in sites}
    for name, site in [*sites.items()] * 3:
        check = timed([*COMMAND, "check", "--config", site.config, sample])[1]
        started = time.perf_counter()
        site.start({"workers": 1})
        ready = time.perf_counter() - started
        load.send(site.port, messages, 1000)
        before = cpu_seconds(site.process)
        load.send(site.port, messages, 3000)
        rounds[name].append(((cpu_seconds(site.process) - before) / 3, ready, check))
        site.stop()
    for name, figures in rounds.items():
        cpu, ready, check = np.median(figures, axis=0)
        yield (
            f"{name} learned",
            f"{cpu:.2f} CPU ms a message; ready in {ready:.2f} s; check in {check:.2f} s",
        )


def message_sizes(site, messages):
    text = b"".join(messages)
    for megabytes in (1, 5, 50):
        message = b"Subject: large\r\n\r\n" + (text * 10)[: megabytes * 10**6] + b"\r\n"
        seconds = np.median(load.send(site.port, [message], 5, connections=1).latencies)
        yield (
            f"{megabytes} MB message",
            f"{1000 * seconds:.0f} ms, {1000 * seconds / megabytes:.1f} ms a MB",
        )


def crowd(site, messages):
    for reuse in (True, False):
        result = load.send(site.port, messages, 10_000, connections=500, reuse=reuse)
        kind = "reused" if reuse else "fresh"
        yield (
            f"500 {kind} connections",
            f"{len(result.latencies)} messages, no error, p99 {result.milliseconds(99):.0f} ms",
        )


def rebuild(site, messages):
    usual = load.send(site.port, messages, 20_000, connections=4)
    command = subprocess.Popen(
        [*COMMAND, "rebuild", "--config", site.config], stdout=subprocess.DEVNULL
    )
    eventually(lambda: (site.state / "model.new").exists())
    during = load.send(
        site.port, messages, 20_000, connections=4, keep_going=lambda: command.poll() is None
    )
    assert command.poll() is None, "the rebuild ended before the mail did"
    yield (
        "p99 under full load",
        f"{usual.milliseconds(99):.1f} ms; during a rebuild {during.milliseconds(99):.1f} ms",
    )
    yield "PSS during a rebuild", f"{pss_mib(site.process):.0f} MiB"
    assert command.wait() == 0


def soak(site, messages, rows, count):
    folders = {label: site.directory / label for label in ("ham", "spam")}
    for label, folder in folders.items():
        folder.mkdir()
        site.configure({f"feedback.{label}_folders": [folder]})
    site.start({"workers": 2})
    is_done = threading.Event()

    def give_feedback():
        for number, (label, file) in enumerate(itertools.cycle(rows)):
            (folders[label] / str(number)).write_bytes(
                b"Message-ID: <%d@soak>\r\n" % number + on_the_wire(file)
            )
            if is_done.wait(0.2):
                return

    threading.Thread(target=give_feedback, daemon=True).start()
    sizes = []
    for _ in range(10):
        load.send(site.port, messages, count // 10, connections=8)
        sizes.append(f"{pss_mib(site.process):.0f}")
    is_done.set()
    reports = site.metric("feedback_total", outcome="learned")
    yield f"PSS over {count:,} messages and {reports:.0f} reports", f"{', '.join(sizes)} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("--soak", type=int, default=200_000, help="messages for the memory run")
    arguments = parser.parse_args()
    rows = read_index(arguments.index)
    messages = [on_the_wire(file) for _, file in rows]
    with sandbox() as scratch:
        sink = load.start_sink(scratch / "sink")
        small, large = (
            fill_ledger(load.proxy_to(sink, scratch / str(n)), rows, n) for n in (10_000, 100_000)
        )

        def results():
            yield from workers(small, sink, messages)
            yield from ledger_sizes({"10,000": small, "100,000": large}, messages, rows[0][1])
            large.start({"workers": 2})
            yield from rebuild(large, messages)
            yield from crowd(large, messages)
            yield from message_sizes(large, messages)
            large.stop()
            yield from soak(small, messages, rows, arguments.soak)

        print_table(("", "result"), results())


if __name__ == "__main__":
    main()
