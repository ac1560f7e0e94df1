"""Going through files for ``plait inspect``: what they hold, with a few samples of each feature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._cli.tfrecord.raw import guess_array
from plait._cli.tfrecord.records import Example, decode
from plait._cli.tfrecord.scanning import Advance, Scan, bytes_bar
from plait._core.fused.byte_column import ByteColumn
from plait._formats.example.survey import Survey
from plait._inspect.content import BINARY, TEXT, Content, content_of
from plait._storage.cache_folder import size_text
from plait._storage.data_file import DataFile

# Bytes are looked into in the first records, and in one of every later lot up to this many.
_FIRST_SAMPLED, _MOST_SAMPLED = 24, 200
_MOST_VALUES = 8


@dataclass
class Samples:
    """What was seen of one key in the sampled records."""

    first: NDArray[Any] | None = None  # its first values, preferring some to none
    contents: set[Content] = field(default_factory=set)
    sizes: set[int] = field(default_factory=set)
    arrays: set[tuple[str, tuple[int, ...]] | None] = field(default_factory=set)  # guessed from raw bytes

    def add(self, example: Example, key: str, values: NDArray[Any]) -> None:
        if not self.has_values:
            self.first = values
        for value in values[: _MOST_VALUES * values.dtype.hasobject]:
            if value:
                self.contents.add(content := content_of(value))
                self.sizes.add(len(value))
                if content is BINARY:
                    array = guess_array(example.features, key, value)
                    self.arrays.add(None if array is None else (array.dtype.name, array.shape))

    @property
    def has_values(self) -> bool:
        return self.first is not None and len(self.first) > 0

    @property
    def kinds(self) -> list[str]:
        # Some binary values are valid text by chance.
        return sorted({content.kind for content in self.contents - ({TEXT} if BINARY in self.contents else set())})

    @property
    def array(self) -> tuple[str, tuple[int, ...]] | None:
        """The dtype and shape that the raw bytes seem to have, if the samples agree."""
        return next(iter(self.arrays)) if len(self.arrays) == 1 and self.kinds == [BINARY.kind] else None

    @property
    def holds(self) -> str:
        if len(self.contents) == 1 and self.kinds != [BINARY.kind]:
            return str(next(iter(self.contents)))
        if self.kinds != [BINARY.kind]:
            return ", ".join(self.kinds)
        if self.array:
            return f"raw {self.array[0]}{list(self.array[1])}?"
        return "binary, " + " to ".join(dict.fromkeys(size_text(size) for size in (min(self.sizes), max(self.sizes))))


class Census:
    """Reads the files, up to `limit` records."""

    def __init__(self, sources: Sequence[DataFile], limit: int | None) -> None:
        self.sources = sources
        self.scans: list[Scan] = []
        self.features: dict[str, Samples] = {}
        self.lists: dict[str, Samples] = {}
        self.first: bytes | None = None
        self.complete = True
        self._sampled = 0
        self._surveyor = _native.Surveyor()
        with bytes_bar("Inspecting", sources) as advance:
            self._read(advance, limit)
        self.survey = Survey.of(self._surveyor.report())

    def _read(self, advance: Advance, limit: int | None) -> None:
        for source in self.sources:
            self.scans.append(scan := Scan(source, advance))
            for lot in scan:
                if limit is not None and len(lot) > limit:
                    if limit:
                        self._add(lot.take(np.arange(limit)))
                    scan.records -= len(lot) - limit
                    self.complete = False
                    return
                limit = None if limit is None else limit - len(lot)
                self._add(lot)

    def _add(self, lot: _native.Spans) -> None:
        self._surveyor.add(lot)
        wanted = max(_FIRST_SAMPLED - self._sampled, self._sampled < _MOST_SAMPLED)
        for row in range(min(wanted, len(lot))):
            self._sample(lot, row)
        self._sample_rare_keys(lot)

    def _sample(self, lot: _native.Spans, row: int) -> None:
        record = ByteColumn(lot).slice(row, row + 1).rows()[0]
        self._sampled += 1
        self.first = record if self.first is None else self.first
        if example := decode(record):
            for key, values in example.features.items():
                if values is not None:
                    self.features.setdefault(key, Samples()).add(example, key, values)
            for key, steps in example.lists.items():
                for values in [step for step in steps if len(step)][:_MOST_VALUES]:
                    self.lists.setdefault(key, Samples()).add(example, key, values)

    def _sample_rare_keys(self, lot: _native.Spans) -> None:
        """Finds, by halving, a record for each key that has values in the lot but no sample yet."""
        if self._sampled > 10 * _MOST_SAMPLED:
            return
        survey = Survey.of_records(lot)
        if not any(
            stats.lengths[1] and not (key in samples and samples[key].has_values)
            for keys, samples in ((survey.features, self.features), (survey.lists, self.lists))
            for key, stats in keys.items()
            if stats.typed
        ):
            return
        if len(lot) == 1:
            return self._sample(lot, 0)
        for half in np.array_split(np.arange(len(lot)), 2):
            self._sample_rare_keys(lot.take(half))
