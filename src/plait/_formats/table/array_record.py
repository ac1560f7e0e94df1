"""`ArrayRecordDataset`. The library `array_record` does the reading, and checks each chunk's hash."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from plait import _native
from plait._core import faults
from plait._core.chunk import Chunk, Failure, Origin, Positions, concat, weave
from plait._core.errors import DataLossError, printable
from plait._core.fused.byte_column import ByteColumn
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherCursor, Node, Run
from plait._core.ragged import splits_of
from plait._core.system import locks
from plait._core.system.extras import require
from plait._formats.table.forms import NO_NULLS, Piece, Strings
from plait._formats.table.source import Survey, TableFiles
from plait._runtime.threads import Check
from plait._storage.data_file import DataFile, find_files
from plait._storage.opening import FileSet, Opener
from plait._storage.remote import as_options
from plait._storage.sniff import RIEGELI, looks_like

ENDINGS = (".array_record", ".arrayrecord")
# A record of a file whose chunks have up to so many is read where it is.
_MOST_IN_CHUNK = 8
_MOST_OPEN = 128


def _library() -> Any:
    return require("array_record.python.array_record_module", "Reading ArrayRecord", "array-record", "array-record")


@contextlib.contextmanager
def _reading(source: DataFile) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, IndexError) as error:
        faults.pass_on_interrupt(error)
        raise DataLossError(f"the file is damaged or cut short: {printable(str(error))[:300]}", source.name) from None


class _Local(Opener[str]):
    """Gives a path, since the library reads nothing else. A remote file is copied."""

    def cached(self) -> str | None:
        return self.old_copy(lambda _, path: path) if self.source.remote else self.source.path

    def build(self, file: BinaryIO) -> str:
        path, _ = self.new_copy(lambda copy: self.write(copy, self.pieces(file)), lambda _, path: path)
        if not path:
            raise faults.outside(
                OSError(f"{self.source.name} needs a local copy, but PLAIT_CACHE_DIR cannot be written.")
            )
        return path


class ArrayRecordFiles(TableFiles):
    name, noun = "ArrayRecordDataset", "record"

    def recipe(self, file: int) -> Any:
        return None

    def block_source(self) -> Node:
        return self

    def advice(self, root: Node, account: Any) -> str:
        return "For a whole shuffle, write the files with group_size:1."

    @lazy
    def _file_set(self) -> FileSet[str]:
        return FileSet(_Local, self.files)

    @lazy
    def _readers(self) -> tuple[Any, dict[tuple[int, int], Any]]:
        """Those that are open and not in use, by process and file."""
        return locks.new_lock(), {}

    @contextlib.contextmanager
    def _reader(self, file: int) -> Iterator[Any]:
        (lock, idle), key, source = self._readers, (os.getpid(), file), self.files[file]
        with lock:
            reader = idle.pop(key, None)
        with _reading(source):
            if reader is None:
                with open(path := self._file_set.open(source) or "", "rb") as opened:
                    if not (head := opened.read(512)).startswith(RIEGELI[: len(head)]):
                        guess = looks_like(head)
                        raise DataLossError(
                            "this is not an ArrayRecord file." + f" It looks like {guess}." * bool(guess), source.name
                        )
                reader = _library().ArrayRecordReader(os.fsencode(path), "readahead_buffer_size:0,max_parallelism:0")
                if not reader.ok():
                    reader.close()
                    raise RuntimeError("its index cannot be read")
            yield reader
        with lock:
            idle[key] = reader
            if len(idle) > _MOST_OPEN:
                del idle[next(iter(idle))]

    def look(self) -> Survey:
        self._file_set.open_all("Copying")
        counts, sizes = [], []
        for file in range(len(self.files)):
            with self._reader(file) as reader:
                stated = re.search(r"group_size:(\d+)", reader.writer_options_string() or "")
                counts.append(reader.num_records())
                sizes.append(max(int(stated[1]), 1) if stated else 1)
        direct = max(sizes) <= _MOST_IN_CHUNK
        groups = [[count] if direct else _chunks(count, size) for count, size in zip(counts, sizes, strict=True)]
        return Survey(Strings(bytes), groups, sizes)

    @property
    def counts(self) -> list[int]:
        return [int(np.sum(own)) for own in self.survey.groups]

    @lazy
    def _direct(self) -> bool:
        return bool(max(self.survey.details) <= _MOST_IN_CHUNK)

    def block_lengths(self) -> Positions:
        if max(self.survey.details) == 1:
            return np.broadcast_to(np.int64(1), self.length)
        return np.concatenate(list(map(_chunks, self.counts, self.survey.details)))

    def hold_blocks(self, run: Run, blocks: Positions) -> None:
        if not self._direct:
            super().hold_blocks(run, blocks)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Any:
        return GatherCursor(self, run, epoch) if self._direct else super().cursor(run, epoch, saved)

    def decode(self, file: int, group: int, check: Check) -> Iterator[Piece]:
        first = group * self.survey.details[file]
        with self._reader(file) as reader:
            records = reader.read(first, first + int(self.survey.groups[file][group]))
        offsets = splits_of(list(map(len, records)))
        yield Piece(len(records), [offsets, np.frombuffer(b"".join(records), np.uint8)], NO_NULLS)

    def _name(self, _: str, position: int) -> Origin:
        return self.numbering.origin(position)

    def _records(self, file: int, positions: Positions) -> Chunk:
        try:
            with self._reader(file) as reader:
                records = reader.read((positions - self.numbering.file_bounds[file]).tolist())
        except DataLossError as error:
            if len(positions) > 1:
                return concat([self._records(file, part) for part in np.array_split(positions, 2)])
            error.record = self._name("", int(positions[0])).record
            return Failure(error)
        offsets, data = splits_of(list(map(len, records))), np.frombuffer(b"".join(records), np.uint8)
        places, bounds = np.zeros((len(records), 2), np.uint32), np.column_stack([offsets[:-1], offsets[1:]])
        return ByteColumn(_native.Pieces((data,), False).spans(places, bounds, positions), self._name)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        if not self._direct:
            return super().gather(run, epochs, positions)
        files = _native.find_parts(self.numbering.file_bounds, positions)
        return weave([self._records(file, positions[files == file]) for file in np.unique(files).tolist()], files)


def _chunks(count: int, size: int) -> Positions:
    return np.diff(np.arange(0, count, size), append=count)


def array_record_files(names: Any, options: Any) -> Node:
    _library()
    return ArrayRecordFiles(find_files(names, None, as_options(options), ENDINGS))
