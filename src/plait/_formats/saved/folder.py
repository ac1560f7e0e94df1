"""The folder of a saved dataset.

A save never touches a file of an earlier one until its own description has replaced the earlier description, which
is one atomic step. So whenever a save stops, the folder holds exactly one whole dataset, or none.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from plait import _native
from plait._core import faults
from plait._core.errors import DataLossError
from plait._formats.saved.description import (
    FILE_NAME,
    MAX_BYTES,
    NAME,
    Description,
    Shard,
    dump_description,
    read_description,
)
from plait._storage import urls, whole_files
from plait._storage.atomic import PARTIAL, locked, sync_folder
from plait._storage.inflate import WINDOW_BITS
from plait._storage.paths import absolute, as_path
from plait._storage.remote import needed

_LOCK = ".plait-lock"
_ENDINGS = {"GZIP": ".gz", "ZLIB": ".zz"}


@dataclasses.dataclass(frozen=True)
class Folder:
    """An absolute path or a URL."""

    path: str
    options: Mapping[str, Any] | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def at(cls, name: Any, storage_options: Mapping[str, Any] | None = None) -> Folder:
        path = as_path(name)
        if not path:
            raise ValueError("The path of a saved dataset must not be empty.")
        return cls(path if urls.is_url(path) else absolute(path), storage_options)

    @property
    def local(self) -> bool:
        return not urls.is_url(self.path)

    def __str__(self) -> str:
        return urls.shown(self.path)

    def __repr__(self) -> str:
        return f"Folder({str(self)!r})"

    def join(self, name: str) -> str:
        if self.local:
            return os.path.join(self.path, name)
        return urls.join(self.path, name)

    def description(self) -> Description | None:
        """None if no save has finished here."""
        path = self.join(NAME)
        try:
            if (
                self.local
                and os.path.exists(path)
                and not (os.path.isfile(path) and os.path.getsize(path) <= MAX_BYTES)
            ):
                raise DataLossError("the description is damaged: it is not a file of at most 16 MiB.", path)
            data = whole_files.read_bytes(path, self.options)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return read_description(data, urls.shown(path))

    def _named(self) -> set[str]:
        """The files of the dataset that is here now."""
        try:
            description = self.description()
        except DataLossError:
            return set()
        return set() if description is None else {file.name for file in description.files}

    @contextlib.contextmanager
    def saving(self, compression: str | None, check: Callable[[], None]) -> Iterator[Save]:
        """Waits for other saves to this folder. On leaving, removes whatever its description does not name."""
        if self.local and os.path.isfile(self.path):
            raise faults.outside(
                NotADirectoryError(f"{self} is a file, but a saved dataset or a cache needs a folder.")
            )
        with needed():
            whole_files.makedirs(self.path, self.options)
        lock = locked(self.join(_LOCK), check) if self.local else contextlib.nullcontext()
        with lock as alone:
            earlier = self._named()
            if alone:
                self._remove(self._strays() - earlier)
            save = Save(self, compression)
            try:
                yield save
            finally:
                save.discard()
                # Read again, since an error may have come just before or just after the description was replaced.
                with faults.suppress(OSError, ValueError):
                    self._remove((earlier | {shard.name for shard in save.shards}) - self._named())

    def _strays(self) -> set[str]:
        """Every file that a save could have made, also one that was killed."""
        return {
            name
            for name in os.listdir(self.path)
            if FILE_NAME.fullmatch(name)
            or (name.endswith(PARTIAL) and (name.startswith(f".{NAME}.") or FILE_NAME.match(name, 1)))
        }

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            with faults.suppress(OSError):
                whole_files.remove(self.join(name), self.options)


class ShardWriter:
    """One file of a save, which counts what goes into it."""

    def __init__(self, folder: Folder, name: str, compression: str | None) -> None:
        self.name, self.records, self.size = name, 0, 0
        self._deflate = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
        self.target = whole_files.create(folder.join(name), folder.options)

    def write(self, records: list[bytes]) -> None:
        frames = b"".join(map(_native.frame, records))
        self.size += self.target.file.write(self._deflate.compress(frames) if self._deflate else frames)
        self.records += len(records)

    def finish(self) -> Shard:
        if not self.target.file.closed:
            self.size += self.target.file.write(self._deflate.flush() if self._deflate else b"")
            self.target.commit()
        return Shard(self.name, self.records, self.size)


class Save:
    """A save in progress."""

    def __init__(self, folder: Folder, compression: str | None) -> None:
        self._folder, self._compression = folder, compression
        self._token = os.urandom(6).hex()
        self.shards: list[ShardWriter] = []

    def open(self, number: int | None) -> ShardWriter:
        """A new shard, or for None the file of the order."""
        part = "order" if number is None else f"{number:05d}.tfrecord"
        name = f"{self._token}-{part}{_ENDINGS.get(self._compression or '', '')}"
        self.shards.append(ShardWriter(self._folder, name, self._compression))
        return self.shards[-1]

    def commit(self, description: Description) -> None:
        data, folder = dump_description(description), self._folder
        # After a power cut too, the description must not be there without its shards, nor vanish after the old ones.
        if folder.local:
            sync_folder(folder.path)
        with whole_files.create(folder.join(NAME), folder.options) as target:
            target.file.write(data)
        if folder.local:
            sync_folder(folder.path)

    def discard(self) -> None:
        for shard in self.shards:
            shard.target.discard()
