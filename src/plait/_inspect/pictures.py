"""Guessing what an array depicts, and drawing it as pixels, with NumPy alone. `show` and ``plait view`` share it."""

from __future__ import annotations

import colorsys
import math
import re
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

MOST_FRAMES = 9
_MOST_TRACKS = 8
_MASK_NAME = re.compile(r"mask|seg(?!ments?_?ids?)|annotation", re.IGNORECASE)
# From dark blue through red to pale yellow, brighter all the way.
_HEAT = np.array([(8, 6, 30), (70, 20, 110), (160, 45, 115), (235, 100, 70), (252, 185, 90), (252, 250, 200)])
# Steps of the golden ratio keep the hues of neighbouring classes far apart. Class 0 is the background, and 255 by
# custom means "ignore".
PALETTE: Pixels = np.array(
    [(0, 0, 0)]
    + [
        [round(255 * part) for part in colorsys.hsv_to_rgb(0.618034 * n % 1, 0.8, 1 - 0.12 * (n % 3))]
        for n in range(254)
    ]
    + [(255, 255, 255)],
    np.uint8,
)


class Picture(NamedTuple):
    """An array as RGB pixels. A mask keeps its classes too, to be laid over an image."""

    kind: Literal["image", "mask", "heat map", "clip"]
    pixels: Pixels
    classes: Pixels | None = None
    boxes: Any = ()  # each as left, top, right and bottom, in pixels


def names_mask(name: str) -> bool:
    return _MASK_NAME.search(name) is not None


def box_corners(boxes: NDArray[Any], form: str | None, picture: Picture) -> NDArray[Any]:
    """As `Picture` has them. With no format, they are taken as TFDS's if all are at most 1, and else as corners."""
    if form == "yxyx" or (form is None and boxes.max(initial=0) <= 1):
        return np.asarray(boxes[:, [1, 0, 3, 2]] * np.tile(picture.pixels.shape[1::-1], 2))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) if form == "xywh" else boxes


def as_signal(array: NDArray[Any]) -> NDArray[Any] | None:
    """The array as samples × channels, if it is best drawn as lines."""
    array = np.squeeze(array)
    if array.dtype.kind not in "biufc" or not array.size or array.ndim not in (1, 2):
        return None
    array = array.reshape(len(array), -1)
    if array.shape[0] == 2 and array.shape[1] >= 256:
        array = array.T
    if array.shape[1] == 1 or (array.shape[1] == 2 and len(array) >= 256):
        return np.abs(array) if array.dtype.kind == "c" else array
    return None


def as_tracks(array: NDArray[Any]) -> NDArray[Any] | None:
    """The array as tracks × samples × channels, if it is a few long signals, such as stems."""
    array = np.squeeze(array)
    if array.dtype.kind != "f" or array.ndim not in (2, 3) or max(array.shape) < 1024:
        return None
    if array.ndim == 2:
        array = (array if array.shape[0] < array.shape[1] else array.T)[..., None]
    elif array.shape[1] < array.shape[2]:
        array = array.swapaxes(1, 2)
    return array if len(array) <= _MOST_TRACKS and array.shape[2] <= 2 else None


def as_spectrogram(array: NDArray[Any]) -> Picture:
    """For (..., mels, frames): low sounds at the bottom, and each channel under the one before."""
    pixels = _heat(array[..., ::-1, :].reshape(-1, array.shape[-1]))
    pixels[array.shape[-2] :: array.shape[-2]] = 255
    return Picture("heat map", pixels)


def as_picture(array: NDArray[Any], name: str = "") -> Picture | None:
    """The picture of an array of two to four axes, not counting those of length 1."""
    if array.dtype.kind not in "biufc" or not array.size:
        return None
    grey = array.ndim == 3 and array.shape[-1] == 1
    array = np.squeeze(array)
    if array.ndim == 2:
        return _plane(array, name, grey)
    if array.ndim == 3 and array.dtype.kind != "c":
        for axis in (2, 0):
            if array.shape[axis] in (3, 4):
                return Picture("image", _levels(np.moveaxis(array, axis, 2)[..., :3]))
    if array.ndim == 3:
        axis = int(np.argmin(array.shape))
        if array.shape[axis] == 2:
            return Picture("heat map", _heat(np.abs(array).mean(axis) if array.dtype.kind == "c" else array.mean(axis)))
        frames = np.moveaxis(array, axis, 0)
        return Picture("clip", _sheet(np.repeat(_levels(_spread(frames))[..., None], 3, 3)))
    if array.ndim == 4:
        # Frames last as in (height, width, colour, time), or first; colour last, or before the height.
        for order in ((0, 1, 2, 3), (3, 0, 1, 2), (0, 2, 3, 1), (1, 2, 3, 0)):
            if array.shape[order[3]] == 3:
                return Picture("clip", _sheet(_levels(_spread(array.transpose(order)))))
    return None


