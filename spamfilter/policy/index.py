"""Finds the few patterns that may match a value, in a time that does not grow with their number.

A pattern is filed under one of its literal pieces. A piece that is tied to an end of the value is
looked up whole, once for each length that is in use. Any other is filed under a few bytes from its
middle, and all runs of so many bytes in the value are looked up together, by NumPy.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from spamfilter.policy.conditions import Pattern

_TABLE_BITS = 20
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_SHIFT = np.uint64(64 - _TABLE_BITS)
_RUN_BYTES = (8, 4)
_SHORT_BYTES = 100  # up to here, Python is faster than a call of NumPy


class Index:
    """Of the patterns of one kind. Each is filed with a number, which a search gives back."""

    def __init__(self) -> None:
        self._ends: dict[str, list[int]] = {}
        self._cuts: dict[int, slice] = {}  # that take such an end from a value
        self._runs: dict[int, _Runs] = {}
        self._short: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, pattern: Pattern, number: int) -> None:
        piece = max(pattern.pieces, key=len, default="")
        if piece.startswith("\n") or piece.endswith("\n"):
            length = -len(piece) if piece.endswith("\n") else len(piece)
            self._cuts[length] = slice(length, None) if length < 0 else slice(length)
            self._ends.setdefault(piece, []).append(number)
        elif size := next((n for n in _RUN_BYTES if n <= len(piece.encode())), 0):
            if size not in self._runs:
                self._runs[size] = _Runs(size)
            self._runs[size].add(piece.encode(), number)
        else:
            self._short[piece].append(number)

    def candidates(self, values: list[str]) -> list[int]:
        found: list[int] = []
        for end in self._ends.keys() & [v[cut] for v in values for cut in self._cuts.values()]:
            found += self._ends[end]
        if values and (self._runs or self._short):
            text = "".join(values)
            for runs in self._runs.values():
                found += runs.candidates(text.encode(errors="replace"))
            found += [n for piece, numbers in self._short.items() if piece in text for n in numbers]
        return found


class _Runs:
    def __init__(self, size: int) -> None:
        self._size = size
        self._numbers: dict[bytes, list[int]] = {}
        self._is_filed = np.zeros(1 << _TABLE_BITS, bool)  # by a run's hash

    def add(self, piece: bytes, number: int) -> None:
        # Many rules may share words. A run that few have is also more likely rare in mail.
        runs = reversed(self._all_in(piece))
        run = min(runs, key=lambda run: (len(self._numbers.get(run, ())), run.isalpha()))
        self._numbers.setdefault(run, []).append(number)
        self._is_filed[self._hashes(run)] = True

    def candidates(self, data: bytes) -> Iterable[int]:
        if len(data) <= _SHORT_BYTES:
            runs = self._all_in(data)
        else:
            places = self._is_filed.take(self._hashes(data)).nonzero()[0].tolist()
            runs = [data[at : at + self._size] for at in places]
        return [number for run in self._numbers.keys() & runs for number in self._numbers[run]]

    def _all_in(self, data: bytes) -> list[bytes]:
        return [data[at : at + self._size] for at in range(len(data) - self._size + 1)]

    def _hashes(self, data: bytes) -> np.ndarray:
        runs = np.ndarray(len(data) - self._size + 1, f"<u{self._size}", data, strides=(1,))
        hashes: np.ndarray = runs * _MIXER >> _SHIFT
        return hashes.view(np.int64)
