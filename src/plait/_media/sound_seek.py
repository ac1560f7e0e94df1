"""Starting to decode sound part of the way through, where that provably gives what decoding it all does."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

from plait._core.faults import pass_on_interrupt
from plait._media import flac, mp3
from plait._media.ffmpeg import format_of, load_av

Found = tuple[int, Iterator[Any]]

# Formats whose stamps count samples, and those where that holds for plain samples only.
COUNTED = {"flac", "wv"}
_COUNTED_PCM = {"aiff", "au", "caf", "ircam", "nistsphere", "w64", "wav"}
# In MP4 these decode alike after a run-up. Most others carry a state, or a source of noise, from the very start.
_LOSSLESS, _LOSSY = {"alac", "flac"}, {"aac", "mp3", "mp3float"}
_RUN_UP_PACKETS = 3


def can_seek(container: Any, stream: Any) -> bool:
    kind, codec = format_of(container), stream.codec_context
    plain = codec.name.startswith("pcm_")
    if kind == "mov":
        return plain or (codec.name in _LOSSLESS | _LOSSY and (codec.name != "aac" or codec.profile == "LC"))
    return (
        kind in COUNTED or (plain and kind in _COUNTED_PCM)
    ) and stream.time_base * stream.codec_context.sample_rate == 1


def packets_from(file: BinaryIO, container: Any, stream: Any, start: int) -> Found | None:
    """Packets that begin no later than a sample, and the number of their first. None if a seek went astray."""
    try:
        if format_of(container) == "mov":
            return _by_index(container, stream, start)
        return _by_stamp(file, container, stream, start)
    except load_av("audio").FFmpegError as error:
        pass_on_interrupt(error)
        return None


def _by_stamp(file: BinaryIO, container: Any, stream: Any, start: int) -> Found | None:
    opening = next(container.demux(stream))
    if (origin := opening.pts) is None:
        return None
    if format_of(container) == "flac" and flac.is_joined(file, opening.pos or 0, stream.codec_context.extradata or b""):
        return None
    container.seek(origin + max(min(start, (stream.duration or start) - 1), 0), stream=stream)
    first = next(packets := container.demux(stream))
    if first.pts is None or not 0 <= first.pts - origin <= start:
        return None
    return first.pts - origin, itertools.chain([first], packets)


def _by_index(container: Any, stream: Any, start: int) -> Found | None:
    """MP4's stamps may have gaps that the samples do not, so packets are counted."""
    # Encoders pad the beginning, which FFmpeg trims, so the first packets are decoded to see what they give.
    places, counts = [], []
    for packet in container.demux(stream):
        places.append((packet.pos, packet.size))
        counts.append(sum(frame.samples for frame in packet.decode()))
        if len(counts) > 1 and all(counts[-2:]):
            break
    entries, name, known = stream.index_entries, stream.codec_context.name, len(counts) - 1
    if not counts[-1] or known >= len(entries) or (entries[known].pos, entries[known].size) != places[-1]:
        return None
    position, number, positions = sum(counts[:-1]), known, {}
    for entry in itertools.islice(entries, known, None):
        if position > start or entry.is_discard:
            break
        # A lossless packet may be of any length, which only its stamp tells.
        stamped = (
            (entry.timestamp - entries[known].timestamp) * stream.time_base * stream.codec_context.sample_rate
            if name in _LOSSLESS
            else None
        )
        if stamped is not None and stamped != (number - known) * counts[-1]:
            break
        positions[entry.pos, entry.timestamp] = number, position
        position += entry.size * counts[-1] // places[-1][1] if name.startswith("pcm_") else counts[-1]
        number += 1
    sizes = (entries[earlier].size for earlier in range(number - 2, -1, -1))
    target = (
        number
        - 1
        - (mp3.run_up(sizes, stream.codec_context.sample_rate) if name.startswith("mp3") else _RUN_UP_PACKETS)
    )
    if target <= known:
        return None
    container.seek(entries[target].timestamp, stream=stream)
    first = next(packets := container.demux(stream))
    number, position = positions.get((first.pos, first.dts), (target + 1, 0))
    return (position, itertools.chain([first], packets)) if number <= target else None
