"""Video: decoding through FFmpeg (the "video" extra), and a step for `Dataset.augment`."""

from __future__ import annotations

import numpy as _np
import numpy.typing as _npt

from plait._core.arguments import integer as _integer
from plait._media import movie as _movie
from plait._media import source as _source
from plait._steps.geometry import RandomClip

__all__ = ["RandomClip", "info", "load"]


def info(source: _source.Source, *, stream: int = 0) -> _movie.Info:
    """Describes bytes or a local file. It decodes the first frame, and counts the rest without decoding them.

    Returns:
        A named tuple. `height` and `width` are as stored. `frames` last `duration` seconds, at a mean `rate` a second.
        `start` is the time of the first frame on the file's clock, in seconds; `load` counts from that frame.
        `rotation` is the anticlockwise turn that ``upright=True`` applies: 0, 90, 180 or 270. `streams` counts video
        streams only.

    >>> from PIL import Image
    >>> first, *rest = (Image.new("L", (8, 6), 50 * shade) for shade in range(5))
    >>> first.save(folder / "a.gif", save_all=True, append_images=rest, duration=100)
    >>> info(folder / "a.gif")
    Info(height=6, width=8, frames=5, rate=10.0, duration=0.5, start=0.0, rotation=0, streams=1)
    """
    with _source.opened(source) as file:
        return _movie.describe(file, _integer("stream", stream, 0))


def load(
    source: _source.Source,
    size: tuple[int, int] | None = None,
    *,
    channels: int = 3,
    stream: int = 0,
    offset: float = 0,
    duration: float | None = None,
    frames: int | None = None,
    step: int = 1,
    upright: bool = False,
) -> _npt.NDArray[_np.uint8]:
    """Decodes a span of bytes or a local file to uint8 (frames, height, width, channels).

    Args:
        size: The height and width to resize to, as `plait.image.resize` does.
        channels: 1 for grey, 3 for RGB or 4 for RGBA.
        stream: Which video stream. Cover art does not count as one.
        offset: The span starts with the first frame at or after this many seconds from the video's first.
        duration: The length of the span in seconds; by default it runs to the end.
        frames: The most frames to give.
        step: Keep one frame in this many.
        upright: Apply the stored rotation and mirroring, before resizing.

    Raises:
        ParseError: The data is not video, is damaged, or has frames of more than 2**26 pixels.

    >>> from PIL import Image
    >>> first, *rest = (Image.new("L", (8, 6), 50 * shade) for shade in range(5))
    >>> first.save(folder / "a.gif", save_all=True, append_images=rest, duration=100)
    >>> clip = load(folder / "a.gif", (3, 4), offset=0.2, frames=2)
    >>> clip.shape, clip[:, 0, 0, 0]
    ((2, 3, 4, 3), array([100, 150], dtype=uint8))
    """
    arguments = (
        _integer("stream", stream, 0),
        None if size is None else _source.as_size(size),
        _source.as_channels(channels),
        _source.as_seconds("offset", offset),
        None if duration is None else _source.as_seconds("duration", duration),
        None if frames is None else _integer("frames", frames, 1),
        _integer("step", step, 1),
        bool(upright),
    )
    with _source.opened(source) as file:
        return _movie.load(file, *arguments)
