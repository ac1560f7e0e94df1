"""The limit on the depth of a pipeline, whose stages call each other."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from plait._core.node import Node

# Up to this many stages, a RecursionError is not of their making.
_SAFE_HEIGHT = 50


def _too_deep(node: Node) -> ValueError:
    return ValueError(
        f"The pipeline is {node.height} stages deep, which is too many. The limit is about "
        f"{sys.getrecursionlimit() // 4}, a quarter of Python's recursion limit, and a mix, a cache or a stage of a "
        "stream can count double. Join neighbouring maps into one function, give mix or zip all their inputs at once, "
        "or call sys.setrecursionlimit."
    )


def explain_depth(node: Node, error: BaseException) -> None:
    """Raises a clearer error in place of a RecursionError that a pipeline's depth has caused."""
    if isinstance(error, RecursionError) and node.height > _SAFE_HEIGHT:
        raise _too_deep(node) from None


@contextlib.contextmanager
def explaining_depth(node: Node) -> Iterator[Node]:
    try:
        yield node
    except RecursionError as error:
        explain_depth(node, error)
        raise
