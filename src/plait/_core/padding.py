"""`padded_batch`'s shapes and values, and how they spread over an element's structure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core import structure
from plait._core.faults import suppress
from plait._core.specs import Shape, array_dtype, as_shape
from plait._core.structure import Layout, Path
from plait._core.values import fill_value


def _is_shape(value: Any) -> bool:
    return type(value) is not tuple or all(axis is None or isinstance(axis, int | np.integer) for axis in value)


class Padding(NamedTuple):
    """The padding for one part of an element.

    A single shape or value given for a structure is *loose*: it applies to each leaf that it fits, and the
    other leaves get the default.

    Attributes:
        open_size: What None in a shape stands for, if not the longest in the batch.
    """

    shapes: Any = None
    values: Any = None
    loose_shape: bool = False
    loose_value: bool = False
    open_size: int | None = None

    def parts(self, layout: Layout, path: Path) -> list[Padding]:
        """The padding for each key of a structure."""
        # For a tuple, (None, None) or (4, 8) has one entry for each part, as in tf.data.
        whole = structure.layout_of(self.shapes) is None or (type(self.shapes) is tuple and _is_shape(self.shapes))
        if type(self.shapes) is tuple and layout.kind is not dict and len(self.shapes) == len(layout.keys):
            whole = self.loose_shape
        shapes = self._spread("padded_shapes", self.shapes, whole, layout, path)
        single = structure.layout_of(self.values) is None
        values = self._spread("padding_values", self.values, single, layout, path)
        return [
            Padding(shape, value, whole, single, self.open_size) for shape, value in zip(shapes, values, strict=True)
        ]

    @staticmethod
    def _spread(name: str, given: Any, whole: bool, layout: Layout, path: Path) -> list[Any]:
        if whole:
            return [given] * len(layout.keys)
        if layout.kind is dict and isinstance(given, dict) and set(given) <= set(layout.keys):
            return [given.get(key) for key in layout.keys]
        if layout.kind is not dict and isinstance(given, tuple) and len(given) == len(layout.keys):
            return list(given)
        raise ValueError(f"{name} has {structure.describe(given)}, but {structure.path_name(path)} is {layout}.")

    def wanted(self, rank: int, path: Path) -> Shape:
        """A leaf's padded shape, with None for the longest in the batch."""
        shape = None
        if structure.layout_of(self.shapes) is not None and not (type(self.shapes) is tuple and _is_shape(self.shapes)):
            raise ValueError(
                f"padded_shapes has {structure.describe(self.shapes)}, but {structure.path_name(path)} is a leaf."
            )
        if self.shapes is not None:
            shape = as_shape(self.shapes)
        if shape is None or (len(shape) != rank and self.loose_shape):
            return (None,) * rank
        if len(shape) != rank:
            raise ValueError(f"padded_shapes has {shape} for {structure.path_name(path)}, which has rank {rank}.")
        return tuple(self.open_size if axis is None else axis for axis in shape)

    def check_fits(self, spec: Any) -> None:
        """Raises ValueError if a single shape or value suits no leaf at all, since it would be ignored."""
        leaves = [leaf for _, leaf in structure.leaves(spec)]
        if structure.layout_of(spec) is None:
            return
        if self.shapes is not None and structure.layout_of(self.shapes) is None:
            shape = as_shape(self.shapes)
            if shape is not None and all(leaf.shape is not None and len(leaf.shape) != len(shape) for leaf in leaves):
                raise ValueError(f"padded_shapes is {shape}, but no leaf has rank {len(shape)}.")
        if self.values is not None and structure.layout_of(self.values) is None:
            for leaf in leaves:
                with suppress(ValueError):
                    fill_value(self.values, np.empty(0, array_dtype(leaf.dtype)))
                    return
            raise ValueError(f"padding_values is {self.values!r}, which no leaf's dtype can hold.")

    def limits(self, rank: int, path: Path) -> list[int] | None:
        """The padded shape as the native code takes it."""
        return None if self.shapes is None else [-1 if axis is None else axis for axis in self.wanted(rank, path)]

    def shape(self, shapes: Sequence[tuple[int, ...]], path: Path) -> tuple[int, ...]:
        """The shape that rows of these shapes are padded to."""
        longest = tuple(map(max, zip(*shapes, strict=True)))
        wanted = self.wanted(len(longest), path)
        if any(limit is not None and size > limit for size, limit in zip(longest, wanted, strict=True)):
            raise ValueError(
                f"{structure.path_name(path)} needs shape {longest}, which is larger than its padded shape {wanted}. "
                "padded_batch never cuts: shorten it in a map, or use None for that axis."
            )
        return tuple(size if limit is None else limit for size, limit in zip(longest, wanted, strict=True))

    def leaves_alone(self, shape: tuple[int, ...], path: Path) -> bool:
        """Whether rows that all have this shape need no padding."""
        return self.shapes is None or (self.loose_shape and not shape) or self.shape([shape], path) == shape

    def fill(self, like: NDArray[Any], path: Path) -> NDArray[Any]:
        """The padding value for a leaf like this."""
        try:
            return fill_value(self.values, like)
        except ValueError as error:
            if self.loose_value:
                return fill_value(None, like)
            raise ValueError(f"padding_values does not suit {structure.path_name(path)}. {error}") from None
