"""`batch`, `padded_batch` and `ragged_batch`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.arguments import integer
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Positions
from plait._core.collate import Batched, Style, even_bounds
from plait._core.cursor import Cursor, Feed, Mark, as_mark
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, Node, Run, walk
from plait._core.padding import Padding
from plait._core.ragged import splits_of
from plait._core.specs import RaggedSpec, TensorSpec, VarLenSpec, array_dtype, reshaped
from plait._core.stage import stage


@stage
class Batch(Unary):
    name = "batch"

    size: int
    drop_remainder: bool
    style: Style

    def _length(self) -> int:
        length = self.input.length
        if length in (INFINITE, UNKNOWN):
            return length
        return length // self.size if self.drop_remainder else -(-length // self.size)

    def _spec(self) -> Any:
        return batch_spec(self.input.spec, self.size if self.drop_remainder else None, self.style)

    def parameters(self) -> dict[str, Any]:
        return {"batch size": self.size, "drop_remainder": self.drop_remainder}

    @lazy
    def sequential(self) -> bool:
        return self.input.sequential

    @lazy
    def batched(self) -> bool:
        return True

    @lazy
    def width(self) -> int:
        return -(-self.input.width // self.size)

    @property
    def input_length(self) -> int:
        return MAX_LENGTH if self.input.length == INFINITE else self.input.length

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        epochs, rows = _native.expand(epochs, positions, self.size, self.input_length)
        bounds: Sequence[int]
        if len(rows) == len(positions) * self.size:
            bounds = even_bounds(len(rows), self.size)
        else:
            bounds = splits_of(np.minimum(self.size, self.input_length - positions * self.size)).tolist()
        return Batched(run.gather(self.input, epochs, rows), bounds, self.style)

    def expect(self, run: Run, epochs: Epochs, positions: Positions) -> None:
        self.input.expect(run, *_native.expand(epochs, positions, self.size, self.input_length))

    def seek(self, position: int) -> Any:
        return Mark(0, min(position * self.size, self.input_length))

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _BatchCursor(self, Feed(run.open(self.input, epoch, as_mark(saved))))


@stage
class PaddedBatch(Batch):
    name = "padded_batch"

    def _spec(self) -> Any:
        return batch_spec(open_ended(self.input), self.size if self.drop_remainder else None, self.style)


@stage
class RaggedBatch(Batch):
    name = "ragged_batch"


def spec_is_inferred(node: Node) -> bool:
    """Whether its spec rests on the first few elements, so that an axis which looks fixed may not be."""
    if node.free_spec:
        return False
    # `filter` and its like run the user's code, but pass their input's spec on.
    makes_elements = node.python and type(node)._spec is not Unary._spec
    return makes_elements or not node.inputs or any(map(spec_is_inferred, node.inputs))


def open_ended(node: Node) -> Any:
    """The specs of elements that are to be padded. If they are inferred, each first axis is taken to vary."""
    if not spec_is_inferred(node):
        return node.spec
    return structure.map_leaves(lambda leaf: reshaped(leaf, (None, *leaf.shape[1:])) if leaf.shape else leaf, node.spec)


def _varying_axes(spec: TensorSpec) -> int:
    """How many axes there are up to the last that varies."""
    return 1 if spec.shape is None else max((at + 1 for at, axis in enumerate(spec.shape) if axis is None), default=0)


class _RaggedDepths:
    """`Style.ragged` for a node's elements. Their spec decides it, so that every batch has the same form."""

    def __init__(self, node: Node) -> None:
        self._node = node

    @lazy
    def _inferred(self) -> bool:
        return spec_is_inferred(self._node)

    @lazy
    def _has_generator(self) -> bool:
        return any(part.on_demand for part in walk(self._node))

    @lazy
    def _depths(self) -> dict[structure.Path, int]:
        try:
            spec = self._node.spec
        except Exception:
            # An element that cannot be made raises its error when its turn comes.
            return {}
        return {path: _varying_axes(leaf) for path, leaf in structure.leaves(spec)}

    def __call__(self, path: structure.Path, rank: int) -> int:
        if not self._inferred:
            return self._depths.get(path, 1)
        # Inferring reads elements again, which one axis has no need of, and a user's generator may not allow.
        return 1 if rank < 2 or self._has_generator else max(1, self._depths.get(path, 1))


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
        return Batched(feed.pop(held), even_bounds(held, size), self._node.style) if held else None

    def _save(self) -> Any:
        return self._feed.mark()


def batch_spec(spec: Any, size: int | None, style: Style, path: structure.Path = ()) -> Any:
    """The specs of batches of these elements."""
    layout, padding = structure.layout_of(spec), style.padding
    if layout is not None:
        styles = [style] * len(layout.keys) if padding is None else map(Style, padding.parts(layout, path))
        parts = zip(layout.keys, layout.values(spec), styles, strict=True)
        return layout.build(batch_spec(part, size, part_style, (*path, key)) for key, part, part_style in parts)
    if spec.shape is None:
        return TensorSpec(None, spec.dtype)
    if padding is not None:
        padding.fill(np.empty(0, array_dtype(spec.dtype)), path)
        wanted = zip(padding.wanted(len(spec.shape), path), spec.shape, strict=True)
        return TensorSpec((size, *(known if limit is None else limit for limit, known in wanted)), spec.dtype)
    if isinstance(spec, RaggedSpec | VarLenSpec):
        return RaggedSpec((size, None, *spec.shape[1:]), spec.dtype, getattr(spec, "ragged_rank", 0) + 1)
    if depth := style.depth(len(spec.shape), path):
        depth = max(depth, _varying_axes(spec))
        return RaggedSpec((size, *[None] * depth, *spec.shape[depth:]), spec.dtype, depth)
    return TensorSpec((size, *spec.shape), spec.dtype)


def batch(node: Node, size: Any, drop_remainder: Any) -> Node:
    return Batch(node, integer("batch_size", size, 1), bool(drop_remainder), Style())


def padded_batch(node: Node, size: Any, shapes: Any, values: Any, drop_remainder: Any) -> Node:
    padding = Padding(shapes, values)
    padded = PaddedBatch(node, integer("batch_size", size, 1), bool(drop_remainder), Style(padding))
    if node.free_spec:
        padding.check_fits(node.spec)
        padded.spec  # noqa: B018 - raises if the padding does not fit the elements
    return padded


def ragged_batch(node: Node, size: Any, drop_remainder: Any) -> Node:
    return RaggedBatch(node, integer("batch_size", size, 1), bool(drop_remainder), Style(ragged=_RaggedDepths(node)))
