"""Noticing FLAC files that were joined. Each numbers its frames from 0, so a seek may land in any of them."""

from __future__ import annotations

import os
import re
from typing import BinaryIO

# The signature, and the header of the STREAMINFO block that must follow it.
_OPENING = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_BLOCK = 2**16
_NEAREST_PROBE = 2**15


def _number(head: bytes) -> int | None:
    """The number in the header of a frame, if its checksum holds."""
    if len(head) < 16:
        return None
    ones = 8 - (head[4] ^ 255).bit_length()
    end, number = 4 + max(ones, 1), head[4] & 127 >> ones
    for byte in head[5:end]:
        number = number << 6 | byte & 63
    end += {6: 1, 7: 2}.get(head[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(head[2] & 15, 0)
    check = 0
    for byte in head[: end + 1]:
        check = _CRC[check ^ byte]
    return None if check else number


def _crc(value: int) -> int:
    for _ in range(8):
        value = value << 1 ^ 0x107 * (value >> 7)
    return value


_CRC = bytes(map(_crc, range(256)))


def _numbered_in_order(file: BinaryIO, first: int, size: int, info: bytes) -> bool:
    """Whether frames picked ever closer to either end have rising numbers, up to the stated length."""
    block, reach = int.from_bytes(info[2:4]), 2 * (int.from_bytes(info[7:10]) or 2**15) + 256
    total = int.from_bytes(info[13:18]) % 2**36
    file.seek(first)
    if not (sync := file.read(3)).startswith(b"\xff\xf8"):
        return False
    places, step = [size - reach], (size - first) * 0.45
    while step > max(_NEAREST_PROBE, reach):
        places += first + int(step), size - int(step)
        step *= 0.45
    last = 0
    for place in sorted(places):
        file.seek(max(place, first))
        data, at, number = file.read(reach), -1, None
        while number is None and (at := data.find(sync, at + 1)) >= 0:
            number = _number(data[at : at + 16])
        if number is None or number < last:
            return False
        last = number
    return not total or last * block < total <= (last + data.count(sync, at) + 1) * block


def is_joined(file: BinaryIO, first: int, info: bytes) -> bool:
    """Whether another file follows the first. A large one is searched only if its frames look out of order.

    Args:
        first: The offset of the first frame.
        info: The STREAMINFO block.
    """
    size = file.seek(0, os.SEEK_END)
    if size - first > 4 * _NEAREST_PROBE and _numbered_in_order(file, first, size, info):
        return False
    return bool(later_links(file, size))


def opens_near_end(file: BinaryIO) -> bool:
    file.seek(max(file.seek(0, os.SEEK_END) - _BLOCK, 1))
    return bool(_OPENING.search(file.read(_BLOCK)))


def later_links(file: BinaryIO, end: int) -> list[int]:
    """Where each file starts that is joined to the first, as far as the offset."""
    starts: list[int] = []
    for at in range(0, end, _BLOCK):
        file.seek(at)
        starts += (at + found.start() for found in _OPENING.finditer(file.read(_BLOCK + 7)))
    return starts[1:]
