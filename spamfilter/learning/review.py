"""Which messages are most worth asking a person about.

A label teaches most where the filter is least sure, so those nearest the threshold come first. A
model that is not ready needs examples of both classes. It is offered the messages most likely to
be of a class that it lacks, and spam and ham alternate if it lacks both.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from spamfilter.classifier.classifier import Classifier
from spamfilter.classifier.features import Features
from spamfilter.classifier.likeness import Fingerprint
from spamfilter.classifier.reports import HAM, SPAM


class Candidate(NamedTuple):
    id: int
    features: Features
    fingerprint: Fingerprint
    margin: float  # the points of the tests alone, minus the threshold


def most_telling(
    candidates: Sequence[Candidate], settled: Sequence[Fingerprint], classifier: Classifier
) -> Iterator[int]:
    """Yields the ids to review, the most useful first, and at most one for each campaign.

    Near-copies of the `settled` messages are skipped. Each text is scored by the present model.
    """
    margins = {
        each.id: each.margin + classifier.opinion(each.features).points for each in candidates
    }
    ranked = sorted(candidates, key=lambda each: abs(margins[each.id]))
    if missing := classifier.missing:
        rising = sorted(candidates, key=lambda each: margins[each.id])
        ends = {HAM: rising, SPAM: rising[::-1]}
        ranked = list(chain(*zip(*map(ends.__getitem__, missing), strict=True)))
    seen = list(settled)
    for each in ranked:
        if not any(map(each.fingerprint.is_like, seen)):
            seen.append(each.fingerprint)
            yield each.id
