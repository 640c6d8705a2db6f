"""Counters, gauges and histograms in memory that forked processes share.

Each process writes its own row and a reader sums the rows, so no lock is needed. A process that
replaces a dead one takes over its row, so totals never go backwards. Every label value is
declared before the fork, which also keeps addresses and user names out of the labels.
"""

import mmap
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import product

ROWS = 136  # twice the most workers, for a reload, and the other processes
_CELLS_PER_ROW = 4096


class _Table:
    def __init__(self) -> None:
        self.cells = memoryview(mmap.mmap(-1, ROWS * _CELLS_PER_ROW * 8)).cast("d")
        self.row = 0
        self.used = 0

    def allocate(self, count: int) -> int:
        self.used += count
        assert self.used <= _CELLS_PER_ROW
        return self.used - count

    def total(self, cell: int) -> float:
        return sum(self.cells[cell * ROWS : (cell + 1) * ROWS])


_table = _Table()
registered: list["Metric"] = []


def use_row(row: int) -> None:
    """Called by each process right after its fork."""
    _table.row = row


def clear_gauges(row: int) -> None:
    """Drops what a dead process held open."""
    for metric in registered:
        if isinstance(metric, Gauge) and metric.dies_with_process:
            for cell in metric.cell_of.values():
                _table.cells[cell * ROWS + row] = 0


class Metric:
    def __init__(self, name: str, description: str) -> None:
        self.name = f"spamfilter_{name}"
        self.description = description
        registered.append(self)


class Counter(Metric):
    def __init__(self, name: str, description: str, **labels: Sequence[str]) -> None:
        super().__init__(name, description)
        self.label_names = list(labels)
        self.cell_of: dict[tuple[str, ...], int] = {}
        self.declare(*labels.values())

    def declare(self, *label_values: Iterable[str]) -> None:
        for values in product(*label_values):
            if values not in self.cell_of:
                self.cell_of[values] = _table.allocate(1)

    def add(self, *labels: str, amount: float = 1) -> None:
        _table.cells[self.cell_of[labels] * ROWS + _table.row] += amount

    def total(self, *labels: str) -> float:
        return _table.total(self.cell_of[labels])


class Gauge(Counter):
    dies_with_process = False

    def set(self, *labels: str, to: float) -> None:
        """Only for a gauge that a single process writes."""
        _table.cells[self.cell_of[labels] * ROWS + _table.row] = to


class Held(Gauge):
    """A gauge of what processes hold, such as connections."""

    dies_with_process = True


class Histogram(Metric):
    def __init__(self, name: str, description: str, bounds: Sequence[float]) -> None:
        super().__init__(name, description)
        self.bounds = bounds
        self._sum = _table.allocate(len(bounds) + 2)

    def observe(self, value: float) -> None:
        start = self._sum * ROWS + _table.row
        _table.cells[start] += value
        _table.cells[start + (1 + bisect_left(self.bounds, value)) * ROWS] += 1

    def totals(self) -> tuple[float, list[float]]:
        """The sum, and the count of each bucket alone. The last bucket has no upper bound."""
        counts = [_table.total(self._sum + 1 + index) for index in range(len(self.bounds) + 1)]
        return _table.total(self._sum), counts
