"""`select`: the elements at positions that a list or another dataset gives."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._core.arguments import integer
from plait._core.bases import Elementwise, Reindex
from plait._core.chunk import Array, Chunk, Items, Positions, map_pieces
from plait._core.lazy import lazy
from plait._core.node import INFINITE, Epochs, Node, Run, checked, require_indexed
from plait._core.specs import is_scalar
from plait._core.state import digest
from plait._core.traits import Order, Values, Work
from plait._ops.transform.calls import convert_each

_ONE_INDEX = "Each element of select's dataset of indices must be one integer"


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

    def _places(self, piece: Chunk, _: Positions) -> Chunk:
        """Some of the indices, checked and counted from the source's start."""
        values = piece.values if isinstance(piece, Array | Items) else piece.rows()
        indices = np.asarray(values) if isinstance(values[0], int | np.integer | np.ndarray) else np.empty(())
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise TypeError(f"{_ONE_INDEX}, not {reprlib.repr(values[0])}.")
        _check_range(indices, self.source)
        return Array(_from_start(indices.astype(np.int64), self.source))

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        self.source.length  # noqa: B018 - what keeps the source from being counted is no element's fault

        def choose(places: Any, rows: slice) -> Chunk:
            return run.gather(self.source, epochs[rows], places.values)

        return map_pieces(convert_each(chunk, self._places, self.name, positions), choose)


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
        raise TypeError("The indices of select must be a flat list or array of integers, or a Dataset of them.")
    if array.size:
        integer("An index of select", array.max())
    return checked(Select(node, array.astype(np.int64)), "length")
