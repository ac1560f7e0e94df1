"""`mix`."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.arguments import integer
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import START, Cursor, Mark, Through
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import INFINITE, MAX_LENGTH, UNKNOWN, Epochs, Node, Run, why_stream
from plait._core.seeds import Cell
from plait._core.state import Scheduled, Tracked
from plait._core.traits import Epoch, Order
from plait._ops.combine.mix_pattern import Stretch, Table, stretches
from plait._ops.combine.taking_turns import Routing, TurnTaker, check_specs
from plait._ops.order.follow import Follow
from plait._ops.order.repeat import Repeat
from plait._ops.order.weights import exact_shares, nearest

Shares = tuple[Fraction, ...]
_MOST_TURNS = 1 << 16


def _if_empty(key: Any) -> str:
    return f"The mix's input {key!r} is empty, so it cannot have its share. Remove it, or give it a weight of 0."


class _Mixture(Routing):
    name = "mix"
    order, epochs = Order.PERIODIC, Epoch.SEVERAL

    keys: tuple[Any, ...]
    schedule: tuple[tuple[int, Shares], ...]  # from position 0, ascending

    @property
    def input_keys(self) -> tuple[Any, ...]:
        return self.keys

    def parameters(self) -> dict[str, Any]:
        return {} if self.keys == tuple(range(len(self.keys))) else {"keys": list(map(str, self.keys))}

    @lazy
    def stretches(self) -> list[Stretch]:
        return stretches(self.schedule)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _MixCursor(self, run, epoch, saved)


class _Cycling(Repeat):
    """An input of a mixture. An empty one is found out where its length is first needed."""

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        self.length  # noqa: B018 - raises if it is empty
        return super().locate(run, epochs, positions)


class _Alone(_Cycling, Tracked):
    """A mixture over a dict of one key. To states and salts it is a `repeat`."""

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        _note_reached(run, self, int(positions.max()) + 1)
        return super().locate(run, epochs, positions)

    def likeness(self) -> None:
        """None, since reading it together with others would not note how far it has been read."""

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _AloneCursor(self, run, super().cursor(run, epoch, saved))


class _AloneCursor(Through):
    def __init__(self, node: Node, run: Run, source: Cursor) -> None:
        super().__init__(source)
        self._node, self._run = node, run

    def _read(self, count: int) -> Chunk | None:
        chunk = self.source.read(count)
        _note_reached(self._run, self._node, self.position + len(chunk or ()))
        return chunk

    def _save(self) -> Any:
        return self.source.mark().saved


def _note_reached(run: Run, node: Node, end: int) -> None:
    """Keeps how far the run has read a mixture, which tells a state which of its weights have been used."""
    run.memory[node] = max(run.memory.get(node, 0), end)


class Mix(_Mixture, Scheduled):
    by_key: bool = dataclasses.field(default=False, kw_only=True, compare=False)

    def _length(self) -> int:
        return INFINITE

    @lazy
    def sequential(self) -> bool:
        return any(node.sequential for node in self.sources)

    @lazy
    def parts(self) -> Sequence[Node]:
        return [_Cycling(node, None, _if_empty(key)) for key, node in zip(self.keys, self.sources, strict=True)]

    @lazy
    def _table(self) -> Table:
        return Table(self.stretches)

    @lazy
    def _starts(self) -> Positions:
        return np.array([start for start, _ in self.schedule], np.int64)

    @lazy
    def _counts(self) -> Positions:
        return np.array([stretch.counts for stretch in self.stretches], np.int64)

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Positions, Positions]:
        _note_reached(run, self, int(positions.max()) + 1)
        if len(self.schedule) == 1:
            return self._table.locate(None, positions)
        which = np.searchsorted(self._starts, positions, "right") - 1
        owners, places = self._table.locate(which, positions - self._starts[which])
        return owners, places + self._counts[which, owners]

    def seek(self, position: int) -> Any:
        which = int(np.searchsorted(self._starts, position, "right")) - 1
        counts = self.stretches[which].after(position - self.schedule[which][0]).counts
        return [Mark(0, count) for count in counts[: len(self.sources)]]

    @lazy
    def _histories(self) -> list[int]:
        found = [0]
        for start, shares in self.schedule:
            found.append(zlib.crc32(" ".join(map(str, (start, *shares, ""))).encode(), found[-1]))
        return found

    def history(self, position: int) -> str:
        return f"{self._histories[int(np.searchsorted(self._starts, position))]:08x}"

    def former(self, count: int) -> Node | None:
        if not (self.by_key and 0 < count < len(self.keys)):
            return None
        if count == 1:
            return _Alone(self.sources[0], None, _if_empty(self.keys[0]))
        return Mix(self.sources[:count], self.keys[:count], tuple((at, shares[:count]) for at, shares in self.schedule))

    def first_use(self, count: int) -> int:
        return next((start for start, shares in self.schedule if any(shares[count:])), MAX_LENGTH)

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        # Inputs of weight 0 leave the pattern as it is, so a mark from before they came lacks only their own.
        if (count := run.grown.get(self)) and mark.saved and isinstance(mark.saved, list):
            alone = count == 1 and type(mark.saved[0]) is int
            marks = [Mark(mark.position, 0, mark.saved)] if alone else mark.saved
            mark = mark._replace(saved=marks + [START] * (len(self.keys) - max(len(marks), count)))
        return super().open(run, epoch, mark)


class LedMix(_Mixture):
    """Epoch `e` is the `e`-th stretch, of one length, of the endless mixture's epoch 0."""

    shown = "lead=leader"

    lead: int
    cell: Cell

    @property
    def leader(self) -> Any:
        return self.keys[self.lead]

    def _length(self) -> int:
        lead = self.sources[self.lead]
        if lead.length == INFINITE:
            raise ValueError("The lead of a mix must be finite, since one pass of it is an epoch. Remove its repeat().")
        if lead.length == UNKNOWN:
            raise ValueError(why_stream(lead, "The lead of a mix"))
        if lead.length == 0:
            raise ValueError(_if_empty(self.keys[self.lead]))
        return nearest(lead.length / self.schedule[0][1][self.lead])

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), "lead": self.lead, "weights": ", ".join(map(str, self.schedule[0][1]))}

    def input_needed(self, index: int, count: int | None) -> None:
        return None

    @lazy
    def _epoch_start(self) -> Any:
        """From an epoch to the pattern from its start on. It is cached, since each input asks for it."""
        stretch, length = self.stretches[0], self.length
        return functools.lru_cache(maxsize=max(4, (1 << 16) // len(self.sources)))(
            lambda epoch: stretch.after(epoch * length)
        )

    @lazy
    def parts(self) -> Sequence[Node]:
        return [
            _CarryingOn(node, self.length, _if_empty(key), self._epoch_start, index)
            if node.indexed
            else Repeat(node, None, _if_empty(key))
            for index, (key, node) in enumerate(zip(self.keys, self.sources, strict=True))
        ]

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Positions, Positions]:
        if (epoch := _native.sole_value(epochs)) is not None:
            return Table([self._epoch_start(epoch)]).locate(None, positions)
        distinct, which = np.unique(epochs, return_inverse=True)
        table = Table([self._epoch_start(epoch) for epoch in distinct.tolist()])
        return table.locate(which, positions)


