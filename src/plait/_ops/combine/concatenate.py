"""`concatenate`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from plait._core.arguments import integer
from plait._core.bases import with_input
from plait._core.chunk import Chunk, Positions, weave
from plait._core.cursor import START, Cursor, Mark, as_mark
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, Node, Run
from plait._core.stage import stage
from plait._core.traits import Order, Values, Work
from plait._ops.combine.taking_turns import by_owner, check_specs, common_spec


@stage
class Concatenate(Node):
    """Any number of inputs, so that joining datasets in a loop does not make a pipeline deep."""

    name = "concatenate"
    work, values, order, replay = Work.PLANS, Values.SOME, Order.FORWARD, ""

    parts: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.parts

    def _length(self) -> int:
        lengths = [node.length for node in self.parts]
        return INFINITE if INFINITE in lengths else UNKNOWN if UNKNOWN in lengths else sum(lengths)

    def _spec(self) -> Any:
        return common_spec(self.name, self.parts)

    def input_needed(self, index: int, count: int | None) -> int | None:
        return count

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

    def _shares(
        self, owners: Positions, epochs: Epochs, positions: Positions
    ) -> Iterator[tuple[Node, Epochs, Positions]]:
        for owner, rows in by_owner(owners):
            yield self.parts[owner], epochs[rows], positions[rows] - self._starts[owner]

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        owners = self._owners(positions)
        return weave([run.gather(*share) for share in self._shares(owners, epochs, positions)], owners)

    def expect(self, run: Run, epochs: Epochs, positions: Positions) -> None:
        for node, its_epochs, places in self._shares(self._owners(positions), epochs, positions):
            node.expect(run, its_epochs, places)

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
    return node.parts if isinstance(node, Concatenate) else (node,)


def concatenate(first: Node, second: Node) -> Node:
    heads = _parts(first)
    check_specs(Concatenate.name, [heads[0], second])
    return Concatenate((*heads, second))
