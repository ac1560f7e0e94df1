"""`distribute`: each rank's slice of every global batch.

The cut is moved up the pipeline to the batches themselves, through the stages that leave a batch as it is. The
stages that take their place keep their names, settings and cells, so that states and draws do not change.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait._core import structure
from plait._core.arguments import integer
from plait._core.bases import Reindex, Unary
from plait._core.chunk import Chunk, Failure, Items, Positions, concat, copy_element, pieces
from plait._core.collate import Batched, even_bounds
from plait._core.cursor import Cursor, Mark
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.ragged import Ragged, splits_of
from plait._core.specs import reshaped
from plait._core.stage import stage
from plait._ops.batch import Batch, batch_spec
from plait._ops.shard import require_seeded
from plait._ops.zip import Zip

_KEEP_BATCHES = ("at_epoch", "on_ray", "prefetch", "repeat")


class Share(NamedTuple):
    """One rank's part."""

    replicas: int
    rank: int
    allow_empty: bool

    def span(self, size: Any) -> tuple[Any, Any]:
        """The first row and the number of rows, of a batch of this size or for an array of sizes.

        The cut is `np.array_split`'s. A rank that it leaves empty has row ``rank % size`` in its place.
        """
        each, extra = np.divmod(size, self.replicas)
        start, count = self.rank * each + np.minimum(self.rank, extra), each + (self.rank < extra)
        return np.where(count > 0, start, self.rank % np.maximum(size, 1)), np.maximum(count, 1)

    def rows(self, size: int) -> slice:
        if not size or (self.allow_empty and self.rank >= size):
            return slice(0, 0)
        start, count = map(int, self.span(size))
        return slice(start, start + count)

    def size(self, size: int) -> int:
        rows = self.rows(size)
        return int(rows.stop - rows.start)


def _cut(chunk: Chunk, rows_of: Callable[[int, int], slice]) -> Chunk:
    """Cuts each leaf that has rows to ``rows_of(its element's place in the chunk, its length)``."""

    def cut(element: Any, at: int) -> Any:
        def leaf(value: Any) -> Any:
            if not (isinstance(value, Ragged) or len(getattr(value, "shape", ()))):
                return value
            # A view would keep the whole global batch in memory.
            return copy_element(value[rows_of(at, len(value))])

        return structure.map_leaves(leaf, element)

    parts, start = [], 0
    for piece in pieces(chunk):
        if not isinstance(piece, Failure):
            piece = Items([cut(element, at) for at, element in enumerate(piece.rows(), start)], owned=True)
        parts.append(piece)
        start += len(piece)
    return concat(parts)


