"""The shapes that most operators take, so that each is written once for indexed inputs and streams."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from plait import _native
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor, Mark, Through, as_mark
from plait._core.episodes import Episodes, Relayed
from plait._core.faults import of_whole_dataset
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherEach, Node, Run
from plait._core.postponed import Postponed
from plait._core.structure import Path
from plait._core.traits import Fusion, Order, Values, Work


class Source(Node):
    """A source that knows its length and spec without reading data, and whose `gather` only plans."""

    work, values, order = Work.PLANS, Values.COMPUTED, Order.SAME
    free_length = True


class Unary(Node):
    """A stage with one input, whose length and spec it has unless it says otherwise."""

    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def _length(self) -> int:
        return self.input.length

    def _spec(self) -> Any:
        return self.input.spec

    def like_input(self, *settings: Any) -> Any:
        """Its `likeness`, if these settings and its input's are all that must be equal."""
        inner = self.input.likeness()
        return inner and (type(self), settings, inner)

    def inputs_together(self, run: Run, nodes: Sequence[Unary]) -> GatherEach:
        return self.input.together(run, [node.input for node in nodes])


def with_input(node: Any, other: Node) -> Node:
    """A stage with one input, over another. It keeps its cell."""
    return cast(Node, dataclasses.replace(node, input=other))


class Reindex(Unary):
    """A stage that only chooses positions."""

    work, values, order, replay = Work.PLANS, Values.SOME, Order.POSITIONS, ""

    @lazy
    def fusion(self) -> Fusion:
        return Fusion.PASSES if self.indexed else Fusion.NONE

    def for_rank(self, share: Any, cut: Callable[[Node], Node]) -> Node | None:
        return with_input(self, cut(self.input))

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        """Where these elements are in the input."""
        raise NotImplementedError

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return run.gather(self.input, *self.locate(run, epochs, positions))

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        self.input.expect(run, *self.locate(run, epochs, positions), share)

    def leaf_lengths(self, run: Run, path: Path, epochs: Epochs, positions: Positions) -> Positions | None:
        return self.input.leaf_lengths(run, path, *self.locate(run, epochs, positions))

    def episodes(self, stepped: Sequence[Path], parser: Any) -> Episodes | None:
        inner = self.input.episodes(stepped, parser)
        return inner and Relayed(inner, self.locate)


class PassThrough(Reindex):
    """A stage that leaves each element in its place, and has no part in states or salts."""

    values, order, recorded, forwards = Values.SAME, Order.SAME, False, True

    def block_source(self) -> Node | None:
        return self.input.block_source()

    def lane_source(self) -> Node:
        return self.input.lane_source()

    def whole_batches(self) -> tuple[int, Node] | None:
        return self.input.whole_batches()

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        return epochs, positions

    def likeness(self) -> Any:
        return self.like_input()

    def together(self, run: Run, nodes: Sequence[Any]) -> GatherEach:
        return self.inputs_together(run, nodes)

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        return run.open(self.input, epoch, mark)


class Elementwise(Unary):
    """A stage that makes one element of each element."""

    order, replay, forwards = Order.SAME, "", True

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        """The new elements. One that cannot be made is a `Failure` row, or fails when it is forced."""
        raise NotImplementedError

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return self.transform(run, run.gather(self.input, epochs, positions), epochs, positions)

    def together(self, run: Run, nodes: Sequence[Any]) -> GatherEach:
        inner = self.inputs_together(run, nodes)
        return lambda run, owners, *places: self.transform(run, inner(run, owners, *places), *places)

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        self.input.expect(run, epochs, positions, share)

    def block_source(self) -> Node | None:
        return self.input.block_source()

    def lane_source(self) -> Node:
        return self.input.lane_source() if self.order is Order.SAME else self

    def seek(self, position: int) -> Any:
        return Mark(0, position)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _ElementwiseCursor(self, run, epoch, run.open(self.input, epoch, as_mark(saved)))

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        if self.recorded:
            return super().open(run, epoch, mark)
        # Its marks are its input's, so that a state fits with or without it.
        cursor = _ElementwiseCursor(self, run, epoch, run.open(self.input, epoch, mark))
        cursor.position = mark.count
        return cursor


class _ElementwiseCursor(Through):
    def __init__(self, node: Elementwise, run: Run, epoch: int, source: Cursor) -> None:
        super().__init__(source)
        self._node, self._epoch, self._postpones = node, epoch, run.postpones
        run = run.child(postpones=False) if run.postpones else run
        self._transform = functools.partial(node.transform, run)

    def _read(self, count: int) -> Chunk | None:
        chunk = self.source.read(count)
        if chunk is None:
            return None
        places = _native.span(self._epoch, self.position, len(chunk))
        if self._postpones:
            return Postponed(self._transform, chunk, *places)
        try:
            return self._transform(chunk, *places)
        except Exception as error:
            # An element's own error would be a row of the result, so this one is the dataset's.
            of_whole_dataset(error)
            raise

    def mark(self) -> Mark:
        return super().mark() if self._node.recorded else self.source.mark()
