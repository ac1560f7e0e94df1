"""Which leaves mixup blends, and the blending itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.chunk import Array, Chunk, Finish, Items, Lazy, Positions, Struct, VarLen, concat
from plait._core.ragged import Ragged, unchecked
from plait._core.specs import TensorSpec, array_dtype
from plait._core.structure import Layout, Path
from plait._core.values import as_array
from plait._formats.example.parsed import Parsed

Keys = tuple[Any, ...] | None
Weights = NDArray[np.float64]


def _chosen(layout: Layout | None, keys: Keys) -> list[Any]:
    tree = layout and layout.build(layout.keys)
    return (
        list(layout.keys) if layout and keys is None else [structure.require(tree, k, "mixup")[0] for k in keys or ()]
    )


def _result_dtype(dtype: np.dtype[Any], named: bool, path: Path) -> np.dtype[Any] | None:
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
    if named and len(path) == 1:
        raise ValueError(f"mixup cannot blend {structure.path_name(path)}, which does not hold numbers.")
    return None


def _unequal(path: Path, first: Any, second: Any) -> ValueError:
    return ValueError(f"mixup cannot blend {structure.path_name(path)}: its shapes {first} and {second} differ.")


def _parts(layout: Layout, other: Layout | None, keys: Keys, path: Path) -> Iterator[tuple[int, int]]:
    """The places, in both structures, of each part that is looked into."""
    for key in dict.fromkeys(_chosen(layout, None if path else keys)):
        if other is None or key not in other.keys:
            found = other or "a single value"
            raise ValueError(
                f"mixup cannot blend {structure.path_name((*path, key))}: in the other dataset it meets {found}."
            )
        yield layout.keys.index(key), other.keys.index(key)


def blended_spec(first: Any, second: Any, keys: Keys, path: Path = ()) -> Any:
    """The specs after mixup. Raises ValueError for what it could not blend."""
    layout, other = structure.layout_of(first), structure.layout_of(second)
    if layout is not None:
        specs = layout.values(first)
        for ours, theirs in _parts(layout, other, keys, path):
            specs[ours] = blended_spec(
                specs[ours], (other or layout).values(second)[theirs], keys, (*path, layout.keys[ours])
            )
        return layout.build(specs)
    if keys is not None and not path:
        _chosen(None, keys)
    dtype = _result_dtype(array_dtype(first.dtype), keys is not None, path)
    if dtype is None:
        return first
    if other is not None:
        raise ValueError(f"mixup cannot blend {structure.path_name(path)}: in the other dataset it is {other}.")
    _result_dtype(array_dtype(second.dtype), keys is not None, path)
    if first.shape is not None and second.shape is not None:
        axes = zip(first.shape, second.shape, strict=False)
        if len(first.shape) != len(second.shape) or any(None not in pair and pair[0] != pair[1] for pair in axes):
            raise _unequal(path, first.shape, second.shape)
    blended: TensorSpec = type(first)(first.shape, dtype)
    return blended


class Blended(Lazy):
    """Two chunks and the weight of each row of the first."""

    __slots__ = ("first", "keys", "second", "weights")

    def __init__(self, first: Chunk, second: Chunk, weights: Weights, keys: Keys) -> None:
        self.first, self.second, self.weights, self.keys = first, second, weights, keys

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def light(self) -> bool:
        return self._fused_keys() is not None

    def take(self, rows: Positions) -> Chunk:
        return Blended(self.first.take(rows), self.second.take(rows), self.weights[rows], self.keys)

    def merge(self, others: Sequence[Blended]) -> Chunk | None:
        parts = [self, *others]
        if any(part.keys != self.keys for part in parts):
            return None
        weights = np.concatenate([part.weights for part in parts])
        return Blended(
            concat([part.first for part in parts]), concat([part.second for part in parts]), weights, self.keys
        )

    def _fused_keys(self) -> list[str] | None:
        """The features to blend, if the parser can blend them from the two records straight into the batch."""
        if isinstance(self.first, Parsed) and isinstance(self.second, Parsed):
            return self.first.parser.blendable(self.second.parser, self.keys)
        return None

    def start(self) -> Finish:
        keys = self._fused_keys()
        if keys is not None and isinstance(self.first, Parsed) and isinstance(self.second, Parsed):
            return self.first.start_blend(self.second, self.weights, keys)
        first, second = self.first.start(), self.second.start()
        return lambda: self._blend(first(), second(), ())

    def trace(self) -> Chunk | None:
        return self.first.trace()

    def _blend(self, first: Chunk, second: Chunk, path: Path) -> Chunk:
        first, second = (
            (chunk.split(path) or chunk) if isinstance(chunk, Items) else chunk for chunk in (first, second)
        )
        if isinstance(first, Struct):
            columns, other = list(first.columns), second if isinstance(second, Struct) else None
            for ours, theirs in _parts(first.layout, other.layout if other else None, self.keys, path):
                columns[ours] = self._blend(
                    columns[ours], (other or first).columns[theirs], (*path, first.layout.keys[ours])
                )
            return Struct(first.layout, columns, len(first))
        if self.keys is not None and not path:
            _chosen(None, self.keys)
        if isinstance(first, Array) and isinstance(second, Array):
            blended = self._blend_arrays(first.values, second.values, self.weights, path)
            return first if blended is None else Array(blended)
        pairs = zip(_leaves(first), _leaves(second), self.weights[:, None], strict=True)
        rows = [self._blend_arrays(as_array(a)[None], as_array(b)[None], weight, path) for a, b, weight in pairs]
        done = [row[0] for row in rows if row is not None]
        if len(done) < len(rows):
            return first
        return (
            VarLen(unchecked(np.concatenate(done), first.values.row_splits))
            if isinstance(first, VarLen)
            else Items(done, owned=True)
        )

    def _blend_arrays(self, a: NDArray[Any], b: NDArray[Any], weights: Weights, path: Path) -> NDArray[Any] | None:
        dtype = _result_dtype(a.dtype, self.keys is not None, path)
        if dtype is None:
            return None
        if _result_dtype(b.dtype, self.keys is not None, path) is None:
            raise ValueError(
                f"mixup cannot blend {structure.path_name(path)}: in the other dataset it does not hold numbers."
            )
        if a.shape != b.shape:
            raise _unequal(path, a.shape[1:], b.shape[1:])
        job = _native.blend(a, b, weights)
        if job is not None:
            return np.asarray(job.result())
        working = dtype if dtype.kind == "c" or dtype.itemsize >= 4 else np.dtype(np.float32)
        shares = weights.reshape(-1, *[1] * (a.ndim - 1))
        a, b = a.astype(working), b.astype(working)
        return np.where(shares == 1, a, shares.astype(working) * a + (1 - shares).astype(working) * b).astype(dtype)


def _leaves(chunk: Chunk) -> list[Any]:
    rows = chunk.values if isinstance(chunk, Items) else chunk.rows()
    if isinstance(rows[0], Ragged):
        raise ValueError("mixup cannot blend Ragged leaves. Name the others in keys=[...].")
    return rows
