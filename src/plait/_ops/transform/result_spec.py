"""The spec of what a user's function makes, inferred from its first few results."""

from __future__ import annotations

from typing import Any

from plait._core import structure
from plait._core.bases import Unary
from plait._core.node import Node, head
from plait._core.specs import infer_spec, reshaped


def _open_batch_sizes(node: Node) -> set[int]:
    """The sizes, in the first element, of the batch axes that the spec leaves unknown."""
    try:
        leaves = list(structure.leaves(node.spec)) if node.holds_batches() else []
    except ValueError:
        # The function may be what gives one form to elements that no spec covers.
        return set()
    paths = {path for path, spec in leaves if spec.shape and spec.shape[0] is None}
    return {len(leaf) for path, leaf in structure.leaves(head(node, 1)[0]) if path in paths} if paths else set()


def result_spec(node: Unary, label: str) -> Any:
    """The specs of a stage's results, in which an unknown batch axis of its input stays unknown."""
    spec = infer_spec(head(node), label)
    # The first few batches are full, but the last may not be.
    sizes = _open_batch_sizes(node.input)
    return structure.map_leaves(
        lambda leaf: reshaped(leaf, (None, *leaf.shape[1:])) if leaf.shape and leaf.shape[0] in sizes else leaf, spec
    )
