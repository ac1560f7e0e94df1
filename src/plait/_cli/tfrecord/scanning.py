"""Going through whole files, past any damage, with a progress bar."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from plait import _native
from plait._core.errors import DataLossError
from plait._core.fused.byte_column import ByteColumn
from plait._core.system.progress import progress
from plait._formats.tfrecord import reading
from plait._formats.tfrecord.reading import read_head, stream
from plait._formats.tfrecord.verify import Damage, verify
from plait._storage.data_file import DataFile

Advance = Callable[[int], None]


def compression_of(source: DataFile) -> str:
    with source.open() as file:
        return reading.compression_of(source, read_head(file))


def bytes_bar(description: str, sources: Sequence[DataFile]) -> contextlib.AbstractContextManager[Advance]:
    """A bar of the records' bytes, whose total is not known if they are compressed."""
    return progress(description, None if compression_of(sources[0]) else sum(source.size for source in sources))


class Scan:
    """One file. Looping over it gives lots of its sound records, and fills in `records` and `damage`."""

    def __init__(self, source: DataFile, advance: Advance) -> None:
        self.source, self._advance = source, advance
        self.compression = compression_of(source)
        self.records = 0
        self.damage: list[Damage] = []

    def __iter__(self) -> Iterator[_native.Spans]:
        for lot in self._lots():
            self.records += len(lot)
            self._advance(lot.nbytes)
            yield lot

    def _lots(self) -> Iterator[_native.Spans]:
        if not (self.compression or self.source.remote):
            yield from self._past_damage()
            return
        # Stepping over damage takes a plain copy of such a file, which a sound one is spared.
        try:
            for lot in stream(self.source):
                ByteColumn(lot).force()
                yield lot
        except DataLossError as loss:
            try:
                yield from self._past_damage()
            except (OSError, ValueError) as error:
                loss.reason += f". What follows could not be read: {error}"
                raise loss from None

    def _past_damage(self) -> Iterator[_native.Spans]:
        """The lots that follow the records already given."""
        given = self.records
        for found in verify(self.source):
            if isinstance(found, Damage):
                self.damage.append(found)
            elif given < len(found):
                yield found.take(np.arange(given, len(found))) if given else found
                given = 0
            else:
                given -= len(found)

    def require_records(self) -> None:
        """Raises if the file has nothing but damage, as one of another format does."""
        if self.damage and not self.records:
            first = self.damage[0]
            raise DataLossError(first.reason, self.source.name)
