"""The lazy column of bytes, which every format produces and every decoder takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.chunk import Chunk, Finish, Joined, Origin, Positions
from plait._core.fused.columns import BYTES, Column, Slot, read
from plait._core.fused.program import Program


class ByteColumn(Column):
    """Strings that have not been read: for each a place, an offset, a length, and how to check it.

    Args:
        namer: Gives a span's origin from its file's name and its number, if those are not that already.
    """

    spec, exact, standalone = BYTES, True, True

    def __init__(self, spans: _native.Spans, namer: Callable[[str, int], Origin] | None = None) -> None:
        self.spans, self.namer = spans, namer

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def nbytes(self) -> int:
        return self.spans.nbytes

    def take(self, rows: Positions) -> Chunk:
        return ByteColumn(self.spans.take(rows), self.namer)

    def merge(self, others: Sequence[ByteColumn]) -> Chunk | None:
        if any(other.namer != self.namer for other in others):
            return None
        return ByteColumn(_native.Spans.join([self.spans, *(other.spans for other in others)]), self.namer)

    def slot(self, program: Program) -> Slot:
        return read(program, self.spans, self)

    def request(self, program: Program) -> Finish:
        return self.slot(program).request(program)

    def trace(self) -> Chunk:
        return self

    def origin(self, row: int, within: int = 0) -> Origin:
        path, record = self.spans.place(row)
        return self.namer(path, record) if self.namer else Origin(path, record if record >= 0 else None)


def narrowed(records: Chunk, starts: Any, ends: Any, numbers: Positions, namer: Callable[[str, int], Origin]) -> Chunk:
    """Other bytes of each record's file, which lie within the record. A row that has failed stays so."""
    if isinstance(records, ByteColumn):
        return ByteColumn(records.spans.within(starts, ends, numbers), namer)
    if not isinstance(records, Joined):
        return records
    order = np.arange(len(records)) if records.order is None else np.argsort(records.order)
    parts = zip(records.parts, np.split(order, records.ends[:-1]), strict=True)
    return Joined([narrowed(part, starts[at], ends[at], numbers[at], namer) for part, at in parts], records.order)