class _CarryingOn(Follow):
    """An input's endless repetition, from where the earlier epochs of a led mixture left it."""

    epoch_start: Callable[[int], Stretch]
    index: int

    def used(self, epoch: int) -> int:
        return self.epoch_start(epoch).counts[self.index]


class _MixCursor(Cursor):
    def __init__(self, node: _Mixture, run: Run, epoch: int, saved: Any) -> None:
        self._node, self._run, self._epoch = node, run, epoch
        self._turn_taker = TurnTaker(run, node.parts, epoch, saved)
        self._end = node.limit

    def _read(self, count: int) -> Chunk | None:
        count = min(count, self._end - self.position, _MOST_TURNS)
        if count <= 0:
            return None
        return self._turn_taker.take_turns(
            self._node.locate(self._run, *_native.span(self._epoch, self.position, count))[0]
        )

    def _save(self) -> Any:
        return self._turn_taker.marks()

    def close(self) -> None:
        self._turn_taker.close()


def _as_shares(name: str, weights: Any, nodes: Any) -> Shares:
    if isinstance(nodes, Mapping):
        if not isinstance(weights, Mapping):
            raise TypeError(f"The datasets are a dict, so {name} must be one too, with the keys {list(nodes)}.")
        if set(weights) != set(nodes):
            raise ValueError(f"{name} must have the datasets' keys, {list(nodes)}, not {list(weights)}.")
        return exact_shares(name, [weights[key] for key in nodes])
    if isinstance(weights, Mapping | str) or not isinstance(weights, Iterable):
        raise TypeError(f"The datasets are a list, so {name} must be one too, not {weights!r}.")
    if len(weights := list(weights)) != len(nodes):
        raise ValueError(f"{name} must have one number for each of the {len(nodes)} datasets, not {len(weights)}.")
    return exact_shares(name, weights)


