"""`cache(filename)`."""

from typing import Any

from plait._core.node import Node


def file_cache(node: Node, filename: Any) -> Node:
    raise NotImplementedError
