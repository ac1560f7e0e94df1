"""ALAC in CAF. FFmpeg takes the stated padding off the last packet, which in ALAC is already without it."""

from __future__ import annotations

import os
import struct
from typing import BinaryIO

from plait._media.lengths import MOST_PARTS
from plait._media.source import Excerpt


def unpadded(file: BinaryIO) -> Excerpt | None:
    """The packets behind a header that states no padding at the end. None unless it is such a file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    header = file.read(44)
    if (header[:4], header[8:12], header[28:32]) != (b"caff", b"desc", b"alac"):
        return None
    block = int.from_bytes(header[40:]) or 1
    header, at, packets, padded = header[:8], 8, None, False
    for _ in range(MOST_PARTS):
        file.seek(at)
        head = file.read(12)
        length = int.from_bytes(head[4:])
        if len(head) < 12 or (at + 12 + length > size and head[:4] != b"data"):
            break
        if head[:4] == b"data":
            packets = at, min(at + 12 + length, size)
        elif head[:4] == b"pakt" and length >= 24:
            count, valid, priming, padding = struct.unpack(">QQII", file.read(24))
            # FFmpeg counts the padding as valid, and libsndfile states a whole block of it where there is none.
            valid, padded = min(valid or 2**62, max(count * block - priming - padding % block, 0)), padding > 0
            header += head + struct.pack(">QQI4x", count, valid, priming) + file.read(length - 24)
        elif head[:4] != b"free":
            header += head + file.read(length)
        at = min(at + 12 + length, size)
    return Excerpt(header, *packets) if packets and padded else None
