"""`ignore_errors`: dropping the elements that fail by their own fault, or giving their places to others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Failure, Finish, Lazy, Positions, concat, pieces, started
from plait._core.cursor import START, Cursor, Mark, as_mark
from plait._core.errors import DataLossError, NoElementsFault, StateError, warn
from plait._core.faults import Fault, fault_of, interrupted_frame, is_in_bulk, pass_on_interrupt
from plait._core.fused.program import Program
from plait._core.lazy import lazy
from plait._core.node import INFINITE, Epochs, Node, Run, checked, require_indexed
from plait._core.seeds import salt
from plait._core.traits import Order, Values, Work
from plait._ops.order.filter import Dropping, Sieve
from plait._runtime.pace import MOST_ROWS

# An input that breaks in the same way this often, with no element between, will never go on.
_MOST_BREAKS = 1000
# So many dropped elements get a warning, and so does each tenfold of that.
_MANY = 100
_MOST_ATTEMPTS = 100


def _text(error: Exception) -> str:
    return f"{type(error).__name__}: {error}" + "".join(f" ({note})" for note in getattr(error, "__notes__", ()))


class IgnoreErrors(Dropping):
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
    """False for damaged files, which have no positions but can still be read in order."""
    try:
        node.length  # noqa: B018
    except DataLossError:
        return False
    return True


class _IgnoringCursor(Sieve):
    def __init__(self, node: IgnoreErrors, run: Run, source: Cursor, start: Mark) -> None:
        super().__init__(node, run, source)
        self._node, self._start = node, start
        self._broke = self._told_of_bulk = False
        self._dropped, self._warn_at, self._latest = 0, _MANY, ""

    def _judge(self, piece: Chunk, first: int) -> tuple[list[int], dict[int, Exception]]:
        return list(range(len(piece))), {}

    def _keeps(self, failure: Failure) -> bool:
        if fault_of(failure.error) is not Fault.ELEMENT:
            return True
        self._dropped, self._latest = self._dropped + 1, _text(failure.error)
        if self._node.log_warning:
            warn(f"ignore_errors passed over {self._latest}")
        elif interrupted_frame(failure.error):
            warn(f"ignore_errors took a timer's signal for your function's own timeout, and passed over {self._latest}")
        elif (is_in_bulk(failure.error) or self._node.batched) and not self._told_of_bulk:
            self._told_of_bulk, what = True, "inner dataset" if is_in_bulk(failure.error) else "batch"
            warn(f"ignore_errors passed over a whole {what}, and perhaps will others, for {self._latest}")
        elif self._dropped == self._warn_at:
            self._warn_at *= 10
            self._warn_of_many()
        return False

    def _lost_most(self) -> bool:
        """Whether it has dropped all, or more than half of more than a few, and not said so."""
        dropped, seen = self._dropped, self._source.position - self._start.count
        return 0 < dropped < _MANY and (dropped == seen > 1 or 2 * dropped > seen >= 10)

    def _warn_of_many(self) -> None:
        warn(f"ignore_errors has passed over {self._dropped:,} elements in this epoch. The latest: {self._latest}")

    def _make(self, count: int) -> Chunk | None:
        while (left := self._start.count - self._source.position) > 0:
            if self._fetch(min(left, MOST_ROWS)) is None:
                raise StateError("The state is of other data: the files end before its place.")
        lot = super()._make(count)
        if lot is None and not self._node.log_warning and self._lost_most():
            self._warn_of_many()
            self._dropped = 0
        return lot

    def _fetch(self, count: int) -> Chunk | None:
        last, repeats = "", 0
        while True:
            self._run.check()
            try:
                return self._source.read(count)
            except Exception as error:
                pass_on_interrupt(error)
                text, fault = _text(error), fault_of(error)
                repeats = repeats + 1 if text == last else 0
                if fault is not Fault.ELEMENT or repeats == _MOST_BREAKS:
                    if isinstance(error, DataLossError) and fault is not Fault.OUTSIDE:
                        error.add_note('plait: ignore_errors skips single elements; on_error="skip" reads past damage')
                    raise
                last, self._broke = text, True
            if not repeats:
                warn(f"ignore_errors passed over {last}. That can lose the rest of a file or of a generator.")

    def _save(self) -> Any:
        if self._source.position < self._start.count:
            return self._start
        # Past a break, the input's own marks need not lead back to the same elements.
        return None if self._broke and not self._node.input.indexed else super()._save()


class _NoneSoundError(NoElementsFault, RuntimeError):
    """No element was found to take a failed one's place."""


