"""Turning rows into batches: stacking and padding."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.chunk import (
    Array,
    Chunk,
    Finish,
    Items,
    Joined,
    Lazy,
    Origin,
    Positions,
    Struct,
    VarLen,
    concat,
    require_keys,
)
from plait._core.fused.program import Program
from plait._core.ownership import copy_objects
from plait._core.padding import Padding
from plait._core.ragged import Ragged, flat_values, join_rows, pad_rows, runs_of, split_rows, splits_of, unchecked
from plait._core.structure import Path
from plait._core.values import as_array, cast, common_arrays

_FLOAT = np.dtype(np.float32)


class Style(NamedTuple):
    """How rows of unequal shapes are batched: an error, unless they are padded or made `Ragged`.

    Attributes:
        ragged: From a leaf's path and rank to the fewest of its axes that are made ragged.
    """

    padding: Padding | None = None
    ragged: Callable[[Path, int], int] | None = None

    def depth(self, rank: int, path: Path) -> int:
        """How many axes of a leaf of this rank are made ragged."""
        return 0 if self.ragged is None else min(rank, self.ragged(path, rank))


class Batched(Lazy):
    """Batches of a chunk's rows: batch ``i`` is rows ``bounds[i]`` to ``bounds[i + 1]``."""

    __slots__ = ("bounds", "source", "style")

    def __init__(self, source: Chunk, bounds: Sequence[int], style: Style) -> None:
        self.source, self.bounds, self.style = source, bounds, style

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def light(self) -> bool:
        return self.source.light

    @property
    def nbytes(self) -> int:
        return self.source.nbytes

    def compacted(self) -> Chunk:
        return Batched(self.source.compacted(), self.bounds, self.style)

    def slice(self, start: int, stop: int) -> Chunk:
        bounds = self.bounds[start : stop + 1]
        return Batched(self.source.slice(bounds[0], bounds[-1]), [bound - bounds[0] for bound in bounds], self.style)

    def take(self, rows: Positions) -> Chunk:
        bounds = np.asarray(self.bounds, np.int64)
        places, taken = runs_of(bounds[rows], bounds[rows + 1] - bounds[rows])
        return Batched(self.source.take(places), taken.tolist(), self.style)

    def merge(self, others: Sequence[Batched]) -> Chunk | None:
        if any(other.style is not self.style for other in others):
            return None
        parts = [self, *others]
        sizes = [stop - start for part in parts for start, stop in itertools.pairwise(part.bounds)]
        return Batched(concat([part.source for part in parts]), splits_of(sizes).tolist(), self.style)

    def request(self, program: Program) -> Finish:
        return _start(self.source, self.bounds, self.style, (), program.shared.program(len(self.source)))

    def unbatched(self) -> tuple[Chunk, Sequence[int]] | None:
        return (self.source, self.bounds) if self.style == Style() else None

    def trace(self) -> Chunk | None:
        trace = self.source.trace()
        return None if trace is None else Batched(trace, self.bounds, self.style)

    def origin(self, row: int, within: int = 0) -> Origin | None:
        at = self.bounds[row] + within
        return self.source.origin(at) if at < self.bounds[row + 1] else None


def even_bounds(count: int, size: int) -> Sequence[int]:
    """The bounds of batches of `size` rows, of which the last may be short."""
    return [*range(0, count, size), count] if count % size else range(0, count + 1, size)


