"""The records of several files as one sequence, wherever the files are, and the base of the sources that read them."""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from plait import _native
from plait._core.chunk import Chunk, Origin, Positions
from plait._core.errors import warn
from plait._core.fused.byte_column import ByteColumn
from plait._core.lazy import lazy
from plait._core.node import GatherEach, Node, Run
from plait._core.system import locks
from plait._core.traits import Fusion, Order, Pacing, Values, Work
from plait._storage.block_cache import RemoteTable
from plait._storage.copies import CopiedTable, Copies
from plait._storage.data_file import DataFile, gone
from plait._storage.index_file import Indexed
from plait._storage.opening import FileSet
from plait._storage.remote_costs import cost_of_scatter

T = TypeVar("T")
Table = _native.SpanTable | CopiedTable | RemoteTable


def _remake(file_set: FileSet[Any], source: DataFile, old: Indexed) -> None:
    """Makes again a copy that has been removed from the cache folder."""
    file_set.allowance.refund(old.index.size)
    if (found := file_set.open(source)) is None or os.path.basename(found.copy) != os.path.basename(old.copy):
        raise gone(source.name)


def table_of(
    file_set: FileSet[Any], opened: Sequence[Indexed], framing: _native.Framing | None, sources: Sequence[DataFile] = ()
) -> Table:
    """The table of all the files, or of only some `sources` among them."""
    copies, sources = Copies(), sources or file_set.sources
    for source, found in zip(sources, opened, strict=True):
        copies.add(found, functools.partial(_remake, file_set, source, found))
    if any(found.segment is None for found in opened):
        return RemoteTable(sources, opened, framing, copies)
    table = _native.SpanTable()
    for found in opened:
        if found.segment is not None:
            table.add(found.segment, found.index.starts, found.index.ends, framing, found.index.seals)
    return CopiedTable(table, copies) if copies else table


def records_at(table: Table, run: Run, positions: Positions) -> Chunk:
    if isinstance(table, RemoteTable):
        return table.gather(positions, run.check)
    return ByteColumn(table.spans(positions))


def records_together(tables: Sequence[Any], namer: Callable[[str, int], Origin] | None = None) -> GatherEach:
    """`Node.together`, for sources whose elements are the spans of plain tables."""
    joined = _native.SpanTables(tables)
    return lambda run, owners, epochs, positions: ByteColumn(joined.spans(owners, positions), namer)


def page_in(run: Run, source: Node, spans: _native.Spans) -> None:
    """Asks the system to read these ahead. Dropping that job would cancel it, so the run keeps the last few."""
    run.memory.setdefault(source, deque(maxlen=4)).append(spans.will_need())


class FileSource(Node):
    """A source over files, which are opened when its length or a position is first needed."""

    shown, in_files = "files", True
    values, order, endless, fusion = Values.COMPUTED, Order.SAME, False, Fusion.STARTS

    files: tuple[DataFile, ...]

    @lazy
    def _opening(self) -> Any:
        return locks.new_lock()

    def once(self, name: str, make: Callable[[], T]) -> T:
        """For a lazy attribute that is too costly for two threads to both make. It must not need another."""
        with self._opening:
            if name not in self.__dict__:
                self.__dict__[name] = make()
            made: T = self.__dict__[name]
            return made

    @lazy
    def total_bytes(self) -> int:
        return sum(file.size for file in self.files)

    def parameters(self) -> dict[str, Any]:
        # Bytes, since counting the records would make the first checkpoint of an in-order read wait for an index.
        return {"data length in bytes": self.total_bytes}

    @lazy
    def work(self) -> Work:
        return Work.WAITS if any(file.remote for file in self.files) else Work.PLANS

    @lazy
    def pacing(self) -> Pacing:
        # A read that waits for a request, or for a group of rows to be decoded, is no sign that reads are too long.
        return Pacing(parallel=self.work is Work.WAITS)

    def warn_of_scatter(self) -> None:
        if size := sum(file.size for file in self.files if file.remote):
            warn(f"shuffle() with no buffer_size reads remote files in random order. {cost_of_scatter(size)}")

    def read_ahead(self, table: Table, run: Run, positions: Positions, share: float) -> None:
        """`Node.expect`, for records of this table."""
        if isinstance(table, RemoteTable):
            return table.expect(positions, share, run.check, self.length)
        page_in(run, self, (table.plain if isinstance(table, CopiedTable) else table).spans(positions))
