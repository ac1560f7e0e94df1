"""Little-endian AU and AIFF files that FFmpeg does not know, behind headers that it does."""

from __future__ import annotations

import math
import os
import struct
from typing import BinaryIO

from plait._media import wav
from plait._media.lengths import MOST_PARTS, cut_short
from plait._media.source import Excerpt

_AU_FORMS = {number: form for form, number in wav.AU_KINDS.items()}
_AIFF_WIDTHS = {b"42n1": 3, b"42ni": 3, b"23ni": 4}


def _au(head: bytes, size: int) -> Excerpt | None:
    start, length, number, rate, channels = struct.unpack("<4x5I", head)
    if not 24 <= start <= size:
        return None
    length = min(length, size - start)
    header: bytes | None = wav.au_header(number, channels, rate, length)
    if number in _AU_FORMS:
        header = wav.header_for(*_AU_FORMS[number], channels, rate, length, big=False)
    return Excerpt(header, start, start + length) if header else None


def _aiff(file: BinaryIO, size: int) -> Excerpt | None:
    at, form, start = 12, b"", 0
    for _ in range(MOST_PARTS):
        file.seek(at)
        if (form and start) or len(head := file.read(30)) < 12:
            break
        if head[:4] == b"COMM":
            form = head[8:]
        elif head[:4] == b"SSND":
            start = at + 16 + int.from_bytes(head[8:12])
        at += 8 + (int.from_bytes(head[4:8]) + 1 & ~1)
    if not start or not (width := _AIFF_WIDTHS.get(form[18:])):
        return None
    channels, samples, exponent, mantissa = struct.unpack_from(">HI2xHQ", form)
    rate, length = round(math.ldexp(mantissa, min(exponent - 16446, 0))), samples * channels * width
    if start + length > size:
        raise cut_short(size, start + length)
    header = wav.header_for(wav.PCM, width, channels, rate, length, big=False) if channels else None
    return Excerpt(header, start, start + length) if header else None


def plain(file: BinaryIO) -> Excerpt | None:
    """The samples behind a header that FFmpeg reads. None unless it is such a file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(24)
    if head[:4] == b"dns." and len(head) == 24 and any(head[20:]):
        return _au(head, size)
    return _aiff(file, size) if (head[:4], head[8:12]) == (b"FORM", b"AIFC") else None
