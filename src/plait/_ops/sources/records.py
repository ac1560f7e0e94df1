"""Sources over files: `TFRecordDataset` and `list_files`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from plait import _native
from plait._core import faults
from plait._core.arguments import choice, tunable
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Failure, Positions
from plait._core.cursor import START, Cursor, Mark, as_mark
from plait._core.episodes import Episodes
from plait._core.errors import DataLossError
from plait._core.lazy import lazy
from plait._core.node import INFINITE, UNKNOWN, Epochs, GatherCursor, GatherEach, Node, Run, walk
from plait._core.seeds import Cell
from plait._core.specs import TensorSpec
from plait._core.structure import Path
from plait._core.traits import Order, Values, Work
from plait._core.values import object_array
from plait._formats.tfrecord.indexing import Opened, open_table
from plait._formats.tfrecord.reading import streams
from plait._ops.order.shuffle import Shuffle
from plait._ops.sources.file_cursor import FileCursor
from plait._ops.sources.memory import Slices
from plait._storage.data_file import DataFile, find_files, is_damage
from plait._storage.inflate import as_compression
from plait._storage.paths import expand
from plait._storage.remote import as_options
from plait._storage.span_tables import FileSource, Table, records_at, records_together


class RecordFiles(FileSource):
    name = "TFRecordDataset"
    alone = True

    skip_damage: bool

    @lazy
    def opened(self) -> Opened:
        """The files with their indexes. The first need for it builds them."""
        return self.once("opened", lambda: open_table(self.files, self.skip_damage, self.alone))

    @property
    def table(self) -> Table:
        return self.opened.table

    @property
    def counts(self) -> list[int]:
        return [found.index.records for found in self.opened.files]

    def _length(self) -> int:
        return len(self.table)

    def _spec(self) -> Any:
        return TensorSpec((), bytes)

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), **({"on_error": "skip"} if self.skip_damage else {})}

    @lazy
    def sequential(self) -> bool:
        return not self.skip_damage

    def record_set(self) -> RecordFiles:
        return self

    def episodes(self, stepped: Sequence[Path], parser: Any) -> Episodes | None:
        from plait._ops.sources.record_steps import RecordSteps

        steps = parser and RecordSteps(self, parser, stepped)
        return steps if steps and steps.counted else None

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
        return records_at(self.table, run, positions)

    def likeness(self) -> Any:
        return RecordFiles if isinstance(self.table, _native.SpanTable) else None

    def together(self, run: Run, nodes: Sequence[Any]) -> GatherEach:
        return records_together([node.table for node in nodes])

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        self.read_ahead(self.table, run, positions, share)

    def seek(self, position: int) -> Any:
        return position

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        if saved:
            # Files that cannot be indexed may still be read in order, as they were when the place was saved.
            with faults.suppress(DataLossError, OSError, ValueError):
                len(self.table)
        return GatherCursor(self, run, epoch) if "opened" in self.__dict__ else _InOrder(self.files, run, saved or 0)


class _NamedFiles(RecordFiles):
    """The files for one of many names."""

    alone = False


class _InOrder(FileCursor):
    """Reads record files with no index. Its place is a position, so it resumes by passing over `skip` records."""

    def __init__(self, files: tuple[DataFile, ...], run: Run, skip: int) -> None:
        super().__init__(files, streams, run)
        self._skip = skip

    def _make(self, count: int) -> Chunk | None:
        while self._skip:
            try:
                lot = super()._make(count)
            except DataLossError as error:
                # Damage before the saved place has already been reported.
                if is_damage(error):
                    continue
                raise
            if lot is None:
                return None
            passed = min(self._skip, len(lot))
            self._skip -= passed
            if passed < len(lot):
                return lot.slice(passed, len(lot))
        return super()._make(count)

    def close(self) -> None:
        super().close()
        self._number, self._lot = len(self._files), None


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
        return _NamedFiles(find_files(names, self.compression, self.storage_options), self.skip_damage)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _NamedCursor(self, run, epoch, saved)


class _NamedCursor(Cursor):
    def __init__(self, node: NamedRecordFiles, run: Run, epoch: int, saved: Any) -> None:
        self._node, self._run = node, run
        self._before, self._within = map(as_mark, saved or (START, START))
        self._names = run.open(node.input, epoch, self._before)
        self._records: Cursor | None = None
        self._name: Chunk | None = None  # read, but not yet opened
        self.inputs = (self._names,)

    def _read(self, count: int) -> Chunk | None:
        while True:
            self._run.check()
            if self._records is None:
                if self._name is None:
                    self._before, self._name = self._names.mark(), self._names.read(1)
                if self._name is None:
                    return None
                self._records = self._open(self._name)
                self.inputs = (self._names, self._records)
            if (chunk := self._records.read(count)) is not None:
                return chunk
            self._records.close()
            self._records = None

    def _open(self, name: Chunk) -> Cursor:
        """After an outage or an interruption, the same name is tried again."""
        try:
            records = self._run.open(self._node.files_for(name.rows()[0]), 0, self._within)
        except Exception as error:
            faults.pass_on_interrupt(error)
            if faults.fault_of(error) is not faults.Fault.OUTSIDE or isinstance(name, Failure):
                self._name, self._within = None, START
            raise
        self._name, self._within = None, START
        return records

    def _save(self) -> tuple[Mark, Mark]:
        if self._records is not None:
            return self._before, self._records.mark()
        return self._names.mark() if self._name is None else self._before, self._within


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