def _as_schedule(nodes: Any, weights: Any, schedule: Any) -> tuple[tuple[int, Shares], ...]:
    if not isinstance(schedule, Mapping | None):
        raise TypeError(f"schedule must be a dict from positions to weights, not {type(schedule).__name__}.")
    first = (Fraction(1, len(nodes)),) * len(nodes) if weights is None else _as_shares("weights", weights, nodes)
    given = {0: first}
    for position, value in (schedule or {}).items():
        given[integer("A position in schedule", position, 0)] = _as_shares(f"schedule[{position}]", value, nodes)
    entries: list[tuple[int, Shares]] = []
    for position in sorted(given):
        # An entry that changes nothing must not disturb the pattern, or a state.
        if not entries or entries[-1][1] != given[position]:
            entries.append((position, given[position]))
    return tuple(entries)


def mix(nodes: Any, weights: Any, schedule: Any, lead: Any) -> Node:
    if not nodes:
        raise ValueError("mix needs at least one dataset.")
    by_key = isinstance(nodes, Mapping)
    keys = tuple(nodes) if by_key else tuple(range(len(nodes)))
    sources, entries = tuple(nodes[key] for key in keys), _as_schedule(nodes, weights, schedule)
    used = [any(shares[index] for _, shares in entries) for index in range(len(keys))]
    for key, node, needed in zip(keys, sources, used, strict=True):
        if needed and node.free_length and node.length == 0:
            raise ValueError(_if_empty(key))
    try:
        check_specs(Mix.name, [node for node, needed in zip(sources, used, strict=True) if needed])
    except TypeError as error:
        warn(f"{error} Otherwise batches differ by which inputs they draw from. Make the inputs alike with map.")
    if lead is None:
        if len(keys) == 1:
            return (_Alone if by_key else _Cycling)(sources[0], None, _if_empty(keys[0]))
        return Mix(sources, keys, entries, by_key=by_key)
    if schedule:
        raise ValueError("mix takes a lead or a schedule, not both: the length of an epoch comes from the weights.")
    if (path := structure.find(nodes if by_key else sources, lead)) is None:
        raise ValueError(f"lead must be the index or key of one input ({', '.join(map(repr, keys))}), not {lead!r}.")
    index = keys.index(path[0])
    if not used[index]:
        raise ValueError(f"The lead of a mix needs a weight above zero, but that of input {lead!r} is 0.")
    led = LedMix(sources, keys, entries, index, Cell())
    if sources[index].free_length:
        led.length  # noqa: B018 - raises if the lead has no length
    for key, node, needed in zip(keys, sources, used, strict=True):
        if needed and not node.indexed:
            warn(
                f"The mix's input {key!r} is a stream, so it restarts each epoch instead of carrying on. cache() "
                "makes a finite stream indexed."
            )
    return led
