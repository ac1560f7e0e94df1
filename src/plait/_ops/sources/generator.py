"""`from_generator`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.chunk import Chunk, Items, Struct, VarLen, columns_of, concat
from plait._core.cursor import Cursor
from plait._core.faults import by_user, not_the_end, pass_on_interrupt
from plait._core.lazy import lazy
from plait._core.node import Node, Run, head
from plait._core.ownership import copy_element
from plait._core.ragged import splits_of, unchecked
from plait._core.specs import TensorSpec, VarLenSpec, array_dtype, as_signature, conform, infer_spec
from plait._core.traits import Pacing
from plait._ops.transform.calls import annotate, stage_name

_BLOCK_BYTES = 256 << 20
_END = object()


class FromGenerator(Node):
    name, shown = "from_generator", "function"
    pacing, resume_note = Pacing(on_demand=True), "That is exact if the generator repeats itself."

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    signature: Any

    def advice(self, root: Node, account: Any) -> str:
        return (
            "A generator runs on one thread. Have it yield only keys or paths and do the work in a map with "
            "num_parallel_calls, or use from_sequence if its elements can be made in any order."
        )

    @lazy
    def free_spec(self) -> bool:
        return self.signature is not None

    def _spec(self) -> Any:
        return (
            infer_spec(head(self), stage_name(self.name, self.function)) if self.signature is None else self.signature
        )

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _GeneratorCursor(self, run)


def _row_bytes(spec: Any) -> int | None:
    """The size of an element, if every leaf is numbers of a fixed shape."""
    total = 0
    for _, leaf in structure.leaves(spec):
        if (
            type(leaf) is not TensorSpec
            or leaf.shape is None
            or None in leaf.shape
            or array_dtype(leaf.dtype).hasobject
        ):
            return None
        total += math.prod(axis or 0 for axis in leaf.shape) * leaf.dtype.itemsize
    return total or None


def _spec_if_arrays(element: Any) -> Any:
    """The specs of an element whose leaves are all NumPy numbers, or None."""
    for _, leaf in structure.leaves(element):
        if not (isinstance(leaf, np.number) or (type(leaf) is np.ndarray and leaf.ndim and leaf.dtype.kind in "biufc")):
            return None
    return structure.map_leaves(lambda leaf: TensorSpec(leaf.shape, leaf.dtype), element)


class _GeneratorCursor(Cursor):
    """Copies each element as it comes, since the generator may reuse its buffer; if it can, into the batch."""

    def __init__(self, node: FromGenerator, run: Run) -> None:
        self._node, self._run = node, run
        self._elements: Iterator[Any] | None = None
        self._error: Exception | None = None
        self._pulled = 0
        self._ended = False
        # With no signature, rows are stacked for as long as they are like the first.
        self._spec = node.signature
        self._row_bytes = None if node.signature is None else _row_bytes(node.signature)

    def _pull(self) -> Any:
        if self._ended:
            return _END
        if self._run.stopped:
            self._run.check()
        try:
            if self._elements is None:
                self._elements = iter(self._node.function(*self._node.arguments))
            element = next(self._elements, _END)
        except Exception as error:
            self._error, element = not_the_end(by_user(error)), _END
            annotate(self._error, stage_name(self._node.name, self._node.function), self._pulled)
        self._ended = element is _END
        self._pulled += 1
        return element

    def _conform(self, element: Any) -> Any:
        try:
            return conform(element, self._node.signature)
        except ValueError as error:
            pass_on_interrupt(error)
            self._error = ValueError(f"Element {self._pulled - 1} of the generator does not fit its signature: {error}")
            return _END

    def _read(self, count: int) -> Chunk | None:
        while self._error is None:
            self._run.check()
            first = self._pull()
            if self._pulled == 1 and self._spec is None and first is not _END:
                self._spec = _spec_if_arrays(first)
                self._row_bytes = None if self._spec is None else _row_bytes(self._spec)
            stack = self._row_bytes is not None and count > 1
            parts = self._stack(first, count) if stack else self._list(first, count)
            if parts:
                return concat(parts)
            if self._error is None:
                return None
        error, self._error = self._error, None
        raise error

    def _stack(self, element: Any, count: int) -> list[Chunk]:
        count = max(1, min(count, _BLOCK_BYTES // (self._row_bytes or 1)))
        block = structure.map_paths(lambda _, leaf: _native.empty((count, *leaf.shape), leaf.dtype), self._spec)
        row, rest = 0, []
        while element is not _END:
            if not _native.put_row(block, row, element, self._node.signature is not None):
                if self._node.signature is None:
                    self._row_bytes, rest = None, self._list(element, count - row)
                    break
                if (element := self._conform(element)) is _END:
                    break
                for (_, column), (_, leaf) in zip(structure.leaves(block), structure.leaves(element), strict=True):
                    column[row] = leaf
            row += 1
            element = self._pull() if row < count else _END
        stacked = columns_of(block, count)
        return [stacked if row == count else stacked.slice(0, row), *rest] if row else rest

    def _list(self, element: Any, count: int) -> list[Chunk]:
        signature, rows = self._node.signature, []
        while element is not _END:
            if signature is not None and (element := self._conform(element)) is _END:
                break
            rows += _native.own([element], False, (), copy_element)
            element = self._pull() if len(rows) < count else _END
        return [declare(Items(rows, owned=True), signature)] if rows else []

    def close(self) -> None:
        # Dropping the generator runs its `finally` blocks, and spares one that the user still holds.
        self._elements, self._ended = None, True


def declare(chunk: Items, spec: Any) -> Chunk:
    """The elements with the leaves that the specs declare variable-length held as such."""
    if spec is None or not any(isinstance(leaf, VarLenSpec) for _, leaf in structure.leaves(spec)):
        return chunk
    columns = chunk.split()
    if columns is None:
        return VarLen(unchecked(np.concatenate(chunk.values), splits_of(list(map(len, chunk.values)))))
    parts = zip(columns.columns, columns.layout.values(spec), strict=True)
    return Struct(columns.layout, [declare(c, part) if isinstance(c, Items) else c for c, part in parts], len(chunk))


def from_generator(generator: Any, output_types: Any, output_shapes: Any, args: Any, signature: Any) -> Node:
    if not callable(generator):
        raise TypeError(
            f"from_generator needs a function that makes a generator for each epoch, not a {type(generator).__name__}. "
            "Pass make, not make()."
        )
    if signature is not None and (output_types is not None or output_shapes is not None):
        raise TypeError("Pass output_signature, or output_types and output_shapes, but not both.")
    if output_types is not None and output_shapes is not None:
        signature = structure.map_leaves(lambda dtype, shape: TensorSpec(shape, dtype), output_types, output_shapes)
    elif output_types is not None and all(
        hasattr(leaf, "shape") and not isinstance(leaf, type | np.dtype) for _, leaf in structure.leaves(output_types)
    ):
        signature = output_types
    elif output_types is not None:
        signature = structure.map_leaves(lambda dtype: TensorSpec(None, dtype), output_types)
    elif output_shapes is not None:
        raise TypeError("output_shapes needs output_types. Or pass output_signature alone.")
    return FromGenerator(
        generator, () if args is None else tuple(args), None if signature is None else as_signature(signature)
    )
