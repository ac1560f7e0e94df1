"""A cursor that makes elements in lots of its own size."""

from __future__ import annotations

from plait._core.chunk import Chunk
from plait._core.cursor import START, Cursor, Mark


class Buffered(Cursor):
    """Serves reads from the lots that `_make` gives. `_save` describes the place between two lots."""

    _lot: Chunk | None = None
    _before: Mark = START
    _served = 0

    def _make(self, count: int) -> Chunk | None:
        """Any number of elements, or None at the end; `count` is how many the reader wants."""
        raise NotImplementedError

    def _read(self, count: int) -> Chunk | None:
        lot = self._lot
        if lot is None:
            before = self.mark()
            lot = self._make(count)
            if lot is None or len(lot) <= count:
                return lot
            self._before, self._served = before, 0
        start, self._served = self._served, min(self._served + count, len(lot))
        self._lot = lot if self._served < len(lot) else None
        return lot.slice(start, self._served)

    def mark(self) -> Mark:
        return super().mark() if self._lot is None else self._before.advance(self._served)
