"""Taking rows from pieces of a table that are in memory, or mapped."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.chunk import (
    Array,
    Chunk,
    Failure,
    Finish,
    Origin,
    Places,
    Positions,
    Struct,
    columns_of,
    tree_of,
    weave,
)
from plait._core.errors import ParseError
from plait._core.fused.byte_column import ByteColumn
from plait._core.fused.columns import Applied
from plait._core.fused.program import Program
from plait._core.ragged import Ragged, runs_of, splits_of, unchecked
from plait._core.structure import Layout, Path, key_of, map_leaves
from plait._core.values import object_array
from plait._formats.table.forms import Form, Lists, Numbers, Piece, Strings, are_offsets, column_name, leaf_paths

Arrays = Iterator[_native.Pieces]

_BYTES = Strings(bytes)
_CACHE_LINE = 64


def _places(pieces: Any, rows: Any) -> Places:
    places = np.empty((len(rows), 2), np.uint32)
    places[:, 0], places[:, 1] = pieces, rows
    return places


def _values(form: Form, arrays: Arrays, places: Places) -> Any:
    """A structure of arrays and `Ragged`s."""
    if isinstance(form, dict):
        return {key: _values(part, arrays, places) for key, part in form.items()}
    if isinstance(form, Numbers):
        return next(arrays).gather(places).result()
    if isinstance(form, Strings):
        bounds = next(arrays).gather(places).result()
        strings = next(arrays).strings(places, bounds, form.kind is not bytes)
        return object_array([text and Decimal(text) for text in strings]) if form.kind is Decimal else strings
    if form.size is None:
        starts, ends = next(arrays).gather(places).result().T
    else:
        starts = places[:, 1].astype(np.int64) * form.size
        ends = starts + form.size
    if isinstance(form.item, Numbers):
        items = next(arrays).runs(_places(places[:, 0], starts), splits := splits_of(ends - starts)).result()
    else:
        rows, splits = runs_of(starts, ends - starts)
        items = _values(form.item, arrays, _places(places[:, 0].repeat(ends - starts), rows))

    def listed(values: Any) -> Any:
        if form.size is None or isinstance(values, Ragged):
            return unchecked(values, splits.copy())
        return values.reshape(len(places), form.size, *values.shape[1:])

    return map_leaves(listed, items)


def _is_narrow(form: Form) -> bool:
    return isinstance(form, Numbers) and 0 < form.dtype.itemsize * math.prod(form.shape) <= _CACHE_LINE


def _outside_lists(form: Form) -> list[Form]:
    return [own for part in form.values() for own in _outside_lists(part)] if isinstance(form, dict) else [form]


def _are_packed(form: Form) -> list[bool]:
    """For each of its arrays. A few columns gain nothing by it."""
    flags = [_is_narrow(column) for column in _outside_lists(form) for _ in are_offsets(column)]
    return flags if sum(flags) >= 4 else [False] * len(flags)


def packed(form: Form, piece: Piece) -> Piece:
    """The piece with its narrow columns side by side in one last array, so that a random row is one read of memory."""
    if not any(flags := _are_packed(form)):
        return piece
    rest = [array for array, flag in zip(piece.arrays, flags, strict=True) if not flag]
    narrow = tuple(itertools.compress(piece.arrays, flags))
    return piece._replace(arrays=[*rest, _native.pack(narrow, piece.rows).result()])


class Rows:
    """Some pieces of a table, at least one. Either all are `packed`, or none.

    Args:
        firsts: The position of each one's first row, ascending.
        origin: The file and row of a position.
    """

    def __init__(self, form: Form, pieces: Sequence[Piece], firsts: Positions, origin: Callable[[int], Origin]) -> None:
        self.form, self.origin, self._firsts = form, origin, np.append(firsts, firsts[-1] + pieces[-1].rows)
        columns = zip(*(piece.arrays for piece in pieces), strict=True)
        offsets, self._narrow = are_offsets(form), list[Any]()
        if len(pieces[0].arrays) < len(offsets):
            offsets = [own for own, flag in zip(offsets, _are_packed(form), strict=True) if not flag] + [False]
            self._narrow = list(filter(_is_narrow, _outside_lists(form)))
        self._arrays = list(map(_native.Pieces, columns, offsets))
        self.row_bytes = sum(piece.nbytes for piece in pieces) // max(sum(piece.rows for piece in pieces), 1) + 1
        self._nulls = np.concatenate(
            [np.add(piece.nulls, (first, 0)) for piece, first in zip(pieces, firsts, strict=True)]
        )

    def take(self, positions: Positions) -> Chunk:
        """A row with a null that has no value is a `Failure`."""
        if not len(self._nulls):
            return self._sound(positions)
        found = self._nulls[np.searchsorted(self._nulls[:, 0], positions).clip(max=len(self._nulls) - 1)]
        bad, paths = found[:, 0] == positions, [path for path, _ in leaf_paths(self.form)]
        parts = [] if bad.all() else [self._sound(positions[~bad])]
        for position, leaf in found[bad].tolist():
            reason = f"holds a null, for which its type has no value. Pass fill={{{key_of(paths[leaf])!r}: value}}."
            parts.append(Failure(ParseError(reason, *self.origin(position), column_name(paths[leaf]))))
        return weave(parts, np.where(bad, np.arange(len(bad)), -1))

    def lengths(self, path: Path, positions: Positions) -> Positions | None:
        """As `Node.leaf_lengths`."""
        form, before = self.form, list[Form]()
        for key in path:
            if isinstance(form, dict) and key in form:
                before += _outside_lists(dict(itertools.islice(form.items(), list(form).index(key))))
                form = form[key]
        if not isinstance(form, Lists) or form.size is not None:
            size = form.size if isinstance(form, Lists) else next(iter(getattr(form, "shape", ())), None)
            return None if size is None else np.full(len(positions), size, np.int64)
        number = sum(len(are_offsets(own)) for own in before if not (self._narrow and _is_narrow(own)))
        pieces = _native.find_parts(self._firsts, positions)
        bounds = self._arrays[number].gather(_places(pieces, positions - self._firsts[pieces])).result()
        return np.asarray(bounds[:, 1] - bounds[:, 0], np.int64)

    def _sound(self, positions: Positions) -> Chunk:
        return self.start(positions, True)() if self.form == _BYTES else _Taken(self, positions)

    def _name(self, _: str, position: int) -> Origin:
        return self.origin(position)

    def start(self, positions: Positions, lazy_bytes: bool) -> Finish:
        places = _native.find_places(self._firsts, positions)
        outs = tuple([_native.empty((len(places), *column.shape), column.dtype) for column in self._narrow])
        unpacking = self._arrays[-1].unpack(places, outs) if outs else None
        taking = _Taking(places, positions, iter(self._arrays), iter(outs), self._name if lazy_bytes else None)
        try:
            finish = taking.begin(self.form, bool(outs))
        except UnicodeDecodeError as error:
            path, row = self.origin(int(positions[0]))
            raise ParseError(
                f"some text is not UTF-8: {error.reason}.", path, row if len(positions) == 1 else None
            ) from None

        def unpacked() -> Chunk:
            if unpacking:
                unpacking.result()
            return finish()

        return unpacked


class _Taking(NamedTuple):
    """One read of some rows, which goes through the columns in turn.

    Attributes:
        narrow: The arrays that the packed columns are being copied into.
        namer: If there is one, bytes are left where they are, as a `ByteColumn`.
    """

    places: Places
    positions: Positions
    arrays: Arrays
    narrow: Iterator[NDArray[Any]]
    namer: Callable[[str, int], Origin] | None

    def begin(self, form: Form, is_packed: bool) -> Finish:
        places, arrays, count = self.places, self.arrays, len(self.places)
        if isinstance(form, dict):
            layout, finishes = Layout(dict, tuple(form)), [self.begin(part, is_packed) for part in form.values()]
            return lambda: Struct(layout, [finish() for finish in finishes], count)
        if is_packed and _is_narrow(form):
            return functools.partial(Array, next(self.narrow))
        if isinstance(form, Numbers):
            job = next(arrays).gather(places)
            return lambda: Array(job.result())
        if self.namer and form == _BYTES:
            bounds, data = next(arrays).gather(places).result(), next(arrays)
            if bounds[:, 0].min() >= 0:
                return lambda: ByteColumn(data.spans(places, bounds, self.positions), self.namer)
            return lambda: Array(data.strings(places, bounds, False))
        made = columns_of(_values(form, arrays, places), count)
        return lambda: made


class _Trace(Chunk):
    def __init__(self, origin: Callable[[int], Origin], positions: Positions) -> None:
        self._origin, self._positions = origin, positions

    def __len__(self) -> int:
        return len(self._positions)

    def take(self, rows: Positions) -> Chunk:
        return _Trace(self._origin, self._positions[rows])

    def origin(self, row: int, within: int = 0) -> Origin:
        return self._origin(int(self._positions[row]))


class _Taken(Applied):
    """Its draws are positions."""

    settings: Rows

    @property
    def light(self) -> bool:
        return not any(isinstance(leaf, Strings) for _, leaf in leaf_paths(self.settings.form))

    @property
    def nbytes(self) -> int:
        return len(self) * self.settings.row_bytes

    def trace(self) -> Chunk:
        return _Trace(self.settings.origin, self.draws)

    def leaves(self, program: Program) -> Any:
        return tree_of(self.settings.start(self.draws, True)())

    def request(self, program: Program) -> Finish:
        return self.settings.start(self.draws, False)
