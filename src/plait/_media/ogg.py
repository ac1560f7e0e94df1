"""Checking an Ogg file's pages. FFmpeg passes over a damaged one, and all that follows comes early."""

from __future__ import annotations

import struct
import zlib
from typing import BinaryIO

from plait._media.source import Broken

_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_FIRST_PAGE = 2


def _checksum_holds(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits in the other order, and nothing inverted."""
    mirrored = (page[:22] + bytes(4) + page[26:]).translate(_MIRRORED)
    return zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF == int.from_bytes(page[22:26].translate(_MIRRORED))


def later_links(file: BinaryIO, end: int) -> list[int]:
    """Where each file with sound starts that is chained to the first, as far as the offset."""
    at, opening, begun, starts = 0, 0, False, list[int]()
    while at < end or (opening and not begun):
        file.seek(at)
        if len(head := file.read(27)) < 27:
            break
        if not head.startswith(b"OggS"):
            at += _to_next_page(file, head)
            continue
        if head[5] & _FIRST_PAGE:
            opening, begun = at if begun else opening, False
        elif not begun and int.from_bytes(head[6:14], "little", signed=True) > 0:
            begun = True
            starts += [opening] if opening else []
        at += 27 + head[26] + sum(file.read(head[26]))
    return starts


def _to_next_page(file: BinaryIO, head: bytes) -> int:
    block = head + file.read(4096)
    return found if (found := block.find(b"OggS")) > 0 else len(block) - 3


def check_pages(file: BinaryIO, at: int, end: int) -> None:
    """Raises if a page that starts between the offsets is damaged or missing."""
    stray, expected, begun = False, dict[int, int](), set[int]()
    while at < end:
        file.seek(at)
        head = file.read(27)
        if len(head) < 27:
            return
        if not head.startswith(b"OggS"):
            at += _to_next_page(file, head)
            stray = True
            continue
        lengths = file.read(head[26])
        page = head + lengths + file.read(sum(lengths))
        if len(page) < 27 + head[26] + sum(lengths) and b"OggS" not in page[4:]:
            return
        serial, number = struct.unpack_from("<II", head, 14)
        # A recording of a live stream goes from its headers to wherever the stream had got to.
        follows = not head[5] & _FIRST_PAGE and (serial in begun or stray)
        if not _checksum_holds(page) or (follows and expected.get(serial, number) != number):
            raise Broken(f"is damaged: the Ogg page at byte {at} fails its checksum, or one before it is missing.")
        if int.from_bytes(head[6:14], "little", signed=True) > 0:
            begun.add(serial)
        elif head[5] & _FIRST_PAGE:
            begun.discard(serial)
        expected[serial], at, stray = number + 1, at + len(page), False
