"""`pack`: documents of different lengths into rows of one length."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.arguments import choice, integer
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Failure, Positions, concat, pieces, tree_of
from plait._core.cursor import Buffered, Cursor, Feed, Mark, Stride, as_mark
from plait._core.errors import StateError, warn
from plait._core.faults import Fault, fault_of, of_whole_dataset
from plait._core.fused.columns import describe
from plait._core.lazy import lazy
from plait._core.node import INFINITE, UNKNOWN, Epochs, Node, Run, counting_cells, drawing_stages, head, stages
from plait._core.ragged import splits_of
from plait._core.specs import infer_spec
from plait._core.traits import Epoch, Values, Work
from plait._ops.batch.pack_order import BestFit, EndToEnd, Segments
from plait._ops.batch.pack_rows import Documents, Form, Measured, Packed, packed_specs
from plait._ops.lengths import all_lengths, lengths_in
from plait._ops.transform.calls import annotate

_SKIP_BEFORE = "plait: pack lays out its rows by every document's length. To skip some, put ignore_errors() before it."


class _Plan(NamedTuple):
    form: Form
    order: BestFit | EndToEnd


class Pack(Unary):
    name, shown = "pack", "length=size split="
    values, replay, batched = Values.COMPUTED, "", False

    size: int
    keys: tuple[Any, ...] | None
    split: bool
    overlong: str
    pad: Any
    buffer_size: int

    @lazy
    def endless(self) -> bool:
        known = self.input.endless
        return self.input.length == INFINITE if known is None else known

    @lazy
    def _hindrance(self) -> str:
        """What about its input keeps it from being indexed, if anything."""
        source = self.input
        if not source.indexed:
            return "is a stream"
        if source.calls_user:
            return "runs your code"
        # A state can put another seed in the place of an omitted one, and so change the rows and their number.
        if counting_cells(source) or any(cell.drawn for _, cell in drawing_stages(source)):
            return "depends on the epoch, or on an omitted seed"
        return "is endless" * self.endless

    @lazy
    def indexed(self) -> bool:
        return not self._hindrance

    @lazy
    def sequential(self) -> bool:
        return self.input.sequential

    @lazy
    def free_length(self) -> bool:
        return not self.indexed

    @lazy
    def work(self) -> Work:
        if self.indexed:
            return Work.PLANS
        # Documents must be made to be measured, unless they are in memory already.
        at_hand = all(
            part.work is Work.LOOKS_UP or (part.inputs and part.values >= Values.SOME) for part in stages(self.input)
        )
        return Work.LOOKS_UP if at_hand and self.input.brief else Work.WAITS

    @lazy
    def brief(self) -> bool:
        return self.instant and not self.sequential

    @lazy
    def epochs(self) -> Epoch:
        return Epoch.FIXED if self.indexed else Epoch.OWN

    @lazy
    def resume_note(self) -> str:
        return "" if self.indexed else f"pack reads up to {self.buffer_size:,} documents again."

    def _length(self) -> int:
        if not self.indexed:
            return INFINITE if self.endless else UNKNOWN
        return 0 if self._plan is None else self._plan.order.rows

    def _spec(self) -> Any:
        return infer_spec(head(self), self.name) if self.stated_form is None else self.stated_form.spec()

    @lazy
    def free_spec(self) -> bool:
        return self.input.free_spec and self.stated_form is not None

    def parameters(self) -> dict[str, Any]:
        settings = {"length": self.size, "keys": repr(self.keys), "split": self.split, "pad": repr(self.pad)}
        return {**settings, "overlong": self.overlong, "buffer_size": self.buffer_size}

    def notes(self) -> list[str]:
        if not self.indexed:
            return [f"pack is a stream, because its input {self._hindrance}."]
        plan = self.__dict__.get("_plan")
        room = plan.order.rows * self.size if plan else 0
        return [f"{1 - plan.order.total / room:.2%} of pack's rows is padding."] if plan and room else []

    def _form(self, specs: Any) -> Form:
        return Form.of(specs, self.size, self.pad, self.overlong == "raise" and not self.split)

    @lazy
    def stated_form(self) -> Form | None:
        """None if only the documents can tell. To infer their spec would run a user's generator once more."""
        if self.input.guessed_spec or any(leaf.shape is None for _, leaf in structure.leaves(self.input.spec)):
            return None
        specs = packed_specs(self.input.spec, self.keys)
        return None if any(None in (leaf.shape or ())[1:] for leaf in specs.values()) else self._form(specs)

    def seen_form(self, chunk: Chunk) -> tuple[Form | None, bool]:
        """That of the first document that is sound and not empty, or failing that of an empty one; and which it is."""
        specs = None
        for row in range(len(chunk)):
            if not isinstance(element := next(pieces(chunk.slice(row, row + 1))), Failure):
                tree = tree_of(element)
                specs = packed_specs(structure.map_leaves(lambda leaf: describe(leaf)[0], tree), self.keys)
                if all(lengths_in(leaf, path)[0] for path, leaf in structure.leaves(tree) if path in specs):
                    return self._form(specs), True
        # An empty list has no dtype of its own that a pad would have to fit.
        return Form.of(specs, self.size, 0, False) if specs else None, False

    def warn_of_overlong(self, count: int, total: int) -> None:
        did = "cut" if self.overlong == "truncate" else "left out"
        warn(f"pack {did} {count:,} of {total:,} documents, for being longer than {self.size}.")

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return (_SplitCursor if self.split else _WholeCursor)(self, run, 0 if self.indexed else epoch, saved)

    # By position

    def _first_form(self) -> Form | None:
        run, stride, found = Run(self.input), Stride(), None
        with contextlib.closing(run.open(self.input, 0)) as cursor:
            while (chunk := stride.read(cursor, self.buffer_size)) is not None:
                found, firm = self.seen_form(chunk)
                if found is None:
                    chunk.force()
                if firm:
                    break
        return found

    @lazy
    def _plan(self) -> _Plan | None:
        try:
            form = (self.stated_form or self._first_form()) if self.input.length else None
            if form is None:
                return None
            try:
                lengths = all_lengths(self.input, form.paths)
            except Exception as error:
                if fault_of(error) is Fault.DATASET:
                    error.add_note(_SKIP_BEFORE)
                raise
            if fault := form.first_fault(list(lengths)):
                trace = Run(self.input).gather(self.input, *_native.span(0, fault[0], 1)).trace()
                annotate(fault[1], self.name, fault[0], trace)
                raise fault[1]
        except Exception as error:
            raise of_whole_dataset(error) from error.__cause__
        if self.split:
            return _Plan(form, EndToEnd(lengths[0], self.size))
        own = lengths[0].copy() if len(lengths) > 1 else lengths[0]
        if count := np.count_nonzero(own > self.size):
            self.warn_of_overlong(int(count), len(own))
        return _Plan(form, BestFit(own, self.size, self.buffer_size, self.overlong == "drop"))

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        form, order = cast(_Plan, self._plan)
        documents, starts, sizes, bounds = order.segments(positions)
        wanted, which = np.unique(documents, return_inverse=True) if self.split else (documents, np.arange(len(sizes)))
        elements = run.gather(self.input, np.zeros(len(wanted), np.uint64), wanted)
        source = Documents(form, np.column_stack([wanted, order.lengths(wanted)]), elements)
        return Packed(form, [source], np.column_stack([np.zeros_like(which), which, starts, sizes]), bounds)

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        if self._plan is not None:
            wanted = self._plan.order.segments(positions).documents
            self.input.expect(run, np.zeros(len(wanted), np.uint64), wanted, share)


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
        """If it raises, the run is kept for the next call: without one of its documents, its rows would differ."""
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
                    piece.error.add_note(_SKIP_BEFORE)
                raise piece.error
            else:
                found.failures.append(piece)
            mark = mark.advance(len(piece))
        return found

    def _rows(self, parts: Sequence[Measured], segments: Segments) -> list[Chunk]:
        """Those that the segments make, if any. Their documents are numbered through the parts."""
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


