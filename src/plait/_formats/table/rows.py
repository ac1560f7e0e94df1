"""Taking rows from pieces of a table that are in memory, or mapped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.chunk import Array, Chunk, Failure, Finish, Origin, Positions, Struct, columns_of, tree_of, weave
from plait._core.errors import ParseError
from plait._core.fused.byte_column import ByteColumn
from plait._core.fused.columns import Applied
from plait._core.fused.program import Program
from plait._core.ragged import Ragged, runs_of, splits_of, unchecked
from plait._core.structure import Layout, key_of, map_leaves
from plait._core.values import object_array
from plait._formats.table.forms import Form, Numbers, Piece, Strings, are_offsets, column_name, leaf_paths

Places = NDArray[np.uint32]  # for each row, its piece and its number in that
Arrays = Iterator[_native.Pieces]

_BYTES = Strings(bytes)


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


class Rows:
    """Some pieces of a table, at least one.

    Args:
        firsts: The position of each one's first row, ascending.
        origin: The file and row of a position.
    """

    def __init__(self, form: Form, pieces: Sequence[Piece], firsts: Positions, origin: Callable[[int], Origin]) -> None:
        self.form, self.origin, self._firsts = form, origin, np.append(firsts, firsts[-1] + pieces[-1].rows)
        columns = zip(*(piece.arrays for piece in pieces), strict=True)
        self._arrays = list(map(_native.Pieces, columns, are_offsets(form)))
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

    def _sound(self, positions: Positions) -> Chunk:
        return self.start(positions, True)() if self.form == _BYTES else _Taken(self, positions)

    def _name(self, _: str, position: int) -> Origin:
        return self.origin(position)

    def start(self, positions: Positions, lazy_bytes: bool) -> Finish:
        pieces = _native.find_parts(self._firsts, positions)
        places, arrays, count = _places(pieces, positions - self._firsts[pieces]), iter(self._arrays), len(positions)

        def begin(form: Form) -> Finish:
            if isinstance(form, dict):
                layout, finishes = Layout(dict, tuple(form)), list(map(begin, form.values()))
                return lambda: Struct(layout, [finish() for finish in finishes], count)
            if isinstance(form, Numbers):
                job = next(arrays).gather(places)
                return lambda: Array(job.result())
            if lazy_bytes and form == _BYTES:
                bounds, data = next(arrays).gather(places).result(), next(arrays)
                if bounds[:, 0].min() >= 0:
                    return lambda: ByteColumn(data.spans(places, bounds, positions), self._name)
                return lambda: Array(data.strings(places, bounds, False))
            made = columns_of(_values(form, arrays, places), count)
            return lambda: made

        try:
            return begin(self.form)
        except UnicodeDecodeError as error:
            raise ParseError(f"some text is not UTF-8: {error.reason}.", *self.origin(int(positions[0]))) from None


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
