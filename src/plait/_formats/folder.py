"""A folder of files, with a sub-folder for each class."""

from __future__ import annotations

import array
import dataclasses
import operator
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core.bases import Source
from plait._core.chunk import Array, Chunk, Items, Positions, Struct
from plait._core.errors import printable, warn
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.specs import TensorSpec
from plait._core.structure import Layout, as_keys, as_names
from plait._core.system.progress import progress
from plait._core.traits import Fusion, Work
from plait._storage.listing import Directory, open_directory
from plait._storage.named_files import file_column, versions_of
from plait._storage.urls import is_url, shown

MEDIA_ENDINGS = {
    "image": "jpg jpeg jpe jfif png gif bmp ppm pgm pbm pnm webp tif tiff jp2 j2k avif",
    "audio": "wav flac mp3 ogg oga opus m4a aac aif aiff aifc au caf sph w64 wv wma",
    "video": "mp4 m4v mov mkv webm avi mpg mpeg ts mts flv ivf ogv wmv 3gp",
}
EXTENSIONS = " ".join(MEDIA_ENDINGS.values()).split()

_SPECS = {"data": TensorSpec((), bytes), "label": TensorSpec((), np.int64), "path": TensorSpec((), str)}
_NO_CLASS = -1
# As `os.fsdecode`, with no Python for each name.
_DECODE = operator.methodcaller("decode", sys.getfilesystemencoding(), sys.getfilesystemencodeerrors())


class Listing(NamedTuple):
    """Relative paths in order, in about as many bytes as their last parts have.

    They come in *runs* of neighbours that share a folder.
    """

    names: bytes  # the last parts, end to end
    splits: Positions  # of the names
    run_ends: Positions
    folders: tuple[bytes, ...]  # of each run: nothing, or a path with a slash at its end
    labels: NDArray[np.int64]  # of each run

    def runs(self, positions: Positions) -> Positions:
        return np.searchsorted(self.run_ends, positions, "right")

    def paths(self, positions: Positions) -> list[bytes]:
        folders = map(self.folders.__getitem__, self.runs(positions).tolist())
        spans = map(slice, self.splits[positions].tolist(), self.splits[positions + 1].tolist())
        return list(map(bytes.__add__, folders, map(self.names.__getitem__, spans)))


class FolderFiles(Source):
    name, shown = "FolderDataset", "title"
    fusion = Fusion.STARTS

    root: str
    options: Mapping[str, Any] | None = dataclasses.field(compare=False)
    columns: tuple[str, ...]
    listing: Listing

    @property
    def title(self) -> str:
        return os.path.basename(shown(self.root).rstrip("/"))

    @lazy
    def work(self) -> Work:
        return Work.WAITS if is_url(self.root) else Work.PLANS

    def _length(self) -> int:
        return len(self.listing.splits) - 1

    def _spec(self) -> Any:
        return {column: _SPECS[column] for column in self.columns}

    @lazy
    def _digest(self) -> str:
        names = zlib.crc32(self.listing.names, zlib.crc32(b"\0".join(self.listing.folders)))
        return f"{zlib.crc32(self.listing.run_ends.astype('<i8').data, names):08x}"

    def parameters(self) -> dict[str, Any]:
        labels = zlib.crc32(self.listing.labels.astype("<i8").data)
        return {"data length": self.length, "checksum of paths": self._digest, "checksum of labels": f"{labels:08x}"}

    def data_version(self) -> Any:
        if "data" not in self.columns:
            return None
        lots = (np.arange(start, min(start + 4096, self.length)) for start in range(0, self.length, 4096))
        return versions_of((path for lot in lots for path in self.listing.paths(lot)), self.root, self.options)

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        paths = self.listing.paths(positions)

        def column(name: str) -> Chunk:
            if name == "label":
                return Array(self.listing.labels[self.listing.runs(positions)])
            if name == "path":
                return Items(list(map(_DECODE, paths)), owned=True)
            return file_column(paths, self.root, self.options, run.check)

        return Struct(Layout(dict, self.columns), list(map(column, self.columns)), len(positions))


