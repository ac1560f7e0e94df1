"""Random access to record files: indexing them, inflating them once, and numbering their records through."""

from __future__ import annotations

import collections
import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from plait import _native
from plait._core.errors import printable, warn
from plait.io import _cache, _index
from plait.io._file import RecordFile, Walker, contents, read_head
from plait.io._index import Index
from plait.io._inflate import BrokenStreamError

_LOT = 1 << 16


@dataclass(frozen=True)
class Indexed:
    """A file that is ready for random access."""

    segment: _native.Segment
    index: Index


def _memory_bytes() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return 0


def _segment(name: str, path: str, file: BinaryIO, mapped: bool) -> _native.Segment:
    size = os.fstat(file.fileno()).st_size
    found = _native.mapped_segment(name, file.fileno(), size) if mapped else None
    return found or _native.file_segment(name, path, file.fileno(), size)


def index_of_lots(lots: Iterable[np.ndarray[tuple[int, ...], np.dtype[np.uint64]]]) -> Index:
    """The index of a sound file, from the offsets that a `Walker` gives."""
    offsets = np.concatenate([np.zeros(1, np.uint64), *(lot[1:] for lot in lots)])
    return Index(offsets, int(offsets[-1]))


def salvage(source: RecordFile, file: BinaryIO, broken: bool) -> Index:
    """The index of the sound records of an open, uncompressed file; `broken` if its end was lost in inflating."""
    size, head = os.fstat(file.fileno()).st_size, read_head(file)
    segment = _native.mapped_segment(source.name, file.fileno(), size) or _native.memory_segment(
        source.name, 0, [file.read()]
    )
    starts, ends, places, offset = [np.zeros(0, np.uint64)], [np.zeros(0, np.uint64)], [], 0
    while offset < segment.end:
        lot_starts, lot_ends, damage, offset = _native.salvage(segment, offset, 64 << 20)
        starts.append(lot_starts)
        ends.append(lot_ends)
        places += damage
    if segment.cut:
        raise source.loss("the file was cut while it was being read", 0, 0)
    if places and not sum(map(len, starts)) and (error := source.loss("", 0, 0, head)).reason:
        raise error
    damaged = len(places) + (broken and not (places and sum(places[-1][:2]) == size))
    return Index(np.concatenate([*starts, *ends] if damaged else [*starts, np.array([size], np.uint64)]), size, damaged)


def _copy_inflated(source: RecordFile, file: BinaryIO, compression: str, copy: BinaryIO, skip: bool) -> Index:
    """Writes the inflated stream to `copy`, and indexes it."""

    def written() -> Iterator[bytes]:
        for piece in contents(file, compression):
            copy.write(piece)
            yield piece

    if not skip:
        index = index_of_lots(offsets for _, offsets in Walker(source, _LOT).pieces(written(), read_head(file)))
        copy.flush()
        return index
    broken = False
    try:
        collections.deque(written(), 0)
    except BrokenStreamError:
        broken = True
    copy.flush()
    with open(copy.name if isinstance(copy.name, str) else os.dup(copy.fileno()), "rb", buffering=0) as plain:
        plain.seek(0)
        return salvage(source, plain, broken)


class _Opener:
    """Opens one version of one file for random access, through the cache."""

    def __init__(self, source: RecordFile, file: BinaryIO, skip: bool, mapped: bool) -> None:
        self.source, self.file, self.skip, self.mapped = source, file, skip, mapped
        self.compression = source.compression_of(read_head(file))
        version = source.version(file)
        self.index_path = _cache.entry(source.identity, version, "sound" if skip else "index")
        self.copy_path = _cache.entry(source.identity, version, "inflated")

    def cached(self) -> Indexed | None:
        index = _index.load(self.index_path)
        if index is None:
            return None
        try:
            segment = (
                self._copy()
                if self.compression
                else _segment(self.source.name, self.source.path, self.file, self.mapped)
            )
        except OSError:
            return None
        return Indexed(segment, index) if segment.end == index.size else None

    def _copy(self) -> _native.Segment:
        with open(self.copy_path, "rb", buffering=0) as copy:
            # Mapped whatever its size, it outlives the clearing of the cache.
            return _segment(self.source.name, self.copy_path, copy, True)

    def build(self) -> Indexed:
        source, file = self.source, self.file
        if self.compression:
            indexed = self._inflate()
        else:
            index = (
                salvage(source, file, False)
                if self.skip
                else index_of_lots(lot for _, lot in Walker(source, _LOT).file(file))
            )
            indexed = Indexed(_segment(source.name, source.path, file, self.mapped), index)
        _index.store(self.index_path, indexed.index)
        return indexed

    def _inflate(self) -> Indexed:
        if target := _cache.create(self.copy_path):
            with contextlib.suppress(OSError):
                with target:
                    index = _copy_inflated(self.source, self.file, self.compression, target.file, self.skip)
                return Indexed(self._copy(), index)
        with tempfile.TemporaryFile() as copy:
            index = _copy_inflated(self.source, self.file, self.compression, copy, self.skip)
            return Indexed(_segment(self.source.name, "", copy, True), index)


def open_indexed(source: RecordFile, skip: bool = False, mapped: bool = True) -> Indexed:
    """The file with its index, which is built unless the cache has it. `skip` leaves damaged records out."""
    with source.open() as file:
        opener = _Opener(source, file, skip, mapped)
        if found := opener.cached():
            return found
        with _cache.building(opener.index_path):
            return opener.cached() or opener.build()


def open_table(sources: Sequence[RecordFile], skip: bool) -> _native.RecordTable:
    """All the files' records as one sequence."""
    # Mapping saves a system call for each record. But for data that cannot stay in memory, each fault reads far
    # more than its record.
    mapped = sum(source.size for source in sources) <= _memory_bytes() // 2
    table, damaged = _native.RecordTable(), {}
    for source in sources:
        opened = open_indexed(source, skip, mapped)
        index = opened.index
        table.add(opened.segment, index.starts, index.ends)
        if index.damaged:
            damaged[source.name] = index.damaged
    if damaged:
        total, names = (
            sum(damaged.values()),
            ", ".join(f"{count} in {printable(name)}" for name, count in list(damaged.items())[:5]),
        )
        warn(
            f"Skipped {total} damaged record{'s' * (total > 1)} or runs of records: "
            f"{names}{', ...' * (len(damaged) > 5)}."
        )
    return table
