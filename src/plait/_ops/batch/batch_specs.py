"""The specs of batches, and which of their axes are ragged."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._core import structure
from plait._core.collate import Style
from plait._core.faults import pass_on_interrupt
from plait._core.lazy import lazy
from plait._core.node import Node, walk
from plait._core.specs import RaggedSpec, TensorSpec, VarLenSpec, array_dtype, reshaped


def batch_spec(spec: Any, size: int | None, style: Style, path: structure.Path = ()) -> Any:
    """The specs of batches of these elements."""
    layout, padding = structure.layout_of(spec), style.padding
    if layout is not None:
        styles = [style] * len(layout.keys) if padding is None else map(Style, padding.parts(layout, path))
        parts = zip(layout.keys, layout.values(spec), styles, strict=True)
        return layout.build(batch_spec(part, size, part_style, (*path, key)) for key, part, part_style in parts)
    if spec.shape is None:
        return TensorSpec(None, spec.dtype)
    if padding is not None:
        padding.fill(np.empty(0, array_dtype(spec.dtype)), path)
        wanted = zip(padding.wanted(len(spec.shape), path), spec.shape, strict=True)
        return TensorSpec((size, *(known if limit is None else limit for limit, known in wanted)), spec.dtype)
    if isinstance(spec, RaggedSpec | VarLenSpec):
        return RaggedSpec((size, None, *spec.shape[1:]), spec.dtype, getattr(spec, "ragged_rank", 0) + 1)
    if depth := style.depth(len(spec.shape), path):
        depth = max(depth, _varying_axes(spec))
        return RaggedSpec((size, *[None] * depth, *spec.shape[depth:]), spec.dtype, depth)
    return TensorSpec((size, *spec.shape), spec.dtype)


def open_ended(node: Node) -> Any:
    """The specs of elements that are to be padded. If they are inferred, each first axis is taken to vary."""
    if not node.guessed_spec:
        return node.spec
    return structure.map_leaves(lambda leaf: reshaped(leaf, (None, *leaf.shape[1:])) if leaf.shape else leaf, node.spec)


def _varying_axes(spec: TensorSpec) -> int:
    """How many axes there are up to the last that varies."""
    return 1 if spec.shape is None else max((at + 1 for at, axis in enumerate(spec.shape) if axis is None), default=0)


class RaggedDepths:
    """`Style.ragged` for a node's elements. Their spec decides it, so that every batch has the same form."""

    def __init__(self, node: Node) -> None:
        # A cache's fingerprint knows it by this attribute alone.
        self._node = node

    @lazy
    def has_generator(self) -> bool:
        return any(part.pacing.on_demand for part in walk(self._node))

    @lazy
    def depths(self) -> dict[structure.Path, int]:
        try:
            spec = self._node.spec
        except Exception as error:
            pass_on_interrupt(error, even_in_users=True)
            # An element that cannot be made raises its error when its turn comes.
            return {}
        return {path: _varying_axes(leaf) for path, leaf in structure.leaves(spec)}

    def __call__(self, path: structure.Path, rank: int) -> int:
        if not self._node.guessed_spec:
            return self.depths.get(path, 1)
        # Inferring reads elements again, which one axis has no need of, and a user's generator may not allow.
        return 1 if rank < 2 or self.has_generator else max(1, self.depths.get(path, 1))
