"""`pack` read in order, which needs the lengths of only one run of documents at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plait._core.arguments import integer
from plait._core.chunk import Chunk, Failure, Positions, concat, pieces
from plait._core.cursor import Buffered, Feed, Mark, as_mark
from plait._core.errors import StateError
from plait._core.faults import Fault, fault_of, of_whole_dataset
from plait._core.node import Run
from plait._core.ragged import splits_of
from plait._ops.batch.pack_order import BestFit, EndToEnd, Segments
from plait._ops.batch.pack_rows import Documents, Measured, Packed

if TYPE_CHECKING:
    from plait._ops.batch.pack import Pack


SKIP_BEFORE = "plait: pack lays out its rows by every document's length. To skip some, put ignore_errors() before it."


class _Run(NamedTuple):
    """Neighbouring elements of the input: the sound ones, in parts, with the place of each part; and the others."""

    parts: list[Measured]
    marks: list[Mark]
    failures: list[Chunk]


class _PackCursor(Buffered):
    """Reads its input a run at a time. A run's rows come first, and then the errors of its documents."""

    def __init__(self, node: Pack, run: Run, epoch: int, mark: Mark) -> None:
        self._node, self._run, self._feed = node, run, Feed(run.open(node.input, epoch, mark))
        self.inputs = (self._feed,)
        self._form: Any = node.stated_form
        self._firm = self._form is not None
        self._unmeasured: tuple[Mark, Chunk] | None = None

    def _input_mark(self) -> Mark:
        return self._unmeasured[0] if self._unmeasured else self._feed.mark()

    def _next_run(self, count: int) -> _Run | None:
        """The next documents. After an error they are kept for the next call, since no row may lose one."""
        self._run.check()
        if self._unmeasured is None:
            if self._feed.fill(count) < count:
                self._feed.check()
            if not self._feed.count:
                return None
            self._unmeasured = self._feed.mark(), self._feed.pop(self._feed.count)
        try:
            found = self._measured(*self._unmeasured)
        except Exception as error:
            of_whole_dataset(error)
            raise
        self._unmeasured = None
        return found

    def _measured(self, mark: Mark, chunk: Chunk) -> _Run:
        if not self._firm:
            self._form, self._firm = self._node.seen_form(chunk)
        if self._form is not None:
            chunk = Documents(self._form, np.arange(mark.count, mark.count + len(chunk))[:, None], chunk)
        found = _Run([], [], [])
        for piece in pieces(chunk):
            if isinstance(piece, Measured):
                if piece.lengths.any():
                    found.parts.append(piece)
                    found.marks.append(mark)
            elif not isinstance(piece, Failure):
                # It failed a moment ago, when it was looked at for its form.
                return self._measured(*self._unmeasured or ())
            elif self._node.indexed or fault_of(piece.error) in (Fault.DATASET, Fault.OUTSIDE):
                if fault_of(piece.error) is Fault.ELEMENT:
                    piece.error.add_note(SKIP_BEFORE)
                raise piece.error
            else:
                found.failures.append(piece)
            mark = mark.advance(len(piece))
        return found

    def _rows(self, parts: Sequence[Measured], segments: Segments) -> list[Chunk]:
        """The rows that the segments make, if any. Their documents are numbered through the parts."""
        if not len(segments.documents):
            return []
        table = np.zeros((len(segments.documents), 4), np.int64)
        table[:, 1], table[:, 2], table[:, 3] = segments[:3]
        if len(parts) > 1:
            firsts = splits_of(list(map(len, parts)))
            table[:, 0] = np.searchsorted(firsts, segments.documents, "right") - 1
            table[:, 1] -= firsts[table[:, 0]]
        return [Packed(self._form, tuple(parts), table, segments.bounds)]


def _lengths(parts: Sequence[Measured]) -> Positions:
    return np.concatenate([np.empty(0, np.int64), *(part.lengths for part in parts)])


class WholeCursor(_PackCursor):
    """Packs whole documents, each run by itself."""

    def __init__(self, node: Pack, run: Run, epoch: int, saved: Any) -> None:
        super().__init__(node, run, epoch, as_mark(saved))
        self._first, self._overlong, self._told = self._feed.position, 0, 0

    def _save(self) -> Any:
        return self._input_mark()

    def _make(self, count: int) -> Chunk | None:
        node = self._node
        while (found := self._next_run(node.buffer_size)) is not None:
            lengths = _lengths(found.parts)
            self._overlong += int(np.count_nonzero(lengths > node.size))
            # An input may never end, so the count is also given as it grows.
            self._tell(10 * self._told)
            order = BestFit(lengths, node.size, node.buffer_size, node.overlong == "drop")
            if lots := self._rows(found.parts, order.segments()) + found.failures:
                return concat(lots)
        self._tell(0)
        return None

    def _tell(self, least: int) -> None:
        if self._overlong > self._told and self._overlong >= least:
            self._told = self._overlong
            self._node.warn_of_overlong(self._overlong, self._feed.position - self._first)


class SplitCursor(_PackCursor):
    """Joins documents and cuts them into rows, holding those of a row that is not full yet.

    It saves the place of the first of them, how much of that is in earlier rows, and how many it has read from there.
    """

    def __init__(self, node: Pack, run: Run, epoch: int, saved: Any) -> None:
        mark, skip, count = saved or (None, 0, 0)
        self._skip, self._to_reread = integer("An offset", skip, 0), integer("A count", count, 0)
        super().__init__(node, run, epoch, as_mark(mark))
        self._held = _Run([], [], [])

    def _save(self) -> Any:
        reached = self._input_mark()
        mark = self._held.marks[0] if self._held.marks else reached
        return [mark, self._skip, self._to_reread or reached.count - mark.count]

    def _make(self, count: int) -> Chunk | None:
        size = self._node.size
        if self._to_reread:
            held = self._next_run(self._to_reread)
            if not (held and held.parts and held.parts[0].lengths[0] > self._skip):
                raise StateError("The state is of other data: the document that pack had reached is shorter, or gone.")
            self._held, self._to_reread = held, 0
        while True:
            # A resume may pass over most of one run to find what was held, before it reads the next.
            found = self._next_run(-(-self._node.buffer_size // 2))
            new, marks, failures = found or _Run([], [], [])
            parts, marks = self._held.parts + new, self._held.marks + marks
            order = EndToEnd(_lengths(parts), size, self._skip)
            rows = order.total // size if found else order.rows
            lots = self._rows(parts, order.segments(np.arange(rows))) + failures
            self._held, self._skip = _Run([], [], []), 0
            if rows * size < order.total:
                document, self._skip = order.start_of(rows)
                firsts = splits_of(list(map(len, parts)))
                at = int(np.searchsorted(firsts, document, "right")) - 1
                passed = document - int(firsts[at])
                parts[at], marks[at] = parts[at].since(passed), marks[at].advance(passed)
                self._held = _Run(parts[at:], marks[at:], [])
            if lots or not found:
                return concat(lots) if lots else None
