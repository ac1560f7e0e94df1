"""From what users give as file names to a list of files."""

from __future__ import annotations

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from plait._runtime.threads import Check, carry_on, each
from plait._storage.fsspec_stores import MOST_REQUESTS
from plait._storage.remote import Address
from plait._storage.store import Info
from plait._storage.urls import is_http, is_url, split_chain, split_query

_WILD = re.compile(r"[*?[]")
# The rest of such a name may hold a signature.
_MANGLED = re.compile(r"\s*https?:/", re.I)
_AFTER_ENDING = r"([-_.]\d+(-of-\d+)?)?(\.(gz|bz2|xz|zst|zstd))?$"
_SHARDS = re.compile(r"(.+)@(\d{1,6})(\.[^/\\]*)?")


class Remote(NamedTuple):
    """An object, as it was when it was found."""

    address: Address
    info: Info

    @property
    def name(self) -> str:
        return self.address.name


def _from_file_url(url: str) -> str:
    """`Path.as_uri` escapes spaces and accents, while fsspec and people write them, and percent signs, as they are."""
    path = url.removeprefix("file://")
    if "%" not in path or os.path.lexists(path):
        return path
    from urllib.parse import unquote_to_bytes

    decoded = os.fsdecode(unquote_to_bytes(os.fsencode(path)))
    return decoded if os.path.lexists(decoded) or _glob(decoded) else path


def as_path(name: Any) -> str:
    """One name, given as text, bytes or a path object."""
    if isinstance(name, np.ndarray) and not name.ndim:
        name = name.item()
    if not isinstance(name, str | bytes | os.PathLike):
        raise TypeError(f"A file name must be text, bytes or a path, not {type(name).__name__}.")
    path = str(os.fsdecode(name))
    if path.startswith("file://"):
        path = _from_file_url(path)
    return path if os.path.lexists(path) else os.path.expanduser(path)


def absolute(path: str) -> str:
    """As `os.path.abspath`, which by itself takes ``link/..`` for the folder that holds the link."""
    plain = os.path.abspath(path)
    return real if os.pardir in path and (real := os.path.realpath(path)) != os.path.realpath(plain) else plain


def as_paths(names: Any) -> list[str]:
    """One name or several, in their order; a set is sorted. There must be at least one."""
    single = (
        isinstance(names, str | bytes | io.IOBase)
        or not isinstance(names, Iterable)
        or (isinstance(names, np.ndarray) and not names.ndim)
    )
    if not (paths := [as_path(name) for name in ([names] if single else names)]):
        raise FileNotFoundError("The list of files is empty.")
    return sorted(paths) if isinstance(names, set | frozenset) else paths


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
    if (mangled := _MANGLED.match(name)) and not os.path.lexists(mangled[0]):
        raise FileNotFoundError(
            f"No file matches a name that begins {mangled[0]!r}. Give a URL as text, with nothing before it: a Path "
            "drops one of its slashes."
        )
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
    matches = _glob(name)
    found = [path for path in matches if not os.path.isdir(path) and os.path.basename(path) != "_SUCCESS"]
    if not found and any(map(os.path.isdir, matches)):
        raise FileNotFoundError(f"{name!r} matches only folders. For their files, use {os.path.join(name, '*')!r}.")
    if not found:
        raise FileNotFoundError(f"No file matches {name!r}" + ("." if os.path.isabs(name) else f" in {os.getcwd()}."))
    return sorted(found)


def _object(address: Address, check: Check) -> Remote:
    return Remote(address, address.stat_file(check))


def _walk(address: Address, folder: str, parts: list[str], check: Check) -> Iterator[tuple[str, Info | None]]:
    """The files under a folder that match the rest of a pattern.

    fsspec's own ``glob`` passes over a folder whose listing fails, which would silently lose its files.
    """
    try:
        listing = address.call(lambda store, _: store.ls(folder, check), check)
    except FileNotFoundError:
        return
    deep = parts[0] == "**"
    part, *rest = (parts[1:] or ["*"]) if deep else parts
    for path, kind in listing.items():
        parent, _, name = path.rstrip("/").rpartition("/")
        if parent.strip("/") != folder.strip("/") or not (is_data(name) or part.startswith(".")):
            continue
        if name == part or fnmatchcase(name, part) or fnmatchcase(name, part.replace("[", "[[]")):
            if rest and not kind:
                yield from _walk(address, path, rest, check)
            elif kind and not rest:
                yield path, kind if isinstance(kind, Info) else None
        if deep and not kind:
            yield from _walk(address, path, parts, check)


