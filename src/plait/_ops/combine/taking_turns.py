"""What the operators share that take each element from one of several inputs, its *owner*."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from plait._core.chunk import Chunk, Positions, grouped_order, weave
from plait._core.cursor import Feed, Mark, as_mark
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherEach, Node, Run
from plait._core.specs import merge_specs
from plait._core.structure import Path
from plait._core.traits import Fusion, Values, Work


def by_owner(owners: Positions) -> Iterator[tuple[int, Positions]]:
    """Each owner, in the ascending order that `weave` takes, with its rows."""
    order = grouped_order(owners)
    start = 0
    for owner, count in enumerate(np.bincount(owners).tolist()):
        if count:
            yield owner, order[start : (start := start + count)]


def common_spec(operator: str, nodes: Sequence[Node]) -> Any:
    """The specs that cover the elements of all the nodes."""
    specs = [node.spec for node in nodes]
    try:
        return merge_specs(*specs)
    except ValueError as error:
        raise TypeError(f"The inputs of {operator} must have elements of one structure and dtype. {error}") from None


def check_specs(operator: str, nodes: Sequence[Node]) -> None:
    """Compares those of the inputs whose specs are known without reading data."""
    known = [node for node in nodes if node.free_spec]
    if len(known) > 1:
        common_spec(operator, known)


def with_sources_cut(node: Any, share: Any, cut: Callable[[Node], Node]) -> Node | None:
    """`Node.for_rank`, for a stage that takes whole batches from its `sources`. A mask needs them to have one size."""
    if not all(part.batched for part in node.sources) or (share.fills and len(node.batch_sizes) > 1):
        return None
    return cast(Node, dataclasses.replace(node, sources=tuple(map(cut, node.sources))))


class _Groups:
    """Reads some nodes for one run, with a single pass through Python for all those that are alike.

    A node is read alone the first time, so that none is opened before it is needed.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._opened = nodes, set[int]()
        self._plan: tuple[list[GatherEach], Positions, Positions] | None = None

    def _planned(self, run: Run) -> tuple[list[GatherEach], Positions, Positions]:
        """How to read each group; and for each node its group, or -1 if it is not open, and its number in that."""
        groups, numbers = np.full(len(self._nodes), -1), np.zeros(len(self._nodes), np.int64)
        members, kinds = list[list[Node]](), dict[int, Any]()
        for owner in sorted(self._opened):
            kind = self._nodes[owner].likeness()
            group = next((at for at, other in kinds.items() if other == kind), None) if kind else None
            if group is None:
                group = len(members)
                members.append([])
                kinds |= {group: kind} if kind else {}
            groups[owner], numbers[owner] = group, len(members[group])
            members[group].append(self._nodes[owner])
        return [own[0].together(run, own) if own[1:] else _alone(own[0]) for own in members], groups, numbers

    def gather(self, run: Run, owners: Positions, epochs: Epochs, places: Positions) -> Chunk:
        if self._opened and not run.stage_by_stage:
            readers, groups, numbers = self._plan = self._plan or self._planned(run)
            if not groups.any():
                return readers[0](run, owners, epochs, places)
            if (own := groups[owners]).min() >= 0:
                parts = [readers[at](run, numbers[owners[of]], epochs[of], places[of]) for at, of in by_owner(own)]
                return weave(parts, own)
        found = {at: run.gather(self._nodes[at], epochs[rows], places[rows]) for at, rows in by_owner(owners)}
        self._opened, self._plan = self._opened.union(found), None
        return weave([*found.values()], owners)


def _alone(node: Node) -> GatherEach:
    return lambda run, _, epochs, positions: run.gather(node, epochs, positions)


class Routing(Node):
    """A stage whose positions say which input each element is from."""

    work, values, replay = Work.PLANS, Values.SOME, ""
    fusion, forwards = Fusion.PASSES, True

    sources: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.sources

    @lazy
    def parts(self) -> Sequence[Node]:
        """What it reads in the place of each input."""
        return self.inputs

    def _spec(self) -> Any:
        return common_spec(self.name, self.inputs)

    def input_needed(self, index: int, count: int | None) -> int | None:
        return count

    def for_rank(self, share: Any, cut: Callable[[Node], Node]) -> Node | None:
        return with_sources_cut(self, share, cut)

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Positions, Positions]:
        """Each element's owner, and its position in that one of `parts`."""
        raise NotImplementedError

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        owners, places = self.locate(run, epochs, positions)
        key = self, _Groups
        groups: _Groups = run.memory.get(key) or run.memory.setdefault(key, _Groups(self.parts))
        return groups.gather(run, owners, epochs, places)

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        owners, places = self.locate(run, epochs, positions)
        for owner, rows in by_owner(owners):
            self.parts[owner].expect(run, epochs[rows], places[rows], share)

    def leaf_lengths(self, run: Run, path: Path, epochs: Epochs, positions: Positions) -> Positions | None:
        (owners, places), lengths = self.locate(run, epochs, positions), np.empty_like(positions)
        for owner, rows in by_owner(owners):
            if (found := self.parts[owner].leaf_lengths(run, path, epochs[rows], places[rows])) is None:
                return None
            lengths[rows] = found
        return lengths


class TurnTaker:
    """Reads several nodes in order, opening each when it is first needed."""

    def __init__(self, run: Run, nodes: Sequence[Node], epoch: int, saved: Any) -> None:
        self._run, self._nodes, self._epoch = run, nodes, epoch
        self._marks = [as_mark(mark) for _, mark in zip(nodes, saved or [None] * len(nodes), strict=True)]
        self._feeds: dict[int, Feed] = {}

    def _feed(self, owner: int) -> Feed:
        if owner not in self._feeds:
            self._feeds[owner] = Feed(self._run.open(self._nodes[owner], self._epoch, self._marks[owner]))
        return self._feeds[owner]

    def take_turns(self, owners: Positions) -> Chunk | None:
        """The next element of each owner in turn, up to the first that has ended or broken.

        If that is the very first, it returns None for an end, and raises for a break.
        """
        groups, count = list(by_owner(owners)), len(owners)
        for owner, rows in groups:
            wanted = len(rows) if count == len(owners) else int(np.searchsorted(rows, count))
            if wanted and (held := self._feed(owner).fill(wanted)) < wanted:
                count = int(rows[held])
        if not count:
            self._feed(int(owners[0])).check()
            return None
        if count < len(owners):
            groups = list(by_owner(owners[:count]))
        return weave([self._feeds[owner].pop(len(rows)) for owner, rows in groups], owners[:count])

    def marks(self) -> list[Mark]:
        return [self._feeds[owner].mark() if owner in self._feeds else mark for owner, mark in enumerate(self._marks)]

    def close(self) -> None:
        for feed in list(self._feeds.values()):
            feed.close()
