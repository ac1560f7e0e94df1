"""References to bytes."""

from __future__ import annotations

from collections.abc import Sequence

from plait import _native
from plait._core.chunk import Chunk, Finish, Items, Lazy, Origin, Positions


class ByteColumn(Lazy):
    """Records that have not been read. Forcing it checks them and gives their bytes."""

    __slots__ = ("records",)

    def __init__(self, records: _native.Records) -> None:
        self.records = records

    def __len__(self) -> int:
        return len(self.records)

    def take(self, rows: Positions) -> Chunk:
        return ByteColumn(self.records.take(rows))

    def merge(self, others: Sequence[ByteColumn]) -> Chunk:
        return ByteColumn(_native.Records.join([self.records, *(other.records for other in others)]))

    def start(self) -> Finish:
        job = self.records.read()
        return lambda: Items(job.result().tolist(), owned=True, source=self)

    def trace(self) -> Chunk:
        return self

    def origin(self, row: int, within: int = 0) -> Origin:
        return Origin(*self.records.place(row)[:2])
