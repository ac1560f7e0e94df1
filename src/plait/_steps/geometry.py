"""The steps that move pixels, and with them masks and boxes."""

from __future__ import annotations

import numbers
from typing import Any

from plait import _native
from plait._core.arguments import choice, integer
from plait._media.source import Size, as_size
from plait._steps.arguments import (
    MOST_SIDE,
    Sides,
    Values,
    as_fill,
    as_interpolation,
    as_numbers,
    as_range,
    as_sides,
    finite,
    listed,
    positive_range,
    whole_numbers,
)
from plait._steps.base import ARITHMETIC, Form, Misfit, Step, Traits


class Geometric(Step):
    """The base of these steps. Those that resample have an `interpolation`, and those that pad a `fill`."""

    _traits = Traits(moves=True)

    def _keep_fills(self, fill: Any, mask_fill: Any) -> None:
        self._keep(fill=None if fill is None else as_fill("fill", fill))
        self._keep(mask_fill=None if mask_fill is None else finite("mask_fill", mask_fill))

    def _interpolation(self) -> _native.Interpolation:
        return _native.Interpolation[vars(self).get("interpolation", "bilinear")]

    def _resampling(self) -> _native.Resampling:
        return _native.Resampling(self._interpolation(), vars(self).get("antialias", True))

    def _fill(self) -> _native.Fill:
        return _native.Fill(listed(vars(self).get("fill")), vars(self)["mask_fill"])

    def _resampled(self, form: Form) -> Form:
        if not form.mask and self._interpolation() is not _native.Interpolation.nearest:
            form.require_dtype(ARITHMETIC, self)
        return form

    def _filled(self, form: Form) -> Form:
        if not form.mask:
            form.require_channels(len(listed(vars(self).get("fill"))), "fill")
        elif vars(self)["mask_fill"] is None:
            raise Misfit(
                f"is a mask, to which {type(self).__name__} adds empty pixels. Give the step their class as mask_fill, "
                "such as the one that the loss ignores."
            )
        return form