def _runs(directory: Directory, prefix: str, endings: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """Each run of files under a folder, in the order of their paths' parts, with its relative folder."""
    stack: list[tuple[str, list[tuple[str, Directory | None]]]] = [(prefix, directory.entries()[::-1])]
    while stack:
        (prefix, left), names, inner = stack[-1], [], None
        while left and inner is None:
            name, inner = left.pop()
            if inner is None and name.lower().endswith(endings):
                names.append(name)
        if names:
            yield prefix, names
        if inner is None:
            stack.pop()
        else:
            stack.append((f"{prefix}{name}/", inner.entries()[::-1]))


def _list(root: Directory, endings: tuple[str, ...], labels: Mapping[str, int] | None) -> Listing:
    """With `labels`, only the files of those classes."""
    names, lengths, strays = bytearray(), array.array("q", [0]), list[str]()
    runs: list[tuple[int, bytes, int]] = []
    with progress("Listing", None, "files") as advance:
        for folder, found in _runs(root, "", endings):
            advance(len(found))
            if labels is not None and not folder:
                strays += found
                continue
            encoded = list(map(os.fsencode, found))
            names += b"".join(encoded)
            lengths.extend(map(len, encoded))
            label = _NO_CLASS if labels is None else labels[folder.partition("/")[0]]
            runs.append((len(lengths) - 1, os.fsencode(folder), label))
    if not runs:
        where = "its sub-folders hold" if strays else "it holds"
        raise FileNotFoundError(
            f"The folder {root} has no data: {where} no file that ends in {', '.join(endings[:6])}"
            f"{' or the like' * (len(endings) > 6)}. Pass extensions=[...] for other endings"
            + (', or leave "label" out of columns for the files beside them.' if strays else ".")
        )
    if strays:
        warn(
            f"{len(strays)} of the files in {root}, such as {strays[0]!r}, are in no sub-folder, so they have no class "
            'and are passed over. Move them, or leave "label" out of columns.'
        )
    ends, folders, numbers = zip(*runs, strict=True)
    splits = np.cumsum(np.frombuffer(lengths, np.int64))
    return Listing(bytes(names), splits, np.array(ends, np.int64), folders, np.array(numbers, np.int64))


def _labels(root: Directory, present: list[str], classes: Iterable[str] | None) -> dict[str, int]:
    if isinstance(classes, str | set | frozenset | Mapping):
        raise TypeError(f"classes must be a list of names in order, such as list_classes gives, not {classes!r}.")
    labels = {name: label for label, name in enumerate(present if classes is None else as_names("classes", classes))}
    if strangers := [name for name in present if name not in labels]:
        raise ValueError(
            f"The folder {root} has {len(strangers)} sub-folders that are not among classes, such as "
            f"'{printable(strangers[0])}'. Add them to classes, or move them."
        )
    return labels


def _classes(root: Directory) -> list[str]:
    return [name for name, inner in root.entries() if inner is not None]


def list_classes(root: Any, *, storage_options: Mapping[str, Any] | None = None) -> list[str]:
    """The sorted names of a folder's sub-folders. `FolderDataset` labels each file with its class's place among them.

    >>> for name in ("dog", "cat", ".hidden"):
    ...     (folder / name).mkdir()
    >>> list_classes(folder)
    ['cat', 'dog']
    """
    return _classes(open_directory(root, storage_options))


def folder_files(root: Any, columns: Any, classes: Any, extensions: Any, options: Any) -> Node:
    wanted = EXTENSIONS if extensions is None else as_names("extensions", list(as_keys(extensions)))
    endings = tuple("." + ending.lower().removeprefix(".") for ending in wanted)
    columns = None if columns is None else as_names("columns", columns)
    if unknown := [column for column in columns or () if column not in _SPECS]:
        raise ValueError(f"A folder's columns are {list(_SPECS)}, so it has no {unknown[0]!r}.")
    directory = open_directory(root, options)
    present = _classes(directory)
    labels = _labels(directory, present, classes)
    if not present and (classes is not None or "label" in (columns or ())):
        raise ValueError(f"The folder {directory} has no sub-folders, so its files have no classes and no label.")
    columns = columns or tuple(column for column in _SPECS if present or column != "label")
    listing = _list(directory, endings, labels if "label" in columns else None)
    return FolderFiles(directory.path, options, columns, listing)
