"""What each column of a dataset holds, and the Python that reads it.

Names and keys enter the code only through `repr`, and its comments hold nothing from the files.
"""

from __future__ import annotations

import collections
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import plait
from plait._cli.sources.data import Data
from plait._cli.sources.formats import FOLDER
from plait._cli.sources.values import medium_of
from plait._cli.tfrecord.records import decode
from plait._cli.tfrecord.snippet import media_feature
from plait._core import faults, structure
from plait._core.ragged import Ragged, flat_values
from plait._core.specs import TensorSpec
from plait._core.structure import Path
from plait._core.system.progress import progress
from plait._inspect.content import BINARY, TEXT, Content, content_of

_SAMPLED, _MOST_VALUES = 48, 8
_SAMPLED_BYTES = _BATCH_BYTES = 32 << 20
# By WebDataset's customs: the ending of a field's name, what must accept its text, and its decoder.
_TEXTS: list[tuple[str, Callable[[bytes], Any], str]] = [
    (r"cls2?|class|label|index|inx|id", lambda text: int(text).to_bytes(8, signed=True), "int"),
    (r"json", json.loads, "json.loads"),
    (r"txt|text|caption|transcript", bytes.decode, "str"),
]


@dataclass
class Column:
    path: Path
    spec: TensorSpec
    values: list[Any]  # in the sampled elements that have one
    missing: int = 0

    @property
    def flat(self) -> list[Any]:
        """The values, with the array at the bottom of each `Ragged` in its place."""
        return [flat_values(value) if isinstance(value, Ragged) else value for value in self.values]

    @property
    def strings(self) -> list[bytes]:
        lists = (value.flat[:_MOST_VALUES] if isinstance(value, np.ndarray) else [value] for value in self.flat)
        return [item for items in lists for item in items if isinstance(item, bytes)]

    @property
    def contents(self) -> set[Content]:
        found = {content_of(value) for value in self.strings if value}
        # Some binary values are valid text by chance.
        return found - {TEXT} if BINARY in found else found


def _size(element: Any) -> int:
    def size(leaf: Any) -> int:
        if isinstance(leaf, Ragged):
            return size(leaf.values)
        if isinstance(leaf, np.ndarray):
            return sum(map(size, leaf.flat)) if leaf.dtype.hasobject else leaf.nbytes
        return len(leaf) if isinstance(leaf, bytes | str) else 8

    return sum(size(leaf) for _, leaf in structure.leaves(element)) + 1


def _within_budget(elements: Iterator[Any]) -> list[Any]:
    found, size = [], 0
    for element in elements:
        found.append(element)
        if (size := size + _size(element)) > _SAMPLED_BYTES:
            break
    return found


