"""The shapes that most operators take, so that each is written once for indexed inputs and streams."""

from __future__ import annotations

from typing import Any

from plait import _native
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor, Mark, Through, as_mark
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.stage import stage


@stage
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


@stage
class Reindex(Unary):
    """A stage that only chooses positions."""

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        """Where these elements are in the input."""
        raise NotImplementedError

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return run.gather(self.input, *self.locate(run, epochs, positions))

    def expect(self, run: Run, epochs: Epochs, positions: Positions) -> None:
        self.input.expect(run, *self.locate(run, epochs, positions))


@stage
class Elementwise(Unary):
    """A stage that makes one element of each element."""

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        """The new elements. One that cannot be made is a `Failure` row, or fails when it is forced."""
        raise NotImplementedError

    @lazy
    def sequential(self) -> bool:
        return self.input.sequential

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return self.transform(run, run.gather(self.input, epochs, positions), epochs, positions)

    def expect(self, run: Run, epochs: Epochs, positions: Positions) -> None:
        self.input.expect(run, epochs, positions)

    def seek(self, position: int) -> Any:
        return Mark(0, position)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _ElementwiseCursor(self, run, epoch, run.open(self.input, epoch, as_mark(saved)))


class _ElementwiseCursor(Through):
    def __init__(self, node: Elementwise, run: Run, epoch: int, source: Cursor) -> None:
        super().__init__(source)
        self._node, self._run, self._epoch = node, run, epoch

    def _read(self, count: int) -> Chunk | None:
        chunk = self.source.read(count)
        if chunk is None:
            return None
        return self._node.transform(self._run, chunk, *_native.span(self._epoch, self.position, len(chunk)))
