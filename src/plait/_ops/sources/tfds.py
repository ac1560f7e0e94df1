"""`TFDSDataset`: the parsed records of the shards that a split takes, with `decode` after them for media."""

from __future__ import annotations

import functools
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core import faults, structure
from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor, InOrder
from plait._core.episodes import Episodes, Relayed
from plait._core.errors import DataLossError, printable
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherCursor, Node, Run
from plait._core.ragged import splits_of
from plait._core.traits import Work
from plait._formats.table.columns import column_paths
from plait._formats.tfds import documents, info
from plait._formats.tfds.features import Stored, read_features
from plait._formats.tfds.media import Media
from plait._formats.tfds.slices import stretches
from plait._formats.tfds.tensors import NestedParser, field_of
from plait._ops.sources.records import RecordFiles
from plait._ops.transform.decode import Decode
from plait._ops.transform.parse import Parse, parse_with
from plait._storage.data_file import DataFile, find_files
from plait._storage.paths import as_path
from plait._storage.remote import as_options
from plait._storage.span_tables import FileSource

_LOT_BYTES, _MOST_IN_LOT = 16 << 20, 4096


class TFDSFiles(FileSource):
    """Its `parts` are the number of a file, and a start and a stop among its records."""

    name, shown = "TFDSDataset", "files split="
    sequential, free_length = True, True

    file_format: str
    lengths: tuple[int, ...]
    split: str
    parts: tuple[tuple[int, int, int], ...]
    features: dict[str, Any]

    @lazy
    def work(self) -> Work:
        return self._records.work

    def _reader(self, files: tuple[DataFile, ...]) -> Any:
        if self.file_format == "tfrecord":
            return RecordFiles(files, False)
        from plait._formats.table.array_record import ArrayRecordFiles

        return ArrayRecordFiles(files)

    @lazy
    def _records(self) -> FileSource:
        records: FileSource = self._reader(self.files)
        return records

    @lazy
    def _checked(self) -> FileSource:
        _check_counts(self._records, self.lengths)
        return self._records

    @lazy
    def _parse(self) -> Parse:
        return parse_with(self._records, NestedParser(self.features))

    @lazy
    def _bounds(self) -> Positions:
        return splits_of([stop - start for _, start, stop in self.parts])

    @lazy
    def _shifts(self) -> Positions:
        """For each part, what takes a position to that among all the files' records."""
        files, starts, _ = np.array(self.parts, np.int64).T
        shifts: Positions = splits_of(self.lengths)[files] + starts - self._bounds[:-1]
        return shifts

    def _located(self, positions: Positions) -> Positions:
        return positions + self._shifts[np.searchsorted(self._bounds, positions, "right") - 1]

    def _length(self) -> int:
        return sum(stop - start for _, start, stop in self.parts)

    def _spec(self) -> Any:
        return self._parse.parser.spec

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), "split": self.split}

    def advice(self, root: Node, account: Any) -> str:
        return f"Name only the columns that you use. {self._records.advice(root, account)}"

    def warn_of_scatter(self) -> None:
        self._records.warn_of_scatter()

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        records = self._checked.gather(run, epochs, self._located(positions))
        return self._parse.transform(run, records, epochs, positions)

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        self._checked.expect(run, epochs, self._located(positions), share)

    def episodes(self, stepped: Sequence[structure.Path], parser: Any) -> Episodes | None:
        def locate(run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
            self._checked  # noqa: B018 - the positions mean nothing unless the files are as long as is stated
            return epochs, self._located(positions)

        inner = self._parse.episodes(stepped, parser)
        return inner and Relayed(inner, locate)

    def seek(self, position: int) -> Any:
        return position

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        if "_checked" in self.__dict__ or len(self.files) == 1:
            return GatherCursor(self, run, epoch)
        return InOrder(functools.partial(self._lots, run))

    def _lots(self, run: Run, skip: int) -> Generator[Chunk, None, None]:
        """Each shard is opened and checked when its turn comes, so that the first batch need not wait for them all."""
        for (file, start, stop), first in zip(self.parts, self._bounds.tolist(), strict=False):
            if first < skip >= first + stop - start:
                continue
            run.check()
            _check_counts(shard := self._reader(self.files[file : file + 1]), [self.lengths[file]])
            step = min(_LOT_BYTES * self.lengths[file] // max(shard.total_bytes, 1) + 1, _MOST_IN_LOT)
            for at in range(start + max(skip - first, 0), stop, step):
                epochs, positions = _native.span(0, at, min(step, stop - at))
                records = shard.gather(run, epochs, positions)
                yield self._parse.transform(run, records, epochs, positions + first - start)
            run.memory.pop(shard, None)


def _check_counts(records: Any, lengths: Sequence[int]) -> None:
    try:
        for file, count, stated in zip(records.files, records.counts, lengths, strict=True):
            if count != stated:
                raise info.wrong_length(file.name, count, stated)
    except Exception as error:
        faults.of_whole_dataset(error)
        raise


def _decoders(file: str, features: dict[str, Any], decode: bool) -> dict[Any, Media]:
    """Those for the media. Raises for the first feature that cannot be read."""
    decoders = {}
    for path, leaf in structure.leaves(features):
        try:
            field_of(key := "/".join(path), leaf)
            if decode and leaf.stored in (Stored.PICTURE, Stored.SOUND):
                decoders[structure.key_of(path)] = Media(leaf)
        except ValueError as error:
            reason = str(error).removeprefix(f"Feature {key!r}: ")
            message = (
                f"{file}: the feature {key!r} cannot be read: {reason} To leave it out, name the others in columns."
            )
            raise ValueError(printable(message)) from None
    return decoders


def tfds_folder(folder: Any, split: Any, columns: Any, decode: Any, storage_options: Any) -> Node:
    if not isinstance(decode, bool | np.bool_):
        raise TypeError(
            f"decode must be True or False, not {decode!r}. For decoders of your own, call decode after it."
        )
    folder, options = as_path(folder), as_options(storage_options)
    paths, found = None if columns is None else column_paths(columns), info.read_info(folder, options)
    if found.file_format not in ("tfrecord", "array_record"):
        raise ValueError(
            f"{printable(found.name)}: the shards are {found.file_format!r} files. plait reads TFDS folders in the "
            "formats tfrecord and array_record."
        )
    file, features = read_features(folder, options, paths)
    decoders, taken = _decoders(file, features, bool(decode)), stretches(split, found.splits)
    shards = list(dict.fromkeys((stretch.file_name, stretch.length) for stretch in taken))
    files = find_files([documents.place(folder, name) for name, _ in shards], None, options)
    if len(files) != len(shards):
        raise DataLossError("one of the shards that it names is a folder", found.name)
    numbers = {shard: number for number, shard in enumerate(shards)}
    parts = tuple((numbers[name, length], start, stop) for name, length, start, stop in taken)
    node = TFDSFiles(files, found.file_format, tuple(length for _, length in shards), str(split), parts, features)
    return Decode(node, decoders) if decoders else node
