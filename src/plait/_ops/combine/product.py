"""`product`: every combination of the inputs' elements."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import choice
from plait._core.chunk import Chunk, Finish, Lazy, Positions, pieces
from plait._core.cursor import Cursor, Mark, as_mark
from plait._core.errors import warn
from plait._core.fused.program import Program
from plait._core.node import INFINITE, UNKNOWN, Epochs, Node, Run, checked, distinct, drawing_stages, require_indexed
from plait._core.traits import Order
from plait._ops.combine.twins import are_twins
from plait._ops.combine.zip import Combining


class Product(Combining):
    name, shown, order = "product", "order=walk", Order.POSITIONS

    walk: str

    def _length(self) -> int:
        lengths = [node.length for node in self.inputs]
        # Row by row, the first input is gone through only once, so it alone may be endless.
        first_finite = 1 if self.walk == "rows" else 0
        if INFINITE in lengths[first_finite:]:
            raise ValueError(
                f"Input {lengths.index(INFINITE, first_finite)} of the product is endless, so it would never get "
                "through it."
            )
        for decisive in 0, INFINITE, UNKNOWN:
            if decisive in lengths:
                return decisive
        return math.prod(lengths)

    def parameters(self) -> dict[str, Any]:
        return {"order": self.walk}

    def _locate(self, positions: Positions) -> list[Positions]:
        """Each input's positions, peeled off from the last input to the first."""
        places = []
        for count in range(len(self.inputs) - 1, 0, -1):
            n = self.inputs[count].length
            if self.walk == "rows":
                positions, last = _native.divide(positions, n)
            else:
                m = math.prod(node.length for node in self.inputs[:count])
                # Each is below 2**63, but their sum may not be.
                last = (positions % n).astype(np.uint64) + (positions // math.lcm(m, n)).astype(np.uint64)
                positions, last = positions % m, (last % np.uint64(n)).astype(np.int64)
            places.append(last)
        return [positions, *reversed(places)]

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        places = zip(self.inputs, self._locate(positions), strict=True)
        return self.assemble([gather_once(run, node, epochs, at) for node, at in places])

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        self.length  # noqa: B018 - raises for an endless input
        return _RowsCursor(self, run, epoch, saved)


def gather_once(run: Run, node: Node, epochs: Epochs, positions: Positions) -> Chunk:
    """Gathers a repeated element once, where making it costs more than copying it."""
    if not node.cheap:
        distinct_epochs, places, which = distinct(epochs, positions)
        if len(places) < len(positions):
            return Repeated(run.gather(node, distinct_epochs, places), which)
    return run.gather(node, epochs, positions)


class _RowsCursor(Cursor):
    """An odometer over streams: the last input is read in chunks, and each is reopened when it runs out."""

    def __init__(self, node: Product, run: Run, epoch: int, saved: Any) -> None:
        self._node, self._run, self._epoch = node, run, epoch
        marks = zip(node.inputs, saved or [None] * len(node.inputs), strict=True)
        self.inputs = tuple(run.open(part, epoch, as_mark(mark)) for part, mark in marks)
        # The current element of each input but the last, with the mark from before it.
        self._current: list[tuple[Mark, Chunk]] = []

    def _read(self, count: int) -> Chunk | None:
        while True:
            self._run.check()
            level = len(self._current)
            cursor, last = self.inputs[level], level == len(self.inputs) - 1
            mark = cursor.mark()
            chunk = cursor.read(count if last else 1)
            if chunk is not None and last:
                same = np.zeros(len(chunk), np.int64)
                return self._node.assemble([*(held.take(same) for _, held in self._current), chunk])
            if chunk is not None:
                self._current.append((mark, next(pieces(chunk))))
            elif not level or not cursor.position:
                return None
            else:
                cursor.close()
                self.inputs = (
                    *self.inputs[:level],
                    self._run.open(self._node.inputs[level], self._epoch),
                    *self.inputs[level + 1 :],
                )
                self._current.pop()

    def _save(self) -> Any:
        return [*(mark for mark, _ in self._current), *(cursor.mark() for cursor in self.inputs[len(self._current) :])]


class Repeated(Lazy):
    """Rows of a chunk that is forced first, so that a row which repeats is made once."""

    __slots__ = ("distinct", "which")

    def __init__(self, distinct: Chunk, which: Positions) -> None:
        self.distinct, self.which = distinct, which

    def __len__(self) -> int:
        return len(self.which)

    @property
    def light(self) -> bool:
        return False

    @property
    def nbytes(self) -> int:
        return self.distinct.nbytes * len(self) // len(self.distinct)

    def take(self, rows: Positions) -> Chunk:
        used, which = np.unique(self.which[rows], return_inverse=True)
        return Repeated(self.distinct.take(used), which.astype(np.int64))

    def trace(self) -> Chunk | None:
        trace = self.distinct.trace()
        return None if trace is None else trace.take(self.which)

    def request(self, program: Program) -> Finish:
        finish = self.distinct.request(program.shared.program(len(self.distinct)))
        return lambda: finish().take(self.which)


def product(tree: Any, order: Any) -> Node:
    node = Product(tree, choice("order", order, "rows", "balanced"))
    if order == "balanced":
        require_indexed(node, 'product(order="balanced")')
        if any(are_twins(*pair) and any(drawing_stages(pair[0])) for pair in itertools.combinations(node.inputs, 2)):
            warn(
                'Two inputs of product(order="balanced") have the same elements in the same order, so its first round '
                "pairs each with itself. Shuffle each input with a seed of its own."
            )
    return checked(node, "length")
