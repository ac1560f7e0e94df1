"""Decoding and resizing pictures."""

from __future__ import annotations

import functools
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.chunk import Items
from plait._core.faults import suppress
from plait._core.fused.columns import load
from plait._core.fused.program import Shared
from plait._core.specs import TensorSpec
from plait._core.system.threads import thread_count
from plait._media import jpeg, pillow
from plait._media.decoder import Decoder
from plait._media.source import MAX_PIXELS, Broken, Size

_INTERPOLATED = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))


def resize(array: NDArray[Any], size: Size, nearest: bool, mirrored: bool = False) -> NDArray[Any]:
    dtype = array.dtype.newbyteorder("=")
    working = dtype if nearest or dtype in _INTERPOLATED else np.dtype(np.float64)
    if (
        working != dtype
        and dtype.kind in "iu"
        and dtype.itemsize == 8
        and np.abs(array, dtype=float).max(initial=0) > 2**53
    ):
        raise ValueError('Integers beyond 2**53 would lose digits if they were interpolated. Resize them by "nearest".')
    resized = _native.resize(np.require(array, working, ("C", "A")), array.shape[:2], size, nearest, mirrored)
    return resized if working == dtype else (np.rint(resized) if dtype.kind in "iub" else resized).astype(dtype)


def decode_mask(data: bytes, size: Size | None, upright: bool = False) -> NDArray[Any]:
    mask = pillow.decode_mask(_ended(data), upright)
    return np.array(mask, order="C") if size is None else resize(mask, size, True)


def mask_decoder(size: Size | None, upright: bool = False) -> Decoder:
    pillow.load_pillow()
    spec = TensorSpec(size or (None, None), np.uint8)
    return Decoder(("mask", size, upright), spec, lambda data: decode_mask(data, size, upright), exact=False)


def _ended(data: bytes) -> bytes:
    """A JPEG that lacks only its end marker, with it. Of the decoders, only the native one can tell that from a cut."""
    if not data.startswith(jpeg.SIGNATURE) or not is_native():
        return data
    return jpeg.with_end(data, lambda ended: _native.is_whole_jpeg(ended, MAX_PIXELS))


def image_decoder(size: Size | None, channels: int, *, upright: bool = False, on_trial: bool = False) -> Decoder:
    """JPEGs are decoded on the native pool if that has the library, and all else by Pillow.

    Args:
        on_trial: Use the library without asking `is_native`, which is the caller.
    """

    def with_pillow(data: bytes) -> NDArray[Any]:
        return pillow.decode_image(_ended(data), channels, size, upright)

    def kernel() -> _native.Kernel | None:
        return _native.decode_jpeg(size or (0, 0), channels, MAX_PIXELS, upright) if on_trial or is_native() else None

    pillow.load_pillow()
    spec = TensorSpec((*(size or (None, None)), channels), np.uint8)
    return Decoder(("image", size, channels, upright), spec, with_pillow, kernel, note=_jpeg_note)


def _jpeg_note() -> str:
    if not is_native():
        return "JPEGs are decoded by Pillow on Python's threads, and whole, since its libjpeg-turbo cannot be reached."
    from PIL import features

    return f"JPEGs are decoded natively, by Pillow's libjpeg-turbo {features.version('libjpeg_turbo')}."


def decode_one(data: bytes, decoder: Decoder) -> Any:
    # Outside a pipeline nothing has sized the pool yet, and callers on several threads would take turns.
    thread_count()
    program = Shared().program(1)
    finish = decoder.apply(load(program, Items([data])), lambda error: Broken(error.reason)).request(program)
    return program.shared.submit(finish)().rows()[0]


@functools.cache
def is_native() -> bool:
    """Whether Pillow's libjpeg-turbo was found, decodes a sample exactly as Pillow does, and reports a hole in it."""
    library = pillow.load_pillow()
    if not _native.link_jpeg(getattr(library.core, "__file__", "")):
        return False
    pixels, file = (np.arange(64 * 64 * 3) * 37 % 251).astype(np.uint8).reshape(64, 64, 3), io.BytesIO()
    library.fromarray(pixels).save(file, "JPEG")
    sample, decoder, same = file.getvalue(), image_decoder(None, 3, on_trial=True), False
    with suppress(Broken, ValueError):
        same = np.array_equal(decode_one(sample, decoder), pillow.decode_image(sample, 3, None))
        decode_one(sample[:-500] + sample[-2:], decoder)
        return False
    return same
