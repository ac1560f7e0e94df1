"""Which leaves mixup blends, and the blending itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.chunk import Array, Chunk, Items, VarLen
from plait._core.fused.columns import Applied, Later, Slot, describe, leaves, load
from plait._core.fused.program import Program
from plait._core.ragged import Ragged, unchecked
from plait._core.specs import TensorSpec, array_dtype, could_agree
from plait._core.structure import Path
from plait._core.values import as_array

Keys = tuple[Any, ...] | None
_NATIVE = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))


def _result_dtype(dtype: np.dtype[Any], named: list[Path] | None, path: Path) -> np.dtype[Any] | None:
    """The dtype of a leaf once blended, or None if it comes from the first element."""
    if dtype.kind in "fc" or "float" in dtype.name:
        return dtype
    if dtype.kind in "iub":
        if named:
            return np.dtype(np.float32)
        raise ValueError(
            f"mixup will not guess what to do with {structure.path_name(path)}, which is {dtype.name} and may "
            "be a label or a mask. "
            "Name what to blend in keys=[...]: integers become float32, and the rest comes from the first element."
        )
    if named and path in named:
        raise ValueError(f"mixup cannot blend {structure.path_name(path)}, which does not hold numbers.")
    return None


def _unequal(path: Path, first: Any, second: Any) -> ValueError:
    return ValueError(f"mixup cannot blend {structure.path_name(path)}: its shapes {first} and {second} differ.")


def _pair_up(
    first: Any, second: Any, keys: Keys, spec_of: Callable[[Any], TensorSpec], blend: Callable[..., Any]
) -> Any:
    """The first structure, with ``blend(ours, theirs, spec, named, path)`` in place of each leaf that is blended."""
    named = None if keys is None else [structure.require(first, key, "mixup") for key in keys]
    others = dict(structure.leaves(second))

    def visit(path: Path, leaf: Any) -> Any:
        if named is not None and not structure.under(path, named):
            return leaf
        ours = spec_of(leaf)
        if (dtype := _result_dtype(array_dtype(ours.dtype), named, path)) is None:
            return leaf
        if path not in others:
            raise ValueError(
                f"mixup cannot blend {structure.path_name(path)}: the other dataset, whose elements are "
                f"{structure.describe(second)}, has no such leaf."
            )
        return blend(leaf, others[path], ours if dtype is ours.dtype else type(ours)(ours.shape, dtype), named, path)

    return structure.map_paths(visit, first)


def blended_spec(first: Any, second: Any, keys: Keys) -> Any:
    """The specs after mixup. Raises ValueError for what it could not blend."""

    def blend(ours: TensorSpec, theirs: TensorSpec, spec: TensorSpec, named: Any, path: Path) -> TensorSpec:
        _result_dtype(array_dtype(theirs.dtype), named, path)
        if not could_agree(ours.shape, theirs.shape):
            raise _unequal(path, ours.shape, theirs.shape)
        return spec

    return _pair_up(first, second, keys, lambda spec: spec, blend)


class Blended(Applied):
    """Its settings are the keys, and its draws the weight of each row of the first chunk."""

    def leaves(self, program: Program) -> Any:
        def blend(ours: Chunk, theirs: Chunk, spec: TensorSpec, named: Any, path: Path) -> Chunk:
            form, exact = describe(ours)
            fixed = exact and None not in (form.shape or ()) and form.dtype in _NATIVE
            if fixed and (form, exact) == describe(theirs):
                inputs = [load(program, ours), load(program, theirs)]
                return Slot(program, _native.blend(self.draws), inputs, spec, source=ours.trace())
            return Later(program, functools.partial(_blend_chunks, self.draws, named, path), [ours, theirs], spec)

        first, second = (leaves(program, source) for source in self.sources)
        if (apart := self.row_by_row(first, second)) is not None:
            return apart
        return _pair_up(first, second, self.settings, lambda leaf: describe(leaf)[0], blend)


def _blend_chunks(weights: NDArray[np.float64], named: Any, path: Path, first: Chunk, second: Chunk) -> Chunk:
    """For the leaves that the kernel does not take: those of other dtypes, or whose shapes vary."""
    if isinstance(first, Array) and isinstance(second, Array):
        return Array(_blend_arrays(first.values, second.values, weights, named, path))
    ours, theirs = (chunk.values if isinstance(chunk, Items) else chunk.rows() for chunk in (first, second))
    if isinstance(ours[0], Ragged) or isinstance(theirs[0], Ragged):
        raise ValueError("mixup cannot blend Ragged leaves. Name the others in keys=[...].")
    pairs = zip(ours, theirs, weights[:, None], strict=True)
    rows = [_blend_arrays(as_array(a)[None], as_array(b)[None], weight, named, path)[0] for a, b, weight in pairs]
    if isinstance(first, VarLen):
        return VarLen(unchecked(np.concatenate(rows), first.values.row_splits))
    return Items(rows, owned=True)


def _blend_arrays(a: NDArray[Any], b: NDArray[Any], weights: NDArray[Any], named: Any, path: Path) -> NDArray[Any]:
    dtype = _result_dtype(a.dtype, named, path)
    if dtype is None or _result_dtype(b.dtype, named, path) is None:
        raise ValueError(f"mixup cannot blend {structure.path_name(path)}: in some elements it does not hold numbers.")
    if a.shape != b.shape:
        raise _unequal(path, a.shape[1:], b.shape[1:])
    working = dtype if dtype.kind == "c" or dtype.itemsize >= 4 else np.dtype(np.float32)
    shares = weights.reshape(-1, *[1] * (a.ndim - 1))
    a, b = a.astype(working), b.astype(working)
    with np.errstate(invalid="ignore"):
        return np.where(shares == 1, a, shares.astype(working) * a + (1 - shares).astype(working) * b).astype(dtype)
