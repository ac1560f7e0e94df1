"""`window`, and the small datasets that it and `group_by_window` hand out."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from plait._core import structure
from plait._core.arguments import integer
from plait._core.bases import Source, Unary
from plait._core.chunk import Chunk, Failure, Items, Positions, Struct, VarLen, concat, pieces
from plait._core.cursor import Cursor, Feed, Mark, Stride, as_mark
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, Node, Run, distinct, require_within
from plait._core.specs import TensorSpec, infer_spec, row_spec
from plait._core.traits import Order, Values
from plait._core.values import OBJECT

Wrap = Callable[[Node], Any]


class FromChunk(Source):
    """The elements of a ready chunk."""

    name = "window"

    chunk: Chunk
    known: Any  # their spec, or None to infer it

    def _length(self) -> int:
        return len(self.chunk)

    def _spec(self) -> Any:
        return _spec_of(self.chunk) if self.known is None else self.known

    @lazy
    def free_spec(self) -> bool:
        return self.known is not None

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return self.chunk.take(positions)


def known_spec(node: Node) -> Any:
    return node.spec if node.free_spec else None


def _spec_of(chunk: Chunk) -> Any:
    if isinstance(chunk, Struct):
        return chunk.layout.build(map(_spec_of, chunk.columns))
    if isinstance(chunk, VarLen):
        return row_spec(chunk.values)
    return infer_spec(chunk.values if isinstance(chunk, Items) else chunk.slice(0, 1).rows(), FromChunk.name)


class DatasetSpec(TensorSpec):
    """A leaf that is a dataset."""

    def __init__(self, element_spec: Any) -> None:
        super().__init__((), OBJECT)
        self.element_spec = element_spec

    def _key(self) -> tuple[Any, ...]:
        return (self.element_spec,)

    def _like(self, shape: Any, dtype: Any) -> DatasetSpec:
        return self

    def __repr__(self) -> str:
        return f"DatasetSpec({self.element_spec})"


class Window(Unary):
    """Window `i` is elements ``i * shift + j * stride`` of the input, for `j` below `size`."""

    name, shown = "window", "size drop_remainder="
    values, order, replay = Values.COMPUTED, Order.POSITIONS, ""

    size: int
    shift: int
    stride: int
    drop_remainder: bool
    wrap: Wrap

    @property
    def span(self) -> int:
        return (self.size - 1) * self.stride + 1

    def count(self, elements: int, with_remainder: bool) -> int:
        """How many windows the first `elements` elements make."""
        return max(0, (elements - (1 if with_remainder else self.span)) // self.shift + 1)

    def _length(self) -> int:
        length = self.input.length
        return length if length in (INFINITE, UNKNOWN) else self.count(length, not self.drop_remainder)

    def _spec(self) -> Any:
        return structure.map_leaves(DatasetSpec, self.input.spec)

    def for_rank(self, share: Any, cut: Callable[[Node], Node]) -> Node:
        # A window has no rows to cut, so the batches in it are cut beforehand.
        if share.fills:
            raise ValueError("distribute cannot add a mask to windows of batches. Put it before window.")
        return dataclasses.replace(self, input=cut(self.input))

    def parameters(self) -> dict[str, Any]:
        return {"size": self.size, "shift": self.shift, "stride": self.stride, "drop_remainder": self.drop_remainder}

    @lazy
    def sequential(self) -> bool:
        # The cursor makes each element once, however many windows it is in.
        return self.input.sequential or self.shift < self.span

    def members(self, position: int, end: int) -> Positions:
        """Where a window's elements are in an input of this length."""
        start = position * self.shift
        if end == MAX_LENGTH:
            require_within(self, start + self.span - 1)
        return np.arange(start, min(start + self.span, end), self.stride, dtype=np.int64)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        end = self.input.limit
        members = [self.members(position, end) for position in positions.tolist()]
        sizes = list(map(len, members))
        epochs, rows, which = distinct(np.repeat(epochs, sizes), np.concatenate(members))
        return self.windows(
            _settled(run.gather(self.input, epochs, rows)), np.split(which, np.cumsum(sizes[:-1], dtype=int))
        )

    def windows(self, elements: Chunk, members: Iterable[Positions]) -> Chunk:
        parts: list[Chunk] = []
        for rows in members:
            try:
                parts.append(
                    Items([self._datasets(elements.take(rows).force(), known_spec(self.input), ())], owned=True)
                )
            except Exception as error:
                parts.append(Failure(error))
        return concat(parts)

    def _datasets(self, chunk: Chunk, spec: Any, path: structure.Path) -> Any:
        if isinstance(chunk, Items):
            chunk = chunk.split(path) or chunk
        if not isinstance(chunk, Struct):
            return self.wrap(FromChunk(chunk, spec))
        layout = chunk.layout
        specs = [None] * len(layout.keys) if spec is None else layout.values(spec)
        columns = zip(layout.keys, chunk.columns, specs, strict=True)
        return layout.build([self._datasets(column, part, (*path, key)) for key, column, part in columns])

    def seek(self, position: int) -> Any:
        return Mark(0, min(position * self.shift, self.input.limit))

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _WindowCursor(self, run, Feed(run.open(self.input, epoch, as_mark(saved))))


def _settled(chunk: Chunk) -> Chunk:
    """The chunk with its work done, so that windows can share it."""
    return concat(list(pieces(chunk)))


class _WindowCursor(Cursor):
    def __init__(self, node: Window, run: Run, feed: Feed) -> None:
        self._node, self._run, self._feed = node, run, feed
        self.inputs = (feed,)
        # The elements from the next window's first up to the feed's position, and the marks of their reads.
        self._held: Chunk | None = None
        self._marks: deque[Mark] = deque()
        self._stride = Stride(node.pacing.least)

    def _read(self, count: int) -> Chunk | None:
        node, feed = self._node, self._feed
        start = self.position * node.shift
        while feed.position < start and (passed := feed.fill(min(start - feed.position, self._stride.rows))):
            self._run.check()
            self._stride.update(feed.pop(passed))
        count = min(count, max(1, self._stride.rows // node.shift))
        missing = start + (count - 1) * node.shift + node.span - feed.position
        if missing > 0 and (fresh := feed.fill(min(missing, MAX_LENGTH))):
            self._marks.append(feed.mark())
            self._stride.update(elements := _settled(feed.pop(fresh)))
            self._held = elements if self._held is None else concat([self._held, elements])
        held = self._held
        count = min(count, node.count(feed.position, feed.ended and not node.drop_remainder) - self.position)
        if held is None or count <= 0:
            feed.check()
            return None
        positions = range(self.position, self.position + count)
        windows = node.windows(held, (node.members(position, feed.position) - start for position in positions))
        used = count * node.shift
        self._held = held.slice(used, len(held)) if used < len(held) else None
        while len(self._marks) > 1 and self._marks[1].count <= start + used:
            self._marks.popleft()
        return windows

    def _save(self) -> Mark:
        if self._held is None:
            return self._feed.mark()
        return self._marks[0].advance(self.position * self._node.shift - self._marks[0].count)


def window(node: Node, size: Any, shift: Any, stride: Any, drop_remainder: Any, wrap: Wrap) -> Node:
    size = integer("size", size, 1)
    shift = size if shift is None else integer("shift", shift, 1)
    return Window(node, size, shift, integer("stride", stride, 1), bool(drop_remainder), wrap)
