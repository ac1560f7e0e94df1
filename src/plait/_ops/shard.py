"""`shard`, and the checks that keep separate processes from disagreeing about an order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from plait._core import seeds
from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor, Through, as_mark
from plait._core.lazy import lazy
from plait._core.node import INFINITE, UNKNOWN, Epochs, Node, Run
from plait._core.pace import MOST_ROWS
from plait._core.seeds import Cell
from plait._core.stage import stage

# These draw what elements hold, and leave their order alone...
_DRAWS_VALUES = frozenset({"random", "random_map", "random_crop", "mixup"})
# ...unless one of these comes later, and decides the order by looking at them.
_LOOKS_AT_VALUES = frozenset(
    {"filter", "take_while", "unique", "flat_map", "interleave", "group_by_window", "bucket_by_sequence_length"}
)
_CHOOSES = frozenset({"choose_from_datasets", "sample_from_datasets"})


def ordering_cells(node: Node, *, through_holds: bool = True) -> Iterator[tuple[Node, Cell]]:
    """The stages, with their cells, that have a say in which element comes where."""
    stack = [(node, False)]
    while stack:
        node, looked_at = stack.pop()
        if (cell := node.own_cell) and (looked_at or node.name not in _DRAWS_VALUES):
            yield node, cell
        if through_holds or not node.holds_epoch:
            looked_at |= node.name in _LOOKS_AT_VALUES
            selector = getattr(node, "selector", None) if node.name in _CHOOSES else None
            stack += [(part, looked_at or part is selector) for part in node.inputs]


def require_seeded(node: Node, what: str) -> None:
    """Raises ValueError if the order rests on an omitted seed, which each process would draw for itself."""
    for part, cell in ordering_cells(node):
        # A stage that opens inner datasets checks each as it does so.
        if cell.drawn and not getattr(cell, "inner_only", False):
            name = "list_files" if part.inputs and part.inputs[0].name == "list_files" else part.name
            raise ValueError(
                f"{what} needs the same order in every process, but {name} before it has no explicit seed, so each "
                f"would draw its own. Pass seed= to {name}, the same everywhere."
            )


def _refuse_periodic(node: Node) -> None:
    stack = [node]
    while stack:
        node = stack.pop()
        if node.name == "mix":
            raise ValueError(
                "shard cannot follow an unshuffled mix: its pattern is periodic, so a shard could get a single "
                "source. Use batch and then distribute, or shard each input before mixing."
            )
        settings = node.parameters() if node.name in ("shuffle", "split") else {}
        if not (node.name == "sample" or settings.get("shuffle") or settings.get("buffer_size", 1) != 1):
            stack += node.inputs


@stage
class Shard(Reindex):
    name = "shard"

    count: int
    index: int

    def _length(self) -> int:
        length = self.input.length
        return length if length in (INFINITE, UNKNOWN) else (length - self.index + self.count - 1) // self.count

    def parameters(self) -> dict[str, Any]:
        return {"num_shards": self.count, "index": self.index}

    @lazy
    def salt(self) -> int:
        return seeds.salt(self.name, [self.input.salt, self.index])

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        return epochs, positions * self.count + self.index

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _ShardCursor(self, run, run.open(self.input, epoch, as_mark(saved)))


class _ShardCursor(Through):
    def __init__(self, node: Shard, run: Run, source: Cursor) -> None:
        super().__init__(source)
        self._node, self._run = node, run

    def _read(self, count: int) -> Chunk | None:
        step = self._node.count
        while True:
            self._run.check()
            first = (self._node.index - self.source.position) % step
            chunk = self.source.read(min(first + (count - 1) * step + 1, max(count, MOST_ROWS)))
            if chunk is None or step == 1:
                return chunk
            if first < len(chunk):
                return chunk.take(np.arange(first, len(chunk), step, dtype=np.int64))


def shard(node: Node, num_shards: Any, index: Any) -> Node:
    count = integer("num_shards", num_shards, 1)
    index = integer("index", index, 0, count - 1)
    require_seeded(node, "shard")
    _refuse_periodic(node)
    return Shard(node, count, index)
