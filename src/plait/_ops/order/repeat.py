"""`repeat`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import START, Cursor, Mark, as_mark
from plait._core.faults import outside
from plait._core.lazy import lazy
from plait._core.node import INFINITE, UNKNOWN, Epochs, GatherEach, Node, Run, distinct
from plait._core.seeds import EPOCHS, first_pass
from plait._core.traits import Epoch, Order, Values


class Passes(Reindex):
    """A stage that goes through its input again and again."""

    def start(self, epoch: int) -> tuple[int, int]:
        """The input's epoch and position at which one of its own epochs begins."""
        raise NotImplementedError

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        if (epoch := _native.sole_value(epochs)) is not None:
            return _native.cycle(*self.start(epoch), positions, self.input.limit)
        found, which = np.unique(epochs, return_inverse=True)
        return _native.cycle_each(_starts((self, epoch) for epoch in found.tolist()), which, positions)

    def likeness(self) -> Any:
        return self.like_input()

    def together(self, run: Run, nodes: Sequence[Any]) -> GatherEach:
        inner = self.inputs_together(run, nodes)
        starts = functools.lru_cache(1)(lambda epoch: _starts((node, epoch) for node in nodes))

        def gather(run: Run, owners: Positions, epochs: Epochs, positions: Positions) -> Chunk:
            if (epoch := _native.sole_value(epochs)) is not None:
                return inner(run, owners, *_native.cycle_each(starts(epoch), owners, positions))
            pair_epochs, pair_owners, which = distinct(epochs, owners)
            pairs = zip(map(nodes.__getitem__, pair_owners.tolist()), pair_epochs.tolist(), strict=True)
            return inner(run, owners, *_native.cycle_each(_starts(pairs), which, positions))

        return gather


def _starts(pairs: Iterable[tuple[Passes, int]]) -> Epochs:
    return np.array([(*node.start(epoch), node.input.limit) for node, epoch in pairs], np.uint64)


class Repeat(Passes):
    """`count` passes over the input, or with None no end of them.

    Args:
        if_empty: The error for an empty input, where that must not just end the dataset.
    """

    name, shown = "repeat", "count"
    values, order, epochs, forwards = Values.ALL, Order.FORWARD, Epoch.SEVERAL, True

    count: int | None
    if_empty: str | None = None

    def _length(self) -> int:
        length = self.input.length if self.count != 0 else 0
        if length == 0 and self.if_empty:
            raise ValueError(self.if_empty)
        if length == 0 or self.count is None:
            return length and INFINITE
        return length if length in (INFINITE, UNKNOWN) else length * self.count

    def parameters(self) -> dict[str, Any]:
        return {"count": self.count}

    @lazy
    def endless(self) -> bool | None:
        return self.length == INFINITE if self.free_length else self.count is None or self.input.endless

    def input_needed(self, index: int, count: int | None) -> int | None:
        return count

    def cycled(self) -> Node | None:
        return self.input if self.count is None else None

    def lane_source(self) -> Node:
        return self.input.lane_source()

    def first_epoch(self, epoch: int) -> int:
        return first_pass(epoch) if self.count is None else epoch * self.count % EPOCHS

    def start(self, epoch: int) -> tuple[int, int]:
        return self.first_epoch(epoch), 0

    def seek(self, position: int) -> Any:
        passes, place = divmod(position, self.input.limit or 1)
        return [passes, Mark(0, place)]

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        passes, mark = saved or (0, None)
        return _RepeatCursor(self, run, self.first_epoch(epoch), integer("passes", passes, 0), as_mark(mark))


class _RepeatCursor(Cursor):
    def __init__(self, node: Repeat, run: Run, first: int, passes: int, mark: Mark) -> None:
        self._node, self._run, self._first, self._passes = node, run, first, passes
        self._open(mark)

    def _open(self, mark: Mark) -> None:
        more = self._node.count is None or self._passes < self._node.count
        self.inputs = (self._run.open(self._node.input, (self._first + self._passes) % EPOCHS, mark),) if more else ()

    def _read(self, count: int) -> Chunk | None:
        while self.inputs:
            self._run.check()
            source = self.inputs[0]
            chunk = source.read(count)
            if chunk is not None:
                return chunk
            if not source.position and self._node.count is None:
                # An empty pass ends an endless repetition, which would otherwise spin for ever.
                if self._node.if_empty:
                    raise outside(ValueError(self._node.if_empty))
                return None
            source.close()
            self._passes += 1
            self._open(START)
        return None

    def _save(self) -> Any:
        return [self._passes, self.inputs[0].mark() if self.inputs else START]


def repeat(node: Node, count: Any) -> Node:
    count = None if count is None else integer("count", count, -1)
    return Repeat(node, None if count == -1 else count)
