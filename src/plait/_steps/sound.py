"""The steps for sound and its spectrograms."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.arguments import choice, integer
from plait._core.errors import warn
from plait._media.sound import MAX_RATE
from plait._steps.arguments import as_range, finite
from plait._steps.base import ARITHMETIC, Form, Medium, Step, Traits

_FLOATS = ARITHMETIC[1:]
# Slaney's scale is linear up to 1 kHz, which is its mel 15, and has 27 mels to each factor of 6.4 above that.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27


class RandomExcerpt(Step):
    """Keeps so many `samples` from a random start. A shorter sound is followed by zeros.

    As the first step after `AudioFeature`, it has only its part of the sound decoded.

    >>> next(iter(Dataset.from_tensors(np.ones((2, 1), np.float32)).augment(RandomExcerpt(3)))).ravel().tolist()
    [1.0, 1.0, 0.0]
    """

    __module__ = "plait.audio"
    _traits = Traits(Medium.SOUND)
    samples: int

    def __init__(self, samples: int) -> None:
        self._keep(samples=integer("samples", samples, 1, 2**31))

    def _build(self) -> _native.Step:
        return _native.Step.random_excerpt(self.samples)

    def _result(self, form: Form) -> Form:
        return form._replace(sides=(self.samples,))


class RandomGain(Step):
    """Makes it louder by a number of decibels that is uniform from `low_db` to `high_db`. Nothing is clipped.

    >>> next(iter(Dataset.from_tensors(np.ones((1, 1), np.float32)).augment(RandomGain(20, 20)))).tolist()
    [[10.0]]
    """

    __module__ = "plait.audio"
    _traits = Traits(Medium.SOUND)
    low_db: float
    high_db: float

    def __init__(self, low_db: float, high_db: float) -> None:
        low_db, high_db = as_range("(low_db, high_db)", (low_db, high_db), -600, 600)
        self._keep(low_db=low_db, high_db=high_db)

    def _build(self) -> _native.Step:
        return _native.Step.random_gain((self.low_db, self.high_db))

    def _result(self, form: Form) -> Form:
        form.require_dtype(_FLOATS, self)
        return form


class LogMel(Step):
    """Gives ``ln(mel power + eps)`` as float32 (mels, frames), where the power is librosa's ``melspectrogram``.

    Several channels, and stems, each add a leading axis. A sound that plait decoded at another rate is an error.

    Args:
        win_length: The length of the Hann window, which lies in the middle of a frame; by default `n_fft`.
        center: Pad by half a frame at each end, as `pad_mode` says: "constant", "reflect", "edge" or "symmetric".
        fmax: The top of the highest filter in hertz; by default half of the rate.
        htk: Use HTK's mel scale, and not Slaney's.
        norm: "slaney" gives each filter the same area, and None a peak of 1.

    >>> sounds = Dataset.from_tensors(np.zeros((16000, 1), np.float32))
    >>> next(iter(sounds.augment(LogMel(16000, 400, 160, 80)))).shape
    (80, 101)
    """

    __module__ = "plait.audio"
    sample_rate: int
    n_fft: int
    hop_length: int
    n_mels: int
    win_length: int | None
    center: bool
    pad_mode: str
    fmin: float
    fmax: float | None
    htk: bool
    norm: str | None
    eps: float

    def __init__(
        self,
        sample_rate: int,
        n_fft: int,
        hop_length: int,
        n_mels: int,
        *,
        win_length: int | None = None,
        center: bool = True,
        pad_mode: str = "constant",
        fmin: float = 0,
        fmax: float | None = None,
        htk: bool = False,
        norm: str | None = "slaney",
        eps: float = 1e-6,
    ) -> None:
        self._keep(
            sample_rate=integer("sample_rate", sample_rate, 1, MAX_RATE),
            n_fft=integer("n_fft", n_fft, 1, 2**16),
            hop_length=integer("hop_length", hop_length, 1, 2**31),
            n_mels=integer("n_mels", n_mels, 1, 2**12),
            win_length=None if win_length is None else integer("win_length", win_length, 1, n_fft),
            center=bool(center),
            pad_mode=choice("pad_mode", pad_mode, *_native.PadMode.__members__),
            fmin=finite("fmin", fmin, 0),
            fmax=None if fmax is None else finite("fmax", fmax, 0),
            htk=bool(htk),
            norm=None if norm is None else choice("norm", norm, "slaney"),
            eps=finite("eps", eps, 0),
        )
        if self.fmin >= self._highest:
            raise ValueError(f"fmin must be below {self._highest:g} Hz, the top of the filters, not {self.fmin:g}.")
        if empty := np.count_nonzero(~self._filters().any(axis=1)):
            warn(
                f"{empty} of LogMel's {n_mels} filters cover no frequency of the transform, so their rows are "
                "constant. Lower n_mels or fmax, or raise n_fft."
            )

    @property
    def _traits(self) -> Traits:  # type: ignore[override]
        return Traits(Medium.SOUND, draws=False, sample_rate=self.sample_rate)

    @property
    def _highest(self) -> float:
        return self.sample_rate / 2 if self.fmax is None else self.fmax

    def _edges(self) -> NDArray[np.float64]:
        """In hertz, evenly spaced in mels. Filter `i` rises from edge `i` to the next, and falls to the one after."""
        ends, count = np.array([self.fmin, self._highest]), self.n_mels + 2
        if self.htk:
            low, high = np.log1p(ends / 700)
            return np.asarray(700 * np.expm1(np.linspace(low, high, count)))
        above = np.log(np.maximum(ends / _KNEE_HERTZ, 1)) / _LOG_STEP
        low, high = np.minimum(ends / _KNEE_HERTZ, 1) * _KNEE_MELS + above
        mels = np.linspace(low, high, count)
        hertz = np.minimum(mels / _KNEE_MELS, 1) * _KNEE_HERTZ * np.exp(_LOG_STEP * np.maximum(mels - _KNEE_MELS, 0))
        return np.asarray(hertz)

    def _filters(self) -> NDArray[np.float32]:
        edges, bins = self._edges()[:, None], np.fft.rfftfreq(self.n_fft, 1 / self.sample_rate)
        low, peak, high = edges[:-2], edges[1:-1], edges[2:]
        weights = np.maximum(np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)), 0)
        return np.asarray(weights * 2 / (high - low) if self.norm else weights, np.float32)

    def _build(self) -> _native.Step:
        length, window = self.win_length or self.n_fft, np.zeros(self.n_fft, np.float32)
        window[(self.n_fft - length) // 2 :][:length] = np.hanning(length + 1)[:-1] if length > 1 else 1
        settings = self.sample_rate, self.hop_length, self.center, _native.PadMode[self.pad_mode], self.eps
        return _native.Step.log_mel(*settings, window, self._filters())

    def _result(self, form: Form) -> Form:
        form.require_dtype(_FLOATS, self)
        samples, frames, channels = form.sides[0], None, () if form.channels == (1,) else form.channels
        if samples is not None:
            frames = max(1 + (samples + self.n_fft // 2 * 2 * self.center - self.n_fft) // self.hop_length, 0)
        lead = None if form.lead is None or None in channels else form.lead + channels
        return Form(Medium.SPECTROGRAM, _FLOATS[0], lead, (self.n_mels, frames), ())


class SpecAugment(Step):
    """Sets `count` bands of mels and `count` runs of frames to `fill`, in all channels alike.

    Their widths are uniform from 0 to `mel_mask` and to `time_mask`.

    >>> spectrograms = Dataset.from_tensors(np.ones((80, 100), np.float32))
    >>> sorted(np.unique(next(iter(spectrograms.augment(SpecAugment(27, 40), seed=0)))).tolist())
    [0.0, 1.0]
    """

    __module__ = "plait.audio"
    _traits = Traits(Medium.SPECTROGRAM)
    mel_mask: int
    time_mask: int
    count: int
    fill: float

    def __init__(self, mel_mask: int, time_mask: int, count: int = 2, fill: float = 0.0) -> None:
        self._keep(mel_mask=integer("mel_mask", mel_mask, 0), time_mask=integer("time_mask", time_mask, 0))
        self._keep(count=integer("count", count, 0, 2**16), fill=finite("fill", fill))

    def _build(self) -> _native.Step:
        return _native.Step.spec_augment(self.mel_mask, self.time_mask, self.count, self.fill)
