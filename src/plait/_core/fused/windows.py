"""The lazy column whose every row is several rows of another, as a window of frames is."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from plait import _native
from plait._core.chunk import Chunk, Finish, Positions, concat
from plait._core.collate import Batched, Style, even_bounds
from plait._core.errors import ParseError
from plait._core.fused.columns import Column, Slot, leaves, load
from plait._core.fused.program import Program
from plait._core.specs import RaggedSpec, TensorSpec, array_dtype

_PLAIN = Style()
# Each place in a window takes kernels of its own, so longer ones are stacked before a later stage's program runs.
_MOST_FUSED = 16
_MOST_AXES = 4


class Windows(Column):
    """Each `size` rows of a leaf, along a new first axis. The leaf stays lazy, so a decoder can be put under this.

    Args:
        name: The leaf's, for errors.
    """

    standalone = True

    def __init__(self, items: Chunk, size: int, spec: TensorSpec, name: str) -> None:
        self.items, self.size, self.spec, self.name = items, size, spec, name

    def __len__(self) -> int:
        return len(self.items) // self.size

    @property
    def light(self) -> bool:
        return self.items.light

    @property
    def nbytes(self) -> int:
        return self.items.nbytes

    def _over(self, items: Chunk) -> Windows:
        return Windows(items, self.size, self.spec, self.name)

    def take(self, rows: Positions) -> Chunk:
        return self._over(self.items.take((rows[:, None] * self.size + np.arange(self.size)).ravel()))

    def merge(self, others: Sequence[Windows]) -> Chunk | None:
        if any((other.size, other.spec, other.name) != (self.size, self.spec, self.name) for other in others):
            return None
        return self._over(concat([part.items for part in (self, *others)]))

    def compacted(self) -> Chunk:
        return self._over(self.items.compacted())

    def unbatched(self) -> tuple[Chunk, Sequence[int]]:
        return self.items, even_bounds(len(self.items), self.size)

    def trace(self) -> Chunk | None:
        return Batched(*self.unbatched(), _PLAIN).trace()

    def _misfit(self, error: ParseError) -> ParseError:
        path, record = ((trace := self.trace()) and trace.origin(error.record or 0)) or (None, None)
        reason = "has steps of different shapes or types in one window, so they make no one array."
        return ParseError(reason, path, record, self.name)

    def request(self, program: Program) -> Finish:
        finish, bounds = self.items.request(program.shared.program(len(self.items))), self.unbatched()[1]

        def stack() -> Chunk:
            ready = finish()
            try:
                return Batched(ready, bounds, _PLAIN).force()
            except ValueError as error:
                raise self._misfit(ParseError("")) from error

        return stack

    def slot(self, program: Program) -> Slot | None:
        shape, size = self.spec.shape, self.size
        plain = not (isinstance(self.spec, RaggedSpec) or array_dtype(self.spec.dtype).hasobject)
        if self.items.ready or not plain or shape is None or len(shape) > _MOST_AXES or size > _MOST_FUSED:
            return None
        places = (self.items.take(np.arange(place, len(self.items), size)) for place in range(size))
        inputs = [load(program, leaves(program, place)) for place in places]
        slot = functools.partial(Slot, program, _native.stack(), inputs, self.spec)
        return slot(all(own.exact for own in inputs), blame=self._misfit, source=self.trace())
