"""Decoding a span of a video's frames."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from plait._media import pictures
from plait._media.ffmpeg import DECODER_OPTIONS, container_of, load_av, pick, streams_of
from plait._media.source import MAX_PIXELS, Broken, Size, check_pixels

_PIXEL_FORMATS = {1: "gray", 3: "rgb24", 4: "rgba"}


def _timed_frames(container: Any, stream: Any, offset: float) -> Iterator[tuple[float, Any]] | None:
    """Frames, with their seconds after the first, from no later than the offset. None if a seek went astray."""
    frames = _decoded(container, stream)
    first = next(frames, None)
    if first is None:
        raise Broken("has no frame that can be decoded.")
    origin, tick = first.pts, float(stream.time_base)
    if origin is None:
        rate = float(stream.guessed_rate or 25)
        return ((number / rate, frame) for number, frame in enumerate(itertools.chain([first], frames)))
    if offset > 0:
        try:
            container.seek(origin + min(int(offset / tick), 2**60), stream=stream)
            frames = _decoded(container, stream)
            first = next(frames, None)
        except (load_av("video").FFmpegError, Broken):
            return None
        if first is None or first.pts is None or not first.key_frame or (first.pts - origin) * tick > offset:
            return None
    return _timed(itertools.chain([first], frames), origin, tick)


def _timed(frames: Iterator[Any], origin: int, tick: float) -> Iterator[tuple[float, Any]]:
    time = 0.0
    for frame in frames:
        time = time if frame.pts is None else (frame.pts - origin) * tick
        yield time, frame


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise Broken("is damaged or cut short: a frame's data is incomplete.")
        yield from packet.decode()


def load(
    file: BinaryIO,
    number: int,
    size: Size | None,
    channels: int,
    offset: float,
    duration: float | None,
    count: int | None,
    step: int,
) -> NDArray[np.uint8]:
    for seeks in (True, False):
        with container_of(file, "video") as container:
            stream = pick(streams_of(container, "video"), number)
            if not stream.height or not stream.width:
                raise Broken(f"has a damaged first frame, or one with more pixels than the limit of {MAX_PIXELS:,}.")
            check_pixels(stream.height, stream.width)
            stream.codec_context.options = dict(DECODER_OPTIONS)
            sides = size or (stream.height, stream.width)
            timed = _timed_frames(container, stream, offset if seeks else 0)
            if timed is None:
                continue
            # Containers round their timestamps, Matroska to a millisecond.
            start = offset - min(float(stream.time_base) / 2, 0.001)
            stop = math.inf if duration is None else start + duration
            span = (frame for time, frame in itertools.takewhile(lambda x: x[0] < stop, timed) if time >= start)  # noqa: B023
            last = None if count is None else (count - 1) * step + 1
            converter = load_av("video").video.reformatter.VideoReformatter()
            frames = [_pixels(converter, frame, sides, channels) for frame in itertools.islice(span, 0, last, step)]
            break
    return np.stack(frames) if frames else np.empty((0, *sides, channels), np.uint8)


def _pixels(converter: Any, frame: Any, size: Size, channels: int) -> NDArray[np.uint8]:
    pixels = converter.reformat(frame, format=_PIXEL_FORMATS[channels]).to_ndarray()
    return pictures.resize(pixels.reshape(frame.height, frame.width, channels), size, False)