def _listed(address: Address, pattern: bool, check: Check) -> list[Remote]:
    """The objects in a folder, or that match a pattern."""
    path = address.call(lambda _, path: path, check).rstrip("/")
    parts = [*path.split("/"), *([] if pattern else ["*"])]
    wild = next((place for place, part in enumerate(parts) if pattern and _WILD.search(part)), len(parts) - 1)
    # Each match takes the place of the path in the URL, which keeps its scheme, host and credentials.
    own, inner = split_chain(address.url)
    own, inner = (own, inner) if "://" in own else (address.url, "")
    before, _, after = own.rstrip("/").rpartition(path.strip("/")) if path.strip("/") else (own, "", "")
    matches = _walk(address, "/".join(parts[:wild]), parts[wild:], check)
    found = {before + name.strip("/") + after + inner: info for name, info in matches}
    unknown = [Address(url, address.options) for url, info in found.items() if info is None]
    known = [Remote(Address(url, address.options), info) for url, info in found.items() if info is not None]
    return sorted(known + each(_object, unknown, MOST_REQUESTS, check), key=lambda remote: remote.address.url)


def _objects(address: Address, check: Check = carry_on) -> list[Remote]:
    """As `_matches`, for a URL."""
    plain, query = split_query(address.url)
    pattern = not (query and is_http(plain)) and bool(_WILD.search(plain))
    shards = shard_names(plain) if "@" in plain.rpartition("/")[2] else None
    if "*" not in plain or not pattern:
        try:
            info = address.stat(check)
        except (FileNotFoundError, PermissionError):
            # Who may not list a bucket is told that whatever is missing is denied.
            if not (pattern or shards):
                raise
        else:
            found = _listed(address, False, check) if info is None else [Remote(address, info)]
            if not found:
                raise FileNotFoundError(f"The folder {address.name!r} holds no files. Folders in it are not searched.")
            return found
    if shards:
        return each(_object, [Address(shard + query, address.options) for shard in shards], MOST_REQUESTS, check)
    if found := _listed(address, True, check):
        return found
    raise FileNotFoundError(f"No file matches {address.name!r}.")


def has_ending(name: str, endings: tuple[str, ...]) -> bool:
    """Also if a shard's number or the ending of a compressed file follows it."""
    last = split_query(name)[0].rpartition("/")[2].lower()
    return any(re.search(re.escape(ending) + _AFTER_ENDING, last) for ending in endings)


def of_format(files: list[Any], endings: tuple[str, ...]) -> list[Any]:
    """Those of the paths or files that have one of the endings, or if none has, all."""
    return [file for file in files if has_ending(getattr(file, "name", file), endings)] or files


def locate(
    names: Any, storage_options: Mapping[str, Any] | None = None, endings: tuple[str, ...] = ()
) -> list[str | Remote]:
    """The files for a path, URL, pattern, folder or shard spec, or for a list of those, which keeps its order.

    Args:
        endings: Those of the format. If some of the files for one name have one, the others are passed over.
    """
    paths = as_paths(names)
    objects = iter(each(_objects, [Address(url, storage_options) for url in paths if is_url(url)], MOST_REQUESTS))
    return [file for path in paths for file in of_format(next(objects) if is_url(path) else _matches(path), endings)]


def expand(names: Any, storage_options: Mapping[str, Any] | None = None) -> list[str]:
    """The names of the files that `locate` finds. A URL keeps its credentials, so show it by `urls.shown`."""
    return [file if isinstance(file, str) else file.address.url for file in locate(names, storage_options)]
