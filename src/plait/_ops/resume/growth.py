"""Stages that have gained inputs at a resume.

A new input changes the salt of every later stage, and their draws can decide which elements come where. So they keep
the salts with which the epoch began.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from plait._core import state as states
from plait._core.node import UNKNOWN, Node, Run
from plait._core.state import Formers, Stage, former_of
from plait._core.traits import Epoch, Order


def find_formers(node: Node, released: Collection[Node], stages: list[Stage]) -> Formers:
    """The stages that a state describes with fewer inputs."""
    formers: dict[Node, Node] = {}
    for (part, _), stage in zip(states.recorded(node, released, formers), stages, strict=False):
        twin = former_of(part, stage[1].get("inputs", 1))
        if twin is not None and states.as_stored([states.describe(twin)]) == [stage]:
            formers[part] = twin
    return formers


def _from_growth_on(root: Node, formers: Formers) -> dict[Node, Node]:
    """The stages that have grown and all that follow them, each after its inputs, with what it was."""
    found: dict[Node, Node] = {}
    for part, twin in reversed(list(states.walk_former(root, formers, as_built=True))):
        if part in formers or not found.keys().isdisjoint(twin.inputs_as_built):
            found[part] = twin
    return found


def _once_indexed(changed: Mapping[Node, Node]) -> list[Node]:
    """Those of the stages that a new input may have turned into streams."""
    found: list[Node] = []
    for part, twin in changed.items():
        could_be = type(part).gather is not Node.gather and not part.indexed
        if could_be and all(source.indexed or source in found for source in twin.inputs_as_built):
            found.append(part)
    return found


def obstacle(root: Node, formers: Formers) -> str | None:
    """Why a later stage would repeat or skip elements, if one would."""
    changed = _from_growth_on(root, formers)
    for part in changed:
        if part.epochs is Epoch.STORED:
            return f"the {part.name} after it holds all of its epoch already"
    for part in _once_indexed(changed):
        # A follower of a finite dataset carries on from the last epoch only if both are indexed.
        if part.order is Order.RANDOM or (part.own_cell and len(part.inputs) > 1 and not part.endless):
            return (
                f"a new input is a stream, which would give the {part.name} after it another order. If that input is "
                "finite, cache() makes it indexed"
            )
    return None


def keep_draws(run: Run, grown: Mapping[Node, int]) -> None:
    """Makes a run go on as the pipeline began its epoch, when these stages had so many inputs."""
    changed = _from_growth_on(run.root, {part: former_of(part, count) or part for part, count in grown.items()})
    for part, twin in changed.items():
        run.salts[part] = twin.salted([run.salts.get(source, source.salt) for source in twin.inputs_as_built])
    run.grown = dict(grown)
    run.once_indexed = frozenset(
        part
        for part in _once_indexed(changed)
        if part in grown or (part.order in (Order.SAME, Order.FORWARD) and part.length != UNKNOWN)
    )
