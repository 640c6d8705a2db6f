"""Ham marked and spam missed when, after 100 true labels, only simulated users teach."""

import argparse
import random
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from spamfilter.admin.corpus import read_corpus
from spamfilter.admin.inputs import read_index
from spamfilter.config import Config
from spamfilter.evaluation.replay import Replay
from spamfilter.evaluation.users import Behaviour, Simulation
from spamfilter.learning.model import ModelSpec

LABELLED = 100
SEEDS = range(5)


def messages_of(index):
    return list(read_corpus(Config(), read_index(index, ()), by_date=False).messages)


def shuffled(messages, seed):
    return random.Random(seed).sample(messages, len(messages))


def mixed_in(messages, others, seed):
    """The others go to random places, and the first keep their order."""
    chance, mixed = random.Random(seed), list(messages)
    for message in others:
        mixed.insert(chance.randrange(len(mixed) + 1), message)
    return mixed


def error_rates(outcomes):
    """In percent: ham marked, and spam missed."""
    marked = {"ham": [], "spam": []}
    for outcome in outcomes:
        marked[outcome.label].append(outcome.verdict == "spam")
    return 100 * np.mean(marked["ham"]), 100 - 100 * np.mean(marked["spam"])


def simulated(messages, seed, only_corrections, reviewed=0):
    behaviour = Behaviour(LABELLED, seed=seed, only_corrections=only_corrections, reviewed=reviewed)
    replay = Replay(messages, ModelSpec(), Config())
    return error_rates(Simulation(messages, behaviour).run(replay, range(len(messages))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("spamassassin", "enron2", "lists", "good_bulk"):
        parser.add_argument(name, type=Path, help="its index")
    spamassassin, enron, lists, bulk = map(messages_of, vars(parser.parse_args()).values())
    streams = {
        "spamassassin, shuffled": lambda seed: shuffled(spamassassin, seed),
        "enron2": lambda _: enron,
        "lists with good-bulk": lambda seed: mixed_in(lists, bulk, seed),
    }

    def cell(stream, habits):
        rates = [simulated(stream(seed), seed, *habits) for seed in SEEDS]
        return "{:.2f} / {:.1f}".format(*np.mean(rates, axis=0))

    users = {
        "correct and keep": (False,),
        "only correct": (True,),
        "correct and keep, and the postmaster reviews 10 in 100": (False, 10),
    }
    rows = ((name, *(cell(s, how) for s in streams.values())) for name, how in users.items())
    print_table(("users", *streams), rows)


if __name__ == "__main__":
    main()
