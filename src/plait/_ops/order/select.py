"""Choosing positions: `select`, `sample` and `split`."""

from __future__ import annotations

import itertools
import math
import reprlib
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.arguments import integer
from plait._core.bases import Elementwise, Reindex
from plait._core.chunk import Array, Chunk, Failure, Items, Positions, concat, map_pieces
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import INFINITE, Epochs, Node, Run, checked, require_indexed, walk
from plait._core.seeds import Cell
from plait._core.specs import is_scalar
from plait._core.state import digest
from plait._core.traits import Order, Values, Work
from plait._ops.order.weights import as_weights, exact_shares, nearest
from plait._ops.ranks.shard import ordering_cells, require_seeded
from plait._ops.sources.numbers import uniforms
from plait._ops.transform.calls import annotate

_ONE_INDEX = "Each element of select's dataset of indices must be one integer"


def finite_length(node: Node, what: str) -> int:
    if node.length == INFINITE:
        raise ValueError(f"{what} needs a finite dataset. Put it before repeat, or after take.")
    return node.length


def _check_range(indices: NDArray[Any], node: Node) -> None:
    endless = node.length == INFINITE
    if (stray := (indices < (0 if endless else -node.length)) | (indices >= node.limit)).any():
        extent = "an endless dataset" if endless else f"{node.length} elements"
        raise ValueError(f"select's index {indices[stray][0]} is out of range for {extent}.")


def _from_start(indices: Positions, node: Node) -> Positions:
    return indices if node.length == INFINITE else indices % node.length


class Select(Reindex):
    """The input's elements at the given positions; negative ones count from its end."""

    name = "select"

    indices: Positions

    def _length(self) -> int:
        _check_range(self.indices, self.input)
        return len(self.indices)

    @lazy
    def _digest(self) -> str:
        return digest(self.indices)

    def parameters(self) -> dict[str, Any]:
        return {"count": len(self.indices), "checksum of indices": self._digest}

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        return epochs, _from_start(self.indices[positions], self.input)


class SelectBy(Elementwise):
    """The source's elements at the positions that its `input` gives."""

    name = "select"
    work, values, order = Work.WAITS, Values.SOME, Order.POSITIONS

    source: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.source, self.input

    @lazy
    def batched(self) -> bool:
        return self.source.batched

    def looks_at(self, index: int) -> bool:
        return index == 1

    def input_needed(self, index: int, count: int | None) -> int | None:
        return count if index == 1 else None

    def _spec(self) -> Any:
        return self.source.spec

    def _check(self, values: Any) -> Positions:
        indices = np.asarray(values) if isinstance(values[0], int | np.integer | np.ndarray) else np.empty(())
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise TypeError(f"{_ONE_INDEX}, not {reprlib.repr(values[0])}.")
        _check_range(indices, self.source)
        return _from_start(indices.astype(np.int64), self.source)

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        self.source.length  # noqa: B018 - what keeps the source from being counted is no element's fault

        def choose(piece: Chunk, rows: slice) -> Chunk:
            try:
                places = self._check(piece.values if isinstance(piece, Array | Items) else piece.rows())
            except (TypeError, ValueError) as error:
                if len(piece) > 1:
                    spans = ((at, slice(rows.start + at, rows.start + at + 1)) for at in range(len(piece)))
                    return concat([choose(piece.slice(at, at + 1), row) for at, row in spans])
                annotate(error, self.name, int(positions[rows.start]))
                return Failure(error)
            return run.gather(self.source, epochs[rows], places)

        return map_pieces(chunk, choose)


def select(node: Node, indices: Any) -> Node:
    require_indexed(node, "select")
    if isinstance(indices, Node):
        if indices.free_spec and not is_scalar(indices.spec, "iu"):
            raise TypeError(f"{_ONE_INDEX}, not {indices.spec}. For batches of them, unbatch first.")
        return SelectBy(indices, node)
    array = np.asarray(indices)
    if array.dtype == bool:
        raise TypeError("select takes positions, not a mask. Pass np.flatnonzero(mask).")
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError("The indices of select must be a flat list or array of integers.")
    if array.size:
        integer("An index of select", array.max())
    return checked(Select(node, array.astype(np.int64)), "length")


