"""Random access to remote records: whole runs of them are fetched, ahead of need, and held in a bounded cache."""

from __future__ import annotations

import copy
import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from plait import _native
from plait._core import faults
from plait._core.chunk import Chunk, Failure, Positions, weave
from plait._core.errors import DataLossError, Stopped, warn
from plait._core.fused.byte_column import ByteColumn
from plait._core.node import MAX_LENGTH
from plait._core.system import locks
from plait._runtime.threads import Check, Task, carry_on
from plait._storage import cache_folder
from plait._storage.cache_folder import size_text
from plait._storage.copies import Copies
from plait._storage.data_file import DataFile
from plait._storage.fsspec_stores import MOST_REQUESTS
from plait._storage.index_file import Index, Indexed, Ranges
from plait._storage.remote import AHEAD_BYTES, BLOCK_BYTES, needed, requests
from plait._storage.remote_costs import REQUEST_BYTES, Costs, fits

# Between neighbours may lie a tar's headers, or the tags of a record's pieces. So much does not part them.
_SEAM_BYTES = REQUEST_BYTES // 8
# Finding a block costs time for each that is held. The largest window that is announced has 2,048 runs.
_MOST_BLOCKS = 8192
# At first the cache holds this many times the most that it has been asked to fetch at once.
_SLACK = 3


class _Block:
    """Neighbouring records of one file, which have arrived or are being fetched."""

    def __init__(self, source: DataFile, index: Index | Ranges, base: int, first: int, stop: int) -> None:
        self.source, self.base, self.first, self.stop = source, base, base + first, base + stop
        self.starts, self.ends, self._seals = index.starts, index.ends, index.seals
        self.begin, self.end = int(self.starts[first]), int(self.ends[stop - 1])
        # Once they have arrived. It numbers them as the file does.
        self.table: _native.SpanTable | None = None
        self._task: Task[_native.Segment] | None = None

    @property
    def first_record(self) -> int:
        """Its number in the file."""
        return self.first - self.base if self._seals is None else int(self._seals[self.first - self.base]) >> 32

    def fetch(self, check: Check) -> Task[_native.Segment]:
        # The task must not refer to the block, whose end cancels it.
        name, remote, begin, end = self.source.name, self.source.remote, self.begin, self.end
        if remote is None:
            raise TypeError(f"{name} is not remote.")

        def work(cancelled: Check) -> _native.Segment:
            def wanted() -> None:
                check()
                cancelled()

            with needed():
                pieces = list(remote.address.pieces(remote.info, begin, end, wanted))
            return _native.memory_segment(name, begin, pieces)

        self._process = os.getpid()
        self._task = requests.submit(work)
        return self._task

    def renew(self, check: Check) -> None:
        """Starts afresh if an earlier fetch has failed."""
        if self.table is None and self._task is not None and self._task.error is not None:
            self.fetch(check)

    def emptied(self) -> _Block:
        """The same records, with nothing fetched."""
        block = copy.copy(self)
        block.table = block._task = None
        return block

    def receive(self, segment: _native.Segment, framing: _native.Framing | None) -> None:
        table = _native.SpanTable()
        table.add(segment, self.starts, self.ends, framing, self._seals)
        self.table = table

    def wait(self, check: Check) -> _native.Segment:
        task = self._task if self._task and self._process == os.getpid() else self.fetch(check)
        task.wait(check)
        # Another iterator began it, and then stopped.
        if isinstance(task.error, Stopped):
            task = self.fetch(check)
        return task.result(check)

    def __del__(self) -> None:
        if self._task is not None:
            self._task.cancel()


class _Blocks:
    """Blocks with their facts as arrays, so that a read of thousands runs no Python for those that have arrived."""

    def __init__(self, blocks: list[_Block]) -> None:
        self.blocks, self.tables = blocks, [block.table for block in blocks]
        self.bases = np.array([block.base for block in blocks], np.int64)
        self._awaited = np.array([table is None for table in self.tables], bool)

    def awaited(self, owners: Positions) -> list[int]:
        """Those of these blocks that have not been seen to arrive."""
        waiting: list[int] = np.unique(owners[self._awaited[owners]]).tolist()
        return waiting

    def receive(self, owner: int, framing: _native.Framing | None, check: Check) -> None:
        if (block := self.blocks[owner]).table is None:
            block.receive(block.wait(check), framing)
        self.tables[owner], self._awaited[owner] = block.table, False


