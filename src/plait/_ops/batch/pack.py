"""`pack`: documents of different lengths into rows of one length."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.arguments import choice, integer
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Failure, Positions, pieces, tree_of
from plait._core.cursor import Cursor, Stride
from plait._core.errors import warn
from plait._core.faults import Fault, fault_of, of_whole_dataset
from plait._core.fused.columns import describe
from plait._core.lazy import lazy
from plait._core.node import INFINITE, UNKNOWN, Epochs, Node, Run, counting_cells, drawing_stages, head, stages
from plait._core.specs import infer_spec
from plait._core.traits import Epoch, Values, Work
from plait._ops.batch.pack_cursors import SKIP_BEFORE, SplitCursor, WholeCursor
from plait._ops.batch.pack_order import BestFit, EndToEnd
from plait._ops.batch.pack_rows import Documents, Form, Packed, packed_specs
from plait._ops.lengths import all_lengths, lengths_in
from plait._ops.transform.calls import annotate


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
        return "is endless" if self.endless else ""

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
        """The form that the input's spec gives, or None if it gives none. Inferring one would rerun a generator."""
        if self.input.guessed_spec or any(leaf.shape is None for _, leaf in structure.leaves(self.input.spec)):
            return None
        specs = packed_specs(self.input.spec, self.keys)
        return None if any(None in (leaf.shape or ())[1:] for leaf in specs.values()) else self._form(specs)

    def seen_form(self, chunk: Chunk) -> tuple[Form | None, bool]:
        """The form of the first sound document that is not empty, and True; or else any empty one's, and False."""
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
        return (SplitCursor if self.split else WholeCursor)(self, run, 0 if self.indexed else epoch, saved)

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
                    error.add_note(SKIP_BEFORE)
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
        packed.stated_form  # noqa: B018 - raises for keys or pads that do not fit
    return packed
