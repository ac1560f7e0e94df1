"""`zip`, plain and led."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from plait._core import structure
from plait._core.chunk import Chunk, Positions, Struct, columns_of
from plait._core.cursor import Cursor, Feed, Mark, as_mark
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import INFINITE, UNKNOWN, Epochs, Node, Run, why_stream
from plait._core.seeds import Cell
from plait._core.traits import Fusion, Order, Values, Work
from plait._ops.combine.twins import warn_of_parted_pairs, warn_of_same_draws
from plait._ops.order.follow import check_follower, follow


class Combining(Node):
    """A stage whose elements are a structure of one element from each input."""

    work, values, replay = Work.PLANS, Values.COMPUTED, ""

    tree: Any  # of nodes

    @lazy
    def _inputs(self) -> tuple[Node, ...]:
        return tuple(node for _, node in structure.leaves(self.tree))

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self._inputs

    @property
    def input_keys(self) -> list[Any]:
        return [path[-1] if path else None for path, _ in structure.leaves(self.tree)]

    @lazy
    def _flat_layout(self) -> structure.Layout | None:
        layout = structure.layout_of(self.tree)
        return layout if layout and all(isinstance(part, Node) for part in layout.values(self.tree)) else None

    def _spec(self) -> Any:
        return structure.map_leaves(lambda node: node.spec, self.tree)

    def assemble(self, chunks: Sequence[Chunk]) -> Chunk:
        """The elements, from as many of each input's."""
        if self._flat_layout is not None:
            return Struct(self._flat_layout, chunks, len(chunks[0]))
        return columns_of(structure.rebuild(self.tree, chunks), len(chunks[0]))


class Zip(Combining):
    name, order = "zip", Order.SAME
    fusion, forwards = Fusion.PASSES, True

    @property
    def parts(self) -> Sequence[Node]:
        """What is read side by side."""
        return self.inputs

    def _length(self) -> int:
        lengths = {node.length for node in self.parts} - {INFINITE}
        return 0 if 0 in lengths else UNKNOWN if UNKNOWN in lengths else min(lengths, default=INFINITE)

    def for_rank(self, share: Any, cut: Callable[[Node], Node]) -> Node:
        return dataclasses.replace(self, tree=structure.map_leaves(cut, self.tree))

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return self.assemble([run.gather(node, epochs, positions) for node in self.parts])

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        for node in self.parts:
            node.expect(run, epochs, positions, share)

    def leaf_lengths(self, run: Run, path: structure.Path, epochs: Epochs, positions: Positions) -> Positions | None:
        for (place, _), node in zip(structure.leaves(self.tree), self.parts, strict=True):
            if structure.under(path, [place]):
                return node.leaf_lengths(run, path[len(place) :], epochs, positions)
        return None

    def seek(self, position: int) -> Any:
        return [Mark(0, position)] * len(self.inputs)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return SideBySide(run, self.parts, epoch, saved, lambda chunks, _: self.assemble(chunks))


class SideBySide(Cursor):
    """Reads as much from each of several nodes, and ends with the shortest.

    Args:
        combine: Makes the elements from the nodes' chunks and the position of their first row.
    """

    def __init__(
        self, run: Run, nodes: Sequence[Node], epoch: int, saved: Any, combine: Callable[[list[Chunk], int], Chunk]
    ) -> None:
        marks = zip(nodes, saved or [None] * len(nodes), strict=True)
        self._feeds = tuple(Feed(run.open(node, epoch, as_mark(mark))) for node, mark in marks)
        self.inputs = self._feeds
        # Generators go last, so that they are not asked for elements that another input has no partner for.
        self._order = [
            feed for _, feed in sorted(zip(nodes, self._feeds, strict=True), key=lambda pair: pair[0].pacing.on_demand)
        ]
        self._combine = combine

    def _read(self, count: int) -> Chunk | None:
        for feed in self._order:
            count = feed.fill(count)
            if not count:
                feed.check()
                return None
        return self._combine([feed.pop(count) for feed in self._feeds], self.position)

    def _save(self) -> Any:
        return [feed.mark() for feed in self._feeds]


class LedZip(Zip):
    shown, order = "lead=leader", Order.POSITIONS

    lead: int | None  # among the inputs; None for the longest
    cell: Cell

    def parameters(self) -> dict[str, Any]:
        return {"lead": "longest" if self.lead is None else self.lead}

    @property
    def leader(self) -> Any:
        """The lead, as the user named it."""
        return "longest" if self.lead is None else self.input_keys[self.lead]

    @lazy
    def _lead_index(self) -> int:
        if self.lead is not None:
            if self.inputs[self.lead].length == INFINITE:
                raise ValueError(
                    "The lead of a zip must be finite, since one pass of it is an epoch. Remove its repeat()."
                )
            return self.lead
        lengths = [node.length for node in self.inputs]
        if UNKNOWN in lengths:
            raise ValueError(why_stream(self.inputs[lengths.index(UNKNOWN)], 'lead="longest"'))
        if max(lengths) == INFINITE:
            raise ValueError('lead="longest" needs a finite input, but every input is endless.')
        return lengths.index(max(lengths))

    @lazy
    def _parts(self) -> list[Node]:
        lead = self.inputs[self._lead_index]
        if not self.free_length:
            self._warn_of_short_batches()
        return [
            node if at == self._lead_index else follow(node, lead, role) for at, (role, node) in enumerate(self.roles())
        ]

    @property
    def parts(self) -> Sequence[Node]:
        return self._parts

    def roles(self) -> list[tuple[str, Node]]:
        """Each input, with its name in errors."""
        return [(f"The zip's input {'.'.join(map(repr, path))}", node) for path, node in structure.leaves(self.tree)]

    def check(self) -> None:
        """Raises and warns, as far as that can be done without reading data."""
        if self.lead is None and not self.free_length:
            return
        # `_lead_index` also checks the lead's length, which may take reading data.
        leader = self.lead if self.lead is not None and not self.inputs[self.lead].free_length else self._lead_index
        for at, (role, node) in enumerate(self.roles()):
            if at != leader:
                check_follower(node, self.inputs[leader], role)
        if self.free_length:
            self._warn_of_short_batches()

    def _warn_of_short_batches(self) -> None:
        lead = self.inputs[self._lead_index]
        for role, node in self.roles():
            if node.batched and node.indexed and node.length != lead.length and node.ends_short():
                warn(
                    f"{role} ends each of its passes with a short batch, which will come in the middle of an epoch. "
                    "Repeat it before its batch: follower.repeat().batch(n)."
                )


def zip_nodes(tree: Any, lead: Any) -> Node:
    if lead is None:
        warn_of_same_draws(node := Zip(tree))
        warn_of_parted_pairs(node)
        return node
    paths = [path for path, _ in structure.leaves(tree)]
    if (path := structure.find(tree, lead)) in paths:
        led = LedZip(tree, paths.index(path), Cell())
    elif lead == "longest":
        led = LedZip(tree, None, Cell())
    else:
        choices = ", ".join(repr(path[0]) for path in paths if len(path) == 1)
        raise ValueError(f'lead must be "longest" or the index or key of one input ({choices}), not {lead!r}.')
    led.check()
    warn_of_same_draws(led)
    return led
