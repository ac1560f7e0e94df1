"""The stored form of an iterator's state, and its checks against a pipeline."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core.cursor import Mark, as_mark
from plait._core.errors import StateError, printable
from plait._core.node import Node, Run, walk
from plait._core.seeds import EPOCHS, Cell

FORMAT = "plait.iterator"
VERSION = 1


class Place(NamedTuple):
    """What a state says."""

    epoch: int
    mark: Mark
    ended: bool
    seeds: dict[Cell, int]


def digest(array: NDArray[Any]) -> str:
    """Stands in a state for settings that are too long to hold."""
    return f"{zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder('<')).data):08x}"


def _stages(node: Node) -> list[Node]:
    return [part for part in walk(node) if not part.transparent]


def _describe(node: Node) -> list[Any]:
    settings = node.parameters()
    if (cell := node.own_cell) and "seed" not in settings:
        settings = {**settings, "seed": None if cell.drawn else str(cell.seed)}
    return [node.name, {**settings, "inputs": len(node.inputs)} if len(node.inputs) > 1 else settings]


def _drawn_cells(node: Node) -> list[Cell]:
    return [cell for part in walk(node) if (cell := part.own_cell) and cell.drawn]


def _checksum(state: Mapping[str, Any]) -> int:
    body = {key: value for key, value in state.items() if key != "checksum"}
    return zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())


def save(node: Node, run: Run, epoch: int, mark: Mark, ended: bool) -> dict[str, Any]:
    body = {
        "format": FORMAT,
        "version": VERSION,
        "epoch": epoch,
        "mark": mark,
        "ended": ended,
        "seeds": [run.seeds[cell] for cell in _drawn_cells(node)],
        "pipeline": [_describe(part) for part in _stages(node)],
    }
    state: dict[str, Any] = json.loads(json.dumps(body))
    state["checksum"] = _checksum(state)
    return state


def load(node: Node, state: Any) -> Place:
    """Reads a state, or raises a `StateError` that says what is wrong with it."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise StateError("The state is damaged, or is not one that a plait iterator's state_dict() returned.")
    version = state.get("version")
    if type(version) is int and version > VERSION:
        raise StateError(
            f"The state is in a newer format, version {version}; this plait reads up to {VERSION}. Upgrade plait."
        )
    try:
        if version != VERSION or state["checksum"] != _checksum(state):
            raise ValueError("its checksum is wrong")
        epoch, seeds, mark = state["epoch"], list(state["seeds"]), as_mark(state["mark"])
        if not all(type(number) is int and 0 <= number < EPOCHS for number in (epoch, *seeds)):
            raise ValueError("an epoch or a seed is out of range")
        stages = [(str(name), dict(settings)) for name, settings in state["pipeline"]]
        ended = bool(state["ended"])
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StateError(f"The state is damaged: {reason}.") from None
    _compare(node, stages)
    cells = _drawn_cells(node)
    if len(cells) != len(seeds):
        raise StateError("The state is damaged: it has the wrong number of seeds.")
    return Place(epoch, mark, ended, dict(zip(cells, seeds, strict=True)))


def _compare(node: Node, saved: list[tuple[str, dict[str, Any]]]) -> None:
    ours = json.loads(json.dumps([_describe(part) for part in _stages(node)]))
    theirs_names, our_names = ([name for name, _ in reversed(stages)] for stages in (saved, ours))
    if theirs_names != our_names:
        theirs_text, our_text = printable(", ".join(theirs_names)), ", ".join(our_names)
        raise StateError(
            f"The state is of another pipeline: its operators are {theirs_text}, and these are {our_text}."
        )
    for (name, theirs), (_, settings) in zip(reversed(saved), reversed(ours), strict=True):
        for key in {**settings, **theirs}:
            if theirs.get(key) != settings.get(key):
                there, here = (printable(str(side.get(key))) for side in (theirs, settings))
                raise StateError(
                    f"The state is of another pipeline: {name}'s {printable(str(key))} is {there} there and "
                    f"{here} here."
                )
