"""Numbers that the daemon's processes share, for its limits, its state and its metrics.

Each process writes only its own row of a cell, and a reader sums the rows, so no lock is needed.
A process that replaces a dead one takes over its row, so totals never go backwards. All cells must
be made before the processes that use them are forked.

prometheus-client's multi-process mode is not used, since its files pile up as workers are replaced.
"""

import mmap

ROWS = 136  # twice the most workers, for a reload, and the other processes
_MOST_CELLS = 4096

_numbers = memoryview(mmap.mmap(-1, ROWS * _MOST_CELLS * 8)).cast("d")


class Cell:
    _own_row = 0
    _made = 0

    def __init__(self) -> None:
        if Cell._made == _MOST_CELLS:
            raise OverflowError("the shared memory is full")
        self._rows = _numbers[Cell._made * ROWS : (Cell._made + 1) * ROWS]
        Cell._made += 1

    def add(self, amount: float) -> None:
        self._rows[Cell._own_row] += amount

    def set(self, value: float) -> None:
        self._rows[Cell._own_row] = value

    def total(self) -> float:
        return sum(self._rows)

    def of_row(self, row: int) -> float:
        return self._rows[row]


class HeldCell(Cell):
    """A count of what processes hold, such as connections. A process's share dies with it."""

    def __init__(self) -> None:
        super().__init__()
        _held.append(self)


_held: list[HeldCell] = []


def use_row(row: int) -> None:
    """Called by each process right after its fork."""
    Cell._own_row = row


def drop_held(row: int) -> None:
    """Called by the supervisor when the process that had this row has ended."""
    for cell in _held:
        cell._rows[row] = 0
