"""A map from keys to small numbers, in a table of fixed size. A full bucket drops its oldest."""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

_WAYS = 8


def table_of(entries: int) -> np.dtype[np.void]:
    """The type of a `HashTable`'s array."""
    return np.dtype(("<u4", (2 * entries,)))


class HashTable:
    def __init__(self, table: NDArray[np.uint32], scope: str = "") -> None:
        """`table` starts as zeros. A bucket holds its keys' check numbers, then their values.

        Maps of different scopes share the array, but none of their keys.
        """
        self._cells = table.data
        self._seed = xxh3_64_intdigest(scope.encode()) if scope else 0
        self._buckets = len(table) // (2 * _WAYS)

    def get(self, key: bytes) -> int:
        """0 for a key that is not there."""
        start, check = self._locate(key)
        checks = self._cells[start : start + _WAYS].tolist()
        return self._cells[start + _WAYS + checks.index(check)] if check in checks else 0

    def put(self, key: bytes, value: int) -> None:
        start, check = self._locate(key)
        cells = self._cells
        checks = cells[start : start + _WAYS].tolist()
        if check in checks:
            cells[start + _WAYS + checks.index(check)] = value
            return
        # One move shifts both halves. The oldest check lands where the new value then goes.
        cells[start + 1 : start + 2 * _WAYS] = cells[start : start + 2 * _WAYS - 1]
        cells[start + _WAYS] = value
        cells[start] = check

    def get_bytes(self, key: bytes, size: int) -> bytes:
        """A longer value, which takes an entry for every four bytes. Zeros if it is not there."""
        return b"".join([self.get(b"%b\0%d" % (key, at)).to_bytes(4) for at in range(0, size, 4)])

    def put_bytes(self, key: bytes, value: bytes) -> None:
        for at in range(0, len(value), 4):
            self.put(b"%b\0%d" % (key, at), int.from_bytes(value[at : at + 4]))

    def _locate(self, key: bytes) -> tuple[int, int]:
        digest = xxh3_64_intdigest(key, self._seed)
        return digest % self._buckets * 2 * _WAYS, digest >> 32 | 1
