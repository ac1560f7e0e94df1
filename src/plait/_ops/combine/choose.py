"""`choose_from_datasets` and `sample_from_datasets`: streams in which a selector says which input comes next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.arguments import integer
from plait._core.chunk import Array, Chunk, Failure, Positions, pieces
from plait._core.cursor import Cursor, as_mark
from plait._core.node import INFINITE, UNKNOWN, Node, Run
from plait._core.seeds import Cell
from plait._core.specs import is_scalar
from plait._core.state import digest
from plait._core.traits import Order, Values, Work
from plait._ops.combine.taking_turns import TurnTaker, check_specs, common_spec, with_sources_cut
from plait._ops.order.weights import as_weights
from plait._ops.sources.numbers import Counter, rerandomizing, uniforms

Flags = NDArray[np.bool_]
_PASS = -1  # the owner of a turn that gives no element


class Choose(Node):
    name = "choose_from_datasets"
    work, values, order, replay = Work.PLANS, Values.SOME, Order.POSITIONS, ""
    forwards = True

    sources: tuple[Node, ...]
    selector: Node
    stop_on_empty: bool

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (*self.sources, self.selector)

    def looks_at(self, index: int) -> bool:
        return index == len(self.sources)

    def _length(self) -> int:
        if not all(node.free_length and node.length == INFINITE for node in self.inputs):
            return UNKNOWN
        return INFINITE

    def _spec(self) -> Any:
        return common_spec(self.name, self.sources)

    def parameters(self) -> dict[str, Any]:
        return {"stop_on_empty_dataset": self.stop_on_empty}

    def for_rank(self, share: Any, cut: Callable[[Node], Node]) -> Node | None:
        return with_sources_cut(self, share, cut)

    def usable(self) -> Flags:
        """The inputs that can be chosen. The stream ends when they all have."""
        return np.ones(len(self.sources), bool)

    def turns(self, values: Any) -> NDArray[Any]:
        """Checks some of the selector's elements."""
        choices = np.asarray(values)
        if choices.ndim != 1 or choices.dtype.kind not in "iu":
            raise TypeError("Each element of choice_dataset must be one integer.")
        if (stray := (choices < 0) | (choices >= len(self.sources))).any():
            raise ValueError(f"choice_dataset names input {choices[stray][0]}, but there are {len(self.sources)}.")
        return choices.astype(np.int64)

    def owners(self, run: Run, epoch: int, first: int, turns: NDArray[Any], live: Flags) -> Positions:
        """The input for each turn, counting from turn `first`, given those that have not been found empty."""
        return np.where(live[turns], turns, _PASS)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _ChooseCursor(self, run, epoch, saved)


class SampleFrom(Choose):
    """With fixed `weights` the selector only counts the turns; without, its elements are the weights."""

    name = "sample_from_datasets"

    weights: NDArray[np.float64] | None
    cell: Cell

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.sources if self.weights is not None else (*self.sources, self.selector)

    def parameters(self) -> dict[str, Any]:
        weights = {} if self.weights is None else {"checksum of weights": digest(self.weights)}
        return {"stop_on_empty_dataset": self.stop_on_empty, **weights, **rerandomizing(self.cell)}

    def usable(self) -> Flags:
        return np.ones(len(self.sources), bool) if self.weights is None else self.weights > 0

    def turns(self, values: Any) -> NDArray[Any]:
        if self.weights is not None:
            return np.asarray(values)
        weights = as_weights("The weights in each element of the weights dataset", values, 2)
        _check_count(weights.shape[1], len(self.sources))
        return weights

    def owners(self, run: Run, epoch: int, first: int, turns: NDArray[Any], live: Flags) -> Positions:
        # An empty input's weight is dropped. To draw it and try again could take for ever.
        draws = uniforms(run, self, *_native.span(epoch, first, len(turns)))
        if self.weights is not None:
            totals = np.cumsum(self.weights * live)
            return np.searchsorted(totals / totals[-1], draws, "right")
        totals = np.cumsum(turns * live, axis=1)
        some = totals[:, -1] > 0
        shares = totals / np.where(some, totals[:, -1], 1)[:, None]
        return np.where(some, (shares <= draws[:, None]).sum(axis=1), _PASS)


