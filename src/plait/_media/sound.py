"""Decoding a span of sound, exact to the sample."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from plait._core.arguments import integer
from plait._media.ffmpeg import container_of, load_av, pick, streams_of
from plait._media.source import Broken

Samples = NDArray[np.float32]

MAX_RATE = 768_000
# A lossy frame leans on those before it (overlapped windows, MP3's bit reservoir), so a seek lands this early.
_RUN_UP_SECONDS = 0.5
# Formats whose timestamps count samples exactly after a seek, and those where that holds for plain samples only.
_SEEKS_EXACTLY = {"flac", "mov", "mp3", "wv"}
_SEEKS_PCM = {"aiff", "au", "caf", "nistsphere", "w64", "wav"}
# Formats whose header gives the exact number of samples, but not of bytes.
_COUNTS_SAMPLES = {"aiff", "flac", "wv"}


def as_rate(sample_rate: Any) -> int | None:
    return None if sample_rate is None else integer("sample_rate", sample_rate, 1, MAX_RATE)


def _format(container: Any) -> str:
    return str(container.format.name).partition(",")[0]


def _rate(stream: Any) -> int:
    if not 0 < stream.sample_rate <= MAX_RATE or not stream.channels:
        raise Broken(f"is damaged: it claims {stream.channels} channels at {stream.sample_rate} Hz.")
    return int(stream.sample_rate)


def _stated_length(container: Any, stream: Any) -> int | None:
    if stream.duration is not None:
        return round(float(stream.duration * stream.time_base * _rate(stream)))
    return None if container.duration is None else round(int(container.duration) * _rate(stream) / 10**6)


def describe(file: BinaryIO, number: int) -> tuple[int, int, int, int]:
    """A stream's rate, channels and samples, and the number of streams."""
    with container_of(file, "audio") as container:
        streams = streams_of(container, "audio")
        stream = pick(streams, number)
        length = _stated_length(container, stream)
        if length is None:
            length = sum(frame.samples for frame in container.decode(stream))
        return _rate(stream), stream.channels, length, len(streams)


def _samples(frame: Any) -> Samples:
    """A frame as (samples, channels), with integers scaled to [-1, 1)."""
    kind = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}[frame.format.packed.name]
    channels = frame.layout.nb_channels
    if frame.format.is_planar:
        planes = itertools.islice(frame.planes, channels)
        values = np.stack([np.frombuffer(plane, kind, frame.samples) for plane in planes], axis=1)
    else:
        values = np.frombuffer(frame.planes[0], kind, frame.samples * channels).reshape(-1, channels)
    if kind[0] == "f":
        return values.astype(np.float32, copy=not frame.format.is_planar)
    scaled: Samples = np.multiply(values, 2.0 ** (1 - 8 * values.itemsize), dtype=np.float32)
    return scaled - np.float32(1) if kind == "u1" else scaled


def _frames_from(container: Any, stream: Any, start: int) -> tuple[int, Iterator[Any]] | None:
    """Frames that begin no later than a sample, and the number of their first. None if a seek went astray."""
    rate, frames = _rate(stream), container.decode(stream)
    run_up, ticks = round(_RUN_UP_SECONDS * rate), 1 / (stream.time_base * rate)
    plain = _format(container) in _SEEKS_PCM and stream.codec_context.name.startswith("pcm_")
    if start < 2 * run_up or not (plain or _format(container) in _SEEKS_EXACTLY) or ticks.denominator != 1:
        return 0, frames
    # Encoders pad the beginning, so sample 0 is wherever the first frame says that it is.
    first = next(frames, None)
    if first is None or first.pts is None:
        return None
    origin, length = first.pts, _stated_length(container, stream) or start
    try:
        container.seek(origin + int(max(min(start, length) - run_up, 0) * ticks), stream=stream)
        frames = container.decode(stream)
        first = next(frames, None)
    except load_av("audio").FFmpegError:
        return None
    if first is None or first.pts is None or not 0 <= (position := round((first.pts - origin) / ticks)) <= start:
        return None
    return position, itertools.chain([first], frames)


