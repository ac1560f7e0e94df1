"""The eight ways in which a picture can be stored, numbered as in EXIF. The first is upright."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from plait import _native


def from_exif(exif: Any) -> int:
    return _native.exif_orientation(exif.removeprefix(b"Exif\0\0")) if isinstance(exif, bytes) else 1


def from_matrix(a: int, b: int, c: int, d: int) -> int:
    """From the corner of a video's display matrix, to the nearest quarter turn."""
    if abs(a) + abs(d) >= abs(b) + abs(c):
        return ((1, 2), (4, 3))[d < 0][a < 0]
    return ((5, 6), (8, 7))[b < 0][c < 0]


def degrees(orientation: int) -> int:
    """How far `upright` turns a picture anticlockwise, before it mirrors it left to right if it does."""
    return (0, 0, 180, 180, 270, 270, 90, 90)[orientation - 1]


def sides(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation >= 5 else size


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    swapped = pixels.swapaxes(0, 1) if orientation >= 5 else pixels
    return swapped[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def as_stored(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    return upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))
