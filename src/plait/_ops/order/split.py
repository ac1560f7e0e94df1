"""`split`: disjoint parts that are the same in every epoch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Positions
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, checked, require_indexed, walk
from plait._core.seeds import Cell
from plait._core.traits import Order
from plait._ops.order.checks import finite_length, ordering_cells, require_seeded
from plait._ops.order.weights import exact_shares, nearest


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
