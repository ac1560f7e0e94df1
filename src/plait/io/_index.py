"""Where each record of a file is, and the stored form of that."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from plait import _native
from plait.io import _cache
from plait.io._file import Offsets

MAGIC = b"PLAITIDX"
VERSION = 1
# Magic, version, checksum of all that follows it, records, size of the record stream, damaged places.
_HEADER = struct.Struct("<8sIIQQQ")
_CHECKED_FROM = 16
# A larger index is mapped, so that the ranks on a host share one copy.
_MOST_LOADED_BYTES = 16 << 20


class Index(NamedTuple):
    """`offsets` is each record's start and then the last one's end; with damage, all starts and then all ends."""

    offsets: Offsets
    size: int
    damaged: int = 0

    @property
    def records(self) -> int:
        return len(self.offsets) // 2 if self.damaged else len(self.offsets) - 1

    @property
    def starts(self) -> Offsets:
        return self.offsets[: self.records]

    @property
    def ends(self) -> Offsets:
        return self.offsets[len(self.offsets) - self.records :]


def encode(index: Index) -> bytes:
    body = (
        _HEADER.pack(MAGIC, VERSION, 0, index.records, index.size, index.damaged)[_CHECKED_FROM:]
        + index.offsets.tobytes()
    )
    return struct.pack("<8sII", MAGIC, VERSION, _native.crc32c(body)) + body


def decode(data: np.ndarray[tuple[int, ...], np.dtype[np.uint8]]) -> Index | None:
    """The index in these bytes, or None if they are damaged or of another version."""
    if len(data) < _HEADER.size or len(data) % 8:
        return None
    magic, version, checksum, records, size, damaged = _HEADER.unpack_from(data.data)
    offsets = data[_HEADER.size :].view(np.uint64)
    if (magic, version, len(offsets)) != (MAGIC, VERSION, 2 * records if damaged else records + 1):
        return None
    return Index(offsets, size, damaged) if checksum == _native.crc32c(data[_CHECKED_FROM:]) else None


def load(path: str) -> Index | None:
    try:
        with open(path, "rb") as file:
            large = file.seek(0, 2) > _MOST_LOADED_BYTES
            file.seek(0)
            return decode(np.memmap(file, np.uint8, "r") if large else np.frombuffer(file.read(), np.uint8))
    except OSError:
        return None


def store(path: str, index: Index) -> None:
    _cache.store(path, encode(index))
