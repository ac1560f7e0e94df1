"""Batches of rows of different lengths."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plait import _native
from plait._core.values import as_array, common_arrays, fill_value


class Ragged:
    """A batch of rows of different lengths. Row ``i`` is ``values[row_splits[i]:row_splits[i + 1]]``.

    Attributes:
        values: The rows joined: an array, or another `Ragged` if the rows are ragged themselves.
        row_splits: An int64 array that starts at 0 and has one entry more than there are rows.

    >>> rows = Ragged([1, 2, 3], [0, 2, 2, 3])
    >>> len(rows), rows[0]
    (3, array([1, 2]))
    >>> rows.to_dense(-1)
    array([[ 1,  2],
           [-1, -1],
           [ 3, -1]])
    """

    __slots__ = ("row_splits", "values")

    values: Any
    row_splits: NDArray[np.int64]

    def __init__(self, values: ArrayLike | Ragged, row_splits: ArrayLike) -> None:
        self.values = values if isinstance(values, Ragged) else as_array(values)
        splits = np.asarray(row_splits)
        if splits.dtype.kind not in "iu" or splits.ndim != 1 or not len(splits):
            raise ValueError("row_splits must be a list of integers with one entry more than there are rows.")
        self.row_splits = splits = np.ascontiguousarray(splits, np.int64)
        if splits[0] != 0 or splits[-1] != len(self.values) or (np.diff(splits) < 0).any():
            raise ValueError(f"row_splits must rise from 0 to the number of values, {len(self.values)}.")

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                return take_rows(self, np.arange(start, stop, step))
            splits = self.row_splits[start : max(start, stop) + 1]
            return unchecked(self.values[splits[0] : splits[-1]], splits - splits[0])
        row = operator.index(index)
        if not -len(self) <= row < len(self):
            raise IndexError(f"Row {row} is out of range for {len(self)} rows.")
        row %= len(self)
        return self.values[self.row_splits[row] : self.row_splits[row + 1]]

    def __iter__(self) -> Iterator[Any]:
        splits = self.row_splits.tolist()
        return map(self.values.__getitem__, map(slice, splits, splits[1:]))

    def to_dense(self, fill: Any = 0) -> NDArray[Any]:
        """The rows padded at the end to the longest. Rows of bytes or text pad with an empty string by default."""
        values = self.values.to_dense(fill) if isinstance(self.values, Ragged) else self.values
        default = values.dtype == object and type(fill) is int and fill == 0
        return pad_rows(values, self.row_splits, None, fill_value(None if default else fill, values))

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, row_splits={self.row_splits!r})"


def unchecked(values: Any, row_splits: NDArray[np.int64]) -> Ragged:
    """A `Ragged` from parts that are known to agree."""
    ragged = Ragged.__new__(Ragged)
    ragged.values, ragged.row_splits = values, row_splits
    return ragged


def splits_of(lengths: ArrayLike) -> NDArray[np.int64]:
    """The row splits of rows with these lengths."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def runs_of(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The runs of consecutive numbers with these starts and lengths, joined, and their row splits."""
    splits = splits_of(lengths)
    return np.repeat(starts - splits[:-1], lengths) + np.arange(splits[-1]), splits


def flat_values(rows: Any) -> NDArray[Any]:
    """The array at the bottom of a `Ragged`, or the array itself."""
    while isinstance(rows, Ragged):
        rows = rows.values
    return np.asarray(rows)


def take_rows(rows: Any, positions: NDArray[np.int64]) -> Any:
    """A copy of these rows of an array or a `Ragged`."""
    if isinstance(rows, Ragged):
        starts = rows.row_splits[positions]
        places, splits = runs_of(starts, rows.row_splits[positions + 1] - starts)
        return unchecked(take_rows(rows.values, places), splits)
    job = _native.gather(rows, positions)
    return np.ascontiguousarray(rows[positions]) if job is None else job.result()


def split_rows(rows: Any, bounds: Sequence[int]) -> list[Any]:
    """The slices of an array or a `Ragged` between these bounds, which reach from its start to its end."""
    if not (isinstance(rows, Ragged) and isinstance(bounds, range)):
        return list(map(rows.__getitem__, map(slice, bounds, bounds[1:])))
    values = split_rows(rows.values, rows.row_splits[:: bounds.step].tolist())
    return list(map(unchecked, values, _native.batch_splits(np.ascontiguousarray(rows.row_splits), bounds.step)))


def join_rows(parts: Sequence[Any]) -> Any:
    """The rows of several arrays, or of several `Ragged`, one after another."""
    if not isinstance(parts[0], Ragged):
        return np.concatenate(parts if len({part.dtype for part in parts}) == 1 else common_arrays(parts))
    lengths = np.concatenate([np.diff(part.row_splits) for part in parts])
    return unchecked(join_rows([part.values for part in parts]), splits_of(lengths))


def pad_rows(values: NDArray[Any], splits: NDArray[np.int64], width: int | None, fill: NDArray[Any]) -> NDArray[Any]:
    """Rows padded to a width that none exceeds, or to the longest."""
    lengths = np.diff(splits)
    width = int(lengths.max(initial=0)) if width is None else width
    job = _native.pad_ragged(values, splits, width, fill.tobytes())
    if job is not None:
        return np.asarray(job.result())
    dense = np.empty((len(lengths), width, *values.shape[1:]), values.dtype)
    dense[...] = fill
    dense[np.arange(width) < lengths[:, None]] = values
    return dense
