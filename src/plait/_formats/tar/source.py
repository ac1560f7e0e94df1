"""`TarDataset`: the samples of shards, whose members are lazy bytes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import choice
from plait._core.chunk import Chunk, Failure, Items, Lacking, Origin, Places, Positions, Struct, weave
from plait._core.cursor import Cursor, InOrder
from plait._core.errors import Named, ParseError, printable, warn
from plait._core.fused.byte_column import narrowed
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherCursor, Node, Run
from plait._core.ragged import splits_of
from plait._core.specs import TensorSpec
from plait._core.structure import Layout, as_names
from plait._formats.tar.shards import KEY, MOST_FIELDS, Shard, ShardOpener
from plait._storage.data_file import DataFile, find_files, warn_of_damage
from plait._storage.opening import FileSet
from plait._storage.remote import as_options
from plait._storage.span_tables import FileSource, records_at, table_of

ENDINGS = (".tar", ".tgz")
_LOT = 256
_DECODE = operator.methodcaller("decode", "utf-8", "surrogateescape")


def _members(shards: Sequence[Shard], field: str) -> _native.Pieces:
    """Where this field of each sample starts and ends. As all else here, it stays in the shards' indexes."""
    absent = np.zeros((max(shard.index.records for shard in shards), 2), np.uint64)
    found = [shard.members[shard.fields.index(field)] if field in shard.fields else absent for shard in shards]
    return _native.Pieces(tuple(found), False)


