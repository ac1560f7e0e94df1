"""The forms of a table's columns, and the plain arrays that hold a piece of one.

A dict of forms is a struct, or the table itself. A piece holds the arrays of each form in turn, depth first.
"""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core.specs import RaggedSpec, TensorSpec, VarLenSpec
from plait._core.structure import Path, map_leaves


class Numbers(NamedTuple):
    """One array of them."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()


class Strings(NamedTuple):
    """Offsets and then bytes. The offset at which a null starts has its bits inverted."""

    kind: type[str] | type[bytes] | type[Decimal]


class Lists(NamedTuple):
    """Offsets, unless all have one `size`, and then the arrays of their items."""

    item: Any
    size: int | None = None


Form = Numbers | Strings | Lists | dict[Any, Any]


class Piece(NamedTuple):
    """Neighbouring rows.

    Attributes:
        nulls: For each null that has no value, its row and the number of its leaf among `leaf_paths`.
    """

    rows: int
    arrays: list[NDArray[Any]]
    nulls: NDArray[np.int64]

    @property
    def nbytes(self) -> int:
        return sum([array.nbytes for array in self.arrays])


NO_NULLS = np.zeros((0, 2), np.int64)


def are_offsets(form: Form) -> list[bool]:
    """For each of its arrays."""
    if isinstance(form, dict):
        return [flag for part in form.values() for flag in are_offsets(part)]
    if isinstance(form, Lists):
        return [True] * (form.size is None) + are_offsets(form.item)
    return [False] if isinstance(form, Numbers) else [True, False]


def leaf_paths(form: Form, path: Path = ()) -> Iterator[tuple[Path, Numbers | Strings]]:
    if isinstance(form, dict):
        for key, part in form.items():
            yield from leaf_paths(part, (*path, key))
    else:
        yield from leaf_paths(form.item, path) if isinstance(form, Lists) else [(path, form)]


def column_name(path: Path) -> str:
    return "/".join(map(str, path))


def spec_of(form: Form) -> Any:
    if isinstance(form, dict):
        return {key: spec_of(part) for key, part in form.items()}
    if isinstance(form, Numbers):
        return TensorSpec(form.shape, form.dtype)
    if isinstance(form, Strings):
        return TensorSpec((), object if form.kind is Decimal else form.kind)

    def listed(item: Any) -> TensorSpec:
        shape = (form.size, *item.shape)
        if isinstance(item, RaggedSpec | VarLenSpec):
            return RaggedSpec(shape, item.dtype, getattr(item, "ragged_rank", 0) + 1)
        return (VarLenSpec if form.size is None else TensorSpec)(shape, item.dtype)

    return map_leaves(listed, spec_of(form.item))
