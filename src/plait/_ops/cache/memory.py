"""`cache`: epoch 0 of a dataset, kept in memory."""

from __future__ import annotations

import bisect
import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from plait._core.chunk import Chunk, Failure, Positions, concat
from plait._core.cursor import Cursor
from plait._core.errors import Stopped, warn
from plait._core.faults import Fault, fault_of, interrupted_frame, suppress
from plait._core.lazy import lazy
from plait._core.node import UNKNOWN, Epochs, Node, Run, drawing_stages
from plait._core.system.locks import new_lock
from plait._core.system.progress import progress
from plait._ops.cache.base import Cache, Seeds, acquired
from plait._ops.cache.files import file_cache
from plait._ops.cache.stored_rows import join_stored, stored
from plait._ops.cache.whole_epoch import EpochReader, refuse_endless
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


class _Fill:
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

    def read_on(self, run: Run, position: int) -> bool:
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


class MemoryCache(Cache):
    @lazy
    def _fills(self) -> dict[Seeds, _Fill]:
        return {}

    def _fill(self, run: Run) -> _Fill:
        seeds, fills = self.seeds_in(run), self._fills
        fill = fills.get(seeds)
        if fill is not None:
            if not fill.spoiled and (fill.whole is not None or (fill.process == os.getpid() and not fill.breaks)):
                return fill
            fills.pop(seeds, None)
        # A loaded state has replaced the seeds of the others.
        for other in list(fills):
            if other not in (seeds, self.seeds_in(None)):
                fills.pop(other, None)
        return fills.setdefault(seeds, _Fill(self.input, seeds))

    def _whole(self, run: Run) -> tuple[int, Chunk | None]:
        whole: tuple[int, Chunk | None] | None = run.memory.get(self)
        if whole is None:
            fill = self._fill(run)
            self.require_finite()
            with _reading(fill, run):
                whole = run.memory[self] = fill.whole or fill.finish(run)
        return whole

    def _length(self) -> int:
        self.require_finite()
        fill = self._fills.get(self.seeds_in(None))
        if (fill is None or fill.whole is None) and self.input.length != UNKNOWN:
            return self.input.length
        return self.count(Run(self))

    def count(self, run: Run) -> int:
        return self._whole(run)[0]

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        count, table = self._whole(run)
        self.check_count(count)
        assert table is not None
        return table.take(positions)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _FillCursor(self, run)


@contextlib.contextmanager
def _reading(fill: _Fill, run: Run) -> Iterator[None]:
    fill.readers.append(run)
    try:
        yield
    finally:
        fill.leave(run)


class _FillCursor(Cursor):
    """Reads in order, filling the cache as far as it goes."""

    def __init__(self, node: MemoryCache, run: Run) -> None:
        self._node, self._run = node, run
        self._fill: _Fill | None = None
        self._told: tuple[int, Exception] | None = None
        self._closed = False

    def _read(self, count: int) -> Chunk | None:
        if self._closed:
            return None
        if self._fill is None:
            self._node.require_finite()
            self._fill = self._node._fill(self._run)
            self._fill.readers.append(self._run)
        fill = self._fill
        while True:
            self._run.check()
            error = fill.breaks.get(self.position)
            if error is not None and (self.position, error) != self._told:
                self._told = self.position, error
                raise error
            chunk = fill.rows(self._run, self.position, count)
            if chunk is not None and fill.breaks.get(self.position) is error:
                return chunk
            if fill.breaks.get(self.position) is error and (
                error is None or not fill.read_on(self._run, self.position)
            ):
                return None

    def close(self) -> None:
        fill, self._fill, self._closed = self._fill, None, True
        if fill is not None:
            fill.leave(self._run)


def _warn_of_frozen_draws(node: Node) -> None:
    for stage, cell in drawing_stages(node, through_holds=False):
        # A shuffle that the user did not write, as in `list_files`, is not one that they count on.
        if cell.counts and stage.called == stage.name:
            return warn(
                f"cache keeps epoch 0, so the {stage.name} before it draws the same in every epoch. Put {stage.name} "
                "after cache, or say that one draw is meant with ds.at_epoch(0).cache()."
            )


def cache(node: Node, filename: Any) -> Node:
    if node.free_length:
        refuse_endless(node, "cache")
    _warn_of_frozen_draws(node)
    if isinstance(filename, str | bytes) and not filename:
        return MemoryCache(node)
    return file_cache(node, filename)
