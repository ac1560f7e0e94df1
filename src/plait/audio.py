"""Sound: the steps of `Dataset.augment`, spectrograms, and decoding, for which all but WAV needs the "audio" extra."""

from __future__ import annotations

import typing as _typing

import numpy as _np
import numpy.typing as _npt

from plait._core.arguments import function as _function
from plait._core.arguments import integer as _integer
from plait._core.errors import warn as _warn
from plait._media import sound as _sound
from plait._media import source as _source
from plait._steps.sound import LogMel, RandomExcerpt, RandomGain, SpecAugment

__all__ = ["LogMel", "RandomExcerpt", "RandomGain", "SpecAugment", "info", "load", "stft"]

_MOST_CHANNELS = 32


class _Header(_typing.NamedTuple):
    sample_rate: int
    channels: int
    samples: int
    duration: float
    streams: int


class _Info(_Header):
    """`start` is not a field, since programs unpack the five."""

    start = 0.0

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, start={self.start})"


def info(source: _source.Source, *, stream: int = 0) -> _Info:
    """What the header says, as a named tuple of `sample_rate`, `channels`, `samples`, `duration` and `streams`.

    For a lossy format, `samples` can differ from what `load` gives by the encoder's padding, and an MP3 with no
    length in its header has it estimated. Of MP3, FLAC or Ogg files that were joined end to end, it may count only one,
    so take the length of what `load` gives. `streams` counts audio streams only.

    The attribute `start`, which is not part of the tuple, is the time of the first sample on the file's clock, in
    seconds. `load` counts from that sample, so compare it with `plait.video.info`'s to line sound up with pictures.

    >>> import wave
    >>> with wave.open(str(folder / "a.wav"), "wb") as file:
    ...     file.setparams((2, 2, 8000, 0, "NONE", ""))
    ...     file.writeframes(np.zeros((4000, 2), np.int16).tobytes())
    >>> tuple(info(folder / "a.wav"))
    (8000, 2, 4000, 0.5, 1)
    """
    with _source.opened(source) as file:
        rate, channels, samples, streams, start = _sound.describe(file, _integer("stream", stream, 0))
    about = _Info(rate, channels, samples, samples / rate, streams)
    about.start = start
    return about


def load(
    source: _source.Source,
    *,
    stream: int | _typing.Literal["all"] = 0,
    sample_rate: int | None = None,
    mono: bool = False,
    offset: float = 0,
    duration: float | None = None,
) -> tuple[_npt.NDArray[_np.float32], int]:
    """Decodes bytes or a local file to float32 (samples, channels), and gives the sample rate with it.

    Args:
        stream: Which audio stream. "all" adds a leading axis of streams, trimmed to the shortest.
        sample_rate: The rate to resample to.
        mono: Average the channels into one.
        offset: Where to start, in seconds. The first sample is number ``round(offset * rate)`` of the whole.
        duration: The most seconds to give; there are fewer if the sound ends first.

    Raises:
        ParseError: The data is not audio, or is damaged.

    >>> import wave
    >>> with wave.open(str(folder / "a.wav"), "wb") as file:
    ...     file.setparams((2, 2, 8000, 0, "NONE", ""))
    ...     file.writeframes(np.zeros((4000, 2), np.int16).tobytes())
    >>> samples, rate = load(folder / "a.wav", mono=True, offset=0.1, duration=0.25)
    >>> samples.shape, rate
    ((2000, 1), 8000)
    """
    number, rate, offset = _sound.as_stream(stream), _sound.as_rate(sample_rate), _source.as_seconds("offset", offset)
    duration = None if duration is None else _source.as_seconds("duration", duration)
    with _source.opened(source) as file:
        return _sound.load(file, number, rate, bool(mono), offset, duration)


def _hann(length: int) -> _npt.NDArray[_np.float64]:
    """TensorFlow's "periodic" Hann window, which for an odd length is the symmetric one."""
    if length == 1:
        return _np.ones(1)
    return _np.hanning(length + 1 - length % 2)[:length]


def stft(
    signals: _npt.ArrayLike,
    frame_length: int,
    frame_step: int,
    fft_length: int | None = None,
    window_fn: _typing.Callable[[int], _npt.ArrayLike] | None = _hann,
    pad_end: bool = False,
) -> _npt.NDArray[_np.complexfloating[_typing.Any, _typing.Any]]:
    """The short-time Fourier transform of the last axis, as ``tf.signal.stft`` computes it.

    Time is the last axis, so transpose what `load` gives. The result is (..., frames, ``fft_length // 2 + 1``):
    complex128 from float64, and otherwise complex64.

    Args:
        fft_length: By default the smallest power of two that holds a frame.
        window_fn: Gives the window for a length, as ``np.hamming`` does. By default Hann; None for no window.
        pad_end: Add zeros, so that a frame starts at every step that lies within the signal.

    >>> tone = np.sin(2 * np.pi * 8 / 64 * np.arange(256, dtype=np.float32))
    >>> np.abs(stft(tone, 64, 64)).argmax(axis=-1)
    array([8, 8, 8, 8])
    """
    length, step = _integer("frame_length", frame_length, 1), _integer("frame_step", frame_step, 1)
    points = 1 << (length - 1).bit_length() if fft_length is None else _integer("fft_length", fft_length, 1)
    values = _source.unmasked("signals", signals)
    if values.dtype.kind not in "fiu" or not values.ndim:
        raise TypeError(f"signals must be an array of real numbers, not {values.dtype} of shape {values.shape}.")
    dtype = _np.float64 if values.dtype == _np.float64 else _np.float32
    samples = values.shape[-1]
    if values.ndim > 1 and 0 < samples < length <= values.shape[-2] and samples <= _MOST_CHANNELS:
        _warn(
            f"stft takes time as the last axis, but signals has shape {values.shape}, which looks like (samples, "
            f"channels). Write stft({'signals.T' if values.ndim == 2 else 'signals.swapaxes(-1, -2)'}, ...)."
        )
    count = -(-samples // step) if pad_end else max(1 + (samples - length) // step, 0)
    padded = _np.zeros((*values.shape[:-1], max(max(count - 1, 0) * step + length, samples)), dtype)
    padded[..., :samples] = values
    frames = _np.lib.stride_tricks.sliding_window_view(padded, length, axis=-1)[..., : count * step : step, :]
    if window_fn is not None:
        window = _np.asarray(_function("window_fn", window_fn)(length), dtype)
        if window.shape != (length,):
            raise ValueError(f"window_fn({length}) must give {length} values, not shape {window.shape}.")
        frames = frames * window
    return _np.fft.rfft(frames, points)
