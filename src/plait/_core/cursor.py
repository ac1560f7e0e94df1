"""Cursors read a node in order, and can say where they are as plain data."""

from __future__ import annotations

import reprlib
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from plait._core.chunk import Chunk, concat
from plait._core.errors import StateError
from plait._core.faults import of_whole_dataset, pass_on_interrupt
from plait._core.system.progress import progress


class Mark(NamedTuple):
    """A place in an epoch: put a cursor at `position` by its `saved` state, then pass over `skip` elements.

    An indexed node skips by arithmetic, and a stream that saves nothing skips by replaying, so both have marks
    of the form ``(0, n, None)``. Whoever reads ahead describes its place as an earlier mark, advanced.
    """

    position: int = 0
    skip: int = 0
    saved: Any = None

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many elements lie before it."""
        return self.position + self.skip

    def advance(self, count: int) -> Mark:
        return Mark(self.position, self.skip + count, self.saved) if count else self


START: Mark = Mark()
_STRIDE_BYTES, _STRIDE_ROWS = 8 << 20, 4096


def as_mark(saved: Any) -> Mark:
    """A mark that may have been through JSON; None is the start."""
    if saved is None:
        return START
    shaped = isinstance(saved, list | tuple) and len(saved) == 3
    if not (shaped and all(type(count) is int and 0 <= count < 2**63 for count in saved[:2])):
        raise StateError(f"The state is damaged: {reprlib.repr(saved)} is not a place in an epoch.")
    return Mark(*saved)


class Cursor:
    """Reads one epoch of one node.

    An element that cannot be made is a `Failure` row. `read` itself raises only when the stream breaks (a
    generator raised, a file's framing is damaged), after every element before the break, and can then be read on.

    Attributes:
        position: How many elements have been read.
        inputs: What `close` closes too.
        ahead: True if reads are served from finished work, so the caller may as well ask for a lot.
        sized: True if it keeps each of its chunks small in bytes by itself.
    """

    position = 0
    inputs: tuple[Cursor, ...] = ()
    ahead = sized = False
    # Set on an indexed node's cursor, whose position says everything.
    by_position = False

    def read(self, count: int) -> Chunk | None:
        """Between one and `count` elements, or None at the end and ever after."""
        chunk = self._read(count)
        if chunk is not None:
            self.position += len(chunk)
        return chunk

    def _read(self, count: int) -> Chunk | None:
        raise NotImplementedError

    def _save(self) -> Any:
        """JSON-safe data from which the node's `cursor` goes on from here, or None to replay from the start."""
        return None

    def mark(self) -> Mark:
        saved = None if self.by_position else self._save()
        return Mark(0, self.position) if saved is None else Mark(self.position, 0, saved)

    def close(self) -> None:
        for cursor in self.inputs:
            cursor.close()


class Through(Cursor):
    """A cursor over one input that holds nothing between reads."""

    def __init__(self, source: Cursor) -> None:
        self.source = source
        self.inputs = (source,)

    def _save(self) -> Any:
        return self.source.mark()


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


class InOrder(Buffered):
    """Reads an indexed source by lots. `lots` gives those from a position on, and is called again after an error."""

    def __init__(self, lots: Callable[[int], Generator[Chunk, None, None]]) -> None:
        self._start = lots
        self._lots: Generator[Chunk, None, None] | None = None

    def _make(self, count: int) -> Chunk | None:
        lots, self._lots = self._lots or self._start(self.position), None
        try:
            lot = next(lots, None)
        except Exception as error:
            of_whole_dataset(error)
            raise
        self._lots = lots
        return lot

    def close(self) -> None:
        self._lots = self._lot = None


class Stride:
    """Sizes the reads of a stream whose elements are mostly passed over, so that few of them are held at once."""

    def __init__(self, least: int = 1) -> None:
        self.rows = self._least = least

    def update(self, chunk: Chunk) -> None:
        fitting = len(chunk) * _STRIDE_BYTES // max(chunk.nbytes, 1)
        self.rows = max(min(fitting, 4 * self.rows, _STRIDE_ROWS), self._least)

    def read(self, source: Cursor, most: int) -> Chunk | None:
        chunk = source.read(min(most, self.rows))
        if chunk is not None:
            self.update(chunk)
        return chunk


class Replay(Cursor):
    """Passes over the elements before a mark, without making them, when it is first read.

    Args:
        check: Raises once the run has been stopped.
    """

    def __init__(self, source: Cursor, mark: Mark, check: Callable[[], None]) -> None:
        self._source, self._mark, self._check = source, mark, check
        self.inputs = (source,)
        self.position = mark.count

    def _read(self, count: int) -> Chunk | None:
        if (left := self._mark.count - self._source.position) > 0:
            with progress("Replaying a stream to resume", left, "elements") as advance:
                self._replay(advance)
        return self._source.read(count)

    def _replay(self, advance: Callable[[int], None]) -> None:
        source, wanted, stride = self._source, self._mark.count, Stride()
        while source.position < wanted:
            self._check()
            chunk = stride.read(source, wanted - source.position)
            if chunk is None:
                self._mark = START
                raise StateError(
                    f"The state is of other data: a stream ended after {source.position} of its {wanted} elements."
                )
            advance(len(chunk))

    def mark(self) -> Mark:
        return self._mark if self._source.position < self._mark.count else self._source.mark()


class Feed(Cursor):
    """Reads ahead of its user, who looks at how much there is before taking it. Its mark is of what was taken."""

    def __init__(self, source: Cursor) -> None:
        self._source = source
        self.inputs = (source,)
        self.position = source.position
        self._held: deque[tuple[Mark, Chunk]] = deque()
        self._used = 0  # rows of the first held chunk
        self._error: Exception | None = None
        self.count = 0
        self.ended = False

    def fill(self, count: int) -> int:
        """Holds `count` elements, or fewer if the input ends or breaks first, and returns how many of them it has."""
        while self.count < count and not self.ended and self._error is None:
            mark = self._source.mark()
            try:
                chunk = self._source.read(count - self.count)
            except Exception as error:
                pass_on_interrupt(error)
                self._error = error
                break
            if chunk is None:
                self.ended = True
            else:
                self._held.append((mark, self.keep(chunk)))
                self.count += len(chunk)
        return min(count, self.count)

    def keep(self, chunk: Chunk) -> Chunk:
        """The form in which a chunk is held."""
        return chunk

    def check(self) -> None:
        """Raises, once, the error that stopped `fill`."""
        error, self._error = self._error, None
        if error is not None:
            raise error

    def pop(self, count: int) -> Chunk:
        """The next `count` held elements."""
        self.count -= count
        self.position += count
        parts = []
        while count:
            chunk, start = self._held[0][1], self._used
            stop = min(len(chunk), start + count)
            parts.append(chunk if stop - start == len(chunk) else chunk.slice(start, stop))
            count -= stop - start
            self._used = stop
            if stop == len(chunk):
                self._held.popleft()
                self._used = 0
        return concat(parts)

    def read(self, count: int) -> Chunk | None:
        count = self.fill(count)
        if not count:
            self.check()
        return self.pop(count) if count else None

    def mark(self) -> Mark:
        return self._held[0][0].advance(self._used) if self._held else self._source.mark()
