"""The stored form of an iterator's state (docs/reference/stored-formats.md), and its checks against a pipeline."""

from __future__ import annotations

import itertools
import json
import operator
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core.cursor import Mark, as_mark
from plait._core.errors import StateError, clip, printable
from plait._core.node import MAX_LENGTH, Node, Run
from plait._core.seeds import EPOCHS, Cell

FORMAT = "plait.iterator"
VERSION = 2

OTHER = "The state is of another pipeline"
_MOST_SHOWN = 80

Stage = tuple[str, dict[str, Any]]
# For each stage that has gained inputs: a twin of it as it was.
Formers = Mapping[Node, Node]


class Stored(NamedTuple):
    """What a state says, before it is matched with a pipeline. The dicts go by places in `stages`."""

    epoch: int
    mark: Mark
    ended: bool
    seeds: list[int]
    schedules: list[tuple[int, Any]]
    stages: list[Stage]
    first_row: int
    grown: dict[int, int]
    reached: dict[int, int]


class Place(NamedTuple):
    """Where an iterator starts.

    Attributes:
        root: What it runs: its pipeline, with the outermost batch starting at `first_row`.
        grown: How many inputs each stage that has gained some began the epoch with.
        reached: How far each `Tracked` stage had been read at the mark.
    """

    root: Node
    epoch: int
    mark: Mark
    ended: bool = False
    seeds: Mapping[Cell, int] = {}
    first_row: int = 0
    grown: Mapping[Node, int] = {}
    reached: Mapping[Node, int] = {}


class Tracked(Node):
    """A stage that may differ at a resume, beyond where it has been read. It keeps that in ``run.memory[self]``."""

    def reached(self, root: Node, count: int | None, read: int = MAX_LENGTH) -> int:
        """A position before which lies all of this stage that went into the root's first `count` elements.

        Args:
            count: None if the epoch has not begun.
            read: The bound if only reading tells.
        """
        furthest = 0
        stack: list[tuple[Node, int | None]] = [] if count is None else [(root, count)]
        while stack:
            node, used = stack.pop()
            if node is not self:
                stack += [(part, node.input_needed(index, used)) for index, part in enumerate(node.inputs)]
            else:
                furthest = max(furthest, read if used is None else used)
        return min(furthest, MAX_LENGTH)


class Scheduled(Tracked):
    """A stage whose settings go by position. Those that lie ahead of a state may differ when it is loaded."""

    def history(self, position: int) -> str:
        """A digest of the settings before a position."""
        raise NotImplementedError

    def former(self, count: int) -> Node | None:
        """What it was with only its first `count` inputs, if it can have gained the others at a resume."""
        return None

    def first_use(self, count: int) -> int:
        """The first position from which any input but its first `count` may be read."""
        return 0


def digest(array: NDArray[Any]) -> str:
    """Stands in a state for settings that are too long to hold."""
    return f"{zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder('<')).data):08x}"


def walk_former(node: Node, formers: Formers, *, as_built: bool = False) -> Iterator[tuple[Node, Node]]:
    """As `walk`, but without the inputs that were gained. Each stage comes with what it was."""
    stack = [node]
    while stack:
        node = stack.pop()
        yield node, formers.get(node, node)
        # The caller may have found its former self meanwhile.
        former = formers.get(node, node)
        stack.extend(reversed(former.inputs_as_built if as_built else former.inputs))


def recorded(node: Node, released: Collection[Node], formers: Formers) -> Iterator[tuple[Node, Node]]:
    """As `walk_former`, but only the stages that a state lists, which have a say in the elements."""
    for part, former in walk_former(node, formers, as_built=True):
        # An inner `at_epoch` chooses elements as a seed does. An outer one gives way to the state's epoch.
        if part.recorded or (part.holds_epoch and part not in released):
            yield part, former


def describe(node: Node) -> Stage:
    """The name and settings that a state holds of one stage."""
    settings = node.parameters()
    if (cell := node.own_cell) and "seed" not in settings:
        settings = {**settings, "seed": None if cell.drawn else str(cell.seed)}
    inputs = len(node.inputs_as_built)
    return node.name, {**settings, "inputs": inputs} if inputs > 1 else settings


def drawn_cells(node: Node, formers: Formers) -> list[Cell]:
    """The cells whose seeds were omitted, in the order in which a state holds those."""
    return [cell for _, former in walk_former(node, formers) if (cell := former.own_cell) and cell.drawn]


def former_of(node: Node, count: object) -> Node | None:
    """`Scheduled.former`, for any stage and for whatever a state holds."""
    return node.former(count) if isinstance(node, Scheduled) and type(count) is int else None


def scheduled(node: Node, formers: Formers) -> list[tuple[Node, Scheduled]]:
    """The `Scheduled` stages, each with what it was, in the order in which a state holds their histories."""
    return [(part, former) for part, former in walk_former(node, formers) if isinstance(former, Scheduled)]


def begun(place: Place, mark: Mark) -> int | None:
    """How many elements lie before the mark, or None if the epoch has not begun, as `Tracked.reached` takes it."""
    return mark.count if mark.count or place.first_row else None


def _checksum(state: Mapping[str, Any]) -> int:
    body = {key: value for key, value in state.items() if key != "checksum"}
    return zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())


def _holds_dict(saved: Any) -> bool:
    return isinstance(saved, dict) or (isinstance(saved, list) and any(map(_holds_dict, saved)))


