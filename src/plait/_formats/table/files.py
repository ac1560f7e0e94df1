"""Finding a table's files at any depth, with the columns that hive folders give; and joining their types."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from plait._core import faults
from plait._core.errors import ParseError, printable, warn
from plait._core.lazy import lazy
from plait._formats.table.arrow import form_of, pa, unified_fields
from plait._formats.table.cells import column_type, kinds_of, typed
from plait._formats.table.columns import Choice
from plait._formats.table.forms import Form, Piece, column_name, leaf_paths
from plait._formats.table.pieces import CastError, piece_of, small_batches
from plait._formats.table.source import TableFiles
from plait._storage.data_file import DataFile, find_files
from plait._storage.paths import as_paths, of_format
from plait._storage.remote import Address, as_options
from plait._storage.urls import is_url, join, shown, split_chain

Partition = dict[str, str]
# Arrow's arrays by name, and their length.
Lot = tuple[Mapping[Any, Any], int]

_NULL = "__HIVE_DEFAULT_PARTITION__"


def _is_folder(name: str, options: Mapping[str, Any]) -> bool:
    with faults.suppress(FileNotFoundError, PermissionError):
        return "*" not in name and Address(name, options).stat() is None if is_url(name) else os.path.isdir(name)
    return False


def _parts(name: str) -> list[str]:
    """The folders of a path or URL, and then its file. In ``zip://a/b::c.zip`` they are those inside the archive."""
    own = split_chain(name)[0] if is_url(name) else name
    return (own if "://" in own else name).replace(os.sep, "/").rstrip("/").split("/")


def _partition(folders: Sequence[str]) -> Partition:
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(key): "" if value == _NULL else unquote(value) for key, equals, value in pairs if key and equals}


def find_tables(names: Any, options: Any, endings: tuple[str, ...]) -> tuple[tuple[DataFile, ...], list[Partition]]:
    """The files, each with the cells of the hive folders that it is in below the folder or pattern that was named."""
    options, found = as_options(options), list[tuple[DataFile, list[str]]]()
    for name in (paths := as_paths(names)):
        folder = _is_folder(name, options)
        under = join(name, "**") if is_url(name) else f"{name.rstrip('/')}/**"
        files, root = find_files(under if folder else name, None, options), _parts(shown(name))
        depth = len(root) if folder else next((at for at, part in enumerate(root) if {*"*?["} & {*part}), len(root))
        below = {file: _parts(file.name)[depth:] for file in files}
        if any("_delta_log" in parts for parts in below.values()):
            warn(f"{shown(name)} is a Delta table. All its files are read, even those that its log has removed.")
        # Writers keep their own notes, and what is unfinished, under names that start so.
        data = [file for file in files if not any(part[:1] == "_" and "=" not in part for part in below[file])]
        if not data:
            raise FileNotFoundError(f"{shown(name)!r} has no files but those whose names start with '_'.")
        found += [(file, below[file][:-1]) for file in of_format(data, endings)]
    if len(paths) > 1:
        # In a list of names, the folders in which they differ may be hive folders too.
        parts = [_parts(file.name)[:-1] for file, _ in found]
        shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, zip(*parts, strict=False))))
        found = [(file, max(folders, own[shared:], key=len)) for (file, folders), own in zip(found, parts, strict=True)]
    return tuple(file for file, _ in found), [_partition(folders) for _, folders in found]


class ArrowFiles(TableFiles):
    """A format that PyArrow reads. It gives `look`, by way of `form_for`, and `lots`."""

    # Whether a file that lacks a column just has nulls in it.
    sparse = False

    partitions: list[Partition]
    choice: Choice

    def lots(self, file: int, group: int, check: Any) -> Iterator[Lot]:
        raise NotImplementedError

    def recipe(self, file: int) -> Any:
        return self.choice, self.partitions[file]

    @lazy
    def _hive_types(self) -> dict[str, Any]:
        names = dict.fromkeys(name for partition in self.partitions for name in partition)
        cells = {name: pa.array([own.get(name, "") for own in self.partitions]) for name in names}
        return {name: column_type(kinds_of(values, "."), None) for name, values in cells.items()}

    def joined_types(self, schemas: Sequence[Sequence[tuple[Any, Any]]]) -> dict[Any, Any]:
        """For the wanted columns of all the files, from each one's names and types."""
        joined: dict[Any, Any] = {}
        for file, fields in zip(self.files, schemas, strict=True):
            wanted = [(name, kind) for name, kind in fields if self.choice.wants((name,))]
            if len(dict(wanted)) < len(wanted):
                # It raises, naming the column that comes twice.
                self._form_of(file, wanted, self.choice._replace(paths=None, fills={}))
            try:
                joined = joined if dict(wanted) == joined else unified_fields(joined, dict(wanted))
            except TypeError as error:
                path, before, own = error.args
                reason = f"is {own} here but {before} in the files before it, which start with {self.files[0].name}."
                raise ParseError(printable(reason), file.name, None, column_name(path)) from None
        return joined

    def form_for(self, types: Mapping[Any, Any], names: Sequence[Sequence[Any]]) -> dict[Any, Form]:
        """From `joined_types`, and the names of each file's columns."""
        every = {name: pa.null() for own in names for name in own} | {**self._hive_types, **types}
        order = dict.fromkeys([*types, *every])
        absent = [name for name in self.choice.names or () if self.choice.fill((name,)) is not None or not every]
        fields = [(name, every.get(name, pa.null())) for name in dict.fromkeys([*order, *absent])]
        form = self._form_of(self.files[0], fields, self.choice)
        for file, own, partition in zip(self.files, names, self.partitions, strict=True) if not self.sparse else ():
            for name in form.keys() - {*own, *partition} if own else ():
                if any(self.choice.fill(path) is None for path, _ in leaf_paths(form[name], (name,))):
                    holders = (other.name for other, has in zip(self.files, names, strict=True) if name in has)
                    reason = (
                        f"is not in this file, though it is in {printable(next(holders, 'a folder name'))}. "
                        f"Pass fill={{{name!r}: value}}, or leave it out of columns."
                    )
                    raise ParseError(reason, file.name, None, str(name))
        return form

    @staticmethod
    def _form_of(file: DataFile, fields: list[tuple[Any, Any]], choice: Choice) -> dict[Any, Form]:
        """`form_of`, with the file's name in its errors."""
        try:
            return form_of(fields, choice)
        except ValueError as error:
            raise ValueError(f"{printable(file.name)}: {error}") from None

    def decode(self, file: int, group: int, check: Any) -> Iterator[Piece]:
        form: Any = self.survey.form
        cells = {name: pa.array([cell]) for name, cell in self.partitions[file].items() if name in form}
        hive = {
            name: typed(cell, self._hive_types[name], self.choice.dtype((name,)), ".") for name, cell in cells.items()
        }
        first = int(self.numbering.file_bounds[file] + sum(self.survey.groups[file][:group]))
        for columns, count in self.lots(file, group, check):
            try:
                constant = {name: pa.repeat(value[0], count) for name, value in hive.items()}
                yield piece_of(form, {**constant, **columns}, count, self.choice)
            except CastError as error:
                raise ParseError(
                    error.reason, *self.numbering.origin(first + error.row), column_name(error.path)
                ) from None
            first += count


def lots_of(batches: Any, names: Sequence[Any] | None = None) -> Iterator[Lot]:
    for batch in (part for whole in batches for part in small_batches(whole)):
        yield dict(zip(names or batch.schema.names, batch.columns, strict=True)), len(batch)
