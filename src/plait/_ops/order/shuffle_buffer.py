"""tf.data's shuffle buffer, for streams. A state holds none of its elements."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from plait import _native
from plait._core.chunk import Chunk, Positions, concat
from plait._core.cursor import Buffered, Cursor, Feed, Mark, as_mark
from plait._core.errors import StateError
from plait._core.node import Node, Run
from plait._core.system.progress import progress

# A small buffer takes no more inputs at a time, since a resume goes back to the start of such a lot.
_MOST_FRESH = 1024


class _CompactFeed(Feed):
    """For rows that wait long in the buffer, and must not keep the rest of their chunks there."""

    def keep(self, chunk: Chunk) -> Chunk:
        return chunk.compacted()


class _BufferCursor(Buffered):
    """Output `j` is the buffer's slot ``fold(key, j) % size``, which input ``size + j`` then takes.

    So the draws alone say which inputs the buffer holds, and all that is saved is the input's mark from before the
    oldest of them. To resume is to go through the same steps from there, by when each slot has been taken anew.
    """

    def __init__(self, run: Run, feed: Feed, key: int, size: int, refill: bool = False) -> None:
        self._run, self._feed, self._key, self._size, self._refill = run, feed, key, size, refill
        self.inputs = (feed,)
        self._buffer: Chunk | None = None
        self._numbers: Positions = np.empty(0, np.int64)  # of the input in each slot, or -1 if it is yet to be refilled
        # The input's marks between lots, from the last that lies before all that the buffer holds.
        self._marks: deque[Mark] = deque([feed.mark()])
        self._broke = False

    def _fill(self, count: int) -> int:
        """As `Feed.fill`, by doubling, so that a huge buffer over a short stream asks for no huge read."""
        wanted = min(count, 1024)
        while (held := self._feed.fill(wanted)) == wanted < count:
            wanted = min(count, 2 * wanted)
        return held

    def _check(self) -> None:
        try:
            self._feed.check()
        except Exception:
            # Past a break, the input's own marks need not lead back to the same elements.
            self._broke = True
            raise

    def _make(self, count: int) -> Chunk | None:
        if self._refill:
            self._catch_up()
        elif self._buffer is None:
            held = self._fill(self._size)
            self._check()
            if not held:
                return None
            self._buffer, self._numbers = self._feed.pop(held), np.arange(held, dtype=np.int64)
            self._marks.append(self._feed.mark())
        # Every draw copies the buffer, so it draws enough to make that worth it.
        fresh = self._fill(max(min(count, _MOST_FRESH), len(self._numbers) // 2))
        if not fresh:
            self._check()
        pool, out = self._draw(fresh)
        return pool.take(out)

    def _draw(self, fresh: int) -> tuple[Chunk, Positions]:
        """Puts so many inputs into the buffer, or with none empties it. Returns a chunk, and its rows that come out."""
        feed, size, first = self._feed, len(self._numbers), self._feed.position
        parts = [part for part in (self._buffer, feed.pop(fresh) if fresh else None) if part is not None]
        pool = concat(parts)
        out, left = _native.shuffle_buffer(self._key, first - size, size, fresh, fresh or size)
        self._numbers = np.append(self._numbers, np.arange(first, first + fresh))[left]
        # At the start of a refill there is no buffer, and any row can stand in for those that are not known.
        self._buffer = pool.take(np.maximum(left - (size + fresh - len(pool)), 0)) if len(left) else None
        self._marks.append(feed.mark())
        oldest = self._numbers.min(initial=feed.position)
        while len(self._marks) > 1 and self._marks[1].count <= oldest:
            self._marks.popleft()
        return pool, out

    def _catch_up(self) -> None:
        feed, end = self._feed, self.position + self._size
        with progress("Refilling a shuffle buffer to resume", max(end - feed.position, 0), "elements") as advance:
            while feed.position < end:
                self._run.check()
                if not (fresh := self._fill(min(end - feed.position, max(self._size // 2, _MOST_FRESH)))):
                    self._check()
                    raise StateError(
                        f"The state is of other data: a stream ended after {feed.position} of its {end} elements."
                    )
                if self._buffer is None:
                    self._numbers = np.full(self._size, -1, np.int64)
                self._draw(fresh)
                advance(fresh)
        if self._buffer is None or self._numbers.min() < 0:
            raise StateError("The state is damaged: its place in the input of shuffle is too late to refill it.")
        self._refill = False

    def _save(self) -> Any:
        mark = self._marks[0]
        # From the start, or where the input itself goes back to there, to replay is just as good.
        if self._broke or mark.saved is None or not mark.count:
            return None
        return {"input": mark, "full": self._refill or self._buffer is not None}


def open_buffer(run: Run, source: Node, epoch: int, saved: Any, key: int, size: int) -> Cursor:
    """A cursor that shuffles the source through a buffer of this size, from its start or from a saved place."""
    if saved is None:
        return _BufferCursor(run, _CompactFeed(run.open(source, epoch)), key, size)
    mark = as_mark(saved["input"])
    if saved["full"] and mark.count < size:
        raise ValueError("it lies inside the first buffer")
    return _BufferCursor(run, _CompactFeed(run.open(source, epoch, mark)), key, size, bool(saved["full"]))
