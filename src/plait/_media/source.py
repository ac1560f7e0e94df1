"""Where encoded media comes from, and how its faults are reported."""

from __future__ import annotations

import contextlib
import io
import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from plait._core.arguments import integer, real
from plait._core.errors import ParseError

Source = bytes | bytearray | memoryview | str | os.PathLike[str]
Size = tuple[int, int]

# 8192 × 8192. A header of a few bytes can ask for any amount of memory.
MAX_PIXELS = 2**26


class Broken(Exception):
    """A fault in the media. The text has no subject ("is not an image."): whoever knows the place supplies one."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def check_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Broken(f"is {height} × {width} pixels, more than the limit of {MAX_PIXELS:,}. Tile or shrink it.")


@contextlib.contextmanager
def opened(source: Any) -> Iterator[BinaryIO]:
    """Bytes or a local file, open for reading. `Broken` from the block becomes a `ParseError`."""
    if isinstance(source, bytes | bytearray | memoryview):
        path = None
    elif isinstance(source, str | os.PathLike):
        path = os.fsdecode(source)
    else:
        raise TypeError(f"source must be bytes or a path, not {type(source).__name__}.")
    with io.BytesIO(source) if path is None else open(path, "rb") as file:
        try:
            yield file
        except Broken as fault:
            raise ParseError(f"{'The data' if path is None else 'the file'} {fault.reason}", path) from None


def as_size(size: Any) -> Size:
    try:
        height, width = size
    except (TypeError, ValueError):
        raise TypeError(f"size must be (height, width), not {size!r}.") from None
    height, width = integer("The height", height, 1), integer("The width", width, 1)
    if height * width > MAX_PIXELS:
        raise ValueError(f"size {(height, width)} is more than the limit of {MAX_PIXELS:,} pixels.")
    return height, width


def as_channels(channels: Any) -> int:
    count = integer("channels", channels)
    if count not in (1, 3, 4):
        raise ValueError(f"channels must be 1 (grey), 3 (RGB) or 4 (RGBA), not {count}.")
    return count


def as_seconds(name: str, value: Any) -> float:
    seconds = real(name, value)
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{name} must be a finite number of seconds, 0 or more, not {seconds}.")
    return seconds
