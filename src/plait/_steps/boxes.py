"""Boxes, and moving a chunk's worth of them with their pictures."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.arguments import choice
from plait._core.chunk import Array, Chunk, Items, Positions, VarLen
from plait._core.errors import warn
from plait._core.ragged import Ragged, splits_of, take_rows, unchecked
from plait._core.specs import TensorSpec, VarLenSpec
from plait._core.values import as_array, common_arrays

# From a row, the number of a leaf (the boxes, then their fields) and a reason with no subject, to the user's error.
Complain = Callable[[int, int, str], Exception]
_FROM_RECORDS = " From an Example, read them with FixedLenSequenceFeature((4,), np.float32, allow_missing=True)."


@dataclasses.dataclass(frozen=True)
class Boxes:
    """For `augment`: where an element's boxes are. They are clipped, and one that leaves the picture is dropped.

    Args:
        key: That of the boxes, which are (boxes, 4). A tuple is the path to a nested one.
        format: "xyxy" or "xywh" in pixels, or "yxyx" as shares of the height and width, as TFDS has them.
        fields: The keys of the leaves that have a row for each box, such as its class.

    >>> element = {"image": np.zeros((10, 20, 3), np.uint8), "boxes": [[0, 0, 4, 4], [6, 2, 9, 8]], "classes": [3, 7]}
    >>> boxes = Boxes("boxes", "xyxy", fields=["classes"])
    >>> cut = next(iter(Dataset.from_tensors(element).augment(plait.image.CenterCrop(10), boxes=boxes)))
    >>> cut["boxes"].tolist(), cut["classes"].tolist()
    ([[1.0, 2.0, 4.0, 8.0]], [7])
    """

    key: Any
    format: str
    fields: Any = ()

    def __post_init__(self) -> None:
        choice("format", self.format, "xyxy", "xywh", "yxyx")
        object.__setattr__(self, "fields", structure.as_keys(self.fields))


# Not in the class, where `dataclass` would look for a module that may not have been imported.
Boxes.__module__ = "plait.image"


def moved_spec(spec: TensorSpec, of_boxes: bool) -> TensorSpec:
    if of_boxes:
        return VarLenSpec((None, 4), np.float64 if spec.dtype == np.float64 else np.float32)
    return VarLenSpec(spec.shape and (None, *spec.shape[1:]), spec.dtype)


def _flattened(chunk: Chunk, complain: Callable[[int, str], Exception]) -> tuple[Any, Positions]:
    """The rows of all the elements end to end, and where each element's start."""
    if isinstance(chunk, VarLen):
        return chunk.values.values, chunk.values.row_splits
    if isinstance(chunk, Array) and chunk.values.ndim > 1:
        count, each, *rest = chunk.values.shape
        return chunk.values.reshape(count * each, *rest), np.arange(count + 1) * each
    rows = chunk.values if isinstance(chunk, Items) else chunk.rows()
    arrays = [np.empty(()) if isinstance(row, Ragged) else as_array(row) for row in rows]
    # An empty list has no shape or dtype of its own.
    full = [array for array in arrays if array.size] or [max(arrays, key=np.ndim)]
    for row, array in enumerate(arrays):
        if not array.ndim or (array.size and array.shape[1:] != full[0].shape[1:]):
            raise complain(row, "must be an array with a row for each box, of one shape in all elements.")
    return np.concatenate(common_arrays(full)), splits_of([len(array) for array in arrays])


def move(
    recipe: _native.Recipe, keys: NDArray[Any], form: str, complain: Complain, sides: Any, *leaves: Chunk
) -> Sequence[Chunk]:
    """The boxes and their fields after the recipe. `sides` has the height and width of each picture before it."""
    (given, splits), *fields = (
        _flattened(leaf, lambda row, reason, at=at: complain(row, at, reason))  # type: ignore[misc]
        for at, leaf in enumerate(leaves)
    )
    counts = np.diff(splits)
    owners = np.arange(len(keys)).repeat(counts)

    def refuse(faulty: Any, reason: str) -> None:
        for box in np.flatnonzero(faulty)[:1]:
            raise complain(int(owners[box]), 0, f"has the box {given[box].tolist()}, {reason}")

    if len(given) and (isinstance(given, Ragged) or given.shape[1:] != (4,) or given.dtype.kind not in "iuf"):
        raise complain(
            int(owners[0]), 0, f"must be numbers of shape (boxes, 4).{_FROM_RECORDS * (np.ndim(given) == 1)}"
        )
    for at, (_, own) in enumerate(fields, 1):
        for row in np.flatnonzero(np.diff(own) != counts)[:1]:
            raise complain(int(row), at, f"has {own[row + 1] - own[row]} rows, but there are {counts[row]} boxes.")
    for row in np.flatnonzero(sides.min(axis=1) < 1)[:1]:
        raise complain(int(row), 0, "belongs to an empty picture.")
    corners = np.array(given, np.float64).reshape(-1, 4)
    refuse(~(np.abs(corners) < 1e15).all(axis=1), "which is not finite.")
    if form != "yxyx" and corners.max(initial=0) <= 1 and (corners % 1).any():
        warn(f"The boxes lie between 0 and 1, but {form!r} is in pixels. Give shares of the sides as 'yxyx'.")
    if form == "xywh":
        corners[:, 2:] += corners[:, :2]
    refuse((corners[:, 2:] < corners[:, :2]).any(axis=1), f"which ends before it starts, if its format is {form!r}.")
    if form == "yxyx":
        refuse(corners.max(axis=1, initial=0) > 2, "but 'yxyx' is in shares of the height and width, from 0 to 1.")
        corners = np.ascontiguousarray((corners * np.tile(sides, 2)[owners])[:, [1, 0, 3, 2]])
    kept = np.flatnonzero(recipe.move_boxes(keys, sides := sides.copy(), corners, splits.astype(np.int64)))
    if form == "yxyx":
        corners = corners[:, [1, 0, 3, 2]] / np.tile(sides, 2)[owners]
    elif form == "xywh":
        corners[:, 2:] -= corners[:, :2]
    corners = np.ascontiguousarray(corners[kept], np.float64 if given.dtype == np.float64 else np.float32)
    splits = np.searchsorted(kept, splits)
    columns = [corners, *(take_rows(values, kept) for values, _ in fields)]
    return [VarLen(unchecked(values, splits.copy())) for values in columns]
