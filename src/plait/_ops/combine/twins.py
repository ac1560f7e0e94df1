"""Inputs that are read side by side, and are more alike than their user may think."""

from __future__ import annotations

from typing import Any

from plait import _native
from plait._core.errors import warn
from plait._core.node import Node, drawing_stages, stages
from plait._core.seeds import Cell
from plait._core.traits import Epoch, Order, Work


def _first_pass(value: Any) -> Any:
    """A node without the outer stages that only prefetch or repeat it. Any other value stays as it is."""
    while (
        isinstance(value, Node)
        and len(value.inputs) == 1
        and (value.work is Work.AHEAD or value.epochs is Epoch.SEVERAL)
    ):
        value = value.inputs[0]
    return value


def are_twins(a: Any, b: Any) -> bool:
    """Whether two nodes, or two of their fields, are sure to give the same elements in the same order."""
    a, b = _first_pass(a), _first_pass(b)
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Node):
        return all(are_twins(value, getattr(b, field.name)) for field, value in a.settings())
    if isinstance(a, Cell):
        return (a.seed, a.counts) == (b.seed, b.counts)
    return _native.identical(a, b)


def warn_of_same_draws(node: Node) -> None:
    """Warns if two inputs that are read side by side draw the same random numbers for their values."""
    first: dict[tuple[int, int], tuple[int, Node]] = {}
    for index, part in enumerate(node.inputs):
        for stage, cell in drawing_stages(part):
            if cell.given and stage.order is Order.SAME:
                other_index, other = first.setdefault((cell.seed, stage.salt), (index, stage))
                if other_index != index and other is not stage:
                    article = "an" if stage.name[0] in "aeiou" else "a"
                    return warn(
                        f"Two inputs of {node.name} have {article} {stage.name} with seed={cell.seed} after the same "
                        "operators, so both draw the same numbers. Give each a seed of its own. If they must match, "
                        f"zip first and apply one {stage.name} to both."
                    )


def warn_of_parted_pairs(node: Node) -> None:
    """Warns if inputs of one length, which are likely to belong together, are put out of step by a replacement."""
    stage = next((stage for stage in stages(node) if stage.order is Order.REFILLED), None)
    lengths = [part.length for part in node.inputs] if stage and node.free_length else []
    if stage and len(lengths) > 1 and min(lengths) == max(lengths) > 0:
        warn(
            f"{stage.name}(replace=True) before {node.name} replaces one side alone, so a stand-in gets the failed "
            "element's partner. If the inputs belong together, zip first."
        )
