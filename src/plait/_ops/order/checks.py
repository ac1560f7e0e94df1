"""What operators need of their input's order: an end, explicit seeds, or the same order in every epoch."""

from __future__ import annotations

from collections.abc import Iterator

from plait._core.errors import warn
from plait._core.node import INFINITE, Node, walk
from plait._core.seeds import Cell
from plait._core.traits import Order


def finite_length(node: Node, what: str) -> int:
    if node.length == INFINITE:
        raise ValueError(f"{what} needs a finite dataset. Put it before repeat, or after take.")
    return node.length


def ordering_cells(node: Node, *, through_holds: bool = True, looked_at: bool = False) -> Iterator[tuple[Node, Cell]]:
    """The stages, with their cells, that have a say in which element comes where.

    Draws that only change values have one too, if a later stage decides the order by looking at those.
    """
    stack = [(node, looked_at)]
    while stack:
        node, looked_at = stack.pop()
        if (cell := node.own_cell) and (looked_at or node.order is not Order.SAME):
            yield node, cell
        if through_holds or not node.holds_epoch:
            stack += [(part, looked_at or node.looks_at(index)) for index, part in enumerate(node.inputs)]


def _unseeded(node: Node, looked_at: bool) -> str | None:
    # A stage that opens inner datasets checks each as it does so.
    cells = ordering_cells(node, looked_at=looked_at)
    return next((part.called for part, cell in cells if cell.drawn and not cell.for_inner), None)


def require_seeded(node: Node, what: str, looked_at: bool = False) -> None:
    """Raises ValueError if the order rests on an omitted seed, which each process would draw for itself."""
    if name := _unseeded(node, looked_at):
        raise ValueError(
            f"{what} needs the same order in every process, but {name} before it has no explicit seed, so each "
            f"would draw its own. Pass seed= to {name}, the same everywhere."
        )
    # Few errors depend on a draw, so this is no reason to refuse.
    for part in walk(node):
        if part.order is Order.ERRORS and (name := _unseeded(part, True)):
            return warn(
                f"{name} has no explicit seed, so if its draws decide which elements {part.name} drops, processes "
                f"will disagree at {what}. Pass seed= to {name}, the same everywhere."
            )


def warn_if_reshuffled(node: Node, operator: str, argument: str) -> None:
    """Warns if an argument with one item for each element cannot match them, since they move in each epoch."""
    if any(part.order is Order.RANDOM and cell.counts for part, cell in ordering_cells(node, through_holds=False)):
        warn(
            f"{operator}'s {argument} go with positions, but the shuffle before it moves the elements in each epoch. "
            f"Remove the shuffle: {operator}'s order is random already."
        )
