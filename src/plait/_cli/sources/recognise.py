"""Telling what names stand for: by content first, and by ending second."""

from __future__ import annotations

import collections
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from plait import _native
from plait._cli.sources.data import Data
from plait._cli.sources.formats import CSV, FOLDER, FORMATS, TFRECORD, TOKENS, Format
from plait._cli.sources.tfds import shards_of
from plait._core import faults
from plait._core.errors import warn
from plait._formats.folder import EXTENSIONS
from plait._formats.tfds.documents import place
from plait._formats.tfrecord.reading import contents, detect, read_head
from plait._storage.data_file import DataFile, find_files
from plait._storage.inflate import BrokenStreamError, packing_of, unpacked
from plait._storage.listing import open_directory
from plait._storage.paths import as_path, has_ending
from plait._storage.remote import Address
from plait._storage.sniff import is_delimited
from plait._storage.urls import is_http, is_url, shown

_HEAD_BYTES = 4096
# How much of a folder is looked at.
_MOST_OPENED, _MOST_FILES, _MOST_FOLDERS = 16, 2000, 200
_MOST_NAMED = 5
_MEDIA = tuple(f".{ending}" for ending in EXTENSIONS)


@dataclass
class Found:
    """What names stand for.

    Attributes:
        names: As given, but with its shards in the place of a TFDS folder.
        data: None for TFRecord files, and for whatever is not recognised, which their reader then refuses.
        tfds: The folder, if the names are one that TFDS wrote.
    """

    names: Sequence[str]
    data: Data | None = None
    tfds: str | None = None

    @functools.cached_property
    def files(self) -> Sequence[DataFile]:
        return self.data.files if self.data else find_files(self.names)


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
    for at, name in enumerate(names):
        last = os.path.basename(name)
        ending = re.findall(r"\.[a-z][a-z_]*", last.lower())[-2:]
        groups[tuple(ending) if ending else re.sub(r"\d+", "", last)].append(at)
    return sorted(groups.values(), key=len, reverse=True)[:_MOST_OPENED]


def _census(names: Sequence[str], files: Sequence[DataFile] = ()) -> collections.Counter[Format]:
    """How many files there are of each format, going by one with each ending."""
    counts = collections.Counter[Format]()
    for places in _kinds(names):
        # The first may be empty, or damaged.
        for at in places[:3]:
            with faults.suppress(OSError):
                if format := format_of(files[at] if files else find_files(names[at])[0]):
                    counts[format] += len(places)
                    break
    return counts


def _is_folder(name: str) -> bool:
    with faults.suppress(FileNotFoundError, PermissionError):
        return "*" not in name and Address(name, None).stat() is None if is_url(name) else os.path.isdir(name)
    return False


def _walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """The first folders, depth first from the root, each with the names of its files."""
    stack, files = [(root, open_directory(root, None))], 0
    for _ in range(_MOST_FOLDERS):
        if not stack or files > _MOST_FILES:
            return
        path, directory = stack.pop()
        entries = directory.entries()
        stack += [(place(path, name), inner) for name, inner in reversed(entries) if inner and name[0] != "_"]
        yield path, (own := [name for name, inner in entries if inner is None])
        files += len(own) * (path != root)


class _Sight(NamedTuple):
    """What one name is taken for, and the files that were seen under it."""

    taken: Found | Format | None
    seen: Sequence[str] = ()


def _found(format: Format, names: Sequence[str], tfds: str | None = None) -> Found:
    return Found(names, None if format is TFRECORD else Data(format, names), tfds)


def _as_tfds(folder: str, files: list[str] | None) -> Found | None:
    if (shards := shards_of(folder, files)) is None:
        return None
    return _found(next(format for format in FORMATS if format.key == shards[0]), shards[1], folder)


def _is_media(name: str) -> bool:
    return shown(name).lower().endswith(_MEDIA)


