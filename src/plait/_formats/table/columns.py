"""The arguments `columns` and `fill`."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from plait._core.specs import as_dtype
from plait._core.structure import Path, as_keys, under


def as_column_path(key: Any) -> Path:
    path = key if type(key) is tuple else (key,)
    if not path or not all(isinstance(part, str | int | np.integer) for part in path):
        raise TypeError(f"A column is named by text, or by a tuple of text for a nested one, not by {key!r}.")
    return tuple(str(part) if isinstance(part, str) else int(part) for part in path)


def column_paths(columns: Any) -> list[Path]:
    paths = list(map(as_column_path, as_keys(columns)))
    if not paths or len(set(paths)) < len(paths):
        raise ValueError("columns must hold at least one name, and none twice.")
    return paths


def _as_type(dtype: Any) -> Any:
    if dtype is None or dtype is Decimal:
        return dtype
    found = as_dtype(dtype)
    if not isinstance(found, np.dtype):
        return found
    if found.kind not in "biufmM" or not found.isnative or found.itemsize > 8:
        raise TypeError(f"A column can hold numbers, booleans, times, str, bytes or Decimal, but not {found}.")
    if found.kind in "mM" and (unit := np.datetime_data(found)[0]) not in ("s", "ms", "us", "ns") and found != "M8[D]":
        if unit != "generic":
            raise TypeError(f"A column of times is in s, ms, us or ns, or as dates in D, but not {found}.")
        return np.dtype(f"{found.kind}8[us]")
    return found


def _nearest(given: Mapping[Path, Any], path: Path) -> Any:
    return next((given[path[:depth]] for depth in range(len(path), 0, -1) if path[:depth] in given), None)


class Choice(NamedTuple):
    """What the user says of a table's columns. Whatever is said of a struct holds for all that is in it."""

    paths: list[Path] | None
    dtypes: dict[Path, Any]
    fills: dict[Path, Any]

    @property
    def names(self) -> list[Any] | None:
        """Those of the outermost columns that are wanted."""
        return self.paths and list(dict.fromkeys(path[0] for path in self.paths))

    def wants(self, path: Path) -> bool:
        """Whether all or some of it is wanted."""
        return self.paths is None or under(path, self.paths) or any(under(own, [path]) for own in self.paths)

    def dtype(self, path: Path) -> Any:
        return _nearest(self.dtypes, path)

    def fill(self, path: Path) -> Any:
        return _nearest(self.fills, path)


def as_choice(columns: Any, fill: Any) -> Choice:
    if not isinstance(fill, Mapping | None):
        raise TypeError(f"fill must be a dict from columns to the values of their nulls, not {fill!r}.")
    stated = columns.items() if isinstance(columns, Mapping) else ()
    dtypes = {as_column_path(key): _as_type(dtype) for key, dtype in stated if dtype is not None}
    fills = {
        as_column_path(key): value.tolist() if np.ndim(value) and hasattr(value, "tolist") else value
        for key, value in (fill or {}).items()
    }
    return Choice(None if columns is None else column_paths(columns), dtypes, fills)
