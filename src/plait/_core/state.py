"""The stored form of an iterator's state, and its checks against a pipeline. docs/resume.md describes the format."""

from __future__ import annotations

import itertools
import json
import operator
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core.cursor import Mark, as_mark
from plait._core.errors import StateError, clip, printable
from plait._core.node import MAX_LENGTH, Node, Run, walk
from plait._core.seeds import EPOCHS, Cell

FORMAT = "plait.iterator"
VERSION = 1

_OTHER = "The state is of another pipeline"
_MOST_SHOWN = 80


class Place(NamedTuple):
    """What a state says."""

    epoch: int
    mark: Mark
    ended: bool
    seeds: dict[Cell, int]


class Scheduled(Node):
    """A stage whose settings go by position. Those that lie ahead of a state may differ when it is loaded.

    It keeps in ``run.memory[self]`` how far it has been read.
    """

    def reached(self, root: Node, run: Run, count: int) -> int:
        """A position before which lies all of this stage that went into the root's first `count` elements."""
        furthest = 0
        stack: list[tuple[Node, int | None]] = [(root, count)] if count else []
        while stack:
            node, used = stack.pop()
            if node is not self:
                stack += [(part, node.input_needed(index, used)) for index, part in enumerate(node.inputs)]
            else:
                # If only reading tells, the furthest that has been read is a bound, unless it was read elsewhere.
                furthest = max(furthest, run.memory.get(self, MAX_LENGTH) if used is None else used)
        return min(furthest, MAX_LENGTH)

    def history(self, position: int) -> str:
        """A digest of the settings before a position."""
        raise NotImplementedError


def digest(array: NDArray[Any]) -> str:
    """Stands in a state for settings that are too long to hold."""
    return f"{zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder('<')).data):08x}"


def _describe(node: Node, run: Run) -> list[list[Any]]:
    """The name and settings of each stage that has a say in the elements."""
    stages = []
    for part in walk(node, as_built=True):
        # An inner `at_epoch` chooses elements as a seed does. An outer one gives way to the state's epoch.
        if not part.recorded and (not part.holds_epoch or part in run.released):
            continue
        settings = part.parameters()
        if (cell := part.own_cell) and "seed" not in settings:
            settings = {**settings, "seed": None if cell.drawn else str(cell.seed)}
        inputs = len(part.inputs_as_built)
        stages.append([part.name, {**settings, "inputs": inputs} if inputs > 1 else settings])
    return stages


def _drawn_cells(node: Node) -> list[Cell]:
    return [cell for part in walk(node) if (cell := part.own_cell) and cell.drawn]


def _scheduled(node: Node) -> list[Scheduled]:
    return [part for part in walk(node) if isinstance(part, Scheduled)]


def _checksum(state: Mapping[str, Any]) -> int:
    body = {key: value for key, value in state.items() if key != "checksum"}
    return zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())


def save(node: Node, run: Run, epoch: int, mark: Mark, ended: bool) -> dict[str, Any]:
    reached = [(part, part.reached(node, run, mark.count)) for part in _scheduled(node)]
    body = {
        "format": FORMAT,
        "version": VERSION,
        "epoch": epoch,
        "mark": mark,
        "ended": ended,
        "seeds": [run.seeds[cell] for cell in _drawn_cells(node)],
        "schedules": [(position, part.history(position)) for part, position in reached],
        "pipeline": _describe(node, run),
    }
    state: dict[str, Any] = json.loads(json.dumps(body))
    state["checksum"] = _checksum(state)
    return state


def load(node: Node, state: Any, run: Run | None = None) -> Place:
    """Reads a state, or raises a `StateError` that says what is wrong with it.

    Args:
        run: That of the iterator that is to go there. With none, the state is not compared with the pipeline.
    """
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
        if version != VERSION:
            raise ValueError("it has no valid version")
        epoch, seeds, mark = state["epoch"], list(state["seeds"]), as_mark(state["mark"])
        schedules = [(position, history) for position, history in state["schedules"]]
        if not all(type(number) is int and 0 <= number < EPOCHS for number in (epoch, *seeds)):
            raise ValueError("an epoch or a seed is out of range")
        if not all(type(number) is int and 0 <= number <= MAX_LENGTH for number in (mark.count, *dict(schedules))):
            raise ValueError("a position is out of range")
        stages = [(str(name), dict(settings)) for name, settings in state["pipeline"]]
        ended = bool(state["ended"])
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else _clipped(str(error))
        raise StateError(f"The state is damaged: {reason}.") from None
    if run is not None:
        _compare(json.loads(json.dumps(_describe(node, run))), stages)
    cells, scheduled = _drawn_cells(node), _scheduled(node)
    if len(cells) != len(seeds) or len(scheduled) != len(schedules):
        raise StateError("The state is damaged: it has the wrong number of seeds or schedules.")
    for part, (position, history) in zip(scheduled, schedules, strict=True):
        if part.history(position) != history:
            raise StateError(_other_history(part.name, position))
    return Place(epoch, mark, ended, dict(zip(cells, seeds, strict=True)))


def _other_history(name: str, position: int) -> str:
    if position == MAX_LENGTH:
        return f"{_OTHER}: {name}'s weights or schedule differ, and the state cannot tell how far into it the run was."
    return (
        f"{_OTHER}: {name}'s weights differ before position {position}, which it has reached. Keep the weights and "
        f"the schedule up to there, and make the change with an entry such as schedule={{{position}: new_weights}}."
    )


def _compare(ours: list[Any], saved: list[tuple[str, dict[str, Any]]]) -> None:
    their_names, our_names = ([name for name, _ in reversed(stages)] for stages in (saved, ours))
    if their_names != our_names:
        raise StateError(f"{_OTHER}: {_other_operators(their_names, our_names)}.")
    for (name, theirs), (_, settings) in zip(reversed(saved), reversed(ours), strict=True):
        for key in {**settings, **theirs}:
            if theirs.get(key) != settings.get(key):
                there, here = _shown(theirs.get(key), settings.get(key))
                raise StateError(f"{_OTHER}: {name}'s {_clipped(str(key))} is {there} there and {here} here.")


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
