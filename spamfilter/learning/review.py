"""Which messages are most worth asking a person about.

A label teaches most where the filter is least sure, so those nearest the threshold come first. A
model that is not ready needs both classes, so then the likeliest of each that it lacks take turns.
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
    margin: float  # by which the points of its tests alone passed the threshold, or fell short


def most_telling(
    candidates: Sequence[Candidate], settled: Sequence[Fingerprint], classifier: Classifier
) -> Iterator[int]:
    """The ids, one for each campaign that is not settled. Each text is scored afresh."""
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
