"""Decoding one picture with Pillow, by its content."""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._core.extras import require
from plait._media.source import MAX_PIXELS, Broken, check_pixels

# Pillow knows many more, of which some run other programs (EPS) and most are little tested against bad input.
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@functools.cache
def load_pillow() -> Any:
    return require("PIL.Image", "Decoding images", "pillow", "image")


def _open(data: bytes) -> Any:
    pillow = load_pillow()
    pillow.preinit()
    # Loading the rarer formats' modules is slow, so the common ones are tried without them.
    with contextlib.suppress(pillow.UnidentifiedImageError):
        return pillow.open(io.BytesIO(data), formats=_FORMATS[:5])
    pillow.init()
    return pillow.open(io.BytesIO(data), formats=[name for name in _FORMATS[5:] if name in pillow.OPEN])


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    """The picture with only its header read. Whatever Pillow raises in the block becomes `Broken`."""
    pillow = load_pillow()
    try:
        with _open(data) as picture:
            check_pixels(picture.height, picture.width)
            yield picture
    except (Broken, MemoryError):
        raise
    except pillow.UnidentifiedImageError:
        found = f"It starts with {data[:8]!r}." if data else "It is empty."
        raise Broken(f"is not an image in a supported format, or its header is damaged. {found}") from None
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        limit = min(MAX_PIXELS, 2 * pillow.MAX_IMAGE_PIXELS)
        raise Broken(f"has more pixels than the limit of {limit:,}. Tile or shrink it.") from None
    except Exception as error:
        raise Broken(f"is a damaged image: {str(error).rstrip('.') or type(error).__name__}.") from None


def decode_image(data: bytes, channels: int, least: tuple[int, int] | None) -> tuple[NDArray[Any], tuple[float, float]]:
    """uint8 (height, width, channels), and how much of it is the picture.

    A JPEG is decoded at the smallest scale that is still the `least` size, and can then end within a pixel.
    """
    with _opened(data) as picture:
        draft = picture.draft("L" if channels == 1 else None, least[::-1] if least else picture.size)
        width, height = draft[1][2:] if draft else picture.size
        if picture.mode == "F":
            raise Broken("holds floating-point pixels, which have no one meaning as uint8.")
        if picture.mode.startswith("I"):
            picture = load_pillow().fromarray((_sixteen_bits(picture) >> 8).astype(np.uint8))
        if picture.mode == "P" and "transparency" in picture.info:
            picture = picture.convert("RGBA")
        if picture.mode != _MODES[channels]:
            picture = picture.convert(_MODES[channels])
        return np.asarray(picture).reshape(picture.height, picture.width, channels), (height, width)


def _sixteen_bits(picture: Any) -> NDArray[np.uint16]:
    values = np.asarray(picture)
    if values.dtype.kind == "i" and not 0 <= values.min() <= values.max() <= 0xFFFF:
        raise Broken("holds values that do not fit in 16 bits.")
    return values.astype(np.uint16)


def decode_mask(data: bytes) -> NDArray[Any]:
    """The class indices, (height, width): uint8, or uint16 if that is how they are stored."""
    with _opened(data) as picture:
        if picture.mode.startswith("I"):
            return _sixteen_bits(picture)
        if picture.mode not in ("1", "L", "P", "LA", "PA", "RGB", "RGBA"):
            raise Broken(f"is not a mask: its pixels are of mode {picture.mode}, not class indices.")
        depth = data[24] if picture.format == "PNG" else 8
        values = np.asarray(picture)
        if values.ndim == 3:
            coloured = picture.mode.startswith("RGB") and (values[..., 1:3] != values[..., :1]).any()
            if coloured or depth == 16:
                raise Broken(
                    "is not a mask of class indices: it is "
                    f"{'in colour' if coloured else '16-bit with several channels'}"
                    ". Store it as a grey or palette PNG, or read it with ImageFeature and map its colours to classes."
                )
            return np.ascontiguousarray(values[..., 0])
        if picture.mode == "1":
            return values.astype(np.uint8)
        # Pillow stretches 2-bit and 4-bit grey to the full range.
        return values // np.uint8(255 // (2**depth - 1)) if picture.mode == "L" and depth < 8 else values
