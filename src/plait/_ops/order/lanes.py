"""Lanes: each pass of a windowed shuffle, cut into stretches that are read side by side.

`batch` chooses the positions, and says in its run which lanes are its own. The shuffle then keeps only their windows at
hand. docs/reference/formulas.md has the formula.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from plait._core.arguments import integer
from plait._core.chunk import Positions
from plait._core.node import INFINITE, Epochs, Node, Run, distinct, why_stream
from plait._core.ragged import runs_of
from plait._core.traits import Lanes

_ENDLESS = "lanes cuts each pass of a shuffle into stretches, so the shuffle must be finite. Put repeat after it."

Window = tuple[int, int]  # its epoch and its number


def as_lanes(node: Node, size: int, lanes: Any) -> int | None:
    """Checks `lanes` for a batch of this size over this node. One lane is the same as none."""
    if lanes is None:
        return None
    count, shuffle = integer("lanes", lanes, 1), node.lane_source()
    if size % count:
        raise ValueError(f"A batch takes as many rows from each lane, but lanes={count} does not divide {size}.")
    if not shuffle.windowed:
        raise ValueError(
            "lanes must follow a shuffle with a buffer_size, with only repeat and element-wise stages such as map "
            f"between, but here it follows {shuffle.called}. Write ds.shuffle(10_000, seed=0).batch(n, lanes={count})."
        )
    if not shuffle.indexed:
        raise ValueError(why_stream(shuffle, "lanes"))
    if shuffle.endless:
        raise ValueError(_ENDLESS)
    return count if count > 1 else None


def pass_length(node: Node) -> int:
    """The length of the shuffle that lanes over this node are cut from."""
    if (length := node.lane_source().length) == INFINITE:
        raise ValueError(_ENDLESS)
    return length


def dealt(rows: Positions, size: int, lanes: int, total: int, length: int) -> Positions:
    """Where these rows, numbered through all the batches, are among `total` positions in passes of `length`."""
    firsts = rows // size * size
    within = rows - firsts
    lane = within // (size // lanes)
    step = within - lane * (size // lanes)
    if (short := firsts > total - size).any():
        each, longer = divmod(total % size, lanes)
        counts = each + (np.arange(lanes) < longer)
        lane[short] = np.arange(lanes).repeat(counts)[within[short]]
        step[short] = within[short] - (np.cumsum(counts) - counts)[lane[short]]
    # Counted across the lanes, passes lie end to end, which deals out what each leaves over.
    turns = firsts + step * lanes + lane
    starts, stretch = turns // length * length, length // lanes
    along = (turns - starts) // lanes
    return np.asarray(np.where(along < stretch, starts + lane * stretch + along, turns))


class Need(NamedTuple):
    """What a shuffle must have at hand for a read, and for those after it.

    Attributes:
        windows: Those that each lane is in, and its next, in the order in which they will be finished.
        fresh: Those of them that a lane has only now come to.
        strays: The rows that are off the reader's lanes, such as what a pass leaves over, and some of a short batch.
    """

    windows: list[Window]
    fresh: list[Window]
    strays: Positions


class _Reading:
    """Where one run is in each of its lanes."""

    def __init__(self, lanes: Lanes, length: int, size: int) -> None:
        self._own, self._stretch, self._size = lanes.own, length // lanes.count, size
        self._at_hand: dict[int, list[Window]] = {}
        self._lone: tuple[int, int] | None = None
        self._windows: list[Window] = []

    def _is_aside(self, epochs: Epochs, positions: Positions) -> bool:
        """Whether this is a lone position, such as a stand-in for a failed element, and not one of a series."""
        before, self._lone = self._lone, (int(epochs[0]), int(positions[0])) if len(positions) == 1 else None
        return self._lone is not None and before != (self._lone[0], self._lone[1] - 1)

    def _reached(self, epochs: Epochs, positions: Positions) -> dict[int, list[Window]] | None:
        """The windows of these positions, for each lane. None if they do not go along the lanes."""
        pieces = positions // self._stretch + positions // self._size
        heads = np.flatnonzero(np.append(True, (pieces[1:] != pieces[:-1]) | (epochs[1:] != epochs[:-1])))
        their_epochs, _, which = distinct(epochs[heads], pieces[heads])
        samples = np.empty(len(their_epochs), np.int64)
        samples[which] = positions[heads]
        found: dict[int, list[Window]] = {}
        for epoch, position in zip(their_epochs.tolist(), samples.tolist(), strict=True):
            found.setdefault(position // self._stretch, []).append((epoch, position // self._size))
        ends = 2 * len(found) * len(set(their_epochs.tolist()))
        return found if len(samples) <= ends + len(positions) // math.isqrt(self._size) else None

    def _in_turn(self, windows: dict[int, list[Window]]) -> list[Window]:
        ends = [(epoch, at * self._size - lane * self._stretch, at) for lane in windows for epoch, at in windows[lane]]
        return list(dict.fromkeys((epoch, at) for epoch, _, at in sorted(ends)))

    def need(self, epochs: Epochs, positions: Positions) -> Need | None:
        own = (positions >= self._own.start * self._stretch) & (positions < self._own.stop * self._stretch)
        if self._is_aside(epochs, positions) or not own.any():
            return Need(self._windows, [], np.arange(len(own)))
        if (reached := self._reached(epochs[own], positions[own])) is None:
            return None
        fresh: dict[int, list[Window]] = {}
        for lane, windows in reached.items():
            epoch, last = windows[-1]
            if (last + 1) * self._size < (lane + 1) * self._stretch:
                windows.append((epoch, last + 1))
            if windows == (before := self._at_hand.get(lane, [])):
                continue
            known = set(before)
            fresh[lane] = [each for each in windows if each not in known]
            # A read that goes back a little, as for mixup's partners, lets go of nothing that lies ahead.
            self._at_hand[lane] = windows if fresh[lane] else before[before.index(windows[0]) :]
        if fresh:
            self._windows = self._in_turn(self._at_hand)
        return Need(self._windows, self._in_turn(fresh), np.flatnonzero(~own))


def need_of(shuffle: Node, size: int, run: Run, epochs: Epochs, positions: Positions) -> Need | None:
    """What a shuffle with windows of this size needs in the run's lanes, or None if the positions are scattered."""
    if run.lanes is None:
        return None
    key = shuffle, run.lanes
    reading: _Reading = run.memory.get(key) or run.memory.setdefault(key, _Reading(run.lanes, shuffle.length, size))
    return reading.need(epochs, positions)


def places_in(windows: list[Window], size: int, length: int) -> tuple[Epochs, Positions]:
    """Every place in one or more windows."""
    starts = np.array([at * size for _, at in windows], np.int64)
    counts = np.minimum(size, length - starts)
    return np.array([epoch for epoch, _ in windows], np.uint64).repeat(counts), runs_of(starts, counts)[0]
