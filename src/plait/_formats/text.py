"""Files with no framing: lines of text, and records of one size."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import zlib
from collections.abc import Generator, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from plait import _native
from plait._core import faults
from plait._core.errors import DataLossError
from plait._runtime.threads import Check
from plait._storage.data_file import DataFile, rewound
from plait._storage.inflate import BrokenStreamError, by_magic, encoded_as, inflate, wrong_compression
from plait._storage.sniff import RIEGELI, looks_like

Lots = Generator[_native.Spans, None, None]

MOST_LINE_BYTES = 1 << 30
_BLOCK_BYTES = 1 << 18
# How much of a file its compression, encoding and line ending are told from.
_HEAD_BYTES = 1 << 16
# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PAR1\x15")
_DATA = (RIEGELI, b"ARROW1\0", b"\x93NUMPY", b"\x89HDF\r", b"\x89PNG\r")


def is_compressed(source: DataFile) -> bool:
    with source.open() as file:
        return bool(_compression(source, file))


def _compression(source: DataFile, file: BinaryIO) -> str:
    """The compression that the user named, or else the one that the file's start shows."""
    if source.compression == "" and not source.remote:
        return ""
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if encoded := encoded_as(source, head):
        return encoded
    if source.compression == "":
        return ""
    if source.compression is None:
        return "GZIP" if head.startswith(b"\x1f\x8b\x08") else "ZLIB" if _is_zlib(head) else ""
    if head and (found := by_magic(head)) != source.compression:
        raise wrong_compression(source, found)
    return source.compression


def _is_zlib(head: bytes) -> bool:
    """Plain text can begin with zlib's two bytes, so the rest must inflate too."""
    if by_magic(head) != "ZLIB":
        return False
    stream = zlib.decompressobj()
    with faults.suppress(zlib.error):
        stream.decompress(head, 16 * _HEAD_BYTES)
        # A short text may inflate by chance. A stream that is cut so early counts only if it is plainly no ASCII.
        return stream.eof or len(head) > 256 or head[1] > 127
    return False


def _blocks(source: DataFile, check: Check) -> Generator[bytes, None, None]:
    with source.open(check) as file:
        compression = _compression(source, file)
        if compression:
            yield from inflate(lambda: rewound(file), compression)
        else:
            yield from iter(lambda: file.read(_BLOCK_BYTES), b"")


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The start of some blocks, and all of them. Damage is put off until its place."""
    head, broken = b"", None
    try:
        while len(head) < _HEAD_BYTES and (block := next(blocks, None)) is not None:
            head += block
    except (BrokenStreamError, UnicodeError) as error:
        broken = error

    def again() -> Iterator[bytes]:
        yield head
        if broken is not None:
            raise broken
        yield from blocks

    return head[:_HEAD_BYTES], again()


def _as_utf8(source: DataFile, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The text without its byte-order mark, recoded if that says UTF-16 or UTF-32."""
    head, blocks = _peek(blocks)
    if encoding := next((name for mark, name in MARKS.items() if head.startswith(mark)), None):
        return map(str.encode, codecs.iterdecode(blocks, encoding))
    if head.startswith(_ARCHIVES + _DATA) or (head.startswith(b"BZh") and head[4:10] == b"1AY&SY"):
        raise DataLossError(f"this is not a text file. It looks like {looks_like(head)}.", source.name, 0, 0)
    if _native.valid_header(head):
        raise DataLossError("this is not a text file. It looks like a TFRecord file.", source.name, 0, 0)
    zeros = sorted([head[::2].count(0), head[1::2].count(0)])
    if len(head) > 3 and zeros[1] > len(head) / 4 and zeros[0] < zeros[1] / 8:
        reason = "this looks like UTF-16 text with no byte-order mark. Save it as UTF-8."
        raise DataLossError(reason, source.name, 0, 0)
    return itertools.chain([next(blocks).removeprefix(codecs.BOM_UTF8)], blocks)


def _ended_by_returns(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The text with a carriage return in the place of each LF and CRLF."""
    after_return = False
    for block in filter(None, blocks):
        text, after_return = block.removeprefix(b"\n") if after_return else block, block.endswith(b"\r")
        yield text.replace(b"\r\n", b"\r").replace(b"\n", b"\r") if b"\n" in text else text


def lines(source: DataFile, check: Check) -> Lots:
    """The file's lines in lots. Carriage returns are dropped, unless its start has only those: then they end lines."""
    parts: list[bytes] = []
    held = offset = number = 0
    with contextlib.closing(_blocks(source, check)) as raw:
        try:
            head, blocks = _peek(_as_utf8(source, raw))
            end = b"\r" if b"\r" in head[:-1] and b"\n" not in head else b"\n"
            for block in _ended_by_returns(blocks) if end == b"\r" else blocks:
                if cut := block.rfind(end) + 1:
                    lot = _native.split_lines(source.name, offset, [*parts, block], end[0], number)
                    parts, held, offset, number = [], 0, offset + held + cut, number + len(lot)
                    yield lot
                parts.append(block[cut:])
                held += len(block) - cut
                if held > MOST_LINE_BYTES:
                    raise DataLossError(
                        f"the line is longer than {MOST_LINE_BYTES} bytes.", source.name, offset, number
                    )
        except BrokenStreamError as error:
            raise DataLossError(str(error), source.name, offset, number) from None
        except UnicodeError as error:
            reason = f"the text from here on is not in the encoding that its byte-order mark names ({error})."
            raise DataLossError(reason, source.name, None, number) from None
    if last := b"".join(parts).replace(b"\r", b""):
        yield _native.split_lines(source.name, offset, [last, b"\n"], ord("\n"), number)


class Frame(NamedTuple):
    """The sizes in bytes of each record, and of what comes before and after them all."""

    record: int
    header: int
    footer: int

    def as_arguments(self) -> dict[str, int]:
        """The sizes by the names that the user gives them."""
        return {f"{part}_bytes": size for part, size in self._asdict().items()}

    def records_in(self, source: DataFile, size: int) -> int:
        """The number of records in a file of this size. Raises `DataLossError` if they do not fill it."""
        count, rest = divmod(size - self.header - self.footer, self.record)
        if size and (count < 0 or rest):
            reason = (
                f"the file has {size} bytes, which is not a header of {self.header}, whole records of {self.record} "
                f"and a footer of {self.footer}."
            )
            raise DataLossError(reason, source.name, self.header + max(count, 0) * self.record, max(count, 0))
        return max(count, 0)

    def records(self, source: DataFile, check: Check) -> Lots:
        """The file's records in lots, in order."""
        parts: list[bytes] = []
        size = number = offset = 0  # `offset` is that of the first part
        try:
            for block in _blocks(source, check):
                parts.append(block)
                size += len(block)
                whole = (size - self.header - self.footer) // self.record
                if whole > number:
                    segment, numbers = _native.memory_segment(source.name, offset, parts), np.arange(number, whole)
                    starts = (self.header + numbers * self.record).astype(np.uint64)
                    offset, number = self.header + whole * self.record, whole
                    parts = [segment.slice(offset, size - offset)]
                    yield _native.Spans.of(segment, starts, starts + self.record, numbers, None)
        except BrokenStreamError as error:
            raise DataLossError(str(error), source.name, self.header + number * self.record, number) from None
        self.records_in(source, size)
