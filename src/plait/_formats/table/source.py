"""What all sources over files of tables share.

A file is a run of *groups* of rows, each of which is decoded from its start. Reading in order decodes them as it goes,
and a shuffle by blocks holds a few at a time. Any other order reads a decoded copy of each file in the cache folder.
"""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from plait import _native
from plait._core import faults
from plait._core.chunk import Chunk, Failure, Origin, Positions, weave
from plait._core.cursor import Cursor, InOrder
from plait._core.errors import DataLossError, Named, Stopped
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherCursor, Node, Run
from plait._core.ragged import splits_of
from plait._core.structure import Path
from plait._core.system.threads import thread_count
from plait._core.traits import Work
from plait._formats.table.forms import Form, Piece, spec_of
from plait._formats.table.rows import Rows, packed
from plait._runtime.threads import Check, Task, ThreadPool
from plait._storage import array_file
from plait._storage.data_file import DataFile, gone, is_damage
from plait._storage.opening import FileSet, Opener
from plait._storage.span_tables import FileSource

# So much of each of the next groups is decoded ahead of reading in order.
_HEAD_BYTES = 64 << 20
# A larger group is not held for reading by position: its rows come from the copy.
_MOST_HELD_BYTES = 1 << 30
_MOST_AHEAD = 8

_threads = ThreadPool("plait-table", 1, lasting=True)


class Survey(NamedTuple):
    """What is known once the files have been looked at.

    Attributes:
        groups: For each file, the length of each group.
        details: For each file, what else its format needs to decode it.
    """

    form: Form
    groups: Sequence[Any]
    details: Sequence[Any]


class _Decoded(NamedTuple):
    """The start of a group, and the rest if there is more."""

    pieces: list[Piece]
    rest: Iterator[Piece] | None


class _Numbering:
    """The groups of all the files, numbered through. Empty ones are left out."""

    def __init__(self, files: Sequence[DataFile], groups: Sequence[Any], noun: str) -> None:
        lengths = np.concatenate([np.asarray(own, np.int64) for own in groups])
        kept, counts = np.flatnonzero(lengths), list(map(len, groups))
        self.lengths, self.files = lengths[kept], np.arange(len(groups)).repeat(counts)[kept]
        self.within, self.bounds = kept - splits_of(counts)[self.files], splits_of(self.lengths)
        self.file_bounds = splits_of([int(np.sum(own)) for own in groups])
        self._names, self._noun = [file.name for file in files], noun

    def origin(self, position: int) -> Origin:
        file = int(np.searchsorted(self.file_bounds, position, "right")) - 1
        return Origin(self._names[file], Named(row := position - self.file_bounds[file], f"{self._noun} {row}"))


