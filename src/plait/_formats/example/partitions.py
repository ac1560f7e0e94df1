"""`RaggedFeature`'s partitions: features that cut another feature's values into rows.

A *group* is what one partition cuts: a record's values, or one step's in a feature list. All the groups of a chunk
are checked and cut at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._core.arguments import integer
from plait._core.chunk import Chunk, VarLen
from plait._core.errors import ParseError
from plait._core.ragged import Ragged, splits_of, unchecked
from plait._core.specs import RaggedSpec, VarLenSpec
from plait._formats.example.fields import Column, Field, Form, Kind

Ints = NDArray[np.int64]

# Row numbers can ask for any number of empty rows at no cost in bytes.
MOST_EMPTY_ROWS = 2**16


class _MisfitError(Exception):
    def __init__(self, group: int, rule: str) -> None:
        self.group, self.rule = group, rule


class _Cut:
    """One partition's numbers, with the `splits` that part them by group, and the `sizes` of the groups."""

    def __init__(self, numbers: Ints, splits: Ints, sizes: Ints) -> None:
        self.numbers, self.splits, self.sizes = numbers, splits, sizes
        self.counts = np.diff(splits)
        self.groups = np.repeat(np.arange(len(sizes)), self.counts)
        self.filled = self.counts > 0
        self.firsts, self.lasts = splits[:-1][self.filled], splits[1:][self.filled] - 1

    def rises(self) -> Ints:
        """Each number less the one before it in its group; the first of a group, as it is."""
        rises = np.diff(self.numbers, prepend=0)
        rises[self.firsts] = self.numbers[self.firsts]
        return rises

    def check(self, lengths: Ints, rule: str) -> None:
        """Raises unless these lengths, one for each number, cover each group exactly."""
        most = self.sizes[self.groups]
        wrong = np.diff(splits_of(lengths)[self.splits]) != self.sizes
        wrong[self.groups[(self.numbers < 0) | (self.numbers > most) | (lengths < 0)]] = True
        _refuse(wrong, rule)

    def check_start(self, rule: str) -> None:
        wrong = np.zeros(len(self.sizes), bool)
        wrong[self.filled] = self.numbers[self.firsts] != 0
        _refuse(wrong, rule)


def _refuse(wrong: NDArray[np.bool_], rule: str) -> None:
    if wrong.any():
        raise _MisfitError(int(wrong.argmax()), rule)


# Each gives the lengths of all the rows, and the number of rows in each group.


def _row_lengths(cut: _Cut) -> tuple[Ints, Ints]:
    cut.check(cut.numbers, "row lengths must not be negative, and must add up to that")
    return cut.numbers, cut.counts


def _row_limits(cut: _Cut) -> tuple[Ints, Ints]:
    cut.check(lengths := cut.rises(), "row limits must rise to that")
    return lengths, cut.counts


def _row_splits(cut: _Cut) -> tuple[Ints, Ints]:
    rule = "row splits must rise from 0 to that"
    cut.check_start(rule)
    cut.check(lengths := cut.rises(), rule)
    return np.delete(lengths, cut.firsts), cut.counts - cut.filled


def _row_starts(cut: _Cut) -> tuple[Ints, Ints]:
    rule = "row starts must rise from 0, and not past that"
    cut.check_start(rule)
    limits = np.roll(cut.numbers, -1)
    limits[cut.lasts] = cut.sizes[cut.filled]
    cut.check(lengths := limits - cut.numbers, rule)
    return lengths, cut.counts


def _value_row_ids(cut: _Cut) -> tuple[Ints, Ints]:
    wrong = cut.counts != cut.sizes
    most = cut.sizes[cut.groups] + MOST_EMPTY_ROWS
    wrong[cut.groups[(cut.numbers < 0) | (cut.numbers >= most) | (cut.rises() < 0)]] = True
    _refuse(wrong, f"each needs a row number, in rising order from 0, with at most {MOST_EMPTY_ROWS} empty rows")
    rows = np.zeros(len(cut.sizes), np.int64)
    rows[cut.filled] = cut.numbers[cut.lasts] + 1
    splits = splits_of(rows)
    return np.bincount(cut.numbers + splits[cut.groups], minlength=splits[-1]), rows


# By the class's name, which serves for TensorFlow's too.
_CUTTERS: dict[str, Callable[[_Cut], tuple[Ints, Ints]]] = {
    "RowLengths": _row_lengths,
    "RowLimits": _row_limits,
    "RowSplits": _row_splits,
    "RowStarts": _row_starts,
    "ValueRowIds": _value_row_ids,
}


def _level(partition: Any) -> tuple[str, Any]:
    """A partition's kind, and its key or its length."""
    kind = type(partition).__name__
    if kind == "UniformRowLength":
        return kind, integer("UniformRowLength's length", partition.length, 1, 2**31)
    if kind not in _CUTTERS or not isinstance(partition.key, str):
        raise TypeError(f"partitions must be a list of such as RaggedFeature.RowLengths('key'), not {partition!r}.")
    return kind, partition.key


def partitioned(column: Column, dtype: Any, partitions: Any) -> Field:
    """The field for a column of lists, or of steps, that these partitions cut."""
    levels = [_level(partition) for partition in partitions]
    steps = column.form is Form.STEPS
    keyed = [
        column._replace(key=key, kind=Kind.INT, dtype=np.dtype(np.int64)) for kind, key in levels if kind in _CUTTERS
    ]
    # Uniform lengths inside every other partition are plain axes.
    ragged = max((at + 1 for at, (kind, _) in enumerate(levels) if kind in _CUTTERS), default=0)
    shape = (None,) * (1 + steps) + tuple(None if kind in _CUTTERS else length for kind, length in levels)

    def finish(parsed: Any, *cutters: Any) -> Chunk:
        values, sizes, pending = parsed[0], np.diff(parsed[-1]), list(cutters)
        for kind, key in reversed(levels):
            try:
                if kind in _CUTTERS:
                    numbers = pending.pop()
                    if steps and (unequal := np.diff(numbers[1]) != np.diff(parsed[1])).any():
                        reason = f"does not have as many steps as its partition {key!r}."
                        raise ParseError(reason, None, int(unequal.argmax()), column.name)
                    lengths, sizes = _CUTTERS[kind](_Cut(numbers[0], numbers[-1], sizes))
                    values = unchecked(values, splits_of(lengths))
                else:
                    _refuse(sizes % key != 0, "it must be a multiple of the row length")
                    values, sizes = _uniform(values, key), sizes // key
            except _MisfitError as misfit:
                row = int(np.searchsorted(parsed[1], misfit.group, "right")) - 1 if steps else misfit.group
                where = f" in step {misfit.group - parsed[1][row]}" if steps else ""
                reason = f"has {sizes[misfit.group]} items{where} for {kind}({key!r}) to cut, but {misfit.rule}."
                raise ParseError(reason, None, row, column.name) from None
        rows = unchecked(values, splits_of(sizes))
        return VarLen(unchecked(rows, parsed[1]) if steps else rows)

    spec = RaggedSpec(shape, dtype, ragged + steps) if ragged + steps else VarLenSpec(shape, dtype)
    return Field((column, *keyed), spec, finish)


def _uniform(values: Any, length: int) -> Any:
    if isinstance(values, Ragged):
        return unchecked(values, np.arange(0, len(values) + 1, length, dtype=np.int64))
    return values.reshape(len(values) // length, length, *values.shape[1:])
