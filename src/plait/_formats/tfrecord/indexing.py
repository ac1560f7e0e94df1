"""Random access to record files: indexing them, inflating them once, and numbering their records through."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from plait._formats.tfrecord.reading import FRAMING, Lots, Walker, compression_of, contents, read_head
from plait._formats.tfrecord.verify import Damage, Whole, copied, exhaust, refuse_foreign, salvage
from plait._storage import index_file
from plait._storage.data_file import DataFile, warn_of_damage
from plait._storage.index_file import Index, Indexed, Offsets
from plait._storage.opening import FileSet, Opener, scratch
from plait._storage.span_tables import Table, table_of

_LOT = 1 << 16


class _Opener(Opener[Indexed]):
    settings: bool

    @property
    def skip(self) -> bool:
        """Whether damage is left out."""
        return self.settings

    @property
    def index_kind(self) -> str:  # type: ignore[override]
        return "sound" if self.skip else "index"

    def identity(self) -> Any:
        # A remote file is not looked at, so its entries are apart from those for another compression_type.
        return (self.source.identity, self.source.compression) if self.file is None else self.source.identity

    def cached(self) -> Indexed | None:
        source = self.source
        if self.file and source.compression is not None:
            compression_of(source, read_head(self.file))
        if (index := index_file.load(self.index_path)) is None:
            return None
        if index.inflated or (source.remote and not source.remote.info.ranges):
            segment = self.old_copy(self.copy_segment)
            return Indexed(segment, index, self.copy_path) if segment and segment.end == index.size else None
        segment = self.own_segment()
        return Indexed(segment, index) if (segment.end if segment else source.size) == index.size else None

    def build(self, file: BinaryIO) -> Indexed:
        source = self.source
        compression = compression_of(source, read_head(file))
        if compression or (source.remote and not source.remote.info.ranges):
            segment, index = self.new_copy(lambda copy: self._fill(file, compression, copy), self.copy_segment)
            return Indexed(
                segment, index_file.store(self.index_path, index._replace(inflated=bool(compression))), self.copy_path
            )
        if not self.skip:
            index = self._walked(Walker(source, _LOT).file(file), True)
        elif source.remote:
            with scratch(source) as copy:
                index = self._fill(file, "", copy)
            self.refund()
        else:
            index = self._salvaged(file, None, True)
        return Indexed(self.own_segment(), index_file.store(self.index_path, index))

    def _watched(self, lots: Iterable[Offsets], counts: bool) -> Iterator[Offsets]:
        """The lots of offsets, which `counts` as progress unless that is measured as they are copied."""
        for lot in lots:
            self.advance(int(lot[-1]) if counts else 0)
            yield lot

    def _walked(self, lots: Lots, counts: bool) -> Index:
        ends = self._watched((offsets[1:] for _, offsets in lots), counts)
        offsets = index_file.join(itertools.chain([np.zeros(1, np.uint64)], ends))
        return Index(offsets, int(offsets[-1]))

    def _salvaged(self, plain: BinaryIO, broken: str | None, counts: bool) -> Index:
        whole, damage = Whole(self.source.name, "", plain), []

        def starts() -> Iterator[Offsets]:
            for found in salvage(self.source, whole, broken):
                if isinstance(found, Damage):
                    damage.append(found.offset)
                else:
                    yield found.offsets[:-1]
            yield np.array([whole.size], np.uint64)

        offsets = index_file.join(self._watched(starts(), counts))
        if damage:
            # A record ends where the next one starts, or where damage does.
            bounds = np.union1d(offsets, np.array(damage, np.uint64))
            offsets = np.concatenate([offsets[:-1], bounds[np.searchsorted(bounds, offsets[:-1]) + 1]])
        return Index(offsets, whole.size, len(damage))

    def _fill(self, file: BinaryIO, compression: str, copy: BinaryIO) -> Index:
        """Writes the record stream to `copy`, and indexes it."""

        def spend(size: int) -> None:
            self.advance(file.tell())
            self.spend(size)

        file.seek(0)
        head, pieces = read_head(file), copied(self.source, contents(file, compression), copy, spend)
        if not self.skip:
            return self._walked(Walker(self.source, _LOT).pieces(pieces, head), False)
        broken = exhaust(pieces)
        with open(copy.fileno(), "rb", buffering=0, closefd=False) as plain:
            return self._salvaged(plain, broken, False)


class Opened(NamedTuple):
    """All the files' records as one sequence, and each file with its index."""

    table: Table
    files: list[Indexed]
    file_set: FileSet[Indexed]


def open_table(sources: Sequence[DataFile], skip: bool, alone: bool = True) -> Opened:
    """The files are not `alone` if they are only some of a dataset's."""
    opened = (file_set := FileSet(_Opener, sources, skip)).open_all()
    indexes: list[Any] = [found.index for found in opened]
    empty = alone and not any(index.records for index in indexes)
    for source, index in zip(sources, indexes, strict=True):
        if index.damaged and not index.records:
            refuse_foreign(source, index.size, empty)
    warn_of_damage({source.name: index.damaged for source, index in zip(sources, indexes, strict=True)}, "record")
    return Opened(table_of(file_set, opened, FRAMING), opened, file_set)
