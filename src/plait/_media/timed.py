"""The decoders of sound and video, which can decode only the excerpt or clip that is wanted."""

from __future__ import annotations

import io

import numpy as np

from plait import _native
from plait._core.specs import TensorSpec
from plait._media import ffmpeg, movie, sound
from plait._media.decoder import Choice, Decoder, Part
from plait._media.source import Size


def sound_decoder(stream: int | None, rate: int | None, mono: bool) -> Decoder:
    """WAV files are read on the native pool, and all else by FFmpeg. With no `stream`, it stacks them all."""

    def decode(data: bytes, choose: Choice | None = None) -> Part:
        file, axis = io.BytesIO(data), int(stream is None)
        if choose and (known := sound.measure(file, stream, rate, choose)):
            (length, its_rate), (first, count, _) = known, choose(known[0])
            samples, _ = sound.load(file, stream, rate, mono, first / its_rate, count / its_rate)
            if samples.shape[axis] == count:
                return Part(np.ascontiguousarray(samples), axis, length, first, 1, its_rate)
        samples, its_rate = sound.load(file, stream, rate, mono, 0, None)
        return Part(np.ascontiguousarray(samples), axis, samples.shape[axis], sample_rate=its_rate)

    def kernel() -> _native.Kernel | None:
        return _native.decode_wav(rate or 0, sound.MAX_RATE, mono) if stream == 0 else None

    spec = TensorSpec((*[None] * (1 + (stream is None)), 1 if mono else None), np.float32)
    return Decoder(("sound", stream, rate, mono), spec, decode, kernel, takes_part=True, sample_rates=frozenset([rate]))


def video_decoder(size: Size | None, upright: bool) -> Decoder:
    def decode(data: bytes, choose: Choice | None = None) -> Part:
        if choose:
            return movie.load_clip(io.BytesIO(data), size, upright, choose)
        frames = movie.load(io.BytesIO(data), 0, size, 3, 0, None, None, 1, upright)
        return Part(frames, 0, len(frames))

    ffmpeg.load_av("video")
    spec = TensorSpec((None, *(size or (None, None)), 3), np.uint8)
    return Decoder(("video", size, upright), spec, decode, takes_part=True)
