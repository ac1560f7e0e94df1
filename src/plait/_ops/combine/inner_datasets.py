"""Stages that make a dataset of each element, and the runs in which those inner datasets are read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from plait import _native
from plait._core.bases import Unary
from plait._core.chunk import Failure, pieces
from plait._core.cursor import Cursor, Mark
from plait._core.faults import outside, pass_on_interrupt
from plait._core.lazy import lazy
from plait._core.node import UNKNOWN, Node, Run, walk
from plait._core.seeds import Cell
from plait._core.specs import merge_specs
from plait._ops.order.checks import require_seeded

NodeOf = Callable[[Any, str], Node]

# The spec covers this many inner datasets, of the first so many that are tried.
_SPECS, _MOST_TRIED = 8, 256


class InnerCell(Cell):
    """A drawn seed that does nothing but stand in for the seeds that inner datasets omit."""

    for_inner = True

    def __init__(self) -> None:
        super().__init__(None)


class Nested(Unary):
    """A stream of the elements of inner datasets."""

    batched, free_length, replay = False, True, ""

    @property
    def outer(self) -> Node:
        """What gives the elements that inner datasets are made of."""
        return self.input

    @property
    def label(self) -> str:
        """The stage's name in errors."""
        return self.name

    def inner(self, element: Any) -> Node:
        raise NotImplementedError

    def _length(self) -> int:
        return UNKNOWN

    def _spec(self) -> Any:
        return merge_specs(*(spec for spec, _ in self.samples))

    def holds_batches(self) -> bool:
        return any(batched for _, batched in self.samples)

    @lazy
    def samples(self) -> list[tuple[Any, bool]]:
        """The specs of the first few inner datasets, and whether each holds batches."""
        specs: list[tuple[Any, bool]] = []
        reason, run = "Its input has no elements.", Run(self.outer)
        with contextlib.closing(run.open(self.outer, 0)) as cursor:
            while len(specs) < _SPECS and cursor.position < _MOST_TRIED and (chunk := cursor.read(1)) is not None:
                piece = next(pieces(chunk))
                try:
                    if isinstance(piece, Failure):
                        raise piece.error
                    inner = self.inner(piece.rows()[0])
                    specs.append((inner.spec, inner.holds_batches()))
                except Exception as error:
                    pass_on_interrupt(error, even_in_users=True)
                    # An inner dataset may be empty, and the next one says as much as it would have.
                    reason = f"{type(error).__name__}: {error}"
        if not specs:
            raise ValueError(f"The element_spec of {self.label} cannot be inferred. {reason}")
        return specs


class _Guard(NamedTuple):
    """A later stage that needs every rank to see the same order."""

    name: str
    # Whether a stage between them decides the order by looking at elements, so that their values must agree too.
    values: bool = False


def _guards(root: Node, guard: _Guard | None = None) -> dict[Node, _Guard]:
    """The guard of each nested stage that has one."""
    found: dict[Node, _Guard] = {}
    stack = [(root, guard)]
    while stack:
        node, guard = stack.pop()
        if guard and isinstance(node, Nested):
            found[node] = max(guard, found.get(node, guard), key=lambda each: each.values)
        guard = guard or (_Guard(node.name) if node.divides else None)
        for index, part in enumerate(node.inputs):
            stack.append((part, guard and guard._replace(values=guard.values or node.looks_at(index))))
    return found


class InnerRuns:
    """Opens a stage's inner datasets in one epoch."""

    def __init__(self, node: Nested, run: Run, epoch: int) -> None:
        self._run, self._epoch = run, epoch
        self._key = run.key(node) if node.own_cell else 0
        self._guard: _Guard | None = run.memory.get(node) or _guards(run.root).get(node)

    def refusal(self, inner: Node) -> ValueError | None:
        """The error for a dataset in which an omitted seed would make ranks disagree."""
        if self._guard is None:
            return None
        try:
            require_seeded(inner, self._guard.name, self._guard.values)
        except ValueError as error:
            return outside(error)
        return None

    def open(self, inner: Node, position: int, mark: Mark) -> Cursor:
        """A cursor over the dataset made of the outer element at this position."""
        run = self._run.child()
        run.root, run.memory = inner, {**_guards(inner, self._guard)} if self._guard else {}
        # An inner dataset is built anew in every epoch and process, so a seed that it drew could never be had again.
        key = _native.fold(self._key, position)
        cells = dict.fromkeys(cell for part in walk(inner) if (cell := part.own_cell))
        derived = {cell: _native.fold(key, at) if cell.drawn else cell.seed for at, cell in enumerate(cells)}
        run.seeds = derived | self._run.seeds
        return run.open(inner, self._epoch, mark)