def _paths(folders: Iterable[tuple[str, list[str]]]) -> list[str]:
    return [place(folder, name) for folder, files in folders for name in files]


def _in_folder(root: str) -> _Sight:
    folders = _walk(root)
    if tfds := _as_tfds(*(first := next(folders))):
        return _Sight(tfds)
    top = _paths([first])
    counts = _census([name for name in top if not _is_media(name)])
    if TFRECORD in counts:
        return _Sight(TFRECORD, top + _paths(itertools.islice(folders, _MOST_OPENED)))
    below = list(folders)
    if versions := {folder: tfds for folder, files in below if (tfds := _as_tfds(folder, files))}:
        if len(versions) > 1:
            listed = ", ".join(map(shown, list(versions)[:_MOST_NAMED]))
            raise ValueError(f"{shown(root)} holds several TFDS datasets. Name one, such as {listed}.")
        outside = (pair for pair in below if pair[0] not in versions)
        return _Sight(next(iter(versions.values())), top + _paths(outside))
    inner = _paths(below)
    deeper = _census([name for name in inner if not _is_media(name)])
    counts.update({format: count for format, count in deeper.items() if format.deep})
    media = sum(map(_is_media, top + inner))
    best = next((format for format in FORMATS if format in counts), None)
    # Media often has a file of labels or captions beside it.
    return _Sight(FOLDER if media and (best is None or media >= counts[best]) else best, top + inner)


def _look(name: str) -> _Sight:
    if _is_folder(path := as_path(name)):
        return _in_folder(path)
    try:
        files = find_files(name)
    except (FileNotFoundError, PermissionError):
        with faults.suppress(FileNotFoundError, PermissionError):
            return _Sight(TOKENS if format_of(find_files(name + ".idx")[0]) is TOKENS else None)
        # A web server need not list its folders.
        return _Sight(_as_tfds(path, None) if is_url(path) and "*" not in path else None)
    counts = _census(names := [file.name for file in files], files)
    # A web server answers a folder's name with a page, unless it ends in a slash.
    if not counts and is_http(path) and b"<html" in _head(files[0]).lower():
        return _Sight(_as_tfds(path, None))
    return _Sight(next((format for format in FORMATS if format in counts), None), names * (len(names) > 1))


def _tell_of_the_rest(found: Found, sight_of: Callable[[str], _Sight], names: Sequence[str]) -> None:
    """Warns of the files under the names that are not read."""
    format = found.data.format if found.data else TFRECORD
    if len(names) == 1 and not sight_of(names[0]).seen:
        return
    read = {os.path.normpath(file.name) for file in found.files}

    def is_read(name: str) -> bool:
        path = os.path.normpath(shown(name))
        own = path.removesuffix(".idx") + ".bin" if format is TOKENS and path.endswith(".idx") else path
        return _is_media(name) if format is FOLDER else own in read

    rest = [shown(seen) for name in names if not is_read(name) for seen in sight_of(name).seen if not is_read(seen)]
    if rest:
        examples = [rest[places[0]] for places in _kinds(rest)[:_MOST_NAMED]]
        warn(
            f"The data is read as {'TFDS' if found.tfds else format.title}, which passes over {', '.join(examples)}"
            f"{' and more' * (len(rest) > len(examples))}. To read other files, give their names or a pattern."
        )


def recognise(names: Sequence[str]) -> Found:
    """The first name that is recognised decides for all."""
    sight_of = functools.cache(_look)
    found = next(filter(None, (sight_of(name).taken for name in names[:_MOST_OPENED])), TFRECORD)
    if isinstance(found, Found) and len(names) > 1:
        shards = [shard for name in names for shard in recognise([name]).names]
        return _found(found.data.format if found.data else TFRECORD, shards)
    if found is FOLDER and len(names) > 1:
        raise ValueError("Name one folder of media: the one that holds the folders of the classes.")
    found = found if isinstance(found, Found) else _found(found, names)
    _tell_of_the_rest(found, sight_of, names)
    return found
