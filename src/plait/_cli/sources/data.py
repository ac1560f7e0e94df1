"""Files of a known format, and their elements."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import plait
from plait._cli.sources.formats import Format
from plait._core import structure
from plait._core.chunk import pieces
from plait._core.cursor import Cursor
from plait._core.node import Run
from plait._core.ragged import Ragged
from plait._core.specs import array_dtype
from plait._core.system.progress import progress
from plait._dataset import node_of
from plait._storage.data_file import DataFile
from plait._storage.urls import shown

_MOST_READ = 256
_NAMES = "dtype|columns|fill|skip_rows|decimal|encoding|delimiter|header|extensions"
_ARGUMENT = re.compile(rf"\b[Pp]ass ({_NAMES})\b|\b({_NAMES})=")


def argument_in(error: Exception) -> str | None:
    """The argument that a reader's error asks for."""
    # A ParseError's reason lacks the file's name, which may have a hive folder such as encoding=utf8.
    match = _ARGUMENT.search(getattr(error, "reason", str(error))) if isinstance(error, ValueError) else None
    return match and (match[1] or match[2])


@dataclass
class Data:
    """What some names stand for. `leading` are the reader's arguments after the names."""

    format: Format
    names: Sequence[str]
    leading: tuple[Any, ...] = ()

    def _read(self, **arguments: Any) -> plait.Dataset[Any]:
        names = self.names[0] if len(self.names) == 1 else list(self.names)
        return getattr(plait, self.format.reader)(names, *self.leading, **arguments)  # type: ignore[no-any-return]

    @functools.cached_property
    def _bare(self) -> plait.Dataset[Any]:
        return self._read()

    @functools.cached_property
    def files(self) -> Sequence[DataFile]:
        """Those that the reader takes. A folder of media has none but its elements."""
        return getattr(node_of(self._bare, "ds"), "files", ())

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        return self.format.arguments(self.files)

    @functools.cached_property
    def dataset(self) -> plait.Dataset[Any]:
        return self.open() if self.arguments else self._bare

    def open(self, **arguments: Any) -> plait.Dataset[Any]:
        return self._read(**self.arguments, **arguments)

    def source(self, **arguments: Any) -> str:
        """`open` as Python, with no credentials."""
        names = list(map(shown, self.names))
        given = [repr(value) for value in (names[0] if len(names) == 1 else names, *self.leading)]
        given += [f"{name}={value!r}" for name, value in {**self.arguments, **arguments}.items()]
        return f"plait.{self.format.reader}({', '.join(given)})"

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Says where to put an argument that an error in the block asks for."""
        try:
            yield
        except ValueError as error:
            if (argument := argument_in(error)) is None:
                raise
            where = f"The command has no option for {argument}: pass it to plait.{self.format.reader} in Python."
            raise ValueError(f"{error} {where}") from None

    def numbers(self, kinds: str = "biuf") -> dict[structure.Path, np.dtype[Any]]:
        """The leaves of these NumPy kinds that may hold nulls."""
        specs = structure.leaves(self.dataset.element_spec) if self.format.nulls else ()
        return {path: spec.dtype for path, spec in specs if array_dtype(spec.dtype).kind in kinds}

    def filled(self, value: int, only_numbers: bool = False) -> plait.Dataset[Any]:
        """With this value for each null among numbers. Where those with 0 and 1 differ, the file has a null."""
        fill = {structure.key_of(path): dtype.type(value).item() for path, dtype in self.numbers().items()}
        return self.open(fill=fill, columns=list(fill) if only_numbers else None) if fill else self.dataset

    def elements(self, start: int, count: int) -> Iterator[Any]:
        """With None for each null."""
        with self.explaining():
            zeros = self._from(self.filled(0), start, count)
            if not self.numbers():
                yield from zeros
                return
            for zero, one in zip(zeros, self._from(self.filled(1), start, count), strict=True):
                yield structure.map_leaves(_with_nulls, zero, one)

    def _from(self, dataset: plait.Dataset[Any], start: int, count: int) -> Iterator[Any]:
        if self.format.seeks or not start:
            yield from itertools.islice(dataset.skip(start) if start else dataset, count)
            return
        with cursor_of(dataset) as cursor:
            with progress("Skipping", start, f"{self.format.noun}s") as advance:
                while cursor.position < start and (chunk := cursor.read(start - cursor.position)) is not None:
                    advance(len(chunk))
            while count and (chunk := cursor.read(min(count, _MOST_READ))) is not None:
                count -= len(chunk)
                yield from (row for piece in pieces(chunk) for row in piece.force().rows())


def cursor_of(dataset: plait.Dataset[Any]) -> contextlib.closing[Cursor]:
    """Reads in order by chunks, in which what is damaged is a `Failure`."""
    node = node_of(dataset, "dataset")
    return contextlib.closing(Run(node).open(node, 0))


def _with_nulls(zero: Any, one: Any) -> Any:
    if isinstance(zero, Ragged):
        return Ragged(_with_nulls(zero.values, one.values), zero.row_splits)
    if not isinstance(zero, np.ndarray | np.generic) or zero.dtype.kind not in "biuf":
        return zero
    nulls = (zero == 0) & (one == 1)
    return np.where(nulls, None, np.asarray(zero, object))[()] if nulls.any() else zero  # type: ignore[call-overload]