def _start(chunk: Chunk, bounds: Sequence[int], style: Style, path: Path, program: Program) -> Finish:
    """Begins to batch one part of the elements, in the cheapest way that its form allows."""
    count = len(bounds) - 1
    if isinstance(chunk, Items):
        chunk = chunk.split(path, stacks=True) or chunk
    if isinstance(chunk, Struct):
        layout = chunk.layout
        styles = [style] * len(layout.keys)
        if style.padding is not None:
            styles = [Style(padding) for padding in style.padding.parts(layout, path)]
        finishes = [
            _start(c, bounds, s, (*path, k), program)
            for k, c, s in zip(layout.keys, chunk.columns, styles, strict=True)
        ]
        return lambda: Struct(layout, [finish() for finish in finishes], count)
    if not chunk.ready:
        if isinstance(chunk, Joined):
            require_keys(chunk)
        finish = chunk.request(program)
        return lambda: _start(finish(), bounds, style, path, program)()
    if isinstance(chunk, Array) and (
        (style.ragged is None or not style.depth(chunk.values.ndim - 1, path))
        if style.padding is None
        else style.padding.leaves_alone(chunk.values.shape[1:], path)
    ):
        return _split(chunk.values, bounds).request(program)
    if isinstance(chunk, VarLen):
        padding, rows = style.padding, chunk.values
        if padding is not None and count > 1 and _pads_alike(rows, padding, path):
            return lambda: _split(_pad_ragged(rows, padding, path), bounds)
        batches = [rows] if count == 1 else split_rows(rows, bounds)
        if padding is None:
            return Items(batches, owned=True).request(program)
        return lambda: Items([_pad_ragged(batch, padding, path) for batch in batches], owned=True)
    values = chunk.values if isinstance(chunk, Items) else chunk.rows()
    if style.padding is None and (scalars := _native.stack_scalars(values)) is not None:
        return _split(scalars, bounds).request(program)
    makers = [start_batch(values[start:stop], style, path) for start, stop in itertools.pairwise(bounds)]
    return lambda: Items([make() for make in makers], owned=True)


def _split(values: NDArray[Any], bounds: Sequence[int]) -> Chunk:
    """Batches that are views of rows which are stacked already."""
    if isinstance(bounds, range):
        return Array(values.reshape(len(bounds) - 1, bounds.step, *values.shape[1:]))
    return Items(split_rows(values, bounds), owned=True)


def start_batch(rows: list[Any], style: Style, path: Path) -> Callable[[], Any]:
    """Begins to batch these leaves, and returns the function that gives the batch."""
    padding, first = style.padding, rows[0]
    if isinstance(first, Ragged):
        batch = _join(rows, path)
        return (lambda: batch) if padding is None else lambda: _pad_ragged(batch, padding, path)
    numeric = isinstance(first, np.ndarray) and first.size and first.dtype.kind not in "OSU"
    job = _start_native(rows, style, path) if numeric else None
    if job is not None:
        return job.result
    try:
        if set(map(type, rows)) <= {bool, int, float} or set(map(type, rows)) <= {bytes, str}:
            scalars = as_array(rows)
            if padding is None or padding.leaves_alone((), path):
                return lambda: scalars
        if stray := next((layout for row in rows if (layout := structure.layout_of(row))), None):
            raise ValueError(f"It is a single value in one element and {stray} in another.")
        arrays = _of_one_dtype(rows)
    except ValueError as error:
        raise ValueError(f"Cannot batch {structure.path_name(path)}. {error}") from None
    job = _start_native(arrays, style, path)
    return job.result if job is not None else lambda: _batch_slowly(list(map(copy_objects, arrays)), style, path)


def _is_empty(row: Any) -> bool:
    return isinstance(row, np.ndarray) and not row.size


def _of_one_dtype(rows: list[Any]) -> list[NDArray[Any]]:
    """As `common_arrays`, also for lists that became arrays one by one: ``[]`` is then float32, and ``[1]`` int64."""
    full = [row for row in rows if not _is_empty(row)]
    if {getattr(row, "dtype", None) for row in full} == {np.dtype(np.int64), _FLOAT}:
        rows = [cast(row, _FLOAT) for row in rows]
    elif 0 < len(full) < len(rows) and _FLOAT in {row.dtype for row in rows if _is_empty(row)}:
        dtype = common_arrays(full)[0].dtype
        rows = [cast(row, dtype) if _is_empty(row) else row for row in rows]
    return common_arrays(rows)


