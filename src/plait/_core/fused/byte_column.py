"""The lazy column of bytes, which every format produces and every decoder takes."""

from __future__ import annotations

from collections.abc import Sequence

from plait import _native
from plait._core.chunk import Chunk, Finish, Origin, Positions
from plait._core.fused.columns import BYTES, Column, Slot, read
from plait._core.fused.program import Program


class ByteColumn(Column):
    """Strings that have not been read: for each a place, an offset, a length, and how to check it."""

    spec, exact, standalone = BYTES, True, True

    def __init__(self, spans: _native.Spans) -> None:
        self.spans = spans

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def nbytes(self) -> int:
        return self.spans.nbytes

    def take(self, rows: Positions) -> Chunk:
        return ByteColumn(self.spans.take(rows))

    def merge(self, others: Sequence[ByteColumn]) -> Chunk:
        return ByteColumn(_native.Spans.join([self.spans, *(other.spans for other in others)]))

    def slot(self, program: Program) -> Slot:
        return read(program, self.spans, self)

    def request(self, program: Program) -> Finish:
        return self.slot(program).request(program)

    def trace(self) -> Chunk:
        return self

    def origin(self, row: int, within: int = 0) -> Origin:
        path, record = self.spans.place(row)
        return Origin(path, record if record >= 0 else None)
