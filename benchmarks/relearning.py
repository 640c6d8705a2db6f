"""Learning at size: an undo beside a rebuild, a report's delay, and large folders."""

import argparse
import os
import subprocess
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.common import cpu_seconds, on_the_wire, print_table, read_index, sandbox, timed
from spamfilter.config import load as load_config
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.ledger.database import batches
from spamfilter.ledger.ledger import Ledger
from spamfilter.protocols.smtp.maildir_hop import create_maildir
from tests.support.mail import ham, verdict
from tests.support.product import COMMAND, Site
from tests.support.system import eventually

REPORTS_A_DAY = 1000


def fill(site, rows, count):
    """The corpus over and over, from a user of each report's own, up to now."""
    site.run("rebuild")
    reports = [ReturnedMail(file.read_bytes(), b"").report(label, "spool") for label, file in rows]
    now = time.time()
    with Ledger.open(load_config(site.config)) as ledger:
        for batch in batches(range(count)):
            ledger.add(
                [
                    replace(
                        reports[n % len(rows)],
                        message=b"%016d" % n,
                        user=f"user{n}",
                        time=now - (count - n) * 86400 / REPORTS_A_DAY,
                    )
                    for n in batch
                ]
            )
    return site.configure({"retention.megabytes": 100_000})


def undo(scratch, rows, count):
    site = fill(Site(scratch / "undo"), rows, count)

    def seconds(*arguments):
        return timed([*COMMAND, *arguments, "--config", site.config])[1]

    rebuild = seconds("rebuild")
    table = [("a rebuild", f"{rebuild:.1f}", "1")]
    for name, age in (("hour", 1 / 24), ("day", 1), ("week", 7)):
        user = f"user{count - round(age * REPORTS_A_DAY)}"
        taken = seconds("forget", "--user", user, "--since", "2w")
        table.append(
            (f"undoing a report of one {name} ago", f"{taken:.1f}", f"{taken / rebuild:.3f}")
        )
    taken = seconds("forget", "--user", f"user{count - 1}")
    table.append(("forgetting all of a new user", f"{taken:.1f}", f"{taken / rebuild:.3f}"))
    print_table((f"{count:,} reports, {REPORTS_A_DAY:,} a day", "s", "to a rebuild"), table)


def delay(scratch, rows, count):
    """From a user's move into Junk until the daemon marks that message for them."""
    site, homes = fill(Site(scratch / "delay"), rows, count), scratch / "homes"
    site.run("rebuild")
    for user in ("alice", "bob"):
        create_maildir(homes / user)
    site.start({"feedback.maildirs": [f"{homes}/*"]})
    good = enumerate([file for label, file in rows if label == "ham"][::500])

    def report():
        number, file = next(good)
        content = on_the_wire(file)
        (kept := homes / f"alice/cur/{number}:2,S").write_bytes(content)
        time.sleep(8)  # so that it is seen in the inbox
        assert verdict(site.deliver(content)) == "ham"
        kept.rename(homes / f"alice/.Junk/cur/{number}:2,S")
        started = time.perf_counter()
        while verdict(site.deliver(content)) != "spam":
            time.sleep(0.2)
        return f"{time.perf_counter() - started:.1f}"

    def upload(size):
        for number in range(size):
            content = (
                b"Message-ID: <%d.%d@old>\n" % (size, number)
                + rows[number % len(rows)][1].read_bytes()
            )
            (homes / f"bob/.Junk/cur/{size}.{number}:2,S").write_bytes(content)

    def start(*arguments):
        subprocess.Popen([*COMMAND, *arguments, "--config", site.config], stdout=subprocess.DEVNULL)

    table = []
    for name, begin in {
        "nothing": lambda: None,
        "another user uploads 600 old messages": lambda: upload(600),
        "a whole rebuild": lambda: start("rebuild"),
        "that, and another user uploads 20,000": lambda: upload(20_000),
        "that, and retention erases a tenth": lambda: site.reload(
            {"retention.days": count // REPORTS_A_DAY - 1}
        ),
    }.items():
        begin()
        table.append((name, report()))
    print_table((f"under way, at {count:,} reports", "until a report takes effect, s"), table)


def folders(scratch, rows, count):
    create_maildir(inbox := scratch / "homes/alice")
    (teach := scratch / "teach").mkdir()
    for number in range(count):
        for file in (
            inbox / f"cur/1700000000.M{number}P1.mx.example.org,S=9:2,S",
            teach / str(number),
        ):
            file.write_bytes(ham(number % 100))
            os.utime(file, (1e9, 1e9))

    def cost(site, seconds, action=lambda _: None):
        before = cpu_seconds(site.process)
        for turn in range(seconds // 5):
            action(turn)
            time.sleep(5)
        return cpu_seconds(site.process) - before

    def started(name, settings):
        site = Site(scratch / name).start(settings)
        eventually(lambda: cost(site, 5) < 0.5, 900)
        return site

    site = started("inbox", {"feedback.maildirs": [inbox]})
    idle = cost(site, 20)
    delivered = cost(site, 20, lambda n: (inbox / f"new/{n}").write_bytes(ham(n))) - idle
    read = cost(site, 20, lambda n: (inbox / f"new/{n}").rename(inbox / f"cur/{n}:2,S")) - idle
    site.stop()
    teaching = cost(started("teaching", {"feedback.ham_folders": [teach]}), 120) / 120
    table = [
        ("a delivery into that inbox", f"{delivered / 4:.2f} s"),
        ("reading that message", f"{read / 4:.2f} s"),
        ("the daemon, idle, with such an inbox", f"{idle / 20:.1%} of a core"),
        ("the same, with such a teaching folder", f"{teaching:.1%} of a core"),
    ]
    print_table((f"a folder of {count:,} files", "CPU"), table)


def main():
    measures = {"undo": (undo, 100_000), "delay": (delay, 300_000), "folders": (folders, 100_000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("index", type=Path)
    parser.add_argument("--count", type=int, help="of reports or files")
    arguments = parser.parse_args()
    measure, count = measures[arguments.measure]
    with sandbox() as scratch:
        measure(scratch, read_index(arguments.index), arguments.count or count)


if __name__ == "__main__":
    main()
