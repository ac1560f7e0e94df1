"""`TextLineDataset` and `FixedLengthRecordDataset`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._core import faults
from plait._core.arguments import integer, tunable
from plait._core.chunk import Chunk, Failure, Items, Joined, Positions, concat
from plait._core.cursor import Buffered, Cursor
from plait._core.errors import DataLossError, StateError
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, distinct
from plait._core.ragged import splits_of
from plait._core.specs import TensorSpec
from plait._core.traits import Values
from plait._formats import text
from plait._ops.combine.inner_datasets import Nested
from plait._ops.combine.interleave import InterleaveCursor
from plait._storage.data_file import CUT, DataFile, find_files, is_damage
from plait._storage.inflate import as_compression


class _PlainFiles(Node):
    shown, replay = "files", "reads its current file again, up to the place"
    values, endless = Values.COMPUTED, False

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
        self._lots: text.Lots | None = None
        self._given, self._seen = records, 0  # of this file

    def _make(self, count: int) -> Chunk | None:
        while self._number < len(self._node.files):
            self._run.check()
            self._lots = self._lots or self._node.lots(self._node.files[self._number], self._run)
            try:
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
                    self._lots, self._seen = None, 0
                    faults.outside(error)
                raise
            if lot is None:
                self._next_file()
                continue
            self._seen += len(lot)
            if (fresh := self._seen - self._given) > 0:
                self._given = self._seen
                return Items(lot[-fresh:], owned=True)
        return None

    def _next_file(self) -> None:
        self._lots, self._number, self._given, self._seen = None, self._number + 1, 0, 0

    def _save(self) -> Any:
        return [self._number, self._given]

    def close(self) -> None:
        self._lots = None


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

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        _, wanted, which = distinct(np.zeros_like(epochs), positions)
        owners = np.searchsorted(self._splits, wanted, "right") - 1
        parts: list[Chunk] = []
        for owner in np.unique(owners).tolist():
            numbers = wanted[owners == owner] - self._splits[owner]
            try:
                parts.append(Items(self._read(self.files[owner], numbers), owned=True))
            except (OSError, DataLossError) as error:
                faults.pass_on_interrupt(error)
                parts.append(Failure(error, len(numbers)))
        whole = concat(parts)
        return (whole if isinstance(whole, Items) else Joined(parts)).take(which)

    def _read(self, source: DataFile, numbers: Positions) -> list[bytes]:
        """These records, which ascend, with one read for each run of neighbours."""
        size, pieces = self.frame.record, []
        edges = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
        with source.open() as file:
            for first, count in zip(numbers[edges].tolist(), np.diff(edges, append=len(numbers)).tolist(), strict=True):
                file.seek(offset := self.frame.header + first * size)
                left = count * size
                while left and (piece := file.read(left)):
                    pieces.append(piece)
                    left -= len(piece)
                if left:
                    whole = (count * size - left) // size
                    raise DataLossError(CUT, source.name, offset + whole * size, first + whole)
        return self.frame.split(b"".join(pieces))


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
