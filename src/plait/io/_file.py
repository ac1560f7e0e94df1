"""One record file, and reading it in order."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.errors import DataLossError
from plait.io import _urls
from plait.io._background import Check, carry_on
from plait.io._inflate import BrokenStreamError, detect, inflate
from plait.io._paths import Remote, locate
from plait.io._remote import Download
from plait.io._sniff import looks_like

Offsets = NDArray[np.uint64]
Lots = Iterator[tuple[_native.Segment, Offsets]]

CUT = "the file ends inside the record"
HEAD_BYTES = 512
BLOCK_BYTES = 1 << 20
# A larger file is read in blocks: a mapping keeps a page table of a five-hundredth of its size.
MOST_MAPPED_BYTES = 8 << 30
# How many remote files are begun before their turn, so that small ones do not each wait for a request.
_FILES_AHEAD = 4
# Stands for the version of an object whose store gives none, so that no other process trusts what is cached of it.
_THIS_PROCESS = os.urandom(8).hex()


@dataclass(frozen=True)
class RecordFile:
    """A file of records.

    Args:
        name: As the user gave it, less any credentials, for messages.
        path: Absolute, so that changing directory does not lose the file. For a URL, the same as `name`.
        compression: None to detect it.
        remote: For a URL, how to reach the object, and the one version of it that is read.
    """

    name: str
    path: str
    compression: str | None
    remote: Remote | None = None

    def open(self, check: Check = carry_on) -> BinaryIO:
        """The file, unbuffered. A remote one has no descriptor, and calls `check` while it waits."""
        if self.remote:
            return cast(BinaryIO, Download(*self.remote, check))
        if not stat.S_ISREG(os.stat(self.path).st_mode):
            raise ValueError(
                f"{self.name} is not a regular file. Pipes and devices cannot be read twice, so save it first."
            )
        return open(self.path, "rb", buffering=0)

    @property
    def size(self) -> int:
        return self.remote.info.size if self.remote else os.path.getsize(self.path)

    @property
    def identity(self) -> str:
        """What names the file in the cache."""
        return _urls.identity(self.remote.address.url) if self.remote else os.path.realpath(self.path)

    def version(self, file: BinaryIO | None = None) -> tuple[int | str, ...]:
        """What changes when the file does: of the open file, if one is given."""
        if self.remote:
            return self.remote.info.size, self.remote.info.tag or _THIS_PROCESS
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


def find_files(
    names: Any, compression: str | None = None, storage_options: Mapping[str, Any] | None = None
) -> tuple[RecordFile, ...]:
    """The files for paths, URLs, patterns, folders and shard specs."""
    return tuple(
        RecordFile(found, os.path.abspath(found), compression)
        if isinstance(found, str)
        else RecordFile(found.address.name, found.address.name, compression, found)
        for found in locate(names, storage_options)
    )


def read_head(file: BinaryIO) -> bytes:
    """The first bytes of an open file, which is left at its start."""
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return head


def rewound(file: BinaryIO) -> contextlib.AbstractContextManager[BinaryIO]:
    """The open file from its start, for a ``with`` that leaves it open."""
    file.seek(0)
    return contextlib.nullcontext(file)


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
        head, remote = read_head(file), self._source.remote
        compression = self._source.compression_of(head)
        size = remote.info.size if remote else os.fstat(file.fileno()).st_size
        mappable = not (compression or remote) and size <= MOST_MAPPED_BYTES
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
            except DataLossError as error:
                error.offset, error.record = self.offset, self.number
                raise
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


def stream(source: RecordFile, file: BinaryIO | None = None) -> Generator[_native.Records, None, None]:
    """The file's records in order, in lots, with no index. It closes `file`, the source already open, if given."""
    walker = Walker(source, 4096)
    with file or source.open() as file:
        for segment, offsets in walker.file(file):
            count = len(offsets) - 1
            yield _native.Records.of(
                segment, offsets[:-1], offsets[1:], _native.span(0, walker.number - count, count)[1]
            )


def streams(sources: Iterable[RecordFile], check: Check) -> Iterator[Generator[_native.Records, None, None]]:
    """The `stream` of each file. Remote ones are opened, which starts to fetch them, before their turn."""
    opened = ((source, source.open(check) if source.remote else None) for source in sources)
    ahead = deque(itertools.islice(opened, 1))
    while ahead:
        ahead.extend(itertools.islice(opened, _FILES_AHEAD + 1 - len(ahead)))
        yield stream(*ahead.popleft())
