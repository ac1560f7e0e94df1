"""`augment`: steps that run natively on each element's pictures or sounds."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Positions, Struct
from plait._core.errors import ParseError, place_name, warn
from plait._core.faults import suppress
from plait._core.fused.columns import Applied, Later, Slot, as_declared, copy_of, describe, leaves, load
from plait._core.fused.program import Blame, Program
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, checked
from plait._core.seeds import Cell
from plait._core.specs import TensorSpec, VarLenSpec
from plait._core.structure import Layout, Path
from plait._core.traits import Fusion, Lineage, Values, Work
from plait._ops.transform.augment_leaves import Chosen, Naming, box_paths, choose, warnings_for
from plait._ops.transform.sample_rates import RateCheck
from plait._steps import boxes as moving
from plait._steps.base import Form, Medium, Misfit, Step, as_steps, result_of

_SIDES = TensorSpec((2,), np.int64)


class _Outcome(NamedTuple):
    """What some steps make of the leaves: the form of each picture, mask or sound, and the spec of all that change."""

    forms: dict[Path, Form]
    specs: dict[Path, TensorSpec]


class _Plan(NamedTuple):
    specs: Any
    chosen: Chosen
    shared: _Outcome
    views: dict[str, _Outcome]


def _moves(steps: Sequence[Step]) -> bool:
    return any(step._traits.moves for step in steps)


def _complaint(path: Path, reason: str) -> str:
    return f"In augment, {structure.path_name(path)} {reason}"


def _outcome(steps: Sequence[Step], forms: dict[Path, Form], specs: dict[Path, Any], boxes: list[Path]) -> _Outcome:
    outcome = _Outcome(dict(forms), {path: moving.moved_spec(specs[path], path == boxes[0]) for path in boxes})
    for path, form in forms.items():
        if steps and (_moves(steps) or not form.mask):
            try:
                outcome.forms[path] = result_of(steps, form)
            except Misfit as reason:
                raise ValueError(_complaint(path, str(reason))) from None
            spec = outcome.forms[path].spec
            varies = spec.shape and spec.shape[0] is None and None not in spec.shape[1:]
            declared = varies and isinstance(specs[path], VarLenSpec)
            outcome.specs[path] = VarLenSpec(spec.shape, spec.dtype) if declared else spec
    return outcome


def _replaced(tree: Any, new: Mapping[Path, Any]) -> Any:
    return structure.map_paths(lambda path, leaf: new.get(path, leaf), tree)


def _finished(leaf: Chunk) -> Chunk:
    return as_declared(leaf) if isinstance(leaf, Slot) else leaf


class Augmented(Applied):
    """Its draws are each element's key and position."""

    settings: Augment

    def leaves(self, program: Program) -> Any:
        node, tree = self.settings, leaves(program, self.sources[0])
        boxes = box_paths(tree, node.naming.boxes)
        if (apart := self.row_by_row(_replaced(tree, dict.fromkeys(boxes, ())))) is not None:
            return apart
        plan = node.plan(structure.map_leaves(lambda leaf: describe(leaf)[0], tree))
        if any(form.lead is None for form in plan.chosen.forms.values()) and not self.sources[0].ready:
            # Only the values can tell what their axes are.
            return Augmented(node, self.draws, self.sources[0].force()).leaves(program)
        found = dict(structure.leaves(tree))
        node.rates.check([found[path] for path in plan.chosen.forms])
        worked = {path for outcome in (plan.shared, *plan.views.values()) for path in outcome.specs}
        found |= {path: load(program, found[path]) for path in plan.chosen.forms if path in worked}
        found |= self._apply(program, node.recipes[None], found, plan.chosen.forms, plan.shared, boxes)
        if node.views is None:
            return structure.rebuild(tree, map(_finished, found.values()))
        views = {}
        for name, outcome in plan.views.items():
            made = self._apply(program, node.recipes[name], found, plan.shared.forms, outcome, boxes)
            whole = (made[path] if path in made else copy_of(program, leaf) for path, leaf in found.items())
            views[name] = structure.rebuild(tree, map(_finished, whole))
        return views

    def _apply(
        self,
        program: Program,
        recipe: _native.Recipe,
        found: dict[Path, Any],
        forms: dict[Path, Form],
        outcome: _Outcome,
        boxes: list[Path],
    ) -> dict[Path, Chunk]:
        """Adds a recipe's kernels to the program, and returns the leaves that it changes."""
        keys, first, made = np.ascontiguousarray(self.draws[:, 0]), next(iter(forms)), dict[Path, Chunk]()
        wish = (lambda row, length: recipe.span(int(keys[row]), length)) if recipe.keeps_a_span else None
        for path in forms.keys() & outcome.specs:
            if forms[path].medium is Medium.PICTURE:
                kernel = _native.augment_picture(recipe, keys, forms[path].axes, forms[first].axes)
            else:
                kernel = _native.augment_sound(recipe, keys, forms[path].medium is Medium.SPECTROGRAM)
            slot, trace = found[path], found[path].trace() or self.trace()
            inputs = [slot] if path == first else [slot, found[first]]
            blame = functools.partial(self._blame, path, trace, slot.blame)
            made[path] = Slot(program, kernel, inputs, outcome.specs[path], slot.exact, None, blame, trace, wish=wish)
        if boxes and boxes[0] in outcome.specs:
            picture = load(program, found[first])
            sides = Slot(program, _native.measure(forms[first].axes), [picture], _SIDES)
            move = functools.partial(self._move_boxes, recipe, keys, boxes, picture.trace() or self.trace())
            moved = Later(program, move, [sides, *(found[path] for path in boxes)], _SIDES)
            for at, path in enumerate(boxes):
                made[path] = Later(program, functools.partial(_column, at), [moved], outcome.specs[path])
        return made

    def _move_boxes(
        self, recipe: _native.Recipe, keys: Any, paths: list[Path], trace: Chunk | None, sides: Any, *given: Chunk
    ) -> Chunk:
        def complain(row: int, at: int, reason: str) -> Exception:
            return self._error(paths[at], trace, row, reason)

        boxes: Any = self.settings.naming.boxes
        try:
            moved = moving.move(recipe, keys, boxes.format, complain, sides.values, *given)
        except ParseError as error:
            # The picture does not fit a step, and says so itself unless it has been left out.
            raise complain(0, 0, f"belongs to a picture that {error.reason}") from None
        return Struct(Layout(tuple, tuple(range(len(moved)))), moved, len(self))

    def _blame(self, path: Path, trace: Chunk | None, decoder: Blame | None, error: ParseError) -> Exception:
        if error.feature == "step":
            return self._error(path, trace, error.record or 0, error.reason)
        return decoder(error) if decoder else error

    def _error(self, path: Path, trace: Chunk | None, row: int, reason: str) -> ValueError:
        origin = trace and trace.origin(row)
        place = place_name(*origin) if origin else f"Element {self.draws[row, 1]}"
        return ValueError(f"{place}: {_complaint(path, reason)}")


