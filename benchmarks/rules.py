"""What 10,000 rules add to the daemon's CPU time for a message."""

import argparse
import random
import shutil
from pathlib import Path

import numpy as np

from benchmarks import load
from benchmarks.common import family, on_the_wire, print_table, read_index, sandbox
from tests.support.mail import extract_of

RULES, MESSAGES, ROUNDS = 10_000, 400, 11


def made_up_rules(words):
    """Of every kind, with phrases from the corpus's own words."""
    chance = random.Random(0)

    def phrase():
        return " ".join(chance.sample(words, 3))

    for n in range(RULES):
        conditions = [
            {"from": f"sender{n}.example"},
            {"to": f"user{n}@example.org", "test": "SPF_FAIL"},
            {"mail_from": f"bounce-*@list{n}.example"},
            {"client": f"10.{n // 256}.{n % 256}.0/24"},
            {"login": f"user{n}"},
            {"subject": phrase()},
            {"text": phrase()},
            {"text": f"{phrase()}*{phrase()}"},
            {"text": f"+1 202 555 {n:04}"},
            {"link": f"site{n}.example"},
            {"link": f"forms.example/f/{n}"},
            {"attachment": f"invoice{n}*.zip"},
            {"header": f"X-Mailer: bulk {n}"},
        ]
        yield {"name": f"r{n}", "then": "junk", **conditions[n % len(conditions)]}


def cpu_seconds(site):
    """From the scheduler, since the usual clock ticks are too coarse."""
    tasks = (task for p in family(site.process) for task in Path(f"/proc/{p.pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def milliseconds(site, messages):
    before = cpu_seconds(site)
    load.send(site.port, messages, MESSAGES, 1)
    return 1000 * (cpu_seconds(site) - before) / MESSAGES


def sample(index):
    rows = read_index(index)
    return [
        on_the_wire(path) for _, path in random.Random(0).sample(rows, min(MESSAGES, len(rows)))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path, help="the first is also learned")
    indexes, table = parser.parse_args().indexes, []
    texts = (extract_of(message).text for message in sample(indexes[0]))
    words = sorted({word for text in texts for word in text.split() if word.isalpha()})
    with sandbox() as scratch:
        sink = load.start_sink(scratch / "sink")
        plain, ruled = (load.proxy_to(sink, scratch / name) for name in ("plain", "ruled"))
        plain.run("train", "--index", indexes[0])
        shutil.copytree(plain.state, ruled.state)
        sites = plain.start(), ruled.start({"rules": list(made_up_rules(words))})
        for index in indexes:
            messages = sample(index)
            # By turns, since a machine's speed drifts.
            rounds = np.array([[milliseconds(s, messages) for s in sites] for _ in range(ROUNDS)])
            added = np.median(rounds[:, 1] / rounds[:, 0]) - 1
            medians = (f"{ms:.2f}" for ms in np.median(rounds, axis=0))
            table.append([index.parent.name, *medians, f"{added:.1%}"])
    print_table(["corpus", "CPU ms, no rules", "with 10,000", "added"], table)


if __name__ == "__main__":
    main()
