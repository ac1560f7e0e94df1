"""`TextLineDataset` and `FixedLengthRecordDataset`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import integer, tunable
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor
from plait._core.fused.byte_column import ByteColumn
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherEach, Node, Run
from plait._core.ragged import splits_of
from plait._core.specs import TensorSpec
from plait._core.traits import Fusion, Order, Values, Work
from plait._formats import text
from plait._ops.combine.inner_datasets import Nested
from plait._ops.combine.interleave import InterleaveCursor
from plait._ops.sources.file_cursor import FileCursor
from plait._runtime.threads import Check
from plait._storage.data_file import DataFile, find_files
from plait._storage.head_start import with_head_start
from plait._storage.inflate import as_compression
from plait._storage.opening import FileSet, Opener
from plait._storage.span_tables import page_in, records_together


class _PlainFiles(Node):
    shown, replay = "files", "reads its current file again, up to the place"
    work, values, order, endless, fusion = Work.WAITS, Values.COMPUTED, Order.SAME, False, Fusion.STARTS

    files: tuple[DataFile, ...]

    def lots(self, file: DataFile, check: Check) -> text.Lots:
        raise NotImplementedError

    @lazy
    def _bytes(self) -> int:
        return sum(file.size for file in self.files)

    def _spec(self) -> Any:
        return TensorSpec((), bytes)

    def parameters(self) -> dict[str, Any]:
        return {"data length in bytes": self._bytes}

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        def streams(files: Sequence[DataFile], check: Check) -> Iterator[Iterator[_native.Spans]]:
            read = functools.partial(self.lots, check=check)
            return with_head_start(files, read, check) or map(read, files)

        number, records = saved or (0, 0)
        return FileCursor(self.files, streams, run, integer("file", number, 0), integer("record", records, 0))


class TextLines(_PlainFiles):
    name = "TextLineDataset"

    def lots(self, file: DataFile, check: Check) -> text.Lots:
        return text.lines(file, check)


class FixedRecords(_PlainFiles):
    """Indexed, unless a file is compressed or remote."""

    name = "FixedLengthRecordDataset"

    frame: text.Frame

    def lots(self, file: DataFile, check: Check) -> text.Lots:
        return self.frame.records(file, check)

    @lazy
    def indexed(self) -> bool:
        return not any(file.remote or text.is_compressed(file) for file in self.files)

    @lazy
    def _splits(self) -> Positions:
        return splits_of([self.frame.records_in(file, file.size) for file in self.files])

    def _length(self) -> int:
        return int(self._splits[-1]) if self.indexed else super()._length()

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), **self.frame.as_arguments()}

    @lazy
    def work(self) -> Work:
        return Work.PLANS if self.indexed else Work.WAITS

    @lazy
    def table(self) -> _native.SpanTable:
        table, (size, header, _) = _native.SpanTable(), self.frame
        for segment, count in zip(FileSet(_Plain, self.files).open_all(), np.diff(self._splits).tolist(), strict=True):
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
    """Gives a local file as it is, with nothing to build."""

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
        return self.frame.as_arguments()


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