class Resize(Geometric):
    """Resizes to `size`: a height and width, or one number for the shorter side, which keeps the shape.

    Args:
        max_size: The most that the longer side may be, unless `size` has both.
        antialias: When shrinking, let every pixel count, as Pillow does.

    >>> pictures = Dataset.from_tensors(np.zeros((30, 60, 3), np.uint8))
    >>> next(iter(pictures.augment(Resize(10)))).shape
    (10, 20, 3)
    """

    __module__ = "plait.image"
    _traits = Traits(moves=True, draws=False)
    size: int | Size | None
    max_size: int | None

    def __init__(
        self,
        size: Sides | None,
        interpolation: str = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        sides = () if size is None else whole_numbers("size", size, 1, 1, 2)
        max_size = None if max_size is None else integer("max_size", max_size, 1, MOST_SIDE)
        if (not sides and max_size is None) or (len(sides) == 2 and max_size is not None):
            raise ValueError("Resize takes a height and width, or else a shorter side, a max_size, or both of those.")
        if sides and max_size is not None and max_size <= sides[0]:
            raise ValueError(f"max_size must be above size, {sides[0]}, not {max_size}.")
        self._keep(size=as_size(sides) if len(sides) == 2 else sides[0] if sides else None)
        self._keep(interpolation=as_interpolation(interpolation), max_size=max_size, antialias=bool(antialias))

    def _build(self) -> _native.Step:
        if isinstance(self.size, tuple):
            return _native.Step.resize(self.size, self._resampling())
        return _native.Step.resize_by_side(self.size or 0, self.max_size or 0, self._resampling())

    def _result(self, form: Form) -> Form:
        height, width = form.sides
        if isinstance(self.size, tuple) or not height or not width:
            return self._resampled(form)._replace(sides=self.size if isinstance(self.size, tuple) else (None, None))
        small, large = sorted((height, width))
        if self.size:
            small, large = self.size, int(self.size * large / small)
        if self.max_size and (not self.size or large > self.max_size):
            small, large = max(int(self.max_size * small / large), 1), self.max_size
        return self._resampled(form)._replace(sides=(large, small) if width <= height else (small, large))


class RandomScale(Geometric):
    """Resizes both sides, bilinearly, by one factor that is uniform from `low` to `high`.

    >>> pictures = Dataset.from_tensors(np.zeros((30, 60, 3), np.uint8))
    >>> next(iter(pictures.augment(RandomScale(0.5, 0.5)))).shape
    (15, 30, 3)
    """

    __module__ = "plait.image"
    low: float
    high: float

    def __init__(self, low: float, high: float) -> None:
        low, high = positive_range("(low, high)", (low, high))
        self._keep(low=low, high=high)

    def _build(self) -> _native.Step:
        return _native.Step.random_scale((self.low, self.high))

    def _result(self, form: Form) -> Form:
        return self._resampled(form)._replace(sides=(None, None))


class CenterCrop(Geometric):
    """Cuts the middle. A picture that is too small is padded with zeros, and its masks with `mask_fill`.

    >>> pictures = Dataset.from_tensors(np.arange(9).reshape(3, 3, 1))
    >>> next(iter(pictures.augment(CenterCrop(1))))
    array([[[4]]])
    """

    __module__ = "plait.image"
    _traits = Traits(moves=True, draws=False)
    size: Size

    def __init__(self, size: Sides, *, mask_fill: float | None = None) -> None:
        self._keep(size=as_sides("size", size), mask_fill=None if mask_fill is None else finite("mask_fill", mask_fill))

    def _build(self) -> _native.Step:
        return _native.Step.center_crop(self.size, self._fill())

    def _result(self, form: Form) -> Form:
        pads = any(side is not None and side < wanted for side, wanted in zip(form.sides, self.size, strict=True))
        return (self._filled(form) if pads else form)._replace(sides=self.size)


class RandomCrop(Geometric):
    """Cuts a window of `size` at a random place.

    Args:
        padding: Added first: on all sides, or (left and right, top and bottom), or (left, top, right, bottom).
        pad_if_needed: Pad a picture that is too small, which is otherwise an error. It lands at a random place.
        fill: The padding's value, or one for each channel. Masks get `mask_fill`.
        padding_mode: "constant", "edge", "reflect" or "symmetric", as in ``np.pad``.

    >>> pictures = Dataset.from_tensors(np.zeros((32, 32, 3), np.uint8))
    >>> next(iter(pictures.augment(RandomCrop(32, padding=4)))).shape
    (32, 32, 3)
    """

    __module__ = "plait.image"
    size: Size
    padding: tuple[int, int, int, int] | None
    pad_if_needed: bool
    padding_mode: str

    def __init__(
        self,
        size: Sides,
        padding: Sides | None = None,
        pad_if_needed: bool = False,
        fill: Values = 0,
        padding_mode: str = "constant",
        *,
        mask_fill: float | None = None,
    ) -> None:
        margins = (whole_numbers("padding", 0 if padding is None else padding, 0, 1, 2, 4) * 4)[:4]
        self._keep(size=as_sides("size", size), padding=margins if any(margins) else None)
        self._keep(pad_if_needed=bool(pad_if_needed))
        self._keep(padding_mode=choice("padding_mode", padding_mode, *_native.PadMode.__members__))
        self._keep_fills(0 if fill is None else fill, mask_fill)

    def _build(self) -> _native.Step:
        mode = _native.PadMode[self.padding_mode]
        return _native.Step.random_crop(self.size, self.padding or (0,) * 4, self.pad_if_needed, mode, self._fill())

    def _result(self, form: Form) -> Form:
        (height, width), (left, top, right, bottom) = form.sides, self.padding or (0,) * 4
        small = height and width and (height + top + bottom < self.size[0] or width + left + right < self.size[1])
        if small and not self.pad_if_needed:
            raise Misfit(
                f"is {height} × {width}, too small for a RandomCrop of {self.size[0]} × {self.size[1]}. Pass "
                "pad_if_needed=True, or resize it first. Pictures are taken as (height, width, channels)."
            )
        fills = (self.padding or self.pad_if_needed) and self.padding_mode == "constant"
        return (self._filled(form) if fills else form)._replace(sides=self.size)

    def _check_boxes(self) -> None:
        if (self.padding or self.pad_if_needed) and self.padding_mode != "constant":
            raise ValueError(
                f"padding_mode={self.padding_mode!r} would show objects that have no box. With boxes, use 'constant'."
            )


class RandomResizedCrop(Geometric):
    """Cuts a random window, and resizes it to `size`.

    Args:
        scale: The range of the window's share of the area.
        ratio: The range of its width over its height, drawn evenly on a log scale.

    >>> pictures = Dataset.from_tensors(np.zeros((375, 500, 3), np.uint8))
    >>> next(iter(pictures.augment(RandomResizedCrop(224)))).shape
    (224, 224, 3)
    """

    __module__ = "plait.image"
    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]

    def __init__(
        self,
        size: Sides,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self._keep(size=as_sides("size", size), scale=as_range("scale", scale, 0), ratio=positive_range("ratio", ratio))
        self._keep(interpolation=as_interpolation(interpolation), antialias=bool(antialias))

    def _build(self) -> _native.Step:
        return _native.Step.random_resized_crop(self.size, self.scale, self.ratio, self._resampling())

    def _result(self, form: Form) -> Form:
        return self._resampled(form)._replace(sides=self.size)


class _Flip(Geometric):
    _across: bool
    p: float

    def __init__(self, p: float = 0.5) -> None:
        self._keep(p=finite("p", p, 0, 1))

    def _build(self) -> _native.Step:
        return _native.Step.random_flip(self._across, self.p)


class RandomHorizontalFlip(_Flip):
    """Mirrors left to right, with probability `p`.

    >>> next(iter(Dataset.from_tensors([[1, 2, 3]]).augment(RandomHorizontalFlip(1))))
    array([[3, 2, 1]])
    """

    __module__ = "plait.image"
    _across = True


class RandomVerticalFlip(_Flip):
    """Mirrors top to bottom, with probability `p`.

    >>> next(iter(Dataset.from_tensors([[1], [2]]).augment(RandomVerticalFlip(1)))).tolist()
    [[2], [1]]
    """

    __module__ = "plait.image"
    _across = False


def _angles(name: str, value: Any, most: float, *counts: int) -> tuple[float, ...]:
    """Ranges of degrees, end to end. One number stands for the range from its negative."""
    if isinstance(value, numbers.Real):
        # Negating zero would put -0.0 in the repr.
        return 0 - finite(name, value, 0, most), float(value)
    angles = as_numbers(name, value, *counts, least=-most, most=most)
    return tuple(angle for at in range(0, len(angles), 2) for angle in as_range(name, angles[at : at + 2]))


class RandomAffine(Geometric):
    """Shears, turns, scales and shifts at random, and keeps the size.

    Args:
        degrees: The range of the clockwise turn, or one number for as much either way.
        translate: The largest shifts, as shares of the width and of the height.
        scale: The range of the factor.
        shear: In degrees, as `degrees`, along the width; or four numbers, for along the height too.
        fill: The value of empty pixels, or one for each channel. Masks get `mask_fill`.
        center: The (x, y) that stays in place; by default the middle.

    >>> next(iter(Dataset.from_tensors([[1, 2], [3, 4]]).augment(RandomAffine((90, 90))))).tolist()
    [[3, 1], [4, 2]]
    """

    __module__ = "plait.image"
    degrees: tuple[float, float]
    translate: tuple[float, float] | None
    scale: tuple[float, float] | None
    shear: tuple[float, ...] | None
    center: tuple[float, float] | None

    def __init__(
        self,
        degrees: Values,
        translate: tuple[float, float] | None = None,
        scale: tuple[float, float] | None = None,
        shear: Values | None = None,
        interpolation: str = "nearest",
        fill: Values = 0,
        center: tuple[float, float] | None = None,
        *,
        mask_fill: float | None = None,
    ) -> None:
        self._keep(
            degrees=_angles("degrees", degrees, 1e6, 2),
            translate=None if translate is None else as_numbers("translate", translate, 2, least=0, most=1),
            scale=None if scale is None else as_range("scale", scale, 1e-4, 1e4),
            shear=None if shear is None else _angles("shear", shear, 180, 2, 4),
            interpolation=as_interpolation(interpolation),
            center=None if center is None else as_numbers("center", center, 2, least=-MOST_SIDE, most=MOST_SIDE),
        )
        self._keep_fills(0 if fill is None else fill, mask_fill)

    def _build(self) -> _native.Step:
        shear: Any = (*(self.shear or ()), 0, 0, 0, 0)
        ranges = self.degrees, self.translate or (0, 0), self.scale or (1, 1), shear[:2], shear[2:4]
        return _native.Step.random_affine(*ranges, self.center, self._interpolation(), self._fill())

    def _result(self, form: Form) -> Form:
        return self._filled(self._resampled(form))


class RandomClip(Geometric):
    """Keeps so many `frames`, one in every `step`, from a random start. A short video repeats its last frame.

    As the first step after `VideoFeature`, it has only its part of the video decoded.

    >>> videos = Dataset.from_tensors(np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1))
    >>> next(iter(videos.augment(RandomClip(3, step=2)))).ravel().tolist()
    [0, 2, 2]
    """

    __module__ = "plait.video"
    _traits = Traits(moves=True, clips_only=True)
    frames: int
    step: int

    def __init__(self, frames: int, step: int = 1) -> None:
        self._keep(frames=integer("frames", frames, 1, 2**20), step=integer("step", step, 1, 2**31))

    def _build(self) -> _native.Step:
        return _native.Step.random_clip(self.frames, self.step)

    def _result(self, form: Form) -> Form:
        if form.lead == () and not form.mask:
            raise Misfit(f"has shape {form.spec.shape}, but RandomClip takes (frames, height, width, channels).")
        return form._replace(lead=(self.frames,)) if form.lead else form
