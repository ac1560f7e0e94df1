"""Decoding one picture with Pillow, by its content."""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.errors import warn
from plait._core.faults import pass_on_interrupt
from plait._core.system.extras import require
from plait._media import jpeg, orientation, png
from plait._media.depths import Depth, depth_of
from plait._media.source import MAX_PIXELS, Broken, Size, check_pixels

# Pillow knows many more, of which some run other programs (EPS) and most are little tested against bad input.
_COMMON_FORMATS, _RARER_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM"), ("WEBP", "TIFF", "JPEG2000", "AVIF")
_ORIENTATION_TAG = 274
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@functools.cache
def load_pillow() -> Any:
    return require("PIL.Image", "Decoding images", "pillow", "image")


def _open(data: bytes) -> Any:
    pillow = load_pillow()
    pillow.preinit()
    # Loading the rarer formats' modules is slow, so the common ones are tried without them.
    with contextlib.suppress(pillow.UnidentifiedImageError):
        return pillow.open(io.BytesIO(data), formats=_COMMON_FORMATS)
    pillow.init()
    return pillow.open(io.BytesIO(data), formats=[name for name in _RARER_FORMATS if name in pillow.OPEN])


class _Opened(NamedTuple):
    picture: Any
    depth: Depth
    exif: bytes | None
    turned: int  # the orientation that Pillow applies by itself

    def pixels(self, picture: Any) -> NDArray[Any]:
        return orientation.as_stored(np.asarray(picture), self.turned)

    def orientation(self) -> int:
        return self.turned if self.picture.format == "TIFF" else orientation.from_exif(self.exif)


@contextlib.contextmanager
def _opened(data: bytes, alpha: bool) -> Iterator[_Opened]:
    """The picture, checked as far as its format allows. Whatever Pillow raises in the block becomes `Broken`."""
    pillow, exif = load_pillow(), None
    try:
        if data.startswith(png.SIGNATURE):
            data, exif = png.checked(data, alpha)
        elif data.startswith(jpeg.SIGNATURE):
            data, exif = jpeg.without_metadata(data)
        with _open(data) as picture:
            check_pixels(picture.height, picture.width)
            turned = picture.getexif().get(_ORIENTATION_TAG) if picture.format == "TIFF" else 1
            exif = exif or picture.info.get("exif")
            yield _Opened(picture, depth_of(picture, data), exif, int(turned) if turned in range(1, 9) else 1)
    except (Broken, MemoryError):
        raise
    except pillow.UnidentifiedImageError:
        found = f"It starts with {data[:8]!r}." if data else "It is empty."
        raise Broken(f"is not an image in a supported format, or its header is damaged. {found}") from None
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        limit = min(MAX_PIXELS, 2 * pillow.MAX_IMAGE_PIXELS)
        raise Broken(f"has more pixels than the limit of {limit:,}. Tile or shrink it.") from None
    except Exception as error:
        pass_on_interrupt(error)
        raise Broken(f"is a damaged image: {str(error).rstrip('.') or type(error).__name__}.") from None


def decode_image(data: bytes, channels: int, size: Size | None, upright: bool = False) -> NDArray[Any]:
    """uint8 (height, width, channels)."""
    with _opened(data, channels == 4) as opened:
        picture, turn = opened.picture, opened.orientation() if upright else 1
        least = orientation.sides(size, turn)[::-1] if size else picture.size
        # A JPEG is decoded at the smallest scale that is still large enough, and can then end within a pixel.
        scalable = data.startswith(jpeg.SIGNATURE) and not jpeg.is_lossless(data)
        draft = picture.draft("L" if channels == 1 else None, least) if scalable else None
        picture = _eight_bits(picture, opened.depth)
        pixels = opened.pixels(picture if picture.mode == _MODES[channels] else picture.convert(_MODES[channels]))
    pixels = pixels.reshape(*pixels.shape[:2], channels)
    if draft and size:
        _, _, width, height = draft[1]
        pixels, size = _native.resize(pixels, (height, width), least[::-1], False, False), None
    pixels = np.ascontiguousarray(orientation.upright(pixels, turn))
    return pixels if size is None else _native.resize(pixels, pixels.shape[:2], size, False, False)


def _eight_bits(picture: Any, depth: Depth) -> Any:
    """The picture with its values over the range of a byte, and any transparent colour as alpha."""
    if picture.mode == "F":
        raise Broken("holds floating-point pixels, which have no one meaning as uint8.")
    clear = picture.info.get("transparency")
    if picture.mode.startswith("I"):
        values = _sixteen_bits(picture)
        shown = (values >> (depth.full.bit_length() - 8)).astype(np.uint8)
        shown = ~shown if depth.white_is_zero else shown
    elif picture.mode in ("L", "LA", "RGB", "RGBA") and (depth.full < 255 or (clear and depth.top < 255)):
        values = depth._replace(bias=0).stored(np.asarray(picture))
        shown = np.rint(values * (255 / depth.top)).astype(np.uint8)
    else:
        return picture.convert("RGBA") if picture.mode == "P" and clear is not None else picture
    if clear is not None:
        shown = np.dstack([shown, (values != clear) * np.uint8(255)])
    return load_pillow().fromarray(shown)


def _sixteen_bits(picture: Any) -> NDArray[np.uint16]:
    values = np.asarray(picture)
    if values.dtype.kind == "i" and not 0 <= values.min() <= values.max() <= 0xFFFF:
        raise Broken("holds values that do not fit in 16 bits.")
    return values.astype(np.uint16)


def _not_a_mask(why: str) -> Broken:
    return Broken(
        f"is not a mask of class indices: it {why}. "
        "Store it as a grey or palette PNG, or read it with ImageFeature and map its colours to classes."
    )


def decode_mask(data: bytes, upright: bool = False) -> NDArray[Any]:
    """The class indices, (height, width): uint8, or uint16 if they are stored in more than 8 bits."""
    with _opened(data, False) as opened:
        mode, depth = opened.picture.mode, opened.depth
        if not mode.startswith("I") and mode not in ("1", "L", "P", "LA", "La", "PA", "RGB", "RGBA"):
            raise Broken(f"is not a mask: its pixels are of mode {mode}, not class indices.")
        if depth.loss:
            raise _not_a_mask(depth.loss)
        values = opened.pixels(_sixteen_bits(opened.picture) if mode.startswith("I") else opened.picture)
        if mode.startswith("RGB") and (values[..., 1:3] != values[..., :1]).any():
            raise _not_a_mask("is in colour")
        values = values[..., 0] if values.ndim == 3 else values
        values = depth.stored(values.astype(np.uint8) if mode == "1" else values)
        turn = opened.orientation() if upright else 1
    if data[:2] in (b"P1", b"P4"):
        warn(
            "A PBM file stores black as 1, and as a mask it gives 1 for white, as Pillow and OpenCV do. "
            "For the stored bits, write 1 - mask. A 1-bit PNG has no such doubt."
        )
    return orientation.upright(values, turn)