class _Lookup(_Blocks):
    """Finds blocks by position. They may overlap."""

    def __init__(self, blocks: list[_Block]) -> None:
        super().__init__(sorted(blocks, key=lambda block: block.first))
        self._firsts = np.array([-1, *(block.first for block in self.blocks), MAX_LENGTH], np.int64)
        stops = np.array([0, *(block.stop for block in self.blocks)], np.int64)
        # Of the blocks that start at or before each one, the furthest stop and the block that has it.
        self._reach = np.maximum.accumulate(stops)
        self._furthest = np.maximum.accumulate(np.where(stops == self._reach, np.arange(len(stops)), 0)) - 1

    def find(self, firsts: Positions, lasts: Positions) -> Positions:
        """For each range, the number of a block that holds all of it, or -1."""
        at = _native.find_parts(self._firsts, np.ascontiguousarray(firsts))
        return np.where(self._reach[at] > lasts, self._furthest[at], -1)


class RemoteTable:
    """As `_native.SpanTable`, for files of which some are remote.

    Blocks leave the cache in the order in which they were asked for. By last use, the window that a shuffle is
    about to read would go before the one that it has just finished. It holds only a few windows, unless a read
    comes back for one that it has let go, as when several shuffles share it. Then its room doubles, up to the limit.
    """

    def __init__(
        self, sources: Sequence[DataFile], opened: Sequence[Indexed], framing: _native.Framing | None, copies: Copies
    ) -> None:
        self._framing, self._copies = framing, copies
        kept = [(source, found) for source, found in zip(sources, opened, strict=True) if found.index.records]
        self._files = [(source, found.index) for source, found in kept]
        self._bases = np.cumsum([0, *(index.records for _, index in self._files)], dtype=np.int64)
        self.nbytes = sum(index.size for _, index in self._files)
        self._limit = cache_folder.block_limit()
        self._small = fits(sum(found.index.size for _, found in kept if not found.segment), self._limit)
        self._block_bytes = min(BLOCK_BYTES, max(self._limit // 16, 1))
        self._local: list[_Block] = []
        for file, (_, found) in enumerate(kept):
            if found.segment:
                self._local.append(self._block(file, 0, found.index.records))
                self._local[-1].receive(found.segment, framing)
        self._held: dict[_Block, None] = {}
        self.held_bytes = 0
        self._room = self._limit if self._small else 0
        self._let_go: deque[_Block] = deque(maxlen=_MOST_BLOCKS)
        self._lookup: _Lookup | None = None
        self._lock = locks.new_lock()
        # Where recent reads ended, and the last few stretches of neighbours in them.
        self._ends: deque[int] = deque(maxlen=8)
        self._stretches: deque[tuple[int, int]] = deque(maxlen=3)
        self._costs = Costs(self.nbytes)

    def __len__(self) -> int:
        return int(self._bases[-1])

    def _block(self, file: int, first: int, stop: int) -> _Block:
        return _Block(*self._files[file], int(self._bases[file]), first, stop)

    def _current(self) -> _Lookup:
        if self._lookup is None:
            self._lookup = _Lookup([*self._local, *self._held])
        return self._lookup

    def _by_file(self, positions: Positions) -> Iterator[tuple[int, Index | Ranges, Positions]]:
        """The records of each file among sorted positions, by their numbers in it."""
        files = np.searchsorted(self._bases, positions, "right") - 1
        for start, stop in itertools.pairwise(_cuts(files[1:] != files[:-1])):
            file = int(files[start])
            yield file, self._files[file][1], positions[start:stop] - self._bases[file]

    def _exact(self, positions: Positions, gap: int) -> list[_Block]:
        """Blocks for sorted, distinct positions. A gap of up to `gap` bytes does not part two records."""
        found = []
        for file, index, numbers in self._by_file(positions):
            # Signed, since neighbours may overlap, as pages of token windows do.
            starts, ends = index.starts[numbers].view(np.int64), index.ends[numbers].view(np.int64)
            apart = starts[1:] - ends[:-1] > np.where(np.diff(numbers) == 1, max(gap, _SEAM_BYTES), gap)
            begins = starts[np.maximum.accumulate(np.append(0, np.where(apart, np.arange(1, len(numbers)), 0)))]
            blocks = (starts - begins) // self._block_bytes
            for start, stop in itertools.pairwise(_cuts(apart | (blocks[1:] != blocks[:-1]))):
                found.append(self._block(file, int(numbers[start]), int(numbers[stop - 1]) + 1))
        return found

    def _runs(self, positions: Positions, turns: Positions) -> list[_Block]:
        """Blocks for sorted, distinct positions that will be read in these turns.

        Runs that are neighbours by chance stay apart: joined, the later would leave the cache with the earlier.
        """
        cuts = _cuts(np.diff(turns) != 1)
        if 2 * len(cuts) > len(positions):
            return self._exact(positions, 0)
        runs = (positions[start:stop] for start, stop in itertools.pairwise(cuts))
        return [block for run in runs for block in self._exact(run, 0)]

    def _aligned(self, positions: Positions) -> list[_Block]:
        """The large blocks that sorted positions are in: for data that the cache holds whole, and so fetches once."""
        found = []
        for file, index, numbers in self._by_file(positions):
            begins = np.unique(index.starts[numbers] // self._block_bytes) * self._block_bytes
            firsts, stops = np.searchsorted(index.starts, [begins, begins + self._block_bytes]).tolist()
            found += [self._block(file, first, stop) for first, stop in zip(firsts, stops, strict=True)]
        return found

    def _hold(self, blocks: list[_Block], check: Check) -> None:
        """Starts to fetch the blocks. One that is already held, within another, only moves to the back of the queue."""
        lookup, self._room = self._current(), max(self._room, _SLACK * _size(blocks))
        bounds = np.array([(block.first, block.stop - 1) for block in blocks], np.int64).reshape(-1, 2)
        for block, found in zip(blocks, lookup.find(*bounds.T).tolist(), strict=True):
            if found < 0:
                block.fetch(check)
                self._held[block], self._lookup = None, None
                self.held_bytes += block.end - block.begin
            elif lookup.blocks[found] in self._held:
                self._held[lookup.blocks[found]] = self._held.pop(lookup.blocks[found])

    def _trim(self) -> None:
        while self.held_bytes > min(self._room, self._limit) or len(self._held) > _MOST_BLOCKS + len(self._files):
            oldest = next(iter(self._held))
            del self._held[oldest]
            self.held_bytes -= oldest.end - oldest.begin
            self._lookup = None
            if self._room < self._limit:
                self._let_go.append(oldest.emptied())

    def _take_back(self, missed: Positions, check: Check) -> None:
        """Fetches again the blocks of these positions that were let go too soon."""
        lookup = _Lookup(list(self._let_go))
        owners = lookup.find(missed, missed)
        if back := [lookup.blocks[owner].emptied() for owner in np.unique(owners[owners >= 0]).tolist()]:
            self._room *= 2
            self._hold(back, check)
            if self._room >= self._limit:
                self._let_go.clear()

    def _make_room(self, size: int) -> None:
        if size > cache_folder.block_ceiling():
            reason = (
                f"Shuffling these remote files needs {size_text(size)} of them in memory at once, but the block cache "
                f"holds {size_text(self._limit)}. Lower buffer_size, or raise PLAIT_BLOCK_CACHE_SIZE."
            )
            raise faults.outside(ValueError(reason))
        self._limit = min(size * 3 // 2, cache_folder.block_ceiling())
        warn(
            f"Shuffling these remote files holds {size_text(size)} of them, of the "
            f"{size_text(cache_folder.memory_bytes())} of memory that this process may use. Lower buffer_size."
        )

    def expect(self, positions: Positions, share: float, check: Check, elements: int) -> None:
        """Starts to fetch these positions, the first of them first. The next `gather` makes room for them.

        Args:
            share: The part of them that must be held at once.
            elements: How many the dataset has. One may be several of the table's records.
        """
        distinct, turns = np.unique(positions, return_index=True)
        with self._lock:
            if self._local:
                remote = _Lookup(self._local).find(distinct, distinct) < 0
                distinct, turns = distinct[remote], turns[remote]
            if not len(distinct):
                return
            blocks = self._aligned(distinct) if self._small else self._runs(distinct, turns)
            if (together := round(_size(blocks) * share)) > self._limit:
                self._make_room(together)
            soonest = np.minimum.reduceat(turns, np.searchsorted(distinct, [block.first for block in blocks]))
            self._hold([blocks[place] for place in np.argsort(soonest).tolist()], check)
            # A larger window would not help records that lie apart, as after a `split`.
            if not self._small and len(distinct) / len(blocks) > 1.5 * len(self) / elements:
                self._costs.runs(_size(blocks) / len(blocks), self.nbytes / elements)

    def _coming(self, positions: Positions) -> Positions | None:
        """If reads are going forward, or in even strides as a rank's do, the positions that it is time to fetch."""
        follows = int(positions[0]) in self._ends
        self._ends.append(int(positions[-1]) + 1)
        steps = np.diff(positions)
        if (steps <= 0).any():
            return None
        for start, stop in itertools.pairwise(_cuts(steps > 1)[-4:]):
            self._stretches.append((int(positions[start]), stop - start))
        firsts, lengths = zip(*self._stretches, strict=True)
        if follows and (steps == 1).all():
            first, length, stride = int(positions[-1]), 1, 1
        elif len(firsts) == 3 and firsts[2] - firsts[1] == firsts[1] - firsts[0] > 0 and len(set(lengths)) == 1:
            first, length, stride = firsts[2], lengths[2], max(firsts[2] - firsts[1], lengths[2])
        else:
            return None
        each, ahead = self.nbytes / len(self), min(AHEAD_BYTES, self._limit // 4)
        bridged = (stride - length) * each <= REQUEST_BYTES
        count = int(ahead / (stride * each)) if bridged else min(int(ahead / (length * each)), MOST_REQUESTS)
        count = min(count, (1 << 18) // length, (len(self) - first - length) // stride)
        if count <= 0:
            return None
        # Fetching only once half of the lead is used up keeps the requests large.
        halfway = np.array([first + stride * (count // 2 + 1)], np.int64)
        if self._current().find(halfway, halfway)[0] >= 0:
            return None
        return ((first + stride * np.arange(1, count + 1))[:, None] + np.arange(length)).ravel()

    def _blocks_for(self, positions: Positions, check: Check) -> tuple[_Blocks, Positions]:
        """Blocks that are held or on their way, and for each position the number of its own."""
        owners = self._current().find(positions, positions)
        if self._let_go and (owners < 0).any():
            self._take_back(positions[owners < 0], check)
            owners = self._current().find(positions, positions)
        found: _Blocks = self._current()
        for owner in found.awaited(owners[owners >= 0]):
            found.blocks[owner].renew(check)
        coming = self._coming(positions)
        if (missed := owners < 0).any():
            wanted = np.unique(positions[missed])
            if self._small:
                self._hold(self._aligned(wanted), check)
                extra = self._current()
            else:
                scattered = coming is None and 2 * int(np.count_nonzero(np.diff(wanted) > 1)) >= len(wanted) - 1
                # These hold nothing that a later read would want, so they stay out of the cache.
                extra = _Lookup(self._exact(wanted, REQUEST_BYTES // 8 if scattered else REQUEST_BYTES))
                for block in extra.blocks:
                    block.fetch(check)
                self._costs.scattered(len(extra.blocks) * scattered)
            owners[missed] = len(found.blocks) + extra.find(positions[missed], positions[missed])
            found = _Blocks(found.blocks + extra.blocks)
        if coming is not None:
            ahead = coming[self._current().find(coming, coming) < 0]
            if len(ahead):
                self._hold(self._aligned(ahead) if self._small else self._exact(ahead, REQUEST_BYTES), check)
        self._trim()
        return found, owners

    def gather(self, positions: Positions, check: Check) -> Chunk:
        """The records, once they have arrived. Those of a request that failed are `Failure` rows."""
        with self._lock:
            found, owners = self._blocks_for(positions, check)
        failed = dict[int, Chunk]()
        for owner in found.awaited(owners):
            try:
                found.receive(owner, self._framing, check)
            except (OSError, DataLossError) as error:
                faults.pass_on_interrupt(error)
                if isinstance(error, DataLossError):
                    error.offset, error.record = found.blocks[owner].begin, found.blocks[owner].first_record
                failed[owner] = Failure(error, int(np.count_nonzero(owners == owner)))
        sound: Any = ~np.isin(owners, [*failed]) if failed else slice(None)
        spans = _native.Spans.among(found.tables, owners[sound], (positions - found.bases[owners])[sound])
        parts = [ByteColumn(self._copies.secured(spans))] * bool(len(spans)) + list(failed.values())
        return weave(parts, np.where(sound, -1, owners)) if failed else parts[0]

    def spans(self, positions: Positions) -> _native.Spans:
        """As `gather`, raising if a request failed."""
        chunk = self.gather(positions, carry_on)
        return cast(ByteColumn, chunk if isinstance(chunk, ByteColumn) else chunk.force()).spans


def _size(blocks: list[_Block]) -> int:
    return sum(block.end - block.begin for block in blocks)


def _cuts(differs: np.ndarray[tuple[int, ...], np.dtype[np.bool_]]) -> list[int]:
    """The bounds of the groups in a sequence, from whether each item differs from the one before."""
    return [0, *(np.flatnonzero(differs) + 1).tolist(), len(differs) + 1]