class _WholeCursor(_PackCursor):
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


class _SplitCursor(_PackCursor):
    """It holds the documents of a row that is not full yet.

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


def _number(name: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    return value


def pack(node: Node, length: Any, keys: Any, split: Any, overlong: Any, pad: Any, buffer_size: Any) -> Node:
    length, buffer_size = integer("length", length, 1, 2**31 - 1), integer("buffer_size", buffer_size, 1, 2**31 - 1)
    if not isinstance(split, bool | np.bool_):
        raise TypeError(f"split must be True or False, not {split!r}.")
    if choice("overlong", overlong, "raise", "truncate", "drop") != "raise" and split:
        raise ValueError("With split=True no document is too long, since it goes on in the next row. Omit overlong.")
    if keys is not None and not (keys := structure.as_keys(keys)):
        raise ValueError("keys must name at least one leaf.")
    if isinstance(pad, Mapping):
        pad = {key: _number(f"pad[{key!r}]", value) for key, value in pad.items()}
    elif (pad := _number("pad", pad)) < 0:
        warn(
            f"pad={pad} is negative, so it also replaces the first value of each segment, in every key. To have "
            f"that only in the labels, pass a dict such as pad={{'labels': {pad}}}."
        )
    packed = Pack(node, length, keys, bool(split), overlong, pad, buffer_size)
    if node.free_spec:
        packed.stated_form  # noqa: B018
    return packed
