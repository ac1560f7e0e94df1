"""Guessing the array behind raw bytes, which carry neither shape nor dtype."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Features = Mapping[str, NDArray[Any] | None]

_LEAST_BYTES = 64


def neighbour(features: Features, key: str, names: str) -> list[int] | None:
    """The positive whole numbers of the feature that best goes with `key`, among those whose name ends as `names`.

    ``image/height`` goes with ``image/encoded``, and a plain ``height`` with any key.
    """
    found = {}
    for other, values in features.items():
        match = re.fullmatch(rf"(?:(.*)[/_.])?(?:{names})", other, re.IGNORECASE)
        if match and key.startswith(match[1] or "") and values is not None and values.dtype == np.int64:
            found[len(match[1] or "")] = values
    best = found[max(found)] if found else np.zeros(0)
    return list(map(int, best)) if best.ndim == 1 and 0 < len(best) <= 8 and best.min() > 0 else None


def guess_array(features: Features, key: str, data: bytes) -> NDArray[Any] | None:
    """The likeliest array: by a shape stored beside it, as floats if they are sensible, or as a square picture."""
    if len(data) < _LEAST_BYTES:
        return None
    height, width = neighbour(features, key, "height"), neighbour(features, key, "width")
    shapes = [neighbour(features, key, "shape")]
    if height and width:
        shapes += [[height[0], width[0], *channels] for channels in ([], [3], [4])]
    for array in _readings(data):
        for shape in shapes:
            if shape and math.prod(shape) == array.size:
                return array.reshape(shape)
    array = _readings(data)[0]
    for channels in ((3,), ()):
        side = math.isqrt(array.size // math.prod(channels))
        if side >= 16 and side * side * math.prod(channels) == array.size and array.dtype == np.uint8:
            return array.reshape(side, side, *channels)
    return array if array.dtype != np.uint8 else None


def _readings(data: bytes) -> list[NDArray[Any]]:
    """The bytes as each dtype for which their values are sensible, likeliest first."""
    found: list[NDArray[Any]] = []
    for dtype in map(np.dtype, ("<f4", "<f8", "<i8", "<i4")):
        if len(data) % dtype.itemsize == 0:
            array = np.frombuffer(data, dtype)
            sample = array[:: 1 + len(array) // 4096]
            with np.errstate(invalid="ignore"):
                sizes = np.abs(sample[sample != 0].astype(np.float64))
            # Other data, read as floats, has wild exponents; read as integers, it fills their high bytes.
            least, most = (1e-12, 1e9) if dtype.kind == "f" else (1, 2**20)
            if sizes.size and sizes.max() < most and np.mean(sizes < least) < 0.02:
                found.append(array)
    return [*found, np.frombuffer(data, np.uint8)]
