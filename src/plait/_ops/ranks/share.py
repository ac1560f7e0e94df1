"""One rank's part of a batch."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait._core import structure
from plait._core.chunk import Chunk, Items, map_pieces
from plait._core.ownership import copy_element
from plait._core.ragged import Ragged


class Share(NamedTuple):
    """One rank's part of each global batch."""

    replicas: int
    rank: int
    allow_empty: bool

    @property
    def fills(self) -> bool:
        """Whether every slice is filled up to one size."""
        return False

    def span(self, size: Any) -> tuple[Any, Any]:
        """The first row and the number of rows, of a batch of this size or for an array of sizes.

        The cut is `np.array_split`'s. A rank that it leaves empty has row ``rank % size`` in its place.
        """
        each, extra = np.divmod(size, self.replicas)
        start, count = self.rank * each + np.minimum(self.rank, extra), each + (self.rank < extra)
        return np.where(count > 0, start, self.rank % np.maximum(size, 1)), np.maximum(count, 1)

    def rows(self, size: int) -> slice:
        if not size or (self.allow_empty and self.rank >= size):
            return slice(0, 0)
        start, count = map(int, self.span(size))
        return slice(start, start + count)

    def size(self, size: int) -> int:
        rows = self.rows(size)
        return int(rows.stop - rows.start)


def has_rows(leaf: Any) -> bool:
    return isinstance(leaf, Ragged) or len(getattr(leaf, "shape", ())) > 0


def cut_rows(chunk: Chunk, rows_of: Callable[[int, int], slice]) -> Chunk:
    """Cuts each leaf that has rows to ``rows_of(its element's place in the chunk, its length)``."""

    def cut(element: Any, at: int) -> Any:
        def leaf(value: Any) -> Any:
            if not has_rows(value):
                return value
            # A view would keep the whole global batch in memory.
            return copy_element(value[rows_of(at, len(value))])

        return structure.map_leaves(leaf, element)

    return map_pieces(
        chunk, lambda piece, rows: Items(list(map(cut, piece.rows(), itertools.count(rows.start))), owned=True)
    )
