"""`combinations`: every pair of two different elements of one input."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._core.bases import Unary
from plait._core.chunk import Chunk, Positions, columns_of
from plait._core.node import Epochs, Node, Run, checked, require_indexed
from plait._core.traits import Order, Values, Work
from plait._ops.combine.product import gather_once
from plait._ops.order.checks import finite_length


def _triangle(sides: Positions) -> Positions:
    """The sum of the numbers up to each. Twice that needs all 64 bits."""
    unsigned = sides.astype(np.uint64)
    return (unsigned * (unsigned + np.uint64(1)) >> np.uint64(1)).astype(np.int64)


class Combinations(Unary):
    name = "combinations"
    work, values, order = Work.PLANS, Values.COMPUTED, Order.POSITIONS

    def _length(self) -> int:
        size = finite_length(self.input, self.name)
        return size * (size - 1) // 2

    def _spec(self) -> Any:
        return self.input.spec, self.input.spec

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        # Counted from the end, row `r` has `r + 1` pairs. This root is its number or the next, with about 0.5 to spare.
        back = self.length - 1 - positions
        rows = np.sqrt(2.0 * back).astype(np.int64)
        rows -= _triangle(rows) > back
        last = self.input.length - 1
        places = last - 1 - rows, last - (back - _triangle(rows))
        return columns_of(tuple(gather_once(run, self.input, epochs, at) for at in places), len(positions))


def combinations(node: Node) -> Node:
    require_indexed(node, "combinations")
    return checked(Combinations(node), "length")
