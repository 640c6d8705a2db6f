"""CPU, throughput, latency and memory beside rspamd, spamd and bogofilter, in one run.

Rounds take turns among the filters, and the median round is shown, since a machine's speed drifts.
"""

import argparse
import shutil
import sys
import time

import numpy as np

from benchmarks import load
from benchmarks.common import (
    corpora_of,
    cpu_seconds,
    on_the_wire,
    print_table,
    pss_mib,
    sandbox,
    timed,
    write_index,
)
from benchmarks.peers import Bogofilter, Rspamd, SpamAssassin
from tests.support.product import COMMAND

ROUNDS = 3
SCANS = 1000  # a round
SLOW_SCANS = 40  # for spamd
BULK = 6000  # a small corpus is repeated up to this many files for `check`


def medians(measures):
    """Calls each measure once a round. A measure returns a tuple of figures."""
    results = {name: [] for name in measures}
    for _ in range(ROUNDS):
        for name, measure in measures.items():
            results[name].append(measure())
    return {name: np.median(rounds, axis=0) for name, rounds in results.items()}


def daemon_round(processes, count, work):
    def measure():
        before = cpu_seconds(*processes)
        result = work()
        cpu = 1000 * (cpu_seconds(*processes) - before) / count
        return (
            cpu,
            result.rate,
            result.milliseconds(50),
            result.milliseconds(99),
            pss_mib(*processes),
        )

    return measure


def peer_round(peer, files, count):
    def work():
        latencies = []
        for file in (files * count)[:: max(len(files) // count, 1)][:count]:
            started = time.perf_counter()
            peer.score(file)
            latencies.append(time.perf_counter() - started)
        return load.Result(sum(latencies), 0, latencies)

    return daemon_round([server.process for server in peer.servers], count, work)


def compare_daemons(corpus, files, site, peers):
    messages = [on_the_wire(file) for file in files[:: max(len(files) // SCANS, 1)][:SCANS]]

    def ours(reuse):
        return daemon_round(
            [site.process], SCANS, lambda: load.send(site.port, messages, SCANS, 1, reuse)
        )

    results = medians(
        {
            "spamfilter, reused connection": ours(True),
            "spamfilter, a connection a message": ours(False),
            "rspamd, scan alone": peer_round(peers["rspamd"], files, SCANS),
            "spamd, scan alone": peer_round(peers["spamd"], files, SLOW_SCANS),
        }
    )
    rspamd = results["rspamd, scan alone"][0]
    print_table(
        (corpus, "CPU ms", "to rspamd", "messages/s", "p50 ms", "p99 ms", "PSS MiB"),
        [
            (
                name,
                f"{cpu:.2f}",
                f"{cpu / rspamd:.2f}",
                f"{rate:.0f}",
                f"{p50:.1f}",
                f"{p99:.1f}",
                f"{pss:.0f}",
            )
            for name, (cpu, rate, p50, p99, pss) in results.items()
        ],
    )


def compare_checks(corpus, files, site, bogofilter, scratch):
    folder = scratch / f"{corpus}-folder"
    folder.mkdir()
    count = max(len(files), BULK)
    copies = [shutil.copy(files[n % len(files)], folder / f"{n}.eml") for n in range(count)]
    check = [*COMMAND, "check", "--config", site.config]
    results = medians(
        {
            "ours": lambda: timed([*check, folder]),
            "theirs": lambda: timed([*bogofilter.command, "-TT", "-B", *copies]),
            "one": lambda: timed([*check, files[0]]),
            "numpy": lambda: timed([sys.executable, "-c", "import numpy"]),
        }
    )
    ours, theirs = (1000 * results[name][0] / count for name in ("ours", "theirs"))
    one, numpy = (1000 * results[name][1] for name in ("one", "numpy"))
    return [
        (
            f"check of a folder, {corpus}, CPU ms a message",
            f"{ours:.2f}",
            f"{theirs:.2f} (bogofilter)",
            f"{ours / theirs:.2f}",
        ),
        (
            f"check of one message, {corpus}, ms",
            f"{one:.0f}",
            f"{numpy:.0f} (import numpy)",
            f"{one / numpy:.2f}",
        ),
    ]


def compare_training(corpus, rows, scratch):
    index, state = write_index(scratch / "index", rows), scratch / "trained"

    def train():
        shutil.rmtree(state, ignore_errors=True)
        return timed([*COMMAND, "train", "--state-dir", state, "--index", index])[1]

    def train_theirs():
        shutil.rmtree(scratch / "wordlist", ignore_errors=True)
        command = Bogofilter(scratch / "wordlist").command
        piles = {
            flag: [f for label, f in rows if label == name]
            for flag, name in (("-s", "spam"), ("-n", "ham"))
        }
        return sum(timed([*command, flag, "-B", *pile])[1] for flag, pile in piles.items() if pile)

    seconds = medians(
        {
            "train": train,
            "rebuild": lambda: timed([*COMMAND, "rebuild", "--state-dir", state])[1],
            "theirs": train_theirs,
        }
    )
    theirs = len(rows) / seconds.pop("theirs")
    return [
        (
            f"{name}, {corpus}, messages/s",
            f"{len(rows) / s:.0f}",
            f"{theirs:.0f} (bogofilter)",
            f"{len(rows) / s / theirs:.2f}",
        )
        for name, s in seconds.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "indexes", nargs="+", help="commas join indexes; all filters are trained on the first"
    )
    parser.add_argument("--commands-only", action="store_true", help="leave out the daemons")
    arguments = parser.parse_args()
    with sandbox() as scratch:
        corpora = corpora_of(arguments.indexes)
        training = next(iter(corpora.values()))
        site = load.proxy_to(load.start_sink(scratch / "sink"), scratch / "site")
        site.run("train", "--index", write_index(scratch / "training", training))
        bogofilter = Bogofilter(scratch / "bogofilter")
        for flag, name in (("-s", "spam"), ("-n", "ham")):
            timed([*bogofilter.command, flag, "-B", *(f for label, f in training if label == name)])
        table = []
        for corpus, rows in corpora.items():
            table += compare_checks(corpus, [file for _, file in rows], site, bogofilter, scratch)
            table += compare_training(corpus, rows, scratch)
        print_table(("", "spamfilter", "peer", "ratio"), table)
        if arguments.commands_only:
            return
        peers = {"rspamd": Rspamd(scratch / "rspamd"), "spamd": SpamAssassin(scratch / "spamd")}
        for name, step in (("rspamd", 1), ("spamd", 20)):
            for label, file in training[::step]:
                peers[name].train(file, label)
        site.start()
        for corpus, rows in corpora.items():
            compare_daemons(corpus, [file for _, file in rows], site, peers)


if __name__ == "__main__":
    main()
