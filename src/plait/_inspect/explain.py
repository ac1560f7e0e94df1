"""`explain`."""

from plait._core.node import Node


def summary(node: Node) -> str:
    return f"<Dataset {node.name}>"
