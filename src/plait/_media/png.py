"""Checking a PNG, and cutting it down to its pixels.

Pillow gives up on metadata that is large or damaged, and yet does not check the pixels' own checksums.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from plait._media.source import Broken, check_pixels

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PALETTE = 3
# The first column and row of each interlaced pass, and its steps across and down.
_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


class Checked(NamedTuple):
    data: bytes
    exif: bytes | None


def chunks_of(data: bytes) -> Iterator[tuple[bytes, memoryview, bool]]:
    """Each chunk's name and body, and whether its checksum is wrong, up to IEND. The last may be cut short."""
    view, at = memoryview(data), len(SIGNATURE)
    while at + 8 <= len(data) and (name := data[at + 4 : at + 8]) != b"IEND":
        end = at + 8 + int.from_bytes(data[at : at + 4])
        wrong = end + 4 <= len(data) and zlib.crc32(view[at + 4 : end]) != int.from_bytes(data[end : end + 4])
        yield name, view[at + 8 : end], wrong
        at = end + 4


def assembled(chunks: Iterable[tuple[bytes, bytes | memoryview]]) -> bytes:
    """The file of these chunks, each a name and a body, and an IEND."""
    parts: list[bytes | memoryview] = [SIGNATURE]
    for name, body in (*chunks, (b"IEND", b"")):
        parts += len(body).to_bytes(4), name, body, zlib.crc32(body, zlib.crc32(name)).to_bytes(4)
    return b"".join(parts)


def _row_bytes(header: memoryview) -> int:
    width, height, depth, colour, interlaced = struct.unpack_from(">IIBBxxB", header)
    if colour not in _SAMPLES or depth not in (1, 2, 4, 8, 16) or not width * height:
        raise Broken("is a damaged PNG: its header describes no picture.")
    check_pixels(height, width)
    passes = _PASSES if interlaced else ((0, 0, 1, 1),)
    shapes = [(len(range(top, height, down)), len(range(left, width, across))) for left, top, across, down in passes]
    return sum(rows * (1 + (columns * _SAMPLES[colour] * depth + 7) // 8) for rows, columns in shapes if columns)


def _inflated(stream: bytes, length: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        rows = inflater.decompress(stream, length)
        # The checksum comes after any surplus rows.
        while not inflater.eof and inflater.decompress(inflater.unconsumed_tail, 1 << 24):
            pass
    except zlib.error as error:
        raise Broken(f"is a damaged PNG: its pixels do not inflate ({str(error).rpartition(': ')[2]}).") from None
    if len(rows) < length:
        raise Broken(f"is a truncated PNG: it has {len(rows)} of its {length} bytes of pixels.")
    return rows


def checked(data: bytes, alpha: bool) -> Checked:
    """The same picture, not compressed, so that it is inflated only once. Transparency is kept if `alpha` is wanted."""
    kept: dict[bytes, memoryview] = {}
    parts, exif = [], None
    for name, body, wrong in chunks_of(data):
        if name == b"CgBI":
            raise Broken("is in Apple's CgBI variant of PNG, which is not supported.")
        palette = name == b"PLTE" and data[25:26] == bytes([_PALETTE])
        if name in (b"IHDR", b"IDAT") or palette or (name == b"tRNS" and alpha):
            if wrong:
                raise Broken(f"is a damaged PNG: the checksum of its {name.decode()} chunk is wrong.")
            if name == b"IDAT":
                parts.append(body)
            else:
                kept.setdefault(name, body)
        elif name == b"eXIf" and not wrong:
            exif = bytes(body)
    if len(header := kept.pop(b"IHDR", memoryview(b""))) < 13:
        raise Broken("is a damaged or truncated PNG: it has no header.")
    rows = _inflated(b"".join(parts), _row_bytes(header))
    if header[9] == _PALETTE and b"PLTE" not in kept:
        raise Broken("is a damaged PNG: it has no palette.")
    if header[9] != _PALETTE and len(kept.get(b"tRNS", b"")) != 2 * _SAMPLES[header[9]]:
        kept.pop(b"tRNS", None)
    return Checked(assembled([(b"IHDR", header), *sorted(kept.items()), (b"IDAT", zlib.compress(rows, 0))]), exif)
