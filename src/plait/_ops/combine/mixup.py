"""`mixup`: each element blended with one from another dataset."""

from __future__ import annotations

import math
from typing import Any

from plait import _native
from plait._core import structure
from plait._core.arguments import real
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import INFINITE, Epochs, Node, Run, checked, require_indexed
from plait._core.seeds import Cell
from plait._core.traits import Order, Values, Work
from plait._ops.combine.blend import Blended, blended_spec
from plait._ops.combine.twins import are_twins, warn_of_same_draws
from plait._ops.combine.zip import SideBySide
from plait._ops.order.repeat import check_follower, follow

_ROLE = "mixup's other"
_ENDLESS = "mixup with no other needs a finite dataset. Apply it before repeat()."


class Mixup(Node):
    name, shown = "mixup", "alpha="
    work, values, order, replay, sequential = Work.PLANS, Values.COMPUTED, Order.SAME, "", False

    first: Node
    other: Node | None
    alpha: float
    keys: tuple[Any, ...] | None
    probability: float
    cell: Cell

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.first,) if self.other is None else (self.first, self.other)

    def _length(self) -> int:
        if self.other is None and self.first.length == INFINITE:
            raise ValueError(_ENDLESS)
        return self.first.length

    def _spec(self) -> Any:
        return blended_spec(self.first.spec, self.inputs[-1].spec, self.keys)

    def parameters(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "probability": self.probability}

    def input_needed(self, index: int, count: int | None) -> int | None:
        return count if index == 0 and self.other is not None else None

    @lazy
    def _partner(self) -> Node:
        return self.first if self.other is None else follow(self.other, self.first, _ROLE)

    def _blend(self, run: Run, first: Chunk, second: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        keys = _native.draw_keys(run.key(self), epochs, positions)
        return Blended(self.keys, _native.mixup_weights(keys, self.alpha, self.probability), first, second)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        partners = positions
        if self.other is None:
            partners = _native.shuffle(_native.scramble(run.key(self)), self.length, epochs, positions)
        first, second = run.gather(self.first, epochs, positions), run.gather(self._partner, epochs, partners)
        return self._blend(run, first, second, epochs, positions)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        def combine(chunks: list[Chunk], position: int) -> Chunk:
            return self._blend(run, chunks[0], chunks[1], *_native.span(epoch, position, len(chunks[0])))

        return SideBySide(run, (self.first, self._partner), epoch, saved, combine)


def mixup(node: Node, other: Node | None, alpha: Any, keys: Any, probability: Any, seed: Any) -> Node:
    alpha, probability = real("alpha", alpha), real("probability", probability)
    if not 0 < alpha < math.inf:
        raise ValueError(f"alpha must be above 0, not {alpha}. To turn mixup off, pass probability=0.")
    if not 0 <= probability <= 1:
        raise ValueError(f"probability must be from 0 to 1, not {probability}.")
    if keys is not None:
        keys = structure.as_keys(keys)
        if not keys:
            raise ValueError("keys is empty, so mixup would blend nothing.")
    mixed = Mixup(node, other, alpha, keys, probability, Cell(seed))
    if mixed.batched:
        raise ValueError("mixup draws one weight for each element, so it comes before batch: ds.mixup(other).batch(n).")
    if other is None:
        require_indexed(node, "mixup with no other")
    else:
        check_follower(other, node, _ROLE)
        if are_twins(node, other):
            warn(
                "mixup's other gives the same elements in the same order, so each is blended with itself. Omit "
                "it, or shuffle it with another seed."
            )
        else:
            warn_of_same_draws(mixed)
    return checked(mixed, "length", "spec")
