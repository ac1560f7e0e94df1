"""`shuffle`: a permutation of positions where there are positions, and tf.data's buffer on a stream."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Chunk, Positions, concat
from plait._core.cursor import Buffered, Cursor, Feed
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, Node, Run, why_stream
from plait._core.seeds import Cell
from plait._core.traits import Epoch, Order, Values
from plait._ops.order.block_shuffle import block_shuffle

# The most positions that are announced to the input at once.
_MOST_EXPECTED = 1 << 20
_ENDLESS = "An endless dataset cannot be shuffled whole. Shuffle before repeat, or pass a buffer_size."


class Shuffle(Reindex):
    name, shown = "shuffle", "buffer_size="
    values, replay = Values.ALL, Node.replay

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

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        seed, keys, window = run.seeds[self.cell], self._keys(epochs), self.window
        if window is None:
            return epochs, _native.shuffle(seed, self.limit, keys, positions)
        return epochs, self._move_runs(
            seed, keys, _native.shuffle_windows(seed, self.limit, window, keys, positions), window
        )

    def _keys(self, epochs: Epochs) -> Epochs:
        return epochs if self.cell.counts else np.zeros_like(epochs)

    def _move_runs(self, seed: int, keys: Epochs, positions: Positions, window: int) -> Positions:
        if window == 1 or self.length == INFINITE:
            return positions
        return _native.shuffle_runs(seed, self.limit, math.isqrt(window), keys, positions)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        window = self.window
        if window is not None and 1 < window <= _MOST_EXPECTED:
            # A read that crosses into another epoch was told of the end of the last one before.
            latest = positions if epochs[0] == epochs[-1] else positions[epochs == epochs[-1]]
            first, last = int(latest[0]), int(latest[-1])
            # A rank or a shard takes only some of each window. That still counts while it is a record for each run.
            if 0 <= last - first <= max(2 * len(latest), min(math.isqrt(window) * len(latest), _MOST_EXPECTED)):
                self._announce(run, int(epochs[-1]), first // window, last // window + 1, window)
        return super().gather(run, epochs, positions)

    def _announce(self, run: Run, epoch: int, first: int, last: int, window: int) -> None:
        """Tells the input the runs of the windows being read and of the next, once each, so that it can read ahead."""
        told_epoch, told = run.memory.get(self, (None, 0))
        first = max(first, told + 1) if told_epoch == epoch and first <= told + 1 <= last + 1 else first
        run.memory[self] = epoch, last
        count = min((last + 1) * window, self.limit) - first * window
        if count > 0:
            epochs, positions = _native.span(epoch, first * window, count)
            moved = self._move_runs(run.seeds[self.cell], self._keys(epochs), positions, window)
            # How many windows a read spans depends on the machine's speed, so only two may count against a limit.
            self.input.expect(run, epochs, moved, min(2 * window / count, 1.0))

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        key = _native.fold(run.seeds[self.cell], epoch if self.cell.counts else 0)
        return _BufferCursor(_CompactFeed(run.open(self.input, epoch)), key, self.buffer_size or MAX_LENGTH)


class _CompactFeed(Feed):
    """For rows that wait long in the buffer, and must not keep the rest of their chunks there."""

    def keep(self, chunk: Chunk) -> Chunk:
        return chunk.compacted()


class _BufferCursor(Buffered):
    """Output `j` is the buffer's slot ``fold(key, j) % size``, which the next input then takes."""

    def __init__(self, feed: Feed, key: int, size: int) -> None:
        self._feed, self._key, self._size = feed, key, size
        self.inputs = (feed,)
        self._buffer: Chunk | None = None

    def _fill(self, count: int) -> int:
        """As `Feed.fill`, by doubling, so that a huge buffer over a short stream asks for no huge read."""
        wanted = min(count, 1024)
        while (held := self._feed.fill(wanted)) == wanted < count:
            wanted = min(count, 2 * wanted)
        return held

    def _make(self, count: int) -> Chunk | None:
        feed = self._feed
        if self._buffer is None:
            held = self._fill(self._size)
            feed.check()
            if not held:
                return None
            self._buffer = feed.pop(held)
        # Every draw copies the buffer, so it draws enough to make that worth it.
        size = len(self._buffer)
        fresh = self._fill(max(count, size // 2))
        if not fresh:
            feed.check()
        pool = concat([self._buffer, feed.pop(fresh)]) if fresh else self._buffer
        out, left = _native.shuffle_buffer(self._key, self.position, size, fresh, fresh or size)
        self._buffer = pool.take(left) if len(left) else None
        return pool.take(out)


def shuffle(node: Node, buffer_size: Any, seed: Any, reshuffle: Any, blocks: Any = False) -> Node:
    # tf.data spells "all of it" as the dataset's cardinality, which may be unknown.
    if buffer_size is None and not node.indexed:
        raise ValueError(why_stream(node, "shuffle() with no buffer_size") + " Or pass a buffer_size.")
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
