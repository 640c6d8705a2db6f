"""What it costs to watch many Maildirs, idle and when one changes."""

import argparse
import os
import time

from benchmarks.common import cpu_seconds, print_table, sandbox
from tests.support.mail import ham, spam
from tests.support.product import Site
from tests.support.system import eventually

FOLDERS = ("", ".Junk", ".Sent", ".Trash", ".Archive")
IDLE_SECONDS = 48
MOVES = 5


def make_mailboxes(root, users, stored):
    long_ago = time.time() - 90 * 86400
    for user in range(users):
        for folder in FOLDERS:
            for name in ("cur", "new", "tmp"):
                (root / f"user{user}" / folder / name).mkdir(parents=True)
        for number in range(stored):
            file = root / f"user{user}/cur/{number}:2,S"
            if number:
                os.link(root / f"user{user}/cur/0:2,S", file)
            else:
                file.write_bytes(ham(user))
                os.utime(file, (long_ago, long_ago))


def measure(scratch, users, stored):
    root = scratch / f"homes{stored}"
    make_mailboxes(root, users, stored)
    site = Site(scratch / f"site{stored}").start({"feedback.maildirs": [f"{root}/*"]})
    time.sleep(10)
    eventually(lambda: site.metric("feedback_lag_seconds") < 2, 1800)  # the first pass is over
    time.sleep(15)
    before = cpu_seconds(site.process)
    time.sleep(IDLE_SECONDS)
    idle = (cpu_seconds(site.process) - before) / IDLE_SECONDS
    delays = []
    for move in range(MOVES):
        started = time.monotonic()
        (root / f"user{move}/cur/0:2,S").rename(root / f"user{move}/.Junk/cur/0:2,S")
        eventually(lambda move=move: site.metric("learned_messages", label="spam") > move)
        delays.append(time.monotonic() - started)
    before, started = cpu_seconds(site.process), time.monotonic()
    for user in range(MOVES, MOVES + 100):
        (root / f"user{user}/.Junk/cur/new:2,").write_bytes(spam(user))
    time.sleep(IDLE_SECONDS / 2)
    assert site.metric("feedback_total", label="spam", outcome="learned") == MOVES + 100
    busy = (cpu_seconds(site.process) - before) / (time.monotonic() - started)
    site.stop()
    return f"{users * stored:,}", f"{idle:.1%}", f"{busy:.1%}", f"{max(delays):.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=10_000)
    arguments = parser.parse_args()
    with sandbox() as scratch:
        heads = ("stored messages", "idle, of a core", "100 moves in 24 s", "slowest move, s")
        print_table(heads, (measure(scratch, arguments.users, stored) for stored in (1, 20)))


if __name__ == "__main__":
    main()
