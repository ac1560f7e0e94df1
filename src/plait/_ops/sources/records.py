"""Sources over files: `TFRecordDataset` and `list_files`."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from plait import _native
from plait._core.arguments import choice, tunable
from plait._core.bases import Unary
from plait._core.byte_column import ByteColumn
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import START, Buffered, Cursor, Mark, as_mark
from plait._core.errors import DataLossError, warn
from plait._core.lazy import lazy
from plait._core.node import INFINITE, UNKNOWN, Epochs, GatherCursor, Node, Run, walk
from plait._core.seeds import Cell
from plait._core.specs import TensorSpec
from plait._core.traits import Order, Values, Work
from plait._core.values import object_array
from plait._formats.tfrecord.indexing import Table, open_table
from plait._formats.tfrecord.reading import streams
from plait._ops.order.shuffle import Shuffle
from plait._ops.sources.memory import Slices
from plait._storage.block_cache import RemoteTable, cost_of_scatter
from plait._storage.data_file import DataFile, find_files
from plait._storage.inflate import as_compression
from plait._storage.paths import expand
from plait._storage.remote import as_options


class RecordFiles(Node):
    name, shown = "TFRecordDataset", "files"
    values, order, endless = Values.COMPUTED, Order.SAME, False

    files: tuple[DataFile, ...]
    skip_damage: bool

    @lazy
    def _opening(self) -> threading.Lock:
        return threading.Lock()

    @lazy
    def table(self) -> Table:
        """The files with their indexes. The first need for it builds them."""
        with self._opening:
            if "table" not in self.__dict__:
                self.__dict__["table"] = open_table(self.files, self.skip_damage)
            table: Table = self.__dict__["table"]
            return table

    @lazy
    def _bytes(self) -> int:
        return sum(file.size for file in self.files)

    def _length(self) -> int:
        return len(self.table)

    def _spec(self) -> Any:
        return TensorSpec((), bytes)

    def parameters(self) -> dict[str, Any]:
        # Bytes, since counting the records would make the first checkpoint of an in-order read wait for an index.
        return {"data length in bytes": self._bytes, **({"on_error": "skip"} if self.skip_damage else {})}

    @lazy
    def sequential(self) -> bool:
        return not self.skip_damage

    @lazy
    def work(self) -> Work:
        return Work.WAITS if any(file.remote for file in self.files) else Work.PLANS

    def record_set(self) -> RecordFiles:
        return self

    def advice(self, root: Node, account: Any) -> str:
        if any(part.order is Order.RANDOM for part in walk(root)):
            return (
                "A whole shuffle reads from all over the files. On a spinning disk or an object store, give shuffle a "
                "buffer_size, which keeps reads close together."
            )
        return (
            "Reading is the limit. Keep the files uncompressed on a local disk, or cache() them if they fit in memory."
        )

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        table = self.table
        if isinstance(table, RemoteTable):
            return table.gather(positions, run.check)
        return ByteColumn(table.spans(positions))

    def expect(self, run: Run, epochs: Epochs, positions: Positions) -> None:
        table = self.table
        if isinstance(table, RemoteTable):
            return table.expect(positions, run.check)
        # Dropping a job cancels it, so the last few are kept.
        run.memory.setdefault(self, deque(maxlen=4)).append(table.spans(positions).will_need())

    def warn_of_scatter(self) -> None:
        if size := sum(file.size for file in self.files if file.remote):
            warn(f"shuffle() with no buffer_size reads remote files in random order. {cost_of_scatter(size)}")

    def seek(self, position: int) -> Any:
        return position

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        if saved:
            # Files that cannot be indexed may still be read in order, as they were when the place was saved.
            with contextlib.suppress(DataLossError, OSError, ValueError):
                len(self.table)
        return GatherCursor(self, run, epoch) if "table" in self.__dict__ else _InOrder(self.files, run, saved or 0)


class _InOrder(Buffered):
    """Reads files from start to end with no index. After damage it goes on with the next file.

    Args:
        skip: How many records to pass over first.
    """

    def __init__(self, files: tuple[DataFile, ...], run: Run, skip: int) -> None:
        self._files, self._run, self._skip = streams(files, run.check), run, skip
        self._lots: Iterator[_native.Spans] | None = iter(())

    def _make(self, count: int) -> Chunk | None:
        while self._lots is not None:
            self._run.check()
            try:
                records = next(self._lots, None)
            except DataLossError:
                # Damage before the saved place has already been reported.
                if not self._skip:
                    raise
                continue
            if records is None:
                self._lots = next(self._files, None)
                continue
            lot, passed = ByteColumn(records), min(self._skip, len(records))
            self._skip -= passed
            if passed < len(lot):
                return lot.slice(passed, len(lot)) if passed else lot
        return None

    def close(self) -> None:
        self._files = iter(())
        self._lots = self._lot = None


class NamedRecordFiles(Unary):
    """The records of the files that another dataset names."""

    name = "TFRecordDataset"
    work, values, replay = Work.WAITS, Values.COMPUTED, ""

    compression: str | None
    skip_damage: bool
    storage_options: Mapping[str, Any]

    def _length(self) -> int:
        return self.input.length if self.input.length in (0, INFINITE) else UNKNOWN

    def _spec(self) -> Any:
        return TensorSpec((), bytes)

    def files_for(self, names: Any) -> RecordFiles:
        return RecordFiles(find_files(names, self.compression, self.storage_options), self.skip_damage)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _NamedCursor(self, run, epoch, saved)


class _NamedCursor(Cursor):
    def __init__(self, node: NamedRecordFiles, run: Run, epoch: int, saved: Any) -> None:
        self._node, self._run = node, run
        self._before, self._within = map(as_mark, saved or (START, START))
        self._names = run.open(node.input, epoch, self._before)
        self._records: Cursor | None = None
        self.inputs = (self._names,)

    def _read(self, count: int) -> Chunk | None:
        while True:
            self._run.check()
            if self._records is None:
                self._before, within, self._within = self._names.mark(), self._within, START
                name = self._names.read(1)
                if name is None:
                    return None
                self._records = self._run.open(self._node.files_for(name.rows()[0]), 0, within)
                self.inputs = (self._names, self._records)
            if (chunk := self._records.read(count)) is not None:
                return chunk
            self._records.close()
            self._records = None

    def _save(self) -> tuple[Mark, Mark]:
        return (self._names.mark(), self._within) if self._records is None else (self._before, self._records.mark())


def record_files(
    names: Any, compression_type: Any, buffer_size: Any, num_parallel_reads: Any, on_error: Any, storage_options: Any
) -> Node:
    tunable("buffer_size", buffer_size, 0)
    tunable("num_parallel_reads", num_parallel_reads)
    compression, skip = as_compression(compression_type), choice("on_error", on_error, "raise", "skip") == "skip"
    options = as_options(storage_options)
    if isinstance(names, Node):
        return NamedRecordFiles(names, compression, skip, options)
    return RecordFiles(find_files(names, compression, options), skip)


class FileNames(Slices):
    name = "list_files"


class _ShuffledNames(Shuffle):
    called = FileNames.name


def list_files(patterns: Any, shuffled: Any, seed: Any) -> Node:
    names = object_array([os.fsencode(name) for name in expand(patterns)])
    node = FileNames(names, len(names))
    return _ShuffledNames(node, None, Cell(seed)) if shuffled is None or shuffled else node
