"""Mending a JPEG whose pixels are whole, but whose other segments are not."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import takewhile

SIGNATURE, _END = b"\xff\xd8", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_SCAN, _PROGRESSIVE, _LOSSLESS = 0xDA, 0xC2, 0xC3


def _segments(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each segment's marker, its offset and its body, which for a scan is its header alone."""
    at = len(SIGNATURE)
    while found := _MARKER.search(data, at):
        at = found.end() + (0 if found[0] == _END else int.from_bytes(data[found.end() : found.end() + 2]))
        yield found[0][1], found.start(), data[found.end() + 2 : at]


def without_metadata(data: bytes) -> tuple[bytes, bytes | None]:
    """The file without the segments that Pillow parses and may give up on, and its EXIF data."""
    kept, exif = [SIGNATURE], None
    for marker, at, body in _segments(data):
        if marker == _SCAN:
            return b"".join([*kept, data[at:]]), exif
        if marker == 0xE1 and body.startswith(b"Exif\0"):
            exif = exif or body[6:]
        # These two say how the colours are stored.
        if marker < 0xE0 or (body.startswith((b"JFIF\0", b"Adobe")) and marker in (0xE0, 0xEE) and len(body) >= 12):
            kept.append(data[at : at + 4 + len(body)])
    return data, exif


def is_lossless(data: bytes) -> bool:
    return any(marker == _LOSSLESS for marker, _, _ in takewhile(lambda one: one[0] != _SCAN, _segments(data)))


def with_end(data: bytes, is_whole: Callable[[bytes], bool]) -> bytes:
    """The file, with the end marker if that is all that it lacks.

    Args:
        is_whole: Whether a file decodes with no pixels made up. It cannot tell if a whole scan is missing.
    """
    owed: set[tuple[int, int]] = set()
    progressive = False
    for marker, _, body in _segments(data):
        if marker == _END[1]:
            return data
        if 0xC0 <= marker <= _PROGRESSIVE:
            progressive = marker == _PROGRESSIVE
            owed = {(component, term) for component in body[6::3] for term in range(64)}
        elif marker == _SCAN and len(body) >= 6 and not (progressive and body[-1] & 15):
            terms = range(body[-3], body[-2] + 1) if progressive else range(64)
            owed -= {(component, term) for component in body[1:-3:2] for term in terms}
    # Zeros in the place of a file's lost end would decode as pixels.
    data = data.rstrip(b"\0") if data.endswith(bytes(8)) else data
    return data + _END if not owed and is_whole(data + _END) else data
