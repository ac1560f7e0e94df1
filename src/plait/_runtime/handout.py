"""Handing a chunk's elements to the caller."""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import numpy as np

from plait._core import structure
from plait._core.chunk import Chunk
from plait._core.ownership import compact
from plait._core.ragged import Ragged, flat_values

# A view of one among fewer rows than this keeps little alive besides itself.
_LEAST_ROWS = 4


class Handout:
    """Gives views of a chunk's arrays, which cost nothing, until the caller is seen to keep some; and then copies."""

    def __init__(self) -> None:
        self._recent: deque[list[weakref.ref[Any]]] = deque()
        self._keeps = False

    def rows(self, piece: Chunk) -> list[Any]:
        rows = piece.rows()
        if len(rows) >= _LEAST_ROWS and not self._keeps:
            arrays = [flat_values(leaf) if isinstance(leaf, Ragged) else leaf for _, leaf in structure.leaves(rows[0])]
            bases = [array.base for array in arrays if isinstance(array, np.ndarray)]
            self._recent.append([weakref.ref(base) for base in bases if isinstance(base, np.ndarray)])
            # A loop's variable still holds a row of the chunk before this one.
            if len(self._recent) > 2:
                self._keeps = any(base() is not None for base in self._recent.popleft())
        return compact(rows) if self._keeps else rows
