"""`take` and `skip`."""

from __future__ import annotations

from typing import Any

from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor, Mark, Stride, Through, as_mark
from plait._core.errors import warn
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, Node, Run, require_within, walk
from plait._core.traits import Order


class _Slice(Reindex):
    shown, order, forwards = "count", Order.FORWARD, True

    count: int

    def parameters(self) -> dict[str, Any]:
        return {"count": self.count}


class Take(_Slice):
    name = "take"

    def _length(self) -> int:
        length = self.input.length if self.count else 0
        return UNKNOWN if length == UNKNOWN else self.count if length == INFINITE else min(length, self.count)

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        return epochs, positions

    def input_needed(self, index: int, count: int | None) -> int | None:
        return self.count if count is None else count

    def ends_short(self) -> bool:
        return self.input.ends_short() and not 0 <= self.count < self.input.length

    def seek(self, position: int) -> Any:
        return Mark(0, position)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _TakeCursor(run.open(self.input, epoch, as_mark(saved)), self.count)


class _TakeCursor(Through):
    def __init__(self, source: Cursor, count: int) -> None:
        super().__init__(source)
        self._count = count

    def _read(self, count: int) -> Chunk | None:
        count = min(count, self._count - self.position)
        return self.source.read(count) if count > 0 else None


class Skip(_Slice):
    name = "skip"

    def _length(self) -> int:
        length = self.input.length
        return length if length in (INFINITE, UNKNOWN) else max(length - self.count, 0)

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        require_within(self, int(positions.max()) + self.count)
        return epochs, positions + self.count

    def input_needed(self, index: int, count: int | None) -> int | None:
        return None if count is None else count + self.count

    def seek(self, position: int) -> Any:
        return Mark(0, min(self.count + position, MAX_LENGTH))

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        mark = self.seek(0) if saved is None and self.indexed else as_mark(saved)
        return _SkipCursor(self, run, run.open(self.input, epoch, mark))


class _SkipCursor(Through):
    def __init__(self, node: Skip, run: Run, source: Cursor) -> None:
        super().__init__(source)
        self._count, self._run, self._stride = node.count, run, Stride(node.pacing.least)

    def _read(self, count: int) -> Chunk | None:
        while (left := self._count - self.source.position) > 0:
            self._run.check()
            if self._stride.read(self.source, left) is None:
                return None
        return self.source.read(count)


def take(node: Node, count: Any) -> Node:
    count = integer("count", count, -1)
    return node if count == -1 else Take(node, count)


def skip(node: Node, count: Any) -> Node:
    count = integer("count", count, -1)
    shuffles = (part for part in walk(node, through_holds=False) if part.order is Order.RANDOM)
    if count > 0 and any(part.own_cell and part.own_cell.counts for part in shuffles):
        warn(
            "skip after a shuffle that is new each epoch passes over different elements each time, so a training "
            "set made this way leaks into the validation set. Use split."
        )
    return Take(node, 0) if count == -1 else Skip(node, count)
