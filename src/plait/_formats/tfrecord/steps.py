"""The step index (docs/reference/stored-formats.md): where each step of each record lies, and its checksum."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from plait import _native
from plait._core.chunk import Positions
from plait._core.ragged import splits_of
from plait._formats.example.parser import Parser
from plait._formats.tfrecord.indexing import Opened
from plait._formats.tfrecord.reading import FRAMING
from plait._storage import array_file
from plait._storage.array_file import Stored
from plait._storage.index_file import Indexed, Ranges
from plait._storage.opening import FileSet, Opener
from plait._storage.span_tables import Table, table_of

FORMAT = {"format": "plait.steps", "version": 1}
# In the place of a column's count of values in each step, as in native/formats/cutter.h.
PASSED, WHOLE = -1, 0
_LOT_BYTES = 8 << 20


class StepIndex(NamedTuple):
    """The pieces of some files, numbered through. `firsts` and `steps` have a row for each record.

    Args:
        firsts: The number of each column's first piece.
        scattered: Whether each column lacks its pieces in some record.
    """

    table: Table
    firsts: Positions
    steps: Positions
    scattered: list[bool]


class _Cutting(NamedTuple):
    """The records to cut into steps, and the parser and `counts` that say how."""

    files: dict[str, Indexed]  # by path
    records: FileSet[Indexed]
    parser: Parser
    counts: Sequence[int]


class _StepOpener(Opener[Stored]):
    context: _Cutting

    def identity(self) -> Any:
        return self.source.identity, self.source.compression, FORMAT, self.settings

    def cached(self) -> Stored | None:
        stored = array_file.load(self.index_path)
        return stored if stored and stored.facts == self._facts() and self._fits(stored.arrays) else None

    def _fits(self, arrays: list[Any]) -> bool:
        """Whether the arrays agree with each other, so that every step has its pieces."""
        parser, counts = self.context.parser, self.context.counts
        total, table = arrays[0].size if arrays else 0, (self._facts()["records"], len(counts))
        forms = [("<u8", (total,))] * 3 + [("<i8", table)] * 2 + [("|b1", table[1:])]
        if [(array.dtype.str, array.shape) for array in arrays] != forms:
            return False
        firsts, steps, scattered = arrays[3:]
        strings = [column.dtype.hasobject for column in parser.columns]
        room = (total - firsts) // np.where(strings, np.maximum(counts, 1), 1)
        enough = (firsts >= 0) & (room >= np.maximum(steps, np.equal(counts, WHOLE)))
        return bool(((steps >= 0) & (steps <= self._facts()["size"]) & (enough | scattered)).all())

    def _facts(self) -> dict[str, Any]:
        index = self.context.files[self.source.path].index
        return {**FORMAT, "size": index.size, "records": index.records}

    def build(self, file: BinaryIO) -> Stored:
        files, records, parser, counts = self.context
        found, cutter = files[self.source.path], _native.Cutter(parser.native, counts)
        # A table of its own lets go of a remote file's blocks as soon as it is done.
        index, table, start = found.index, table_of(records, [found], FRAMING, [self.source]), 0
        while start < index.records:
            self.advance(int(index.starts[start]) * self.source.size // index.size)
            stop = max(int(np.searchsorted(index.ends, index.starts[start] + _LOT_BYTES)), start + 1)
            cutter.add(table.spans(np.arange(start, start := stop)))
        *pieces, firsts, steps, scattered = cutter.arrays()
        arrays = [*pieces, firsts.reshape(-1, len(counts)), steps.reshape(-1, len(counts)), scattered]
        return array_file.store(self.index_path, Stored(self._facts(), arrays))


def open_steps(records: Opened, parser: Parser, counts: Sequence[int]) -> StepIndex:
    """Indexes the steps of these columns, unless that has been done. `counts` has an entry for each of the parser's."""
    sources = records.file_set.sources
    columns = [
        (column.key, int(column.form), int(column.kind), column.size, column.required, count)
        for column, count in zip(parser.columns, counts, strict=True)
    ]
    files = {source.path: found for source, found in zip(sources, records.files, strict=True)}
    settings = records.file_set.settings, parser.advise is not None, columns
    cutting = _Cutting(files, records.file_set, parser, counts)
    stored = FileSet(_StepOpener, sources, settings, cutting).open_all("Indexing steps")
    starts, _, _, firsts, steps, scattered = zip(*(own.arrays for own in stored), strict=True)
    pieces = [
        dataclasses.replace(found, index=Ranges(own.arrays[0], own.arrays[1], found.index.size, own.arrays[2]))
        for found, own in zip(records.files, stored, strict=True)
    ]
    bases = splits_of(list(map(len, starts)))
    return StepIndex(
        table_of(records.file_set, pieces, _native.Framing.of_pieces()),
        np.concatenate([own + base for own, base in zip(firsts, bases, strict=False)]),
        np.concatenate(steps),
        np.any(scattered, axis=0).tolist(),
    )
