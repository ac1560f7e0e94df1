"""Work that is put off: until there is memory for it, or until a rank knows which rows are its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from plait._core.chunk import Chunk, Finish, Lazy, Positions
from plait._core.fused.program import Program

if TYPE_CHECKING:
    from plait._core.node import Epochs


class Postponed(Lazy):
    """What `make` gives for some rows. Its size lets a reader take it a part at a time."""

    light = False

    def __init__(
        self,
        make: Callable[[Chunk, Epochs, Positions], Chunk],
        source: Chunk,
        epochs: Epochs,
        positions: Positions,
        row_bytes: int = 0,
    ) -> None:
        self._make, self._source, self._epochs, self._positions = make, source, epochs, positions
        self._row_bytes = row_bytes

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def nbytes(self) -> int:
        return max(len(self) * self._row_bytes, self._source.nbytes)

    def take(self, rows: Positions) -> Chunk:
        source = self._source.take(rows)
        return Postponed(self._make, source, self._epochs[rows], self._positions[rows], self._row_bytes)

    def trace(self) -> Chunk | None:
        return self._source.trace()

    def request(self, program: Program) -> Finish:
        return lambda: self._make(self._source, self._epochs, self._positions).force()
