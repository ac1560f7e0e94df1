"""`concatenate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._core.arguments import integer
from plait._core.bases import with_input
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import START, Cursor, Mark, as_mark
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, Node, Run
from plait._core.traits import Order, Work
from plait._ops.combine.taking_turns import Routing, check_specs


class Concatenate(Routing):
    """Any number of inputs, so that joining datasets in a loop does not make a pipeline deep."""

    name, order = "concatenate", Order.FORWARD

    def _length(self) -> int:
        lengths = [node.length for node in self.parts]
        return INFINITE if INFINITE in lengths else UNKNOWN if UNKNOWN in lengths else sum(lengths)

    @lazy
    def _starts(self) -> Positions:
        """Where each input starts, of those that are ever reached."""
        starts = [0]
        for node in self.parts[:-1]:
            if node.length == INFINITE or starts[-1] + node.length > MAX_LENGTH:
                break
            starts.append(starts[-1] + node.length)
        return np.array(starts, np.int64)

    def _owners(self, positions: Positions) -> Positions:
        return np.searchsorted(self._starts, positions, "right") - 1

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Positions, Positions]:
        owners = self._owners(positions)
        return owners, positions - self._starts[owners]

    def seek(self, position: int) -> Any:
        owner = int(self._owners(np.array([position]))[0])
        return [owner, Mark(0, position - int(self._starts[owner]))]

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        owner, mark = saved or (0, None)
        return _ConcatenateCursor(self, run, epoch, integer("input", owner, 0, len(self.parts) - 1), as_mark(mark))


class _ConcatenateCursor(Cursor):
    def __init__(self, node: Concatenate, run: Run, epoch: int, owner: int, mark: Mark) -> None:
        self._parts, self._run, self._epoch, self._owner = node.parts, run, epoch, owner
        self.inputs = (run.open(self._parts[owner], epoch, mark),)

    def _read(self, count: int) -> Chunk | None:
        while (chunk := self.inputs[0].read(count)) is None and self._owner + 1 < len(self._parts):
            self.inputs[0].close()
            self.inputs = (self._run.open(self._parts[self._owner + 1], self._epoch, START),)
            self._owner += 1
        return chunk

    def _save(self) -> Any:
        return [self._owner, self.inputs[0].mark()]


def _parts(node: Node) -> tuple[Node, ...]:
    # A prefetch moves to each part, so that whether it is there changes neither a state nor a salt.
    if node.work is Work.AHEAD and len(parts := _parts(node.inputs[0])) > 1:
        return tuple(part if part.work is Work.AHEAD else with_input(node, part) for part in parts)
    return node.sources if isinstance(node, Concatenate) else (node,)


def concatenate(first: Node, second: Node) -> Node:
    heads = _parts(first)
    check_specs(Concatenate.name, [heads[0], second])
    return Concatenate((*heads, second))
