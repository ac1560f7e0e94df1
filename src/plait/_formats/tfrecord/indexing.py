"""Random access to record files: indexing them, inflating them once, and numbering their records through."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from plait import _native
from plait._core import faults
from plait._core.errors import printable, warn
from plait._core.system.progress import progress
from plait._core.system.threads import thread_count
from plait._formats.tfrecord.reading import (
    FRAMING,
    Lots,
    Walker,
    compression_of,
    contents,
    read_head,
)
from plait._formats.tfrecord.verify import (
    CopyError,
    Damage,
    Whole,
    copied,
    exhaust,
    refuse_foreign,
    salvage,
    scratch,
    writing_copy,
)
from plait._runtime.threads import Check, carry_on, each
from plait._storage import cache_folder, index_file
from plait._storage.block_cache import RemoteTable
from plait._storage.copies import CopiedTable, Copies
from plait._storage.data_file import DataFile, gone
from plait._storage.index_file import Index, Indexed, Offsets

Table = _native.SpanTable | CopiedTable | RemoteTable

_LOT = 1 << 16
_REMOTE_AT_ONCE = 4
_MOST_AT_ONCE = 8


def _segment(name: str, path: str, file: BinaryIO, mapped: bool, copy: bool = False) -> _native.Segment:
    size = os.fstat(file.fileno()).st_size
    found = _native.mapped_segment(name, path, file.fileno(), size, copy) if mapped else None
    return found or _native.file_segment(name, path, file.fileno(), size, copy)


class _Opener:
    """Opens one version of one file for random access, through the cache.

    Args:
        file: The source, open, if it is local. A remote one is opened only if it has to be read.
        advance: Takes the bytes of the source that have been read so far.
    """

    def __init__(
        self,
        source: DataFile,
        file: BinaryIO | None,
        skip: bool,
        mapped: bool,
        allowance: cache_folder.Allowance,
        advance: Callable[[int], None],
    ) -> None:
        self.source, self.file, self.skip, self.mapped = source, file, skip, mapped
        self.allowance, self.advance = allowance, advance
        # A remote file is not looked at, so its entries are apart from those for another compression_type.
        identity = (source.identity, source.compression) if file is None else source.identity
        version = source.version(file)
        self.index_path = cache_folder.entry(identity, version, "sound" if skip else "index")
        self.copy_path = cache_folder.entry(identity, version, "inflated")

    def _own_segment(self) -> _native.Segment | None:
        return None if self.file is None else _segment(self.source.name, self.source.path, self.file, self.mapped)

    def _in_place(self, index: Index) -> Indexed | None:
        """The file with its index, unless it has to be read through a copy."""
        source = self.source
        if index.inflated or (source.remote and not source.remote.info.ranges):
            return None
        return Indexed(self._own_segment(), index)

    def _copy(self) -> _native.Segment:
        with open(self.copy_path, "rb", buffering=0) as copy:
            # Mapped whatever its size, it outlives the clearing of the cache.
            return _segment(self.source.name, self.copy_path, copy, True, True)

    def cached(self) -> Indexed | None:
        if self.file and self.source.compression is not None:
            compression_of(self.source, read_head(self.file))
        index = index_file.load(self.index_path)
        if index is None:
            return None
        if found := self._in_place(index):
            return found if (found.segment.end if found.segment else self.source.size) == index.size else None
        try:
            segment = self._copy()
        except OSError as error:
            faults.pass_on_interrupt(error)
            return None
        if segment.end != index.size:
            return None
        self.allowance.reuse(self.source.name, self.copy_path, index.size)
        return Indexed(segment, index, self.copy_path)

    def build(self, file: BinaryIO) -> Indexed:
        source = self.source
        compression = compression_of(source, read_head(file))
        if compression or (source.remote and not source.remote.info.ranges):
            segment, index = self._through_copy(file, compression)
            return Indexed(
                segment, index_file.store(self.index_path, index._replace(inflated=bool(compression))), self.copy_path
            )
        if not self.skip:
            index = self._walked(Walker(source, _LOT).file(file), True)
        elif source.remote:
            with scratch(source) as copy:
                index = self._fill(file, "", copy)
            self.allowance.refund(index.size)
        else:
            index = self._salvaged(file, None, True)
        return Indexed(self._own_segment(), index_file.store(self.index_path, index))

    def _watched(self, lots: Iterable[Offsets], counts: bool) -> Iterator[Offsets]:
        """The lots of offsets, which `counts` as progress unless that is measured as they are copied."""
        for lot in lots:
            self.advance(int(lot[-1]) if counts else 0)
            yield lot

    def _walked(self, lots: Lots, counts: bool) -> Index:
        ends = self._watched((offsets[1:] for _, offsets in lots), counts)
        offsets = index_file.join(itertools.chain([np.zeros(1, np.uint64)], ends))
        return Index(offsets, int(offsets[-1]))

    def _salvaged(self, plain: BinaryIO, broken: str | None, counts: bool) -> Index:
        whole, damage = Whole(self.source.name, "", plain), []

        def starts() -> Iterator[Offsets]:
            for found in salvage(self.source, whole, broken):
                if isinstance(found, Damage):
                    damage.append(found.offset)
                else:
                    yield found.offsets[:-1]
            yield np.array([whole.size], np.uint64)

        offsets = index_file.join(self._watched(starts(), counts))
        if damage:
            # A record ends where the next one starts, or where damage does.
            bounds = np.union1d(offsets, np.array(damage, np.uint64))
            offsets = np.concatenate([offsets[:-1], bounds[np.searchsorted(bounds, offsets[:-1]) + 1]])
        return Index(offsets, whole.size, len(damage))

    def _fill(self, file: BinaryIO, compression: str, copy: BinaryIO) -> Index:
        """Writes the record stream to `copy`, and indexes it."""
        spent = 0

        def spend(size: int) -> None:
            nonlocal spent
            spent += size
            self.advance(file.tell())
            self.allowance.spend(self.source.name, self.copy_path, size)

        file.seek(0)
        head, pieces = read_head(file), copied(self.source, contents(file, compression), copy, spend)
        try:
            if not self.skip:
                return self._walked(Walker(self.source, _LOT).pieces(pieces, head), False)
            broken = exhaust(pieces)
        except CopyError:
            self.allowance.refund(spent)
            raise
        with open(copy.fileno(), "rb", buffering=0, closefd=False) as plain:
            return self._salvaged(plain, broken, False)

    def _through_copy(self, file: BinaryIO, compression: str) -> tuple[_native.Segment, Index]:
        if target := cache_folder.create(self.copy_path):
            with faults.suppress(CopyError), target:
                index = self._fill(file, compression, target.file)
                # The folder may have been emptied meanwhile.
                with faults.suppress(CopyError), writing_copy(self.source):
                    target.commit()
                    return self._copy(), index
                self.allowance.refund(index.size)
        with scratch(self.source) as copy:
            index = self._fill(file, compression, copy)
            return _segment(self.source.name, "", copy, True), index


class _Batch:
    """Opens the files of one dataset."""

    def __init__(self, skip: bool, mapped: bool) -> None:
        self.skip, self.mapped, self.allowance = skip, mapped, cache_folder.Allowance()
        self.report: Callable[[int], None] = lambda amount: None

    def open(self, source: DataFile, check: Check = carry_on, build: bool = True, wait: bool = True) -> Indexed | None:
        """None if it is not in the cache and either `build` is False or, without `wait`, another is building it."""
        done = 0

        def advance(offset: int) -> None:
            nonlocal done
            check()
            if offset > done:
                self.report(offset - done)
                done = offset

        with contextlib.ExitStack() as stack:
            file = None if source.remote else stack.enter_context(source.open())
            opener = _Opener(source, file, self.skip, self.mapped, self.allowance, advance)
            found = opener.cached()
            if not found and build and stack.enter_context(cache_folder.building(opener.index_path, wait)):
                found = opener.cached() or opener.build(file or stack.enter_context(source.open(check)))
            if found and build:
                advance(source.size)
            return found

    def remake(self, source: DataFile, path: str, size: int) -> None:
        """Makes again a copy that has been removed from the cache folder."""
        self.report = lambda amount: None
        self.allowance.refund(size)
        if (found := self.open(source)) is None or os.path.basename(found.copy) != os.path.basename(path):
            raise gone(source.name)


def _open_all(sources: Sequence[DataFile], batch: _Batch) -> list[Indexed]:
    opened = [batch.open(source, build=False) for source in sources]
    if None in opened:
        total = sum(source.size for source, found in zip(sources, opened, strict=True) if not found)
        with progress("Indexing", total) as batch.report:
            # Files that another process is indexing are left until last, so that ranks share the work.
            for wait in (False, True):
                missing = [place for place, found in enumerate(opened) if not found]
                work, files = functools.partial(batch.open, wait=wait), [sources[place] for place in missing]
                at_once = (
                    _REMOTE_AT_ONCE if any(source.remote for source in files) else min(thread_count(), _MOST_AT_ONCE)
                )
                built = each(work, files, at_once)
                for place, found in zip(missing, built, strict=True):
                    opened[place] = found
    return [found for found in opened if found]


def open_table(sources: Sequence[DataFile], skip: bool, alone: bool = True) -> Table:
    """All the files' records as one sequence. They are not `alone` if they are only some of a dataset's files."""
    # Mapping saves a system call for each record. But for data that cannot stay in memory, each fault reads far
    # more than its record.
    mapped = sum(source.size for source in sources if not source.remote) <= cache_folder.memory_bytes() // 2
    batch, copies = _Batch(skip, mapped), Copies()
    opened = _open_all(sources, batch)
    empty = alone and not any(found.index.records for found in opened)
    for source, found in zip(sources, opened, strict=True):
        copies.add(found, functools.partial(batch.remake, source, found.copy, found.index.size))
        if found.index.damaged and not found.index.records:
            refuse_foreign(source, found.index.size, empty)
    damaged = {source.name: found.index.damaged for source, found in zip(sources, opened, strict=True)}
    _warn_of({name: count for name, count in damaged.items() if count})
    if any(found.segment is None for found in opened):
        return RemoteTable(sources, opened, FRAMING, copies)
    table = _native.SpanTable()
    for found in opened:
        if found.segment is not None:
            table.add(found.segment, found.index.starts, found.index.ends, FRAMING)
    return CopiedTable(table, copies) if copies else table


def _warn_of(damaged: dict[str, int]) -> None:
    if total := sum(damaged.values()):
        names = ", ".join(f"{count} in {printable(name)}" for name, count in list(damaged.items())[:5])
        warn(
            f"Skipped {total} damaged record{'s' * (total > 1)} or runs of records: "
            f"{names}{', ...' * (len(damaged) > 5)}."
        )
