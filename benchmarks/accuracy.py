"""Online accuracy beside the real peers: each message is scored, then learned."""

import argparse
import json
import random
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import print_table, read_index, sandbox, write_index
from benchmarks.peers import Bogofilter, Crm114, Rspamd, SpamAssassin
from spamfilter.evaluation.measures import missed_at_strict_threshold, one_minus_roca
from tests.support.product import spamfilter

UNCOUNTED = 1000
SAMPLES, SAMPLE_SIZE = 10, 500
PEERS = {"bogofilter": Bogofilter, "CRM114": Crm114, "rspamd": Rspamd, "SpamAssassin": SpamAssassin}


def replay_ours(rows, scratch):
    scores = scratch / "scores"
    spamfilter("evaluate", "--index", write_index(scratch / "index", rows), "--scores", scores)
    fields = [line.split("\t") for line in scores.read_text().splitlines()]
    return {"spamfilter": [(float(score), verdict == "spam") for *_, score, verdict in fields]}


def replay_peer(name, rows, scratch, saved):
    if saved and saved.exists():
        return json.loads(saved.read_text())
    results = {}
    with tempfile.TemporaryDirectory(dir=scratch) as directory:
        peer = PEERS[name](Path(directory))
        for label, file in rows:
            results.setdefault(name, []).append(peer.score(file))
            if isinstance(peer, SpamAssassin):
                results.setdefault(f"{name}, Bayes alone", []).append(
                    (peer.bayes, peer.bayes > 0.5)
                )
            peer.train(file, label)
        peer.stop()
    if saved:
        saved.write_text(json.dumps(results))
    return results


def figures(rows, results):
    """In percent: 1-ROCA, ham marked, spam missed, and spam missed at 0.1% ham marked."""
    is_spam = np.array([label == "spam" for label, _ in rows])
    scores, marked = np.array(results).T
    ham, spam = scores[~is_spam], scores[is_spam]
    shares = marked[~is_spam].mean(), 1 - marked[is_spam].mean()
    return 100 * np.array(
        [one_minus_roca(ham, spam), *shares, missed_at_strict_threshold(ham, spam)]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' scores for reuse")
    arguments = parser.parse_args()

    def replay_all(rows, peers, title):
        results = replay_ours(rows, scratch)
        for name in peers:
            saved = arguments.keep and arguments.keep / f"{title}-{name}.json"
            results |= replay_peer(name, rows, scratch, saved)
        return results

    with sandbox() as scratch:
        for index in arguments.indexes:
            rows, corpus = read_index(index), index.parent.name
            small = {}
            for seed in range(SAMPLES):
                chosen = sorted(random.Random(seed).sample(range(len(rows)), SAMPLE_SIZE))
                sample = [rows[position] for position in chosen]
                for name, results in replay_all(sample, list(PEERS)[:2], f"{corpus}{seed}").items():
                    small.setdefault(name, []).append(figures(sample, results)[0])
            table = []
            for name, results in replay_all(rows, PEERS, corpus).items():
                roca, marked, missed, strict = figures(rows[UNCOUNTED:], results[UNCOUNTED:])
                mean = f"{np.mean(small[name]):.2f}" if name in small else ""
                table.append(
                    (name, f"{roca:.3f}", f"{marked:.2f}", f"{missed:.1f}", f"{strict:.1f}", mean)
                )
            heads = (
                "1-ROCA",
                "ham marked",
                "spam missed",
                "missed at 0.1% marked",
                "1-ROCA on 500",
            )
            print_table((corpus, *heads), table)
            wins = (np.array(small.pop("spamfilter")) < np.min([*small.values()], axis=0)).sum()
            print(f"Best in {wins} of the {SAMPLES} samples.\n", flush=True)


if __name__ == "__main__":
    main()
