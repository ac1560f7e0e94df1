"""A new size for the outermost batch. The rest of the epoch is batched from the first row that was not received."""

from __future__ import annotations

from plait._core.bases import with_input
from plait._core.cursor import START, Mark, as_mark
from plait._core.errors import StateError
from plait._core.node import MAX_LENGTH, Node
from plait._core.state import Stage
from plait._core.traits import Order, Values
from plait._ops.order.slice import Skip

SIZE = "batch size"


def _only_maps(node: Node) -> bool:
    """Whether each of its elements is a function of its input's, wherever in the epoch that lies."""
    return node.order is Order.SAME and node.values is Values.UNKNOWN and not (node.own_cell or node.replay)


def down_to_batch(node: Node) -> list[Node]:
    """The stages from this one to the batch whose size may change, or none if there is no such batch."""
    chain = [node]
    while len(node.inputs) == 1 and (not node.recorded or _only_maps(node)):
        chain.append(node := node.inputs[0])
    # A batch must be the next so many of its input's elements. Any other setting may tie their order to its size.
    settings = node.parameters()
    return chain if settings.keys() == {SIZE, "drop_remainder"} and node.input_needed(0, 1) == settings[SIZE] else []


def depth(chain: list[Node]) -> int:
    """The batch's place among the stages of a state."""
    return sum(part.recorded for part in chain) - 1


def former_size(chain: list[Node], stages: list[Stage]) -> int | None:
    """The size that these stages give the batch, if it is another."""
    size = stages[at][1].get(SIZE) if chain and (at := depth(chain)) < len(stages) else None
    return size if type(size) is int and size > 0 and size != chain[-1].parameters()[SIZE] else None


def from_row(chain: list[Node], first_row: int) -> Node:
    """The pipeline whose first batch starts at this row."""
    node: Node = Skip(chain[-1].inputs[0], first_row)
    for part in reversed(chain):
        node = with_input(part, node)
    return node


def resized(chain: list[Node], first_row: int, mark: Mark, size: int) -> tuple[int, Mark]:
    """The first row and the mark with which to go on, from those of batches of another size."""
    if not mark.count and not first_row:
        return 0, START
    if (row := first_row + mark.count * size) > MAX_LENGTH:
        raise StateError("The state is damaged: a position is out of range.")
    # Each of these stages saves only its input's mark. That of the rows may lie before the row, and `Skip` goes on.
    for _ in range(depth(chain) + 1 + bool(first_row)):
        mark = as_mark(mark.saved)
    for _ in range(depth(chain) + 2 if mark != START else 0):
        mark = Mark(0, 0, mark)
    return row, mark
