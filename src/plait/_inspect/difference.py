"""Says how two elements differ."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from plait._core import structure
from plait._core.ragged import Ragged
from plait._core.values import is_array_like


def difference(found: Any, wanted: Any, path: structure.Path = ()) -> str | None:
    """The first difference in structure, shape, dtype or value, or None. NaN equals NaN."""
    name, layout = structure.path_name(path), structure.layout_of(wanted)
    if layout is not None or structure.layout_of(found) is not None:
        if layout is None or not layout.fits(structure.layout_of(found)):
            return f"{name} is {structure.describe(found)}, not {structure.describe(wanted)}"
        return _first(zip(layout.keys, layout.values(found), layout.values(wanted), strict=True), path)
    if _is_array(found) and _is_array(wanted):
        return _of_arrays(np.asarray(found), np.asarray(wanted), path)
    if _has_rows(found) and _has_rows(wanted):
        ours, theirs = list(found), list(wanted)
        if len(ours) != len(theirs):
            return f"{name} has {len(ours)} rows, not {len(theirs)}"
        return _first(zip(range(len(ours)), ours, theirs, strict=True), path)
    if _is_array(found) or _is_array(wanted) or found != wanted:
        return f"{name} is {reprlib.repr(found)}, not {reprlib.repr(wanted)}"
    return None


def _is_array(leaf: Any) -> bool:
    return not isinstance(leaf, Ragged) and (is_array_like(leaf) or isinstance(leaf, int | float | complex))


def _has_rows(leaf: Any) -> bool:
    """True of a `Ragged`, a list, and a window's dataset."""
    return isinstance(leaf, Ragged | list) or hasattr(leaf, "as_numpy_iterator")


def _first(pairs: Iterable[tuple[Any, Any, Any]], path: structure.Path) -> str | None:
    return next((how for key, found, wanted in pairs if (how := difference(found, wanted, (*path, key)))), None)


def _of_arrays(found: Any, wanted: Any, path: structure.Path) -> str | None:
    name = structure.path_name(path)
    if found.shape != wanted.shape:
        return f"{name} has shape {found.shape}, not {wanted.shape}"
    if found.dtype != wanted.dtype:
        return f"{name} has dtype {found.dtype}, not {wanted.dtype}"
    if found.dtype.hasobject and found.ndim:
        return difference(found.tolist(), wanted.tolist(), path)
    unequal = (found != wanted) & ((found == found) | (wanted == wanted))
    if not unequal.any():
        return None
    where = tuple(np.argwhere(unequal)[0].tolist())
    return f"{structure.path_name(path + where)} is {found[where]}, not {wanted[where]}"
