"""`TextLineDataset` and `FixedLengthRecordDataset`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core import faults
from plait._core.arguments import integer, tunable
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Buffered, Cursor
from plait._core.errors import StateError
from plait._core.fused.byte_column import ByteColumn
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherEach, Node, Run
from plait._core.ragged import splits_of
from plait._core.specs import TensorSpec
from plait._core.traits import Fusion, Order, Values, Work
from plait._formats import text
from plait._ops.combine.inner_datasets import Nested
from plait._ops.combine.interleave import InterleaveCursor
from plait._storage.data_file import DataFile, find_files, is_damage
from plait._storage.head_start import with_head_start
from plait._storage.inflate import as_compression
from plait._storage.opening import Batch, Opener
from plait._storage.span_tables import page_in, records_together


class _PlainFiles(Node):
    shown, replay = "files", "reads its current file again, up to the place"
    work, values, order, endless, fusion = Work.WAITS, Values.COMPUTED, Order.SAME, False, Fusion.STARTS

    files: tuple[DataFile, ...]

    def lots(self, file: DataFile, run: Run) -> text.Lots:
        raise NotImplementedError

    @lazy
    def _bytes(self) -> int:
        return sum(file.size for file in self.files)

    def _spec(self) -> Any:
        return TensorSpec((), bytes)

    def parameters(self) -> dict[str, Any]:
        return {"data length in bytes": self._bytes}

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        number, records = saved or (0, 0)
        return _FileCursor(self, run, integer("file", number, 0), integer("record", records, 0))


class _FileCursor(Buffered):
    """Reads files in order, and after damage goes on with the next. It resumes by rereading only the open file."""

    def __init__(self, node: _PlainFiles, run: Run, number: int, records: int) -> None:
        self._node, self._run, self._number = node, run, number
        self._files: Iterator[Iterator[_native.Spans]] | None = None
        self._lots: Iterator[_native.Spans] | None = None
        self._given, self._seen = records, 0  # of this file

    def _make(self, count: int) -> Chunk | None:
        while self._number < len(self._node.files):
            self._run.check()
            try:
                self._files = self._files or self._coming()
                self._lots = self._lots or next(self._files)
                lot = next(self._lots, None)
                if lot is None and self._seen < self._given:
                    raise StateError(
                        f"The state is of other data: a file has {self._seen} of its {self._given} records."
                    )
            except BaseException as error:
                if is_damage(error) or isinstance(error, StateError):
                    self._next_file()
                else:
                    # The same file is read again, up to the place.
                    self._files, self._lots, self._seen = None, None, 0
                    faults.outside(error)
                raise
            if lot is None:
                self._next_file()
                continue
            self._seen += len(lot)
            if (fresh := self._seen - self._given) > 0:
                self._given = self._seen
                return ByteColumn(lot) if fresh == len(lot) else ByteColumn(lot).slice(len(lot) - fresh, len(lot))
        return None

    def _coming(self) -> Iterator[Iterator[_native.Spans]]:
        files, read = self._node.files[self._number :], functools.partial(self._node.lots, run=self._run)
        return with_head_start(files, read, self._run.check) or map(read, files)

    def _next_file(self) -> None:
        self._lots, self._number, self._given, self._seen = None, self._number + 1, 0, 0

    def _save(self) -> Any:
        return [self._number, self._given]

    def close(self) -> None:
        self._files = self._lots = None


class TextLines(_PlainFiles):
    name = "TextLineDataset"

    def lots(self, file: DataFile, run: Run) -> text.Lots:
        return text.lines(file, run.check)


class FixedRecords(_PlainFiles):
    """Indexed, unless a file is compressed or remote."""

    name = "FixedLengthRecordDataset"

    frame: text.Frame

    def lots(self, file: DataFile, run: Run) -> text.Lots:
        return self.frame.records(file, run.check)

    @lazy
    def indexed(self) -> bool:
        return not any(file.remote or text.is_compressed(file) for file in self.files)

    @lazy
    def _splits(self) -> Positions:
        return splits_of([self.frame.records_in(file, file.size) for file in self.files])

    def _length(self) -> int:
        return int(self._splits[-1]) if self.indexed else super()._length()

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), **{f"{part}_bytes": size for part, size in self.frame._asdict().items()}}

    @lazy
    def work(self) -> Work:
        return Work.PLANS if self.indexed else Work.WAITS

    @lazy
    def table(self) -> _native.SpanTable:
        table, (size, header, _) = _native.SpanTable(), self.frame
        for segment, count in zip(Batch(_Plain, self.files).open_all(), np.diff(self._splits).tolist(), strict=True):
            table.add_windows(segment, header, size, size, count)
        return table

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return ByteColumn(self.table.spans(positions))

    def likeness(self) -> Any:
        return FixedRecords

    def together(self, run: Run, nodes: Sequence[Any]) -> GatherEach:
        return records_together([node.table for node in nodes])

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        page_in(run, self, self.table.spans(positions))


class _Plain(Opener[_native.Segment]):
    def cached(self) -> _native.Segment | None:
        return self.own_segment()


class _Named(Nested):
    """The records of the files that another dataset names."""

    free_spec, replay = True, _PlainFiles.replay

    reader: Callable[[Any], Node]

    def inner(self, element: Any) -> Node:
        return self.reader(element)

    def _spec(self) -> Any:
        return TensorSpec((), bytes)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return InterleaveCursor(self, run, epoch, saved)


class NamedTextLines(_Named):
    name = TextLines.name


class NamedFixedRecords(_Named):
    name = FixedRecords.name

    frame: text.Frame

    def parameters(self) -> dict[str, Any]:
        return {f"{part}_bytes": size for part, size in self.frame._asdict().items()}


def _compression(compression_type: Any, buffer_size: Any, num_parallel_reads: Any) -> str | None:
    tunable("buffer_size", buffer_size, 0)
    tunable("num_parallel_reads", num_parallel_reads)
    return as_compression(compression_type)


def _text_lines(compression: str | None, names: Any) -> Node:
    return TextLines(find_files(names, compression))


def _fixed_records(compression: str | None, frame: text.Frame, names: Any) -> Node:
    return FixedRecords(find_files(names, compression), frame)


def text_lines(names: Any, compression_type: Any, buffer_size: Any, num_parallel_reads: Any) -> Node:
    reader = functools.partial(_text_lines, _compression(compression_type, buffer_size, num_parallel_reads))
    return NamedTextLines(names, reader) if isinstance(names, Node) else reader(names)


def fixed_records(
    names: Any, record: Any, header: Any, footer: Any, buffer_size: Any, compression_type: Any, num_parallel_reads: Any
) -> Node:
    frame = text.Frame(
        integer("record_bytes", record, 1, 2**31 - 1),
        0 if header is None else integer("header_bytes", header, 0),
        0 if footer is None else integer("footer_bytes", footer, 0),
    )
    reader = functools.partial(_fixed_records, _compression(compression_type, buffer_size, num_parallel_reads), frame)
    return NamedFixedRecords(names, reader, frame) if isinstance(names, Node) else reader(names)
