"""Descriptions of elements."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from plait._core import structure
from plait._core.arguments import integer
from plait._core.ragged import Ragged, flat_values
from plait._core.values import OBJECT, as_array, cast, is_array_like

Shape = tuple[int | None, ...]


def as_dtype(dtype: Any) -> Any:
    """A NumPy dtype, or `bytes` or `str`. TensorFlow's dtypes are taken without importing it."""
    if isinstance(dtype, np.dtype) and dtype.kind not in "SUT":
        return dtype
    if hasattr(dtype, "as_numpy_dtype"):
        dtype = bytes if dtype.name == "string" else dtype.as_numpy_dtype
    if dtype is float or dtype is int:
        return np.dtype(np.float32 if dtype is float else np.int64)
    if isinstance(dtype, str) and dtype == "string":
        return bytes
    try:
        if dtype is None:
            raise TypeError
        found = np.dtype(dtype)
    except TypeError:
        raise TypeError(f"{dtype!r} is not a dtype. Use NumPy's, such as np.float32, or bytes for strings.") from None
    return {"S": bytes, "U": str, "T": str}.get(found.kind, found)


def array_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype of the arrays that a spec's dtype describes."""
    return dtype if isinstance(dtype, np.dtype) else OBJECT


@functools.lru_cache(maxsize=256)
def dtype_name(dtype: Any) -> str:
    return str(dtype.name if isinstance(dtype, np.dtype) else dtype.__name__)


def as_shape(shape: Any) -> Shape | None:
    """A tuple with None for each unknown axis, or None for an unknown rank."""
    if shape is None or getattr(shape, "rank", 0) is None:
        return None
    axes = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else [shape]
    sizes = [None if axis is None else integer("An axis of a shape", axis, -1) for axis in axes]
    return tuple(None if size == -1 else size for size in sizes)


class TensorSpec:
    """The shape and dtype of one leaf of an element.

    Args:
        shape: None for an axis stands for any length, and None for the whole for any rank.
        dtype: A NumPy dtype, or `bytes` or `str`.
        name: Kept for tf.data's signature; it has no effect.

    >>> TensorSpec((None, 3), np.uint8)
    TensorSpec(shape=(None, 3), dtype=uint8)
    """

    def __init__(self, shape: Any, dtype: Any = np.float32, name: str | None = None) -> None:
        self.shape = as_shape(shape)
        self.dtype = as_dtype(dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self.shape, dtype_name(self.dtype), 0

    def _like(self, shape: Shape | None, dtype: Any) -> Self:
        return type(self)(shape, dtype)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={dtype_name(self.dtype)})"


class VarLenSpec(TensorSpec):
    """An array whose first axis is declared variable, so that `batch` makes a `Ragged` of it."""


class RaggedSpec(TensorSpec):
    """A `Ragged` with `ragged_rank` levels of row splits."""

    def __init__(self, shape: Any, dtype: Any = np.float32, ragged_rank: int = 1) -> None:
        super().__init__(shape, dtype)
        self.ragged_rank = ragged_rank

    def _key(self) -> tuple[Any, ...]:
        return self.shape, dtype_name(self.dtype), self.ragged_rank

    def _like(self, shape: Shape | None, dtype: Any) -> Self:
        return type(self)(shape, dtype, self.ragged_rank)

    def __repr__(self) -> str:
        return f"RaggedSpec(shape={self.shape}, dtype={dtype_name(self.dtype)})"


def reshaped(spec: TensorSpec, shape: Shape | None, dtype: Any = None) -> TensorSpec:
    """A spec of the same kind, and unless another is given of the same dtype."""
    return spec._like(shape, spec.dtype if dtype is None else dtype)