def _read(container: Any, stream: Any, position: int, frames: Iterator[Any], start: int, stop: float) -> Samples:
    form, stated = (_rate(stream), stream.channels), _stated_length(container, stream)
    parts = [np.empty((0, form[1]), np.float32)]
    for frame in frames:
        if (frame.sample_rate, frame.layout.nb_channels) != form:
            raise Broken("changes its sample rate or its channels part of the way through.")
        if position + frame.samples > start:
            parts.append(_samples(frame)[max(start - position, 0) : int(min(stop - position, frame.samples))])
        position += frame.samples
        if position >= stop:
            break
    else:
        if _format(container) in _COUNTS_SAMPLES and position < (stated or 0):
            raise Broken(f"is cut short: it has {position} of its {stated} samples.")
    return np.concatenate(parts)


def _resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """Each channel goes alone, since FFmpeg's resampler wants to know what several channels mean."""
    av, length = load_av("audio"), -(-len(samples) * new_rate // rate)
    out = np.zeros((length, samples.shape[1]), np.float32)
    for channel in range(samples.shape[1] if length else 0):
        # Silence after the end pushes the last samples through the filter.
        padded = np.pad(samples[:, channel], (0, _filter_reach(rate, new_rate)))
        frame = av.AudioFrame.from_ndarray(padded[None], "flt", "mono")
        frame.sample_rate = rate
        resampler = av.AudioResampler("flt", "mono", new_rate)
        parts = [part.to_ndarray()[0] for part in (*resampler.resample(frame), *resampler.resample(None))]
        out[:, channel] = np.concatenate(parts)[:length]
    return out


def _filter_reach(rate: int, new_rate: int) -> int:
    """More input samples than the resampler looks at on either side."""
    return 64 * -(-rate // new_rate)


def _load_stream(
    file: BinaryIO, number: int, sample_rate: int | None, mono: bool, offset: float, duration: float | None
) -> tuple[Samples, int, int]:
    """A stream's samples and their rate, and the number of streams."""
    for seeks in (True, False):
        with container_of(file, "audio") as container:
            streams = streams_of(container, "audio")
            stream = pick(streams, number)
            for other in container.streams:
                if other is not stream:
                    other.discard = type(other.discard).all
            rate = _rate(stream)
            new_rate = sample_rate or rate
            first = round(offset * new_rate)
            count = None if duration is None else round(duration * new_rate)
            # Starting where both rates have a sample keeps the resampler in phase with a load of the whole.
            period, reach = rate // math.gcd(rate, new_rate), 0 if rate == new_rate else _filter_reach(rate, new_rate)
            start = max(first * rate // new_rate - reach, 0) // period * period
            stop = math.inf if count is None else -(-(first + count) * rate // new_rate) + reach
            found = _frames_from(container, stream, start if seeks else 0)
            if found is not None:
                samples = _read(container, stream, *found, start, stop)
                break
    if mono and samples.shape[1] > 1:
        samples = samples @ np.full((samples.shape[1], 1), 1 / samples.shape[1], np.float32)
    if rate != new_rate:
        samples = _resample(samples, rate, new_rate)[first - start * new_rate // rate :][:count]
    return samples, new_rate, len(streams)


def load(
    file: BinaryIO, number: int | None, sample_rate: int | None, mono: bool, offset: float, duration: float | None
) -> tuple[Samples, int]:
    """One stream, or with no `number` all of them."""
    samples, rate, count = _load_stream(file, number or 0, sample_rate, mono, offset, duration)
    if number is not None:
        return samples, rate
    stems = [samples]
    for other in range(1, count):
        stem, stem_rate, _ = _load_stream(file, other, sample_rate, mono, offset, duration)
        if (stem_rate, stem.shape[1]) != (rate, samples.shape[1]):
            raise ValueError(
                f"The streams cannot be stacked: stream 0 has {samples.shape[1]} channels at {rate} Hz, and stream "
                f"{other} has {stem.shape[1]} at {stem_rate} Hz. Pass sample_rate and mono, or load them one by one."
            )
        stems.append(stem)
    shortest = min(map(len, stems))
    return np.stack([stem[:shortest] for stem in stems]), rate
