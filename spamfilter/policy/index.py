"""Finds the few patterns that may match a message, in a time that hardly grows with their number.

A pattern is filed under its longest literal piece. A piece that is tied to an end of a value is
looked up whole, once for each length that is in use. Any other is filed under a run of a few of its
bytes, and NumPy looks up all runs of that length in the message together.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from spamfilter.policy.conditions import Pattern, Values

_RUN_BYTES = (8, 4)  # a shorter piece is searched for by itself
_MIXER = np.array(0x9E3779B97F4A7C15, np.uint64)
_SPARE_BITS = 6  # a table has so many more than its runs need, which still fits a processor's cache
_Pieces = dict[bytes, list[int]]


class Index:
    """Each pattern comes with a number, which a search gives back."""

    def __init__(self, numbered: Iterable[tuple[Pattern, int]]) -> None:
        self._ends: defaultdict[str, _Ends] = defaultdict(_Ends)  # by kind
        self._kinds: defaultdict[int, set[str]] = defaultdict(set)  # that each size of run serves
        by_size: defaultdict[int, _Pieces] = defaultdict(dict)
        for pattern, number in numbered:
            piece = max(pattern.pieces, key=len, default="")
            if piece.startswith("\n") or piece.endswith("\n"):
                self._ends[pattern.kind].add(piece, number)
            else:
                size = next((size for size in _RUN_BYTES if size <= len(piece.encode())), 0)
                self._kinds[size].add(pattern.kind)
                by_size[size].setdefault(piece.encode(), []).append(number)
        self._short = by_size.pop(0, {})
        self._runs = {size: _Runs(size, pieces) for size, pieces in by_size.items()}

    def candidates(self, values: Values) -> list[int]:
        numbers: list[int] = []
        for kind, ends in self._ends.items():
            for value in values[kind]:
                for cut in ends.cuts.values():
                    numbers += ends.numbers.get(value[cut], ())
        for size, kinds in self._kinds.items():
            text = "".join([value for kind in kinds for value in values[kind]])
            data = text.encode(errors="replace")
            if not size:
                numbers += [n for piece, ns in self._short.items() if piece in data for n in ns]
            elif len(data) >= size:
                numbers += self._runs[size].candidates(data)
        return numbers


class _Ends:
    def __init__(self) -> None:
        self.numbers: dict[str, list[int]] = {}
        self.cuts: dict[int, slice] = {}  # slices that cut a value's start or end, by length

    def add(self, piece: str, number: int) -> None:
        length = -len(piece) if piece.endswith("\n") else len(piece)
        self.cuts[length] = slice(length, None) if length < 0 else slice(length)
        self.numbers.setdefault(piece, []).append(number)


class _Runs:
    def __init__(self, size: int, pieces: _Pieces) -> None:
        self._size, self._pieces = size, pieces
        self._by_run: dict[bytes, list[bytes]] = {}
        for piece in pieces:
            runs = (piece[at : at + size] for at in range(len(piece) - size, -1, -1))
            self._by_run.setdefault(min(runs, key=self._commonness), []).append(piece)
        bits = max(len(pieces), 1000).bit_length() + _SPARE_BITS
        self._shift = np.array(64 - bits, np.uint64)
        self._is_filed = np.zeros(1 << bits, bool)  # by a run's hash
        self._is_filed[self._hashes(b"".join(self._by_run))[::size]] = True

    def _commonness(self, run: bytes) -> tuple[int, bool]:
        """Ranks a piece's runs. Prefers one that few rules share, then one that spans words."""
        return len(self._by_run.get(run, ())), run[2:-2].isalpha()

    def candidates(self, data: bytes) -> list[int]:
        places = self._is_filed.take(self._hashes(data)).nonzero()[0].tolist()
        runs = self._by_run.keys() & [data[at : at + self._size] for at in places]
        found = [piece for run in runs for piece in self._by_run[run] if piece in data]
        return [number for piece in found for number in self._pieces[piece]]

    def _hashes(self, data: bytes) -> NDArray[np.int64]:
        runs = np.ndarray(len(data) - self._size + 1, f"<u{self._size}", data, strides=(1,))
        hashes: NDArray[np.uint64] = runs * _MIXER
        hashes >>= self._shift
        return hashes.view(np.int64)
