"""Getting the stored values from Pillow, which rescales, inverts or misreads those of some depths and layouts."""

from __future__ import annotations

import enum
import io
import re
import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._media.source import Broken


class _Tag(enum.IntEnum):
    """TIFF's tags."""

    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    STRIP_OFFSETS = 273
    SAMPLES = 277
    STRIP_LENGTHS = 279
    PLANAR = 284
    TILE_OFFSETS = 324
    TILE_LENGTHS = 325
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339


# Values of those tags.
_UNCOMPRESSED, _DEFLATED = 1, (8, 32946)
_INTERLEAVED, _IN_PLANES = 1, 2
_WHITE_IS_ZERO, _LOWEST_BIT_FIRST, _PREMULTIPLIED, _SIGNED = 0, 2, 1, 2


class Depth(NamedTuple):
    """How the values that Pillow gives for a picture relate to the stored ones.

    Attributes:
        top: The greatest value that can be stored.
        full: What Pillow makes of that value.
        negative: Pillow's values run the other way, so that 0 is black.
        white_is_zero: They do not, and should in a picture.
        bias: What Pillow has added to signed values.
        loss: Why the stored values cannot be had from Pillow's, if that is so. It follows "it".
    """

    top: int = 255
    full: int = 255
    negative: bool = False
    white_is_zero: bool = False
    bias: int = 0
    loss: str = ""

    def stored(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.full != self.top:
            values = np.rint(values * (self.top / self.full)).astype(values.dtype)
        if values.min() < self.bias:
            raise Broken("holds negative values.")
        return self.top - values if self.negative else values - self.bias if self.bias else values


_DEEP = Depth(0xFFFF, 0xFFFF)
_DEEP_CHANNELS = Depth(loss="has several channels of more than 8 bits")


def _retile(picture: Any, layout: Callable[[str], str]) -> None:
    """Changes the name of the layout from which Pillow will unpack the pixels."""
    tiles = [(tile, (layout(tile[3][0]), *tile[3][1:])) for tile in picture.tile]
    picture.tile = [tile._replace(args=args) if hasattr(tile, "args") else (*tile[:3], args) for tile, args in tiles]


def _png(picture: Any, data: bytes) -> Depth:
    bits = data[24]
    if bits == 16:
        return _DEEP if picture.mode.startswith("I") else _DEEP_CHANNELS
    return Depth(2**bits - 1) if picture.mode == "L" else Depth()


def _pnm(picture: Any, data: bytes) -> Depth:
    if picture.mode in ("1", "F"):
        return Depth()
    top = int(re.sub(rb"#[^\r\n]*[\r\n]?", b"", data[: picture.tile[0][2]]).split()[3])
    if data[:2] in (b"P5", b"P6") and top not in (255, 0xFFFF):
        count = picture.width * picture.height * len(picture.getbands())
        # Pillow would clip them.
        if np.frombuffer(data, ">u2" if top > 255 else "u1", count, picture.tile[0][2]).max() > top:
            raise Broken(f"is a damaged image: it holds values above its stated maximum of {top}.")
    return Depth(top) if top <= 255 else Depth(top, 0xFFFF) if picture.mode == "I" else _DEEP_CHANNELS


def _bmp(picture: Any, data: bytes) -> Depth:
    bits = data[24 if data[14] == 12 else 28]
    # Pillow takes a palette of greys to mean a byte for each pixel, and one of black and white to mean a bit.
    if picture.mode in ("1", "L") and bits != (1 if picture.mode == "1" else 8):
        greys = b"\0\0\0\xff\xff\xff" if picture.mode == "1" else np.arange(256, dtype=np.uint8).repeat(3).tobytes()
        from PIL import ImagePalette

        setattr(picture, "_mode" if hasattr(picture, "_mode") else "mode", "P")
        picture.palette = ImagePalette.raw("RGB", greys)
        _retile(picture, lambda _: "P" if bits == 8 else f"P;{bits}")
    return Depth(loss="has 16 bits of colour") if bits == 16 else Depth()


def _check_deflated(tags: Any, data: bytes, most: int) -> None:
    """libtiff stops inflating a strip when it has the pixels, which can be before the checksum."""
    offsets = tags.get(_Tag.STRIP_OFFSETS) or tags.get(_Tag.TILE_OFFSETS, ())
    lengths = tags.get(_Tag.STRIP_LENGTHS) or tags.get(_Tag.TILE_LENGTHS, ())
    for at, length in zip(offsets, lengths, strict=False):
        inflater = zlib.decompressobj()
        most -= length + len(inflater.decompress(data[at : at + length], most))
        if most <= 0:
            break


def _tiff(picture: Any, data: bytes) -> Depth:
    tags = picture.tag_v2
    bits, compression = tags.get(_Tag.BITS, (1,))[0], tags.get(_Tag.COMPRESSION, _UNCOMPRESSED)
    grey, signed = len(picture.getbands()) == 1, tags.get(_Tag.SAMPLE_FORMAT, (1,))[0] == _SIGNED
    if compression in _DEFLATED:
        _check_deflated(tags, data, len(data) + 16 * (picture.width + 1024) * (picture.height + 1024))
    if compression != _UNCOMPRESSED:
        # libtiff has already put these in the machine's byte order.
        _retile(picture, lambda layout: re.sub(r"^(I;\d+)B?S$", r"\1NS", layout))
    elif tags.get(_Tag.PLANAR) == _IN_PLANES:
        # Pillow reads each plane as plain bytes.
        if tags.get(_Tag.SAMPLES, 1) == 1:
            tags[_Tag.PLANAR] = _INTERLEAVED
            picture._setup()
        elif bits == 16 and picture.mode != "CMYK":
            _retile(picture, lambda layout: f"{layout};16{'L' if data[:2] == b'II' else 'B'}")
        elif bits != 8 or tags.get(_Tag.FILL_ORDER) == _LOWEST_BIT_FIRST:
            raise Broken(f"is a TIFF of separate {bits}-bit planes, which is not supported.")
    if signed and bits == 8 and np.asarray(picture).max() > 127:
        raise Broken("holds negative values.")
    if bits > 8:
        top = min(2**bits - 1, 0xFFFF)
        return Depth(top, top, white_is_zero=tags.get(_Tag.PHOTOMETRIC) == _WHITE_IS_ZERO) if grey else _DEEP_CHANNELS
    if tags.get(_Tag.EXTRA_SAMPLES, ())[:1] == (_PREMULTIPLIED,) and np.asarray(picture)[..., -1].min() < 255:
        return Depth(loss="is multiplied by its alpha")
    if picture.mode in ("1", "L"):
        negative = tags.get(_Tag.PHOTOMETRIC, _WHITE_IS_ZERO) == _WHITE_IS_ZERO
        return Depth(2**bits - 1, 1 if picture.mode == "1" else 255, negative)
    return Depth()


def _jpeg2000(picture: Any, data: bytes) -> Depth:
    at = 0
    while data[:2] != b"\xff\x4f" and at < len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        if name == b"jp2c":
            at += 16 if length == 1 else 8
            break
        at += max(int.from_bytes(data[at + 8 : at + 16]) if length == 1 else length, 8)
    signed, bits = data[at + 42] >> 7, (data[at + 42] & 127) + 1
    room = 16 if picture.mode.startswith("I") else 8
    if bits > room == 8 and not (values := np.asarray(picture)).all():
        # Pillow rounds the brightest values up to 256, which is 0. Told that they have 8 bits, it clips them instead.
        shallow = bytearray(data)
        shallow[at + 42 : at + 42 + 3 * values.shape[2] : 3] = bytes([signed << 7 | 7] * values.shape[2])
        wrapped = (values == 0) & (np.asarray(type(picture)(io.BytesIO(shallow))) > 127)
        picture.frombytes((values - wrapped).tobytes())
    if bits > room:
        return _DEEP_CHANNELS if room == 8 else Depth(0xFFFF, 0xFFFF, loss="has more than 16 bits")
    return Depth(2**bits - 1, (2**bits - 1) << (room - bits), bias=signed << (bits - 1))


def _avif(picture: Any, data: bytes) -> Depth:
    return Depth(loss="has more than 8 bits") if data[data.find(b"av1C") + 6] & 0x40 else Depth()


_FORMATS = {"PNG": _png, "PPM": _pnm, "BMP": _bmp, "TIFF": _tiff, "JPEG2000": _jpeg2000, "AVIF": _avif}


def depth_of(picture: Any, data: bytes) -> Depth:
    """Call it before the picture is loaded: it also corrects how Pillow will read some layouts."""
    return _FORMATS[picture.format](picture, data) if picture.format in _FORMATS else Depth()
