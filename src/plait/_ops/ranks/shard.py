"""`shard`."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor, Stride, Through, as_mark
from plait._core.node import INFINITE, UNKNOWN, Epochs, Node, Run, require_within
from plait._core.traits import Order
from plait._ops.order.checks import require_seeded


def _refuse_periodic(node: Node) -> None:
    stack = [node]
    while stack:
        node = stack.pop()
        if node.order is Order.PERIODIC:
            raise ValueError(
                f"shard cannot follow an unshuffled {node.name}: its pattern is periodic, so a shard could get a "
                "single source. Use batch and then distribute, or shard each input before mixing."
            )
        if node.order is not Order.RANDOM:
            stack += node.inputs


class Shard(Reindex):
    name, shown, divides = "shard", "count index=", True
    forwards = True

    count: int
    index: int

    def _length(self) -> int:
        length = self.input.length
        return length if length in (INFINITE, UNKNOWN) else (length - self.index + self.count - 1) // self.count

    def parameters(self) -> dict[str, Any]:
        return {"num_shards": self.count, "index": self.index}

    def salted(self, salts: list[int]) -> int:
        return super().salted([*salts, self.index])

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        require_within(self, int(positions.max()) * self.count + self.index)
        return epochs, positions * self.count + self.index

    def input_needed(self, index: int, count: int | None) -> int | None:
        return count and count * self.count

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _ShardCursor(self, run, run.open(self.input, epoch, as_mark(saved)))


class _ShardCursor(Through):
    def __init__(self, node: Shard, run: Run, source: Cursor) -> None:
        super().__init__(source)
        self._node, self._run, self._stride = node, run, Stride(node.pacing.least)

    def _read(self, count: int) -> Chunk | None:
        step = self._node.count
        while True:
            self._run.check()
            first = (self._node.index - self.source.position) % step
            chunk = self._stride.read(self.source, first + (count - 1) * step + 1)
            if chunk is None or step == 1:
                return chunk
            if first < len(chunk):
                return chunk.take(np.arange(first, len(chunk), step, dtype=np.int64)).compacted()


def shard(node: Node, num_shards: Any, index: Any) -> Node:
    count = integer("num_shards", num_shards, 1)
    index = integer("index", index, 0, count - 1)
    require_seeded(node, "shard")
    _refuse_periodic(node)
    return Shard(node, count, index)
