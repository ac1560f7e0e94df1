"""``map(batched=True)``: a function of stacked elements."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from plait._core import structure
from plait._core.chunk import (
    Chunk,
    Failure,
    Items,
    Positions,
    VarLen,
    columns_of,
    concat,
    map_pieces,
    tree_of,
)
from plait._core.collate import Batched, Style, even_bounds
from plait._core.errors import NoElementsFault
from plait._core.faults import pass_on_interrupt, suppress
from plait._core.lazy import lazy
from plait._core.node import Epochs, Run, first_pieces
from plait._core.ownership import copy_element
from plait._core.ragged import Ragged
from plait._core.specs import conform, row_spec
from plait._core.values import as_array
from plait._ops.batch.batch_specs import RaggedDepths, batch_spec
from plait._ops.sources.generator import declare
from plait._ops.transform.calls import annotate, apply
from plait._ops.transform.map import Map


class _CountError(NoElementsFault, ValueError):
    """The function is not elementwise, which smaller calls might hide."""


class _Sequences(RaggedDepths):
    """Makes a `Ragged` of each leaf whose spec has a length that varies, and no other axis that does."""

    def __call__(self, path: structure.Path, rank: int) -> int:
        node = self._node
        known = rank and not node.batched and not (node.guessed_spec and self.has_generator)
        return int(known and self.depths.get(path) == 1)


class BatchedMap(Map):
    """Its name, and so its states and salts, are those of `map`: how a function is called changes no element."""

    stacks: bool = True  # sets its fingerprint apart

    @lazy
    def call(self) -> Any:
        function, signature = self.function, self.signature
        return lambda lot: _elements(apply(function, lot[0]), lot[1], signature)

    @lazy
    def _style(self) -> Style:
        return Style(ragged=_Sequences(self.input))

    def _spec(self) -> Any:
        spec = super()._spec()
        if self.signature is not None:
            return spec
        # Rows that came as a `Ragged` batch as one again.
        first = tree_of(first_pieces(self, 1)[0])
        return structure.map_leaves(
            lambda leaf, rows: row_spec(rows.values) if isinstance(rows, VarLen) else leaf, spec, first
        )

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        trace = chunk.trace()

        def call(piece: Chunk, rows: slice, lots: int = self.workers.number) -> Chunk:
            """Makes about so many calls. One that fails is made again in parts, down to the element at fault."""
            spans = list(itertools.pairwise(even_bounds(len(piece), -(-len(piece) // lots))))
            given = [_stacked(piece, start, stop, self._style) for start, stop in spans]
            sound = [lot for lot in given if not isinstance(lot, Failure)]
            results, parts = iter(self.caller.call_each(self, run, sound)[0] if sound else ()), []
            for (start, stop), lot in zip(spans, given, strict=True):
                result, first = lot if isinstance(lot, Failure) else next(results), rows.start + start
                if isinstance(result, Failure):
                    pass_on_interrupt(result.error, even_in_users=True)
                    if stop - start > 1 and not isinstance(result.error, NoElementsFault):
                        result = call(piece.slice(start, stop), slice(first, None), 8)
                    else:
                        annotate(result.error, self.label, int(positions[first]), trace, first)
                        result = Failure(result.error, stop - start)
                parts.append(result)
            return concat(parts)

        return map_pieces(chunk, call)


def _stacked(piece: Chunk, start: int, stop: int, style: Style) -> tuple[Any, int] | Failure:
    """Some rows as a batch, with their number. It is a copy, since the function may change it and then fail."""
    try:
        return Batched(piece.take(np.arange(start, stop)), [0, stop - start], style).rows()[0], stop - start
    except Exception as error:
        return Failure(error)


def _elements(result: Any, count: int, signature: Any) -> Chunk:
    """The elements in what the function returned."""

    def column(path: structure.Path, leaf: Any) -> Any:
        rows = leaf if isinstance(leaf, Ragged | list) else as_array(leaf)
        found = len(rows) if isinstance(rows, Ragged | list) or rows.ndim else None
        if found != count:
            raise _CountError(
                f"With batched=True the function must return as many rows as it is given, but for {count} "
                f"{structure.path_name(path)} {'is a single value' if found is None else f'has {found}'}."
            )
        return Items(Items(list(rows)).rows(), owned=True) if isinstance(rows, list) else copy_element(rows)

    tree = structure.map_paths(column, result)
    if signature is None:
        return columns_of(tree, count)
    with suppress(ValueError):
        if not any(isinstance(leaf, Items) for _, leaf in structure.leaves(tree)):
            return columns_of(conform(tree, batch_spec(signature, count, Style())), count)
    return declare(Items([conform(row, signature) for row in columns_of(tree, count).rows()], owned=True), signature)
