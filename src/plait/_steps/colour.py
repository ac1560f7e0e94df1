"""The steps that change a picture's values, and leave masks and boxes alone."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import choice
from plait._core.specs import as_dtype
from plait._core.system.extras import require
from plait._media.source import Size
from plait._steps.arguments import Values, as_fill, as_numbers, as_range, as_sides, finite, listed, positive_range
from plait._steps.base import ARITHMETIC, Form, Misfit, Step, Traits

# Kernels point to the dtypes that they give, so those are kept for good.
_RESULTS: dict[str, np.dtype[Any]] = {}


def recoloured(form: Form, step: Step, clips: bool = True) -> Form:
    """The form, if it is of a grey or RGB picture. `clips` says that the step keeps floats from 0 to 1."""
    name = type(step).__name__
    if clips and form.normalized:
        raise Misfit(f"is normalized when it reaches {name}, which would clip it to 0 to 1. Put Normalize after it.")
    form.require_dtype(ARITHMETIC, step)
    if form.channel_count not in (None, 1, 3):
        raise Misfit(f"has {form.channel_count} channels, but {name} takes 1 or 3, as the last axis.")
    return form


def _jitter(name: str, value: Any, centre: float, least: float, most: float) -> tuple[float, float] | None:
    if isinstance(value, numbers.Real):
        reach = finite(name, value, 0, most)
        value = max(centre - reach, least), centre + reach
    found = None if value is None else as_range(name, value, least, most)
    return None if found == (centre, centre) else found


class ColorJitter(Step):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is a range, or one number for as much either way. The first three are factors about 1. Hue is a share of a
    full turn, from -0.5 to 0.5.

    >>> pictures = Dataset.from_tensors(np.full((1, 1, 3), 100, np.uint8))
    >>> next(iter(pictures.augment(ColorJitter(brightness=(1.5, 1.5))))).tolist()
    [[[150, 150, 150]]]
    """

    __module__ = "plait.image"

    def __init__(
        self,
        brightness: Values | None = None,
        contrast: Values | None = None,
        saturation: Values | None = None,
        hue: Values | None = None,
    ) -> None:
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        self._keep(**{name: _jitter(name, value, 1, 0, math.inf) for name, value in factors.items()})
        self._keep(hue=_jitter("hue", hue, 0, -0.5, 0.5))

    def _build(self) -> _native.Step:
        return _native.Step.color_jitter(list(vars(self).values()))

    def _result(self, form: Form) -> Form:
        return recoloured(form, self)


class RandomGrayscale(Step):
    """With probability `p`, puts each pixel's grey in all of its channels.

    >>> next(iter(Dataset.from_tensors(np.uint8([[[255, 0, 0]]])).augment(RandomGrayscale(1)))).tolist()
    [[[76, 76, 76]]]
    """

    __module__ = "plait.image"
    p: float

    def __init__(self, p: float = 0.1) -> None:
        self._keep(p=finite("p", p, 0, 1))

    def _build(self) -> _native.Step:
        return _native.Step.random_grayscale(self.p)

    def _result(self, form: Form) -> Form:
        return recoloured(form, self, clips=False)


class RandomSolarize(Step):
    """With probability `p`, inverts the values from `threshold` up. White is 255 in uint8, and 1 in floats.

    >>> next(iter(Dataset.from_tensors(np.uint8([[100, 200]])).augment(RandomSolarize(128, p=1)))).tolist()
    [[100, 55]]
    """

    __module__ = "plait.image"
    threshold: float
    p: float

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self._keep(threshold=finite("threshold", threshold, 0, 256), p=finite("p", p, 0, 1))

    def _build(self) -> _native.Step:
        return _native.Step.random_solarize(self.threshold, self.p)

    def _result(self, form: Form) -> Form:
        if recoloured(form, self).dtype is not None:
            floats = form.dtype.kind == "f"
            if self.threshold > 1 if floats else 0 < self.threshold < 1:
                raise Misfit(
                    f"is {form.dtype}, in which white is {1 if floats else 255}, but RandomSolarize's threshold is "
                    f"{self.threshold:g}."
                )
        return form


class GaussianBlur(Step):
    """Blurs with a random `sigma` from a range, or a fixed one. The picture is reflected at its edges.

    Args:
        kernel_size: One odd number, or a width and a height.

    >>> next(iter(Dataset.from_tensors(np.uint8([[0, 0, 90, 0, 0]])).augment(GaussianBlur(3, 100)))).tolist()
    [[0, 30, 30, 30, 0]]
    """

    __module__ = "plait.image"
    kernel_size: Size
    sigma: tuple[float, float]

    def __init__(self, kernel_size: int | Sequence[int], sigma: Values = (0.1, 2.0)) -> None:
        sides, spread = as_sides("kernel_size", kernel_size), as_numbers("sigma", sigma, 1, 2)
        if not sides[0] % 2 or not sides[1] % 2:
            raise ValueError(f"kernel_size must be odd, not {kernel_size}.")
        self._keep(kernel_size=sides, sigma=positive_range("sigma", (spread[0], spread[-1])))

    def _build(self) -> _native.Step:
        return _native.Step.gaussian_blur(self.kernel_size[::-1], self.sigma)

    def _result(self, form: Form) -> Form:
        form.require_dtype(ARITHMETIC, self)
        return form


