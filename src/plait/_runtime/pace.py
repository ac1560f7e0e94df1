"""How many elements to ask for at a time."""

from __future__ import annotations

from plait import _native
from plait._core.traits import Pacing

MOST_ROWS = 4096
# Planning a read is serial, so a read grows with the threads that share its work.
BYTES_PER_THREAD = 4 << 20
MOST_BYTES = 64 << 20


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
        self._bytes = min(BYTES_PER_THREAD * _native.thread_count(), MOST_BYTES)

    @property
    def fixed(self) -> bool:
        return self._least == self._most

    def update(self, rows: int, nbytes: int, seconds: float) -> None:
        """Takes note of a read."""
        fitting = rows * min(self._bytes / max(nbytes, 1), self._seconds / max(seconds, 1e-9))
        wanted = min(int(fitting), 4 * self.rows, self._most)
        self.rows = max(wanted - wanted % self._least, self._least)