def as_signature(signature: Any) -> Any:
    """A user's structure of specs, plait's or TensorFlow's, as plait's."""

    def convert(path: structure.Path, leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            return leaf
        if isinstance(leaf, list):
            return structure.map_paths(convert, tuple(leaf), path=path)
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")) or isinstance(leaf, type | np.dtype):
            raise TypeError(
                f"output_signature must hold TensorSpecs, but has {leaf!r} for {structure.path_name(path)}."
            )
        rank = getattr(leaf, "ragged_rank", None)
        if rank is None:
            return TensorSpec(leaf.shape, leaf.dtype)
        return RaggedSpec(leaf.shape, leaf.dtype, rank) if rank else VarLenSpec(leaf.shape, leaf.dtype)

    return structure.map_paths(convert, signature)


def spec_of_leaf(leaf: Any) -> TensorSpec:
    if isinstance(leaf, Ragged):
        inner = spec_of_leaf(leaf.values)
        return RaggedSpec(
            (len(leaf), None, *(inner.shape or ())[1:]), inner.dtype, getattr(inner, "ragged_rank", 0) + 1
        )
    array = as_array(np.asarray(leaf) if is_array_like(leaf) else leaf)
    if array.dtype != OBJECT:
        return TensorSpec(array.shape, array.dtype)
    first = array.flat[0] if array.size else b""
    return TensorSpec(array.shape, bytes if isinstance(first, bytes) else str if isinstance(first, str) else OBJECT)


def unbatched_spec(spec: TensorSpec) -> TensorSpec:
    """The spec of one row of a leaf."""
    shape = None if spec.shape is None else spec.shape[1:]
    if not isinstance(spec, RaggedSpec):
        return TensorSpec(shape, spec.dtype)
    return (
        VarLenSpec(shape, spec.dtype) if spec.ragged_rank == 1 else RaggedSpec(shape, spec.dtype, spec.ragged_rank - 1)
    )


def row_spec(leaf: Any) -> TensorSpec:
    """The spec of one row of an array or a `Ragged`."""
    return unbatched_spec(spec_of_leaf(leaf))


def merge_specs(first: Any, *others: Any) -> Any:
    """The narrowest specs that cover all of these. Raises ValueError if structures or dtypes differ."""

    def merge(path: structure.Path, *specs: Any) -> TensorSpec:
        name = structure.path_name(path)
        if not all(isinstance(spec, TensorSpec) for spec in specs):
            raise ValueError(f"{name} is a single value in some elements and a structure in others.")
        # An empty list has no dtype of its own.
        typed = [spec for spec in specs if 0 not in (spec.shape or ())] or specs
        if len(dtypes := dict.fromkeys(dtype_name(spec.dtype) for spec in typed)) > 1:
            raise ValueError(f"{name} has different dtypes: {' and '.join(dtypes)}.")
        shapes = [spec.shape for spec in specs]
        shape = None
        if None not in shapes and len(set(map(len, shapes))) == 1:
            shape = tuple(axes[0] if len(set(axes)) == 1 else None for axes in zip(*shapes, strict=True))
        return reshaped(typed[0], shape) if len(set(map(type, specs))) == 1 else TensorSpec(shape, typed[0].dtype)

    return structure.map_paths(merge, first, *others)


def infer_spec(elements: Sequence[Any], stage: str) -> Any:
    """The specs that cover these first elements of a stage."""
    try:
        if not elements:
            raise ValueError("It has no elements.")
        return merge_specs(*(structure.map_leaves(spec_of_leaf, element) for element in elements))
    except ValueError as error:
        raise ValueError(
            f"The element_spec of {stage} cannot be inferred. {error} Pass output_signature, to a map after it if the "
            "stage takes none."
        ) from None


def fits(shape: Sequence[int | None], wanted: Shape | None) -> bool:
    """Whether a shape is one that a spec's shape allows."""
    return wanted is None or (
        len(shape) == len(wanted) and all(w in (None, s) for s, w in zip(shape, wanted, strict=True))
    )


def is_scalar(spec: Any, kinds: str) -> bool:
    """Whether the specs are of one value, whose dtype is of one of these NumPy kinds."""
    return isinstance(spec, TensorSpec) and not spec.shape and array_dtype(spec.dtype).kind in kinds


def number_rank(spec: TensorSpec) -> int | None:
    """The rank of an array of real numbers if it is known, and 0 for any other leaf."""
    if isinstance(spec, RaggedSpec) or array_dtype(spec.dtype).kind in "OSUcmM":
        return 0
    return None if spec.shape is None else len(spec.shape)


def could_agree(first: Shape | None, second: Shape | None) -> bool:
    """Whether some array fits both shapes."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        None in pair or pair[0] == pair[1] for pair in zip(first, second, strict=True)
    )


def conform(element: Any, spec: Any, path: structure.Path = ()) -> Any:
    """The element with the spec's structure and dtypes. Raises ValueError, naming the leaf, if it does not fit."""
    name, layout = structure.path_name(path), structure.layout_of(spec)
    if layout is not None:
        if layout.kind is not dict and isinstance(element, list | tuple) and len(element) == len(layout.keys):
            values = list(element)
        elif layout.fits(structure.layout_of(element)):
            values = layout.values(element)
        else:
            raise ValueError(f"{name} is {structure.describe(element)}, but output_signature has {layout}.")
        parts = zip(layout.keys, values, layout.values(spec), strict=True)
        return layout.build(conform(value, part, (*path, key)) for key, value, part in parts)
    if isinstance(spec, RaggedSpec) != isinstance(element, Ragged):
        raise ValueError(f"{name} is {structure.describe(element)}, but output_signature has {spec}.")
    try:
        if isinstance(element, Ragged):
            leaf, shape = _cast_ragged(element, spec.dtype), spec_of_leaf(element).shape or ()
        else:
            leaf = _cast_leaf(list(element) if isinstance(element, tuple) else element, spec.dtype)
            shape = leaf.shape
    except ValueError as error:
        raise ValueError(f"{name} does not have output_signature's dtype, {dtype_name(spec.dtype)}: {error}") from None
    if not fits(shape, spec.shape):
        raise ValueError(f"{name} has shape {shape}, but output_signature has shape {spec.shape}.")
    return leaf if shape else leaf[()]


def _cast_leaf(value: Any, dtype: Any) -> Any:
    array = as_array(value) if dtype is OBJECT else cast(value, array_dtype(dtype))
    if dtype in (bytes, str) and not isinstance(dtype, np.dtype):
        strays = [item for item in array.flat if not isinstance(item, bytes | str)]
        if strays:
            raise ValueError(f"it holds a {type(strays[0]).__name__}.")
        if dtype is bytes and any(isinstance(item, str) for item in array.flat):
            return as_array([item.encode() if isinstance(item, str) else item for item in array.flat]).reshape(
                array.shape
            )
    return array


def _cast_ragged(rows: Any, dtype: Any) -> Any:
    if isinstance(rows, Ragged):
        return Ragged(_cast_ragged(rows.values, dtype), rows.row_splits)
    return _cast_leaf(flat_values(rows), dtype)
