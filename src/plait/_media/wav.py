"""WAV files. Linear samples are read natively, and A-law and μ-law go to FFmpeg behind a plain header.

FFmpeg gives up on odd metadata, trusts the redundant fields, and misreads big-endian and padded samples.
"""

from __future__ import annotations

import struct
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._media.lengths import cut_short, peeker
from plait._media.source import Excerpt

PCM, _FLOAT, _G721 = 1, 3, 0x40
# Big-endian samples get the header of a Sun AU file, which numbers them thus.
AU_KINDS = {(PCM, 2): 3, (PCM, 3): 4, (PCM, 4): 5, (_FLOAT, 4): 6, (_FLOAT, 8): 7}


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


def layout_of(file: BinaryIO) -> _native.WavLayout | None:
    """None unless it is a WAV file. Raises if its samples are uncompressed and cut short."""
    peek, size = peeker(file)
    if (layout := _native.find_wav(peek, size)) and layout.cut:
        raise cut_short(size, layout.start + layout.length)
    return layout


def length_of(layout: _native.WavLayout) -> int:
    return layout.length // (layout.width * layout.channels)


def read(file: BinaryIO, layout: _native.WavLayout, start: int, stop: float) -> NDArray[np.float32]:
    """Linear samples."""
    each, stop = layout.width * layout.channels, int(min(stop, length_of(layout)))
    file.seek(layout.start + min(start, stop) * each)
    samples: NDArray[np.float32] = layout.samples(file.read(max(stop - start, 0) * each), False)
    return samples


def plain(file: BinaryIO) -> Excerpt | None:
    """The samples behind a header that FFmpeg reads rightly. None unless it is a WAV file of uncompressed samples."""
    if (found := layout_of(file)) is None or not found.width:
        return None
    header = header_for(found.kind, found.width, found.channels, found.rate, found.length, found.big_endian)
    return None if header is None else Excerpt(header, found.start, found.start + found.length)


def g721_block(file: BinaryIO) -> int | None:
    """The size of a block, if the file's format is G.721 and not the later G.726."""
    return layout.block if (layout := layout_of(file)) and layout.kind == _G721 else None
