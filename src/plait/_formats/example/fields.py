"""What a feature spec compiles to: columns for the native parser, and how they become a chunk."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait._core.chunk import Array, Chunk
from plait._core.specs import TensorSpec
from plait._core.values import OBJECT
from plait._media.decoder import Decoder


class Form(enum.IntEnum):
    """As in native/formats/plan.h. The comments give what the parser returns for the column."""

    FIXED = 0  # an array
    LIST = 1  # values, row splits
    RAW = 2  # an array
    RAW_LIST = 3  # values, row splits in bytes
    LABELS = 4  # an array
    STEPS = 5  # values, row splits in steps, step splits
    INTEGER = 6  # an array
    REAL = 7  # an array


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


class Field(NamedTuple):
    """One entry of the parsed dict.

    Args:
        finish: Makes the chunk from what the parser returns for the columns. A `ParseError` from it
            names the feature, and its `record` is the row.
        direct: The native parser's result for a single record needs no finishing.
        heavy: Finishing is real work, such as decoding, which `prefetch` must keep off the caller's thread.
        padding: For a feature that `parse_example` gives dense, the value to pad with.
        warns: A record with no label gets a warning.
        decoder: Takes the place of `finish`, for a column of one string.
        step: Makes the field for one item of its first axis, if that is a fixed part of its one column.
    """

    columns: tuple[Column, ...]
    spec: TensorSpec
    finish: Callable[..., Chunk] = Array
    direct: bool = False
    heavy: bool = False
    padding: Any = None
    warns: bool = False
    decoder: Decoder | None = None
    step: Callable[[], Field] | None = None

    @property
    def in_place(self) -> bool:
        """Whether a later kernel can take it from the record: as numbers of one shape, or as one string."""
        column = self.columns[0]
        return self.finish is Array and not (column.dtype.hasobject and column.shape)


def string_column(name: str) -> Column:
    """For a feature that holds exactly one string."""
    return Column(name, name, Form.FIXED, Kind.BYTES, OBJECT)


def decoded_field(name: str, decoder: Decoder) -> Field:
    return Field((string_column(name),), decoder.spec, decoder=decoder)
