"""Where a state puts an iterator of a pipeline, or why it does not fit."""

from __future__ import annotations

from typing import cast

from plait._core import state as states
from plait._core.errors import StateError, clip
from plait._core.node import MAX_LENGTH, Node
from plait._core.state import OTHER, Formers, Place, Scheduled, Stage, Stored
from plait._ops.order.epoch import outer_epochs
from plait._ops.resume import growth, resize

_ALLOWED = (
    "allow_changes permits only new keys at the end of a mix over a dict with no lead, and a new size for the "
    "outermost batch if it has no lanes and only map, prefetch or distribute follow it."
)


def fit(node: Node, stored: Stored, allow_changes: bool) -> Place:
    released, chain = outer_epochs(node), resize.down_to_batch(node)
    formers, size = growth.find_formers(node, released, stored.stages), resize.former_size(chain, stored.stages)
    changes = [f"{part.name} has gained {_new_keys(part, twin)}" for part, twin in formers.items()]
    parts, twins = zip(*states.recorded(node, released, formers), strict=True)
    stages = states.as_stored(list(map(states.describe, twins)))
    if size is not None:
        settings = stages[resize.depth(chain)][1]
        changes.append(f"{chain[-1].name}'s batch size is {size} there and {settings[resize.SIZE]} here")
        settings[resize.SIZE] = size
    if allow_changes and (found := _other_inputs(stored.stages, stages) or states.difference(stored.stages, stages)):
        raise StateError(f"{OTHER}: {found}. {_ALLOWED}")
    if found := states.difference(stored.stages, stages):
        raise StateError(f"{OTHER}: {found}.")
    if formers and (found := growth.obstacle(node, formers)):
        raise StateError(f"{OTHER}: {changes[0]}, but {found}.")

    cells = states.drawn_cells(node, formers)
    if len(cells) != len(stored.seeds) or len(states.scheduled(node, formers)) != len(stored.schedules):
        raise StateError("The state is damaged: it has the wrong number of seeds or schedules.")
    if (stored.first_row and not chain) or any(not states.former_of(parts[at], n) for at, n in stored.grown.items()):
        raise StateError("The state is damaged: it tells of a change that its pipeline cannot have had.")
    row, mark = resize.resized(chain, stored.first_row, stored.mark, size) if size else (stored.first_row, stored.mark)
    place = Place(
        resize.from_row(chain, row) if row else node,
        stored.epoch,
        mark,
        stored.ended,
        dict(zip(cells, stored.seeds, strict=True)),
        row,
        {part: len(twin.inputs) for part, twin in formers.items()} | {parts[at]: n for at, n in stored.grown.items()},
    )
    reached = _check_weights(node, place, formers, stored, {parts[at]: n for at, n in stored.reached.items()})
    if changes and not allow_changes:
        raise StateError(f"{OTHER}: {', and '.join(changes)}. If that is meant, pass allow_changes=True.")
    return place._replace(reached=reached)


def _new_keys(node: Node, twin: Node) -> str:
    return clip(", ".join(map(repr, node.input_keys[len(twin.inputs) :])), 80)


def _other_inputs(saved: list[Stage], ours: list[Stage]) -> str | None:
    """If the outermost stage that differs has other inputs, that says more than the operators that came with them."""
    theirs, stage = next(((a, b) for a, b in zip(saved, ours, strict=False) if a != b), (None, None))
    if theirs and stage and theirs[0] == stage[0] and "inputs" in stage[1]:
        return states.difference([theirs], [stage])
    return None


def _check_weights(
    node: Node, place: Place, formers: Formers, stored: Stored, told: dict[Node, int]
) -> dict[Node, int]:
    """Raises unless each stage is the same as far as it has been read, and returns how far that is."""
    reached, schedules = dict(told), list(zip(states.scheduled(node, formers), stored.schedules, strict=True))
    reached |= {part: position for (part, _), (position, _) in schedules}
    for grown, former in cast(dict[Scheduled, Node], formers).items():
        if grown not in reached:
            reached[grown] = grown.reached(place.root, states.begun(place, place.mark))
        if grown.first_use(len(former.inputs)) < reached[grown]:
            raise StateError(_used_too_soon(f"{grown.name} has gained {_new_keys(grown, former)}", reached[grown]))
    for (part, twin), (position, history) in schedules:
        if twin.history(position) != history:
            raise StateError(_other_history(part.name, position))
    return reached


def _used_too_soon(change: str, position: int) -> str:
    if position == MAX_LENGTH:
        return f"{OTHER}: {change}, and the state cannot tell how far into it the run was."
    return (
        f"{OTHER}: {change}, with a weight before position {position}, which it has reached. Give each new key the "
        f"weight 0, and bring it in with an entry such as schedule={{{position}: new_weights}}."
    )


def _other_history(name: str, position: int) -> str:
    if position == MAX_LENGTH:
        return f"{OTHER}: {name}'s weights or schedule differ, and the state cannot tell how far into it the run was."
    return (
        f"{OTHER}: {name}'s weights differ before position {position}, which it has reached. Keep the weights and "
        f"the schedule up to there, and make the change with an entry such as schedule={{{position}: new_weights}}."
    )