def batch_size(samples: list[Any]) -> int:
    return min(max(_BATCH_BYTES // max(map(_size, samples), default=1), 1), 4096)


def _rows_with(leaf: Any, marks: Any) -> int:
    """How many rows of a batch have a mark among their flat values."""
    marks = marks.any(axis=tuple(range(1, marks.ndim)))
    levels = []
    while isinstance(leaf, Ragged):
        levels.append(leaf.row_splits)
        leaf = leaf.values
    for splits in reversed(levels):
        marks = np.diff(np.append(0, np.cumsum(marks))[splits]) > 0
    return int(np.count_nonzero(marks))


class Columns:
    """Looks into a dataset, or into its first `limit` elements."""

    def __init__(self, data: Data, limit: int | None) -> None:
        self.data, self._limit, dataset = data, limit, data.dataset
        self.count = len(dataset) if limit is None else min(len(dataset), limit)
        self.complete = self.count == len(dataset)
        self.samples = self._sample(dataset)
        self.parsed = False
        if self.samples and all(
            isinstance(one, bytes) and (found := decode(one)) and any(found) for one in self.samples
        ):
            with faults.suppress(ValueError):
                self.samples, dataset = list(dataset.parse().take(len(self.samples))), dataset.parse()
                self.parsed = True
        rows = [dict(structure.leaves(element)) for element in self.samples]
        missing = self._nulls() if data.format.nulls else self._gaps() if data.format.gaps else {}
        self.columns = [
            Column(path, spec, [row[path] for row in rows if row.get(path) is not None], missing.get(path, 0))
            for path, spec in structure.leaves(dataset.element_spec)
        ]

    def _sample(self, dataset: plait.Dataset[Any]) -> list[Any]:
        count = min(self.count, _SAMPLED)
        if self.data.format.seeks and count:
            return _within_budget(dataset[int(at)] for at in np.linspace(0, self.count - 1, count))
        return _within_budget(self.data.elements(0, count))

    def _gaps(self) -> dict[Path, int]:
        """How many elements lack each key."""
        seen = collections.Counter[str]()
        with progress("Inspecting", self.count, f"{self.data.format.noun}s") as advance:
            for element in itertools.islice(self.data.dataset, self.count):
                seen.update(element.keys())
                advance(1)
        return {(key,): self.count - seen[key] for key in self.data.dataset.element_spec}

    def _nulls(self) -> dict[Path, int]:
        """How many rows have a null in each column. Among numbers, that is where two different fills show through."""
        missing, size, left = collections.Counter[Path](), batch_size(self.samples), self.count
        zeros = self.data.filled(0).batch(size)
        ones: Any = self.data.filled(1, only_numbers=True).batch(size) if self.data.numbers() else itertools.repeat({})
        with progress("Inspecting", self.count, "rows") as advance:
            for zero, one in itertools.islice(zip(zeros, ones, strict=False), -(-self.count // size)):
                others = dict(structure.leaves(one))
                for path, whole in structure.leaves(zero):
                    values = flat_values(leaf := whole[:left])
                    if path in others:
                        marks = (values == 0) & (flat_values(others[path][:left]) == 1)
                    else:
                        marks = np.isnat(values) if values.dtype.kind in "mM" else np.equal(values, None)  # type: ignore[call-overload]
                    missing[path] += _rows_with(leaf, marks)
                advance(min(size, left))
                left -= size
        return missing

    def _decoder(self, column: Column) -> str | None:
        key, strings = str(column.path[-1]) if column.path else "", column.strings
        if not strings or column.missing:
            return None
        if column.contents == {TEXT}:
            for name, parse, decoder in _TEXTS:
                with faults.suppress(ValueError, OverflowError, RecursionError):
                    if re.fullmatch(rf"(.*\.)?({name})", key, re.I) and list(map(parse, strings)):
                        return decoder
            return None
        # Only a tar's fields and a folder's files are named for their kind.
        names = [sample["path"] for sample in self.samples] if self.data.format is FOLDER else None
        media = set(map(medium_of, strings, names or [key * self.data.format.gaps] * len(strings)))
        return media_feature(media, key)

    def python(self) -> str:
        """Code that leaves a dataset of the files in ``ds``."""
        arguments: dict[str, Any] = {}
        remark, lacking = "", {column.path for column in self.columns if column.missing}
        if fill := {
            structure.key_of(path): {"b": False, "u": 0, "i": -1}[dtype.kind]
            for path, dtype in self.data.numbers("biu").items()
            if path in lacking
        }:
            arguments, remark = {"fill": fill}, "  # fill gives the values of nulls."
        elif self.data.format.gaps and lacking and len(self.columns) > len(lacking) + 1:
            arguments = {"columns": [column.path[0] for column in self.columns if not column.missing]}
            remark = "  # The fields that every sample has."
        decoders = {column.path: decoder for column in self.columns if (decoder := self._decoder(column))}
        lines = ["import json"] * ("json.loads" in decoders.values()) + ["import plait", ""]
        lines.append(f"ds = {self.data.source(**arguments)}{'.parse()' * self.parsed}{remark}")
        if () in decoders:
            lines.append(f"ds = ds.decode({decoders[()]})")
        elif decoders:
            entries = [f"    {structure.key_of(path)!r}: {decoder}," for path, decoder in decoders.items()]
            lines += ["ds = ds.decode({", *entries, "})"]
        return "\n".join(lines)
