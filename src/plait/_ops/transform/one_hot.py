"""`one_hot`: labels to vectors."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.arguments import integer, real
from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Items, Positions
from plait._core.collate import Batched, Style
from plait._core.errors import ParseError, place_name
from plait._core.fused.columns import Applied, Column, Later, Slot, as_declared, describe, leaves, load
from plait._core.fused.program import Program, Shared
from plait._core.node import Epochs, Node, Run, checked
from plait._core.ragged import Ragged, flat_values, unchecked
from plait._core.specs import RaggedSpec, TensorSpec, array_dtype, number_rank, reshaped
from plait._core.structure import Path
from plait._core.traits import Fusion, Values, Work
from plait._ops.transform.strings import find_leaves

_MOST_AXES = 3


def _with_values(like: Any, values: Any) -> Any:
    if isinstance(like, Ragged):
        return unchecked(_with_values(like.values, values), like.row_splits.copy())
    return values.reshape(*np.shape(like), values.shape[-1])


class Encoded(Applied):
    """Its draws are the elements' positions."""

    settings: OneHot

    def leaves(self, program: Program) -> Any:
        tree = leaves(program, self.sources[0])
        wanted = self.settings.path_in(tree)
        labels = dict(structure.leaves(tree))[wanted]
        if (apart := self.row_by_row(labels)) is not None:
            return apart
        spec = describe(labels)[0]
        numbers, rank = array_dtype(spec.dtype), number_rank(spec)
        if numbers.hasobject:
            raise self.settings.refusal(wanted, spec)
        plain = numbers.isnative and not isinstance(spec, RaggedSpec) and rank is not None and rank <= _MOST_AXES
        if plain and (at_hand := labels.slot(program) if isinstance(labels, Column) else labels) is not None:
            encoded = self._encode(program, wanted, at_hand)
        else:
            # Waiting for them in the job would hold back all of its rows.
            encode = functools.partial(self._encode_now if plain else self._encode_values, wanted)
            encoded = Later(program, encode, [labels], self.settings.result(spec))
        return structure.map_paths(lambda path, leaf: encoded if path == wanted else leaf, tree)

    def _encode(self, program: Program, path: Path, labels: Chunk) -> Column:
        (spec, exact), node, trace = describe(labels), self.settings, labels.trace() or self.trace()
        spec, blame = node.result(spec), functools.partial(self._blame, path, trace)
        kernel, inputs = _native.one_hot(node.depth, node.smoothing), [load(program, labels)]
        return as_declared(Slot(program, kernel, inputs, spec, exact, blame=blame, source=trace))

    def _encode_now(self, path: Path, labels: Chunk) -> Chunk:
        program = Shared().program(len(labels))
        return program.shared.submit(self._encode(program, path, labels).request(program))()

    def _encode_values(self, path: Path, labels: Chunk) -> Chunk:
        """For labels that are `Ragged`, have more axes than a kernel takes, or are in the other byte order."""
        rows = labels.values if isinstance(labels, Items) else labels.rows()
        flat = Items([values.astype(values.dtype.newbyteorder("=")).ravel() for values in map(flat_values, rows)])
        return Items(list(map(_with_values, rows, self._encode_now(path, flat).rows())), owned=True)

    def _blame(self, path: Path, trace: Chunk | None, error: ParseError) -> ValueError:
        row, depth = error.record or 0, self.settings.depth
        origin = trace and trace.origin(row)
        return ValueError(
            f"{place_name(*origin) if origin else f'Element {self.draws[row]}'}: one_hot has depth {depth}, and so "
            f"takes integers from 0 to {depth - 1}, but {structure.path_name(path)} holds {error.reason}."
        )


class OneHot(Elementwise):
    name, shown = "one_hot", "depth"
    work, values = Work.PLANS, Values.COMPUTED
    fusion = Fusion.JOINS

    key: Any
    depth: int
    smoothing: float

    def path_in(self, tree: Any) -> Path:
        return find_leaves(tree, None if self.key is None else [self.key], self.name)[0]

    def refusal(self, path: Path, spec: TensorSpec) -> ValueError:
        return ValueError(f"one_hot takes integers, but {structure.path_name(path)} is {spec}.")

    def result(self, spec: TensorSpec) -> TensorSpec:
        return reshaped(spec, None if spec.shape is None else (*spec.shape, self.depth), np.float32)

    def _spec(self) -> Any:
        wanted = self.path_in(self.input.spec)
        labels = dict(structure.leaves(self.input.spec))[wanted]
        # An empty list has no dtype of its own.
        if array_dtype(labels.dtype).kind not in "iub" and 0 not in (labels.shape or ()):
            raise self.refusal(wanted, labels)
        return structure.map_paths(lambda at, spec: self.result(spec) if at == wanted else spec, self.input.spec)

    def parameters(self) -> dict[str, Any]:
        return {"depth": self.depth, "smoothing": self.smoothing}

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        if (found := chunk.unbatched()) is None:
            return Encoded(self, positions, chunk)
        rows, bounds = found
        return Batched(Encoded(self, positions.repeat(np.diff(bounds)), rows), bounds, Style())


def one_hot(node: Node, key: Any, depth: Any, smoothing: Any) -> Node:
    if not 0 <= (smoothing := real("smoothing", smoothing)) <= 1:
        raise ValueError(f"smoothing must be from 0 to 1, not {smoothing}.")
    if isinstance(key, list):
        raise TypeError(f"one_hot takes one key, not the list {key!r}. Call it for each, or give a path as a tuple.")
    return checked(OneHot(node, key, integer("depth", depth, 1, 2**28), smoothing), "spec")
