"""Filling a cache in memory: one pass over its input, which any number of readers share while it goes on."""

from __future__ import annotations

import bisect
import os
import threading

import numpy as np

from plait._core.chunk import Chunk, Failure, concat
from plait._core.errors import Stopped
from plait._core.faults import Fault, fault_of, interrupted_frame, suppress
from plait._core.node import Node, Run
from plait._core.system.locks import new_lock
from plait._core.system.progress import progress
from plait._ops.cache.base import Seeds, acquired
from plait._ops.cache.stored_rows import join_stored, stored
from plait._ops.cache.whole_epoch import EpochReader
from plait._runtime.pace import MOST_ROWS


class _FillRun(Run):
    """The input's run, which belongs to no one reader: it goes on while any of them does."""

    def __init__(self, node: Node, seeds: Seeds, readers: list[Run]) -> None:
        super().__init__(node)
        self.seeds.update(seeds)
        self._readers = readers
        # Shared with its children, any of which may be the one to notice.
        self.deserted = threading.Event()

    def check(self) -> None:
        if all(reader.stopped for reader in list(self._readers)):
            self.deserted.set()
        if self.stopped or self.deserted.is_set():
            raise Stopped


class Fill:
    """The elements read so far, which all readers share. Whoever needs more reads on, holding the lock."""

    def __init__(self, node: Node, seeds: Seeds) -> None:
        self._node, self._seeds = node, seeds
        self.process = os.getpid()
        self._lock = new_lock()
        self.readers: list[Run] = []
        self._source: tuple[_FillRun, EpochReader] | None = None
        self._parts: list[Chunk] = []
        self._ends = [0]
        # Where the input's stream broke. Such a pass is served to its readers, but never taken for the whole.
        self.breaks: dict[int, Exception] = {}
        # True if it holds errors that are not its elements' own, and so need not come again.
        self.spoiled = False
        self._ended = False
        # Set once, when all is read: the number of elements, and those, if there are any.
        self.whole: tuple[int, Chunk | None] | None = None

    def rows(self, run: Run, start: int, count: int) -> Chunk | None:
        """Up to `count` elements from `start` on, stopping short of a break; None at the end or at a break."""
        if self.whole is None:
            with acquired(self._lock, run):
                while self._ends[-1] <= start and not self._ended and start not in self.breaks:
                    run.check()
                    self._read_on(start + count - self._ends[-1])
                if self.whole is None:
                    return self._partial_rows(start, count)
        total, table = self.whole
        return table.take(np.arange(start, min(start + count, total))) if table and start < total else None

    def _partial_rows(self, start: int, count: int) -> Chunk | None:
        stop = min(start + count, self._ends[-1], *(at for at in self.breaks if at > start))
        taken = []
        while start < stop:
            at = bisect.bisect_right(self._ends, start) - 1
            end = min(stop, self._ends[at + 1])
            taken.append(self._parts[at].take(np.arange(start - self._ends[at], end - self._ends[at])))
            start = end
        return concat(taken) if taken else None

    def finish(self, run: Run) -> tuple[int, Chunk | None]:
        with acquired(self._lock, run), progress("Caching", None, "elements") as advance:
            while self.whole is None:
                if self.breaks:
                    raise next(iter(self.breaks.values()))
                run.check()
                advance(self._read_on(MOST_ROWS))
            return self.whole

    def pass_break(self, run: Run, position: int) -> bool:
        """Goes past a break that a reader has been told of. False if the input ends there."""
        with acquired(self._lock, run):
            if self._ends[-1] <= position and not self._ended:
                self._read_on(1)
            return self._ends[-1] > position or not self._ended

    def _read_on(self, wanted: int) -> int:
        """Reads once from the input, and returns how many elements that gave."""
        before = self._ends[-1]
        try:
            found = self._pull(wanted)
            if found is None:
                self._forget()
                return 0
            for piece in found:
                self.spoiled |= isinstance(piece, Failure) and fault_of(piece.error) is not Fault.ELEMENT
                self._parts.append(stored(piece))
                self._ends.append(self._ends[-1] + len(piece))
            count, known = self._ends[-1], self._node.free_length and self._node.length
            if not found or (known and count == known):
                self._end()
        except BaseException as error:
            if isinstance(error, Exception) and interrupted_frame(error) is None:
                self.breaks[self._ends[-1]] = error
                return 0
            # Interrupted halfway, neither the cursor nor the parts can be trusted; readers find their place again.
            self._forget()
            raise
        return count - before

    def _pull(self, wanted: int) -> list[Chunk] | None:
        """None if the input's work was stopped, as it is between one reader's closing and the next one's start."""
        if self._source is None:
            run = _FillRun(self._node, self._seeds, self.readers)
            self._source = run, EpochReader(self._node, run.open(self._node, 0))
        run, reader = self._source
        with suppress(Stopped):
            found = reader.read(wanted)
            return None if run.deserted.is_set() else found
        return None

    def _end(self) -> None:
        self._close_source()
        if not self.breaks:
            try:
                self.whole = self._ends[-1], join_stored(self._parts) if self._parts else None
            except MemoryError:
                self._forget()
                raise
        self._ended = True

    def _close_source(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            source[0].stop()
            source[1].cursor.close()

    def _forget(self) -> None:
        self._close_source()
        self._parts, self._ends, self.breaks, self._ended = [], [0], {}, False

    def leave(self, run: Run) -> None:
        """When the last reader leaves, the input's work stops, and what is not whole is dropped."""
        self.readers.remove(run)
        # If another thread has the lock, it is a reader, and will leave in its turn.
        if not self.readers and self._lock.acquire(blocking=False):
            try:
                if not self.readers and self.whole is None:
                    self._forget()
            finally:
                self._lock.release()
