"""Checks of the steps' arguments. Each gives plain data in one form, since a step's repr goes into states."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from plait._core.arguments import choice, integer, real
from plait._media.source import Size, as_size

Sides = int | Sequence[int]
Values = float | Sequence[float]

MOST_SIDE = 2**26


def finite(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    number = real(name, value)
    if not (math.isfinite(number) and least <= number <= most):
        bounds = f" of at least {least:g}" if most == math.inf else f" from {least:g} to {most:g}"
        raise ValueError(f"{name} must be a finite number{bounds * (least > -math.inf)}, not {number}.")
    return number


def as_numbers(
    name: str, values: Any, *counts: int, least: float = -math.inf, most: float = math.inf
) -> tuple[Any, ...]:
    """One number or several, as floats. If `counts` are given, there must be one of those many."""
    values = values.tolist() if hasattr(values, "tolist") else values
    found = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)
    if not found or (counts and len(found) not in counts):
        wanted = " or ".join(map(str, counts)) or "one or more"
        raise ValueError(f"{name} must be {wanted} numbers, not {values!r}.")
    return tuple(finite(name, value, least, most) for value in found)


def as_range(name: str, pair: Any, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    low, high = as_numbers(name, pair, 2, least=least, most=most)
    if low > high:
        raise ValueError(f"{name} must be (least, most), not {(low, high)}.")
    return low, high


def positive_range(name: str, pair: Any) -> tuple[float, float]:
    low, high = as_range(name, pair, 0)
    if not low:
        raise ValueError(f"{name} must be above 0, not {(low, high)}.")
    return low, high


def as_interpolation(interpolation: Any) -> str:
    # torchvision's InterpolationMode has these names as its values.
    return choice("interpolation", getattr(interpolation, "value", interpolation), "nearest", "bilinear", "bicubic")


def whole_numbers(name: str, values: Any, least: int, *counts: int) -> tuple[int, ...]:
    found = (values,) if isinstance(values, numbers.Number | str | None) else tuple(values)
    if len(found) not in counts:
        raise ValueError(f"{name} must be {' or '.join(map(str, counts))} integers, not {values!r}.")
    return tuple(integer(name, value, least, MOST_SIDE) for value in found)


def as_sides(name: str, size: Any) -> Size:
    """One side for both, or two."""
    sides = whole_numbers(name, size, 1, 1, 2)
    return as_size((sides[0], sides[-1]))


def as_fill(name: str, fill: Any) -> float | tuple[float, ...]:
    """One value, or one for each channel."""
    values = as_numbers(name, 0 if fill is None else fill)
    return values if len(values) > 1 else float(values[0])


def listed(fill: float | tuple[float, ...] | None) -> list[float]:
    """What `as_fill` gave, or zero for None, as native code takes it."""
    return list(fill) if isinstance(fill, tuple) else [fill or 0]
