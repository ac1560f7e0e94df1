"""`TokenDataset`: windows or documents of token ids."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import faults
from plait._core.arguments import integer
from plait._core.chunk import Array, Chunk, Finish, Origin, Positions, VarLen
from plait._core.errors import DataLossError, Named, ParseError, printable, warn
from plait._core.fused.byte_column import ByteColumn, narrowed
from plait._core.fused.columns import Applied, Slot, leaves, load
from plait._core.fused.program import Program
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherEach, Node, Run
from plait._core.ragged import splits_of, unchecked
from plait._core.specs import TensorSpec, VarLenSpec, as_dtype
from plait._core.structure import Path
from plait._formats.tokens.files import EosOpener, Ids, IdxOpener, head_of, ids_in, require_integers
from plait._runtime.threads import Check, carry_on, each
from plait._storage.data_file import DataFile, find_files
from plait._storage.fsspec_stores import MOST_REQUESTS
from plait._storage.index_file import Indexed, Offsets, Ranges
from plait._storage.inflate import encoded_as
from plait._storage.opening import FileSet, Opener
from plait._storage.paths import as_paths
from plait._storage.remote import as_options
from plait._storage.span_tables import FileSource, Table, records_at, records_together, table_of
from plait._storage.urls import split_query

ENDINGS = (".bin", ".npy", ".idx")
# Windows of a remote file are fetched in pages of about this size, so that no index need list each of them.
_PAGE_BYTES = 1 << 16


class _Tokens(Applied):
    """Its settings are the spec of a row, and its source their bytes."""

    settings: TensorSpec

    def leaves(self, program: Program) -> Any:
        return self.force()

    def _widen(self, program: Program, widths: Any, splits: Positions | None, ids: Any, made: Chunk) -> Finish:
        stored = load(program, leaves(program, self.sources[0]))
        number, job = (
            Slot(program, _native.widen(widths, splits, ids), [stored], blame=self._blame).number(),
            program.job,
        )

        def finish() -> Chunk:
            job.finish(number)
            return made

        return finish

    def _blame(self, error: ParseError) -> ParseError:
        trace = self.trace()
        error.path, error.record = (trace and trace.origin(error.record or 0)) or (None, None)
        return error


class _Windows(_Tokens):
    """Its draws are each one's `Ids.width`."""

    @property
    def nbytes(self) -> int:
        return len(self) * math.prod(cast(Any, self.settings.shape)) * int(self.settings.dtype.itemsize)

    def request(self, program: Program) -> Finish:
        ids = _native.empty((len(self), *cast(Any, self.settings.shape)), self.settings.dtype)
        return self._widen(program, self.draws, None, ids, Array(ids))


class _Documents(_Tokens):
    """Its draws are each one's `Ids.width` and length."""

    @property
    def nbytes(self) -> int:
        return int(self.draws[:, 1].sum()) * int(self.settings.dtype.itemsize)

    def request(self, program: Program) -> Finish:
        splits = splits_of(self.draws[:, 1])
        ids = _native.empty((int(splits[-1]),), self.settings.dtype)
        return self._widen(program, self.draws[:, 0].astype(np.int8), splits, ids, VarLen(unchecked(ids, splits)))


def _origin(path: str, number: int) -> Origin:
    return Origin(path, Named(number, f"row {number}"))


class _Data(Opener[Indexed]):
    """It builds nothing, unless the file is on a server that gives no ranges."""

    context: dict[DataFile, Ranges]

    def cached(self) -> Indexed | None:
        ranges, remote = self.context[self.source], self.source.remote
        if remote is None or remote.info.ranges:
            return Indexed(self.own_segment(), ranges)
        segment = self.old_copy(self.copy_segment)
        return Indexed(segment, ranges, self.copy_path) if segment and segment.end == ranges.size else None

    def build(self, file: BinaryIO) -> Indexed:
        segment, _ = self.new_copy(lambda copy: self.write(copy, self.pieces(file)), self.copy_segment)
        return Indexed(segment, self.context[self.source], self.copy_path)


@dataclasses.dataclass
class _Corpus:
    """The files, open. A record of the table is a document, a window, or a page of windows if some file is remote.

    Attributes:
        bases: The number of rows before each file, and of them all.
        widths: Each file's `Ids.width`.
        pages: If there are pages, for each file its first, the windows of one, and their start and step in bytes.
        left_out: The ids that are in no window.
    """

    table: Table
    bases: Positions
    widths: NDArray[np.int8]
    pages: Positions | None
    left_out: int
    bounds: _native.Pieces | None  # of each file's documents

    @lazy
    def width(self) -> int | None:
        """That of all the files, if they have one."""
        return int(self.widths[0]) if (self.widths == self.widths[0]).all() else None

    def widths_at(self, positions: Positions) -> NDArray[np.int8]:
        if self.width is None:
            return self.widths.take(_native.find_parts(self.bases, positions))
        return np.full(len(positions), self.width, np.int8)


