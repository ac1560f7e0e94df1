"""A plain header for a WAV file's samples.

FFmpeg gives up on odd metadata, trusts the redundant fields, and misreads big-endian and padded samples.
"""

from __future__ import annotations

import os
import struct
from typing import BinaryIO, Literal

from plait._media.lengths import MOST_PARTS, UNKNOWN_RIFF_SIZE, cut_short, id3_length
from plait._media.source import Excerpt

PCM, _FLOAT, _A_LAW, _MU_LAW, _EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
_WIDTHS = {PCM: (1, 2, 3, 4, 8), _FLOAT: (4, 8), _A_LAW: (1,), _MU_LAW: (1,)}
# Big-endian samples get the header of a Sun AU file, which numbers them thus.
AU_KINDS = {(PCM, 2): 3, (PCM, 3): 4, (PCM, 4): 5, (_FLOAT, 4): 6, (_FLOAT, 8): 7}


def _is_name(name: bytes) -> bool:
    return len(name) == 4 and name.replace(b" ", b"_").replace(b"_", b"a").isalnum()


def _chunks(file: BinaryIO, at: int, order: Literal["little", "big"]) -> tuple[bytes, int, int] | None:
    """The format, and the offset and stated length of the samples."""
    form = samples = None
    for _ in range(MOST_PARTS):
        file.seek(at)
        if len(head := file.read(8)) < 8:
            break
        length = int.from_bytes(head[4:], order)
        if head[:4] == b"fmt ":
            form = form or file.read(min(length, 40))
        elif head[:4] == b"data":
            samples = samples or (at + 8, length)
        if form and samples:
            return form, *samples
        file.seek(at := at + 8 + length)
        # A chunk of odd length should be padded, but is not always.
        at += length % 2 and not _is_name(file.read(4))
    return None


def au_header(number: int, channels: int, rate: int, length: int) -> bytes:
    return struct.pack(">4s5I8x", b".snd", 32, length, number, rate, channels)


def header_for(kind: int, width: int, channels: int, rate: int, length: int, big: bool) -> bytes | None:
    length, block = min(length, 2**32 - 1), width * channels
    if big and width > 1:
        number = AU_KINDS.get((kind, width))
        return au_header(number, channels, rate, length) if number else None
    if block >= 2**16 or rate * block >= 2**32:
        return None
    form = struct.pack("<IHHIIHH", 16, kind, channels, rate, rate * block, block, 8 * width)
    return (
        b"RIFF"
        + min(36 + length, 2**32 - 1).to_bytes(4, "little")
        + b"WAVEfmt "
        + form
        + b"data"
        + length.to_bytes(4, "little")
    )


def plain(file: BinaryIO) -> Excerpt | None:
    """The samples behind a header that FFmpeg reads rightly. None unless it is a WAV file of uncompressed samples."""
    size = file.seek(0, os.SEEK_END)
    file.seek(origin := 0)
    if (head := file.read(12)).startswith(b"ID3"):
        file.seek(origin := id3_length(head))
        head = file.read(12)
    big = head.startswith(b"RIFX")
    order: Literal["little", "big"] = "big" if big else "little"
    found = _chunks(file, origin + 12, order) if head[:4] in (b"RIFF", b"RIFX") and head[8:] == b"WAVE" else None
    if found is None or len(found[0]) < 16:
        return None
    form, start, length = found
    kind, channels, rate, _, block, bits = struct.unpack_from(">HHIIHH" if big else "<HHIIHH", form)
    kind = int.from_bytes(form[24:28], order) if kind == _EXTENSIBLE else kind
    width = 4 if (kind, bits, block) == (PCM, 24, 4 * channels) else -(-bits // 8)
    # Cool Edit marks its floats by the two bytes after the format.
    if width not in _WIDTHS.get(kind, ()) or not channels or (kind == PCM and form[16:] == b"\2\0\1\0"):
        return None
    file.seek(start)
    after = file.read(8)
    empty = _is_name(after[:4]) and int.from_bytes(after[4:], order) <= size - start - 8
    if length >= UNKNOWN_RIFF_SIZE or not (length or empty):
        length = length if UNKNOWN_RIFF_SIZE <= length < 2**32 - 1 and start + length <= size else size - start
    elif start + length > size:
        # Some writers count the header among the samples, and still state the file's own length rightly.
        if origin + 8 + int.from_bytes(head[4:8], order) != size or length > size:
            raise cut_short(size, start + length)
        length = size - start
    length -= length % (width * channels)
    header = header_for(kind, width, channels, rate, length, big)
    return None if header is None else Excerpt(header, start, start + length)


def g721_block(file: BinaryIO) -> int | None:
    """The size of a block, if the file's format is G.721 and not the later G.726."""
    form = found[0] if (found := _chunks(file, 12, "little")) else b""
    return int.from_bytes(form[12:14], "little") if form[:2] == b"\x40\0" else None