@stage
class LocalBatch(Batch):
    """An indexed `batch` that reads only one rank's rows."""

    share: Share

    def _spec(self) -> Any:
        return batch_spec(self.input.spec, self.share.size(self.size) if self.drop_remainder else None, self.style)

    @lazy
    def sequential(self) -> bool:
        return False

    @lazy
    def width(self) -> int:
        return -(-self.input.width // max(1, self.size // self.share.replicas))

    @lazy
    def _usual(self) -> Positions:
        start, count = self.share.span(self.size)
        return np.arange(start, start + count, dtype=np.int64)

    def _rows(self, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions, Any]:
        """Where the rank's rows are in the input, and the bounds of the batches among them."""
        firsts = positions * self.size
        if self.input_length - int(firsts.max()) >= self.size:
            rows = np.add.outer(firsts, self._usual).ravel()
            return epochs.repeat(len(self._usual)), rows, even_bounds(len(rows), len(self._usual))
        starts, counts = self.share.span(np.minimum(self.size, self.input_length - firsts))
        bounds = splits_of(counts)
        rows = np.repeat(firsts + starts - bounds[:-1], counts) + np.arange(bounds[-1])
        return epochs.repeat(counts), rows, bounds.tolist()

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        epochs, rows, bounds = self._rows(epochs, positions)
        chunk = Batched(run.gather(self.input, epochs, rows), bounds, self.style)
        if self.share.allow_empty:
            # An empty batch gets its dtypes and shapes from the row that would have been repeated.
            empty = np.minimum(self.size, self.input_length - positions * self.size) <= self.share.rank
            if empty.any():
                return _cut(chunk, lambda at, size: slice(0 if empty[at] else size))
        return chunk

    def expect(self, run: Run, epochs: Epochs, positions: Positions) -> None:
        self.input.expect(run, *self._rows(epochs, positions)[:2])


@stage
class LocalPaddedBatch(LocalBatch):
    name = "padded_batch"


@stage
class Sliced(Unary):
    """One rank's rows of batches that are computed whole."""

    name = "slice"
    transparent = True

    share: Share

    def _spec(self) -> Any:
        def local(leaf: Any) -> Any:
            known = leaf.shape and leaf.shape[0] is not None
            return reshaped(leaf, (self.share.size(leaf.shape[0]), *leaf.shape[1:])) if known else leaf

        return structure.map_leaves(local, self.input.spec)

    @lazy
    def sequential(self) -> bool:
        return self.input.sequential

    @lazy
    def instant(self) -> bool:
        return False

    def cut(self, chunk: Chunk) -> Chunk:
        return _cut(chunk, lambda _, size: self.share.rows(size))

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return self.cut(run.gather(self.input, epochs, positions))

    def expect(self, run: Run, epochs: Epochs, positions: Positions) -> None:
        self.input.expect(run, epochs, positions)

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        return _SlicedCursor(self, run.open(self.input, epoch, mark))


class _SlicedCursor(Cursor):
    """Its marks are its input's, so that a state fits with any number of ranks, and with no `distribute`."""

    def __init__(self, node: Sliced, source: Cursor) -> None:
        self._node, self._source = node, source
        self.inputs, self.position = (source,), source.position

    def _read(self, count: int) -> Chunk | None:
        chunk = self._source.read(count)
        return None if chunk is None else self._node.cut(chunk)

    def mark(self) -> Mark:
        return self._source.mark()


@stage
class Distribute(Reindex):
    """Stands where `distribute` was called, over an input that has been cut already."""

    name = "distribute"
    transparent = True

    share: Share

    def parameters(self) -> dict[str, Any]:
        return {"num_replicas": self.share.replicas, "rank": self.share.rank}

    @lazy
    def sequential(self) -> bool:
        return self.input.sequential

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        return epochs, positions

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        return run.open(self.input, epoch, mark)

    def check_unnamed_epoch(self, epoch: int) -> None:
        if epoch and self.share.replicas > 1:
            raise ValueError(
                f"This loop would run epoch {epoch} of a distributed dataset, by this process's own count. One extra "
                "iter() on any rank would silently put it out of step with the others, so name the epoch: "
                "for batch in ds.at_epoch(epoch)."
            )


def _localize(node: Node, share: Share, doubts: list[str]) -> Node:
    """The node with each of its batches cut. What deserves a warning is added to `doubts`."""
    if not node.batched:
        return node
    if isinstance(node, Batch) and node.size < share.replicas and not share.allow_empty:
        doubts.append(
            f"A batch of {node.size} has fewer rows than the {share.replicas} ranks, so every step repeats rows. "
            "The batch size is that of the global batch."
        )
    if isinstance(node, Batch) and node.name in ("batch", "padded_batch") and node.indexed:
        fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        return (LocalBatch if node.name == "batch" else LocalPaddedBatch)(**fields, share=share)
    if isinstance(node, Zip):
        return dataclasses.replace(node, tree=structure.map_leaves(lambda n: _localize(n, share, doubts), node.tree))
    if isinstance(node, Unary) and node.name in _KEEP_BATCHES:
        return dataclasses.replace(node, input=_localize(node.input, share, doubts))
    advice = (
        "Put distribute directly after batch or padded_batch."
        if node.indexed
        else "Only an indexed dataset can be read in part; cache() makes a finite stream indexed."
    )
    source = node.name if node.indexed else "a stream"
    doubts.append(f"After {source}, every rank computes each whole global batch and keeps a slice of it. {advice}")
    return Sliced(node, share)


def distribute(node: Node, num_replicas: Any, rank: Any, allow_empty: Any) -> Node:
    replicas = integer("num_replicas", num_replicas, 1)
    share = Share(replicas, integer("rank", rank, 0, replicas - 1), bool(allow_empty))
    if not node.batched:
        raise ValueError(
            "distribute slices global batches, so it needs a batch before it: "
            "ds.batch(global_batch_size).distribute(num_replicas, rank)."
        )
    require_seeded(node, "distribute")
    doubts: list[str] = []
    local = node if replicas == 1 else _localize(node, share, doubts)
    for doubt in dict.fromkeys(doubts):
        warn(doubt)
    return Distribute(local, share)
