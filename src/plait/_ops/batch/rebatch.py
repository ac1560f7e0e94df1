"""`unbatch`, and `rebatch`, which is a batch of its rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.arguments import integer
from plait._core.bases import Unary
from plait._core.chunk import Array, Chunk, Failure, Items, Joined, Positions, Struct, columns_of, concat, pieces
from plait._core.collate import Batched, Style
from plait._core.cursor import Buffered, Cursor, Feed, Mark, as_mark
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, Node, Run, checked, distinct, require_within
from plait._core.ragged import Ragged, runs_of, splits_of
from plait._core.specs import TensorSpec, unbatched_spec
from plait._core.traits import Epoch, Order, Values, Work
from plait._core.values import as_array
from plait._ops.batch.batch import Batch
from plait._ops.batch.batch_specs import batch_spec
from plait._ops.transform.calls import annotate


class Unbatch(Unary):
    name = "unbatch"
    work, values, replay = Work.PLANS, Values.SOME, ""

    @lazy
    def _batches(self) -> tuple[int, Node] | None:
        return self.input.whole_batches()

    @lazy
    def order(self) -> Order:
        return Order.VALUES if self._size is None else Order.POSITIONS

    @lazy
    def _size(self) -> int | None:
        """The rows of every element but perhaps the last, if that is known without looking."""
        if self._batches is not None:
            return self._batches[0]
        if not self.input.free_spec:
            return None
        sizes = {leaf.shape[0] if leaf.shape else None for _, leaf in structure.leaves(self.input.spec)}
        return (sizes.pop() or None) if len(sizes) == 1 else None

    @lazy
    def indexed(self) -> bool:
        # Random access to the rows of a user's function would call it again for each row.
        return self.input.indexed and self._size is not None and not _maps(self.input)

    @lazy
    def batched(self) -> bool:
        return self._batches is not None and self._batches[1].batched

    @lazy
    def batch_sizes(self) -> frozenset[int]:
        return frozenset() if self._batches is None else self._batches[1].batch_sizes

    def holds_batches(self) -> bool:
        return self.batched

    def _length(self) -> int:
        if self._size is None:
            return UNKNOWN
        length = self.input.length
        if length in (INFINITE, UNKNOWN):
            return length
        return length * self._size if self._batches is None else min(length * self._size, self._batches[1].length)

    def _spec(self) -> Any:
        return structure.map_paths(_row_spec, self.input.spec)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        size = self._size or 1
        batches, within = np.divmod(positions, size)
        epochs, batches, which = distinct(epochs, batches)
        sizes = np.minimum(size, self.limit - batches * size)
        parts = _rows(run.gather(self.input, epochs, batches), batches, sizes, borrow=True)
        rows = splits_of(sizes)[which] + within
        return parts[0].take(rows) if len(parts) == 1 else Joined(parts).take(rows)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _UnbatchCursor(run.open(self.input, epoch, as_mark(saved)), run, self.input.pacing.least)


def _maps(node: Node) -> bool:
    """Whether a user's function makes its elements. Workers and storage must not count: they change no order."""
    if node.epochs is Epoch.STORED or not node.inputs:
        return False
    return node.values is Values.UNKNOWN or any(map(_maps, node.inputs))


def _row_spec(path: structure.Path, spec: TensorSpec) -> TensorSpec:
    if spec.shape == ():
        raise ValueError(f"Cannot unbatch {structure.path_name(path)}, which is a scalar. Batch the dataset first.")
    return unbatched_spec(spec)


def _of_arrays(chunk: Chunk) -> bool:
    """Whether batching these rows would leave their types as they are."""
    if isinstance(chunk, Struct):
        return all(map(_of_arrays, chunk.columns))
    return not isinstance(chunk, Items | Joined)


def _merge_axes(chunk: Chunk) -> Chunk | None:
    """The rows of stacked elements, or None if they are not stacked alike."""
    if isinstance(chunk, Array):
        shape = chunk.values.shape
        return Array(chunk.values.reshape(shape[0] * shape[1], *shape[2:])) if len(shape) > 1 and shape[1] else None
    if not isinstance(chunk, Struct):
        return None
    columns = [rows for column in chunk.columns if (rows := _merge_axes(column)) is not None]
    alike = len(columns) == len(chunk.columns) and len(set(map(len, columns))) == 1
    return Struct(chunk.layout, columns, len(columns[0])) if alike else None


def _rows_of(element: Any) -> Chunk:
    arrays = structure.map_leaves(lambda leaf: leaf if isinstance(leaf, Ragged) else as_array(leaf), element)
    lengths: dict[int, structure.Path] = {}
    for path, leaf in structure.leaves(arrays):
        if not isinstance(leaf, Ragged) and not leaf.ndim:
            raise ValueError(f"Cannot unbatch {structure.path_name(path)}, which is a scalar.")
        lengths.setdefault(len(leaf), path)
    if len(lengths) != 1:
        found = ", ".join(f"{structure.path_name(path)} has {length}" for length, path in lengths.items())
        raise ValueError(f"unbatch needs leaves with the same number of rows, but {found or 'there are none'}.")
    return columns_of(arrays, next(iter(lengths)))


