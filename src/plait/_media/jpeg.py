"""Borrowing Pillow's libjpeg-turbo for the native pool, which calls it with no Python in between."""

from __future__ import annotations

import functools
import io

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.errors import ParseError
from plait._media.pillow import decode_image, load_pillow
from plait._media.source import MAX_PIXELS, check_pixels


@functools.cache
def is_native() -> bool:
    """Whether the library was found, and decodes a window of a sample exactly as Pillow does."""
    pillow = load_pillow()
    if not _native.link_jpeg(getattr(pillow.core, "__file__", "")):
        return False
    pixels, file = (np.arange(64 * 64 * 3) * 37 % 251).astype(np.uint8).reshape(64, 64, 3), io.BytesIO()
    pillow.fromarray(pixels).save(file, "JPEG")
    sample, window = file.getvalue(), np.empty((17, 18, 3), np.uint8)
    try:
        _native.render([sample], np.array([[33.0, 25, 17, 18, 0]]), [window], True).result()
    except (ParseError, ValueError):
        return False
    return np.array_equal(window, decode_image(sample, 3, None)[0][33:50, 25:43])


def most_native_pixels() -> int:
    """The size of the largest JPEG that the native pool may decode, which is 0 if it has no library."""
    return MAX_PIXELS if is_native() else 0


def native_sizes(encoded: list[bytes]) -> NDArray[np.int64]:
    """The height and width of each picture that the native pool can decode, and zeros for the others."""
    sizes = _native.probe_jpegs(encoded)
    if not (sizes.any() and is_native()):
        return np.zeros_like(sizes)
    for row in np.flatnonzero(sizes[:, 0] * sizes[:, 1] > MAX_PIXELS).tolist():
        height, width = sizes[row].tolist()
        check_pixels(height, width, row)
    return sizes
