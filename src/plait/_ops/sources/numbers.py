"""Numbers made from positions: `counter`, `random` and `enumerate`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.arguments import integer
from plait._core.bases import Elementwise, Source
from plait._core.chunk import Array, Chunk, Failure, Positions, Struct, weave
from plait._core.node import INFINITE, Epochs, Node, Run
from plait._core.seeds import Cell
from plait._core.specs import TensorSpec, array_dtype, as_dtype
from plait._core.structure import Layout
from plait._core.traits import Values, Work

_INT64 = np.dtype(np.int64)
_PAIR = Layout(tuple, (0, 1))


def _bounds(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The range in which the dtype holds every integer."""
    if dtype.kind == "f":
        most = min(2 ** (np.finfo(dtype).nmant + 1), 2**63 - 1)
        return -most, most
    return int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), 2**63 - 1)


def _count(name: str, start: int, step: int, dtype: np.dtype[Any], positions: Positions) -> Chunk:
    """``start + step * positions``, where a number that the dtype cannot hold is an error."""
    least, most = _bounds(dtype)
    last = ((most if step > 0 else least) - start) // step if step else 2**63 - 1
    if int(positions.max()) <= last:
        return Array((positions * step + start).astype(dtype, copy=False))
    past = positions > last
    error = OverflowError(f"{name} has passed {start + last * step}, and the next number does not fit in {dtype}.")
    sound = [] if past.all() else [_count(name, start, step, dtype, positions[~past])]
    return weave([*sound, Failure(error, int(past.sum()))], past)


class Counter(Source):
    name = "counter"

    start: int = 0
    step: int = 1
    dtype: np.dtype[Any] = _INT64

    def _length(self) -> int:
        return INFINITE

    def _spec(self) -> Any:
        return TensorSpec((), self.dtype)

    def parameters(self) -> dict[str, Any]:
        return {"start": self.start, "step": self.step}

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return _count(self.name, self.start, self.step, self.dtype, positions)


def counter(start: Any, step: Any, dtype: Any) -> Node:
    found = array_dtype(as_dtype(dtype))
    if found.kind not in "iuf":
        raise TypeError(f"The dtype of a counter must be an integer or float type, not {dtype!r}.")
    return Counter(integer("start", start, *_bounds(found)), integer("step", step, -(2**63)), found)


def draws(run: Run, node: Node, epochs: Epochs, positions: Positions) -> NDArray[np.uint64]:
    """64 random bits for each position of a node that has a cell; the same in every epoch, unless it counts."""
    counts = node.own_cell is not None and node.own_cell.counts
    return _native.draw_keys(run.key(node), epochs if counts else np.zeros_like(epochs), positions)


def uniforms(run: Run, node: Node, epochs: Epochs, positions: Positions) -> NDArray[np.float64]:
    """The same draws as numbers from 0 up to, but never, 1."""
    return (draws(run, node, epochs, positions) >> np.uint64(11)).astype(np.float64) * 2.0**-53


def rerandomizing(cell: Cell) -> dict[str, Any]:
    """The setting that a state must share with a stage that may or may not draw anew in each epoch."""
    return {"rerandomize_each_iteration": True} if cell.counts else {}


class Random(Source):
    name = "random"

    cell: Cell

    def _length(self) -> int:
        return INFINITE

    def _spec(self) -> Any:
        return TensorSpec((), _INT64)

    def parameters(self) -> dict[str, Any]:
        return rerandomizing(self.cell)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return Array((draws(run, self, epochs, positions) >> np.uint64(32)).astype(np.int64))


def random(seed: Any, rerandomize: Any) -> Node:
    return Random(Cell(seed, counts=bool(rerandomize)))


class Enumerate(Elementwise):
    name = "enumerate"
    work, values = Work.PLANS, Values.COMPUTED

    start: int

    def _spec(self) -> Any:
        return TensorSpec((), _INT64), self.input.spec

    def parameters(self) -> dict[str, Any]:
        return {"start": self.start}

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        return Struct(_PAIR, [_count(self.name, self.start, 1, _INT64, positions), chunk], len(chunk))


def enumerated(node: Node, start: Any) -> Node:
    return Enumerate(node, integer("start", start, -(2**63)))