def _column(at: int, moved: Any) -> Any:
    return moved.columns[at]


class Augment(Elementwise):
    name, shown = "augment", "step_names"
    work, values = Work.DECODES, Values.COMPUTED
    fusion = Fusion.JOINS

    steps: tuple[Step, ...] = dataclasses.field(compare=False)
    views: dict[str, tuple[Step, ...]] | None = dataclasses.field(compare=False)
    naming: Naming = dataclasses.field(compare=False)
    # Those three as text, for a fingerprint that does not depend on where their classes are.
    description: str
    cell: Cell

    @lazy
    def _chains(self) -> list[tuple[Step, ...]]:
        """The steps that each view goes through."""
        return [self.steps + own for own in (self.views or {"": ()}).values()]

    @lazy
    def recipes(self) -> dict[str | None, _native.Recipe]:
        """The native steps of each view, and under None the shared ones."""
        recipes: dict[str | None, _native.Recipe] = {None: _native.Recipe([s._build() for s in self.steps], 0, None)}
        for name, steps in (self.views or {}).items():
            recipes[name] = _native.Recipe([step._build() for step in steps], len(self.steps), _checksum(name))
        return recipes

    def plan(self, specs: Any) -> _Plan:
        """What the steps make of elements with these specs. The first call also gives any warnings."""
        last: _Plan | None = vars(self).get("_last")
        if last is not None and _signature(last.specs) == _signature(specs):
            return last
        every = [step for chain in self._chains for step in chain]
        chosen, flat = choose(specs, self.naming, every[0], _moves(every), self.input.lineage), structure.leaves(specs)
        shared = _outcome(self.steps, chosen.forms, known := dict(flat), chosen.boxes)
        views = {
            name: _outcome(steps, shared.forms, known, chosen.boxes if _moves(steps) else [])
            for name, steps in (self.views or {}).items()
        }
        plan = vars(self)["_last"] = _Plan(specs, chosen, shared, views)
        if last is None and every[0]._traits.takes is Medium.PICTURE:
            for doubt in warnings_for(specs, chosen, self.naming, _moves(every)):
                warn(doubt)
        return plan

    @lazy
    def rates(self) -> RateCheck:
        wanted = {rate for chain in self._chains for step in chain if (rate := step._traits.sample_rate)}
        return RateCheck(wanted, self.input.lineage if wanted else Lineage())

    def _own_lineage(self) -> Lineage:
        forms: list[Form] = []
        if self.free_spec:
            plan = self.plan(self.input.spec)
            forms += [form for outcome in (plan.shared, *plan.views.values()) for form in outcome.forms.values()]
        for chain in () if forms else filter(None, self._chains):
            with suppress(Misfit):
                forms.append(result_of(chain, Form(chain[0]._traits.takes)))
        boxes = [(box.key[-1] if type(box.key) is tuple else box.key, box.format) for box in [self.naming.boxes] if box]
        return Lineage(
            frozenset((*form.channels, *form.sides) for form in forms if form.planar),
            mels=frozenset(mels for form in forms if form.medium is Medium.SPECTROGRAM and (mels := form.sides[0])),
            boxes=frozenset(boxes),
            views=frozenset([tuple(self.views)] if self.views else []),
        )

    def _spec(self) -> Any:
        plan = self.plan(self.input.spec)
        shared = _replaced(plan.specs, plan.shared.specs)
        return (
            shared if self.views is None else {name: _replaced(shared, view.specs) for name, view in plan.views.items()}
        )

    def parameters(self) -> dict[str, Any]:
        views = {f"view {name!r}": list(map(repr, steps)) for name, steps in (self.views or {}).items()}
        return {"steps": list(map(repr, self.steps)), **views}

    @property
    def step_names(self) -> str:
        names = [type(step).__name__ for step in self.steps]
        shown = names if len(names) < 2 else [names[0], f"{len(names) - 1} more"]
        return ", ".join([*shown, f"{len(self.views)} views"] if self.views else shown)

    def advice(self, root: Node, account: Any) -> str:
        return "Crop or resize first, so that the later steps have less to do, and give it more cores."

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        keys = _native.draw_keys(run.key(self), epochs, positions)
        return Augmented(self, np.column_stack([keys, positions.astype(np.uint64)]), chunk)


