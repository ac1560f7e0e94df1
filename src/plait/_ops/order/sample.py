"""`sample`: weighted draws with replacement."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Positions
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, checked, require_indexed
from plait._core.seeds import Cell
from plait._core.state import digest
from plait._core.traits import Order
from plait._ops.order.checks import finite_length, warn_if_reshuffled
from plait._ops.order.weights import as_weights
from plait._ops.sources.numbers import uniforms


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
