"""A file of arrays and some plain data, for what formats keep in the cache folder.

The arrays lie at multiples of 64. After them come a JSON table of them, its length and CRC32C, and `_END`.
"""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import faults
from plait._storage import cache_folder
from plait._storage.entry_bytes import entry_bytes

VERSION = 1
_END = b"PLAITARR" + VERSION.to_bytes(4, "little")
_TRAILER = struct.Struct("<QI12s")


class Stored(NamedTuple):
    facts: Any
    arrays: list[NDArray[Any]]


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def encoded(facts: Any, arrays: Iterable[NDArray[Any]]) -> Iterator[Any]:
    """The file in pieces. The arrays may be made as they are needed."""
    table, at = [], 0
    for array in arrays:
        data = _bytes_of(array)
        table.append((array.dtype.str, array.shape, at, _native.crc32c(data)))
        yield from (data.data, bytes(-len(data) % 64))
        at += len(data) + -len(data) % 64
    text = json.dumps([facts, table]).encode()
    yield text + _TRAILER.pack(len(text), _native.crc32c(text), _END)


def decoded(file: BinaryIO, verified: bool = True) -> Stored | None:
    """None if it is damaged or of another version. Unless it is `verified`, the arrays are not read."""
    data, mapped = entry_bytes(file)
    if len(data) < _TRAILER.size:
        return None
    length, checksum, end = _TRAILER.unpack(data[-_TRAILER.size :].tobytes())
    text = data[: -_TRAILER.size][-length:].tobytes() if end == _END else b""
    if not text or _native.crc32c(text) != checksum:
        return None
    (facts, table), arrays = json.loads(text), []
    for name, shape, at, checksum in table:
        stored = data[at : at + math.prod(shape) * np.dtype(name).itemsize]
        if (verified or not mapped) and _native.crc32c(stored) != checksum:
            return None
        arrays.append(stored.view(name).reshape(shape))
    if mapped:
        _native.release_pages(data)
    return Stored(facts, arrays)


def load(path: str) -> Stored | None:
    with faults.suppress(OSError, ValueError), open(path, "rb") as file:
        return decoded(file)
    return None


def store(path: str, stored: Stored) -> Stored:
    """Keeps it in the cache folder, and returns the copy of it to use."""
    cache_folder.store(path, *encoded(*stored))
    return load(path) or stored
