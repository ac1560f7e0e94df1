"""`mixup`: each element blended with another, or given a box of it."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.arguments import choice, real
from plait._core.chunk import Chunk, Positions, concat
from plait._core.cursor import Buffered, Cursor, Feed, as_mark
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import INFINITE, Epochs, Node, Run, checked, require_indexed, stages
from plait._core.seeds import Cell
from plait._core.traits import Fusion, Order, Values, Work
from plait._ops.combine.blend import DRAWS, Blended, Partners, blended_leaves, blended_spec, partners_for
from plait._ops.combine.cutmix import CutMix
from plait._ops.combine.twins import are_twins, warn_of_same_draws
from plait._ops.combine.zip import SideBySide
from plait._ops.order.follow import check_follower, follow

_ROLE = "mixup's other"
_ENDLESS = 'mixup with no other needs a finite dataset. Apply it before repeat(), or pass partner="adjacent".'
# Sets the tags of one gather apart from those of any other with which its rows may be joined.
_gathers = itertools.count()


class Mixup(Node):
    name, shown = "mixup", "alpha="
    work, values, order, replay, sequential = Work.PLANS, Values.COMPUTED, Order.SAME, "", False
    fusion = Fusion.JOINS

    first: Node
    other: Node | None
    alpha: float
    keys: tuple[Any, ...] | None
    probability: float
    cell: Cell
    cutmix: tuple[float, float] | None = dataclasses.field(default=None, kw_only=True)  # its alpha and probability
    adjacent: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.first,) if self.other is None else (self.first, self.other)

    def _length(self) -> int:
        if self.other is None and not self.adjacent and self.first.length == INFINITE:
            raise ValueError(_ENDLESS)
        return self.first.length

    def _spec(self) -> Any:
        if self._cutter is not None:
            self._cutter.sides(blended_leaves(self.first.spec, self.keys, lambda spec: spec))
        return blended_spec(self.first.spec, self.inputs[-1].spec, self.keys)

    def parameters(self) -> dict[str, Any]:
        cutting = dict(zip(("cutmix", "switch"), self.cutmix or (), strict=False))
        pairing = {"partner": "adjacent"} if self.adjacent else {}
        return {"alpha": self.alpha, "probability": self.probability, **cutting, **pairing}

    def input_needed(self, index: int, count: int | None) -> int | None:
        if self.adjacent:
            return count and count + count % 2
        return count if index == 0 and self.other is not None else None

    def lane_source(self) -> Node:
        return self.first.lane_source() if self.adjacent else self

    @lazy
    def _partner(self) -> Node:
        return self.first if self.other is None else follow(self.other, self.first, _ROLE)

    @lazy
    def _cutter(self) -> CutMix | None:
        return self.cutmix and CutMix(self.cutmix[0], self.lineage)

    def _draw(self, run: Run, epochs: Epochs, positions: Positions) -> NDArray[Any]:
        keys, draws = _native.draw_keys(run.key(self), epochs, positions), np.zeros(len(positions), DRAWS)
        draws["weight"] = _native.mixup_weights(keys, self.alpha, self.probability)
        draws["key"], draws["tag"] = keys, -1
        if self.cutmix:
            draws["cut"] = _native.cutmix_choices(keys, self.probability, self.cutmix[1])
        return draws

    def _blended(self, draws: NDArray[Any], first: Chunk, partners: Partners) -> Chunk:
        return Blended((self.keys, self._cutter), draws, first, partners)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        first = run.gather(self.first, epochs, positions)
        if self.adjacent:
            return self.pair(run, first, epochs, positions, self.first.limit)
        draws = self._draw(run, epochs, positions)
        needed, second = _needs_partner(draws), None
        if needed.any():
            epochs, places = epochs[needed], positions[needed]
            if self.other is None:
                places = _native.shuffle(_native.scramble(run.key(self)), self.length, epochs, places)
            second = run.gather(self._partner, epochs, places)
        return self._blended(draws, first, partners_for(needed, second))

    def pair(self, run: Run, first: Chunk, epochs: Epochs, positions: Positions, length: int) -> Chunk:
        """Blends each element with its neighbour in an input of this length, which is gathered if it is not here."""
        draws, places = self._draw(run, epochs, positions), positions ^ 1
        draws["weight"][places >= length], draws["cut"][places >= length] = 1, False
        firsts = np.flatnonzero(
            (positions[:-1] % 2 == 0) & (positions[1:] == places[:-1]) & (epochs[1:] == epochs[:-1])
        )
        draws["tag"][firsts] = (next(_gathers) % 2**31 << 32) + 2 * firsts
        draws["tag"][firsts + 1] = draws["tag"][firsts] + 1
        index, pool, needed = np.full(len(first), -1), first, _needs_partner(draws)
        index[firsts], index[firsts + 1] = firsts + 1, firsts
        if len(away := np.flatnonzero(needed & (index < 0))):
            index[away] = len(first) + np.arange(len(away))
            pool = concat([first, run.gather(self.first, epochs[away], places[away])])
        return self._blended(draws, first, Partners(pool, np.where(needed, index, -1)))

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        if self.adjacent:
            self.first.expect(run, epochs, positions, share)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        def combine(chunks: list[Chunk], position: int) -> Chunk:
            draws = self._draw(run, *_native.span(epoch, position, len(chunks[0])))
            index = np.where(_needs_partner(draws), np.arange(len(draws)), -1)
            return self._blended(draws, chunks[0], Partners(chunks[1], index))

        if self.adjacent:
            return _InPairs(self, run, epoch, Feed(run.open(self.first, epoch, as_mark(saved))))
        return SideBySide(run, (self.first, self._partner), epoch, saved, combine)


def _needs_partner(draws: NDArray[Any]) -> NDArray[np.bool_]:
    needed: NDArray[np.bool_] = (draws["weight"] != 1) | draws["cut"]
    return needed


class _InPairs(Buffered):
    """Reads a stream by whole pairs, so that each element is read beside its partner."""

    def __init__(self, node: Mixup, run: Run, epoch: int, feed: Feed) -> None:
        self._node, self._run, self._epoch, self._feed = node, run, epoch, feed
        self.inputs = (feed,)

    def _make(self, count: int) -> Chunk | None:
        feed, start = self._feed, self._feed.position
        count = feed.fill(count + count % 2)
        if not feed.ended:
            count -= count % 2
        if not count:
            feed.check()
            return None
        return self._node.pair(self._run, feed.pop(count), *_native.span(self._epoch, start, count), start + count)

    def _save(self) -> Any:
        return self._feed.mark()


def _probability(name: str, value: Any) -> float:
    if not 0 <= (share := real(name, value)) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {share}.")
    return share


def _as_cutmix(alpha: Any, switch: Any) -> tuple[float, float] | None:
    switch = _probability("switch", switch)
    if alpha is None:
        if switch != 0.5:
            raise ValueError("switch is the probability of CutMix, so it needs cutmix, such as cutmix=1.0.")
        return None
    if isinstance(alpha, bool) or not 0 < real("cutmix", alpha) < math.inf:
        raise ValueError(f"cutmix is CutMix's alpha, so it must be a number above 0, or None for none, not {alpha}.")
    return float(alpha), switch


def mixup(
    node: Node,
    other: Node | None,
    alpha: Any,
    keys: Any,
    probability: Any,
    seed: Any,
    cutmix: Any,
    switch: Any,
    partner: Any,
) -> Node:
    alpha, probability = real("alpha", alpha), _probability("probability", probability)
    if not 0 < alpha < math.inf:
        raise ValueError(f"alpha must be above 0, not {alpha}. To turn mixup off, pass probability=0.")
    if keys is not None:
        keys = structure.as_keys(keys)
        if not keys:
            raise ValueError("keys is empty, so mixup would blend nothing.")
    adjacent = choice("partner", partner, "random", "adjacent") == "adjacent"
    mixed = Mixup(
        node, other, alpha, keys, probability, Cell(seed), cutmix=_as_cutmix(cutmix, switch), adjacent=adjacent
    )
    if mixed.batched:
        raise ValueError("mixup draws one weight for each element, so it comes before batch: ds.mixup(other).batch(n).")
    if keys is None and (boxes := mixed.lineage.boxes):
        warn(
            f"mixup blends all floats, and so would average the boxes in {next(iter(boxes))[0]!r}, which then fit no "
            "object. Name what to blend in keys=[...]."
        )
    if adjacent:
        if other is not None:
            raise ValueError('partner="adjacent" pairs neighbours within one dataset, so it takes no other.')
        if not any(part.order is Order.RANDOM for part in stages(node)):
            warn(
                'mixup with partner="adjacent" follows no shuffle, so each element gets the same partner in every '
                "epoch, often of its own class. Shuffle first."
            )
    elif other is None:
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