def _plane(array: NDArray[Any], name: str, grey: bool) -> Picture:
    whole = array.dtype.kind in "biu"
    if whole or (names_mask(name) and array.dtype.kind == "f" and np.isin(array, np.arange(256)).all()):
        classes = np.where(array < 0, 255, array.astype(np.int64)) if array.dtype.kind == "i" else array
        if classes.max() <= 255 and (names_mask(name) or classes[classes != 255].max(initial=0) < 32):
            classes = classes.astype(np.uint8)
            return Picture("mask", PALETTE[classes], classes)
    if array.dtype == np.uint8 or (grey and array.dtype.kind != "c" and array.shape[0] == array.shape[1]):
        return Picture("image", np.repeat(_levels(array)[..., None], 3, 2))
    return Picture("heat map", _heat(array))


def _levels(array: NDArray[Any], stretch: bool = False) -> Pixels:
    """Values from 0 to 255. Those already in that range, or from 0 to 1, keep their brightness."""
    if array.dtype == np.uint8 and not stretch:
        return array
    values = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    if not stretch and low >= 0 and (high <= 1 or 32 <= high <= 255):
        low, high = 0.0, 1.0 if high <= 1 else 255.0
    values = np.nan_to_num(values, nan=low, posinf=high, neginf=low)
    # Halved, the widest range of doubles does not overflow.
    levels: Pixels = np.rint((values / 2 - low / 2) / (high / 2 - low / 2 or 1) * 255).astype(np.uint8)
    return levels


def _heat(array: NDArray[Any]) -> Pixels:
    values = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    positive = values[np.isfinite(values) & (values > 0)]
    # A spectrogram of magnitudes is nearly all black unless it is drawn in decibels.
    if positive.size and not (values < 0).any() and positive.max() > 50 * np.median(positive):
        values = np.log(np.maximum(values, positive.max() * 1e-5))
    steps = np.linspace(0, len(_HEAT) - 1, 256)
    colours = np.stack([np.interp(steps, np.arange(len(_HEAT)), column) for column in _HEAT.T], 1)
    pixels: Pixels = colours.astype(np.uint8)[_levels(values, stretch=True)]
    return pixels


def _spread(frames: NDArray[Any]) -> NDArray[Any]:
    chosen = np.linspace(0, len(frames) - 1, min(len(frames), MOST_FRAMES)).round().astype(np.int64)
    return np.take(frames, chosen, axis=0)


def _sheet(frames: Pixels) -> Pixels:
    """Frames in reading order on a square sheet."""
    count, height, width, _ = frames.shape
    across, gap = math.isqrt(count - 1) + 1, max(1, width // 32)
    sheet = np.full((-(-count // across) * (height + gap) - gap, across * (width + gap) - gap, 3), 255, np.uint8)
    for at, frame in enumerate(frames):
        top, left = at // across * (height + gap), at % across * (width + gap)
        sheet[top : top + height, left : left + width] = frame
    return sheet


def overlaid(image: Pixels, classes: Pixels) -> Pixels:
    """The image, dimmed where the class is 0 and tinted elsewhere."""
    blend: Pixels = (0.45 * image + 0.55 * PALETTE[classes]).astype(np.uint8)
    return blend


def envelope(values: NDArray[Any], points: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Positions and values of a line that looks as the whole one would at a width of about `points` pixels."""
    values = values.astype(np.float64)
    if len(values) <= 2 * points:
        return np.arange(len(values)), values
    starts = np.linspace(0, len(values), points, endpoint=False).astype(np.int64)
    lows, highs = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return np.repeat(starts, 2), np.column_stack([lows, highs]).ravel()
