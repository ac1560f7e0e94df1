"""Telling what names stand for: by content first, and by ending second."""

from __future__ import annotations

import collections
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plait import _native
from plait._cli.sources.data import Data
from plait._cli.sources.formats import CSV, FOLDER, FORMATS, TFRECORD, TOKENS, Format
from plait._core import faults
from plait._formats.folder import EXTENSIONS
from plait._formats.tfrecord.reading import contents, detect, read_head
from plait._storage.data_file import DataFile, find_files
from plait._storage.inflate import BrokenStreamError, packing_of, unpacked
from plait._storage.listing import open_directory
from plait._storage.paths import as_path, has_ending
from plait._storage.remote import Address
from plait._storage.sniff import is_delimited
from plait._storage.urls import is_url, shown, split_query

_HEAD_BYTES = 4096
# How much of a folder is looked at.
_MOST_OPENED, _MOST_FILES, _MOST_FOLDERS = 16, 2000, 200
_TFDS_FILES = {"dataset_info.json", "features.json"}
_MEDIA = tuple(f".{ending}" for ending in EXTENSIONS)
_SHARD = re.compile(r"\.(tfrecord|array_record)-\d+-of-\d+$")


class Found(NamedTuple):
    """What names stand for.

    Attributes:
        names: As given, but with a pattern for its shards in the place of a TFDS folder.
        data: None for TFRecord files, and for whatever is not recognised, which their reader then refuses.
        tfds: The folder, if the names are one that TFDS wrote.
    """

    names: Sequence[str]
    data: Data | None = None
    tfds: str | None = None


def _head(source: DataFile) -> bytes:
    """The start of a file's contents. If it cannot be read, its reader will say why."""
    head = b""
    with faults.suppress(OSError, ValueError, BrokenStreamError), source.open() as file:
        head = read_head(file)
        if _native.valid_header(head):
            return head
        if compression := detect(head):
            return next(filter(None, contents(file, compression)), b"")[:_HEAD_BYTES]
        if packing := packing_of(head):
            return next(filter(None, unpacked(file, packing)), b"")[:_HEAD_BYTES]
        return file.read(_HEAD_BYTES)
    return head


def format_of(source: DataFile) -> Format | None:
    head = _head(source)
    by_content = (format for format in FORMATS if format.signature(head))
    by_ending = (format for format in FORMATS if has_ending(source.name, format.endings))
    # CSV has no signature, and much other text would pass for it.
    return next(itertools.chain(by_content, by_ending), CSV if is_delimited(head) else None)


def _kinds(names: Sequence[str]) -> list[list[int]]:
    """The places of the names, grouped by their endings."""
    groups = collections.defaultdict(list)
    for place, name in enumerate(names):
        last = os.path.basename(name)
        ending = re.findall(r"\.[a-z][a-z_]*", last.lower())[-2:]
        groups[tuple(ending) if ending else re.sub(r"\d+", "", last)].append(place)
    return sorted(groups.values(), key=len, reverse=True)[:_MOST_OPENED]


def _census(names: Sequence[str], files: Sequence[DataFile] = ()) -> collections.Counter[Format]:
    """How many files there are of each format, going by one with each ending."""
    counts = collections.Counter[Format]()
    for places in _kinds(names):
        # The first may be empty, or damaged.
        for place in places[:3]:
            with faults.suppress(OSError):
                if format := format_of(files[place] if files else find_files(names[place])[0]):
                    counts[format] += len(places)
                    break
    return counts


def _is_folder(name: str) -> bool:
    with faults.suppress(FileNotFoundError, PermissionError):
        return "*" not in name and Address(name, None).stat() is None if is_url(name) else os.path.isdir(name)
    return False


def _inside(folder: str, name: str) -> str:
    plain, query = split_query(folder) if is_url(folder) else (folder, "")
    return f"{plain.rstrip('/')}/{name}{query}"


def _walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """The first folders, depth first from the root, each with the names of its files."""
    stack, files = [(root, open_directory(root, None))], 0
    for _ in range(_MOST_FOLDERS):
        if not stack or files > _MOST_FILES:
            return
        path, directory = stack.pop()
        entries = directory.entries()
        stack += [(_inside(path, name), inner) for name, inner in reversed(entries) if inner and name[0] != "_"]
        yield path, (own := [name for name, inner in entries if inner is None])
        files += len(own) * (path != root)


def _as_tfds(folder: str, files: list[str]) -> Found | None:
    shard = next(filter(None, map(_SHARD.search, files)), None)
    if shard is None or not _TFDS_FILES.issubset(files):
        return None
    names = [_inside(folder, f"*.{shard[1]}-*-of-*")]
    format = next(format for format in FORMATS if format.key == shard[1])
    return Found(names, None if format is TFRECORD else Data(format, names), folder)


def _in_folder(root: str) -> Found | Format | None:
    folders = _walk(root)
    top = next(folders)[1]
    if tfds := _as_tfds(root, top):
        return tfds
    counts = _census([_inside(root, name) for name in top if not name.lower().endswith(_MEDIA)])
    if TFRECORD in counts:
        return TFRECORD
    below = list(folders)
    if versions := [tfds for folder, files in below if (tfds := _as_tfds(folder, files))]:
        if len(versions) > 1:
            listed = ", ".join(shown(found.tfds or "") for found in versions[:5])
            raise ValueError(f"{shown(root)} holds several TFDS datasets. Name one, such as {listed}.")
        return versions[0]
    inner = [(folder, name) for folder, files in below for name in files]
    deeper = _census([_inside(folder, name) for folder, name in inner if not name.lower().endswith(_MEDIA)])
    counts.update({format: count for format, count in deeper.items() if format.deep})
    media = sum(name.lower().endswith(_MEDIA) for name in [*top, *(name for _, name in inner)])
    best = next((format for format in FORMATS if format in counts), None)
    # Media often has a file of labels or captions beside it.
    return FOLDER if media and (best is None or media >= counts[best]) else best


def _one(name: str) -> Found | Format | None:
    if _is_folder(path := as_path(name)):
        return _in_folder(path)
    try:
        files = find_files(name)
    except (FileNotFoundError, PermissionError):
        with faults.suppress(FileNotFoundError, PermissionError):
            return TOKENS if format_of(find_files(name + ".idx")[0]) is TOKENS else None
        return None
    counts = _census([file.name for file in files], files)
    return next((format for format in FORMATS if format in counts), None)


def recognise(names: Sequence[str]) -> Found:
    """The first name that is recognised decides for all."""
    found = next(filter(None, map(_one, names[:_MOST_OPENED])), TFRECORD)
    if isinstance(found, Found):
        if len(names) == 1:
            return found
        each = [recognise([name]) for name in names]
        names = [name for one in each for name in one.names]
        return Found(names, found.data and Data(found.data.format, names))
    if found is FOLDER and len(names) > 1:
        raise ValueError("Name one folder of media: the one that holds the folders of the classes.")
    return Found(names, None if found is TFRECORD else Data(found, names))