def _signature(specs: Any) -> list[Any]:
    return [(path, type(spec), spec.shape, spec.dtype) for path, spec in structure.leaves(specs)]


def _checksum(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogatepass"))


def _as_views(views: Any) -> dict[str, tuple[Step, ...]]:
    if not isinstance(views, Mapping) or not all(isinstance(name, str) for name in views):
        raise TypeError(f"views must be a dict from names, as text, to lists of steps, not {views!r}.")
    if not views:
        raise ValueError("views is empty, so augment would give nothing.")
    if len(set(map(_checksum, views))) < len(views):
        raise ValueError(f"Two of the names {[*views]} have the same CRC-32, and so the same draws. Change one.")
    return {str(name): as_steps(f"The steps of the view {name!r}", steps) for name, steps in views.items()}


def augment(node: Node, steps: Any, keys: Any, masks: Any, boxes: Any, views: Any, seed: Any) -> Node:
    steps, views = as_steps("augment's arguments", steps), None if views is None else _as_views(views)
    every = [*steps, *(step for own in (views or {}).values() for step in own)]
    if not every:
        raise ValueError("augment needs at least one step, such as plait.image.RandomHorizontalFlip().")
    if not isinstance(boxes, moving.Boxes | None):
        raise TypeError(f'boxes must be such as plait.image.Boxes(key, "xyxy"), not {boxes!r}.')
    keys, masks = None if keys is None else structure.as_keys(keys), () if masks is None else structure.as_keys(masks)
    if keys == masks == ():
        raise ValueError("keys and masks are both empty, so augment would change nothing.")
    if (masks or boxes) and every[0]._traits.takes is not Medium.PICTURE:
        raise ValueError("masks and boxes go with the steps for pictures. Name each sound in keys=[...].")
    for step in every if boxes else ():
        step._check_boxes()
    naming = Naming(keys, masks, boxes)
    cell = Cell(seed) if any(step._traits.draws for step in every) else Cell(counts=False)
    augmented = Augment(node, steps, views, naming, repr((steps, views, *naming)), cell)
    if augmented.batched:
        raise ValueError("augment draws for each element apart, so it comes before batch: ds.augment(...).batch(n).")
    augmented.rates.check()
    return checked(augmented, "spec")
