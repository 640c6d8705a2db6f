"""A few bytes from which the likeness of two sets of features can be estimated (MinHash).

Each of 64 hash functions picks the feature with the lowest hash. Two sets pick the same feature
with a probability equal to their Jaccard similarity: the share of their features that both have.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

HASHES = 64
SKETCH_BYTES = HASHES // 2
_CHANCE = 1 / 16  # that four bits of two different picks agree
_MULTIPLIERS = np.array([xxh3_64_intdigest(bytes([n])) >> 32 | 1 for n in range(HASHES)], "u4")


def _picks(features: NDArray[np.integer[Any]]) -> NDArray[np.uint32]:
    hashes = _MULTIPLIERS[:, None] * (features.astype(np.uint32) + 1)
    lowest: NDArray[np.uint32] = np.minimum.reduce(hashes, axis=1, initial=2**32 - 1)
    return lowest


def sketch(features: NDArray[np.integer[Any]]) -> bytes:
    """Four bits of each pick: the first hex digit of its lowest byte."""
    return bytes.fromhex(_picks(features).astype(np.uint8).tobytes().hex()[::2])


def similarity(first: bytes, second: bytes) -> float:
    """From about 0 for sets with nothing in common to 1 for equal ones, give or take 0.06."""
    agreeing = sum(a == b for a, b in zip(first.hex(), second.hex(), strict=True))
    return (agreeing / HASHES - _CHANCE) / (1 - _CHANCE)


def picks_agreeing_at(least_similarity: float) -> float:
    return HASHES * (least_similarity * (1 - _CHANCE) + _CHANCE)
