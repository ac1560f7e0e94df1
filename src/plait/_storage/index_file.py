"""Where each record of a file is, and the stored form of that."""

from __future__ import annotations

import array
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import faults
from plait._storage import cache_folder
from plait._storage.entry_bytes import entry_bytes

Offsets = NDArray[np.uint64]

MAGIC = b"PLAITIDX"
VERSION = 1
# Magic, version, checksum, records, size of the record stream, damaged places, 1 if inflated. The offsets follow.
_HEADER = struct.Struct("<8sIIQQQQ")


class Index(NamedTuple):
    """`offsets` is each record's start and then the last one's end; with damage, all starts and then all ends."""

    offsets: Offsets
    size: int
    damaged: int = 0
    inflated: bool = False

    @property
    def records(self) -> int:
        return len(self.offsets) // 2 if self.damaged else len(self.offsets) - 1

    @property
    def seals(self) -> None:
        return None

    @property
    def starts(self) -> Offsets:
        return self.offsets[: self.records]

    @property
    def ends(self) -> Offsets:
        return self.offsets[len(self.offsets) - self.records :]


class Ranges(NamedTuple):
    """The same for a format that keeps its own index. Pieces of records have `seals`, as in native/storage/spans.h."""

    starts: Offsets
    ends: Offsets
    size: int
    seals: Offsets | None = None

    @property
    def records(self) -> int:
        return len(self.starts)


@dataclass(frozen=True)
class Indexed:
    """A file that is ready for random access. It has no `segment` if its ranges are fetched as they are needed."""

    segment: _native.Segment | None
    index: Index | Ranges
    copy: str = ""  # the path of the plain copy that it is read through


def join(lots: Iterable[Offsets]) -> Offsets:
    """The lots end to end. It grows one array in place, where `np.concatenate` would hold everything twice."""
    joined = array.array("Q")
    for lot in lots:
        joined.frombytes(lot.view(np.uint8).data)
    return np.frombuffer(joined, np.uint64)


def _header(index: Index) -> bytes:
    counts = index.records, index.size, index.damaged, index.inflated
    checksum = _native.crc32c(struct.pack("<QQQQI", *counts, _native.crc32c(index.offsets.view(np.uint8))))
    return _HEADER.pack(MAGIC, VERSION, checksum, *counts)


def decode(data: np.ndarray[tuple[int, ...], np.dtype[np.uint8]]) -> Index | None:
    """The index in these bytes, or None if they are damaged or of another version."""
    if len(data) < _HEADER.size or len(data) % 8:
        return None
    *_, size, damaged, inflated = _HEADER.unpack_from(data.data)
    index = Index(data[_HEADER.size :].view(np.uint64), size, damaged, bool(inflated))
    return index if index.records >= 0 and _header(index) == data[: _HEADER.size].tobytes() else None


def load(path: str) -> Index | None:
    try:
        with open(path, "rb") as file:
            data, mapped = entry_bytes(file)
    except OSError as error:
        faults.pass_on_interrupt(error)
        return None
    index = decode(data)
    if mapped:
        _native.release_pages(data)
    return index


def store(path: str, index: Index) -> Index:
    """Keeps the index in the cache, and returns the copy of it to use."""
    cache_folder.store(path, _header(index), index.offsets.view(np.uint8).data)
    return load(path) or index
