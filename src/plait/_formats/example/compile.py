"""Checks feature specs, plait's or TensorFlow's, and turns each into a `Field`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._core.arguments import choice
from plait._core.chunk import Chunk, Items, VarLen
from plait._core.ragged import unchecked
from plait._core.specs import RaggedSpec, TensorSpec, VarLenSpec, array_dtype, as_dtype, as_shape, dtype_name
from plait._core.values import cast, fill_value
from plait._formats.example.features import FixedLenFeature, RawFeature, VarLenFeature
from plait._formats.example.fields import KIND_DTYPES, Column, Field, Form, Kind
from plait._formats.example.partitions import partitioned

MAX_FEATURE_BYTES = 2**31  # no record is larger


def _kind(dtype: Any) -> tuple[Kind, Any]:
    dtype = as_dtype(dtype)
    for kind, known in KIND_DTYPES.items():
        if dtype_name(dtype) == dtype_name(known):
            return kind, known
    raise TypeError(
        f"an Example holds only np.int64, np.float32 and bytes, not {dtype_name(dtype)}. Cast it in a map, or "
        "use RawFeature."
    )


def _fixed_shape(shape: Any) -> tuple[int, ...]:
    axes = as_shape(shape)
    if axes is None or None in axes:
        raise ValueError(
            f"the shape must be fully known, not {axes}. Use VarLenFeature or FixedLenSequenceFeature if "
            "lengths differ."
        )
    known = tuple(axis or 0 for axis in axes)
    if not 0 < math.prod(known) < MAX_FEATURE_BYTES:
        raise ValueError(f"the shape {known} must hold at least one value and fewer than 2**31.")
    return known


def _step(name: str, feature: Any) -> Callable[[], Field]:
    return functools.partial(compile_feature, name, feature, False)


def _fixed_len(name: str, feature: Any) -> Field:
    (kind, dtype), shape = _kind(feature.dtype), _fixed_shape(feature.shape)
    size, fallback = math.prod(shape), []
    if feature.default_value is not None:
        default = cast(feature.default_value, array_dtype(dtype))
        if default.size != size:
            raise ValueError(f"default_value has {default.size} values, but shape {shape} needs {size}.")
        fallback = [_as_bytes(value) for value in default.flat] if kind is Kind.BYTES else [default.tobytes()]
    column = Column(name, name, Form.FIXED, kind, array_dtype(dtype), shape, size, str(shape), not fallback, fallback)
    step = _step(name, FixedLenFeature(shape[1:], dtype)) if shape and not fallback else None
    return Field((column,), TensorSpec(shape, dtype), direct=True, step=step)


def _as_bytes(value: Any) -> bytes:
    if not isinstance(value, bytes | str):
        raise TypeError(f"{value!r} is not bytes or text.")
    return value.encode() if isinstance(value, str) else bytes(value)


def _rows(column: tuple[NDArray[Any], NDArray[np.int64]]) -> Chunk:
    return VarLen(unchecked(*column))


def _value_key(name: str, feature: Any) -> str:
    key = getattr(feature, "value_key", None)
    if not isinstance(key, str | None):
        raise TypeError(f"value_key must be text, not {key!r}.")
    return key or name


def _var_len(name: str, feature: Any) -> Field:
    kind, dtype = _kind(feature.dtype)
    column = Column(name, _value_key(name, feature), Form.LIST, kind, array_dtype(dtype), required=False)
    if getattr(feature, "partitions", ()):
        return partitioned(column, dtype, feature.partitions)
    return Field(
        (column,), VarLenSpec((None,), dtype), _rows, direct=True, step=_step(name, FixedLenFeature((), dtype))
    )


def _fixed_sequence(name: str, feature: Any) -> Field:
    if not feature.allow_missing:
        raise ValueError("in an Example, FixedLenSequenceFeature needs allow_missing=True.")
    (kind, dtype), shape = _kind(feature.dtype), _fixed_shape(feature.shape)
    size = math.prod(shape)

    def finish(column: Any) -> Chunk:
        return VarLen(unchecked(column[0].reshape(-1, *shape), column[1] // size))

    column = Column(name, name, Form.LIST, kind, array_dtype(dtype), (), size, str(shape), required=False)
    padding = fill_value(feature.default_value, np.empty(0, column.dtype))
    step = _step(name, FixedLenFeature(shape, dtype))
    return Field((column,), VarLenSpec((None, *shape), dtype), finish, direct=not shape, padding=padding, step=step)


def _raw(name: str, feature: Any) -> Field:
    dtype, shape = as_dtype(feature.dtype), as_shape(feature.shape)
    if array_dtype(dtype).hasobject:
        raise TypeError(f"RawFeature needs a dtype of numbers, not {dtype_name(dtype)}.")
    if shape is None or shape.count(None) > 1:
        raise ValueError(
            f"RawFeature can work out one axis at most, but its shape is {shape}. TensorFeature stores its own shape."
        )
    known = _fixed_shape([axis for axis in shape if axis is not None])
    size, described = math.prod(known) * dtype.itemsize, f"shape {shape} of {dtype.name}"
    step = _step(name, RawFeature(shape[1:], dtype)) if shape and None not in shape[1:] else None
    if None not in shape:
        return Field(
            (Column(name, name, Form.RAW, Kind.BYTES, dtype, known, size, described),),
            TensorSpec(shape, dtype),
            direct=True,
            step=step,
        )

    def finish(column: Any) -> Chunk:
        rows = unchecked(column[0].reshape(-1, *known), column[1] // size)
        if shape[0] is None:
            return VarLen(rows)
        return Items([row.reshape([len(row) if axis is None else axis for axis in shape]) for row in rows], owned=True)

    spec = (VarLenSpec if shape[0] is None else TensorSpec)(shape, dtype)
    return Field(
        (Column(name, name, Form.RAW_LIST, Kind.BYTES, dtype, (), size, described),),
        spec,
        finish,
        direct=not known,
        step=step,
    )


def _class(label: Any) -> tuple[bytes, int | None]:
    """A class's text, and its number if it has one."""
    if isinstance(label, int | np.integer):
        return b"%d" % label, int(cast(label, np.dtype(np.int64)))
    text = _as_bytes(label)
    return text, int(text) if text.removeprefix(b"-").isdigit() and len(text) < 19 else None


