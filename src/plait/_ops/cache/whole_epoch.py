"""Reading a whole epoch, for the stages that store it."""

from __future__ import annotations

import time

from plait._core.chunk import Chunk, pieces
from plait._core.cursor import Cursor
from plait._core.faults import outside
from plait._core.node import INFINITE, Node
from plait._runtime.pace import MOST_ROWS, Pace


def refuse_endless(node: Node, what: str) -> None:
    """Raises ValueError for an endless dataset. It indexes no files unless some stage could make it endless."""
    if node.endless is not False and node.length == INFINITE:
        advice = "Put it before repeat(), or after take(n)."
        raise outside(ValueError(f"{what} needs a finite dataset, but this one is endless. {advice}"))


class EpochReader:
    """Reads a cursor in chunks of a good size, and forces them."""

    def __init__(self, node: Node, cursor: Cursor) -> None:
        # What is stored whole may be read ahead, even from a generator.
        self.cursor, self._pace = cursor, Pace(node.pacing._replace(on_demand=False), 0.02)

    def read(self, wanted: int = MOST_ROWS) -> list[Chunk]:
        """Ready chunks, with a `Failure` for each element that cannot be made; none at the end."""
        began = time.perf_counter()
        rows = MOST_ROWS if self.cursor.ahead else self._pace.rows
        chunk = self.cursor.read(min(wanted, rows))
        if chunk is None:
            return []
        found = list(pieces(chunk))
        self._pace.update(len(chunk), sum(piece.nbytes for piece in found), time.perf_counter() - began)
        return found
