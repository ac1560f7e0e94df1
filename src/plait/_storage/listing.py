"""What is in a folder, on a disk or behind a URL."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from plait._core import faults
from plait._core.errors import printable
from plait._runtime.threads import carry_on
from plait._storage.paths import absolute, as_path, is_data
from plait._storage.remote import Address, as_options
from plait._storage.urls import is_url, shown


class Directory:
    """A folder that can be listed. Its `path` is absolute, or a URL."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __str__(self) -> str:
        return printable(shown(self.path))

    def _scan(self) -> list[tuple[str, Directory | None]]:
        raise NotImplementedError

    def entries(self) -> list[tuple[str, Directory | None]]:
        """The sorted names in it but for hidden ones, each with its folder, or with None for a file."""
        return sorted((entry for entry in self._scan() if _is_shown(entry[0])), key=lambda entry: entry[0])


def _is_shown(name: str) -> bool:
    # A zip file from a Mac unpacks with this folder of hidden files, which must not take a class's number.
    return is_data(name) and name != "__MACOSX"


def _identity(path: Any) -> tuple[int, int]:
    found = os.stat(path)
    return found.st_dev, found.st_ino


class _Local(Directory):
    """Links are followed, except those to a folder that they are inside, which would never end."""

    def __init__(self, path: str, inside: frozenset[tuple[int, int]]) -> None:
        super().__init__(path)
        self._inside = inside

    def _scan(self) -> list[tuple[str, Directory | None]]:
        found: list[tuple[str, Directory | None]] = []
        with os.scandir(self.path) as entries:
            for entry in entries:
                try:
                    is_folder = entry.is_dir()
                except OSError as error:
                    faults.pass_on_interrupt(error)
                    # A link that leads nowhere is an error when it is read.
                    is_folder = False
                if not is_folder:
                    found.append((entry.name, None))
                elif (identity := _identity(entry.path)) not in self._inside:
                    found.append((entry.name, _Local(entry.path, self._inside | {identity})))
        return found


class _Remote(Directory):
    def __init__(self, address: Address, folder: str) -> None:
        super().__init__(address.url)
        self._address, self._folder = address, folder

    def _scan(self) -> list[tuple[str, Directory | None]]:
        found: list[tuple[str, Directory | None]] = []
        for path, is_file in self._address.call(lambda store, _: store.ls(self._folder, carry_on)).items():
            parent, _, name = path.rstrip("/").rpartition("/")
            # A listing may hold the folder's own marker, and over HTTP links to anywhere.
            if parent.strip("/") == self._folder.strip("/"):
                found.append((name, None if is_file else _Remote(self._address, path)))
        return found


def open_directory(name: Any, storage_options: Mapping[str, Any] | None) -> Directory:
    path, options = as_path(name), as_options(storage_options)
    if is_url(path):
        address = Address(path, options)
        return _Remote(address, address.call(lambda _, inner: inner).rstrip("/"))
    if not os.path.isdir(path):
        kind, reason = (
            (NotADirectoryError, "is a file") if os.path.exists(path) else (FileNotFoundError, "is not there")
        )
        raise kind(
            f"A folder is needed, but {path!r} {reason}" + ("." if os.path.isabs(path) else f" in {os.getcwd()}.")
        )
    real, inside = Path(path).resolve(), set()
    for folder in (real, *real.parents):
        with faults.suppress(OSError):
            inside.add(_identity(folder))
    return _Local(absolute(path), frozenset(inside))
