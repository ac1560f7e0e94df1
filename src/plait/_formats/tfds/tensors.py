"""How each leaf is parsed from the Example. Pictures and encoded sound stay bytes."""

from __future__ import annotations

import collections
import dataclasses
import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._core import structure
from plait._core.chunk import Array, Chunk, Items, VarLen, columns_of
from plait._core.errors import ParseError
from plait._core.faults import suppress
from plait._core.ragged import Ragged, flat_values, join_rows, splits_of, unchecked
from plait._core.specs import RaggedSpec, Shape, TensorSpec, VarLenSpec, fits, reshaped
from plait._formats.example.compile import MAX_FEATURE_BYTES, compile_feature
from plait._formats.example.features import FixedLenFeature, FixedLenSequenceFeature, RaggedFeature, RawFeature
from plait._formats.example.fields import Field
from plait._formats.example.parser import Compiled, Parser
from plait._formats.tfds.features import Leaf, Stored

_NUMBERS = {
    name: np.dtype(name)
    for name in ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
}


def number_dtype(leaf: Leaf) -> np.dtype[Any]:
    if leaf.dtype not in _NUMBERS:
        raise ValueError(f"its dtype, {leaf.dtype!r}, is not one of NumPy's own for numbers.")
    return _NUMBERS[leaf.dtype]


def _listed(key: str, levels: Shape, shape: Shape, dtype: Any, default: Any = None) -> Field:
    """Values of one of an Example's three types, in their shape."""
    whole = (*levels, *shape)
    if len(levels) > 1 and None not in shape:
        rows = [RaggedFeature.RowLengths(f"{key}/ragged_row_lengths_{level}") for level in range(len(levels) - 1)]
        axes = [RaggedFeature.UniformRowLength(axis or 0) for axis in shape]
        return compile_feature(key, RaggedFeature(dtype, f"{key}/ragged_flat_values", [*rows, *axes]), False)
    if len(levels) > 1 or whole.count(None) > 1:
        raise ValueError(f"its shape is {whole}, and TFDS does not store the lengths of those axes.")
    if None not in whole:
        defaults = None if default is None else np.broadcast_to(np.array(default, object), _small(whole)).tolist()
        return compile_feature(key, FixedLenFeature(whole, dtype, defaults), False)
    known = [axis for axis in whole if axis is not None]
    field = compile_feature(key, FixedLenSequenceFeature(known, dtype, allow_missing=True), False)
    if whole[0] is None:
        return field

    def finish(column: Any) -> Chunk:
        axes = [-1 if axis is None else axis for axis in whole]
        return Items([row.reshape(axes) for row in field.finish(column).rows()], owned=True)

    return field._replace(spec=TensorSpec(whole, dtype), finish=finish, direct=False, step=None)


def _small(shape: Any) -> Any:
    if math.prod(shape) > 1 << 22:
        raise ValueError(f"it is optional, and its shape {shape} holds more than the limit of 2**22 values.")
    return shape


def _values(key: str, leaf: Leaf) -> Field:
    """An optional leaf that is absent has the least value of its dtype, as in TFDS."""
    if leaf.dtype == "string":
        return _listed(key, leaf.levels, leaf.shape, bytes, b"" if leaf.optional else None)
    if (dtype := number_dtype(leaf)).kind == "c":
        raise ValueError("an Example cannot hold complex numbers without an encoding.")
    stored = np.dtype(np.float32 if dtype.kind == "f" else np.int64)
    least: Any = 0 if dtype.kind in "bu" else np.iinfo(dtype).min if dtype.kind == "i" else float(np.finfo(dtype).min)
    least = -math.inf if dtype == np.float64 else least
    field = _listed(key, leaf.levels, leaf.shape, stored, least if leaf.optional else None)
    return field if dtype == stored else _cast(key, field, dtype)


def _cast(key: str, field: Field, dtype: np.dtype[Any]) -> Field:
    step = (inner := field.step) and (lambda: _cast(key, inner(), dtype))

    def finish(column: Any, *others: Any) -> Chunk:
        values, splits = column if isinstance(column, tuple) else (column, None)
        cast = values.astype(dtype)
        if dtype.kind != "f" and dtype.itemsize < 8 and (wrong := cast != values).any():
            at = int(wrong.argmax())
            row = at // values[0].size if splits is None else int(np.searchsorted(splits, at, "right")) - 1
            raise ParseError(f"holds {values.flat[at]}, which does not fit its dtype, {dtype}.", None, row, key)
        return field.finish(cast if splits is None else (cast, splits), *others)

    return field._replace(spec=reshaped(field.spec, field.spec.shape, dtype), finish=finish, direct=False, step=step)


def _inflated(data: bytes, most: int) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(data, most + 1)
    if not inflater.eof or inflater.unused_data:
        raise ValueError(f"its zlib stream is cut short, or goes on past the {most:,} bytes that it may hold")
    return data


def _unpacked(strings: list[bytes], shape: Shape, dtype: np.dtype[Any], compressed: bool) -> tuple[Any, list[int]]:
    """The values of the arrays in these strings, end to end, and the bytes of each. One axis may be unknown."""
    size, varies = math.prod(axis for axis in shape if axis is not None) * dtype.itemsize, None in shape
    if compressed:
        most = MAX_FEATURE_BYTES if varies else min(size, MAX_FEATURE_BYTES)
        strings = [_inflated(data, most) for data in strings]
    for found in set(sizes := list(map(len, strings))):
        if found % max(size, 1) if varies else found != size:
            raise ValueError(f"its {found:,} bytes do not make shape {shape} of {dtype}")
    return np.frombuffer(bytearray().join(strings), dtype), sizes


def _nested_like(strings: Any, values: Any) -> Any:
    return (
        unchecked(_nested_like(strings.values, values), strings.row_splits) if isinstance(strings, Ragged) else values
    )


