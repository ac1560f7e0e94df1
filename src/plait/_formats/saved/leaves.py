"""How one leaf of a saved element is stored as features, and read back."""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core.chunk import Array, Chunk, Items, VarLen
from plait._core.errors import ParseError
from plait._core.ragged import Ragged, flat_values, splits_of, unchecked
from plait._core.specs import RaggedSpec, Shape, TensorSpec, VarLenSpec, array_dtype, dtype_name
from plait._core.values import OBJECT, as_array, is_array_like, object_array
from plait._formats.example.fields import Column, Field, Form, Kind

Ints = NDArray[np.int64]
# A feature of each row, as `_native.serialize_rows` takes it: the key, all the values, and the row splits.
Feature = tuple[str, Any, Ints]

MAX_RANK = 32
MAX_VALUES = 2**31
_INT, _FLOAT, _BYTE = np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.uint8)
PYTHON_DTYPES: dict[type, np.dtype[Any]] = {
    bool: np.dtype(bool),
    int: _INT,
    float: np.dtype(np.float64),
    complex: np.dtype(np.complex128),
}
# File names that are not UTF-8 reach Python as lone surrogates.
_ENCODE = operator.methodcaller("encode", "utf-8", "surrogatepass")
_DECODE = operator.methodcaller("decode", "utf-8", "surrogatepass")


