"""`shuffle`: a permutation of positions where there are positions, and tf.data's buffer on a stream."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Chunk, Positions, concat
from plait._core.cursor import Buffered, Cursor, Feed, Mark, as_mark
from plait._core.errors import StateError
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, GatherEach, Node, Run, stages, why_stream
from plait._core.seeds import Cell
from plait._core.system.progress import progress
from plait._core.traits import Epoch, Order, Values, Work
from plait._ops.order.block_shuffle import block_shuffle
from plait._ops.order.lanes import need_of, places_in
from plait._storage.remote_costs import LARGEST_WINDOW

# The most positions that are announced to the input at once, unless it is in a store.
_MOST_EXPECTED = 1 << 20
# A small buffer takes no more inputs at a time, since a resume goes back to the start of such a lot.
_MOST_FRESH = 1024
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
        size = self.buffer_size or MAX_LENGTH
        if saved is None:
            return _BufferCursor(run, _CompactFeed(run.open(self.input, epoch)), key, size)
        mark = as_mark(saved["input"])
        if saved["full"] and mark.count < size:
            raise ValueError("it lies inside the first buffer")
        return _BufferCursor(run, _CompactFeed(run.open(self.input, epoch, mark)), key, size, bool(saved["full"]))


class _CompactFeed(Feed):
    """For rows that wait long in the buffer, and must not keep the rest of their chunks there."""

    def keep(self, chunk: Chunk) -> Chunk:
        return chunk.compacted()


class _BufferCursor(Buffered):
    """Output `j` is the buffer's slot ``fold(key, j) % size``, which input ``size + j`` then takes.

    So the draws alone say which inputs the buffer holds, and all that is saved is the input's mark from before the
    oldest of them. To resume is to go through the same steps from there, by when each slot has been taken anew.
    """

    def __init__(self, run: Run, feed: Feed, key: int, size: int, refill: bool = False) -> None:
        self._run, self._feed, self._key, self._size, self._refill = run, feed, key, size, refill
        self.inputs = (feed,)
        self._buffer: Chunk | None = None
        self._numbers: Positions = np.empty(0, np.int64)  # of the input in each slot, or -1 if it is yet to be refilled
        # The input's marks between lots, from the last that lies before all that the buffer holds.
        self._marks: deque[Mark] = deque([feed.mark()])
        self._broke = False

    def _fill(self, count: int) -> int:
        """As `Feed.fill`, by doubling, so that a huge buffer over a short stream asks for no huge read."""
        wanted = min(count, 1024)
        while (held := self._feed.fill(wanted)) == wanted < count:
            wanted = min(count, 2 * wanted)
        return held

    def _check(self) -> None:
        try:
            self._feed.check()
        except Exception:
            # Past a break, the input's own marks need not lead back to the same elements.
            self._broke = True
            raise

    def _make(self, count: int) -> Chunk | None:
        if self._refill:
            self._catch_up()
        elif self._buffer is None:
            held = self._fill(self._size)
            self._check()
            if not held:
                return None
            self._buffer, self._numbers = self._feed.pop(held), np.arange(held, dtype=np.int64)
            self._marks.append(self._feed.mark())
        # Every draw copies the buffer, so it draws enough to make that worth it.
        fresh = self._fill(max(min(count, _MOST_FRESH), len(self._numbers) // 2))
        if not fresh:
            self._check()
        pool, out = self._draw(fresh)
        return pool.take(out)

    def _draw(self, fresh: int) -> tuple[Chunk, Positions]:
        """Puts so many inputs into the buffer, or with none empties it. Returns a chunk, and its rows that come out."""
        feed, size, first = self._feed, len(self._numbers), self._feed.position
        parts = [part for part in (self._buffer, feed.pop(fresh) if fresh else None) if part is not None]
        pool = concat(parts)
        out, left = _native.shuffle_buffer(self._key, first - size, size, fresh, fresh or size)
        self._numbers = np.append(self._numbers, np.arange(first, first + fresh))[left]
        # At the start of a refill there is no buffer, and any row can stand in for those that are not known.
        self._buffer = pool.take(np.maximum(left - (size + fresh - len(pool)), 0)) if len(left) else None
        self._marks.append(feed.mark())
        oldest = self._numbers.min(initial=feed.position)
        while len(self._marks) > 1 and self._marks[1].count <= oldest:
            self._marks.popleft()
        return pool, out

    def _catch_up(self) -> None:
        feed, end = self._feed, self.position + self._size
        with progress("Refilling a shuffle buffer to resume", max(end - feed.position, 0), "elements") as advance:
            while feed.position < end:
                self._run.check()
                if not (fresh := self._fill(min(end - feed.position, max(self._size // 2, _MOST_FRESH)))):
                    self._check()
                    raise StateError(
                        f"The state is of other data: a stream ended after {feed.position} of its {end} elements."
                    )
                if self._buffer is None:
                    self._numbers = np.full(self._size, -1, np.int64)
                self._draw(fresh)
                advance(fresh)
        if self._buffer is None or self._numbers.min() < 0:
            raise StateError("The state is damaged: its place in the input of shuffle is too late to refill it.")
        self._refill = False

    def _save(self) -> Any:
        mark = self._marks[0]
        # From the start, or where the input itself goes back to there, to replay is just as good.
        if self._broke or mark.saved is None or not mark.count:
            return None
        return {"input": mark, "full": self._refill or self._buffer is not None}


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
