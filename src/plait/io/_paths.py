"""From what users give as file names to a list of files."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

_SHARDS = re.compile(r"(.+)@(\d{1,6})(\.[^/\\]*)?")


def as_path(name: Any) -> str:
    """One name, given as text, bytes or a path object."""
    if isinstance(name, np.ndarray) and not name.ndim:
        name = name.item()
    if not isinstance(name, str | bytes | os.PathLike):
        raise TypeError(f"A file name must be text, bytes or a path, not {type(name).__name__}.")
    path = str(os.fsdecode(name))
    return path if os.path.lexists(path) else os.path.expanduser(path)


def as_paths(names: Any) -> list[str]:
    single = (
        isinstance(names, str | bytes)
        or not isinstance(names, Iterable)
        or (isinstance(names, np.ndarray) and not names.ndim)
    )
    if isinstance(names, set | frozenset):
        return sorted(map(as_path, names))
    return [as_path(name) for name in ([names] if single else names)]


def is_data(name: str) -> bool:
    """False for what tools leave beside the data in a folder."""
    return not name.startswith(".") and name != "_SUCCESS"


def shard_names(name: str) -> list[str] | None:
    """The files that ``name@3`` or ``name@3.ext`` stands for."""
    match = _SHARDS.fullmatch(name)
    if match is None:
        return None
    stem, count, ending = match.groups("")
    return [f"{stem}-{shard:05d}-of-{int(count):05d}{ending}" for shard in range(int(count))]


def _glob(pattern: str) -> list[str]:
    # Folders that exist are taken as they are, brackets and all.
    folder = os.path.dirname(pattern)
    while folder and not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    escaped = glob.escape(folder) + pattern[len(folder) :]
    return glob.glob(escaped, recursive=True) or glob.glob(
        escaped.replace("[[]", "[").replace("[", "[[]"), recursive=True
    )


def _matches(name: str) -> list[str]:
    if os.path.isdir(name):
        found = [entry.path for entry in os.scandir(name) if is_data(entry.name) and not entry.is_dir()]
        if not found:
            raise FileNotFoundError(
                f"The folder {name!r} holds no files. Folders inside it are not searched; use a pattern such as '*/*'."
            )
        return sorted(found)
    if os.path.exists(name):
        return [name]
    if shards := shard_names(name):
        if missing := [shard for shard in shards if not os.path.exists(shard)]:
            raise FileNotFoundError(
                f"{len(missing)} of the {len(shards)} shards of {name!r} are missing, such as {missing[0]!r}."
            )
        return shards
    found = [path for path in _glob(name) if not os.path.isdir(path) and os.path.basename(path) != "_SUCCESS"]
    if not found:
        raise FileNotFoundError(f"No file matches {name!r}" + ("." if os.path.isabs(name) else f" in {os.getcwd()}."))
    return sorted(found)


def expand(names: Any) -> list[str]:
    """The files for a path, pattern, folder or shard spec, or for a list of those, which keeps its order."""
    paths = [path for name in as_paths(names) for path in _matches(name)]
    if not paths:
        raise FileNotFoundError("The list of files is empty.")
    return paths
