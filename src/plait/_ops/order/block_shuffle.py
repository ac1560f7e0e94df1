"""`shuffle(blocks=True)`: the files' own blocks in a random order, and their elements shuffled within windows."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np

from plait import _native
from plait._core.bases import Reindex
from plait._core.chunk import Chunk, Positions
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.ragged import splits_of
from plait._core.seeds import EPOCHS, Cell
from plait._core.state import digest
from plait._core.system.threads import thread_count
from plait._core.traits import Order, Values
from plait._ops.order.lanes import need_of

# Beyond the next window, as many blocks are decoded ahead as there are threads, up to this.
_MOST_AHEAD = 8


class _Line(NamedTuple):
    """One epoch's blocks, end to end: their numbers, their bounds, and what takes a place there to the input's."""

    blocks: Positions
    bounds: Positions
    shifts: Positions


class BlockShuffle(Reindex):
    name, shown = "shuffle", "buffer_size= blocks="
    values, order, blocks, windowed = Values.ALL, Order.RANDOM, True, True

    buffer_size: int
    cell: Cell

    @lazy
    def source(self) -> Node:
        return cast(Node, self.input.block_source())

    @lazy
    def _lengths(self) -> Positions:
        return self.source.block_lengths()

    @lazy
    def _singles(self) -> bool:
        """Whether each block is one element, so that no table of blocks is needed."""
        return len(self._lengths) == self.length

    def parameters(self) -> dict[str, Any]:
        lengths = "all 1" if self._singles else digest(self._lengths)
        once = {} if self.cell.counts else {"reshuffle_each_iteration": False}
        return {"buffer_size": self.buffer_size, "checksum of blocks": lengths, **once}

    def _permuted(self, run: Run, epochs: Epochs, places: Positions) -> Positions:
        return _native.shuffle(_native.scramble(run.seeds[self.cell] ^ 1), len(self._lengths), epochs, places)

    def _line(self, run: Run, epoch: int) -> _Line:
        known: dict[int, _Line] = run.memory.setdefault(self, {})
        if (line := known.get(epoch)) is None:
            blocks = self._permuted(run, *_native.span(epoch, 0, len(self._lengths)))
            bounds = splits_of(self._lengths[blocks])
            line = _Line(blocks, bounds, splits_of(self._lengths)[blocks] - bounds[:-1])
            run.memory[self] = {**dict([*known.items()][-2:]), epoch: line}
        return line

    def _keys(self, epochs: Epochs) -> Epochs:
        return epochs if self.cell.counts else np.zeros_like(epochs)

    def _by_epoch(self, epochs: Epochs) -> list[tuple[int, Any]]:
        keys = self._keys(epochs)
        if keys[0] == keys[-1] and (keys == keys[0]).all():
            return [(int(keys[0]), slice(None))]
        return [(key, np.flatnonzero(keys == key)) for key in dict.fromkeys(keys.tolist())]

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        window = min(self.buffer_size, self.length)
        places = _native.shuffle_windows(run.seeds[self.cell], self.length, window, self._keys(epochs), positions)
        if self._singles:
            return epochs, self._permuted(run, self._keys(epochs), places)
        for epoch, rows in self._by_epoch(epochs):
            line, own = self._line(run, epoch), places[rows]
            # Only a few blocks are in these windows.
            first, last = np.searchsorted(line.bounds, [own.min(), own.max()], "right").tolist()
            places[rows] = (
                own + line.shifts[first - 1 : last][_native.find_parts(line.bounds[first - 1 : last + 1], own)]
            )
        return epochs, places

    def _wanted(self, run: Run, epochs: Epochs, positions: Positions) -> list[Positions]:
        """The blocks of the positions' windows, and then those that come next. Nothing if they are scattered."""
        size, wanted = self.buffer_size, []
        for epoch, rows in self._by_epoch(epochs):
            own, line = positions[rows], self._line(run, epoch)
            start, stop = int(own.min()) // size * size, min((int(own.max()) // size + 1) * size, self.length)
            if stop - start > 2 * size and not (own[1:] > own[:-1]).all():
                return []
            first, last = np.searchsorted(line.bounds, [start, stop - 1], "right").tolist()
            wanted.append(line.blocks[first - 1 : last])
        coming = int(np.searchsorted(line.bounds, min(stop + size, self.length) - 1, "right"))
        count = max(coming - last, min(thread_count(), _MOST_AHEAD))
        wanted.append(line.blocks[last : last + count])
        if (left := count - len(wanted[-1])) and len(positions) > 1:
            wanted.append(self._line(run, (epoch + self.cell.counts) % EPOCHS).blocks[:left])
        return wanted

    def _wanted_in_lanes(self, run: Run, epochs: Epochs, positions: Positions) -> list[Positions]:
        """The same for a run with lanes. It decodes nothing beyond their ends."""
        size, wanted = self.buffer_size, list[Positions]()
        if (need := need_of(self, size, run, epochs, positions)) is None:
            return wanted
        if len(need.strays):
            places = self.locate(run, epochs[need.strays], positions[need.strays])[1]
            wanted.append(np.unique(_native.find_parts(splits_of(self._lengths), places)))
        for epoch, at in need.windows:
            line = self._line(run, epoch * self.cell.counts)
            first, last = line.bounds.searchsorted([at * size, min((at + 1) * size, self.length) - 1], "right").tolist()
            wanted.append(line.blocks[first - 1 : last])
        return wanted

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        choose = self._wanted if run.lanes is None else self._wanted_in_lanes
        if not self._singles and (wanted := choose(run, epochs, positions)):
            self.source.hold_blocks(run, np.concatenate(wanted))
        return super().gather(run, epochs, positions)

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        """It reads ahead by itself."""


def block_shuffle(node: Node, buffer_size: int | None, cell: Cell) -> Node:
    if buffer_size is None:
        raise ValueError("blocks=True shuffles within windows, so it needs a buffer_size of a few blocks or more.")
    if node.block_source() is None:
        raise ValueError(
            "blocks=True needs a ParquetDataset or an ArrayRecordDataset, with only element-wise stages such as map "
            "and decode after it. Omit blocks: with a buffer_size, other sources are read in runs anyway."
        )
    return BlockShuffle(node, buffer_size, cell)
