"""`ParquetDataset`."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from plait._core import faults
from plait._core.errors import DataLossError, printable
from plait._core.node import Node
from plait._core.structure import Path
from plait._core.system.extras import require
from plait._core.system.progress import progress
from plait._formats.table.arrow import pa
from plait._formats.table.columns import as_choice
from plait._formats.table.files import ArrowFiles, Lot, find_tables, lots_of
from plait._formats.table.source import Survey
from plait._runtime.threads import Check, each
from plait._storage.data_file import DataFile
from plait._storage.fsspec_stores import MOST_REQUESTS
from plait._storage.remote import needed
from plait._storage.sniff import looks_like

parquet = require("pyarrow.parquet", "Reading Parquet", "pyarrow", "arrow")

ENDINGS = (".parquet", ".parq", ".pq")
_PIECE_BYTES = 32 << 20
_BUFFER_BYTES = 64 << 10  # for each column of a large group
_OPTIONS = {"pre_buffer": False, "page_checksum_verification": True, "arrow_extensions_enabled": True}
# Parsed, footers take about ten times this. Those past it are read again with each group.
_MOST_FOOTER_BYTES = 2 << 20
# The columns of a remote group are fetched beforehand, in few requests, if they are no larger than this.
_MOST_FETCHED, _GAP_BYTES = 256 << 20, 512 << 10


class _Ranges(io.RawIOBase):
    """A remote file, read wherever PyArrow asks."""

    def __init__(self, source: DataFile, check: Check) -> None:
        self._source, self._check, self._at = source, check, 0
        self._fetched: list[tuple[int, bytes]] = []

    def _fetch(self, span: Sequence[int], check: Check) -> tuple[int, bytes]:
        remote: Any = self._source.remote
        with needed():
            return span[0], remote.address.read(remote.info, span[0], min(span[1], remote.info.size), check)

    def fetch(self, spans: list[tuple[int, int]]) -> None:
        joined: list[list[int]] = []
        for start, stop in sorted(spans):
            if joined and start - joined[-1][1] <= _GAP_BYTES and stop - joined[-1][0] <= _PIECE_BYTES:
                joined[-1][1] = max(joined[-1][1], stop)
            else:
                joined.append([start, stop])
        if sum(stop - start for start, stop in joined) <= _MOST_FETCHED:
            self._fetched = each(self._fetch, joined, 8, self._check)

    def read(self, size: int | None = -1) -> bytes:
        stop = self._source.size if size is None or size < 0 else min(self._at + size, self._source.size)
        held = (pair for pair in self._fetched if pair[0] <= self._at and stop <= pair[0] + len(pair[1]))
        start, data = next(held, None) or self._fetch((self._at, stop), self._check)
        data, self._at = data[self._at - start : stop - start], max(stop, self._at)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._source.size)[whence]
        return self._at

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextlib.contextmanager
def _opened(source: DataFile, check: Check) -> Iterator[Any]:
    """The file as PyArrow takes it. Its complaints in the block become `DataLossError`."""
    with _Ranges(source, check) if source.remote else source.open() as file:
        try:
            # A file of PyArrow's own is read without the GIL.
            with contextlib.nullcontext(file) if source.remote else pa.OSFile(os.fsencode(source.path)) as readable:
                yield readable
        except (pa.ArrowException, OSError, UnicodeError) as error:
            faults.pass_on_interrupt(error)
            if isinstance(error, MemoryError) or getattr(error, "errno", None) or faults.is_marked(error):
                raise
            file.seek(0)
            guess = None if (head := file.read(512)).startswith(b"PAR") else looks_like(head)
            reason = (
                f"this is not a Parquet file. It looks like {guess}."
                if guess
                else f"the file is damaged or cut short: {printable(str(error).strip())}"
            )
            raise DataLossError(reason, source.name) from None


class _Footer(NamedTuple):
    """What is known of a file. `parsed` is None if there was no room to keep it."""

    schema: Any
    groups: list[int]
    parsed: Any


def _is_wanted(stored: Sequence[str], paths: list[Path] | None) -> bool:
    """A stored column's path also has the levels of its lists."""

    def holds(path: Path) -> bool:
        levels = iter(stored[1:])
        return stored[0] == path[0] and all(part in levels for part in path[1:])

    return paths is None or any(map(holds, paths))


