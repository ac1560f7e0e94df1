"""What a bytes value holds, judged by its first bytes, and short previews of values. No extra library is needed."""

from __future__ import annotations

import io
import math
import re
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.errors import ParseError, clip, printable
from plait._core.faults import suppress
from plait._storage.cache_folder import size_text
from plait.io import parse_tensor


class Content(NamedTuple):
    kind: str  # such as "JPEG" or "text"; never anything from the value itself
    medium: str = ""  # "image", "audio", "video", "array" or none
    mime: str = ""  # if browsers can show it
    size: tuple[int, int] | None = None  # of a picture: height and width
    detail: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.kind, self.size and f"{self.size[1]}×{self.size[0]}", self.detail]))


TEXT, BINARY = Content("text"), Content("binary")
_SIGNATURES = [
    (re.compile(pattern, re.DOTALL), Content(kind, medium, mime))
    for pattern, kind, medium, mime in [
        (rb"\xff\xd8\xff", "JPEG", "image", "image/jpeg"),
        (rb"\x89PNG\r\n\x1a\n", "PNG", "image", "image/png"),
        (rb"GIF8[79]a", "GIF", "image", "image/gif"),
        (rb"RIFF....WEBP", "WebP", "image", "image/webp"),
        (rb"BM....\0\0\0\0...\0[\x0c\x28\x6c\x7c]\0\0\0", "BMP", "image", "image/bmp"),
        (rb"....ftypavif", "AVIF", "image", "image/avif"),
        (rb"II\*\0|MM\0\*", "TIFF", "image", ""),
        (rb"RIFF....WAVE", "WAV audio", "audio", "audio/wav"),
        (rb"fLaC[\0\x80]", "FLAC audio", "audio", "audio/flac"),
        (rb"OggS\0", "Ogg audio", "audio", "audio/ogg"),
        (rb"ID3[\x02-\x04]\0|\xff[\xfb\xf3\xe3].{10,40}(Xing|Info)", "MP3 audio", "audio", "audio/mpeg"),
        (rb"....ftypM4A ", "M4A audio", "audio", "audio/mp4"),
        (rb"\0\0\0.ftyp", "MP4 video", "video", "video/mp4"),
        (rb"\x1a\x45\xdf\xa3", "Matroska video", "video", "video/webm"),
        (rb"RIFF....AVI ", "AVI video", "video", ""),
        (rb"\x93NUMPY", "NumPy array", "array", ""),
        (rb"\x1f\x8b\x08", "GZIP data", "", ""),
    ]
]
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
# A tensor of a few bytes may stand for any number of repeated values.
_MOST_TENSOR_VALUES = 1 << 26


def as_text(value: bytes) -> str | None:
    """The value as text, if it is UTF-8 with none of the control characters that binary data is full of."""
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return None
    return None if _CONTROLS.search(text) else text


def content_of(value: bytes) -> Content:
    if as_text(value) is not None:
        return TEXT
    for signature, content in _SIGNATURES:
        if signature.match(value):
            return content._replace(size=_picture_size(content.kind, value))
    if form := _tensor_form(value):
        return Content("tensor", "array", detail=f"{form[0]}{form[1]}")
    return BINARY


def _picture_size(kind: str, value: bytes) -> tuple[int, int] | None:
    with suppress(struct.error):
        if kind in ("PNG", "GIF"):
            width, height = (
                struct.unpack_from(">II", value, 16) if kind == "PNG" else struct.unpack_from("<HH", value, 6)
            )
            return height, width
        at = 2
        while kind == "JPEG":
            marker, length = struct.unpack_from(">HH", value, at)
            if 0xFFC0 <= marker <= 0xFFCF and marker not in (0xFFC4, 0xFFC8, 0xFFCC):
                height, width = struct.unpack_from(">HH", value, at + 5)
                return height, width
            if marker < 0xFFC0 or marker == 0xFFDA:
                break
            at += 1 if marker == 0xFFFF else 2 + length
    return None


def _tensor_form(value: bytes) -> tuple[str, list[int]] | None:
    """The dtype's name and the shape of what `serialize_tensor` gives."""
    # Many short strings of bytes are a valid tensor, but a written one starts with its dtype and then its shape.
    if value[0:3:2] == b"\x08\x12":
        with suppress(ParseError):
            return _native.tensor_header(value)
    return None


def array_in(value: bytes) -> NDArray[Any] | None:
    """The array that a serialized tensor or an ``.npy`` file holds, if it can be read."""
    with suppress(ValueError, TypeError, EOFError, ImportError, MemoryError, OverflowError):
        if value.startswith(b"\x93NUMPY"):
            return np.asarray(np.load(io.BytesIO(value), allow_pickle=False))
        if (form := _tensor_form(value)) and math.prod(form[1]) <= _MOST_TENSOR_VALUES:
            return np.asarray(parse_tensor(value, form[0]), object if form[0] == "bytes" else None)
    return None


def preview(value: Any, width: int) -> str:
    """A value or the start of an array, on one line of at most about `width` characters, safe for a terminal."""
    if isinstance(value, np.ndarray) and value.ndim:
        parts: list[str] = []
        for item in value.flat:
            part = preview(item, width if value.size == 1 else max(width // 2, 12))
            if parts and sum(map(len, parts)) + 2 * len(parts) + len(part) + 5 > width:
                break
            parts.append(part)
        return f"[{', '.join(parts + ['…'] * (len(parts) < value.size))}]"
    if isinstance(value, np.ndarray):
        value = value[()]
    if isinstance(value, bytes):
        content = content_of(value)
        if content is BINARY:
            return clip(repr(value[:width]), min(width, 40))
        if content is not TEXT:
            return f"<{clip(f'{content}, {size_text(len(value))}', width - 2)}>"
        value = value[: 4 * width + 4].decode(errors="ignore")
    if isinstance(value, str):
        return f'"{clip(printable(value[: width + 1]), width - 2)}"'
    return str(value) if isinstance(value, np.number | int | float) else clip(printable(str(value)), width)
