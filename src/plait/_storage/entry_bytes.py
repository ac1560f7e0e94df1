"""The bytes of an entry in the cache folder, such as an index, in a form that keeps a process's own memory flat."""

from __future__ import annotations

import weakref
from collections import Counter
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from plait import _native

# Entries are read until a process holds so much of them, since a disk error under a mapping would end it.
MOST_READ_BYTES = 4 << 20
_PAGE_BYTES = 4096
_MOST_MAPPINGS = 32768  # half of Linux's default limit for a process

_held = Counter[str]()


def _count(data: NDArray[np.uint8], kind: str, amount: int) -> NDArray[np.uint8]:
    _held[kind] += amount
    weakref.finalize(data, _held.subtract, {kind: amount}).atexit = False
    return data


def entry_bytes(file: BinaryIO) -> tuple[NDArray[np.uint8], bool]:
    """The whole file, and whether it is mapped. If so, a host's ranks share one copy, which the system can drop."""
    size, _ = file.seek(0, 2), file.seek(0)
    to_map = size > _PAGE_BYTES and _held["bytes"] + size > MOST_READ_BYTES and _held["mappings"] < _MOST_MAPPINGS
    if to_map and (mapped := _native.map_file(file.fileno(), size)) is not None:
        return _count(mapped, "mappings", 1), True
    return _count(np.frombuffer(file.read(), np.uint8), "bytes", size), False
