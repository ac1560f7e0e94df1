"""The operators that drop elements: `filter`, `take_while` and `unique`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._core import arguments, structure
from plait._core.bases import Unary
from plait._core.chunk import Array, Chunk, Failure, Items, concat, pieces
from plait._core.cursor import Buffered, Cursor, as_mark
from plait._core.faults import by_user
from plait._core.lazy import lazy
from plait._core.node import UNKNOWN, Node, Run
from plait._core.specs import is_scalar
from plait._core.system.locks import new_lock
from plait._core.traits import Values, Work
from plait._ops.transform.calls import annotate, apply, copies_of, stage_name
from plait._runtime.pace import MOST_ROWS, Pace


class Dropping(Unary):
    """A stream of some of its input's elements."""

    values = Values.SOME

    def _length(self) -> int:
        return UNKNOWN


class Sieve(Buffered):
    """Judges its input a chunk at a time, however little is asked for. Its marks are the input's."""

    sized = True

    def __init__(self, node: Dropping, run: Run, source: Cursor) -> None:
        self._pace = Pace(node.pacing)
        self._run, self._source = run, self._pace.portioned(source)
        self.inputs = (source,)
        # The last chunk that was read: where it began, and which of its rows are kept.
        self._began = source.mark()
        self._rows: list[int] = []
        self._trace: Chunk | None = None
        self._stop: int | None = None  # the row that ends the stream

    def _judge(self, piece: Chunk, first: int) -> tuple[list[int], dict[int, Exception]]:
        """The rows to keep of a ready piece that starts at row `first`, and errors to take the place of some."""
        raise NotImplementedError

    def _keeps(self, failure: Failure) -> bool:
        return True

    def _fetch(self, count: int) -> Chunk | None:
        return self._source.read(count)

    def _make(self, count: int) -> Chunk | None:
        while self._stop is None:
            self._run.check()
            self._began, began = self._source.mark(), time.perf_counter()
            chunk = self._fetch(max(min(count, MOST_ROWS), self._pace.rows))
            if chunk is None:
                break
            if parts := self._sift(chunk, began):
                return concat(parts)
        return None

    def _sift(self, chunk: Chunk, began: float) -> list[Chunk]:
        """What is kept of a read that began at this time."""
        parts: list[Chunk] = []
        self._rows, self._trace, first, nbytes = [], chunk.trace(), 0, 0
        for piece in pieces(chunk):
            if not isinstance(piece, Failure):
                rows, errors = self._judge(piece, first)
                parts += _kept(self._traced(piece, first), rows, errors)
                self._rows += (np.array(rows, np.int64) + first).tolist()
            elif self._keeps(piece):
                parts.append(piece)
                self._rows.append(first)
            first, nbytes = first + len(piece), nbytes + piece.nbytes
            if self._stop is not None:
                break
        self._pace.update(len(chunk), nbytes, time.perf_counter() - began)
        return parts

    def _traced(self, piece: Chunk, first: int) -> Chunk:
        """Raw records keep their origins, so that a later `ParseError` can name the file and record."""
        if self._trace is None or not (isinstance(piece, Array) and piece.values.ndim == 1):
            return piece
        if not piece.values.dtype.hasobject:
            return piece
        return Items(piece.values.tolist(), owned=True, source=self._trace.slice(first, first + len(piece)))

    def _save(self) -> Any:
        row = self._stop if self._lot is None else self._rows[self._served]
        return self._source.mark() if row is None else self._began.advance(row)

    # `_save` can describe a place inside a lot too.
    mark = Cursor.mark


def _kept(piece: Chunk, rows: list[int], errors: dict[int, Exception]) -> list[Chunk]:
    if errors:
        return [Failure(errors[row]) if row in errors else piece.slice(row, row + 1) for row in rows]
    return [] if not rows else [piece if len(rows) == len(piece) else piece.take(np.array(rows, np.int64))]


class Filter(Dropping):
    name, shown, replay = "filter", "function", ""

    function: Callable[..., Any]

    @lazy
    def lock(self) -> Any:
        return new_lock()

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _FilterCursor(self, run, run.open(self.input, epoch, as_mark(saved)))


class TakeWhile(Filter):
    name = "take_while"

    def input_needed(self, index: int, count: int | None) -> int | None:
        return count


class _FilterCursor(Sieve):
    def __init__(self, node: Filter, run: Run, source: Cursor) -> None:
        super().__init__(node, run, source)
        self._node = node

    def _judge(self, piece: Chunk, first: int) -> tuple[list[int], dict[int, Exception]]:
        node, run, stops = self._node, self._run, isinstance(self._node, TakeWhile)
        rows, errors = [], {}
        with node.lock:
            for row, element in enumerate(copies_of(piece)):
                if run.stopped:
                    run.check()
                try:
                    if apply(node.function, element):
                        rows.append(row)
                    elif stops:
                        self._stop = first + row
                        break
                except Exception as error:
                    position = self._began.count + first + row
                    annotate(by_user(error), stage_name(node.name, node.function), position, self._trace, first + row)
                    rows.append(row)
                    errors[row] = error
        return rows, errors


class Unique(Dropping):
    name = "unique"
    work = Work.WAITS

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _UniqueCursor(self, run, run.open(self.input, epoch))


_UNIQUE_TAKES = "unique takes elements that are each one integer, bytes or text"


class _UniqueCursor(Sieve):
    def __init__(self, node: Unique, run: Run, source: Cursor) -> None:
        super().__init__(node, run, source)
        self._seen: set[Any] = set()

    def _judge(self, piece: Chunk, first: int) -> tuple[list[int], dict[int, Exception]]:
        values = piece.values.tolist() if isinstance(piece, Array) else piece.rows()
        errors: dict[int, Exception] = {}
        rows: Any = range(len(values))
        if not all(issubclass(kind, int | np.integer | bytes | str) for kind in set(map(type, values))):
            values = [value[()] if isinstance(value, np.ndarray) and not value.ndim else value for value in values]
            for row, value in enumerate(values):
                if not isinstance(value, int | np.integer | np.bool_ | bytes | str):
                    found = "an array" if isinstance(value, list | np.ndarray) else structure.describe(value)
                    errors[row] = TypeError(
                        f"{_UNIQUE_TAKES}, but element {self._began.count + first + row} is {found}."
                    )
            rows = [row for row in rows if row not in errors]
            values = [values[row] for row in rows]
        firsts = dict(zip(reversed(values), reversed(rows), strict=True))
        new = set(firsts).difference(self._seen)
        self._seen |= new
        return sorted([*map(firsts.__getitem__, new), *errors]), errors

    def _save(self) -> Any:
        # What has been seen is too much for a state.
        return None


def filter_elements(node: Node, predicate: Any) -> Node:
    return Filter(node, arguments.function("predicate", predicate))


def take_while(node: Node, predicate: Any) -> Node:
    return TakeWhile(node, arguments.function("predicate", predicate))


def unique(node: Node) -> Node:
    if node.free_spec and not is_scalar(node.spec, "biuO"):
        raise TypeError(f"{_UNIQUE_TAKES}, not {node.spec}.")
    return Unique(node)
