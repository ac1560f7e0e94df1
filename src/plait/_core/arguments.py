"""Checks of the arguments that operators are built with."""

from __future__ import annotations

import numbers
import operator
from typing import Any

AUTOTUNE = -1


def integer(name: str, value: Any, least: int | None = None, most: int | None = 2**63 - 1) -> int:
    """The value as an int within the bounds."""
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most}, not {number}.")
    return number


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    return float(value)


def tunable(name: str, value: Any, least: int = 1) -> int | None:
    """A count, or None for None and `AUTOTUNE`."""
    if value is None or integer(name, value) == AUTOTUNE:
        return None
    return integer(name, value, least)


def function(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}.")
    return value


def choice(name: str, value: Any, *allowed: str) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")
    return value
