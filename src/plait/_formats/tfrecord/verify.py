"""Checking every record of a file, and stepping over damage."""

from __future__ import annotations

import contextlib
import errno
import os
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from plait import _native
from plait._core import faults
from plait._core.errors import DataLossError
from plait._formats.tfrecord.reading import (
    FOREIGN,
    FRAMING,
    HEAD_BYTES,
    at_start,
    compression_of,
    contents,
    foreign,
    loss,
    read_head,
)
from plait._storage import cache_folder
from plait._storage.data_file import DataFile
from plait._storage.index_file import Offsets
from plait._storage.inflate import BrokenStreamError
from plait._storage.opening import scratch, writing_copy

_LOT_BYTES = 16 << 20
_MOST_FAULTS = 3


class Damage(NamedTuple):
    """A stretch with no sound record. It counts as one in the numbering of records, though it may have held more."""

    offset: int  # in the inflated bytes
    record: int
    size: int
    reason: str


class Sound(NamedTuple):
    """Neighbouring sound records: each one's start, then the last one's end."""

    offsets: Offsets
    first: int


def copied(source: DataFile, pieces: Iterator[bytes], copy: BinaryIO, spend: Callable[[int], None]) -> Iterator[bytes]:
    """The pieces, each of which is paid for and written to `copy` on its way."""
    for piece in pieces:
        spend(len(piece))
        with writing_copy(source):
            copy.write(piece)
            copy.flush()
        yield piece


def exhaust(pieces: Iterator[bytes]) -> str | None:
    """Reads to the end, and returns why the compressed stream broke, if it did."""
    try:
        for _ in pieces:
            pass
    except BrokenStreamError as error:
        return str(error)
    return None


class Whole:
    """All of an open local file, as a `segment` in memory.

    Args:
        path: Empty for a temporary file.
    """

    def __init__(self, name: str, path: str, file: BinaryIO) -> None:
        self._name, self._path, self._file = name, path, file
        self.size = os.fstat(file.fileno()).st_size
        self._map()

    def _map(self) -> None:
        self._file.seek(0)
        mapped = _native.mapped_segment(self._name, self._path, self._file.fileno(), self.size)
        self.segment = mapped or _native.memory_segment(self._name, 0, [self._file.read()])

    def lot(self, offset: int, number: int) -> tuple[Offsets, Offsets, list[tuple[int, int, str]], int]:
        """As `_native.salvage`. A page that cannot be read must not pass for damage, which an index would keep."""
        for _ in range(_MOST_FAULTS):
            found = _native.salvage(self.segment, offset, _LOT_BYTES)
            if not self.segment.faulted:
                return found
            if os.fstat(self._file.fileno()).st_size < self.size:
                raise DataLossError("the file was cut while it was being read", self._name, offset, number)
            self._map()
        raise OSError(errno.EIO, os.strerror(errno.EIO), self._name)


def salvage(source: DataFile, whole: Whole, broken: str | None) -> Iterator[Sound | Damage]:
    """A whole record stream, in order. `broken` is why its end was lost in inflating.

    A file that has no sound record, and looks like something else, is an error.
    """
    offset = number = 0
    while offset < whole.size:
        starts, ends, places, offset = whole.lot(offset, number)
        nothing = not number and not len(starts) and offset == whole.size
        if nothing and (error := loss(source, "", 0, 0, whole.segment.slice(0, HEAD_BYTES))).reason:
            raise error
        done = 0
        for at, size, reason in [*places, (offset, 0, "")]:
            if count := int(np.searchsorted(starts, np.uint64(at))) - done:
                yield Sound(np.append(starts[done : done + count], ends[done + count - 1]), number)
                done, number = done + count, number + count
            if size:
                if broken and at + size == whole.size:
                    reason, broken = broken, None
                yield Damage(at, number, size, at_start(reason) if nothing else reason)
                number += 1
    if broken:
        yield Damage(whole.size, number, 0, broken)


def _shows_records(head: bytes, size: int) -> bool:
    """Whether a file with no sound record has some sign of having had one."""
    length = max(size - 16, 0).to_bytes(8, "little")
    if size < 16 or _native.valid_header(head) or head[:8] == length or _native.valid_header(length + head[8:]):
        return True
    # The first bytes of a zlib or gzip stream may be what is damaged.
    for start in (2, 10):
        with faults.suppress(zlib.error):
            if _native.valid_header(zlib.decompressobj(-15).decompress(head[start:], 12)):
                return True
    return False


def refuse_foreign(source: DataFile, size: int, unknown_too: bool) -> None:
    """Raises if a file that has no sound record in its `size` plain bytes is of another kind."""
    with source.open() as file, faults.suppress(BrokenStreamError):
        compression = compression_of(source, read_head(file))
        pieces = contents(file, compression)
        reason = foreign(head := next(pieces, b"")[:HEAD_BYTES])
        if not reason and unknown_too and not _shows_records(head, size) and not (compression and exhaust(pieces)):
            reason = f"{FOREIGN} There is no sign of a record anywhere in it."
        if reason:
            raise DataLossError(reason, source.name, 0, 0)


def verify(source: DataFile) -> Generator[_native.Spans | Damage, None, None]:
    """A file's sound records, in lots, and its damaged places, in order. It neither reads nor writes the cache.

    A compressed or remote file is first copied to a temporary file, within the cache's size.
    """
    with contextlib.ExitStack() as stack:
        file, broken, limit = stack.enter_context(source.open()), None, cache_folder.limit()

        def spend(size: int) -> None:
            if copy.tell() + size > limit:
                raise cache_folder.too_large(source.name, limit)

        try:
            if (compression := compression_of(source, read_head(file))) or source.remote:
                copy = stack.enter_context(scratch(source))
                file, broken = copy, exhaust(copied(source, contents(file, compression), copy, spend))
            whole = Whole(source.name, "" if compression or source.remote else source.path, file)
            for found in salvage(source, whole, broken):
                if isinstance(found, Damage):
                    yield found
                else:
                    numbers = _native.span(0, found.first, len(found.offsets) - 1)[1]
                    yield _native.Spans.of(whole.segment, found.offsets[:-1], found.offsets[1:], numbers, FRAMING)
        except DataLossError as error:
            if source.remote and faults.fault_of(error) is faults.Fault.OUTSIDE:
                raise
            yield Damage(error.offset or 0, error.record or 0, 0, error.reason)
