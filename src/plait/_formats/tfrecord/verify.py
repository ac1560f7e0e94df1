"""Checking every record of a file, and stepping over damage."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from plait import _native
from plait._core.errors import DataLossError, printable
from plait._formats.tfrecord.reading import FRAMING, HEAD_BYTES, compression_of, contents, loss, read_head
from plait._storage import cache_folder
from plait._storage.data_file import DataFile
from plait._storage.index_file import Offsets
from plait._storage.inflate import BrokenStreamError

_LOT_BYTES = 16 << 20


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


class CopyError(OSError):
    """A plain copy of a file could not be written."""


@contextlib.contextmanager
def writing_copy(source: DataFile) -> Iterator[None]:
    """Tells a failure to write the copy from a failure to read the source."""
    try:
        yield
    except OSError as error:
        reason = (
            f"Cannot write a plain copy of {printable(source.name)} ({error.strerror or error}). Point "
            "PLAIT_CACHE_DIR and TMPDIR at a disk with room for it."
        )
        raise CopyError(error.errno, reason) from None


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


@contextlib.contextmanager
def scratch(source: DataFile) -> Iterator[BinaryIO]:
    """A temporary file for a plain copy."""
    with writing_copy(source):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        # After a failed write, closing tries it again.
        with contextlib.suppress(OSError):
            file.close()


def whole_segment(name: str, file: BinaryIO) -> _native.Segment:
    """All of an open local file, in memory."""
    file.seek(0)
    mapped = _native.mapped_segment(name, file.fileno(), os.fstat(file.fileno()).st_size)
    return mapped or _native.memory_segment(name, 0, [file.read()])


def salvage(source: DataFile, segment: _native.Segment, broken: str | None) -> Iterator[Sound | Damage]:
    """A whole record stream, in order. `broken` is why its end was lost in inflating.

    A file that has no sound record, and looks like something else, is an error.
    """
    offset = number = 0
    while offset < segment.end:
        starts, ends, places, offset = _native.salvage(segment, offset, _LOT_BYTES)
        if segment.cut:
            raise loss(source, "the file was cut while it was being read", offset, number)
        nothing = not number and not len(starts) and offset == segment.end
        if nothing and (error := loss(source, "", 0, 0, segment.slice(0, HEAD_BYTES))).reason:
            raise error
        done = 0
        for at, size, reason in [*places, (offset, 0, "")]:
            if count := int(np.searchsorted(starts, np.uint64(at))) - done:
                yield Sound(np.append(starts[done : done + count], ends[done + count - 1]), number)
                done, number = done + count, number + count
            if size:
                if broken and at + size == segment.end:
                    reason, broken = broken, None
                yield Damage(at, number, size, reason)
                number += 1
    if broken:
        yield Damage(segment.end, number, 0, broken)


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
            segment = whole_segment(source.name, file)
            for found in salvage(source, segment, broken):
                if isinstance(found, Damage):
                    yield found
                else:
                    numbers = _native.span(0, found.first, len(found.offsets) - 1)[1]
                    yield _native.Spans.of(segment, found.offsets[:-1], found.offsets[1:], numbers, FRAMING)
        except DataLossError as error:
            yield Damage(error.offset or 0, error.record or 0, 0, error.reason)