def save(node: Node, run: Run, place: Place, mark: Mark, ended: bool) -> dict[str, Any]:
    """The state of a run that started at `place`, and has come to `mark`."""
    parts, count = [part for part, _ in recorded(node, run.released, {})], begun(place, mark)
    # The furthest that a stage has been read is a bound, unless it was read elsewhere.
    read = place.reached if mark.count == place.mark.count and place.reached else run.memory
    reached = {
        part: part.reached(run.root, count, read.get(part, MAX_LENGTH)) for part in parts if isinstance(part, Tracked)
    }
    body = {
        "format": FORMAT,
        "version": 1,
        "epoch": place.epoch,
        "mark": mark,
        "ended": ended,
        "seeds": [run.seeds[cell] for cell in drawn_cells(node, {})],
        "schedules": [(reached[part], part.history(reached[part])) for _, part in scheduled(node, {})],
        "pipeline": list(map(describe, parts)),
    }
    untold = [
        (at, reached[part])
        for at, part in enumerate(parts)
        if isinstance(part, Tracked)
        and not isinstance(part, Scheduled)
        and reached[part] < part.reached(run.root, count)
    ]
    grown = [(at, place.grown[part]) for at, part in enumerate(parts) if part in place.grown]
    extras = {"first row": place.first_row, "grown": grown, "reached": untold}
    state: dict[str, Any] = json.loads(json.dumps(body | {key: value for key, value in extras.items() if value}))
    # A state that needs nothing new stays one that earlier releases read. No mark of theirs holds a dict.
    if len(state) > len(body) or _holds_dict(state["mark"]):
        state["version"] = 2
    state["checksum"] = _checksum(state)
    return state


def read(state: Any) -> Stored:
    """Raises a `StateError` that says what is wrong with a state, unless it is sound."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise StateError("The state is damaged, or is not one that a plait iterator's state_dict() returned.")
    version = state.get("version")
    if type(version) is int and version > VERSION:
        raise StateError(
            f"The state is in a newer format, version {version}; this plait reads up to {VERSION}. Upgrade plait."
        )
    try:
        if state["checksum"] != _checksum(state):
            raise ValueError("its checksum is wrong")
        if version not in (1, 2):
            raise ValueError("it has no valid version")
        epoch, seeds, mark = state["epoch"], list(state["seeds"]), as_mark(state["mark"])
        schedules = [(position, history) for position, history in state["schedules"]]
        first_row, grown, reached = (
            state.get("first row", 0),
            dict(state.get("grown", ())),
            dict(state.get("reached", ())),
        )
        if not all(type(number) is int and 0 <= number < EPOCHS for number in (epoch, *seeds)):
            raise ValueError("an epoch or a seed is out of range")
        positions = mark.count, first_row, *(position for position, _ in schedules), *grown.values(), *reached.values()
        if not all(type(number) is int and 0 <= number <= MAX_LENGTH for number in positions):
            raise ValueError("a position is out of range")
        stages = [(str(name), dict(settings)) for name, settings in state["pipeline"]]
        if not all(type(at) is int and 0 <= at < len(stages) for at in (*grown, *reached)):
            raise ValueError("it speaks of a stage that it lacks")
        return Stored(epoch, mark, bool(state["ended"]), seeds, schedules, stages, first_row, grown, reached)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else _clipped(str(error))
        raise StateError(f"The state is damaged: {reason}.") from None


def as_stored(stages: Sequence[Stage]) -> list[Stage]:
    """The stages as they come back from JSON, so that they compare with a state's."""
    return [(name, settings) for name, settings in json.loads(json.dumps(stages))]


def difference(saved: Sequence[Stage], ours: Sequence[Stage]) -> str | None:
    """The first thing that differs between two pipelines, from their sources on."""
    their_names, our_names = ([name for name, _ in reversed(stages)] for stages in (saved, ours))
    if their_names != our_names:
        return _other_operators(their_names, our_names)
    for (name, theirs), (_, settings) in zip(reversed(saved), reversed(ours), strict=True):
        for key in {**settings, **theirs}:
            if theirs.get(key) != settings.get(key):
                there, here = _shown(theirs.get(key), settings.get(key))
                return f"{name}'s {_clipped(str(key))} is {there} there and {here} here"
    return None


def _alike(theirs: Sequence[str], ours: Sequence[str]) -> int:
    """How many items two lists start with alike."""
    return sum(itertools.takewhile(bool, map(operator.eq, theirs, ours)))


def _few(names: Sequence[str]) -> str:
    return _clipped(", ".join(names[:4])) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _other_operators(theirs: list[str], ours: list[str]) -> str:
    if len(whole := f"its operators are {', '.join(theirs)}, and these are {', '.join(ours)}") <= 2 * _MOST_SHOWN:
        return printable(whole)
    first = _alike(theirs, ours)
    last = _alike(theirs[first:][::-1], ours[first:][::-1])
    there, here = theirs[first : len(theirs) - last], ours[first : len(ours) - last]
    place = f"after {ours[first - 1]}" if first else "at the start"
    return f"its operators have {_few(there) or 'nothing'} {place}, where these have {_few(here) or 'nothing'}"


def _clipped(text: str) -> str:
    return printable(clip(text, _MOST_SHOWN))


def _shown(theirs: Any, ours: Any) -> list[str]:
    """Two settings that differ. Of long lists, only the first items that do."""
    texts = ["omitted" if setting is None else str(setting) for setting in (theirs, ours)]
    if max(map(len, texts)) > _MOST_SHOWN and type(theirs) is type(ours) and isinstance(ours, list | str):
        lists = [side.split(", ") if isinstance(side, str) else list(map(repr, side)) for side in (theirs, ours)]
        first = _alike(*lists)
        return [f"{_few(side[first : first + 1]) or 'nothing'} as item {first} of {len(side)}" for side in lists]
    return list(map(_clipped, texts))