class TableFiles(FileSource):
    """A format gives `look` and `decode`."""

    work, sequential, guessed_spec = Work.WAITS, True, False
    noun = "row"

    def look(self) -> Survey:
        """Finds the columns and the groups of all the files. It is called once."""
        raise NotImplementedError

    def decode(self, file: int, group: int, check: Check) -> Iterator[Piece]:
        """The rows of a group, which is numbered within its file."""
        raise NotImplementedError

    def recipe(self, file: int) -> Any:
        """Plain data for all else that decides what `decode` gives."""
        raise NotImplementedError

    @lazy
    def _versions(self) -> list[Any]:
        """Those that were surveyed. A file that has changed since is an error when it is read."""
        return [file.version()[:2] for file in self.files]

    @lazy
    def survey(self) -> Survey:
        self._versions  # noqa: B018 - they must be noted before the files are looked at
        return self.once("survey", self.look)

    @lazy
    def numbering(self) -> _Numbering:
        return _Numbering(self.files, self.survey.groups, self.noun)

    def _length(self) -> int:
        return int(self.numbering.bounds[-1])

    def _spec(self) -> Any:
        return spec_of(self.survey.form)

    def warn_of_scatter(self) -> None:
        """A remote file is fetched once, into its copy."""

    def advice(self, root: Node, account: Any) -> str:
        return "Name only the columns that you use."

    def pieces(self, group: int, check: Check) -> Iterator[Piece]:
        """Exactly that group's rows."""
        numbering = self.numbering
        file, left = int(numbering.files[group]), int(numbering.lengths[group])
        if (source := self.files[file]).version()[:2] != self._versions[file]:
            raise gone(source.name)
        for piece in self.decode(file, int(numbering.within[group]), check):
            check()
            if (left := left - piece.rows) < 0:
                break
            yield piece
        if left:
            raise DataLossError(f"the file has {'fewer' if left > 0 else 'more'} rows than it says", source.name)

    def _begin(self, run: Run, group: int, most: int) -> Task[_Decoded]:
        """Starts to decode a group on another thread, until there are so many bytes of it."""

        def work(cancelled: Check) -> _Decoded:
            def check() -> None:
                cancelled()
                run.check()
                if crew.closed:
                    raise Stopped

            found, size, rest = [], 0, self.pieces(group, check)
            for piece in rest:
                found.append(piece)
                if (size := size + piece.nbytes) > most:
                    return _Decoded(found, rest)
            return _Decoded(found, None)

        _threads.most, crew = thread_count(), _threads.crew
        return _threads.submit(work)

    def _rows(self, pieces: Sequence[Piece], firsts: Any) -> Rows:
        return Rows(self.survey.form, pieces, np.asarray(firsts, np.int64), self.numbering.origin)

    # In order

    def seek(self, position: int) -> Any:
        return position

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        bounds = self.numbering.bounds
        passed = saved - bounds[np.searchsorted(bounds, saved, "right") - 1] if saved else 0
        # A text file is one group, and to decode up to a place in that would take longer the later it is.
        if "copy" in self.__dict__ or (passed > 1 << 16 and self.block_source() is None):
            return GatherCursor(self, run, epoch)
        return InOrder(functools.partial(self._lots, run))

    def _lots(self, run: Run, start: int) -> Generator[Chunk, None, None]:
        bounds, ahead = self.numbering.bounds.tolist(), deque[Task[_Decoded]]()
        groups = range(int(np.searchsorted(bounds, start, "right")) - 1, len(bounds) - 1)
        coming = (self._begin(run, group, _HEAD_BYTES) for group in groups)
        try:
            for group in groups:
                ahead += itertools.islice(coming, min(thread_count(), _MOST_AHEAD) + 1 - len(ahead))
                at = bounds[group]
                try:
                    head, rest = ahead[0].result(run.check)
                    ahead.popleft()
                    for piece in itertools.chain(_emptying(head), rest or ()):
                        if (at := at + piece.rows) > start:
                            yield self._rows([piece], [at - piece.rows]).take(
                                np.arange(max(start, at - piece.rows), at)
                            )
                except DataLossError as error:
                    if not is_damage(error):
                        raise
                    if ahead and ahead[0].error is error:
                        ahead.popleft()
                    if (lost := bounds[group + 1] - max(at, start)) <= 0:
                        raise
                    yield Failure(faults.in_bulk(error), lost)
        finally:
            for task in ahead:
                task.cancel()

    # By position

    def hold_blocks(self, run: Run, blocks: Positions) -> None:
        self._held(run).announce(blocks.tolist())

    def block_lengths(self) -> Positions:
        return self.numbering.lengths

    def _held(self, run: Run) -> _Held:
        held: _Held = run.memory.get(self) or run.memory.setdefault(self, _Held(self))
        return held

    @lazy
    def copy(self) -> Rows:
        """All the rows, mapped from the cache folder."""

        def make() -> Rows:
            pieces = [piece for own in file_set.open_all("Decoding") for piece in own]
            return self._rows(pieces, splits_of([piece.rows for piece in pieces])[:-1])

        numbers = {file: number for number, file in enumerate(self.files)}
        file_set = FileSet(_CopyOpener, self.files, repr(self.survey.form), _Copying(self, numbers, self.numbering))
        return self.once("copy", make)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        held = None if "copy" in self.__dict__ else self._held(run).take(run, epochs, positions)
        return self.copy.take(positions) if held is None else held

    def leaf_lengths(self, run: Run, path: Path, epochs: Epochs, positions: Positions) -> Positions | None:
        return self.copy.lengths(path, positions)


def _emptying(pieces: list[Piece]) -> Iterator[Piece]:
    while pieces:
        yield pieces.pop(0)