def _start_native(rows: list[Any], style: Style, path: Path) -> _native.Pending | None:
    if style.padding is None:
        return None if style.depth(rows[0].ndim, path) else _native.collate(rows, None, None)
    limits = style.padding.limits(rows[0].ndim, path)
    return _native.collate(rows, limits, style.padding.fill(rows[0], path).tobytes())


def _batch_slowly(arrays: list[NDArray[Any]], style: Style, path: Path) -> Any:
    """Batches objects and ragged rows, and explains what the native code refused."""
    name, shapes = structure.path_name(path), list(dict.fromkeys(array.shape for array in arrays))
    if len(set(map(len, shapes))) > 1:
        other = next(shape for shape in shapes if len(shape) != len(shapes[0]))
        raise ValueError(f"Cannot batch {name}: its shapes {shapes[0]} and {other} differ in rank.")
    if depth := style.depth(len(shapes[0]), path):
        return _join(arrays, path, depth)
    if style.padding is None:
        if len(shapes) > 1:
            raise ValueError(
                f"Cannot batch {name}: it has shape {shapes[0]} in one element and {shapes[1]} in another. "
                "Use padded_batch or ragged_batch, or resize or crop pictures first."
            )
        return np.stack(arrays)
    like = next((array for array in arrays if array.size), arrays[0])
    batch = np.empty((len(arrays), *style.padding.shape(shapes, path)), like.dtype)
    batch[...] = style.padding.fill(like, path)
    for row, array in enumerate(arrays):
        corner: Any = (row, *map(slice, array.shape), ...)
        batch[corner] = array
    return batch


def _join(rows: Sequence[Any], path: Path, depth: int = 1) -> Ragged:
    """Rows that are all arrays or all `Ragged`, as one `Ragged`. Past `depth`, axes that differ are ragged too."""
    if len({isinstance(row, Ragged) for row in rows}) > 1:
        raise ValueError(f"Cannot batch {structure.path_name(path)}: it is Ragged in some elements only.")
    splits = splits_of([len(row) for row in rows])
    if len({flat_values(row).shape[1:] for row in rows}) > 1 and splits[-1]:
        return unchecked(_join([inner for row in rows for inner in row], path, depth - 1), splits)
    return unchecked(_deepened(join_rows(rows if splits[-1] else rows[:1]), depth - 1), splits)


def _deepened(rows: Any, depth: int) -> Any:
    """An array as a `Ragged` with this many levels of even rows."""
    if depth <= 0 or isinstance(rows, Ragged):
        return rows
    count, width, *rest = rows.shape
    return unchecked(
        _deepened(rows.reshape(count * width, *rest), depth - 1), np.arange(count + 1, dtype=np.int64) * width
    )


def _pads_alike(rows: Ragged, padding: Padding, path: Path) -> bool:
    """Whether every batch of these rows gets one stated shape, which holds them all and is not much larger."""
    if padding.shapes is None or isinstance(rows.values, Ragged):
        return False
    try:
        width, *rest = padding.wanted(rows.values.ndim, path)
    except ValueError:
        return False
    longest = np.diff(rows.row_splits).max()
    fits = width is not None and longest <= width and len(rows) * width <= 8 * len(rows.values)
    return bool(fits) and all(own in (None, axis) for own, axis in zip(rest, rows.values.shape[1:], strict=True))


def _pad_ragged(batch: Ragged, padding: Padding, path: Path) -> Any:
    fill = padding.fill(flat_values(batch), path)
    values = batch.values.to_dense(fill) if isinstance(batch.values, Ragged) else batch.values
    shape = padding.shape([(int(np.diff(batch.row_splits).max()), *values.shape[1:])], path)
    if shape[1:] == values.shape[1:]:
        return pad_rows(values, batch.row_splits, shape[0], fill)
    return _batch_slowly(list(unchecked(values, batch.row_splits)), Style(padding), path)