class _ChooseCursor(Cursor):
    def __init__(self, node: Choose, run: Run, epoch: int, saved: Any) -> None:
        mark, empty, marks = saved or (None, [], None)
        self._node, self._run, self._epoch = node, run, epoch
        self._turn_taker = TurnTaker(run, node.sources, epoch, marks)
        self._selector = run.open(node.selector, epoch, as_mark(mark))
        self.inputs = (self._selector,)
        self._empty = [integer("input", owner, 0, len(node.sources) - 1) for owner in empty]
        self._live = node.usable()
        self._live[self._empty] = False
        # The selector's elements that are read and not yet used, and the mark of the first.
        self._mark = as_mark(mark)
        self._turns: NDArray[Any] = np.empty(0)
        self._pending: Iterator[NDArray[Any] | Failure] = iter(())

    def _checked(self, chunk: Chunk) -> Iterator[NDArray[Any] | Failure]:
        for piece in pieces(chunk):
            if isinstance(piece, Failure):
                yield piece
            else:
                yield from self._halves(piece.values if isinstance(piece, Array) else piece.rows())

    def _halves(self, values: Any) -> Iterator[NDArray[Any] | Failure]:
        """Narrows a bad choice down to its own turn, so that the elements before it still arrive."""
        try:
            turns: NDArray[Any] | Failure = self._node.turns(values)
        except (TypeError, ValueError) as error:
            turns = Failure(error)
        if isinstance(turns, Failure) and len(values) > 1:
            yield from self._halves(values[: len(values) // 2])
            yield from self._halves(values[len(values) // 2 :])
        else:
            yield turns

    def _next_turns(self, count: int) -> NDArray[Any] | Failure | None:
        turns = next(self._pending, None)
        if turns is None:
            self._mark = self._selector.mark()
            chunk = self._selector.read(count)
            if chunk is not None:
                self._pending = self._checked(chunk)
                return next(self._pending)
        return turns

    def _use(self, count: int) -> None:
        self._turns, self._mark = self._turns[count:], self._mark.advance(count)

    def _read(self, count: int) -> Chunk | None:
        node, ahead = self._node, min(count, 1 << 16)
        while self._live.any() and not (node.stop_on_empty and self._empty):
            self._run.check()
            if not len(self._turns):
                turns = self._next_turns(ahead)
                if turns is None or isinstance(turns, Failure):
                    self._use(turns is not None)
                    return turns
                self._turns = turns
            owners = node.owners(self._run, self._epoch, self._mark.count, self._turns, self._live)
            rows = np.flatnonzero(owners != _PASS)[:count]
            if not len(rows):
                self._use(len(owners))
                ahead = ahead if node.selector.pacing.on_demand else min(4 * ahead, 1 << 16)
                continue
            chunk = self._turn_taker.take_turns(owners[rows])
            self._use(int(rows[0 if chunk is None else len(chunk) - 1]) + 1)
            if chunk is not None:
                return chunk
            self._empty.append(int(owners[rows[0]]))
            self._live[self._empty] = False
        return None

    def _save(self) -> Any:
        return [self._mark, list(self._empty), self._turn_taker.marks()]

    def close(self) -> None:
        super().close()
        self._turn_taker.close()


def _sources(operator: str, nodes: Any) -> tuple[Node, ...]:
    if isinstance(nodes, Mapping):
        raise TypeError(f"{operator} takes a list of datasets. For a dict of them, see mix.")
    if not nodes:
        raise ValueError(f"{operator} needs at least one dataset.")
    check_specs(operator, nodes)
    return tuple(nodes)


def _check_count(weights: int, sources: int) -> None:
    if weights != sources:
        raise ValueError(f"sample_from_datasets needs one weight for each of its {sources} datasets, not {weights}.")


def choose_from(nodes: Any, selector: Node, stop_on_empty: Any) -> Node:
    if selector.free_spec and not is_scalar(selector.spec, "iu"):
        raise TypeError(f"Each element of choice_dataset must be one integer, not {selector.spec}.")
    return Choose(_sources(Choose.name, nodes), selector, bool(stop_on_empty))


def sample_from(nodes: Any, weights: Any, seed: Any, stop_on_empty: Any, rerandomize: Any) -> Node:
    sources, cell = _sources(SampleFrom.name, nodes), Cell(seed, counts=bool(rerandomize))
    if isinstance(weights, Node):
        return SampleFrom(sources, weights, bool(stop_on_empty), None, cell)
    fixed = as_weights("weights", np.ones(len(sources)) if weights is None else weights)
    _check_count(len(fixed), len(sources))
    return SampleFrom(sources, Counter(), bool(stop_on_empty), fixed, cell)
