"""The cost of hostile messages, to a daemon with one worker and 1 GiB of address space.

Then how long a good PDF waits behind hostile ones, and what compression bombs cost `train`.
"""

import smtplib
import subprocess
import threading
import time
from pathlib import Path

import psutil

from benchmarks import load
from benchmarks.common import print_table, sandbox
from spamfilter.mail.budgets import DOCUMENT_CPU_SECONDS
from spamfilter.mail.message import to_crlf
from tests.support import hostile, hostile_html
from tests.support.files import PACKERS, attachment, pdf, pdf_page
from tests.support.mail import ham
from tests.support.product import COMMAND
from tests.support.smtp import Client

# A worker may keep its other connections waiting this long. The helper's time comes on top of it.
WORKER_MS = 250
CPU_BUDGET_MS = WORKER_MS + 1000 * DOCUMENT_CPU_SECONDS
CROWD = 40
BOMB_BYTES = 600 * 10**6


def cpu_ms(process):
    """With its threads and its helpers, running or ended."""
    members = (process, *process.children())
    tasks = (task for member in members for task in Path(f"/proc/{member.pid}/task").iterdir())
    running = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)
    return running / 1e6 + 1000 * sum(sum(member.cpu_times()[2:4]) for member in members)


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def print_wait_in_a_crowd(site):
    odd, good = (
        to_crlf(attachment(content, "a.pdf").encode())
        for content in (hostile.pdf_of_forms(), pdf([pdf_page("An invoice")]))
    )
    deferred = []

    def send_odd():
        try:
            site.send(odd)
        except smtplib.SMTPDataError as refusal:
            deferred.append(refusal.smtp_code)

    crowd = [threading.Thread(target=send_odd) for _ in range(CROWD)]
    started = time.perf_counter()
    for thread in crowd:
        thread.start()
    time.sleep(0.2)
    wait = load.send(site.port, [good], 1).milliseconds(100)
    for thread in crowd:
        thread.join()
    seconds = time.perf_counter() - started
    print(f"A good PDF behind {CROWD} hostile ones: {wait:.0f} ms; all of them: {seconds:.1f} s")
    print(f"Hostile ones that were deferred: {len(deferred)}")
    assert set(deferred) <= {451}


def print_bombs(site):
    rows, usage = [], site.directory / "usage"
    for shape, start in (("message", b"Subject: a\n\n"), ("mbox", b"From a\nFrom: a@b\n\n")):
        for name, pack in PACKERS.items():
            (file := site.directory / name).write_bytes(pack(start.ljust(BOMB_BYTES, b"a")))
            train = [*COMMAND, "train", "--config", site.config, "--spam", file]
            subprocess.run(["time", "-qf", "%e %M", "-o", usage, *train], capture_output=True)
            seconds, kib = usage.read_text().split()
            rows.append((f"{shape} in {name}", file.stat().st_size, seconds, int(kib) // 1024))
    print_table(("600 MB of", "bytes", "seconds of `train`", "peak MiB"), rows)


def main():
    with sandbox() as scratch:
        site = load.proxy_to(load.start_sink(scratch / "sink"), scratch / "site")
        site.start(prefix=["prlimit", f"--as={1 << 30}"]).send(ham())
        (worker,) = map(psutil.Process, site.events("ready")[0]["workers"])

        before, client = peak_mib(worker), Client(site.port).begin()
        for _ in range(200):
            client.socket.sendall(b"x" * 10**6)
        reply = client.ask(b"\r\n.")
        growth = peak_mib(worker) - before
        print(f"200 MB without a line end: {reply}; peak memory grew {growth:.1f} MiB\n")

        rows = []
        for name, make in (hostile.SHAPES | hostile_html.SHAPES).items():
            message = to_crlf(make().encode() + b"\n")
            before = cpu_ms(worker)
            load.send(site.port, [message], 1)
            cost = cpu_ms(worker) - before
            attack = threading.Thread(target=load.send, args=(site.port, [message], 1))
            attack.start()
            others = load.send(site.port, [ham()], 20, connections=1)
            attack.join()
            rows.append((name, round(cost), f"{others.milliseconds(100):.0f}"))
        print_table(("shape", "CPU ms", "longest wait of another connection, ms"), rows)
        print(f"Peak memory of the worker: {peak_mib(worker):.0f} MiB")
        print_wait_in_a_crowd(site)
        print_bombs(site)
        assert site.metric("unscanned_total") == site.metric("process_restarts_total") == 0
        assert max(cost for _, cost, _ in rows) <= CPU_BUDGET_MS
        assert max(int(wait) for *_, wait in rows) <= WORKER_MS


if __name__ == "__main__":
    main()