def _labels(name: str, feature: Any) -> Field:
    on_empty = choice("on_empty", feature.on_empty, "warn", "raise", "ignore")
    classes = [_class(label) for label in feature.classes]
    if not classes or len({text for text, _ in classes}) < len(classes):
        raise ValueError("classes must hold at least one label, and none twice.")
    separator = b"" if feature.sep is None else _as_bytes(feature.sep)
    if feature.sep is not None and not separator:
        raise ValueError("sep must not be empty.")
    size, dtype = len(classes), np.dtype(np.float32)
    column = Column(
        name, name, Form.LABELS, Kind.NONE, dtype, (size,), size, "", on_empty == "raise", (), classes, separator
    )
    return Field((column,), TensorSpec((size,), dtype), direct=on_empty != "warn", warns=on_empty == "warn")


def _fixed_steps(name: str, feature: Any) -> Field:
    if feature.default_value is not None:
        raise ValueError("a feature list takes no default_value. Pass padding_values to padded_batch.")
    (kind, dtype), shape = _kind(feature.dtype), _fixed_shape(feature.shape)
    column = Column(
        name, name, Form.STEPS, kind, array_dtype(dtype), (), math.prod(shape), str(shape), not feature.allow_missing
    )
    padding = fill_value(None, np.empty(0, column.dtype))

    def finish(column: Any) -> Chunk:
        return VarLen(unchecked(column[0].reshape(-1, *shape), column[1]))

    step = _step(name, FixedLenFeature(shape, dtype))
    return Field((column,), VarLenSpec((None, *shape), dtype), finish, padding=padding, step=step)


def _ragged_steps(name: str, feature: Any) -> Field:
    kind, dtype = _kind(feature.dtype)
    column = Column(name, _value_key(name, feature), Form.STEPS, kind, array_dtype(dtype), size=0, required=False)
    if getattr(feature, "partitions", ()):
        return partitioned(column, dtype, feature.partitions)

    def finish(column: Any) -> Chunk:
        values, row_splits, step_splits = column
        return VarLen(unchecked(unchecked(values, step_splits), row_splits))

    return Field((column,), RaggedSpec((None, None), dtype), finish, step=_step(name, VarLenFeature(dtype)))


# By the class's name, which serves for TensorFlow's specs without importing it.
_CONTEXT: dict[str, Callable[[str, Any], Field]] = {
    "FixedLenFeature": _fixed_len,
    "VarLenFeature": _var_len,
    "RaggedFeature": _var_len,
    "FixedLenSequenceFeature": _fixed_sequence,
    "RawFeature": _raw,
    "LabelsFeature": _labels,
}
_LISTS: dict[str, Callable[[str, Any], Field]] = {
    "FixedLenSequenceFeature": _fixed_steps,
    "VarLenFeature": _ragged_steps,
    "RaggedFeature": _ragged_steps,
}


def compile_feature(name: Any, feature: Any, in_list: bool) -> Field:
    """The field for one entry of a spec. A feature of another module compiles itself in ``_field(name)``."""
    if not isinstance(name, str):
        raise TypeError(f"A feature's key must be text, not {name!r}.")
    compiler = (_LISTS if in_list else _CONTEXT).get(type(feature).__name__)
    try:
        if compiler is not None:
            return compiler(name, feature)
        if not in_list and hasattr(feature, "_field") and not isinstance(feature, type):
            field: Field = feature._field(name)
            return field
        wanted = (
            "FixedLenSequenceFeature, VarLenFeature or RaggedFeature" if in_list else "a spec such as FixedLenFeature"
        )
        raise TypeError(f"expected {wanted}, not {feature!r}.")
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"Feature {name!r}: {error}") from None
