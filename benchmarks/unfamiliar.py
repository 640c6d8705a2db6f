"""Current mail at a site that has learned nothing, or only mail of another kind. No DNS is asked.

Signs and their weights were chosen on the messages at even places in each index, so only those at
odd places are scored here, unless --chosen-on is given.
"""

import argparse
import random
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.feedback import SEEDS, error_rates, messages_of
from spamfilter.config import Config
from spamfilter.evaluation.replay import Replay
from spamfilter.learning.model import ModelSpec

CURRENT = ("good-bulk", "affiliate-spam", "modern-spam")
CORPORA = (*CURRENT, "more-lists", "lists", "spamassassin", "enron2")
LESSONS = (("lists", 300), ("lists", 3000), ("spamassassin", 3000))


def judged(learned, scored):
    replay = Replay([*learned, *scored], ModelSpec(), Config())
    for position in range(len(learned)):
        replay.learn(position)
    return [replay.judge(len(learned) + position) for position in range(len(scored))]


def share_marked(predictions, label):
    marked = [each.verdict == "spam" for each in predictions if each.label == label]
    return f"{100 * np.mean(marked):.2f}" if marked else ""


def after_learning(corpus, count, scored, seeds=SEEDS):
    samples = (random.Random(seed).sample(corpus, count) for seed in seeds)
    return np.mean([error_rates(judged(sample, scored)) for sample in samples], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="the folder that holds NAME/index for each")
    parser.add_argument("--chosen-on", action="store_true", help="score the other half")
    arguments = parser.parse_args()
    corpora = {name: messages_of(arguments.corpora / name / "index") for name in CORPORA}
    halves = {name: mail[not arguments.chosen_on :: 2] for name, mail in corpora.items()}
    empty = {name: judged([], half) for name, half in halves.items()}
    print_table(
        ("empty model", "ham marked", "spam caught"),
        [(name, share_marked(p, "ham"), share_marked(p, "spam")) for name, p in empty.items()],
    )
    current = [message for name in CURRENT for message in halves[name]]
    rates = ((name, n, after_learning(corpora[name], n, current)) for name, n in LESSONS)
    print_table(
        ("learned", "ham marked", "spam missed"),
        [(f"{n:,} of {name}", *(f"{rate:.1f}" for rate in pair)) for name, n, pair in rates],
    )


if __name__ == "__main__":
    main()
