"""Where encoded media comes from, and how its faults are reported."""

from __future__ import annotations

import contextlib
import io
import math
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core.arguments import integer, real
from plait._core.errors import ParseError
from plait._storage.urls import shown

Source = bytes | bytearray | memoryview | str | os.PathLike[str]
Size = tuple[int, int]

# 8192 × 8192. A header of a few bytes can ask for any amount of memory.
MAX_PIXELS = 2**26
_NAME = re.compile(r"\w+://\S+|[^<>{}\"]+\.[A-Za-z]\w{1,4}")


class Broken(Exception):
    """A fault in the media. The text has no subject ("is not an image."): whoever knows the place supplies one."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Excerpt(NamedTuple):
    """Some of a file, behind a header that is not in it."""

    header: bytes
    start: int
    stop: int


def explained(fault: Broken, data: bytes | bytearray | memoryview) -> str:
    """The reason, unless what failed to decode is a file's name and not its contents."""
    name = bytes(data).decode(errors="replace") if memoryview(data).nbytes < 4096 else ""
    if not name.isprintable() or not (_NAME.fullmatch(name) or os.path.isfile(name)):
        return fault.reason
    return (
        f"is the name of a file ({shown(name)!r}), not its contents. Put read_files() first, as in "
        "Dataset.list_files(pattern).read_files(), or give a function the name as a path: os.fsdecode(name)."
    )


def unmasked(name: str, values: Any) -> NDArray[Any]:
    """The values as a plain array, which must not bring masked ones to light."""
    if np.ma.is_masked(values):
        raise TypeError(f"{name} is a masked array, whose mask would be lost. Write {name}.filled(value).")
    return np.asarray(values)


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
            reason = f"The data {explained(fault, source)}" if path is None else f"the file {fault.reason}"
            raise ParseError(reason, path) from None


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