class _Tally:
    """Counts one run's replacements. A place that is made twice counts once."""

    def __init__(self) -> None:
        self.count, self._warn_at = 0, 1
        self._recent: set[tuple[int, int]] = set()

    def add(self, place: tuple[int, int], error: Exception, always: bool) -> None:
        if place in self._recent:
            return
        self._recent = self._recent if len(self._recent) < 1 << 16 else set()
        self._recent.add(place)
        self.count += 1
        if always or self.count >= self._warn_at:
            self._warn_at = self.count + 1 if self.count < 10 else 2 * self.count
            many = "s" * (self.count > 1)
            warn(f"ignore_errors has replaced {self.count:,} element{many} so far. The latest: {_text(error)}")


class ReplaceErrors(Unary):
    """A failed element's place goes to the first sound one among those that docs/reference/formulas.md draws."""

    name, shown = "ignore_errors", "replace="
    work, values, order, replay = Work.DECODES, Values.SOME, Order.REFILLED, ""

    log_warning: bool
    replace: bool = True

    def _length(self) -> int:
        if self.input.length == INFINITE:
            raise ValueError("ignore_errors(replace=True) needs a finite dataset. Put it before repeat, or after take.")
        return self.input.length

    def parameters(self) -> dict[str, Any]:
        return {"replace": True}

    def lane_source(self) -> Node:
        return self.input.lane_source()

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        self.input.expect(run, epochs, positions, share)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return _Repaired(self, run, run.gather(self.input, epochs, positions), epochs, positions)

    def stand_in(self, run: Run, failure: Failure, epochs: Epochs, positions: Positions) -> Chunk:
        """The element for the one place at which this failed."""
        error = failure.error
        for attempt in range(_MOST_ATTEMPTS):
            if fault_of(error) is not Fault.ELEMENT:
                return Failure(error)
            run.check()
            drawn = _native.draw_keys(salt(self.name, [attempt]), epochs, positions) % np.uint64(self.length)
            other = next(pieces(run.gather(self.input, epochs, drawn.astype(np.int64))))
            if not isinstance(other, Failure):
                tally = run.memory.get(self) or run.memory.setdefault(self, _Tally())
                tally.add((int(epochs[0]), int(positions[0])), failure.error, self.log_warning)
                return other
            error = other.error
        none = _NoneSoundError(
            f"Element {positions[0]} failed, and so did all {_MOST_ATTEMPTS} that ignore_errors tried in its place. "
            f"The last: {_text(error)}"
        )
        none.__cause__ = failure.error
        return Failure(none)


class _Repaired(Lazy):
    """Its rows are a native job of their own, since one that fails must not stop those of a neighbour in a zip."""

    def __init__(self, node: ReplaceErrors, run: Run, source: Chunk, epochs: Epochs, positions: Positions) -> None:
        self._node, self._run, self._source, self._epochs, self._positions = node, run, source, epochs, positions

    def __len__(self) -> int:
        return len(self._source)

    @property
    def light(self) -> bool:
        return self._source.light

    @property
    def nbytes(self) -> int:
        return self._source.nbytes

    def take(self, rows: Positions) -> Chunk:
        return _Repaired(self._node, self._run, self._source.take(rows), self._epochs[rows], self._positions[rows])

    def merge(self, others: Sequence[_Repaired]) -> Chunk | None:
        parts = [self, *others]
        if any(other._node is not self._node or other._run is not self._run for other in others):
            return None
        epochs, positions = [part._epochs for part in parts], [part._positions for part in parts]
        source = concat([part._source for part in parts])
        return _Repaired(self._node, self._run, source, np.concatenate(epochs), np.concatenate(positions))

    def request(self, program: Program) -> Finish:
        begun = started(self._source)

        def finish() -> Chunk:
            parts, at = [], 0
            for piece in pieces(self._source, begun):
                rows = slice(at, at := at + len(piece))
                if isinstance(piece, Failure):
                    piece = self._node.stand_in(self._run, piece, self._epochs[rows], self._positions[rows]).force()
                parts.append(piece)
            return concat(parts).force()

        return finish


def ignore_errors(node: Node, log_warning: Any, replace: Any) -> Node:
    if not replace:
        return IgnoreErrors(node, bool(log_warning))
    require_indexed(node, "ignore_errors(replace=True)")
    if node.batched:
        raise ValueError(
            "ignore_errors(replace=True) replaces single elements, so it comes before batch: "
            "ds.ignore_errors(replace=True).batch(n)."
        )
    return checked(ReplaceErrors(node, bool(log_warning)), "length")
