"""The length that a container claims for itself.

FFmpeg plays what there is of a file that is cut short and says nothing, and a span may end before the cut.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import BinaryIO

from plait._media.source import Broken

# The bytes at an offset, or fewer at the end of the file.
Peek = Callable[[int, int], bytes]

# Programs that write WAV or AVI to a pipe cannot know a size, and put 0 or a number from here up.
UNKNOWN_RIFF_SIZE = 0x7FFF0000
MOST_PARTS = 4096


def cut_short(size: int, claimed: int) -> Broken:
    return Broken(f"is cut short: it has {size} bytes, and its header calls for at least {claimed}.")


def id3_length(head: bytes) -> int:
    """The length of the ID3 tag that starts so, with its header."""
    return 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))


def _riff(peek: Peek) -> int:
    at = 12
    for _ in range(MOST_PARTS):
        head = peek(at, 12)
        length = int.from_bytes(head[4:8], "little")
        if len(head) < 8 or length >= UNKNOWN_RIFF_SIZE:
            break
        if head[:4] == b"data" or (head[:4], head[8:]) == (b"LIST", b"movi"):
            return at + 8 + length
        at += 8 + length + length % 2
    return 0


def _mp4(peek: Peek) -> int:
    at = claimed = 0
    for _ in range(MOST_PARTS):
        head = peek(at, 16)
        length = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4])
        if len(head) < 8 or length < 8:
            break
        at = min(at + length, 2**62)
        if head[4:8] in (b"mdat", b"moov", b"moof"):
            claimed = at
    return claimed


def _matroska(peek: Peek) -> int:
    at = 0
    # The file is a header and a segment. Each has a 4-byte name and a length whose leading zeros give its width.
    for name in (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"):
        head = peek(at, 12).ljust(12, b"\0")
        width = 9 - head[4].bit_length()
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(head[4 : 4 + width]) & unknown
        if head[:4] != name or width > 8 or length == unknown:
            return 0
        at += 4 + width + length
    return at


def _mp3(peek: Peek) -> int:
    tag = peek(0, 10)
    at = id3_length(tag) if tag[:3] == b"ID3" else 0
    frame = peek(at, 52)
    for place in (13, 21, 36):
        if frame[:1] == b"\xff" and frame[place : place + 4] in (b"Xing", b"Info"):
            # The low flags say that counts of frames and of bytes follow. Encoders differ on counting the tags.
            counted = int.from_bytes(frame[place + 4 : place + 8]) & 3 == 3
            return int.from_bytes(frame[place + 12 : place + 16]) * 15 // 16 if counted else 0
    return 0


def peeker(file: BinaryIO) -> tuple[Peek, int]:
    size = file.seek(0, os.SEEK_END)

    def peek(offset: int, count: int) -> bytes:
        file.seek(min(offset, size))
        return file.read(count)

    return peek, size


def is_one_segment(file: BinaryIO) -> bool:
    """Whether it is a finished Matroska file with no other joined to it, so that its index covers it all."""
    peek, size = peeker(file)
    return _matroska(peek) == size


def check_whole(file: BinaryIO) -> None:
    """Raises if a WAV, AVI, MP4, Matroska or MP3 file is shorter than its header says."""
    peek, size = peeker(file)
    head = peek(0, 8)
    claimed = (
        _riff(peek) if head[:4] == b"RIFF" else _mp4(peek) if head[4:] == b"ftyp" else _matroska(peek) or _mp3(peek)
    )
    if claimed > size:
        raise cut_short(size, claimed)
