"""Reading a TFRecord file in order."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import BinaryIO

from plait import _native
from plait._core.errors import DataLossError
from plait._runtime.threads import Check
from plait._storage.data_file import CUT, DataFile, rewound
from plait._storage.head_start import with_head_start
from plait._storage.index_file import Offsets
from plait._storage.inflate import BrokenStreamError, by_magic, inflate, wrong_compression
from plait._storage.sniff import looks_like, opening_text

Lots = Iterator[tuple[_native.Segment, Offsets]]

FRAMING = _native.Framing.of_records()
FOREIGN = "this is not a TFRecord file."
_HEADER_BYTES = 12
HEAD_BYTES = 512
BLOCK_BYTES = 1 << 20
# A larger file is read in blocks: a mapping keeps a page table of a five-hundredth of its size.
MOST_MAPPED_BYTES = 8 << 30
# How many remote files are begun before their turn, so that small ones do not each wait for a request.
_FILES_AHEAD = 4


def detect(head: bytes) -> str:
    """A record file's compression. Plain records can begin with gzip's or zlib's magic, and text with zlib's."""
    plain = _native.valid_header(head) or (len(head) >= _HEADER_BYTES and opening_text(head))
    return "" if plain else by_magic(head)


def compression_of(source: DataFile, head: bytes) -> str:
    """The compression of the file that starts so. It must be the one that the user named, if any."""
    found = detect(head)
    if found and source.remote and source.remote.address.encoding(source.remote.info)[0]:
        # To its owner, an object with a Content-Encoding may well be a plain file.
        return found
    if source.compression is None or not head or found == source.compression:
        return found
    if found or _native.valid_header(head):
        raise wrong_compression(source, found)
    return source.compression


def foreign(head: bytes) -> str | None:
    """What to say of a file that starts so, if it is of some other known kind."""
    guess = None if _native.valid_header(head) else looks_like(head)
    return guess and f"{FOREIGN} It looks like {guess}."


def at_start(reason: str) -> str:
    """The reason for damage at a file's first byte."""
    unsure = ", so either the file's start is damaged or it is of some other kind"
    return reason + unsure * reason.endswith("record's length is wrong")


def loss(source: DataFile, reason: str, offset: int, record: int, head: bytes = b"") -> DataLossError:
    """The error for damage. If the file's `head` is not a record's, it says what the file looks like."""
    return DataLossError(reason if offset else foreign(head) or at_start(reason), source.name, offset, record)


def read_head(file: BinaryIO) -> bytes:
    """The first bytes of an open file, which is left at its start."""
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return head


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

    def __init__(self, source: DataFile, most: int) -> None:
        self._source, self._most = source, most
        self.offset = self.number = 0  # of the next record
        self._needed = 0  # bytes from there that make a whole record

    def file(self, file: BinaryIO) -> Lots:
        head, remote = read_head(file), self._source.remote
        compression = compression_of(self._source, head)
        size = remote.info.size if remote else os.fstat(file.fileno()).st_size
        mappable = not (compression or remote) and size <= MOST_MAPPED_BYTES
        source = self._source
        segment = _native.mapped_segment(source.name, source.path, file.fileno(), size) if mappable else None
        if segment is not None:
            yield from self._segment(segment)
        if segment is None or segment.faulted:
            file.seek(self.offset)
            yield from self.pieces(contents(file, compression), head)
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
            if segment.faulted:
                return
            if fault:
                raise self._loss(fault, segment.slice(self.offset, HEAD_BYTES))

    def _loss(self, reason: str, head: bytes) -> DataLossError:
        return loss(self._source, reason, self.offset, self.number, head)


def stream(source: DataFile, file: BinaryIO | None = None) -> Generator[_native.Spans, None, None]:
    """The file's records in order, in lots, with no index. It closes `file`, the source already open, if given."""
    walker = Walker(source, 4096)
    with file or source.open() as file:
        for segment, offsets in walker.file(file):
            count = len(offsets) - 1
            yield _native.Spans.of(
                segment, offsets[:-1], offsets[1:], _native.span(0, walker.number - count, count)[1], FRAMING
            )


def streams(sources: Sequence[DataFile], check: Check) -> Iterator[Iterator[_native.Spans]]:
    """The `stream` of each file."""
    begun = with_head_start(sources, lambda source: stream(source, source.open(check)), check)
    return begun or _opened_ahead(sources, check)


def _opened_ahead(sources: Sequence[DataFile], check: Check) -> Iterator[Iterator[_native.Spans]]:
    """Remote files are opened, which starts to fetch them, before their turn."""
    opened = ((source, source.open(check) if source.remote else None) for source in sources)
    ahead = deque(itertools.islice(opened, 1))
    while ahead:
        ahead.extend(itertools.islice(opened, _FILES_AHEAD + 1 - len(ahead)))
        yield stream(*ahead.popleft())
