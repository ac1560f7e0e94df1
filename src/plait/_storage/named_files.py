"""Whole files, named by paths or URLs, as a lazy column of bytes."""

from __future__ import annotations

import functools
import hashlib
import io
import itertools
import os
from collections.abc import Iterable, Sequence
from typing import Any

from plait import _native
from plait._core import faults
from plait._core.chunk import Chunk, Failure, Finish, Items, Origin, Positions
from plait._core.errors import DataLossError, warn
from plait._core.fused.byte_column import ByteColumn
from plait._core.fused.columns import BYTES, Column
from plait._core.fused.program import Program
from plait._runtime.threads import Check, carry_on
from plait._storage.inflate import BrokenStreamError, inflate
from plait._storage.paths import as_path
from plait._storage.remote import Address, Options, requests
from plait._storage.urls import is_url, join, shown


def _resolve(name: Any, root: str) -> str:
    path = as_path(name) if not root else os.fsdecode(name)
    if is_url(path) or not root or (path.startswith("file://") and (path := as_path(path))):
        return path
    if not is_url(root):
        return os.path.join(root, path)
    return join(root, path.lstrip("/"))


def file_column(names: list[Any], root: str, options: Options, check: Check = carry_on) -> Chunk:
    """The bytes of each file. Raises TypeError for a name that is not text, bytes or a path.

    Args:
        root: The folder or URL that relative names start from, if any.
    """
    spans = None if is_url(root) else _native.Spans.of_files(os.path.join(root, "") if root else "", names, False)
    if spans is None:
        paths = [_resolve(name if isinstance(name, str | bytes) else as_path(name), root) for name in names]
        if any(map(is_url, paths)):
            return _Fetched(paths, options, check)
        spans = _native.Spans.of_files("", paths, True)
    assert spans is not None
    return ByteColumn(spans)


def _fetch(options: Options, check: Check, path: str) -> bytes:
    if not is_url(path):
        data: bytes = file_column([path], "", None).rows()[0]
        return data
    address = Address(path, options)
    info = address.stat_file(check)
    data = address.read(info, 0, info.size, check)
    encoding, decodes = address.encoding(info)
    if decodes and encoding == "gzip":
        try:
            return b"".join(inflate(lambda: io.BytesIO(data), "GZIP"))
        except BrokenStreamError as error:
            raise DataLossError(str(error), address.name) from None
    if encoding and not address.name.endswith(("gz", ".br", ".zst", ".Z")):
        warn(f"Files with the Content-Encoding {encoding} are given as they are stored. Undo it in map.")
    return data


class _Fetched(Column):
    """Files of which some are remote. They are fetched side by side when they are first needed."""

    spec, exact, light, standalone = BYTES, True, False, True

    def __init__(self, paths: list[str], options: Options, check: Check) -> None:
        self.paths, self.options, self.check = paths, options, check

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Positions) -> Chunk:
        return _Fetched([self.paths[row] for row in rows.tolist()], self.options, self.check)

    def merge(self, others: Sequence[_Fetched]) -> Chunk | None:
        if any(other.options is not self.options for other in others):
            return None
        return _Fetched([path for part in (self, *others) for path in part.paths], self.options, self.check)

    def _read(self) -> Chunk:
        results = requests.map(functools.partial(_fetch, self.options, self.check), self.paths, self.check)
        for result in results:
            if isinstance(result, Failure):
                raise result.error
        return Items(results, owned=True, source=self)

    def request(self, program: Program) -> Finish:
        return self._read

    def leaves(self, program: Program) -> Chunk:
        return self._read()

    def trace(self) -> Chunk:
        return self

    def origin(self, row: int, within: int = 0) -> Origin:
        return Origin(shown(self.paths[row]), None)


def versions_of(names: Iterable[Any], root: str, options: Options) -> int:
    """A number that changes when any of these files does, whatever their order."""

    def version(path: str) -> int:
        found = "None"
        with faults.suppress(FileNotFoundError, IsADirectoryError, ValueError):
            # Fingerprints hold these very words.
            if is_url(path):
                info = Address(path, options).stat_file()
                found = f"Info(size={info.size}, tag={info.tag!a}, ranges={info.ranges})"
            else:
                found = f"({(now := os.stat(path)).st_size}, {now.st_mtime_ns})"
        return int.from_bytes(hashlib.blake2b(f"({shown(path)!a}, {found})".encode(), digest_size=16).digest())

    total, paths = 0, (_resolve(name, root) for name in names)
    while lot := list(itertools.islice(paths, 4096)):
        for number in requests.map(version, lot) if any(map(is_url, lot)) else map(version, lot):
            if isinstance(number, Failure):
                raise number.error
            total += number
    return total
