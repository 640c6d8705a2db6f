"""The costs of a PostgreSQL ledger, and how soon feedback on one host reaches two others."""

import argparse
import time
from pathlib import Path

from benchmarks.common import on_the_wire, print_table, read_index, sandbox
from spamfilter.config import load as load_config
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.ledger import live_accuracy as live
from spamfilter.ledger.database import BATCH
from spamfilter.ledger.ledger import Ledger
from tests.support.mail import verdict
from tests.support.product import Site
from tests.support.servers import Postgresql
from tests.support.system import eventually

ONE_BY_ONE = 1000


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def results(scratch, rows):
    url = Postgresql(scratch / "postgresql").start().new_database()
    hosts = [Site(scratch / f"host{number}").configure({"ledger": url}) for number in range(3)]
    reports = [ReturnedMail(file.read_bytes(), b"").report(label, "train") for label, file in rows]
    single, rest = reports[:ONE_BY_ONE], reports[ONE_BY_ONE:]
    with Ledger.open(load_config(hosts[0].config)) as ledger:
        took = seconds(lambda: [ledger.add([report]) for report in single])
        yield "writing, one report a transaction", f"{len(single) / took:.0f} reports/s"
        took = seconds(
            lambda: [ledger.add(rest[at : at + BATCH]) for at in range(0, len(rest), BATCH)]
        )
        yield f"writing, {BATCH} a transaction", f"{len(rest) / took:.0f} reports/s"
        sizes = "SELECT SUM(size), pg_total_relation_size('reports') FROM reports"
        extracts, table = (int(size) / len(rows) / 1000 for size in ledger.database.run(sizes)[0])
        yield "a report", f"{extracts:.1f} KB of extract, {table:.1f} KB on disk"
        yield (
            "an idle host's poll",
            f"{seconds(lambda: [ledger.position() for _ in range(1000)]):.2f} ms",
        )
        yield (
            "the live accuracy query",
            f"{1000 * seconds(lambda: live.live_accuracy(ledger, time.time())):.1f} ms",
        )
    yield (
        "rebuilding by command",
        f"{len(rows) / seconds(lambda: hosts[0].run('rebuild')):.0f} reports/s",
    )
    folder = scratch / "teach"
    folder.mkdir()
    hosts[0].configure({"feedback.spam_folders": [folder]})
    for host in hosts:
        host.start()
    delays = []
    for number, file in enumerate([file for label, file in rows if label == "ham"][-5:]):
        content = b"Message-ID: <%d@again>\r\n" % number + on_the_wire(file)
        assert verdict(hosts[1].deliver(content)) == "ham"
        (folder / str(number)).write_bytes(content)
        delays.append(
            seconds(
                lambda c=content: eventually(
                    lambda: all(verdict(h.deliver(c)) == "spam" for h in hosts[1:])
                )
            )
        )
    yield "from a folder on one host to the verdict on two others", f"{max(delays):.1f} s at most"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    rows = read_index(parser.parse_args().index)
    with sandbox() as scratch:
        print_table(("", "measured"), results(scratch, rows))


if __name__ == "__main__":
    main()
