"""What a gateway's processes count, in memory that they share, so that any of them can report the sums.

Prometheus's own way of sharing maps files, and on a full disk a write to one of those kills the process.
"""

import ctypes
import mmap
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

Labels = tuple[str, ...]

CELLS = 16
# Several times the routes and statuses that there are. Only the rows in use take memory.
_ROWS = 4096


class _Row(ctypes.Structure):
    _fields_ = (("used", ctypes.c_bool), ("labels", ctypes.c_char * 63), ("cells", ctypes.c_double * CELLS))


class Tallies:
    """Make it before forking. A process that replaces a dead one goes on in its place."""

    def __init__(self, processes: int = 1) -> None:
        sheet = _Row * _ROWS
        self._sheets = [sheet.from_buffer(mmap.mmap(-1, ctypes.sizeof(sheet))) for _ in range(processes)]
        self.write_as(0)

    def write_as(self, process: int) -> None:
        """Each has a sheet of its own, which only its event loop writes, so there is no lock to die with."""
        self._sheet = self._sheets[process]
        self._cells = dict(_rows_of(self._sheet))

    def add(self, labels: Labels, amount: float = 1, *, cell: int = 0) -> None:
        if labels not in self._cells:
            if len(self._cells) == _ROWS:
                return
            row = self._sheet[len(self._cells)]
            row.labels = " ".join(labels).encode()
            row.used = True
            self._cells[labels] = row.cells
        self._cells[labels][cell] += amount

    def sums(self, first_label: str) -> dict[Labels, list[float]]:
        """By the other labels."""
        sums: dict[Labels, list[float]] = {}
        for sheet in self._sheets:
            for labels, cells in _rows_of(sheet):
                if labels[0] == first_label:
                    so_far = sums.get(labels[1:], [0] * CELLS)
                    sums[labels[1:]] = list(map(sum, zip(so_far, cells, strict=True)))
        return sums


def _rows_of(sheet: Any) -> Iterator[tuple[Labels, Any]]:
    for row in takewhile(lambda row: row.used, sheet):
        yield tuple(row.labels.decode().split()), row.cells
