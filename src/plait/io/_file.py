"""One record file, and reading it in order."""

from __future__ import annotations

import os
import stat
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.errors import DataLossError
from plait.io._inflate import BrokenStreamError, detect, inflate
from plait.io._sniff import looks_like

Offsets = NDArray[np.uint64]
Lots = Iterator[tuple[_native.Segment, Offsets]]

CUT = "the file ends inside the record"
HEAD_BYTES = 512
BLOCK_BYTES = 1 << 20
# A larger file is read in blocks: a mapping keeps a page table of a five-hundredth of its size.
MOST_MAPPED_BYTES = 8 << 30


@dataclass(frozen=True)
class RecordFile:
    """A local file of records.

    Args:
        name: As the user gave it, for messages.
        path: Absolute, so that changing directory does not lose the file.
        compression: None to detect it.
    """

    name: str
    path: str
    compression: str | None

    def open(self) -> BinaryIO:
        if not stat.S_ISREG(os.stat(self.path).st_mode):
            raise ValueError(
                f"{self.name} is not a regular file. Pipes and devices cannot be read twice, so save it first."
            )
        return open(self.path, "rb", buffering=0)

    @property
    def size(self) -> int:
        return os.path.getsize(self.path)

    @property
    def identity(self) -> str:
        """What names the file in the cache."""
        return os.path.realpath(self.path)

    def version(self, file: BinaryIO | None = None) -> tuple[int, ...]:
        """What changes when the file does: of the open file, if one is given."""
        found = os.stat(self.path if file is None else file.fileno())
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def compression_of(self, head: bytes) -> str:
        """The compression of the file that starts so. It must be the one that the user named, if any."""
        found = detect(head)
        if self.compression is None or not head or found == self.compression:
            return found
        if found or _native.valid_header(head):
            reason = (
                f"compression_type is {self.compression!r}, but the file is {found or 'not compressed'}. Omit it to "
                "have it detected."
            )
            raise DataLossError(reason, self.name, 0, 0)
        return self.compression

    def loss(self, reason: str, offset: int, record: int, head: bytes = b"") -> DataLossError:
        """The error for damage. If the file's `head` is not a record's, it says what the file looks like."""
        if not offset and not _native.valid_header(head) and (guess := looks_like(head)):
            reason = f"this is not a TFRecord file. It looks like {guess}."
        return DataLossError(reason, self.name, offset, record)


def read_head(file: BinaryIO) -> bytes:
    """The first bytes of an open file, which is left at its start."""
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return head


def rewound(file: BinaryIO) -> BinaryIO:
    """Another reader of the same open file from its start, whose closing leaves the first open."""
    file.seek(0)
    return open(file.fileno(), "rb", buffering=0, closefd=False)


def contents(file: BinaryIO, compression: str) -> Generator[bytes, None, None]:
    """An open file's record stream, in pieces."""
    if compression:
        yield from inflate(lambda: rewound(file), compression)
    else:
        yield from iter(lambda: file.read(BLOCK_BYTES), b"")


class Walker:
    """Walks a file's headers, giving lots of whole records: their segment, and their offsets with the last one's end.

    Args:
        most: The most records in a lot, and the most kilobytes.
    """

    def __init__(self, source: RecordFile, most: int) -> None:
        self._source, self._most = source, most
        self.offset = self.number = 0  # of the next record
        self._needed = 0  # bytes from there that make a whole record

    def file(self, file: BinaryIO) -> Lots:
        head = read_head(file)
        compression, size = self._source.compression_of(head), os.fstat(file.fileno()).st_size
        mappable = not compression and size <= MOST_MAPPED_BYTES
        segment = _native.mapped_segment(self._source.name, file.fileno(), size) if mappable else None
        yield from self.pieces(contents(file, compression), head) if segment is None else self._segment(segment)
        if not compression and self.offset < size:
            raise self._loss(CUT, head)

    def pieces(self, pieces: Iterator[bytes], head: bytes) -> Lots:
        """Walks a record stream that comes in pieces; `head` is the start of the file that it is from."""
        parts: list[bytes] = []
        held, ended, broken = 0, False, None
        while not ended:
            try:
                parts.append(next(pieces))
                held += len(parts[-1])
                if held < max(self._needed, BLOCK_BYTES // 2):
                    continue
            except (StopIteration, BrokenStreamError) as error:
                ended, broken = True, str(error)
            segment = _native.memory_segment(self._source.name, self.offset, parts)
            yield from self._segment(segment)
            held = segment.end - self.offset
            parts = [segment.slice(self.offset, held)]
        if broken or held:
            raise self._loss(broken or CUT, parts[0] or (b"" if head.startswith(b"\x1f\x8b") else head))

    def _segment(self, segment: _native.Segment) -> Lots:
        self._needed = 0
        while self.offset < segment.end and not self._needed:
            offsets, self._needed, fault = _native.scan(segment, self.offset, self._most, self._most << 10)
            if len(offsets) > 1:
                self.offset, self.number = int(offsets[-1]), self.number + len(offsets) - 1
                yield segment, offsets
            if fault:
                raise self._loss(fault, segment.slice(self.offset, HEAD_BYTES))

    def _loss(self, reason: str, head: bytes) -> DataLossError:
        return self._source.loss(reason, self.offset, self.number, head)


def stream(source: RecordFile) -> Generator[_native.Records, None, None]:
    """The file's records in order, in lots, with no index."""
    walker = Walker(source, 4096)
    with source.open() as file:
        for segment, offsets in walker.file(file):
            count = len(offsets) - 1
            yield _native.Records.of(
                segment, offsets[:-1], offsets[1:], _native.span(0, walker.number - count, count)[1]
            )