def _rows(chunk: Chunk, positions: Positions, sizes: Positions, borrow: bool = False) -> list[Chunk]:
    """The rows of these elements, in parts of which none is empty.

    Args:
        sizes: How many failed rows each element stands for if it fails.
        borrow: The caller will copy what it needs, so the parts may be views of the user's arrays.
    """
    if (found := chunk.unbatched()) and _of_arrays(found[0]):
        return [found[0]]
    parts: list[Chunk] = []
    at = 0
    for piece in pieces(chunk):
        first, at = at, at + len(piece)
        if isinstance(piece, Failure):
            parts.append(Failure(piece.error, int(sizes[first])))
        elif (merged := _merge_axes(piece)) is not None:
            parts.append(merged)
        else:
            for row, element in enumerate(piece.values if borrow and isinstance(piece, Items) else piece.rows(), first):
                try:
                    parts.append(_rows_of(element))
                except ValueError as error:
                    annotate(error, "unbatch", int(positions[row]))
                    parts.append(Failure(error, int(sizes[row])))
    return [part for part in parts if len(part)]


class _UnbatchCursor(Buffered):
    def __init__(self, source: Cursor, run: Run, width: int) -> None:
        self._source, self._run, self._width = source, run, width
        self.inputs = (source,)
        self._size = MAX_LENGTH  # about how many rows an element has

    def _make(self, count: int) -> Chunk | None:
        source = self._source
        while (chunk := source.read(max(-(-count // self._size), self._width))) is not None:
            positions = np.arange(source.position - len(chunk), source.position)
            if parts := _rows(chunk, positions, np.ones_like(positions)):
                rows = concat(parts)
                self._size = -(-len(rows) // len(chunk))
                return rows
            self._run.check()
        return None

    def _save(self) -> Any:
        return self._source.mark()


class Rebatch(Batch):
    name = "rebatch"


class UnevenRebatch(Unary):
    """Batches of each of several sizes in turn."""

    name, shown = "rebatch", "drop_remainder="
    work, values, order, replay, batched = Work.PLANS, Values.SOME, Order.POSITIONS, "", True

    sizes: tuple[int, ...]
    drop_remainder: bool

    @lazy
    def batch_sizes(self) -> frozenset[int]:
        return frozenset([max(self.sizes)])

    @lazy
    def _splits(self) -> Positions:
        return splits_of(self.sizes)

    def starts(self, positions: Positions) -> Positions:
        """The first row of each of these batches."""
        rounds, turns = np.divmod(positions, len(self.sizes))
        return np.asarray(rounds * self._splits[-1] + self._splits[turns])

    def count(self, rows: int, with_remainder: bool) -> int:
        """How many batches the first `rows` rows make."""
        rounds, rest = divmod(rows, sum(self.sizes))
        whole = int(np.searchsorted(self._splits[1:], rest, "right"))
        return rounds * len(self.sizes) + whole + (with_remainder and rest > int(self._splits[whole]))

    def _length(self) -> int:
        rows = self.input.length
        return rows if rows in (INFINITE, UNKNOWN) else self.count(rows, not self.drop_remainder)

    def _spec(self) -> Any:
        return batch_spec(self.input.spec, None, Style())

    def parameters(self) -> dict[str, Any]:
        return {"batch size": self.sizes, "drop_remainder": self.drop_remainder}

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        require_within(self, (int(positions.max()) // len(self.sizes) + 1) * sum(self.sizes))
        starts = self.starts(positions)
        sizes = np.minimum(self.starts(positions + 1), self.input.limit) - starts
        rows, bounds = runs_of(starts, sizes)
        return Batched(run.gather(self.input, np.repeat(epochs, sizes), rows), bounds.tolist(), Style())

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _UnevenCursor(self, Feed(run.open(self.input, epoch, as_mark(saved))))


class _UnevenCursor(Cursor):
    def __init__(self, node: UnevenRebatch, feed: Feed) -> None:
        self._node, self._feed = node, feed
        self.inputs = (feed,)

    def _read(self, count: int) -> Chunk | None:
        node, feed = self._node, self._feed
        starts = node.starts(_native.span(0, self.position, count + 1)[1])
        held = feed.fill(int(starts[-1] - starts[0]))
        made = node.count(int(starts[0]) + held, feed.ended and not node.drop_remainder) - self.position
        if made <= 0:
            feed.check()
            return None
        bounds = np.minimum(starts[: made + 1] - starts[0], held).tolist()
        return Batched(feed.pop(bounds[-1]), bounds, Style())

    def _save(self) -> Mark:
        return self._feed.mark()


def unbatch(node: Node) -> Node:
    return checked(Unbatch(node), "spec")


def rebatch(node: Node, size: Any, drop_remainder: Any) -> Node:
    several = isinstance(size, Iterable) and getattr(size, "ndim", None) != 0
    sizes = tuple(integer("batch_size", each, 1) for each in (size if several else [size]))
    if not sizes:
        raise ValueError("batch_size must be a size, or a list of at least one.")
    if len(set(sizes)) == 1:
        return Rebatch(unbatch(node), sizes[0], bool(drop_remainder), Style())
    return UnevenRebatch(unbatch(node), sizes, bool(drop_remainder))
