"""How far into an earlier stage the elements that a caller has received can have come from."""

from __future__ import annotations

from plait._core.bases import Elementwise
from plait._core.node import INFINITE, Node

# The first `n` elements of these come from the first `n` of each input's.
_IN_STEP = frozenset({"concatenate", "distribute", "map", "mix", "random_map", "repeat", "scan", "take_while", "zip"})


def _reach_of_input(node: Node, index: int, count: int | None) -> int | None:
    name, settings = node.name, node.parameters()
    if name == "take":
        return int(settings["count"]) if count is None else count
    if count is None or "lead" in settings:
        return None
    if node.transparent or isinstance(node, Elementwise) or name in _IN_STEP:
        return count
    if name in ("batch", "padded_batch", "ragged_batch"):
        return count * int(settings["batch size"])
    if name == "skip":
        return count + int(settings["count"])
    if name == "shard":
        return count * int(settings["num_shards"])
    if name == "mixup":
        return count if index == 0 and len(node.inputs) > 1 else None
    if name == "shuffle" and (size := settings["buffer_size"]):
        if not node.indexed:
            return count + int(size) - 1
        return count + -count % int(size) if node.length == INFINITE else None
    return None


def reach(root: Node, count: int, target: Node) -> int | None:
    """How many of the target's first elements the root's first `count` are made from; None if only reading tells."""
    furthest = 0
    stack: list[tuple[Node, int | None]] = [(root, count)] if count else []
    while stack:
        node, used = stack.pop()
        if node is not target:
            stack += [(part, _reach_of_input(node, index, used)) for index, part in enumerate(node.inputs)]
        elif used is None:
            return None
        else:
            furthest = max(furthest, used)
    return furthest
