"""Decoding a span of a video's frames."""

from __future__ import annotations

import bisect
import itertools
import math
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core.errors import warn
from plait._media import orientation, pictures
from plait._media.decoder import Choice, Part
from plait._media.ffmpeg import chosen, container_of, format_of, load_av, streams_of
from plait._media.lengths import is_one_segment
from plait._media.source import MAX_PIXELS, Broken, Size, check_pixels
from plait._media.timeline import Timeline, frame_ticks

_PIXEL_FORMATS = {1: "gray", 3: "rgb24", 4: "rgba"}
_FRAME_TO_A_PACKET = {"av1", "ffv1", "h264", "hevc", "mjpeg", "prores", "vp9"}


class Info(NamedTuple):
    height: int
    width: int
    frames: int
    rate: float
    duration: float
    start: float
    rotation: int
    streams: int


def _sides(stream: Any) -> tuple[int, int]:
    return stream.codec_context.height, stream.codec_context.width


def _stream(container: Any, number: int) -> Any:
    stream = chosen(container, "video", number)
    if not all(_sides(stream)):
        raise Broken(f"has a damaged first frame, or one with more pixels than the limit of {MAX_PIXELS:,}.")
    check_pixels(*_sides(stream))
    return stream


def _orientation(frame: Any) -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return 1 if matrix is None else orientation.from_matrix(*struct.unpack_from("2i4x2i", bytes(matrix)))


def _is_indexed(container: Any, stream: Any) -> bool:
    if format_of(container) != "mov":
        return format_of(container) == "avi"
    # The parts of an edit list can overlap in time.
    entries = stream.index_entries
    return stream.frames in (0, len(entries)) or all(a.timestamp < b.timestamp for a, b in itertools.pairwise(entries))


def _extent(container: Any, stream: Any, timeline: Timeline) -> tuple[int, float]:
    """The number of frames, and the ticks that they last."""
    entries = stream.index_entries
    listed = format_of(container) == "mov" and stream.duration and stream.frames == len(entries)
    if listed and timeline.first.key_frame and not any(entry.is_discard for entry in entries):
        return stream.frames, stream.duration
    count, last = 0, (timeline.origin, 0)
    for packet in timeline.packets():
        if packet.size and not packet.is_discard and packet.pts >= timeline.origin:
            count, last = count + 1, max(last, (packet.pts, packet.duration or 0))
    return count, last[0] - timeline.origin + (last[1] or frame_ticks(stream))


def describe(file: BinaryIO, number: int) -> Info:
    with container_of(file, "video") as container:
        stream = _stream(container, number)
        sides, timeline = _sides(stream), Timeline(container, stream)
        count, ticks = _extent(container, stream, timeline)
        rate, duration = float(stream.guessed_rate or 0), float(ticks * stream.time_base)
        # The stated rate is free of the stamps' rounding, but says little of frames that come unevenly.
        if abs(rate * duration - count) > 0.5:
            rate = count / duration
        start, turn = float(timeline.origin * stream.time_base), orientation.degrees(_orientation(timeline.first))
        return Info(*sides, count, rate, duration, start, turn, len(streams_of(container, "video")))


def load(
    file: BinaryIO,
    number: int,
    size: Size | None,
    channels: int,
    offset: float,
    duration: float | None,
    count: int | None,
    step: int,
    upright: bool,
) -> NDArray[np.uint8]:
    """As `plait.video.load`. If a seek cannot be trusted, the file is opened again and decoded from its start."""
    one_segment = is_one_segment(file)
    for seeks in (True, False):
        with container_of(file, "video") as container:
            stream = _stream(container, number)
            stored, tick = _sides(stream), float(stream.time_base)
            timeline = Timeline(container, stream)
            turn = _orientation(timeline.first) if upright else 1
            sides = size or orientation.sides(stored, turn)
            # Containers round their timestamps, Matroska to a millisecond.
            start = (offset - min(tick / 2, 0.001)) / tick - 1e-6
            stop = math.inf if duration is None else start + duration / tick
            indexed = one_segment or _is_indexed(container, stream)
            timed = (
                timeline.reaching(timeline.origin + math.ceil(min(start, 2**60)), indexed)
                if seeks
                else timeline.whole()
            )
            if timed is None:
                continue
            shown = itertools.takewhile(lambda pair: pair[0] - timeline.origin < stop, timed)  # noqa: B023
            span = (frame for stamp, frame in shown if stamp - timeline.origin >= start)
            last = None if count is None else (count - 1) * step + 1
            converter = _converter()
            frames = [
                _pixels(converter, frame, sides, channels, turn) for frame in itertools.islice(span, 0, last, step)
            ]
            break
    return np.stack(frames) if frames else np.empty((0, *sides, channels), np.uint8)


def _stamps(file: BinaryIO, by_packets: bool) -> list[int]:
    """The stamps of all the frames. `by_packets` spares the decoding where each packet should hold one frame."""
    with container_of(file, "video") as container:
        stream = _stream(container, 0)
        timeline, codec = Timeline(container, stream), stream.codec_context.codec.canonical_name
        if not (by_packets and format_of(container) in ("mov", "matroska") and codec in _FRAME_TO_A_PACKET):
            return [stamp for stamp, _ in timeline.whole()]
        packets = (packet for packet in timeline.packets() if packet.size and not packet.is_discard)
        return sorted(packet.pts for packet in packets if packet.pts >= timeline.origin)


def load_clip(file: BinaryIO, size: Size | None, upright: bool, choose: Choice) -> Part:
    """The chosen frames of those that `load` gives."""
    one_segment = is_one_segment(file)
    for seeks in (True, False):
        stamps = _stamps(file, seeks)
        first, count, stride = choose(len(stamps))
        wanted = {min(first + number * stride, len(stamps) - 1) for number in range(count)}
        with container_of(file, "video") as container:
            stream = _stream(container, 0)
            stored, timeline, frames = _sides(stream), Timeline(container, stream), []
            turn = _orientation(timeline.first) if upright else 1
            sides, converter = size or orientation.sides(stored, turn), _converter()
            if seeks:
                timed = timeline.reaching(stamps[first], one_segment or _is_indexed(container, stream)) or iter(())
                start = bisect.bisect_left(stamps, stamps[first])
                timed = itertools.dropwhile(lambda pair: pair[0] < stamps[start], timed)  # noqa: B023
            else:
                timed, start = timeline.whole(), 0
            for number, (stamp, frame) in zip(range(start, max(wanted) + 1), timed, strict=False):
                if stamp != stamps[number]:
                    break
                if number in wanted:
                    frames.append(_pixels(converter, frame, sides, 3, turn))
            if len(frames) == len(wanted):
                return Part(np.stack(frames), 0, len(stamps), first, stride)
    raise Broken("is damaged: its frames differ from one decoding to the next.")


def _converter() -> Any:
    return load_av("video").video.reformatter.VideoReformatter()


def _pixels(converter: Any, frame: Any, size: Size, channels: int, turn: int) -> NDArray[np.uint8]:
    if frame.is_corrupt:
        warn("A video has a damaged frame, of which the decoder has made up a part.")
    pixels = converter.reformat(frame, format=_PIXEL_FORMATS[channels]).to_ndarray()
    return pictures.resize(orientation.upright(pixels.reshape(frame.height, frame.width, channels), turn), size, False)
