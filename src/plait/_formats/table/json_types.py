"""The types of JSON values, gathered from Python's objects or Arrow's arrays.

A *shape* is plain data: a dict of shapes for objects, a list of one shape for arrays, or else the value of `Kinds`.
"""

from __future__ import annotations

import functools
from decimal import Decimal
from typing import Any

from plait._core.errors import ParseError, printable
from plait._core.structure import Path
from plait._formats.table.arrow import MOST_DEPTH, compute, is_list, pa, types
from plait._formats.table.cells import Kinds, column_type, kinds_of_range
from plait._formats.table.columns import Choice
from plait._formats.table.forms import column_name

Shape = Any

_BOOLEAN, _SMALL, _REAL, _TEXT = (kind.value for kind in (Kinds.BOOLEAN, Kinds.SMALL, Kinds.REAL, Kinds.TEXT))
_SCALARS = {type(None): 0, bool: _BOOLEAN, float: _REAL, str: _TEXT}


class ShapeError(Exception):
    """A column's values have no one type. The reason has ``{}`` for where that was seen."""

    def __init__(self, path: Path, reason: str) -> None:
        self.path, self.reason = path, reason

    def located(self, file: str, where: str) -> ParseError:
        reason = f"{self.reason.format(where)} To leave it out, name the others in columns."
        return ParseError(reason, file, None, column_name(self.path))


class MaybeRoundedError(Exception):
    """Arrow has made floats of what may have been integers too large for them."""


def _noun(shape: Shape) -> str:
    if not isinstance(shape, int):
        return "an object" if isinstance(shape, dict) else "an array"
    return "text" if shape & _TEXT else "a boolean" if shape & _BOOLEAN else "a number"


class Shapes:
    """Finds and joins the shapes of the wanted columns."""

    def __init__(self, choice: Choice) -> None:
        self._choice, self._wants = choice, functools.lru_cache(4096)(choice.wants)

    def of_value(self, value: Any, path: Path = (), depth: int = 0) -> Shape:
        if (scalar := _SCALARS.get(type(value))) is not None:
            return scalar
        if type(value) is int:
            return _SMALL if 0 <= value <= 2**53 else kinds_of_range(value, value).value
        if depth > MOST_DEPTH:
            raise ShapeError(path[:1], f"is nested more than {MOST_DEPTH} deep {{}}.")
        if isinstance(value, dict):
            wanted = (key for key in value if self._wants((*path, key)))
            return {key: self.of_value(value[key], (*path, key), depth + 1) for key in wanted}
        items = 0
        for item in value:
            items = self.join(items, self.of_value(item, path, depth + 1), path)
        return [items]

    def of_array(self, array: Any, path: Path = ()) -> Shape:
        kind = array.type
        if types.is_struct(kind):
            fields = zip(kind.names, array.flatten(), strict=True)
            return {key: self.of_array(part, (*path, key)) for key, part in fields if self._wants((*path, key))}
        if is_list(kind):
            return [self.of_array(array.values, path)]
        if not (types.is_integer(kind) or types.is_floating(kind)):
            # Text that looks like a time stays text.
            return 0 if types.is_null(kind) else _BOOLEAN if types.is_boolean(kind) else _TEXT
        low, high = (end.as_py() for end in compute().min_max(array).values())
        if types.is_integer(kind):
            return kinds_of_range(low, high).value
        if max(high, -low) >= 2**53:
            raise MaybeRoundedError
        return _REAL

    def join(self, old: Shape, new: Shape, path: Path = ()) -> Shape:
        """The shape of the values of both. It may change `old`."""
        if not isinstance(old, dict | list) and not old:
            return new
        if new in (0, old):
            return old
        if isinstance(old, dict) and isinstance(new, dict):
            for key, part in new.items():
                old[key] = self.join(old.get(key, 0), part, (*path, key))
            return old
        if isinstance(old, list) and isinstance(new, list):
            return [self.join(old[0], new[0], path)]
        scalars = isinstance(old, int) and isinstance(new, int)
        if scalars and (_noun(old) == _noun(new) or self._choice.dtype(path) is not None):
            return old | new
        advice = " State its dtype in columns, such as str." if scalars else ""
        raise ShapeError(path, f"is {_noun(new)} {{}}, but {_noun(old)} before that.{advice}")

    def arrow_type(self, shape: Shape, path: Path = ()) -> Any:
        """What to parse it as. Values that only their stated dtype can hold are parsed as text, and then cast."""
        if isinstance(shape, dict):
            return pa.struct({key: self.arrow_type(part, (*path, key)) for key, part in shape.items()})
        if isinstance(shape, list):
            return pa.list_(self.arrow_type(shape[0], path))
        if not shape:
            return pa.null()
        stated, kind = self._choice.dtype(path), column_type(Kinds(shape), None)
        if stated is None and kind == pa.string() and shape != _TEXT:
            raise ValueError(
                f"The column {printable(column_name(path))!r} has numbers that none of int64, uint64 and float64 holds "
                "exactly. In columns, state np.float64 for it to have them rounded, or Decimal or str to keep them."
            )
        keeps_digits = any(stated is own for own in (str, bytes, Decimal))
        return pa.string() if keeps_digits and shape & _REAL else kind
