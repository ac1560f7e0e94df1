"""Indexed sources over what is in memory: arrays, sequences and ranges."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.arguments import integer
from plait._core.bases import Source
from plait._core.chunk import Array, Chunk, Items, Positions, VarLen, columns_of
from plait._core.fused.columns import Gathered
from plait._core.node import Epochs, Node, Run, walk
from plait._core.ownership import is_left_shared, snapshot
from plait._core.ragged import Ragged, take_rows
from plait._core.specs import TensorSpec, array_dtype, as_dtype, row_spec, spec_of_leaf
from plait._core.traits import Values
from plait._core.values import as_array, cast, is_array_like

# While a function makes an inner dataset: the sources that it has built over the user's memory, and their fields.
_built: contextvars.ContextVar[list[tuple[Node, str]] | None] = contextvars.ContextVar("built", default=None)
_SMALL_BYTES = 1 << 20


def over_memory(node: Node, field: str) -> Node:
    if (built := _built.get()) is not None:
        built.append((node, field))
    return node


def detached(make: Callable[[], Node], element: Any) -> Node:
    """The dataset that a user's function makes of an element, with copies of the arrays that it may refill later."""
    token, given = _built.set(built := list[tuple[Node, str]]()), _native.parts_of(element)
    try:
        inner = make()
    finally:
        _built.reset(token)
    for node, field in built:
        fields = vars(node)
        if all(is_left_shared(leaf) for _, leaf in structure.leaves(fields[field])):
            continue
        # A large array of which only some rows are read is a shared table, and no buffer.
        if Items([fields[field]]).nbytes <= _SMALL_BYTES or not any(part.values is Values.SOME for part in walk(inner)):
            fields[field] = _native.detach([fields.pop(field)], given, snapshot)
    return inner


class Slices(Source):
    """The rows of a structure of arrays."""

    name = "from_tensor_slices"

    arrays: Any
    count: int

    def _length(self) -> int:
        return self.count

    def _spec(self) -> Any:
        return structure.map_leaves(row_spec, self.arrays)

    def parameters(self) -> dict[str, Any]:
        return {"data length": self.count}

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        def rows(leaf: Any) -> Chunk:
            if isinstance(leaf, Ragged):
                return VarLen(take_rows(leaf, positions))
            if leaf.dtype.hasobject and leaf.ndim == 1 and not isinstance(leaf[0], bytes | str):
                return Items(leaf[positions].tolist())
            return Gathered(leaf, positions)

        return columns_of(structure.map_leaves(rows, self.arrays), len(positions))

    def leaf_lengths(self, run: Run, path: structure.Path, epochs: Epochs, positions: Positions) -> Positions | None:
        leaf = dict(structure.leaves(self.arrays)).get(path)
        if isinstance(leaf, Ragged):
            return leaf.row_splits[positions + 1] - leaf.row_splits[positions]
        return None if leaf is None or leaf.ndim < 2 else np.full(len(positions), leaf.shape[1], np.int64)


def _as_leaf(path: structure.Path, value: Any, advice: str = "") -> Any:
    try:
        return value if isinstance(value, Ragged) else as_array(value)
    except ValueError as error:
        advice *= isinstance(value, list)
        raise ValueError(f"{structure.path_name(path)} cannot be made an array. {error}{advice}") from None


def from_tensor_slices(tensors: Any) -> Node:
    if hasattr(tensors, "columns") and hasattr(tensors, "to_numpy") and not is_array_like(tensors):
        tensors = tensors.to_numpy()
    arrays = structure.map_paths(
        lambda path, leaf: _as_leaf(path, leaf, " Use from_sequence for rows that differ."), tensors
    )
    lengths: dict[int, str] = {}
    for path, leaf in structure.leaves(arrays):
        if not isinstance(leaf, Ragged) and not leaf.ndim:
            raise ValueError(
                f"from_tensor_slices cannot slice {structure.path_name(path)}, which is a scalar. Use a list, "
                "or from_tensors."
            )
        lengths.setdefault(len(leaf), structure.path_name(path))
    if len(lengths) != 1:
        found = ", ".join(f"{name} has {length}" for length, name in lengths.items()) or "there are none"
        raise ValueError(f"from_tensor_slices needs arrays with the same number of rows, but {found}.")
    return over_memory(Slices(arrays, next(iter(lengths))), "arrays")


class Tensors(Source):
    """One element."""

    name = "from_tensors"

    element: Any

    def _length(self) -> int:
        return 1

    def _spec(self) -> Any:
        return structure.map_leaves(spec_of_leaf, self.element)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return Items([self.element] * len(positions))


def from_tensors(tensors: Any) -> Node:
    def convert(path: structure.Path, value: Any) -> Any:
        leaf = _as_leaf(path, value)
        return leaf if isinstance(leaf, Ragged) or leaf.ndim else leaf[()]

    return over_memory(Tensors(structure.map_paths(convert, tensors)), "element")


class Range(Source):
    name = "range"

    numbers: range
    dtype: np.dtype[Any]

    def _length(self) -> int:
        numbers = self.numbers
        return max(0, -((numbers.start - numbers.stop) // numbers.step))

    def _spec(self) -> Any:
        return TensorSpec((), self.dtype)

    def parameters(self) -> dict[str, Any]:
        return {"data length": self.length, "start": self.numbers.start, "step": self.numbers.step}

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return Array((positions * self.numbers.step + self.numbers.start).astype(self.dtype, copy=False))


def range_of(arguments: Sequence[Any], output_type: Any) -> Node:
    if not 1 <= len(arguments) <= 3:
        raise TypeError(
            f"range takes a stop, or a start, a stop and optionally a step, not {len(arguments)} arguments."
        )
    bounds = [integer("An argument of range", argument, -(2**63)) for argument in arguments]
    if bounds[2:] == [0]:
        raise ValueError("The step of range must not be 0.")
    node = Range(range(*bounds), array_dtype(as_dtype(output_type)))
    if node.length:
        cast([*node.numbers[:2], *node.numbers[-2:]], node.dtype)
    return node