class ParquetFiles(ArrowFiles):
    name = "ParquetDataset"

    def block_source(self) -> Node:
        return self

    def look(self) -> Survey:
        schemas, room = dict[bytes, Any](), _MOST_FOOTER_BYTES

        def read(source: DataFile, check: Check) -> _Footer:
            nonlocal room
            advance(1)
            with _opened(source, check) as file:
                opened = parquet.ParquetFile(file, pre_buffer=False)
                parsed, schema = opened.metadata, opened.schema_arrow.remove_metadata()
                schema = schemas.setdefault(schema.serialize().to_pybytes(), schema)
            groups = [parsed.row_group(at).num_rows for at in range(parsed.num_row_groups)]
            if min(groups, default=0) < 0 or sum(groups) >= 2**48:
                raise DataLossError("the footer is damaged: it states an impossible number of rows", source.name)
            room -= parsed.serialized_size
            return _Footer(schema, groups, parsed if room >= 0 else None)

        with progress("Reading footers", len(self.files), "files") as advance:
            footers = each(read, self.files, MOST_REQUESTS if any(file.remote for file in self.files) else 2)
        fields = {id(schema): [(field.name, field.type) for field in schema] for schema in schemas.values()}
        names = {id(schema): schema.names for schema in schemas.values()}
        types = self.joined_types([fields[id(footer.schema)] for footer in footers])
        form = self.form_for(types, [names[id(footer.schema)] for footer in footers])
        return Survey(form, [footer.groups for footer in footers], [footer.parsed for footer in footers])

    def lots(self, file: int, group: int, check: Check) -> Iterator[Lot]:
        source, footer = self.files[file], self.survey.details[file]
        with _opened(source, check) as opened:
            footer = parquet.read_metadata(opened) if footer is None else footer
            stored, left = footer.row_group(group), footer.row_group(group).num_rows
            buffer = _BUFFER_BYTES if stored.total_byte_size > _PIECE_BYTES else 0
            # PyArrow's default pool hands memory back so soon that each group would be page-faulted in anew.
            reader = parquet.ParquetReader(pa.system_memory_pool())
            reader.open(opened, metadata=footer, buffer_size=buffer, binary_type=pa.large_binary(), **_OPTIONS)
            wanted = [at for at, path in enumerate(reader.column_paths) if _is_wanted(path, self.choice.paths)]
            chunks = list(map(stored.column, wanted))
            if source.remote:
                starts = [
                    min(filter(None, (one.data_page_offset, one.dictionary_page_offset)), default=0) for one in chunks
                ]
                opened.fetch(
                    [(start, start + one.total_compressed_size) for start, one in zip(starts, chunks, strict=True)]
                )
            if not wanted:
                yield from (({}, min(left - done, 1 << 20)) for done in range(0, left, 1 << 20))
                return
            most = max(left * _PIECE_BYTES // max(sum(8 * one.num_values for one in chunks), 1), 1)
            if left > 1 << 14:
                # PyArrow makes room for a power of two, and copies the columns if it then has fewer values.
                most = 1 << min(most, left).bit_length() - 1
            # How large strings are, once their dictionary is undone, shows only as they are read.
            size = 1 if any("BYTE_ARRAY" in one.physical_type for one in chunks) else most
            for batch in reader.iter_batches(min(size, left), [group], wanted, False):
                yield from lots_of([batch])
                if size < most:
                    size = min(max(len(batch) * _PIECE_BYTES // max(batch.nbytes, 1), 1), 16 * size, most - 1)
                    reader.set_batch_size(size)


def parquet_files(names: Any, columns: Any, fill: Any, options: Any) -> Node:
    return ParquetFiles(*find_tables(names, options, ENDINGS), as_choice(columns, fill))
