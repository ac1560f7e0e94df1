"""How many elements to ask for at a time."""

from __future__ import annotations

from plait._core.chunk import MOST_BYTES, Chunk
from plait._core.cursor import Cursor, Mark
from plait._core.system.threads import read_bytes
from plait._core.traits import Pacing

MOST_ROWS = 4096
# A read grows up to so many times further if planning takes longer than this, at the cost of memory and of cache.
_MOST_GROWTH, _PLANNING_SECONDS = 3, 250e-6


class Pace:
    """Grows reads until Python's cost for each is spread thin, but keeps them brief and small.

    Args:
        seconds: About the longest that a read should take.
    """

    def __init__(self, pacing: Pacing, seconds: float = 0.004) -> None:
        self.rows = self._least = pacing.least
        self._most = self._least if pacing.on_demand else max(MOST_ROWS, self._least)
        # Workers wait for each other at the end of a read, so theirs are longer.
        self._seconds = max(seconds, 0.1) if pacing.parallel else seconds
        self._bytes = read_bytes()
        self._planning = 0.0  # a running mean
        # Fading totals. By itself, a small read that had to wait its turn would look slow, and shrink the next.
        self._rows_seen = self._seconds_seen = 0.0

    @property
    def growth(self) -> float:
        """How many times the usual bytes a read may have."""
        return max(min(self._planning / _PLANNING_SECONDS, _MOST_GROWTH, MOST_BYTES / self._bytes), 1)

    @property
    def fixed(self) -> bool:
        return self._least == self._most

    def portioned(self, source: Cursor) -> Cursor:
        """The cursor, made safe against elements that are suddenly far larger than those that set the pace."""
        return (
            source if self.fixed or source.ahead or source.sized else _Portioned(source, max(4 * self._bytes, 32 << 20))
        )

    def update(self, rows: int, nbytes: int, seconds: float, planning: float = 0.0) -> None:
        """Takes note of a read. If the native pool did its work, `planning` is the seconds before that could begin."""
        self._planning += (min(planning, 2 * _MOST_GROWTH * _PLANNING_SECONDS) - self._planning) / 8
        self._rows_seen, self._seconds_seen = self._rows_seen / 2 + rows, self._seconds_seen / 2 + seconds
        brief = self._rows_seen * self._seconds / max(self._seconds_seen, 1e-9)
        fitting = min(rows * self.growth * self._bytes / max(nbytes, 1), brief)
        wanted = min(int(fitting), 4 * self.rows, self._most)
        self.rows = max(wanted - wanted % self._least, self._least)


class _Portioned(Cursor):
    """Serves a chunk that would take too much memory, once forced, in several reads. Its marks are its source's."""

    def __init__(self, source: Cursor, most_bytes: int) -> None:
        self._source, self._most_bytes = source, most_bytes
        self.inputs, self.position = (source,), source.position
        self._rest: Chunk | None = None
        self._mark: Mark | None = None  # kept, since its reader asks for it before each read too

    def _read(self, count: int) -> Chunk | None:
        before, self._mark = self.mark(), None
        chunk = self._rest or self._source.read(count)
        if chunk is None:
            return None
        part = chunk if len(chunk) <= count else chunk.slice(0, count)
        while len(part) > 1 and part.nbytes > self._most_bytes:
            part = part.slice(0, len(part) // 2)
        self._rest = None if part is chunk else chunk.slice(len(part), len(chunk))
        self._mark = None if part is chunk else before.advance(len(part))
        return part

    def mark(self) -> Mark:
        if self._mark is None:
            self._mark = self._source.mark()
        return self._mark
