"""Finding the frames of an MP3 among its tags and stray bytes, which FFmpeg would try to decode."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from plait._core.errors import warn
from plait._media.lengths import id3_length
from plait._media.source import Broken

# The bit rates, by whether it is MPEG-1 and by its layer.
_KILOBITS = {
    (True, 1): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_LANDMARK = re.compile(rb"\xff[\xe2-\xff]|ID3[\x02-\x04]\0[\0-\xff][\0-\x7f]{4}|APETAGEX")
_TAG = (b"TAG", b"ID3", b"APETAGEX", b"LYRICSBEGIN")
_BLOCK = 1 << 16
_DECODER_DELAY = 529
_LONGEST_RUN_UP = 2 + 255


class Header(NamedTuple):
    length: int
    samples: int
    rate: int
    channels: int
    layer: int


class Frame(NamedTuple):
    """Its sound is samples `first` to `last` of what it decodes to. An `opens` frame needs a fresh decoder."""

    data: bytes
    header: Header
    first: int
    last: int
    opens: bool


@functools.lru_cache(4096)
def _header(data: bytes) -> Header | None:
    word = int.from_bytes(data)
    version, layer, bit_rate_code, rate_code = word >> 19 & 3, 4 - (word >> 17 & 3), word >> 12 & 15, word >> 10 & 3
    if word >> 21 != 0x7FF or version == 1 or layer == 4 or bit_rate_code in (0, 15) or rate_code == 3:
        return None
    rate, mpeg_1 = (44100, 48000, 32000)[rate_code] // (4, 0, 2, 1)[version], version == 3
    samples, slot = (384, 4) if layer == 1 else (1152 if layer == 2 or mpeg_1 else 576, 1)
    bytes_a_second, padded = 125 * _KILOBITS[mpeg_1, layer][bit_rate_code - 1], word >> 9 & 1
    length = (samples * bytes_a_second // (rate * slot) + padded) * slot
    return Header(length, samples, rate, 1 if word >> 6 & 3 == 3 else 2, layer)


def run_up(lengths: Iterator[int], rate: int) -> int:
    """How many frames before one must be decoded for it to come out right, given their lengths, nearest first."""
    # A frame's data may start this many bytes back, in frames whose own headers take up to this many.
    reservoir, overhead = (511, 38) if rate >= 32000 else (255, 23)
    count = owed = 0
    for count, length in enumerate(lengths, 1):
        # The two nearest overlap it, so they must be right as well.
        owed += max(length - overhead, 1) if count > 2 else 0
        if owed >= reservoir:
            break
    return count


class _Window:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._at, self._data = file, 0, b""

    def peek(self, at: int, count: int) -> bytes:
        if at < self._at or at + count > self._at + len(self._data):
            self._file.seek(at)
            self._at, self._data = at, self._file.read(count + _BLOCK)
        return self._data[at - self._at : at - self._at + count]

    def starts_run(self, at: int, frames: int) -> bool:
        """Whether so many frames of one kind follow each other from here, or at least one and then a tag or the end."""
        first = _header(self.peek(at, 4))
        for number in range(frames):
            header = _header(head := self.peek(at, 4))
            if first is None or header is None or (header.rate, header.layer) != (first.rate, first.layer):
                return number > 0 and (self.peek(at, 11).startswith(_TAG) or not (head or not self.peek(at - 1, 1)))
            at += header.length
        return True

    def next_frame(self, at: int, frames: int, limit: float = float("inf")) -> int | None:
        """Where frames start again. Tags are stepped over whole, since a picture in one may look like anything."""
        while len(block := self.peek(at, 4096)) >= 4 and limit > 0:
            found = _LANDMARK.search(block)
            skipped = found.start() if found else max(len(block) - 10, 1)
            at, limit = at + skipped, limit - skipped - 1
            if found is None:
                continue
            if found[0].startswith(b"ID3"):
                at += id3_length(found[0])
            elif found[0] == b"APETAGEX":
                tag = self.peek(at, 32).ljust(32)
                at += 32 + (int.from_bytes(tag[12:16], "little") if tag[23] & 0x20 else 0)
            elif self.starts_run(at, frames):
                return at
            else:
                at += 1
        return None


def _counts(data: bytes, header: Header) -> tuple[int, int, int] | None:
    """If an encoder keeps its notes in this frame: the frames that follow, and the samples to drop at each end."""
    at = 4 + ((9, 17), (17, 32))[header.samples == 1152][header.channels - 1]
    if data[36:42] == b"VBRI\0\1":
        return 0, 0, 0
    if data[at : at + 4] not in (b"Xing", b"Info") or header.layer != 3:
        return None
    flags = int.from_bytes(data[at + 4 : at + 8])
    frames = int.from_bytes(data[at + 8 : at + 12]) if flags & 1 else 0
    at += 8 + sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1)
    if data[at : at + 4] not in (b"LAME", b"Lavf", b"Lavc"):
        return frames, 0, 0
    delay, padding = divmod(int.from_bytes(data[at + 21 : at + 24]), 4096)
    return frames, delay + _DECODER_DELAY, max(padding - _DECODER_DELAY, 0)


def first_frame(file: BinaryIO) -> int | None:
    """Where the sound starts, if a long run of frames comes soon."""
    return _Window(file).next_frame(0, 8, 1 << 20)


def _stored(file: BinaryIO) -> Iterator[tuple[bytes, Header, int]]:
    """Each frame, its header, and the number of bytes before it that are no frame and no tag."""
    window = _Window(file)
    at, stray, known = window.next_frame(0, 3), 0, None
    if at is None:
        raise Broken("has no MP3 frames of a stated bit rate.")
    while at is not None:
        header = _header(window.peek(at, 4))
        if header is not None and ((header.rate, header.layer) == known or window.starts_run(at, 3)):
            yield window.peek(at, header.length), header, stray
            at, stray, known = at + header.length, 0, (header.rate, header.layer)
        else:
            end, at = at, window.next_frame(at, 3)
            stray = 0 if at is None or window.peek(end, 11).startswith(_TAG) else at - end


def frames_of(file: BinaryIO) -> Iterator[Frame]:
    """The frames of sound. Files that were joined each lose their own encoder's padding."""
    stated = delay = padding = number = strays = 0
    for data, header, stray in _stored(file):
        if (counts := _counts(data, header)) is not None:
            _check_count(number, stated, strays)
            (stated, delay, padding), number, strays = counts, 0, 0
            continue
        if stray and not stated:
            warn("An MP3 has stray bytes between its frames, and does not say whether sound was lost there.")
        strays += stray
        at = number * header.samples
        end = stated * header.samples - padding - at if number < stated else header.samples
        first = min(max(delay - at, 0), header.samples)
        yield Frame(data, header, first, max(min(end, header.samples), first), not number)
        number += 1
    _check_count(number, stated, strays)


def _check_count(number: int, stated: int, strays: int) -> None:
    if strays and number < stated:
        raise Broken(f"is damaged: it has {number} of its {stated} frames, and other bytes in the place of the rest.")


def frames_from(file: BinaryIO, start: int) -> tuple[int, Iterator[Frame]]:
    """The frames from early enough for sample `start` to come out right, and the number of their first sample."""
    before: collections.deque[Frame] = collections.deque(maxlen=_LONGEST_RUN_UP)
    frames, position = frames_of(file), 0
    for frame in frames:
        if position + frame.last - frame.first > start:
            count = run_up((len(other.data) for other in reversed(before)), frame.header.rate)
            kept = list(before)[len(before) - count :]
            return position - sum(other.last - other.first for other in kept), itertools.chain(kept, [frame], frames)
        before.append(frame)
        position += frame.last - frame.first
    return position, frames
