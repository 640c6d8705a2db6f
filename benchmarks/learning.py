"""The tables of learners and options, and of simulated users."""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common import print_table, read_index
from spamfilter.classifier.learner import LEARNERS
from tests.support.product import spamfilter

UNCOUNTED = 1000
SEEDS = range(5)
OPTIONS = ("stop_words", "stemming", "negation", "counts", "tf_idf")
_RATES = ("one_minus_roca", "ham_marked", "spam_missed")


def evaluate(index, *flags, setting=""):
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        print(f"[model]\n{setting}", file=config, flush=True)
        output = spamfilter("evaluate", "--config", config.name, "--index", index, "--json", *flags)
    return json.loads(output.stdout)


def rates(result):
    return [100 * result["filtering"][name]["value"] for name in _RATES]


def learners(indexes):
    """For spam and ham, 1-ROCA, ham marked and spam missed. For other labels, ten-fold accuracy."""

    def cell(index, setting):
        if {label for label, _ in read_index(index)} == {"ham", "spam"}:
            return "{:.3f} / {:.2f} / {:.1f}".format(
                *rates(evaluate(index, "--skip", UNCOUNTED, setting=setting))
            )
        return f"{100 * evaluate(index, '--folds', 10, setting=setting)['accuracy']:.1f}"

    settings = {f"`{name}`": f'learner = "{name}"' for name in LEARNERS}
    settings |= {f"`combined`, `{name}`": f"{name} = true" for name in OPTIONS}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = pool.map(lambda name: (name, *(cell(i, settings[name]) for i in indexes)), settings)
        print_table(("", *(index.parent.name for index in indexes)), rows)


def users(indexes):
    scenes = {
        "honest": (),
        "one report in ten wrong": ("--wrong-reports", 0.1),
        "one of 20 users contrary": ("--contrary-users", 1),
    }
    for index in indexes:
        table = []
        for name, flags in scenes.items():
            runs = [evaluate(index, "--simulate-users", "--seed", seed, *flags) for seed in SEEDS]
            roca, marked, missed = np.mean(list(map(rates, runs)), axis=0)
            counts = [
                (
                    r["live"]["false_positive"],
                    r["confusion"]["ham"]["spam"],
                    r["live"]["false_negative"],
                    r["confusion"]["spam"]["ham"],
                )
                for r in runs
            ]
            live = "{:.1f} of {:.1f} | {:.1f} of {:.1f}".format(*np.mean(counts, axis=0))
            table.append((name, f"{roca:.3f}", f"{marked:.2f}", f"{missed:.1f}", live))
        heads = (
            "1-ROCA",
            "ham marked",
            "spam missed",
            "false positives: live of true",
            "false negatives: live of true",
        )
        print_table((index.parent.name, *heads), table)


def main():
    tables = {function.__name__: function for function in (learners, users)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("indexes", nargs="+", type=Path)
    arguments = parser.parse_args()
    tables[arguments.table](arguments.indexes)


if __name__ == "__main__":
    main()
