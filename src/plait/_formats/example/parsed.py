"""Lazy chunks of records: references to them, and their parse."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.byte_column import ByteColumn
from plait._core.chunk import Chunk, Finish, Items, Lazy, Origin, Positions, concat
from plait._core.errors import DataLossError, ParseError, place_name, warn
from plait._formats.example.parser import Parser


class Numbered(Lazy):
    """The trace of records that come from no file: their positions."""

    __slots__ = ("positions",)

    def __init__(self, positions: Positions) -> None:
        self.positions = positions

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Positions) -> Chunk:
        return Numbered(self.positions[rows])

    def merge(self, others: Sequence[Numbered]) -> Chunk:
        return Numbered(np.concatenate([self.positions, *(other.positions for other in others)]))

    def trace(self) -> Chunk:
        return self

    def origin(self, row: int, within: int = 0) -> Origin:
        return Origin(None, int(self.positions[row]))


def payloads(records: Chunk) -> Any:
    """What the native code takes for a `ByteColumn`, or for `Items` of bytes."""
    return (
        records.records if isinstance(records, ByteColumn) else records.values if isinstance(records, Items) else None
    )


class Parsed(Lazy):
    """Records that have not been parsed: a `ByteColumn`, or `Items` of bytes."""

    __slots__ = ("parser", "records")

    def __init__(self, records: Chunk, parser: Parser) -> None:
        self.records, self.parser = records, parser

    def __len__(self) -> int:
        return len(self.records)

    @property
    def light(self) -> bool:
        return self.parser.light

    def take(self, rows: Positions) -> Chunk:
        return Parsed(self.records.take(rows), self.parser)

    def slice(self, start: int, stop: int) -> Chunk:
        return Parsed(self.records.slice(start, stop), self.parser)

    def merge(self, others: Sequence[Parsed]) -> Chunk | None:
        if not all(type(other.records) is type(self.records) and self.parser.same_as(other.parser) for other in others):
            return None
        return Parsed(concat([self.records, *(other.records for other in others)]), self.parser)

    def trace(self) -> Chunk | None:
        return self.records.trace()

    def start(self) -> Finish:
        job = self.parser.native.start(payloads(self.records))
        reading = [reader.start(payloads(self.records)) for reader in self.parser.readers]
        return lambda: self._finish(job, self, reading)

    def start_blend(self, other: Parsed, weights: NDArray[np.float64], keys: Sequence[str]) -> Finish:
        """As `start`, with these features blended with the other's."""
        pairs = [(self.parser.column_of(key), other.parser.column_of(key)) for key in keys]
        job = self.parser.native.start_blend(
            payloads(self.records), other.parser.native, payloads(other.records), weights, pairs
        )

        def finish() -> Chunk:
            try:
                return self._finish(job, other)
            except ParseError:
                # Parsed apart, the side that is at fault raises with its own place and advice.
                self.force(), other.force()
                raise

        return finish

    def _finish(self, job: _native.Pending, partner: Parsed, reading: Sequence[Finish] = ()) -> Chunk:
        try:
            columns, unlabelled = job.result()
            chunk = self.parser.assemble(columns, len(self), reading)
        except ParseError as error:
            if error.path is None and error.record is not None:
                error.path, error.record = self._origin(error.record) or (None, error.record)
            if self.parser.advise:
                # Damage to another record of the batch must not take this error's place.
                with contextlib.suppress(DataLossError):
                    error.reason += self.parser.advise(payloads(self.records))
            raise
        for of_partner, column, row in unlabelled:
            (partner if of_partner else self)._warn_unlabelled(column, row)
        return chunk

    def _origin(self, row: int) -> Origin | None:
        trace = self.trace()
        return None if trace is None else trace.origin(row)

    def _warn_unlabelled(self, column: int, row: int) -> None:
        parser = self.parser
        key = parser.columns[column].name
        if not parser.fields[key].warns or key in parser.warned:
            return
        origin = self._origin(row)
        if origin is not None:
            parser.warned.add(key)
        where = f"{place_name(*origin)} (and perhaps others)" if origin else "A record"
        warn(
            f"{where}: {key!r} has no label that is among the classes, so its row is all zeros. on_empty can "
            "make this an error, or silent."
        )
