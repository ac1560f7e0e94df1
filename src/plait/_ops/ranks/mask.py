"""`distribute(mask=...)`: slices of one size, with a leaf that tells their own rows from those that fill them up.

Each batch is filled where it is cut, and travels as a `Marked`. The last stage gives the element its final form.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core import structure
from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Failure, Finish, Items, Lazy, Positions, concat, map_pieces
from plait._core.fused.program import Program
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.ownership import copy_element
from plait._core.ragged import Ragged, take_rows
from plait._core.specs import TensorSpec, reshaped
from plait._core.traits import Fusion, Values, Work
from plait._ops.ranks.share import Share, has_rows


class Marked(NamedTuple):
    """A rank's filled slice of a batch, its mask, and how many rows the global batch has."""

    batch: Any
    valid: Any
    rows: Any


class FilledShare(Share):
    """A rank's part of a batch that is filled up to its full size. Every rank's is as long as the longest."""

    @property
    def fills(self) -> bool:
        return True

    def size(self, size: int) -> int:
        return -(-size // self.replicas)

    def slots(self, size: int) -> tuple[Positions, NDArray[np.bool_]]:
        """Its rows of a full batch, and which of them are its own."""
        (start, count), steps = self.span(size), np.arange(self.size(size))
        return start + steps % count, (steps < count) & (self.rank < size)

    def marked_spec(self, spec: Any, size: int) -> Marked:
        return Marked(spec, TensorSpec((self.size(size),), np.bool_), TensorSpec((), np.int64))


class Filled(Elementwise):
    """One rank's filled slices of batches that are computed whole."""

    name, recorded, values = "slice", False, Values.COMPUTED

    share: FilledShare
    size: int

    def _spec(self) -> Any:
        def local(leaf: Any) -> Any:
            return reshaped(leaf, (self.share.size(self.size), *leaf.shape[1:])) if leaf.shape else leaf

        return self.share.marked_spec(structure.map_leaves(local, self.input.spec), self.size)

    @lazy
    def batch_sizes(self) -> frozenset[int]:
        return frozenset([self.share.size(self.size)])

    def uncut(self) -> tuple[Node, Share]:
        return self.input, self.share

    def _fill(self, batch: Any) -> Marked:
        counts = {len(leaf): path for path, leaf in structure.leaves(batch) if has_rows(leaf)}
        if len(counts) != 1 or not 0 < (rows := max(counts)) <= self.size:
            found = ", ".join(f"{structure.path_name(path)} has {count}" for count, path in counts.items())
            raise ValueError(
                f"distribute's mask needs leaves with one number of rows, from 1 to the batch size of {self.size}, "
                f"but {found or 'none has an axis'}. Call distribute before the stage that changes them."
            )
        slots, own = self.share.slots(self.size)

        def filled(leaf: Any) -> Any:
            return _take(leaf, slots % rows) if has_rows(leaf) else leaf

        return Marked(structure.map_leaves(filled, batch), own & (slots < rows), rows)

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        def convert(piece: Chunk, _: slice) -> Chunk:
            return concat([_attempt(self._fill, batch) for batch in piece.rows()])

        return map_pieces(chunk, convert)


def _take(leaf: Any, rows: Positions) -> Any:
    return copy_element(take_rows(leaf, rows) if isinstance(leaf, Ragged) else leaf[rows])


def _attempt(make: Callable[[Any], Any], element: Any) -> Chunk:
    try:
        return Items([make(element)], owned=True)
    except ValueError as error:
        return Failure(error)


class Masked(Elementwise):
    """Batches of one size share a mask at the top of the element. Where sizes differ, each has its own."""

    name, shown, recorded = "mask", "key", False
    work, values, fusion = Work.PLANS, Values.COMPUTED, Fusion.PASSES

    key: str
    shared: bool

    def ends_short(self) -> bool:
        return False

    def _spec(self) -> Any:
        return self._finished(self.input.spec)

    def _beside(self, tree: Any, valid: Any) -> Any:
        if not isinstance(tree, dict):
            return (*tree, valid) if isinstance(tree, tuple) else (tree, valid)
        if self.key in tree:
            raise ValueError(f"distribute's mask is called {self.key!r}, but the elements have that key already.")
        return {**tree, self.key: valid}

    def _unmarked(self, tree: Any, found: list[Marked]) -> Any:
        if isinstance(tree, Marked):
            found.append(tree)
            return tree.batch if self.shared else self._beside(tree.batch, tree.valid)
        layout = structure.layout_of(tree)
        return tree if layout is None else layout.build([self._unmarked(part, found) for part in layout.values(tree)])

    def _finished(self, element: Any) -> Any:
        element = self._unmarked(element, found := list[Marked]())
        if not self.shared:
            return element
        if other := next((part for part in found if part.rows != found[0].rows), None):
            raise ValueError(
                f"distribute's mask cannot serve zipped batches of {found[0].rows} and {other.rows} rows. Zip the "
                "datasets before batch, or call distribute on each before zip, which gives each a mask."
            )
        return self._beside(element, found[0].valid)

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        return _Finishing(chunk, self._finished)


class _Finishing(Lazy):
    """What a function makes of each batch, once its native work is done."""

    def __init__(self, source: Chunk, finished: Callable[[Any], Any]) -> None:
        self._source, self._finished = source, finished

    def __len__(self) -> int:
        return len(self._source)

    @property
    def light(self) -> bool:
        return self._source.light

    @property
    def nbytes(self) -> int:
        return self._source.nbytes

    def take(self, rows: Positions) -> Chunk:
        return _Finishing(self._source.take(rows), self._finished)

    def request(self, program: Program) -> Finish:
        finish = self._source.request(program)
        return lambda: Items(list(map(self._finished, finish().rows())), owned=True)
