"""Checks of the weights that operators draw by."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._core.arguments import real


def as_weights(name: str, values: Any, ndim: int = 1) -> NDArray[np.float64]:
    """Rows of finite weights, none negative, each scaled so that its sum cannot overflow."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.ndim != ndim:
        raise TypeError(f"{name} must be a flat list or array of numbers.")
    array = array.astype(np.float64)
    if (bad := ~np.isfinite(array) | (array < 0)).any():
        raise ValueError(f"{name} must be finite and not negative, but one is {array[bad][0]}.")
    most = array.max(axis=-1, initial=0, keepdims=True)
    if not most.all():
        raise ValueError(f"{name} must have at least one that is above zero.")
    scaled: NDArray[np.float64] = array / most
    return scaled


def exact_shares(name: str, values: Any) -> tuple[Fraction, ...]:
    """Each weight over their sum. A float counts as the decimal that it prints as, so 0.1 is exactly a tenth."""
    weights = []
    for value in values:
        if not 0 <= real(f"Each of {name}", value) < math.inf:
            raise ValueError(f"{name} must be finite and not negative, but one is {value}.")
        weights.append(Fraction(str(value)))
    total = sum(weights)
    if not total:
        raise ValueError(f"{name} must have at least one that is above zero.")
    return tuple(weight / total for weight in weights)


def nearest(number: Fraction) -> int:
    """Rounds, with halves going up."""
    return math.floor(number + Fraction(1, 2))
