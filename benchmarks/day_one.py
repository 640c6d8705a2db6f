"""A site that starts empty, with users who never report, and a simulated DNS list of clients."""

import argparse
import random
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.common import print_table
from benchmarks.feedback import SEEDS, error_rates, messages_of, mixed_in, shuffled
from spamfilter.checks.dns_lists import CLIENT_LISTED
from spamfilter.config import Config
from spamfilter.evaluation.replay import Prediction, Replay
from spamfilter.evaluation.users import SECONDS_PER_MESSAGE, Behaviour, Simulation
from spamfilter.learning.model import ModelSpec
from spamfilter.scan.witnesses import lesson

LISTED, NO_LIST = {"spam": 0.6, "ham": 0.002}, {"spam": 0, "ham": 0}
ANSWERED = 0.1
FIRST = 1000  # messages


class SiteWithList(Replay):
    """Learns from each scan what the daemon would."""

    def __init__(self, messages, seed, listed):
        super().__init__(messages, ModelSpec(), Config())
        self._chance, self._listed = random.Random(f"list {seed}"), listed

    def judge(self, position, recipients=()):
        path, report, _ = self._messages[position]
        client = self._messages[position].example.sender.client
        is_listed = self._chance.random() < self._listed[report.label]
        scan = self.scan(position, recipients, (CLIENT_LISTED,) if is_listed else ())
        scan.envelope, scan.identity = scan.envelope._replace(client=client), report.message
        decision = scan.decision
        if taught := lesson([scan], b""):
            scan.model.learn(replace(taught, time=position * SECONDS_PER_MESSAGE))
        return Prediction(
            position,
            path,
            report.label,
            decision.score,
            decision.verdict,
            tuple(scan.recorded_tests),
        )


def simulated(messages, seed, listed):
    """The error rates within the first messages, and after them."""
    behaviour = Behaviour(labelled=0, seed=seed, corrected=0.0, answered=ANSWERED)
    outcomes = Simulation(messages, behaviour).run(
        SiteWithList(messages, seed, listed), range(len(messages))
    )
    return error_rates(islice(outcomes, FIRST)), error_rates(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("spamassassin", "lists", "good_bulk"):
        parser.add_argument(name, type=Path, help="its index")
    spamassassin, lists, bulk = map(messages_of, vars(parser.parse_args()).values())
    streams = {
        "spamassassin, shuffled": (lambda seed: shuffled(spamassassin, seed), LISTED),
        "lists with good-bulk": (lambda seed: mixed_in(lists, bulk, seed), LISTED),
    }
    rows = []
    for name, (stream, listed) in streams.items():
        rates = np.mean([simulated(stream(seed), seed, listed) for seed in SEEDS], axis=0)
        rows.append((name, *("{:.2f} / {:.1f}".format(*pair) for pair in rates)))
    print_table(("ham marked / spam missed", f"the first {FIRST}", "after them"), rows)


if __name__ == "__main__":
    main()
