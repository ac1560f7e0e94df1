"""Guesses at how much memory a user's value holds, by which reads are sized."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from plait._core.faults import pass_on_interrupt
from plait._core.ownership import attributes
from plait._core.ragged import Ragged, flat_values

_OBJECT_BYTES = 32
# What an object that cannot be seen into is taken to hold, so that a read has only some hundreds of them.
_UNSEEN_BYTES = 32 << 10


def size_of(value: Any, depth: int = 4) -> int:
    """About how many bytes it holds, to this depth. The first item of a list or an array stands for them all."""
    if isinstance(value, Ragged):
        value = flat_values(value)
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject and value.size and depth:
            return value.size * size_of(value.flat[0], depth - 1)
        return value.nbytes
    if isinstance(value, np.generic | int | float | None):
        return _OBJECT_BYTES
    if isinstance(value, bytes | str | bytearray):
        return _OBJECT_BYTES + len(value)
    if isinstance(value, list | tuple) and depth:
        sample = value[:1] if isinstance(value, list) else value[:8]
        return _OBJECT_BYTES + len(value) * sum([size_of(item, depth - 1) for item in sample]) // max(len(sample), 1)
    if hasattr(type(value), "nbytes") and type(size := _stated_size(value)) is int:
        return size
    parts = value if isinstance(value, Mapping) else attributes(value)
    if not (parts and depth):
        return _UNSEEN_BYTES
    return sum([size_of(part, depth - 1) for part in itertools.islice(parts.values(), 64)])


def _stated_size(value: Any) -> Any:
    try:
        return value.nbytes
    except Exception as error:
        # A sparse tensor of PyTorch's refuses to say.
        pass_on_interrupt(error)
        return None