class _Held:
    """The groups that one run has decoded, or is about to need."""

    def __init__(self, source: TableFiles) -> None:
        self._source, self._tasks = source, dict[int, Task[_Decoded]]()
        self._announced: list[int] = []
        self._latest: tuple[list[int], Rows] | None = None

    def __del__(self) -> None:
        self._keep_only([])

    def _keep_only(self, groups: list[int]) -> None:
        for group in self._tasks.keys() - set(groups):
            self._tasks.pop(group).cancel()

    def announce(self, groups: list[int]) -> None:
        """The groups for the next read, and then those that will be wanted after it."""
        self._announced = groups

    def _forward(self, epochs: Epochs, positions: Positions, needed: list[int]) -> list[int]:
        """The groups to hold if reads are going through the rows in order, as a rank's do."""
        count = len(self._source.numbering.lengths)
        back = (positions[1:] < positions[:-1]) & (epochs[1:] == epochs[:-1])
        lone = len(positions) == 1 and positions[0] and needed[0] not in self._tasks
        if back.any() or lone or (self._tasks and self._tasks.keys().isdisjoint(needed)):
            return []
        sparse = self._source.numbering.lengths[needed[1:-1]].sum() > 4096 * len(positions)
        return [] if sparse else [*needed, *range(needed[-1] + 1, min(needed[-1] + 2 + (len(positions) > 1), count))]

    def take(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk | None:
        """None if they are too scattered, or their groups too large."""
        numbering, (wanted, self._announced) = self._source.numbering, (self._announced, [])
        groups = _native.find_parts(numbering.bounds, positions)
        needed = (np.flatnonzero(np.bincount(groups - (low := groups.min()))) + low).tolist()
        wanted = wanted if set(wanted).issuperset(needed) else self._forward(epochs, positions, needed)
        self._keep_only(wanted)
        for group in wanted:
            if (task := self._tasks.get(group)) is None or (task.error and not is_damage(task.error)):
                self._tasks[group] = self._source._begin(run, group, _MOST_HELD_BYTES)
        if not wanted:
            self._latest = None
            return None
        if self._latest is not None and set(self._latest[0]).issuperset(needed):
            return self._latest[1].take(positions)
        self._latest, found, lost = None, dict[int, list[Piece]](), dict[int, Exception]()
        for group in needed:
            try:
                found[group], rest = self._tasks[group].result(run.check)
            except DataLossError as error:
                if not is_damage(error):
                    raise
                lost[group] = faults.in_bulk(error)
                continue
            if rest is not None:
                self._keep_only([])
                return None
        parts: list[Chunk] = [Failure(error, int(np.count_nonzero(groups == group))) for group, error in lost.items()]
        if found:
            pieces = [piece for own in found.values() for piece in own]
            firsts = (
                numbering.bounds[group] + splits_of([piece.rows for piece in own])[:-1] for group, own in found.items()
            )
            self._latest = [*found], self._source._rows(pieces, np.concatenate([*firsts]))
            parts.insert(0, self._latest[1].take(positions[~np.isin(groups, [*lost])] if lost else positions))
        return weave(parts, np.where(np.isin(groups, [*lost]), groups, -1)) if lost else parts[0]


class _Copying(NamedTuple):
    source: TableFiles
    numbers: dict[DataFile, int]  # of its files
    numbering: _Numbering


class _CopyOpener(Opener[list[Piece]]):
    """Gives a file's decoded rows. The copy holds each piece's arrays and then its nulls, and lists their lengths."""

    context: _Copying

    def identity(self) -> Any:
        source, numbers, _ = self.context
        return super().identity(), source.name, repr(source.recipe(numbers[self.source]))

    def _load(self, copy: BinaryIO, _: str) -> list[Piece] | None:
        bounds, file = self.context.numbering.file_bounds, self.context.numbers[self.source]
        stored = array_file.decoded(copy, verified=False)
        if stored is None or sum(stored.facts) != bounds[file + 1] - bounds[file]:
            return None
        each = max(len(stored.arrays) // max(len(stored.facts), 1), 1)
        arrays = (stored.arrays[at : at + each] for at in range(0, len(stored.arrays), each))
        return [Piece(rows, own[:-1], own[-1]) for rows, own in zip(stored.facts, arrays, strict=True)]

    def cached(self) -> list[Piece] | None:
        return self.old_copy(self._load)

    def build(self, file: BinaryIO) -> list[Piece]:
        source, numbers, numbering = self.context
        groups = np.flatnonzero(numbering.files == numbers[self.source])

        def arrays(counts: list[int]) -> Iterable[Any]:
            done, total = 0, int(numbering.lengths[groups].sum())
            for group in groups.tolist():
                for piece in source.pieces(group, lambda: self.advance(0)):
                    counts.append(piece.rows)
                    self.advance(self.source.size * (done := done + piece.rows) // total)
                    yield from (*packed(source.survey.form, piece).arrays, piece.nulls)

        def fill(copy: BinaryIO) -> None:
            self.write(copy, array_file.encoded(counts := list[int](), arrays(counts)))

        if (pieces := self.new_copy(fill, self._load)[0]) is None:
            raise gone(self.source.name)
        return pieces