class RandomErasing(Step):
    """With probability `p`, fills a random window with `value`. Masks and boxes stay as they are.

    Args:
        scale: The range of the window's share of the area.
        ratio: The range of its height over its width, drawn evenly on a log scale.
        value: A number, one for each channel, or "random": normal noise in floats, and any level in uint8.
        inplace: Kept for torchvision's signature; it has no effect.

    >>> pictures = Dataset.from_tensors(np.ones((10, 10, 1), np.uint8))
    >>> int(next(iter(pictures.augment(RandomErasing(1, scale=(0.25, 0.25), ratio=(1, 1))))).sum())
    75
    """

    __module__ = "plait.image"
    _traits = Traits(planar=True)
    p: float
    scale: tuple[float, float]
    ratio: tuple[float, float]
    value: float | tuple[float, ...] | str

    def __init__(
        self,
        p: float = 0.5,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        value: Values | str = 0.0,
        inplace: bool = False,
    ) -> None:
        self._keep(p=finite("p", p, 0, 1), scale=as_range("scale", scale, 0, 1), ratio=positive_range("ratio", ratio))
        self._keep(value=choice("value", value, "random") if isinstance(value, str) else as_fill("value", value))

    def _build(self) -> _native.Step:
        values = [] if isinstance(self.value, str) else listed(self.value)
        return _native.Step.random_erasing(self.p, self.scale, self.ratio, values)

    def _result(self, form: Form) -> Form:
        if not isinstance(self.value, str):
            form.require_channels(len(listed(self.value)), "value")
        elif form.dtype is not None and form.dtype != np.uint8 and "float" not in form.dtype.name:
            raise Misfit(f"is {form.dtype}, but RandomErasing makes noise only in uint8 and floats.")
        return form


def _as_float(dtype: Any) -> Any:
    if (name := str(dtype).removeprefix("torch.")) == "bfloat16":
        return np.dtype(require("ml_dtypes", "bfloat16", "ml_dtypes").bfloat16)
    found = as_dtype(name if name != str(dtype) else dtype)
    if str(found) not in ("float32", "float16", "bfloat16", "float64"):
        raise TypeError(f"dtype must be float32, float16, bfloat16 or float64, not {found}.")
    return found


class Normalize(Step):
    """Gives ``(value - mean) / std`` as floats, after scaling uint8 to 0 to 1.

    Args:
        mean: One number, or one for each channel; so is `std`.
        channels_first: Give (channels, height, width), or for a clip (frames, channels, height, width).
        dtype: float32, float16, float64 or "bfloat16", which needs the package ml_dtypes.

    >>> pictures = Dataset.from_tensors(np.uint8([[[0, 255, 255]]]))
    >>> next(iter(pictures.augment(Normalize(0.5, 0.5, channels_first=True)))).round(5).tolist()
    [[[-1.0]], [[1.0]], [[1.0]]]
    """

    __module__ = "plait.image"
    _traits = Traits(draws=False)
    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels_first: bool
    dtype: np.dtype[Any]

    def __init__(self, mean: Values, std: Values, *, channels_first: bool = False, dtype: Any = np.float32) -> None:
        mean, std, dtype = as_numbers("mean", mean), as_numbers("std", std), _as_float(dtype)
        if min(std) <= 0:
            raise ValueError(f"std must be above 0, not {std}.")
        if len(mean) != len(std) and min(len(mean), len(std)) > 1:
            raise ValueError(f"mean has {len(mean)} values, but std has {len(std)}.")
        self._keep(mean=mean, std=std, channels_first=bool(channels_first), dtype=dtype)

    def _build(self) -> _native.Step:
        dtype = _RESULTS.setdefault(self.dtype.name, self.dtype)
        return _native.Step.normalize(self.mean, self.std, self.channels_first, dtype)

    def _result(self, form: Form) -> Form:
        form.require_dtype(ARITHMETIC, self)
        form.require_channels(count := max(len(self.mean), len(self.std)), "Normalize")
        if form.dtype == np.uint8 and (max(self.mean) > 1 or max(self.std) > 10):
            raise Misfit("is uint8, which Normalize first scales to 0 to 1. Divide its mean and std by 255.")
        channels = (count,) if count > 1 else form.channels or (1,) * self.channels_first
        return form._replace(dtype=self.dtype, channels=channels, planar=self.channels_first, normalized=True)
