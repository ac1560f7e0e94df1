"""The shards of a TFDS folder, and whether they are those that ``dataset_info.json`` lists."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from plait._core import faults
from plait._core.errors import DataLossError
from plait._dataset import Dataset, node_of
from plait._formats.tfds import features, info
from plait._formats.tfds.documents import place
from plait._storage.data_file import DataFile
from plait._storage.urls import shown

_SHARD = re.compile(r"\.(tfrecord|array_record)-\d+-of-\d+$")


def _lengths(found: info.Info) -> dict[str, int]:
    return {split.file_name(at): length for split in found.splits.values() for at, length in enumerate(split.lengths)}


def shards_of(folder: str, files: Sequence[str] | None) -> tuple[str, list[str]] | None:
    """If TFDS wrote the folder: the format of its shards, and names for them. `files` is None if it has no listing."""
    if files is not None and not {info.NAME, features.NAME}.issubset(files):
        return None
    kinds, stated = [match[1] for match in map(_SHARD.search, files or ()) if match], None
    with faults.suppress(DataLossError, FileNotFoundError, PermissionError):
        stated = info.read_info(folder, None)
    if kinds:
        kind = stated.file_format if stated and stated.file_format in kinds else kinds[0]
        return kind, [place(folder, f"*.{kind}-*-of-*")]
    if stated and stated.file_format in ("tfrecord", "array_record") and (names := _lengths(stated)):
        return stated.file_format, [place(folder, name) for name in names]
    return None


class Shards:
    """What a folder says of its shards."""

    def __init__(self, folder: str) -> None:
        self._folder, self._lengths = folder, _lengths(info.read_info(folder, None))
        # Features that plait cannot give are no damage.
        with faults.suppress(ValueError):
            features.read_features(folder, None, None)

    def _name(self, file: DataFile) -> str | None:
        parts = file.name.replace(os.sep, "/").split("/")
        return next((name for at in range(len(parts)) if (name := "/".join(parts[at:])) in self._lengths), None)

    def missing(self, files: Sequence[DataFile]) -> Iterator[DataLossError]:
        for name in sorted(self._lengths.keys() - set(map(self._name, files))):
            yield DataLossError(f"the file is missing, but {info.NAME} lists it", shown(place(self._folder, name)))

    def disagreement(self, file: DataFile, count: int) -> DataLossError | None:
        stated = self._lengths.get(self._name(file) or "", count)
        return None if count == stated else info.wrong_length(file.name, count, stated)

    def require(self, files: Sequence[DataFile], counts: Sequence[int]) -> None:
        """Raises for the first fault. The counts may be those of only the first files."""
        for error in filter(None, [*self.missing(files), *map(self.disagreement, files, counts)]):
            raise error


def counts_of(records: Dataset[Any]) -> Sequence[int]:
    """The number of records in each file of a `TFRecordDataset` or an `ArrayRecordDataset`."""
    return node_of(records, "records").counts  # type: ignore[attr-defined, no-any-return]
