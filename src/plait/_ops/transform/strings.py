"""What `decode` and `read_files` share: finding the leaves that they replace, which hold strings or lists of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from plait._core import structure
from plait._core.bases import Elementwise
from plait._core.chunk import Array, Chunk, Items, Origin, Positions, VarLen
from plait._core.collate import Batched, Style
from plait._core.episodes import Episodes, Relayed
from plait._core.errors import ParseError
from plait._core.fused.columns import BYTES
from plait._core.ragged import Ragged, flat_values, splits_of, unchecked
from plait._core.specs import RaggedSpec, TensorSpec, VarLenSpec, array_dtype
from plait._core.structure import Path
from plait._core.values import object_array

# From strings, the row that each is from, and its place along that row's first axis, to as many results.
Convert = Callable[[list[Any], Positions, Positions], Chunk]

_PLAIN = Style()


class Unlisted(Chunk):
    """The `trace` of strings that have been taken out of the rows of another."""

    def __init__(self, trace: Chunk, rows: Positions, within: Positions) -> None:
        self._trace, self._rows, self._within = trace, rows, within

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: Positions) -> Chunk:
        return Unlisted(self._trace, self._rows[rows], self._within[rows])

    def origin(self, row: int, within: int = 0) -> Origin | None:
        return self._trace.origin(int(self._rows[row]), int(self._within[row]))


def find_leaves(tree: Any, keys: Iterable[Any] | None, operator: str) -> list[Path]:
    """The leaf that each key names. With no keys, the element must be one leaf."""
    if keys is None:
        if layout := structure.layout_of(tree):
            raise ValueError(f"{operator} needs keys, since each element is {layout}.")
        return [()]
    paths, known = [structure.require(tree, key, operator) for key in keys], dict(structure.leaves(tree))
    for path in paths:
        if path not in known:
            raise ValueError(f"{operator} replaces leaves, but {structure.path_name(path)} holds several.")
        if paths.count(path) > 1:
            raise ValueError(f"{operator} was given {structure.path_name(path)} twice.")
    return paths


def stepwise(node: Elementwise, stepped: Sequence[Path]) -> Episodes | None:
    """`Node.episodes` for a stage that converts each string alone: if the steps are its input's, only those are."""
    from plait._ops.batch.whole_episodes import episodes_of

    specs = dict(structure.leaves(node.input.spec))
    inner = episodes_of(node.input, stepped) if all(path in specs and specs[path].shape for path in stepped) else None
    return inner and Relayed(inner, transform=node.transform, work=node.work)


def listed_spec(outer: TensorSpec, inner: TensorSpec) -> TensorSpec:
    """The spec of a leaf in which each string has become something of the inner spec."""
    if outer.shape == ():
        return inner
    if outer.shape is None or inner.shape is None:
        return TensorSpec(None, inner.dtype)
    shape = (*outer.shape, *inner.shape)
    depth = getattr(outer, "ragged_rank", 0) + isinstance(inner, VarLenSpec)
    if depth:
        return RaggedSpec(shape, inner.dtype, depth)
    return (VarLenSpec if isinstance(outer, VarLenSpec) and None not in inner.shape else TensorSpec)(shape, inner.dtype)


def _as_array(row: Any) -> Any:
    """A row of strings as an array or a `Ragged`. A single string has no axes."""
    if isinstance(row, Ragged | np.ndarray):
        return row
    return object_array(row) if isinstance(row, list) else object_array([row]).reshape(())


def strings_in(row: Any) -> list[Any]:
    """The one string of a row, or all those of its list."""
    return list(flat_values(_as_array(row)).flat)


def _first_axis(outer: Any) -> Positions:
    """For each string of a list, which of the list's items holds it."""
    if isinstance(outer, Ragged):
        return np.searchsorted(outer.row_splits, _first_axis(outer.values), "right") - 1
    return np.arange(outer.size) // max(math.prod(outer.shape[1:]), 1)


def _like(outer: Any, stacked: Any) -> Any:
    """Stacked results, in the nesting of the strings that they were made from."""
    if isinstance(outer, Ragged):
        return unchecked(_like(outer.values, stacked), outer.row_splits)
    if outer.ndim == 1:
        return stacked
    if isinstance(stacked, Ragged):
        raise ValueError("Results of varying length can have one leading axis, but these strings have several.")
    return stacked.reshape(*outer.shape, *stacked.shape[1:])


def convert_strings(leaf: Chunk, convert: Convert, inner: TensorSpec, name: str = "") -> Chunk:
    """A ready leaf with each string converted. A list of strings gives a leading axis.

    Args:
        inner: The spec of one result, as far as it is known.
        name: The leaf's, for errors.
    """
    rows: Any = leaf.values if isinstance(leaf, Items) else leaf.rows()
    if not any(issubclass(kind, list | np.ndarray | Ragged) for kind in set(map(type, rows))):
        return convert(rows, np.arange(len(rows)), np.zeros(len(rows), np.int64))
    lists = list(map(_as_array, rows))
    strings = list(map(strings_in, lists))
    splits, owners = splits_of(list(map(len, strings))).tolist(), np.arange(len(rows)).repeat(list(map(len, strings)))
    flat = [string for part in strings for string in part]
    made = convert(flat, owners, np.concatenate(list(map(_first_axis, lists)))) if flat else None
    trace, made = made and made.trace(), made and made.force()
    # Batching takes an empty float32 array to have no dtype of its own.
    dtype = np.float32 if inner.shape is None else array_dtype(inner.dtype)
    none: Any = np.empty((0, *(axis or 0 for axis in inner.shape or ())), dtype)
    if isinstance(inner, VarLenSpec):
        none = unchecked(none.reshape(0, *none.shape[2:]), splits_of([]))

    def result(outer: Any, start: int, stop: int) -> Any:
        part = made.slice(start, stop) if made and start < stop else None
        if part and not isinstance(outer, Ragged) and not outer.ndim:
            return part.rows()[0]
        try:
            stacked = Batched(part, [0, len(part)], _PLAIN).rows()[0] if part else none
        except ValueError as error:
            path, record = (trace and trace.origin(start)) or (None, None)
            reason = "holds items that decode to different shapes or types, so they make no one array."
            raise ParseError(reason if name else f"the data {reason}", path, record, name or None) from error
        return structure.map_leaves(lambda values: _like(outer, values), stacked)

    results = list(map(result, lists, splits, splits[1:]))
    if (
        trace is not None
        and inner == BYTES
        and not isinstance(leaf, VarLen)
        and all(getattr(outer, "ndim", 0) == 1 for outer in lists)
    ):
        # A decoder's error can then name the file.
        return Items(results, owned=True, source=Batched(trace, splits, _PLAIN))
    fixed = inner.shape is not None and None not in inner.shape and not isinstance(inner, VarLenSpec)
    if fixed and isinstance(leaf, VarLen) and not isinstance(leaf.values.values, Ragged):
        return VarLen(unchecked(np.concatenate(results), leaf.values.row_splits))
    return Array(np.stack(results)) if fixed and isinstance(leaf, Array) else Items(results, owned=True)
