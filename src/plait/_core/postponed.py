"""Work that is put off, until there is memory for it or a rank knows its own rows; and work that others are doing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from plait._core.chunk import Chunk, Finish, Lazy, Positions
from plait._core.faults import of_postponed_read
from plait._core.fused.program import Program

if TYPE_CHECKING:
    from plait._core.node import Epochs


def _planned(make: Callable[..., Chunk], *arguments: object) -> Chunk:
    try:
        return make(*arguments)
    except Exception as error:
        # An element's own error would be a row of the result, so this one is the whole read's.
        of_postponed_read(error)
        raise


class Postponed(Lazy):
    """What `make` gives for some rows. Its size lets a reader take it a part at a time.

    `make` may change its source, as a user's function may its argument. So its result is kept, and when `pieces`
    looks for a row that failed, it looks in that.
    """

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
        self._made: Chunk | None = None

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def nbytes(self) -> int:
        return max(len(self) * self._row_bytes, self._source.nbytes)

    def take(self, rows: Positions) -> Chunk:
        if self._made is not None:
            return self._made.take(rows)
        source = self._source.take(rows)
        return Postponed(self._make, source, self._epochs[rows], self._positions[rows], self._row_bytes)

    def trace(self) -> Chunk | None:
        return self._source.trace()

    def request(self, program: Program) -> Finish:
        return self._finish

    def _finish(self) -> Chunk:
        if self._made is None:
            self._made = _planned(self._make, self._source, self._epochs, self._positions)
        return self._made.force()


class _Outcome:
    """What a function gives. It is called once, unless it raises."""

    def __init__(self, collect: Callable[[], Chunk]) -> None:
        self._value: Chunk | Callable[[], Chunk] = collect

    def __call__(self) -> Chunk:
        if not isinstance(self._value, Chunk):
            self._value = _planned(self._value)
        return self._value


class Awaited(Lazy):
    """Some rows of a chunk that is being made elsewhere, and is waited for only when one of them is needed."""

    light = False

    def __init__(self, outcome: _Outcome, rows: Positions, row_bytes: int, is_slice: bool = False) -> None:
        self._outcome, self._rows, self._row_bytes, self._is_slice = outcome, rows, row_bytes, is_slice

    @staticmethod
    def of(collect: Callable[[], Chunk], count: int, row_bytes: int) -> Awaited:
        """All the rows of the chunk that `collect` waits for. `row_bytes` is a guess at the size of one."""
        return Awaited(_Outcome(collect), np.arange(count), row_bytes, is_slice=True)

    def _own(self) -> Chunk:
        whole, rows = self._outcome(), self._rows
        if not self._is_slice:
            return whole.take(rows)
        return whole if len(rows) == len(whole) else whole.slice(int(rows[0]), int(rows[-1]) + 1)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def nbytes(self) -> int:
        return len(self) * self._row_bytes

    def take(self, rows: Positions) -> Chunk:
        return Awaited(self._outcome, self._rows[rows], self._row_bytes)

    def slice(self, start: int, stop: int) -> Chunk:
        return Awaited(self._outcome, self._rows[start:stop], self._row_bytes, self._is_slice)

    def compacted(self) -> Chunk:
        return self._own().compacted()

    def trace(self) -> Chunk | None:
        return self._own().trace()

    def request(self, program: Program) -> Finish:
        return lambda: self._own().force()