class _Keys:
    """The samples' keys, by position."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.bases = splits_of([shard.index.records for shard in shards])
        self._text = _native.Pieces(tuple(shard.keys for shard in shards), False)
        self._splits = _native.Pieces(tuple(shard.key_splits for shard in shards), True)

    def at(self, places: Places) -> list[str]:
        return list(map(_DECODE, self._text.strings(places, self._splits.gather(places).result(), False)))

    def origin(self, field: str, path: str, position: int) -> Origin:
        places = _native.find_places(self.bases, np.array([position]))
        number, (key,) = int(places[0, 1]), self.at(places)
        return Origin(path, Named(number, f"key {key}" if field == KEY else f"member {key}.{field}"))


class _Shards:
    """Some shards, with their samples numbered through."""

    def __init__(self, files: Sequence[DataFile], columns: tuple[str, ...] | None, skip: bool) -> None:
        shards = (file_set := FileSet(ShardOpener, files, skip)).open_all()
        warn_of_damage({file.name: shard.damaged for file, shard in zip(files, shards, strict=True)}, "sample")
        if linked := [(file, shard.links) for file, shard in zip(files, shards, strict=True) if shard.links]:
            warn(
                f"{sum(count for _, count in linked):,} members, first in {printable(linked[0][0].name)}, are hard "
                "links, and are passed over. To keep them, write the shards with tar --hard-dereference."
            )
        self.table, self._required, self._keys = table_of(file_set, shards, None), columns is not None, _Keys(shards)
        self.fields = (KEY, *dict.fromkeys(field for shard in shards for field in shard.fields))
        self.columns = columns or self.fields
        if len(self.columns) > 1 + MOST_FIELDS:
            raise ValueError(
                f"The shards have more than {MOST_FIELDS} different fields. Name those to read in columns."
            )
        self._members = {field: _members(shards, field) for field in self.columns if field != KEY}
        self._namers = {field: functools.partial(self._keys.origin, field) for field in (KEY, *self.columns)}

    def _bounds(self, positions: Positions) -> dict[str, Any]:
        places = _native.find_places(self._keys.bases, positions)
        return {field: members.gather(places).result() for field, members in self._members.items()}

    def gather(self, run: Run, positions: Positions) -> Chunk:
        samples, bounds = records_at(self.table, run, positions), self._bounds(positions)
        present = np.array([found[:, 0] > 0 for found in bounds.values()]).reshape(-1, len(positions))
        if present.all():
            return self._fields(samples, positions, self.columns, bounds)
        # Samples go together if they have the same fields. One that lacks what is required is an error of its own.
        owners = np.unique(present, axis=1, return_inverse=True)[1].ravel()
        owners = np.where(present.all(axis=0), -1, np.arange(len(positions)) if self._required else owners)
        parts = []
        for rows in (np.flatnonzero(owners == owner) for owner in np.unique(owners)):
            lacking = [field for field, there in zip(self._members, present[:, rows[0]], strict=True) if not there]
            parts.append(self._without(samples.take(rows), positions[rows], lacking))
        return weave(parts, owners)

    def _without(self, samples: Chunk, positions: Positions, lacking: list[str]) -> Chunk:
        fields = tuple(field for field in self.columns if field not in lacking)
        rest = self._fields(samples, positions, fields, self._bounds(positions))
        if not lacking:
            return rest
        nothing = np.zeros(len(positions), np.uint64)
        trace = narrowed(samples, nothing, nothing, positions, self._namers[KEY])
        if not self._required:
            return Lacking(rest, trace)
        path, record = trace.origin(0) or (None, None)
        return Failure(ParseError("is missing.", path, record, lacking[0]))

    def _fields(self, samples: Chunk, positions: Positions, fields: tuple[str, ...], bounds: dict[str, Any]) -> Struct:
        def column(field: str) -> Chunk:
            if field == KEY:
                return Items(self._keys.at(_native.find_places(self._keys.bases, positions)), owned=True)
            starts, ends = np.ascontiguousarray(bounds[field].T)
            return narrowed(samples, starts, ends, positions, self._namers[field])

        return Struct(Layout(dict, fields), list(map(column, fields)), len(positions))


class TarFiles(FileSource):
    name, sequential = "TarDataset", True
    guessed_spec = False

    columns: tuple[str, ...] | None
    skip_damage: bool

    @lazy
    def shards(self) -> _Shards:
        shards = self.once("_shards", lambda: _Shards(self.files, self.columns, self.skip_damage))
        self._require_columns(list(shards.fields) if len(shards.table) else [])
        return shards

    @lazy
    def free_spec(self) -> bool:
        return self.columns is not None

    def _length(self) -> int:
        return len(self.shards.table)

    def _spec(self) -> Any:
        return {name: TensorSpec((), str if name == KEY else bytes) for name in self.columns or self.shards.columns}

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), **({"on_error": "skip"} if self.skip_damage else {})}

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return self.shards.gather(run, positions)

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        self.read_ahead(self.shards.table, run, positions, share)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        if "shards" in self.__dict__ or len(self.files) == 1:
            return GatherCursor(self, run, epoch)
        return InOrder(functools.partial(self._lots, run))

    def _lots(self, run: Run, skip: int) -> Generator[Chunk, None, None]:
        """Each shard is indexed when its turn comes, so that the first batch need not wait for them all."""
        fields: dict[str, None] = {}
        for file in self.files:
            run.check()
            count = len((shard := _Shards([file], self.columns, self.skip_damage)).table)
            for start in range(skip, count, _LOT):
                yield shard.gather(run, np.arange(start, min(start + _LOT, count)))
            skip, fields = max(skip - count, 0), fields | dict.fromkeys(shard.fields if count else ())
        self._require_columns(list(fields))

    def _require_columns(self, fields: list[str]) -> None:
        if fields and (unknown := [name for name in self.columns or () if name not in fields]):
            raise ParseError(f"is in no sample. The fields are {fields}.", self.files[0].name, None, unknown[0])


def tar_files(names: Any, columns: Any, on_error: Any, options: Any) -> Node:
    skip = choice("on_error", on_error, "raise", "skip") == "skip"
    files = find_files(names, None, as_options(options), ENDINGS)
    return TarFiles(files, None if columns is None else as_names("columns", columns), skip)
