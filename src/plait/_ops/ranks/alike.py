"""Slices that have one shape on every rank, for a framework that joins them into a global array.

Each rank knows the global batch's size, so all of them fail at the same step without a word between them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._core import structure
from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Failure, Positions, concat, map_pieces
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.specs import RaggedSpec, array_dtype
from plait._core.traits import Fusion, Values, Work
from plait._ops.ranks.distribute import sliced
from plait._ops.ranks.mask import FilledShare
from plait._ops.ranks.share import Share, has_rows


class _Even(Elementwise):
    """Holds back each batch that the ranks cannot share evenly."""

    name, recorded = "even", False
    work, values, fusion = Work.PLANS, Values.SOME, Fusion.PASSES

    share: Share
    # False if a user's function comes later, which may fill the slices up: then there is only a warning.
    strict: bool

    def _checked(self, chunk: Chunk, sizes: list[int]) -> Chunk:
        """The chunk, given the rows of its global batches."""
        errors = list(map(self._error, sizes))
        if not any(errors):
            return chunk
        return concat([Failure(error) if error else chunk.take(np.array([at])) for at, error in enumerate(errors)])

    def _error(self, size: int) -> ValueError | None:
        replicas = self.share.replicas
        if not size % replicas or (size < replicas and not self.share.allow_empty):
            return None
        message = (
            f"A global array needs as many rows from each process, but {replicas} cannot share a batch of {size}. "
            'Pass mask="valid" to distribute, or use a batch size that they divide, with drop_remainder=True.'
        )
        if not self.strict:
            warn(f"{message} Unless your function after distribute fills the slices up, the array is wrong.")
        return ValueError(message) if self.strict else None


class _EvenSlices(_Even):
    """After a stage that reads only this rank's rows of each batch."""

    @lazy
    def _batches(self) -> tuple[int, Node]:
        found = self.input.uncut()
        batches = found[0].whole_batches() if found else None
        assert batches
        return batches

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        size, rows = self._batches
        return self._checked(chunk, np.minimum(size, rows.limit - positions * size).tolist())


class _EvenBatches(_Even):
    """Before a stage that cuts whole batches."""

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        def size(batch: Any) -> int:
            sizes = [len(leaf) for _, leaf in structure.leaves(batch) if has_rows(leaf)]
            return max(sizes, key=lambda rows: rows % self.share.replicas, default=0)

        return map_pieces(chunk, lambda piece, _: self._checked(piece, list(map(size, piece.rows()))))


def open_leaf(spec: Any, first_axis: int) -> str | None:
    """The name of an array of numbers that has an axis of unknown size, from this axis on."""
    for path, leaf in structure.leaves(spec):
        dense = not (isinstance(leaf, RaggedSpec) or array_dtype(leaf.dtype).hasobject)
        if dense and (leaf.shape is None or None in leaf.shape[first_axis:]):
            return structure.path_name(path)
    return None


def alike(node: Node, strict: bool = True) -> Node:
    """A twin with the same states, in which `distribute` gives all ranks one shape, or an error."""
    if (found := node.uncut()) is None:
        strict &= node.values is not Values.UNKNOWN
        return _rebuilt(node, lambda part: alike(part, strict)) if node.batched else node
    whole, share = found
    in_part = whole not in node.inputs
    if in_part and share.replicas > 1 and (leaf := open_leaf(whole.spec, 1)):
        warn(
            f"A global array needs one shape from each process, but {leaf} has an axis that varies, so every process "
            "computes each whole global batch and keeps a slice of it. Use padded_batch with padded_shapes."
        )
        in_part = False
    # On a stream, only a whole batch shows that it is the last, and short.
    in_part &= whole.indexed or share.fills or whole.endless is True or not open_leaf(whole.spec, 0)
    if isinstance(share, FilledShare):
        return node if in_part else sliced(whole, share)
    return _EvenSlices(node, share, strict) if in_part else sliced(_EvenBatches(whole, share, strict), share)


def _rebuilt(node: Node, change: Callable[[Node], Node]) -> Node:
    """The node over changed inputs, or itself if none changes."""
    changed = {}
    for field, value in node.settings():
        twins = {part: change(part) for _, part in structure.leaves(value) if isinstance(part, Node)}
        if any(part is not twin for part, twin in twins.items()):
            changed[field.name] = structure.map_leaves(twins.get, value)
    return dataclasses.replace(node, **changed) if changed else node  # type: ignore[type-var]
