"""Decoding and resizing many pictures at once, each straight into its row of the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.errors import ParseError
from plait._core.threads import thread_count
from plait._media import jpeg
from plait._media.pillow import decode_image, decode_mask
from plait._media.source import Broken, Size, map_rows

# A row for each picture: top, left, height, width, mirrored. See `View` in native/bindings/images.cpp.
Views = NDArray[np.float64]
# Stacked if they have one shape and dtype.
Pictures = NDArray[Any] | list[NDArray[Any]]

_UINT8 = np.dtype(np.uint8)
_INTERPOLATED = (_UINT8, np.dtype(np.float32), np.dtype(np.float64))


class Opened(NamedTuple):
    """Pictures whose sizes are known: arrays, or JPEGs with these `channels` that are still to be decoded."""

    sources: list[Any]
    sizes: NDArray[np.int64]
    channels: int = 0


def of_arrays(arrays: Sequence[NDArray[Any]]) -> Opened:
    sources = [array if array.flags.carray else np.require(array, requirements=("C", "A")) for array in arrays]
    return Opened(sources, np.array([array.shape[:2] for array in arrays], np.int64))


def open_images(encoded: list[bytes], channels: int) -> Opened:
    """Decodes only those that cannot be decoded in part."""
    sources: list[Any] = list(encoded)
    sizes = jpeg.native_sizes(encoded)
    rows = np.flatnonzero(sizes[:, 0] == 0).tolist()
    for row, pixels in zip(rows, map_rows(lambda at: decode_image(encoded[at], channels, None)[0], rows), strict=True):
        sources[row], sizes[row] = pixels, pixels.shape[:2]
    return Opened(sources, sizes, channels)


def open_masks(encoded: list[bytes]) -> Opened:
    return of_arrays(map_rows(lambda row: decode_mask(encoded[row]), range(len(encoded))))


def whole(sizes: Any) -> Views:
    views = np.zeros((len(sizes), 5))
    views[:, 2:4] = sizes
    return views


def _allocate(forms: list[tuple[tuple[int, ...], np.dtype[Any]]]) -> Pictures:
    if forms.count(forms[0]) == len(forms):
        return _native.empty((len(forms), *forms[0][0]), forms[0][1])
    return [_native.empty(*form) for form in forms]


def _wait(job: _native.Pending) -> None:
    # Outside a pipeline nothing has sized the pool yet, and callers on several threads would take turns.
    thread_count()
    try:
        job.result()
    except ParseError as error:
        raise Broken(error.reason, error.record) from None


def render(pictures: Opened, views: Views, size: Size | None, nearest: bool) -> Pictures:
    """Each picture's view at this size, or with no size the picture as it is."""
    sources = pictures.sources
    forms = [((pictures.channels,), _UINT8) if type(s) is bytes else (s.shape[2:], s.dtype) for s in sources]
    if not nearest and any(dtype not in _INTERPOLATED for _, dtype in set(forms)):
        widened = of_arrays([source.astype(np.float64) for source in sources])
        results = zip(render(widened, views, size, False), forms, strict=True)
        return [_narrowed(result, dtype) for result, (_, dtype) in results]
    if any(not dtype.isnative for _, dtype in set(forms)):
        swapped = of_arrays([source.astype(source.dtype.newbyteorder("=")) for source in sources])
        return render(swapped, views, size, nearest)
    sizes = [size] * len(sources) if size else pictures.sizes.tolist()
    out = _allocate([((*sides, *rest), dtype) for sides, (rest, dtype) in zip(sizes, forms, strict=True)])
    _wait(_native.render(sources, views, list(out), nearest))
    return out


def _narrowed(values: NDArray[np.float64], dtype: np.dtype[Any]) -> NDArray[Any]:
    return (np.rint(values) if dtype.kind in "iub" else values).astype(dtype.newbyteorder("="))


def resize(array: NDArray[Any], size: Size, nearest: bool) -> NDArray[Any]:
    pictures = of_arrays([array])
    resized: NDArray[Any] = render(pictures, whole(pictures.sizes), size, nearest)[0]
    return resized


def decode_images(encoded: list[bytes], channels: int) -> Pictures:
    pictures = open_images(encoded, channels)
    return render(pictures, whole(pictures.sizes), None, True)


def decode_into(encoded: bytes, out: NDArray[np.uint8]) -> None:
    """Decodes a picture at the size, and with the channels, of `out`."""
    if jpeg.native_sizes([encoded]).any():
        return _wait(_native.render_jpeg(encoded, out))
    pixels, extent = decode_image(encoded, out.shape[2], (out.shape[0], out.shape[1]))
    _wait(_native.render([pixels], whole([extent]), [out], False))


def decode_masks(encoded: list[bytes], size: Size | None) -> Pictures:
    def decode(row: int) -> NDArray[Any]:
        mask = decode_mask(encoded[row])
        return np.array(mask) if size is None else resize(mask, size, True)

    return map_rows(decode, range(len(encoded)))
