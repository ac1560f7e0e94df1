"""What a feature spec compiles to: columns for the native parser, and how they become a chunk."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from plait._core.chunk import Chunk, Finish
from plait._core.specs import TensorSpec


class Form(enum.IntEnum):
    """As in native/formats/plan.h. The comments give what the parser returns for the column."""

    FIXED = 0  # an array
    LIST = 1  # values, row splits
    RAW = 2  # an array
    RAW_LIST = 3  # values, row splits in bytes
    LABELS = 4  # an array
    STEPS = 5  # values, row splits in steps, step splits


class Kind(enum.IntEnum):
    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT = 3


KIND_DTYPES: dict[Kind, Any] = {Kind.BYTES: bytes, Kind.FLOAT: np.dtype(np.float32), Kind.INT: np.dtype(np.int64)}


class Column(NamedTuple):
    """One key to read from each record; see `Column` in native/formats/plan.h."""

    name: Any  # in the parsed dict
    key: str  # in the record
    form: Form
    kind: Kind
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    size: int = 1
    described: str = "()"
    required: bool = True
    fallback: Sequence[bytes] = ()
    classes: Sequence[tuple[bytes, int | None]] = ()
    separator: bytes = b""


class Reader(Protocol):
    """Makes a field's chunk from the records themselves, in a native job beside the parser's."""

    # As `Chunk.light`, going by the records that it has met.
    light: bool

    def start(self, payloads: Any) -> Finish: ...


class Field(NamedTuple):
    """One entry of the parsed dict.

    Args:
        finish: Makes the chunk from what the parser returns for the columns. Without it there is one column, of
            an array. A `ParseError` from it names the feature, and its `record` is the row.
        direct: The native parser's result for a single record needs no finishing.
        heavy: Finishing is real work, such as decoding, which `prefetch` must keep off the caller's thread.
        padding: For a feature that `parse_example` gives dense, the value to pad with.
        warns: A record with no label gets a warning.
        reader: Takes the place of the columns and `finish`. Its errors are like those of `finish`.
    """

    columns: tuple[Column, ...]
    spec: TensorSpec
    finish: Callable[..., Chunk] | None = None
    direct: bool = False
    heavy: bool = False
    padding: Any = None
    warns: bool = False
    reader: Reader | None = None
