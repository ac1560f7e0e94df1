"""The operators that drop elements: `filter`, `take_while`, `unique` and `ignore_errors`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._core import arguments, structure
from plait._core.bases import Unary
from plait._core.chunk import Array, Chunk, Failure, Items, concat, pieces
from plait._core.cursor import START, Buffered, Cursor, Mark, as_mark
from plait._core.errors import DataLossError, NoElementsFault, StateError, warn
from plait._core.lazy import lazy
from plait._core.node import UNKNOWN, Node, Run
from plait._core.specs import is_scalar
from plait._core.traits import Order, Values, Work
from plait._ops.transform.calls import annotate, apply, stage_name
from plait._runtime.pace import MOST_ROWS, Pace

# An input that breaks in the same way this often, with no element between, will never go on.
_MOST_BREAKS = 1000
_NO_ELEMENTS_FAULT = (NoElementsFault, MemoryError)


class _Dropping(Unary):
    values = Values.SOME

    def _length(self) -> int:
        return UNKNOWN


class _Sieve(Buffered):
    """Judges its input a chunk at a time, however little is asked for. Its marks are the input's."""

    def __init__(self, node: _Dropping, run: Run, source: Cursor) -> None:
        self._run, self._source = run, source
        self.inputs = (source,)
        self._pace = Pace(node.pacing)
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
            if (parts := self._sift(count)) != []:
                return None if parts is None else concat(parts)
        return None

    def _sift(self, count: int) -> list[Chunk] | None:
        """What is kept of one more read, or None at the end."""
        self._began, began = self._source.mark(), time.perf_counter()
        chunk = self._fetch(max(min(count, MOST_ROWS), self._pace.rows))
        if chunk is None:
            return None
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


class Filter(_Dropping):
    name, shown, replay = "filter", "function", ""

    function: Callable[..., Any]

    @lazy
    def lock(self) -> threading.RLock:
        return threading.RLock()

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _FilterCursor(self, run, run.open(self.input, epoch, as_mark(saved)))


class TakeWhile(Filter):
    name = "take_while"

    def input_needed(self, index: int, count: int | None) -> int | None:
        return count


class _FilterCursor(_Sieve):
    def __init__(self, node: Filter, run: Run, source: Cursor) -> None:
        super().__init__(node, run, source)
        self._node = node

    def _judge(self, piece: Chunk, first: int) -> tuple[list[int], dict[int, Exception]]:
        node, run, stops = self._node, self._run, isinstance(self._node, TakeWhile)
        rows, errors = [], {}
        with node.lock:
            for row, element in enumerate(piece.rows()):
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
                    annotate(error, stage_name(node.name, node.function), position, self._trace, first + row)
                    rows.append(row)
                    errors[row] = error
        return rows, errors


class Unique(_Dropping):
    name = "unique"
    work = Work.WAITS

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _UniqueCursor(self, run, run.open(self.input, epoch))


_UNIQUE_TAKES = "unique takes elements that are each one integer, bytes or text"


class _UniqueCursor(_Sieve):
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


class IgnoreErrors(_Dropping):
    name = "ignore_errors"
    work, order, replay = Work.WAITS, Order.ERRORS, ""

    log_warning: bool

    @lazy
    def resume_note(self) -> str:
        note = "Once the stream before ignore_errors has broken off with an error, it resumes by replay."
        return "" if self.input.indexed else note

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        mark = as_mark(saved)
        if mark.count and self.input.indexed and not _can_seek(self.input):
            return _IgnoringCursor(self, run, run.open(self.input, epoch, START), mark)
        return _IgnoringCursor(self, run, run.open(self.input, epoch, mark), mark)


def _can_seek(node: Node) -> bool:
    """Damaged files have no positions, but can still be read in order."""
    try:
        node.length  # noqa: B018
    except DataLossError:
        return False
    return True


class _IgnoringCursor(_Sieve):
    def __init__(self, node: IgnoreErrors, run: Run, source: Cursor, start: Mark) -> None:
        super().__init__(node, run, source)
        self._node, self._start = node, start
        self._broke = False

    def _judge(self, piece: Chunk, first: int) -> tuple[list[int], dict[int, Exception]]:
        return list(range(len(piece))), {}

    def _keeps(self, failure: Failure) -> bool:
        if isinstance(failure.error, _NO_ELEMENTS_FAULT):
            return True
        self._ignore(failure.error)
        return False

    def _ignore(self, error: Exception) -> None:
        if self._node.log_warning:
            notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
            warn(f"ignore_errors passed over {type(error).__name__}: {error}{notes}")

    def _sift(self, count: int) -> list[Chunk] | None:
        while (left := self._start.count - self._source.position) > 0:
            if self._fetch(min(left, MOST_ROWS)) is None:
                raise StateError("The state is of other data: the files end before its place.")
        return super()._sift(count)

    def _fetch(self, count: int) -> Chunk | None:
        last: Exception | None = None
        repeats = 0
        while True:
            self._run.check()
            try:
                chunk = self._source.read(count)
            except _NO_ELEMENTS_FAULT:
                raise
            except Exception as error:
                repeats = repeats + 1 if repr(error) == repr(last) and str(error) == str(last) else 0
                if repeats == _MOST_BREAKS:
                    raise
                self._ignore(error)
                last, self._broke = error, True
                continue
            if chunk is None and last is not None and self._node.input.indexed and not self._source.position:
                # No element is at fault when the whole input cannot be planned, and an empty epoch would hide it.
                raise last
            return chunk

    def _save(self) -> Any:
        if self._source.position < self._start.count:
            return self._start
        # Past a break, the input's own marks need not lead back to the same elements.
        return None if self._broke and not self._node.input.indexed else super()._save()


def filter_elements(node: Node, predicate: Any) -> Node:
    return Filter(node, arguments.function("predicate", predicate))


def take_while(node: Node, predicate: Any) -> Node:
    return TakeWhile(node, arguments.function("predicate", predicate))


def unique(node: Node) -> Node:
    if node.free_spec and not is_scalar(node.spec, "biuO"):
        raise TypeError(f"{_UNIQUE_TAKES}, not {node.spec}.")
    return Unique(node)


def ignore_errors(node: Node, log_warning: Any) -> Node:
    return IgnoreErrors(node, bool(log_warning))
