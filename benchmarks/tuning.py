"""Searches for the values in `classifier/learner.py`, by coordinate descent.

Give corpora of spam and ham for SPAM_TUNING, or corpora with other labels for CATEGORY_TUNING.
Each message is scored and then learned. Starting from the values in use, the search multiplies one
value at a time by each of FACTORS, and keeps a change that lowers the loss by LEAST_GAIN. It ends
when a round changes nothing.

The loss is the geometric mean over the corpora, so that an easy corpus counts as much as a hard
one. For spam it is the log loss of the points, in which ham weighs SPAM_ODDS times as much as spam,
as it does at the threshold. 1-ROCA would be too noisy: a handful of messages decide it. For
categories it is the share of wrong choices.

`drift_allowed` is not searched: it is there for runs of one label, which a corpus does not have.
"""

import argparse
import math
import random
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import numpy as np

from benchmarks.common import print_table, read_index
from benchmarks.learning import UNCOUNTED
from spamfilter.classifier.calibration import POINTS_PER_LOG_ODDS, SPAM_ODDS
from spamfilter.classifier.features import prepare
from spamfilter.classifier.learner import CATEGORY_TUNING, SPAM_TUNING
from spamfilter.classifier.reports import CLASSES, SPAM
from spamfilter.classifier.tokens import Group
from spamfilter.config.settings import ModelOptions
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.learning.model import Model, ModelSpec

FACTORS = (1.5, 1 / 1.5)
LEAST_GAIN = 0.02  # share of the loss; less is a message or two
UNSEARCHED = ("group_lengths", "drift_allowed", "expects_padding")


def read_corpus(index):
    reports = (
        ReturnedMail(file.read_bytes(), b"").report(label, "train")
        for label, file in read_index(index)
    )
    return [(report, prepare(report.extract, ModelOptions())) for report in reports]


def spam_loss(corpus, tuning):
    with patch("spamfilter.classifier.classifier.SPAM_TUNING", tuning):
        model = Model(ModelSpec())
    scored = [(report.label == SPAM, model.learn(report, example)) for report, example in corpus]
    # A message that was learned before has no points.
    is_spam, points = np.array([pair for pair in scored[UNCOUNTED:] if pair[1] is not None]).T
    log_odds = points / POINTS_PER_LOG_ODDS - math.log(SPAM_ODDS)
    missing = np.logaddexp(0, -log_odds[is_spam == 1]).mean()
    marking = np.logaddexp(0, log_odds[is_spam == 0]).mean()
    return missing + SPAM_ODDS * marking


def category_loss(corpus, tuning):
    """In a fixed shuffle, since these corpora are sorted by label. The second half is counted."""
    labels = tuple(sorted({report.label for report, _ in corpus}))
    with patch("spamfilter.classifier.categories.CATEGORY_TUNING", tuning):
        categories = Model(ModelSpec(categories=labels)).categories
    wrong = []
    for position, (report, example) in enumerate(random.Random(0).sample(corpus, len(corpus))):
        if position >= len(corpus) // 2:
            wrong.append(categories.ranked(example.features)[0][1] != report.label)
        categories.learn(example.features, report.label, 1.0)
    return np.mean(wrong)


def searched_values(tuning):
    """By name. Each group's length goes by the group's name."""
    values = {name: value for name, value in tuning._asdict().items() if name not in UNSEARCHED}
    return values | dict(zip(Group.__members__, tuning.group_lengths, strict=True))


def with_values(tuning, values):
    return tuning._replace(
        group_lengths=tuple(values[name] for name in Group.__members__),
        **{name: value for name, value in values.items() if name in tuning._fields},
    )


def search(loss, values, rounds):
    """The best values found. Prints every try."""
    least = loss(values)
    print(f"in use: loss {least:.4f}", flush=True)
    for _ in range(rounds):
        before = values
        for name in before:
            for factor in FACTORS:
                tried = values | {name: float(f"{values[name] * factor:.2g}")}
                found = loss(tried)
                print(f"{name} = {tried[name]}: loss {found:.4f}", flush=True)
                if found < least * (1 - LEAST_GAIN):
                    values, least = tried, found
                    break
        if values == before:
            break
    print(f"found: loss {least:.4f}\n")
    return values


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("indexes", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="at most")
    arguments = parser.parse_args()
    corpora = list(map(read_corpus, arguments.indexes))
    is_spam = all(report.label in CLASSES for corpus in corpora for report, _ in corpus)
    loss_on, tuning = (spam_loss, SPAM_TUNING) if is_spam else (category_loss, CATEGORY_TUNING)

    def loss(values):
        return geometric_mean(loss_on(corpus, with_values(tuning, values)) for corpus in corpora)

    in_use = searched_values(tuning)
    found = search(loss, in_use, arguments.rounds)
    print_table(("", "in use", "found"), [(name, in_use[name], found[name]) for name in in_use])


if __name__ == "__main__":
    main()
