"""`concatenate`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._core.arguments import integer
from plait._core.bases import with_input
from plait._core.chunk import Chunk, Positions, grouped_order, weave
from plait._core.cursor import START, Cursor, Mark, as_mark
from plait._core.episodes import Episodes, Wanted, most_work
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, Node, Run
from plait._core.structure import Path
from plait._core.traits import Order, Work
from plait._ops.combine.taking_turns import Routing, by_owner, check_specs

_FLAT, _MOST_NESTED = "flat", 250


class Concatenate(Routing):
    """Any number of inputs, so that joining datasets in a loop does not make a pipeline deep.

    One that is among the sources of another is read through, but keeps its part in states and salts.
    """

    name, order = "concatenate", Order.FORWARD

    # How deep concatenations are nested here. Past what any stored state can hold, they are flattened and it is None.
    nesting: int | None = dataclasses.field(default=1, kw_only=True, compare=False)

    @lazy
    def _inputs(self) -> tuple[Node, ...]:
        return tuple(part for source in self.sources for part in _flat(source))

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self._inputs

    @property
    def inputs_as_built(self) -> tuple[Node, ...]:
        return self.sources

    def _length(self) -> int:
        lengths = [node.length for node in self.parts]
        return INFINITE if INFINITE in lengths else UNKNOWN if UNKNOWN in lengths else sum(lengths)

    @lazy
    def _starts(self) -> Positions:
        """Where each input starts, of those that are ever reached."""
        starts = [0]
        for node in self.parts[:-1]:
            if node.length == INFINITE or starts[-1] + node.length > MAX_LENGTH:
                break
            starts.append(starts[-1] + node.length)
        return np.array(starts, np.int64)

    def for_rank(self, share: Any, cut: Callable[[Node], Node]) -> Node | None:
        # One that lies within it must stay as it was built, for the sake of states.
        return super().for_rank(share, cut) if len(self.inputs) == len(self.sources) else None

    def _owners(self, positions: Positions) -> Positions:
        return np.searchsorted(self._starts, positions, "right") - 1

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Positions, Positions]:
        owners = self._owners(positions)
        return owners, positions - self._starts[owners]

    def episodes(self, stepped: Sequence[Path], parser: Any) -> Episodes | None:
        from plait._ops.batch.whole_episodes import episodes_of

        parts: Any = [node.episodes(stepped, parser) if parser else episodes_of(node, stepped) for node in self.parts]
        return _JoinedEpisodes(self, parts) if all(parts) else None

    def seek(self, position: int) -> Any:
        owner = int(self._owners(np.array([position]))[0])
        return self.place(owner, Mark(0, position - int(self._starts[owner])))

    def place(self, owner: int, mark: Mark) -> list[Any]:
        """What is saved. Without the third item, the owner counts among the sources as built."""
        return [owner, mark, _FLAT] if len(self.inputs) > len(self.sources) else [owner, mark]

    def _find(self, saved: Any) -> tuple[int, Mark]:
        """The reverse of `place`. It also takes the nested places of older states."""
        node, passed = self, 0
        while saved and saved[2:] != [_FLAT]:
            owner, mark = saved
            source = node.sources[integer("input", owner, 0, len(node.sources) - 1)]
            passed += sum(len(_flat(before)) for before in node.sources[:owner])
            if not isinstance(source, Concatenate):
                return passed, as_mark(mark)
            node, saved = source, source.seek(as_mark(mark).count) if source.indexed else as_mark(mark).saved
        owner, mark, _ = saved or (0, None, _FLAT)
        return passed + integer("input", owner, 0, len(node.inputs) - 1), as_mark(mark)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _ConcatenateCursor(self, run, epoch, *self._find(saved))


def _flat(node: Node) -> tuple[Node, ...]:
    return node.inputs if isinstance(node, Concatenate) else (node,)


class _JoinedEpisodes(Episodes):
    def __init__(self, node: Concatenate, parts: Sequence[Episodes]) -> None:
        self._node, self._parts, self.work = node, parts, most_work(*(part.work for part in parts))

    def _routed(self, run: Run, wanted: Wanted) -> tuple[Positions, list[tuple[Episodes, Wanted]]]:
        owners, places = self._node.locate(run, wanted.epochs, wanted.positions)
        return owners, [
            (self._parts[at], wanted._replace(positions=places).take(rows)) for at, rows in by_owner(owners)
        ]

    def lengths(self, run: Run, epochs: Epochs, positions: Positions) -> Positions:
        (owners, routed), lengths = self._routed(run, Wanted(epochs, positions, {})), np.empty_like(positions)
        lengths[grouped_order(owners)] = np.concatenate([part.lengths(run, *own[:2]) for part, own in routed])
        return lengths

    def read(self, run: Run, wanted: Wanted) -> Chunk:
        owners, routed = self._routed(run, wanted)
        return weave([part.read(run, own) for part, own in routed], owners)

    def expect(self, run: Run, wanted: Wanted, share: float) -> None:
        for part, own in self._routed(run, wanted)[1]:
            part.expect(run, own, share)

    def notes(self) -> Sequence[str]:
        return [note for part in self._parts for note in part.notes()]


class _ConcatenateCursor(Cursor):
    def __init__(self, node: Concatenate, run: Run, epoch: int, owner: int, mark: Mark) -> None:
        self._node, self._run, self._epoch, self._owner = node, run, epoch, owner
        self.inputs = (run.open(node.parts[owner], epoch, mark),)

    def _read(self, count: int) -> Chunk | None:
        while (chunk := self.inputs[0].read(count)) is None and self._owner + 1 < len(self._node.parts):
            self.inputs[0].close()
            self.inputs = (self._run.open(self._node.parts[self._owner + 1], self._epoch, START),)
            self._owner += 1
        return chunk

    def _save(self) -> Any:
        return self._node.place(self._owner, self.inputs[0].mark())


def _parts(node: Node) -> tuple[Node, ...]:
    # A prefetch moves to each part, so that whether it is there changes neither a state nor a salt.
    if node.work is Work.AHEAD and len(parts := _parts(node.inputs[0])) > 1:
        return tuple(part if part.work is Work.AHEAD else with_input(node, part) for part in parts)
    return node.sources if isinstance(node, Concatenate) else (node,)


def concatenate(first: Node, second: Node) -> Node:
    heads = _parts(first)
    check_specs(Concatenate.name, [_flat(heads[0])[0], _flat(second)[0]])
    outer, inner = (node.nesting if isinstance(node, Concatenate) else 0 for node in (first, second))
    if outer is None or inner is None or inner >= _MOST_NESTED:
        return Concatenate(tuple(part for node in (*heads, second) for part in _flat(node)), nesting=None)
    joined = Concatenate((*heads, second), nesting=max(outer, inner + 1))
    if inner:
        joined.salt  # noqa: B018 - cached level by level, so that it never needs deep recursion
    return joined
