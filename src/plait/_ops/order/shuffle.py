"""`shuffle`: a permutation of positions where there are positions, and tf.data's buffer on a stream."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, GatherEach, Node, Run, stages, why_stream
from plait._core.seeds import Cell
from plait._core.traits import Epoch, Order, Values, Work
from plait._ops.order.block_shuffle import block_shuffle
from plait._ops.order.lanes import need_of, places_in
from plait._ops.order.shuffle_buffer import open_buffer
from plait._storage.remote_costs import LARGEST_WINDOW

# The most positions that are announced to the input at once, unless it is in a store.
_MOST_EXPECTED = 1 << 20
_ENDLESS = "An endless dataset cannot be shuffled whole. Shuffle before repeat, or pass a buffer_size."


class Shuffle(Reindex):
    name, shown = "shuffle", "buffer_size="
    values = Values.ALL

    buffer_size: int | None
    cell: Cell

    def _length(self) -> int:
        if self.buffer_size is None and self.input.length == INFINITE:
            raise ValueError(_ENDLESS)
        return self.input.length

    def parameters(self) -> dict[str, Any]:
        return {"buffer_size": self.buffer_size, **({} if self.cell.counts else {"reshuffle_each_iteration": False})}

    @lazy
    def order(self) -> Order:
        return Order.POSITIONS if self.buffer_size == 1 else Order.RANDOM

    @lazy
    def replay(self) -> str:
        return Node.replay if self.buffer_size is None and not self.indexed else ""

    @lazy
    def resume_note(self) -> str:
        if self.indexed or self.buffer_size is None:
            return ""
        count = round(self.buffer_size * (math.log(self.buffer_size) + np.euler_gamma) + 0.5)
        return f"To refill its buffer, shuffle first reads about {count:,} of its inputs again, whatever the step."

    def input_needed(self, index: int, count: int | None) -> int | None:
        if count is None or self.buffer_size is None:
            return None
        if not self.indexed:
            return count + self.buffer_size - 1
        return count + -count % self.buffer_size if self.length == INFINITE else None

    @property
    def window(self) -> int | None:
        """The size of the windows, or None if the shuffle is of the whole."""
        return self.buffer_size if self.buffer_size is not None and self.buffer_size < self.limit else None

    @lazy
    def windowed(self) -> bool:
        return self.buffer_size is not None

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        seed, keys, window = run.seeds[self.cell], self._keys(epochs), self.window
        if window is None:
            return epochs, _native.shuffle(seed, self.limit, keys, positions)
        return epochs, self._move_runs(
            seed, keys, _native.shuffle_windows(seed, self.limit, window, keys, positions), window
        )

    def likeness(self) -> Any:
        return self.like_input(self.cell.counts) if self.window is None else None

    def together(self, run: Run, nodes: Sequence[Any]) -> GatherEach:
        inner, seeds = self.inputs_together(run, nodes), np.array([run.seeds[node.cell] for node in nodes], np.uint64)
        sizes = np.array([node.limit for node in nodes], np.int64)
        return lambda run, owners, epochs, positions: inner(
            run, owners, epochs, _native.shuffle_each(seeds, sizes, owners, self._keys(epochs), positions)
        )

    def _keys(self, epochs: Epochs) -> Epochs:
        """The epochs that choose the permutation: always 0, unless it is new in each."""
        return epochs if self.cell.counts else np.zeros_like(epochs)

    def _move_runs(self, seed: int, keys: Epochs, positions: Positions, window: int) -> Positions:
        if window == 1 or self.length == INFINITE:
            return positions
        return _native.shuffle_runs(seed, self.limit, math.isqrt(window), keys, positions)

    @lazy
    def _waits(self) -> bool:
        return any(part.work is Work.WAITS for part in stages(self.input))

    def _announces(self, window: int, lanes: int) -> bool:
        return window <= LARGEST_WINDOW if self._waits else window * lanes <= _MOST_EXPECTED

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        window = self.window
        if run.lanes is not None:
            if window is not None and self._announces(window, len(run.lanes.own)):
                self._announce_lanes(run, epochs, positions, window, len(run.lanes.own))
            run = run.child(lanes=None)
        elif window is not None and window > 1 and self._announces(window, 1):
            # A read that crosses into another epoch was told of the end of the last one before.
            latest = positions if epochs[0] == epochs[-1] else positions[epochs == epochs[-1]]
            first, last = int(latest[0]), int(latest[-1])
            # A rank or a shard takes only some of each window. That still counts while it is a record for each run.
            if 0 <= last - first <= max(2 * len(latest), min(math.isqrt(window) * len(latest), _MOST_EXPECTED)):
                self._announce(run, int(epochs[-1]), first // window, last // window + 1, window)
        return super().gather(run, epochs, positions)

    def _announce_lanes(self, run: Run, epochs: Epochs, positions: Positions, window: int, lanes: int) -> None:
        """As `_announce`, for each of the run's own lanes."""
        if (need := need_of(self, window, run, epochs, positions)) is None:
            return
        if need.fresh:
            self._expect_windows(run, *places_in(need.fresh, window, self.limit), window, lanes)
        if len(need.strays):
            self.input.expect(run, *self.locate(run, epochs[need.strays], positions[need.strays]), 1.0)

    def _announce(self, run: Run, epoch: int, first: int, last: int, window: int) -> None:
        """Tells the input the runs of the windows being read and of the next, once each, so that it can read ahead."""
        told_epoch, told = run.memory.get(self, (None, 0))
        first = max(first, told + 1) if told_epoch == epoch and first <= told + 1 <= last + 1 else first
        run.memory[self] = epoch, last
        count = min((last + 1) * window, self.limit) - first * window
        if count > 0:
            self._expect_windows(run, *_native.span(epoch, first * window, count), window, 1)

    def _expect_windows(self, run: Run, epochs: Epochs, places: Positions, window: int, lanes: int) -> None:
        moved = self._move_runs(run.seeds[self.cell], self._keys(epochs), places, window)
        # How many windows a read spans depends on the machine's speed, so only two a lane may count against a limit.
        self.input.expect(run, epochs, moved, min(2 * window * lanes / len(places), 1.0))

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        key = _native.fold(run.seeds[self.cell], epoch if self.cell.counts else 0)
        return open_buffer(run, self.input, epoch, saved, key, self.buffer_size or MAX_LENGTH)


def shuffle(node: Node, buffer_size: Any, seed: Any, reshuffle: Any, blocks: Any) -> Node:
    if buffer_size is None and not node.indexed:
        raise ValueError(why_stream(node, "shuffle() with no buffer_size") + " Or pass a buffer_size.")
    # tf.data spells "all of it" as the dataset's cardinality, which may be unknown.
    if buffer_size is not None and integer("buffer_size", buffer_size) == UNKNOWN:
        buffer_size = None
    size = None if buffer_size is None else integer("buffer_size", buffer_size, 1)
    cell = Cell(seed, counts=reshuffle is None or bool(reshuffle))
    if blocks:
        return block_shuffle(node, size, cell)
    if size is None and node.endless:
        raise ValueError(_ENDLESS)
    if size is None and node.indexed:
        _warn_of_scatter(node)
    return Shuffle(node, size, cell)


def _warn_of_scatter(node: Node) -> None:
    node.warn_of_scatter()
    for part in () if node.epochs is Epoch.STORED else dict.fromkeys(node.inputs):
        _warn_of_scatter(part)
