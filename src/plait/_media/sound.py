"""Decoding a span of sound, exact to the sample."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.arguments import choice, integer
from plait._core.errors import warn
from plait._core.faults import pass_on_interrupt
from plait._media import caf, flac, little_endian, mp3, ogg, sound_seek, wav
from plait._media.decoder import Choice
from plait._media.ffmpeg import Unknown, chosen, container_of, format_of, load_av, streams_of
from plait._media.source import Broken, Excerpt

Samples = NDArray[np.float32]
# A decoded frame, and the part of it that is sound and not padding.
Piece = tuple[Any, int, int]

MAX_RATE = 768_000
# Formats that can hold several streams, and say when each starts.
_HAS_CLOCK = {"asf", "avi", "flv", "matroska", "mov", "mpeg", "mpegts", "ogg"}


def as_rate(sample_rate: Any) -> int | None:
    return None if sample_rate is None else integer("sample_rate", sample_rate, 1, MAX_RATE)


def as_stream(stream: Any) -> int | None:
    """None for all of them."""
    return None if isinstance(stream, str) and choice("stream", stream, "all") else integer("stream", stream, 0)


def _linear_wav(file: BinaryIO, number: int) -> _native.WavLayout | None:
    layout = None if number else wav.layout_of(file)
    return layout if layout and layout.linear and 0 < layout.rate <= MAX_RATE else None


def _rate(stream: Any) -> int:
    rate, channels = stream.codec_context.sample_rate, stream.codec_context.channels
    if not 0 < rate <= MAX_RATE or not channels:
        raise Broken(f"is damaged: it claims {channels} channels at {rate} Hz.")
    return int(rate)


def _valid_samples(container: Any, stream: Any) -> int | None:
    """The length of ALAC in CAF, after which there may be padding."""
    return stream.frames or None if format_of(container) == "caf" and stream.codec_context.name == "alac" else None


def _stated_length(container: Any, stream: Any) -> int | None:
    if valid := _valid_samples(container, stream):
        return valid
    if stream.duration is not None:
        return round(float(stream.duration * stream.time_base * _rate(stream)))
    return None if container.duration is None else round(int(container.duration) * _rate(stream) / 10**6)


@contextlib.contextmanager
def _container(file: BinaryIO) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        try:
            excerpt = wav.plain(file) or caf.unpadded(file) or little_endian.plain(file)
            container = stack.enter_context(container_of(file, "audio", excerpt))
        except Unknown:
            # FFmpeg looks only so far for an MP3 behind stray bytes.
            if not (start := mp3.first_frame(file)):
                raise
            container = stack.enter_context(container_of(file, "audio", Excerpt(b"", start, file.seek(0, os.SEEK_END))))
        yield container


def describe(file: BinaryIO, number: int) -> tuple[int, int, int, int, float]:
    """A stream's rate, channels and samples, the number of streams, and the time of the stream's first sample."""
    if layout := _linear_wav(file, number):
        return layout.rate, layout.channels, wav.length_of(layout), 1, 0.0
    with _container(file) as container:
        stream = chosen(container, "audio", number)
        rate, channels, length = _rate(stream), stream.codec_context.channels, _stated_length(container, stream)
        start = 0.0
        if length is None or format_of(container) in _HAS_CLOCK:
            frames = _decoded(container.demux(stream))
            first = next(frames, None)
            start = float(first.pts * stream.time_base) if first and first.pts else 0.0
            if length is None:
                length = first.samples + sum(frame.samples for frame in frames) if first else 0
        return rate, channels, length, len(streams_of(container, "audio")), start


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


def _decoded(packets: Iterable[Any]) -> Iterator[Any]:
    for packet in packets:
        yield from packet.decode()


def _whole(frames: Iterator[Any]) -> Iterator[Piece]:
    return ((frame, 0, frame.samples) for frame in frames)


def _mp3_pieces(frames: Iterator[mp3.Frame]) -> Iterator[Piece]:
    av, decoder = load_av("audio"), None
    for frame in frames:
        if decoder is None or frame.opens:
            decoder = av.CodecContext.create(f"mp{frame.header.layer}float", "r")
        if len(frame.data) > 4:
            for decoded in decoder.decode(av.Packet(frame.data.ljust(frame.header.length, b"\0"))):
                yield decoded, frame.first, frame.last


def _read(container: Any, stream: Any, position: int, pieces: Iterator[Piece], start: int, stop: float) -> Samples:
    form, stated = (_rate(stream), stream.codec_context.channels), _stated_length(container, stream)
    parts = [np.empty((0, form[1]), np.float32)]
    stamped, due = format_of(container) in sound_seek.COUNTED, math.inf
    for frame, first, last in pieces:
        # FFmpeg passes over a damaged frame of these, and the next one's number shows it.
        if stamped and frame.pts is not None:
            if frame.pts > due:
                raise Broken(f"is damaged: {frame.pts - due} samples are missing after sample {position}.")
            due = frame.pts + frame.samples
        if (frame.sample_rate, frame.layout.nb_channels) != form:
            raise Broken("changes its sample rate or its channels part of the way through.")
        if position + last - first > start:
            parts.append(_samples(frame)[first + max(start - position, 0) : int(min(first + stop - position, last))])
        position += last - first
        if position >= stop:
            break
    else:
        counted = stamped or (format_of(container) == "aiff" and stream.codec_context.name != "gsm")
        if counted and position < (stated or 0):
            raise Broken(f"is cut short: it has {position} of its {stated} samples.")
    return np.concatenate(parts)


def _check_g72x(file: BinaryIO, kind: str) -> None:
    """libsndfile's codec and FFmpeg's each read only their own files rightly, and in WAV their bit orders differ."""
    block = wav.g721_block(file) if kind == "wav" else None
    if block == 64:
        raise Broken("is G.721 as libsndfile writes it, which FFmpeg decodes wrongly. Convert it with soundfile.")
    if kind == "au" or block is not None:
        warn(
            "G.721 and G.723 sound is distorted if libsndfile (soundfile) wrote it, since its codec differs from "
            "FFmpeg's, and the file does not name its writer. Convert such files to PCM with soundfile."
        )


def _linked_span(file: BinaryIO, container: Any, stream: Any, start: int, stop: float) -> Samples:
    """Ogg or FLAC from its start. FFmpeg carries state from one joined file into the next, so each is opened alone."""
    is_flac = format_of(container) == "flac"
    later_links = flac.later_links if is_flac else ogg.later_links
    try:
        samples = _read(container, stream, 0, _whole(_decoded(container.demux(stream))), start, stop)
        end, as_stated = file.tell(), start + len(samples) == _stated_length(container, stream) and stop == math.inf
        if (is_flac and as_stated and not flac.opens_near_end(file)) or not later_links(file, end):
            return samples
    except (Broken, load_av("audio").FFmpegError) as error:
        pass_on_interrupt(error)
        if not later_links(file, file.tell()):
            raise
    number, size = streams_of(container, "audio").index(stream), file.seek(0, os.SEEK_END)

    def pieces() -> Iterator[Piece]:
        for link in itertools.pairwise([0, *later_links(file, size), size]):
            part = stack.enter_context(container_of(file, "audio", Excerpt(b"", *link)))
            sound, count = chosen(part, "audio", number), 0
            for frame in _decoded(part.demux(sound)):
                count += frame.samples
                yield frame, 0, frame.samples
            if is_flac and count < (stated := _stated_length(part, sound) or 0):
                raise Broken(f"is cut short: the part at byte {link[0]} has {count} of its {stated} samples.")
            stack.close()

    with contextlib.ExitStack() as stack:
        return _read(container, stream, 0, pieces(), start, stop)


def _span(
    file: BinaryIO, container: Any, stream: Any, start: int, stop: float, seeks: bool, exactly: bool = True
) -> Samples | None:
    """The samples from `start` to `stop`. None, with the container spent, if a seek cannot be trusted.

    Args:
        exactly: Their values matter, and not only their number.
    """
    if format_of(container) == "mp3":
        position, frames = mp3.frames_from(file, start)
        return _read(container, stream, position, _mp3_pieces(frames), start, stop)
    if stream.codec_context.name.startswith("g726"):
        _check_g72x(file, format_of(container))
    stop = min(stop, _valid_samples(container, stream) or stop)
    if not seeks or start < stream.codec_context.sample_rate or not sound_seek.can_seek(container, stream):
        if format_of(container) in ("flac", "ogg"):
            return _linked_span(file, container, stream, start, stop)
        return _read(container, stream, 0, _whole(_decoded(container.demux(stream))), start, stop)
    if (found := sound_seek.packets_from(file, container, stream, start)) is None:
        return None
    position, packets = found
    if stream.codec_context.name != "aac" or not exactly:
        return _read(container, stream, position, _whole(_decoded(packets)), start, stop)
    # AAC may fill bands with noise, from a generator that runs from the start. A second pass then differs.
    packets, again = itertools.tee(packets)
    samples = _read(container, stream, position, _whole(_decoded(packets)), start, stop)
    stream.codec_context.flush_buffers()
    same = np.array_equal(samples, _read(container, stream, position, _whole(_decoded(again)), start, stop))
    return samples if same else None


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


def _span_of(file: BinaryIO, number: int, span: Callable[[int], tuple[int, float]]) -> tuple[Samples, int, int]:
    """The samples from and to where `span` says for their rate, that rate, and the number of streams."""
    if layout := _linear_wav(file, number):
        return wav.read(file, layout, *span(layout.rate)), layout.rate, 1
    for seeks in (True, False):
        with _container(file) as container:
            stream, streams = chosen(container, "audio", number), streams_of(container, "audio")
            if (found := _span(file, container, stream, *span(rate := _rate(stream)), seeks)) is not None:
                samples = found
                break
    return samples, rate, len(streams)


def _load_stream(
    file: BinaryIO, number: int, sample_rate: int | None, mono: bool, offset: float, duration: float | None
) -> tuple[Samples, int, int]:
    """A stream's samples and their rate, and the number of streams."""

    def wanted(rate: int) -> tuple[int, int | None]:
        return round(offset * rate), None if duration is None else round(duration * rate)

    def span(rate: int) -> tuple[int, float]:
        first, count = wanted(new_rate := sample_rate or rate)
        # Starting where both rates have a sample keeps the resampler in phase with a load of the whole.
        period, reach = rate // math.gcd(rate, new_rate), 0 if rate == new_rate else _filter_reach(rate, new_rate)
        start = max(first * rate // new_rate - reach, 0) // period * period
        return start, math.inf if count is None else -(-(first + count) * rate // new_rate) + reach

    samples, rate, streams = _span_of(file, number, span)
    if mono and samples.shape[1] > 1:
        # In the native reader's order, so that each sample's rounding is the same wherever it is read.
        samples = functools.reduce(np.add, (samples * (1 / np.float32(samples.shape[1]))).T)[:, None]
    if sample_rate and rate != sample_rate:
        first, count = wanted(sample_rate)
        samples = _resample(samples, rate, sample_rate)[first - span(rate)[0] * sample_rate // rate :][:count]
    return samples, sample_rate or rate, streams


def measure(file: BinaryIO, number: int | None, sample_rate: int | None, choose: Choice) -> tuple[int, int] | None:
    """The exact length and rate that `load` would give, if those cost little and the chosen part is under half."""
    lengths, streams = list[int](), 1
    while len(lengths) < (streams if number is None else 1):
        if layout := _linear_wav(file, at := number or len(lengths)):
            rate, length = layout.rate, wav.length_of(layout)
        else:
            with _container(file) as container:
                stream, streams = chosen(container, "audio", at), len(streams_of(container, "audio"))
                rate, stated = _rate(stream), _stated_length(container, stream) or 0
                seekable = format_of(container) == "mp3" or sound_seek.can_seek(container, stream)
                if not seekable or stated < 2 * rate or 2 * choose(stated)[1] * rate > stated * (sample_rate or rate):
                    return None
                # What a header states may be off by an encoder's padding, so the end is decoded.
                tail = _span(file, container, stream, start := stated - rate // 4, math.inf, True, exactly=False)
                if tail is None or not len(tail):
                    return None
                length = start + len(tail)
        lengths.append(-(-length * (sample_rate or rate) // rate))
    return (min(lengths), sample_rate or rate) if 2 * choose(min(lengths))[1] < min(lengths) else None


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
