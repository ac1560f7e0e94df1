"""Evaluating a copy of a pipeline in another process: what worker processes and Ray's actors share."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait._core.chunk import Array, Chunk, Failure, Items, Lazy, Origin, Positions, Struct, VarLen, concat, pieces
from plait._core.errors import WorkerError
from plait._core.faults import pass_on_interrupt
from plait._core.node import Epochs, Node, Run, walk
from plait._core.traits import Lanes, Values
from plait._runtime import pickling

# Set in a worker, whose stages then start no processes of their own.
in_worker = False


class Settings(NamedTuple):
    """What a `Run` knows that its nodes do not, by each stage's place in `walk`."""

    seeds: tuple[int, ...]
    released: tuple[int, ...]
    salts: tuple[tuple[int, int], ...]
    lanes: Lanes | None

    @staticmethod
    def of(node: Node, run: Run) -> Settings:
        parts = list(walk(node))
        seeds = tuple(run.seeds[cell] for part in parts if (cell := part.own_cell))
        salts = tuple((at, run.salts[part]) for at, part in enumerate(parts) if part in run.salts)
        return Settings(seeds, tuple(at for at, part in enumerate(parts) if part in run.released), salts, run.lanes)

    def run_of(self, node: Node) -> Run:
        """A run of the node, or of a copy of it, that draws as the original does."""
        run, parts = Run(node), list(walk(node))
        run.seeds.update(zip([cell for part in parts if (cell := part.own_cell)], self.seeds, strict=True))
        run.released, run.lanes = frozenset(parts[at] for at in self.released), self.lanes
        run.salts = {parts[at]: salt for at, salt in self.salts}
        return run


def capture(node: Node, what: str) -> list[memoryview]:
    """The node, pickled for workers."""
    try:
        return pickling.dumps(node)
    except Exception as error:
        pass_on_interrupt(error)
        raise WorkerError(
            f"{what} cannot be sent to other processes: {error}. Let the function open its own files, locks and "
            "connections at its first call, or run it on threads."
        ) from error


def adopt(parts: Sequence[Any]) -> Node:
    """Makes this process a worker of the node that `capture` pickled."""
    global in_worker
    in_worker = True
    node: Node = pickling.loads(parts)
    # Loading imports the user's modules, which may well seed these with a constant.
    random.seed()
    np.random.seed()
    if torch := sys.modules.get("torch"):
        torch.manual_seed(int.from_bytes(os.urandom(7), "little"))
    return node


class Failed:
    """Unpickles as the `Failure`."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure

    def __reduce__(self) -> Any:
        return Failure, (pickling.Raised(self.failure.error), self.failure.count)


def gather_ready(node: Node, run: Run, epochs: Epochs, positions: Positions) -> Any:
    """In a worker: the elements as chunks that pickle, each with whether it came from records."""
    try:
        chunk = run.gather(node, epochs, positions)
    except Exception as error:
        # Planning fails for the whole dataset, not for one element.
        return pickling.Raised(error)
    return [
        (Failed(piece), False) if isinstance(piece, Failure) else (_bare(piece), piece.trace() is not None)
        for piece in pieces(chunk)
    ]


def _bare(chunk: Chunk) -> Chunk:
    if isinstance(chunk, Struct):
        return Struct(chunk.layout, [_bare(column) for column in chunk.columns], len(chunk))
    if isinstance(chunk, Items):
        return Items(chunk.values, chunk.owned)
    return chunk if type(chunk) in (Array, VarLen) else Items(chunk.rows(), owned=True)


def received(
    parts: list[tuple[Chunk, bool]] | Exception, node: Node, settings: Settings, epochs: Epochs, positions: Positions
) -> Chunk:
    """What `gather_ready` returned, as one chunk that can again name the record behind a row."""
    if isinstance(parts, Exception):
        raise parts
    start = 0
    for chunk, traced in parts:
        rows = slice(start, start := start + len(chunk))
        if traced and isinstance(chunk, Items):
            chunk.source = _Deferred(node, settings, epochs[rows], positions[rows])
    return concat([chunk for chunk, _ in parts])


class _Deferred(Lazy):
    """The trace of rows that were made elsewhere. Only an error asks for an origin, so it is worked out then."""

    __slots__ = ("epochs", "node", "positions", "settings")

    def __init__(self, node: Node, settings: Settings, epochs: Epochs, positions: Positions) -> None:
        self.node, self.settings, self.epochs, self.positions = node, settings, epochs, positions

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Positions) -> Chunk:
        return _Deferred(self.node, self.settings, self.epochs[rows], self.positions[rows])

    def merge(self, others: Sequence[_Deferred]) -> Chunk | None:
        if any((other.node, other.settings) != (self.node, self.settings) for other in others):
            return None
        parts = [self, *others]
        epochs, positions = [part.epochs for part in parts], [part.positions for part in parts]
        return _Deferred(self.node, self.settings, np.concatenate(epochs), np.concatenate(positions))

    def trace(self) -> Chunk:
        return self

    def origin(self, row: int, within: int = 0) -> Origin | None:
        node = self.node
        # The stage that the workers ran keeps each row in its place, so it need not run again.
        source = node.inputs[0] if node.values is Values.UNKNOWN and node.inputs else node
        rows = slice(row, row + 1)
        trace = self.settings.run_of(node).gather(source, self.epochs[rows], self.positions[rows]).trace()
        return None if trace is None else trace.origin(0, within)