@dataclasses.dataclass(frozen=True)
class Leaf:
    """What all the elements have at one place in their structure.

    Args:
        key: Of the feature that holds the values. ``key:shape`` and ``key:lengths0``… hold the rest.
        dtype: A NumPy dtype, `bytes` or `str`; None if the leaf is None.
        shape: Of the values, with None where elements differ. For a `Ragged`, of the array at its bottom.
        ragged: The levels of row splits, if the leaf is a `Ragged`.
        variable: It is declared variable-length.
        python: It is a Python number.
        declared: The shape in `element_spec`, which may say less than `shape`.
    """

    key: str
    dtype: Any
    shape: Shape | None
    ragged: int = 0
    variable: bool = False
    python: bool = False
    declared: Shape | None = None

    @property
    def fixed(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def kind(self) -> Kind:
        dtype = array_dtype(self.dtype)
        return Kind.INT if dtype == _INT else Kind.FLOAT if dtype == _FLOAT else Kind.BYTES

    @property
    def raw(self) -> bool:
        """Whether it is stored as one string of raw bytes, since an Example has no list of its dtype."""
        return self.kind is Kind.BYTES and isinstance(self.dtype, np.dtype)

    @property
    def least_bytes(self) -> int:
        """No record that holds this leaf is smaller."""
        if not self.fixed or self.dtype is None:
            return 0
        return _count(self.shape) * (self.dtype.itemsize if self.raw or self.kind is Kind.FLOAT else 1)

    @property
    def spec(self) -> TensorSpec:
        dtype = OBJECT if self.dtype is None else self.dtype
        if self.python:
            dtype = {"float64": _FLOAT, "complex128": np.dtype(np.complex64)}.get(dtype.name, dtype)
        if self.ragged:
            return RaggedSpec(self.declared, dtype, self.ragged)
        return (VarLenSpec if self.variable else TensorSpec)(self.declared, dtype)


def _count(shape: Any) -> int:
    return int(math.prod(shape))


# Writing


class Rows(NamedTuple):
    """One leaf of a chunk's elements, taken apart."""

    dtype: Any  # None if there are no values to tell it by
    values: Any  # a flat array, or a list of bytes
    shapes: Ints | list[tuple[int, ...]]
    lengths: list[tuple[Ints, Ints]]  # for each level of a `Ragged`: its rows' lengths, and those parted by element
    variable: bool = False
    python: bool = False
    # The dtype that empty arrays suggest. An empty list has none of its own.
    hint: Any = None


def _flat(array: NDArray[Any]) -> tuple[Any, Any]:
    """The dtype of an array's values, or None if it is empty, and the values."""
    if array.dtype != OBJECT:
        if array.dtype.hasobject or not array.dtype.itemsize:
            raise TypeError(f"has dtype {array.dtype}, which cannot be stored.")
        return array.dtype if array.size else None, np.ascontiguousarray(array).reshape(-1)
    items = array.reshape(-1).tolist()
    kinds = {
        bytes if issubclass(kind, bytes) else str if issubclass(kind, str) else kind for kind in set(map(type, items))
    }
    if kinds == {bytes, str}:
        raise ValueError("is bytes in some places and text in others. Encode or decode it in a map.")
    if stray := kinds - {bytes, str}:
        raise TypeError(
            f"holds a {stray.pop().__name__}, but only numbers, bytes, text, None and arrays of those can be stored."
        )
    return (str, list(map(_ENCODE, items))) if kinds == {str} else (bytes if kinds else None, items)


def _hint(array: NDArray[Any]) -> Any:
    return bytes if array.dtype == OBJECT else array.dtype


def _stacked(values: NDArray[Any], python: bool = False) -> Rows:
    shapes = np.tile(np.array(values.shape[1:], np.int64), (len(values), 1))
    return Rows(*_flat(values), shapes, [], False, python, _hint(values))


def _variable(rows: Ragged) -> Rows:
    splits, inner, lengths = rows.row_splits, rows.values, []
    while isinstance(inner, Ragged):
        lengths.append((np.diff(inner.row_splits), splits))
        splits, inner = inner.row_splits[splits], inner.values
    shapes = np.tile(np.array(inner.shape, np.int64), (len(rows), 1))
    shapes[:, 0] = np.diff(splits)
    return Rows(*_flat(inner), shapes, lengths, True, False, _hint(inner))


def _levels(row: Any) -> list[Ints]:
    return [np.diff(row.row_splits), *_levels(row.values)] if isinstance(row, Ragged) else []


def _as_stored(row: Any) -> NDArray[Any]:
    if type(row) in PYTHON_DTYPES and not isinstance(row, int):
        return np.array(row, PYTHON_DTYPES[type(row)])
    if isinstance(row, bytearray) or not (is_array_like(row) or isinstance(row, int | bytes | str | list | Ragged)):
        raise TypeError(
            f"is a {type(row).__name__} in an element, but only numbers, bytes, text and arrays of those can be "
            "stored, or None in every element."
        )
    return as_array(flat_values(row) if isinstance(row, Ragged) else row)


def one_dtype(dtypes: Sequence[Any]) -> Any:
    """The dtype that all share, or None if none has one."""
    found = list({str(dtype): dtype for dtype in dtypes if dtype is not None}.values())
    if len(found) > 1:
        raise ValueError(
            f"is {dtype_name(found[0])} in one element and {dtype_name(found[1])} in another. Cast it in a map."
        )
    return found[0] if found else None


def _listed(rows: list[Any]) -> Rows:
    kinds = set(map(type, rows))
    if kinds <= {bytes, str}:
        return _stacked(object_array(rows))
    if len(kinds) == 1 and (kind := type(rows[0])) in PYTHON_DTYPES:
        return _stacked(as_array(rows) if kind is int else np.array(rows, PYTHON_DTYPES[kind]), python=True)
    arrays, levels = list(map(_as_stored, rows)), list(map(_levels, rows))
    if len(set(map(len, levels))) > 1:
        raise ValueError("is ragged to different depths in different elements.")
    dtypes, pieces = zip(*map(_flat, arrays), strict=True)
    dtype = one_dtype(dtypes)
    filled = [piece for piece in pieces if len(piece)]
    values = np.concatenate(filled, dtype=dtype) if isinstance(dtype, np.dtype) else list(itertools.chain(*filled))
    lengths = [(np.concatenate(level), splits_of(list(map(len, level)))) for level in zip(*levels, strict=True)]
    return Rows(dtype, values, [array.shape for array in arrays], lengths, hint=_hint(arrays[0]))


def take_apart(chunk: Chunk) -> Rows | None:
    """A ready chunk of leaves, or None if they are all None. Errors go on from the leaf's name."""
    if isinstance(chunk, Array) and not (chunk.values.dtype == OBJECT and chunk.values.ndim == 1):
        return _stacked(chunk.values)
    if isinstance(chunk, VarLen):
        return _variable(chunk.values)
    rows = chunk.values if isinstance(chunk, Items) else chunk.rows()
    return None if set(map(type, rows)) == {type(None)} else _listed(rows)


def common_shape(shapes: Sequence[Shape | None]) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return None
    return tuple(axes[0] if len(set(axes)) == 1 else None for axes in zip(*known, strict=True))


def features_of(key: str, rows: Rows) -> tuple[list[Feature], Shape | None]:
    """The features that store these rows, and the shape that covers them."""
    if isinstance(rows.shapes, list):
        axes = np.fromiter(itertools.chain(*rows.shapes), np.int64)
        ranks, sizes = np.array(list(map(len, rows.shapes))), np.array(list(map(_count, rows.shapes)), np.int64)
        shape = common_shape(list(set(rows.shapes)))
    else:
        table = rows.shapes
        axes, ranks, sizes = table.reshape(-1), np.full(len(table), table.shape[1]), table.prod(axis=1)
        shape = tuple(int(axis[0]) if (axis == axis[0]).all() else None for axis in table.T)
    if ranks.max() > MAX_RANK:
        raise ValueError(f"has more than {MAX_RANK} axes.")
    values: Any = rows.values if rows.dtype is not None else []
    if Leaf(key, rows.dtype, None).raw:
        values, sizes = values.view(_BYTE), sizes * values.itemsize
    features = [(key, values, splits_of(sizes)), (f"{key}:shape", axes, splits_of(ranks))]
    return features + [(f"{key}:lengths{at}", *level) for at, level in enumerate(rows.lengths)], shape


# Reading


def _texts(values: NDArray[Any]) -> NDArray[Any]:
    return np.fromiter(map(_DECODE, values.flat), OBJECT, values.size).reshape(values.shape)


def _refuse(leaf: Leaf, wrong: Any) -> None:
    if np.any(wrong):
        raise ParseError("does not fit the dataset's description.", None, int(np.argmax(wrong)), leaf.key)


def _decoded(leaf: Leaf, values: NDArray[Any]) -> NDArray[Any]:
    try:
        return _texts(values) if leaf.dtype is str else values
    except UnicodeDecodeError:
        # A chunk that fails is tried again in smaller pieces, down to the one record.
        raise ParseError("is not UTF-8, but the dataset's description says it is text.", None, 0, leaf.key) from None


def _ints(key: str) -> Column:
    return Column(key, key, Form.LIST, Kind.INT, _INT, required=False)


def leaf_field(leaf: Leaf) -> Field:
    """How the parser reads a leaf that is not None."""
    dtype, key = array_dtype(leaf.dtype), leaf.key
    if leaf.least_bytes and not (leaf.variable or leaf.ragged):
        shape, size = tuple(axis or 0 for axis in leaf.shape or ()), _count(leaf.shape)
        form, size = (Form.RAW, size * dtype.itemsize) if leaf.raw else (Form.FIXED, size)
        column = Column(key, key, form, leaf.kind, dtype, shape, size, str(shape))
        if leaf.python:
            return Field((column,), leaf.spec, lambda values: Items(values.tolist(), owned=True))
        return Field((column,), leaf.spec, (lambda v: Array(_decoded(leaf, v))) if leaf.dtype is str else Array)
    form, size = (Form.RAW_LIST, dtype.itemsize) if leaf.raw else (Form.LIST, 1)
    column = Column(key, key, form, leaf.kind, dtype, (), size, dtype_name(leaf.dtype), required=False)
    others = [_ints(f"{key}:shape"), *(_ints(f"{key}:lengths{at}") for at in range(leaf.ragged))]

    def finish(parsed: Any, shapes: Any, *levels: Any) -> Chunk:
        return _put_together(leaf, _decoded(leaf, parsed[0]), parsed[1] // size, shapes, levels)

    return Field((column, *others), leaf.spec, finish)


def _checked_shapes(leaf: Leaf, axes: Ints, splits: Ints, sizes: Ints) -> Ints:
    """Each row's shape, padded with ones, once it is known to hold the row's values and to fit the leaf."""
    ranks = np.diff(splits)
    _refuse(leaf, ranks > MAX_RANK if leaf.shape is None else ranks != len(leaf.shape))
    table = np.ones((len(ranks), int(ranks.max())), np.int64)
    table[np.arange(table.shape[1]) < ranks[:, None]] = axes
    _refuse(leaf, ((table < 0) | (table > MAX_VALUES)).any(axis=1))
    _refuse(leaf, np.maximum(table, 1).prod(axis=1, dtype=np.float64) > MAX_VALUES)
    _refuse(leaf, table.prod(axis=1) != sizes)
    for at, axis in enumerate(leaf.shape or ()):
        _refuse(leaf, axis is not None and table[:, at] != axis)
    return table


def _put_together(leaf: Leaf, values: NDArray[Any], splits: Ints, shapes: Any, levels: Sequence[Any]) -> Chunk:
    table = _checked_shapes(leaf, shapes[0], shapes[1], np.diff(splits))
    counts = table[:, 0] if leaf.variable or leaf.ragged else None
    for lengths, parted in reversed(levels):
        wrong = np.diff(splits_of(lengths)[parted]) != counts
        wrong[np.searchsorted(parted, np.flatnonzero((lengths < 0) | (lengths > MAX_VALUES)), "right") - 1] = True
        _refuse(leaf, wrong)
        counts = np.diff(parted)
    if leaf.variable:
        whole: Any = values.reshape(int(table[:, 0].sum()), *table[0, 1:].tolist())
        for lengths, _ in reversed(levels):
            whole = unchecked(whole, splits_of(lengths))
        return VarLen(unchecked(whole, splits_of(np.diff(levels[0][1]) if levels else table[:, 0])))
    pieces, row_shapes = unchecked(values, splits), map(np.ndarray.tolist, unchecked(*shapes))
    rows: list[Any] = list(map(np.ndarray.reshape, pieces, row_shapes))
    for level in reversed(levels):
        rows = list(map(unchecked, rows, map(splits_of, unchecked(*level))))
    return Items(rows if leaf.shape else [row if row.ndim else row[()] for row in rows], owned=True)