class TokenFiles(FileSource):
    name, shown = "TokenDataset", "files window"
    guessed_spec = False

    indexes: tuple[DataFile | None, ...]  # each file's .idx
    window: int | None
    dtype: np.dtype[Any] | None
    overlap: int
    eos: int | None

    def _ids_and_documents(self) -> tuple[list[Ids], list[Offsets | None]]:
        wanted = self.window is None and self.eos is None
        listed = iter(FileSet(IdxOpener, [file for file in self.indexes if file], wanted).open_all())
        remote = any(file.remote for file in self.files)
        heads = each(head_of, self.files, MOST_REQUESTS) if remote else (head_of(file, carry_on) for file in self.files)
        found, documents = [], list[Offsets | None]()
        for file, index, head in zip(self.files, self.indexes, heads, strict=True):
            if encoded_as(file, head):
                raise ValueError(
                    f"{printable(file.name)} is stored compressed, with a Content-Encoding, so its ids cannot be read "
                    "by position. Upload it as it is, or download it first."
                )
            (dtype, size), bounds = next(listed) if index else ((None, file.size), [])
            if index and size != file.size:
                reason = f"it covers {size:,} bytes of data, but {printable(file.name)} has {file.size:,}"
                raise DataLossError(reason, index.name)
            found.append(ids_in(file.name, head, size, self.dtype, dtype and np.dtype(dtype)))
            if wanted and not bounds:
                raise ValueError(
                    f"{printable(file.name)} has no .idx file to list its documents. Pass a length, or eos."
                )
            documents.append(bounds[0] if bounds else None)
        if self.eos is None:
            return found, documents
        for file, ids in zip(self.files, found, strict=True):
            if not np.iinfo(ids.dtype).min <= self.eos <= np.iinfo(ids.dtype).max:
                raise ValueError(
                    f"eos is {self.eos}, but {printable(file.name)} holds {ids.dtype}, which has no such id."
                )
        file_set = FileSet(EosOpener, self.files, self.eos, dict(zip(self.files, found, strict=True)))
        documents = [stored.arrays[0] for stored in file_set.open_all()]
        if all(len(bounds) <= 2 for bounds in documents if bounds is not None) and self.total_bytes > 1 << 20:
            warn(f"eos={self.eos} parts no file, so each is one document. Check that it is the tokeniser's.")
        return found, documents

    def _open(self) -> _Corpus:
        ranges, counts, per_page, left_out = {}, [], [], 0
        found, documents = self._ids_and_documents()
        for file, (dtype, start, end), bounds in zip(self.files, found, documents, strict=True):
            if bounds is not None:
                ranges[file], count, rows = Ranges(bounds[:-1], bounds[1:], end), len(bounds) - 1, 1
            else:
                ids, step = (end - start) // dtype.itemsize, (self.window or 0) - self.overlap
                count = max((ids - self.overlap) // step, 0)
                left_out += ids - (count and count * step + self.overlap)
                rows = max(_PAGE_BYTES // (step * dtype.itemsize) if file.remote else count, 1)
                firsts = np.arange(0, count, rows, dtype=np.uint64)
                stops = np.minimum(firsts + rows, count) * step + self.overlap
                ranges[file] = Ranges(start + firsts * step * dtype.itemsize, start + stops * dtype.itemsize, end)
            counts.append(count)
            per_page.append(rows)
        file_set, bases = FileSet(_Data, self.files, None, ranges), splits_of(counts)
        opened, widths = file_set.open_all(), np.array([ids.width for ids in found], np.int8)
        table = table_of(file_set, opened, None)
        if self.window is None:
            return _Corpus(table, bases, widths, None, left_out, _native.Pieces(tuple(documents), True))
        starts, steps = [ids.start for ids in found], [(self.window - self.overlap) * abs(ids.width) for ids in found]
        if not isinstance(table, _native.SpanTable):
            pages = splits_of([ranges[file].records for file in self.files])[:-1]
            return _Corpus(table, bases, widths, np.column_stack([pages, per_page, starts, steps]), left_out, None)
        table = _native.SpanTable()
        for own, start, step, width, count in zip(opened, starts, steps, widths.tolist(), counts, strict=True):
            table.add_windows(cast(Any, own.segment), start, step, self.window * abs(width), count)
        return _Corpus(table, bases, widths, None, left_out, None)

    @lazy
    def corpus(self) -> _Corpus:
        return self.once("corpus", self._open)

    def _length(self) -> int:
        return int(self.corpus.bases[-1])

    def _spec(self) -> Any:
        dtype = np.int64 if np.abs(self.corpus.widths).max() == 8 else np.int32
        return VarLenSpec((None,), dtype) if self.window is None else TensorSpec((self.window,), dtype)

    def parameters(self) -> dict[str, Any]:
        return {"data length": self.length, "length": self.window, "overlap": self.overlap, "eos": self.eos}

    def notes(self) -> list[str]:
        count = self.corpus.left_out if "corpus" in self.__dict__ else 0
        return [f"{count:,} tokens at the ends of files are left out, as too few for a window."] * bool(count)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        corpus = self.corpus
        if corpus.bounds is not None:
            documents = self._documents(corpus.bounds, positions)
            return _Documents(self.spec, documents, records_at(corpus.table, run, positions))
        widths = corpus.widths_at(positions)
        if corpus.pages is None:
            return _Windows(self.spec, widths, ByteColumn(cast(Any, corpus.table).spans(positions), _origin))
        pages, numbers, starts = self._in_pages(corpus.pages, positions)
        ends = starts + np.abs(widths).astype(np.uint64) * cast(int, self.window)
        return _Windows(
            self.spec, widths, narrowed(records_at(corpus.table, run, pages), starts, ends, numbers, _origin)
        )

    def likeness(self) -> Any:
        return self.window and self.corpus.pages is None and self.corpus.width and (TokenFiles, self.spec)

    def together(self, run: Run, nodes: Sequence[Any]) -> GatherEach:
        stored = records_together([node.corpus.table for node in nodes], _origin)
        widths = np.array([node.corpus.width for node in nodes], np.int8)
        return lambda run, owners, *places: _Windows(self.spec, widths.take(owners), stored(run, owners, *places))

    def _documents(self, bounds: _native.Pieces, positions: Positions) -> Positions:
        """Each one's width and length."""
        places = _native.find_places(self.corpus.bases, positions)
        widths, sizes = self.corpus.widths[places[:, 0]], np.diff(bounds.gather(places).result().view(np.int64))[:, 0]
        return np.column_stack([widths, sizes // np.abs(widths)])

    def leaf_lengths(self, run: Run, path: Path, epochs: Epochs, positions: Positions) -> Positions | None:
        bounds = self.corpus.bounds
        return np.full(len(positions), self.window) if bounds is None else self._documents(bounds, positions)[:, 1]

    def _in_pages(self, pages: Positions, positions: Positions) -> tuple[Positions, Positions, Any]:
        """Each window's page, its number in its file, and its offset there."""
        files = _native.find_parts(self.corpus.bases, positions)
        numbers, (firsts, per_page, starts, steps) = positions - self.corpus.bases[files], pages[files].T
        return firsts + numbers // per_page, numbers, (starts + numbers * steps).astype(np.uint64)

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        table, pages = self.corpus.table, self.corpus.pages
        self.read_ahead(table, run, positions if pages is None else self._in_pages(pages, positions)[0], share)


def _renamed(name: str, ending: str) -> str:
    """A file's name or a prefix, with this ending in the place of Megatron's."""
    plain, query = split_query(name)
    return (plain[:-4] if plain.endswith((".bin", ".idx")) else plain) + ending + query


def _sibling(file: DataFile, ending: str, options: Mapping[str, Any]) -> DataFile | None:
    name = _renamed(file.remote.address.url if file.remote else file.name, ending)
    # Who may not list a bucket is told that whatever is missing is denied.
    with faults.suppress(FileNotFoundError, *[PermissionError] * bool(file.remote)):
        return find_files(name, None, options)[0] if file.remote or os.path.isfile(name) else None
    return None


def _pairs(name: str, options: Mapping[str, Any]) -> list[tuple[DataFile, DataFile | None]]:
    """The files of ids for one name, each with its ``.idx``."""
    try:
        found = find_files(name, None, options, ENDINGS)
    except (FileNotFoundError, PermissionError) as error:
        try:
            found = find_files(name + ".idx", None, options)
        except (FileNotFoundError, PermissionError):
            raise error from None
    known = {file.name: file for file in found}

    def pair(file: DataFile, _: Check) -> tuple[DataFile, DataFile | None]:
        if not file.name.endswith(".idx"):
            index = file.name.endswith(".bin") and (
                known.get(_renamed(file.name, ".idx")) or _sibling(file, ".idx", options)
            )
            return file, index or None
        if (data := _sibling(file, ".bin", options)) is None:
            raise FileNotFoundError(f"{printable(file.name)} has no .bin file beside it.")
        return data, file

    own = [file for file in found if not (file.name.endswith(".idx") and _renamed(file.name, ".bin") in known)]
    return each(pair, own, MOST_REQUESTS) if own[0].remote else [pair(file, carry_on) for file in own]


def token_files(names: Any, length: Any, dtype: Any, overlap: Any, eos: Any, options: Any) -> Node:
    length = None if length is None else integer("length", length, 1, 2**31)
    if length is None and overlap:
        raise ValueError("overlap is shared by neighbouring windows, so it needs a length.")
    overlap, eos = integer("overlap", overlap, 0, (length or 1) - 1), None if eos is None else integer("eos", eos)
    if length is not None and eos is not None:
        raise ValueError("Pass length for windows, or eos for documents, but not both.")
    if dtype is not None:
        require_integers(dtype := as_dtype(dtype), "dtype")
    # A list that a pattern made names both files of a pair.
    given = set(paths := as_paths(names))
    paths = [path for path in paths if not (path.endswith(".idx") and _renamed(path, ".bin") in given)]
    files, indexes = zip(*(pair for path in paths for pair in _pairs(path, as_options(options))), strict=True)
    return TokenFiles(files, indexes, length, dtype, overlap, eos)
