"""`batch`, `padded_batch` and `ragged_batch`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import integer
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Positions, columns_of
from plait._core.collate import Batched, Style, even_bounds
from plait._core.cursor import Cursor, Feed, Mark, as_mark
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import INFINITE, UNKNOWN, Epochs, Node, Run, checked, require_within
from plait._core.padding import Padding
from plait._core.ragged import runs_of, splits_of
from plait._core.traits import Fusion, Lanes, Order, Pacing, Values, Work
from plait._ops.batch.batch_specs import RaggedDepths, batch_spec, open_ended
from plait._ops.order.lanes import as_lanes, dealt, pass_length
from plait._ops.ranks.mask import FilledShare, Marked
from plait._ops.ranks.share import Share, cut_rows


class Batch(Unary):
    """With a `share`, it reads only one rank's rows of each batch."""

    name, shown = "batch", "size drop_remainder= lanes="
    work, values, order, replay = Work.PLANS, Values.ALL, Order.FORWARD, ""
    batched = True
    fusion = Fusion.JOINS

    size: int
    drop_remainder: bool
    style: Style
    share: Share | None = dataclasses.field(default=None, kw_only=True)
    lanes: int | None = dataclasses.field(default=None, kw_only=True)

    def _length(self) -> int:
        length = self.input.length
        if self.lanes:
            pass_length(self.input)
        if length in (INFINITE, UNKNOWN):
            return length
        return length // self.size if self.drop_remainder else -(-length // self.size)

    def _spec(self) -> Any:
        (size,) = self.batch_sizes
        rows = self.input.spec if self.style.padding is None else open_ended(self.input)
        if isinstance(self.share, FilledShare):
            return self.share.marked_spec(batch_spec(rows, size, self.style), self.size)
        return batch_spec(rows, size if self.drop_remainder else None, self.style)

    @lazy
    def batch_sizes(self) -> frozenset[int]:
        return frozenset([self.size if self.share is None else self.share.size(self.size)])

    def parameters(self) -> dict[str, Any]:
        lanes = {"lanes": self.lanes} if self.lanes else {}
        return {"batch size": self.size, "drop_remainder": self.drop_remainder, **lanes}

    @lazy
    def sequential(self) -> bool:
        return self.share is None and self.lanes is None and self.input.sequential

    @lazy
    def brief(self) -> bool:
        return self.instant and not self.sequential if self.indexed else self.input.brief

    @lazy
    def pacing(self) -> Pacing:
        rows = self.size if self.share is None else max(1, self.size // self.share.replicas)
        return self.input.pacing._replace(least=-(-self.input.pacing.least // rows))

    def input_needed(self, index: int, count: int | None) -> int | None:
        return None if self.lanes else count and count * self.size

    def whole_batches(self) -> tuple[int, Node] | None:
        return None if self.share else (self.size, self.input)

    def uncut(self) -> tuple[Node, Share] | None:
        return self.share and (dataclasses.replace(self, share=None), self.share)

    def ends_short(self) -> bool:
        return not self.drop_remainder and self.input.length > 0 and self.input.length % self.size > 0

    def for_rank(self, share: Share, cut: Callable[[Node], Node]) -> Node | None:
        if self.size < share.replicas and not (share.allow_empty or share.fills):
            warn(
                f"A batch of {self.size} has fewer rows than the {share.replicas} ranks, so every step repeats rows. "
                "The batch size is that of the global batch."
            )
        # How deep a ragged batch is can depend on all of its rows.
        if not self.input.postponable or self.style.ragged is not None:
            return None
        if not self.indexed and share.replicas > 1:
            warn(
                f"Each rank computes only its slice of the indexed inputs of {self.name}, but every rank reads all of "
                "the stream beside them. cache() makes a finite stream indexed."
            )
        return dataclasses.replace(self, share=share)

    @lazy
    def _own_lanes(self) -> Lanes | None:
        """The lanes in its share of a full batch."""
        if self.lanes is None:
            return None
        start, count = (0, self.size) if self.share is None else map(int, self.share.span(self.size))
        each = self.size // self.lanes
        return Lanes(self.lanes, range(start // each, -(-(start + count) // each)))

    def notes(self) -> Sequence[str]:
        if (lanes := self._own_lanes) is None or not lanes.shared:
            return ()
        own = f"lane {lanes.own[0]}" if len(lanes.own) == 1 else f"lanes {lanes.own[0]} to {lanes.own[-1]}"
        return [f"This rank reads {own} of the {lanes.count} in {self.name}."]

    def _sizes(self, positions: Positions) -> Positions:
        return np.minimum(self.size, self.input.limit - positions * self.size)

    def _rows(self, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions, Sequence[int]]:
        """Where the rows are in the input, and the bounds of the batches among them."""
        epochs, rows, bounds = self._rows_in_order(epochs, positions)
        if self.lanes:
            length = pass_length(self.input)
            if self.input.length == INFINITE:
                require_within(self, int(positions.max()) * self.size + self.size + length)
            rows = dealt(rows, self.size, self.lanes, self.input.limit, length)
        return epochs, rows, bounds

    def _rows_in_order(self, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions, Sequence[int]]:
        if self.input.length == INFINITE:
            require_within(self, int(positions.max()) * self.size + self.size - 1)
        if self.share is not None:
            rows, counts, bounds = _own_rows(self.share, self.size, positions * self.size, self._sizes(positions))
            return epochs.repeat(counts), rows, bounds
        epochs, rows = _native.expand(epochs, positions, self.size, self.input.limit)
        if len(rows) == len(positions) * self.size:
            return epochs, rows, even_bounds(len(rows), self.size)
        return epochs, rows, splits_of(self._sizes(positions)).tolist()

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        epochs, rows, bounds = self._rows(epochs, positions)
        run = run.child(lanes=self._own_lanes) if self.lanes else run
        chunk = Batched(run.gather(self.input, epochs, rows), bounds, self.style)
        return chunk if self.share is None else _finished(self.share, self.size, chunk, self._sizes(positions))

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        self.input.expect(run, *self._rows(epochs, positions)[:2], share)

    def seek(self, position: int) -> Any:
        return Mark(0, min(position * self.size, self.input.limit))

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        run = run.child(postpones=True) if self.share else run
        return _BatchCursor(self, Feed(run.open(self.input, epoch, as_mark(saved))))


def _own_rows(share: Share, full: int, firsts: Positions, sizes: Positions) -> tuple[Positions, Any, Sequence[int]]:
    """A rank's rows of the batches that start there, how many each has, and their bounds."""
    if isinstance(share, FilledShare):
        slots = share.slots(full)[0]
        rows = (firsts[:, None] + slots % sizes[:, None]).ravel()
        return rows, len(slots), even_bounds(len(rows), len(slots))
    starts, counts = share.span(sizes)
    rows, bounds = runs_of(firsts + starts, counts)
    return rows, counts, even_bounds(len(rows), int(counts[0])) if counts.min() == counts.max() else bounds.tolist()


def _finished(share: Share, full: int, chunk: Chunk, sizes: Positions) -> Chunk:
    """The batches of those rows, as the rank is to have them."""
    if isinstance(share, FilledShare):
        slots, own = share.slots(full)
        return columns_of(Marked(chunk, own & (slots < sizes[:, None]), sizes), len(sizes))
    if share.allow_empty and (empty := sizes <= share.rank).any():
        # An empty batch gets its dtypes and shapes from the row that would have been repeated.
        return cut_rows(chunk, lambda at, size: slice(0 if empty[at] else size))
    return chunk


class PaddedBatch(Batch):
    name = "padded_batch"


class RaggedBatch(Batch):
    name = "ragged_batch"


class _BatchCursor(Cursor):
    def __init__(self, node: Batch, feed: Feed) -> None:
        self._node, self._feed = node, feed
        self.inputs = (feed,)

    def _read(self, count: int) -> Chunk | None:
        size, feed = self._node.size, self._feed
        held = feed.fill(count * size)
        if held < size:
            feed.check()
        if self._node.drop_remainder or not feed.ended or held >= size:
            held -= held % size
        if not held:
            return None
        if (share := self._node.share) is None:
            return Batched(feed.pop(held), even_bounds(held, size), self._node.style)
        firsts = np.arange(0, held, size)
        sizes = np.minimum(size, held - firsts)
        rows, _, bounds = _own_rows(share, size, firsts, sizes)
        return _finished(share, size, Batched(feed.pop(held).take(rows), bounds, self._node.style), sizes)

    def _save(self) -> Any:
        return self._feed.mark()


def batch(node: Node, size: Any, drop_remainder: Any, lanes: Any) -> Node:
    size = integer("batch_size", size, 1)
    return Batch(node, size, bool(drop_remainder), Style(), lanes=as_lanes(node, size, lanes))


def padded_batch(node: Node, size: Any, shapes: Any, values: Any, drop_remainder: Any, lanes: Any) -> Node:
    padding, size = Padding(shapes, values), integer("batch_size", size, 1)
    padded = PaddedBatch(node, size, bool(drop_remainder), Style(padding), lanes=as_lanes(node, size, lanes))
    if node.free_spec:
        padding.check_fits(node.spec)
    return checked(padded, "spec")


def ragged_batch(node: Node, size: Any, drop_remainder: Any) -> Node:
    return RaggedBatch(node, integer("batch_size", size, 1), bool(drop_remainder), Style(ragged=RaggedDepths(node)))