def _encoded(key: str, leaf: Leaf) -> Field:
    """Tensors that are each one string, with their shapes beside them if several axes are unknown."""
    dtype, levels, shape, shaped = number_dtype(leaf), leaf.levels, leaf.shape, leaf.shape.count(None) > 1
    if leaf.stored is Stored.BYTES and not levels and not shaped:
        return compile_feature(key, RawFeature(shape, dtype), False)
    strings = _listed(f"{key}/value" if shaped else key, levels, (), bytes)
    sizes = _listed(f"{key}/shape", levels, (len(shape),), np.int64) if shaped else None
    ragged_items = leaf.in_steps and shape[:1] == (None,) and not shaped
    whole, ragged_rank = (*levels, *shape), max(len(levels) - 1, 0) + ragged_items
    variable, compressed = whole[:1] == (None,) and None not in whole[1:], leaf.stored is Stored.ZLIB
    joins = None not in shape or (None not in shape[1:] and (not levels or (ragged_items and levels[0] is None)))

    def joined(outer: Any) -> Chunk:
        """All the rows at once, where their items make one array."""
        values, sizes = _unpacked(flat_values(outer).ravel().tolist(), shape, dtype, compressed)
        if None in shape:
            values = values.reshape(-1, *shape[1:])
            items = unchecked(values, splits_of(sizes) // (math.prod(values.shape[1:]) * dtype.itemsize))
            return VarLen(_nested_like(outer, items))
        values = values.reshape(*flat_values(outer).shape, *shape)
        return VarLen(_nested_like(outer, values)) if isinstance(outer, Ragged) else Array(values)

    def item_of(data: bytes, own: Shape) -> NDArray[Any]:
        values: NDArray[Any] = _unpacked([data], own, dtype, compressed)[0]
        return values.reshape([-1 if axis is None else axis for axis in own])

    def row_of(outer: Any, stated: Any) -> Any:
        flat = flat_values(outer).tolist() if levels else [outer]
        shapes: list[Any] = (
            list(map(tuple, flat_values(stated).reshape(-1, len(shape)).tolist())) if shaped else [shape] * len(flat)
        )
        if shaped and (len(shapes) != len(flat) or not all(fits(own, shape) and min(own) >= 0 for own in shapes)):
            raise ValueError(f"the shapes that are stored with it do not fit {shape}")
        arrays = [item_of(*pair) for pair in zip(flat, shapes, strict=True)]
        if not levels:
            return arrays[0]
        none = np.empty((0, *(axis or 0 for axis in shape[ragged_items:])), dtype)
        if ragged_items:
            return _nested_like(outer, unchecked(np.concatenate([none, *arrays]), splits_of(list(map(len, arrays)))))
        if len({array.shape for array in arrays}) > 1:
            raise ValueError("its items differ in shape, so they make no one array")
        return _nested_like(outer, np.stack(arrays) if arrays else none)

    def finish(*columns: Any) -> Chunk:
        stored: Any = strings.finish(*columns[: len(strings.columns)])
        if joins:
            # Going row by row finds the one that is at fault.
            with suppress(ValueError, zlib.error):
                return joined(stored.values)
        outers, rows = stored.rows(), list[Any]()
        stated = sizes.finish(*columns[len(strings.columns) :]).rows() if sizes else outers
        for pair in zip(outers, stated, strict=True):
            try:
                rows.append(row_of(*pair))
            except (ValueError, zlib.error) as error:
                raise ParseError(f"cannot be decoded: {error}.", None, len(rows), key) from None
        if variable and not ragged_rank:
            return VarLen(unchecked(join_rows(rows), splits_of(list(map(len, rows)))))
        return Items(rows, owned=True) if ragged_rank or None in whole else Array(np.stack(rows))

    step = (lambda: _encoded(key, dataclasses.replace(leaf, levels=(), in_steps=False))) if len(levels) == 1 else None
    plain = (VarLenSpec if variable else TensorSpec)(whole, dtype)
    spec = RaggedSpec((*(strings.spec.shape or ()), *shape), dtype, ragged_rank) if ragged_rank else plain
    return Field((*strings.columns, *(sizes.columns if sizes else ())), spec, finish, heavy=True, step=step)


def field_of(key: str, leaf: Leaf) -> Field:
    """Raises ValueError, with the reason alone, for a leaf that cannot be read."""
    if leaf.stored is Stored.UNKNOWN:
        raise ValueError(f"it is a {leaf.detail}, which plait does not know.")
    if leaf.stored in (Stored.PICTURE, Stored.SOUND):
        return _listed(key, leaf.levels, (), bytes)
    return (_values if leaf.stored is Stored.VALUES else _encoded)(key, leaf)


class NestedParser(Parser):
    """Parses to the nested dicts of a tree of leaves."""

    def __init__(self, tree: dict[str, Any]) -> None:
        leaves = {"/".join(path): leaf for path, leaf in structure.leaves(tree)}
        super().__init__({key: Compiled(field_of(key, leaf)) for key, leaf in leaves.items()})
        self._tree, episodes = tree, collections.defaultdict(list)
        for number, leaf in enumerate(leaves.values()):
            if leaf.episode is not None and leaf.levels[0] is None:
                episodes[leaf.episode].append(number)
        self.in_step = [group for group in episodes.values() if len(group) > 1]

    @property
    def spec(self) -> Any:
        return structure.rebuild(self._tree, [field.spec for field in self.every])

    def __eq__(self, other: Any) -> bool:
        return type(other) is NestedParser and list(self.fields) == list(other.fields) and self._tree == other._tree

    def assemble(self, chunks: list[Chunk], count: int) -> Chunk:
        return columns_of(structure.rebuild(self._tree, chunks), count)
