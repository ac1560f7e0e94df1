"""Pictures: the steps of `Dataset.augment`, decoding (the "image" extra) and resizing. All release the GIL."""

from __future__ import annotations

import typing as _typing

import numpy as _np
import numpy.typing as _npt

from plait._core.arguments import choice as _choice
from plait._media import pictures as _pictures
from plait._media import source as _source
from plait._steps.boxes import Boxes
from plait._steps.colour import ColorJitter, GaussianBlur, Normalize, RandomErasing, RandomGrayscale, RandomSolarize
from plait._steps.geometry import (
    CenterCrop,
    RandomAffine,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomScale,
    RandomVerticalFlip,
    Resize,
)
from plait._steps.policies import RandAugment, RandomApply, TrivialAugmentWide

__all__ = [
    "Boxes",
    "CenterCrop",
    "ColorJitter",
    "GaussianBlur",
    "Normalize",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomScale",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "TrivialAugmentWide",
    "decode",
    "decode_mask",
    "resize",
]


def decode(
    source: _source.Source, size: tuple[int, int] | None = None, *, channels: int = 3, upright: bool = False
) -> _npt.NDArray[_np.uint8]:
    """Decodes bytes or a local file to uint8 (height, width, channels), exactly as `ImageFeature` does.

    Args:
        size: The height and width to resize to.
        channels: 1 for grey, 3 for RGB or 4 for RGBA, whatever the picture holds.
        upright: Apply the EXIF or TIFF orientation, before resizing.

    Raises:
        ParseError: The data is not an image, is damaged, or has more than 2**26 pixels.

    >>> decode(b"P5 2 1 255 " + bytes([0, 200]))
    array([[[  0,   0,   0],
            [200, 200, 200]]], dtype=uint8)
    """
    size, channels = None if size is None else _source.as_size(size), _source.as_channels(channels)
    with _source.opened(source) as file:
        decoder = _pictures.image_decoder(size, channels, upright=bool(upright))
        image: _npt.NDArray[_np.uint8] = _pictures.decode_one(file.read(), decoder)
    return image


def decode_mask(
    source: _source.Source, size: tuple[int, int] | None = None, *, upright: bool = False
) -> _npt.NDArray[_typing.Any]:
    """Decodes bytes or a local file to class indices, (height, width), exactly as `MaskFeature` does.

    They are uint8, or uint16 if stored in more than 8 bits. A palette PNG gives its indices, not its colours.

    Args:
        size: The height and width to resize to, by nearest neighbour.
        upright: Apply the EXIF or TIFF orientation, before resizing.

    Raises:
        ParseError: The data is not a picture of class indices, or is damaged.

    >>> decode_mask(b"P5 2 1 255 " + bytes([0, 7]), (1, 4))
    array([[0, 0, 7, 7]], dtype=uint8)
    """
    size = None if size is None else _source.as_size(size)
    with _source.opened(source) as file:
        return _pictures.decode_mask(file.read(), size, bool(upright))


def resize(
    image: _npt.ArrayLike, size: tuple[int, int], method: _typing.Literal["bilinear", "nearest"] = "bilinear"
) -> _npt.NDArray[_typing.Any]:
    """Resizes one picture, (height, width) or (height, width, channels), and keeps its dtype.

    Args:
        size: The new height and width.
        method: "bilinear" is antialiased, and within one level of Pillow's. Use "nearest" for masks.

    >>> resize(np.array([[0, 100]], np.uint8), (1, 4))
    array([[  0,  25,  75, 100]], dtype=uint8)
    >>> resize([[0, 1, 2, 3]], (1, 2), "nearest")
    array([[1, 3]])
    """
    array = _source.unmasked("image", image)
    nearest = _choice("method", method, "bilinear", "nearest") == "nearest"
    if array.dtype.kind not in "biuf":
        raise TypeError(f"image must hold real numbers, not {array.dtype}. plait.image.decode takes encoded bytes.")
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(
            f"image must be (height, width) or (height, width, channels) and not empty, but has shape {array.shape}."
        )
    return _pictures.resize(array, _source.as_size(size), nearest)
