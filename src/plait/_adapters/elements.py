"""What every adapter does to an element: hold it to the dataset's spec, and make each leaf an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait._core import structure
from plait._core.ragged import Ragged
from plait._core.specs import RaggedSpec, TensorSpec, conform, fits
from plait._core.values import as_array
from plait._ops.batch.window import DatasetSpec


class RaggedParts(NamedTuple):
    """A `Ragged` for a framework that has none: row ``i`` is ``values[row_splits[i]:row_splits[i + 1]]``."""

    values: Any
    row_splits: Any


def ragged_parts(rows: Any, convert: Callable[[Any], Any]) -> Any:
    """A `Ragged` with each of its arrays converted."""
    if isinstance(rows, Ragged):
        return RaggedParts(ragged_parts(rows.values, convert), convert(rows.row_splits))
    return convert(rows)


def check_spec(spec: Any, adapter: str) -> Any:
    """The specs, if they all describe arrays."""
    for path, leaf in structure.leaves(spec):
        if isinstance(leaf, DatasetSpec):
            raise TypeError(
                f"{adapter} takes arrays, but {structure.path_name(path)} is a dataset. "
                "Turn windows into arrays first: flat_map(lambda window: window.batch(size))."
            )
    return spec


def fit(element: Any, spec: Any, adapter: str, number: int) -> Any:
    """The element with an array or a `Ragged` at each leaf. Raises ValueError unless the specs describe it."""
    try:
        return structure.map_paths(_fit_leaf, spec, element)
    except ValueError as error:
        reason = str(error).replace("output_signature", "element_spec")
        raise ValueError(
            f"{adapter}: element {number} does not fit the dataset's element_spec: {reason} After a function of "
            "yours, the spec is inferred from the first few elements. To state it, with None for each axis that "
            "varies, pass output_signature to map or from_generator."
        ) from None


def _fit_leaf(path: structure.Path, spec: TensorSpec, leaf: Any) -> Any:
    numbers = type(leaf) is np.ndarray and leaf.dtype == spec.dtype
    if numbers and fits(leaf.shape, spec.shape) and not isinstance(spec, RaggedSpec):
        return leaf
    leaf = conform(leaf, spec, path)
    return leaf if isinstance(leaf, Ragged) else as_array(leaf)