class Sample(Reindex):
    """Draws with replacement: a uniform number picks the element in whose stretch of the running total it falls."""

    name, shown, order = "sample", "count", Order.RANDOM

    totals: NDArray[np.float64]
    count: int
    cell: Cell

    def _length(self) -> int:
        size = finite_length(self.input, "sample")
        if size != len(self.totals):
            raise ValueError(f"sample needs one weight for each of the {size} elements, but has {len(self.totals)}.")
        return self.count

    @lazy
    def _digest(self) -> str:
        return digest(self.totals)

    def parameters(self) -> dict[str, Any]:
        return {"count": self.count, "checksum of weights": self._digest}

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        return epochs, np.searchsorted(self.totals, uniforms(run, self, epochs, positions) * self.totals[-1], "right")


def sample(node: Node, weights: Any, count: Any, seed: Any) -> Node:
    require_indexed(node, "sample")
    totals = np.cumsum(as_weights("The weights of sample", weights))
    count = len(totals) if count is None else integer("count", count, 0)
    sampled = checked(Sample(node, totals, count, Cell(seed)), "length")
    warn_if_reshuffled(node, "sample", "weights")
    return sampled


def warn_if_reshuffled(node: Node, operator: str, argument: str) -> None:
    """For an argument that has one item for each of the node's elements."""
    if any(part.order is Order.RANDOM and cell.counts for part, cell in ordering_cells(node, through_holds=False)):
        warn(
            f"{operator}'s {argument} go with positions, but the shuffle before it moves the elements in each epoch. "
            f"Remove the shuffle: {operator}'s order is random already."
        )


class Part(Reindex):
    """One stretch of the input, or with a seed of one fixed permutation of it."""

    name, shown = "split", "index="

    index: int
    begin: Fraction
    end: Fraction
    seed: int | None

    @lazy
    def _start(self) -> int:
        return nearest(self.begin * self.input.length)

    @lazy
    def order(self) -> Order:
        return Order.POSITIONS if self.seed is None else Order.RANDOM

    def _length(self) -> int:
        return nearest(self.end * finite_length(self.input, "split")) - self._start

    def parameters(self) -> dict[str, Any]:
        shuffled = {} if self.seed is None else {"shuffle": True, "seed": str(self.seed)}
        return {"part": [float(self.begin), float(self.end)], **shuffled}

    def salted(self, salts: list[int]) -> int:
        return super().salted([*salts, self.index])

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        places = positions + self._start
        if self.seed is None:
            return epochs, places
        return epochs, _native.shuffle(self.seed, self.input.length, np.zeros_like(epochs), places)


def split(node: Node, fractions: Any, shuffle: Any, seed: Any) -> list[Node]:
    require_indexed(node, "split")
    if not isinstance(fractions, Iterable):
        raise TypeError(f"fractions must be a list, such as [0.9, 0.1], not {fractions!r}.")
    fractions = list(fractions)
    shares = exact_shares("fractions", fractions)
    if not math.isclose(total := math.fsum(fractions), 1, abs_tol=1e-6):
        raise ValueError(f"fractions must sum to 1, not {total:g}.")
    key = Cell(integer("seed", seed, None, None)).seed
    moving = [part for part, cell in ordering_cells(node, through_holds=False) if cell.counts]
    # Drawing on elements from elsewhere, as a blend does, would put each part's elements into the others too.
    counting = (part for part in walk(node, through_holds=False) if part.own_cell and part.own_cell.counts)
    moving += [part for part in counting if any(part.input_needed(at, 1) is None for at in range(len(part.inputs)))]
    if moving:
        raise ValueError(
            f"split needs the same order in every epoch, but {moving[0].name} before it changes, so the parts would "
            f"leak into each other. Split first, and then {moving[0].name}."
        )
    if refilled := next((part for part in walk(node) if part.order is Order.REFILLED), None):
        raise ValueError(
            f"split cannot follow {refilled.name}(replace=True), which could put one part's elements into another. "
            "Split first."
        )
    require_seeded(node, "split")
    bounds = itertools.pairwise([Fraction(0), *itertools.accumulate(shares)])
    return [checked(Part(node, index, *span, key if shuffle else None), "length") for index, span in enumerate(bounds)]
