"""The decoders that give pictures and sound in the shapes and dtypes that a folder states."""

from __future__ import annotations

import dataclasses
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._core.specs import TensorSpec
from plait._formats.example.fields import Field, decoded_field
from plait._formats.tfds.features import Leaf, Stored
from plait._formats.tfds.tensors import number_dtype
from plait._media import pictures, pillow, png, sound, wav
from plait._media.decoder import Decoder
from plait._media.source import Broken

_INSTEAD = "Pass decode=False for its bytes"


def _grey_and_alpha(data: bytes) -> NDArray[Any]:
    return np.ascontiguousarray(pillow.decode_image(data, 4, None)[..., ::3])


def _deep_grey(data: bytes) -> NDArray[Any]:
    if data.startswith(png.SIGNATURE) and data[24:25] == b"\x10":
        return pictures.decode_mask(data, None)[..., None]
    return pillow.decode_image(data, 1, None).astype(np.uint16) * 257


def _floats(data: bytes) -> NDArray[Any]:
    """The four channels are the four bytes of a float."""
    return pillow.decode_image(data, 4, None).view(np.float32)


_UNUSUAL = {("uint8", 2): _grey_and_alpha, ("uint16", 1): _deep_grey, ("float32", 1): _floats}


def _picture_decoder(leaf: Leaf) -> Decoder:
    spec, channels = TensorSpec(leaf.shape, number_dtype(leaf)), leaf.shape[2] or 0
    # TFDS stores a file without looking at its size, so a stated size is only what is expected. Nothing is resized.
    exact = leaf.shape[:2] == (None, None)
    if function := _UNUSUAL.get((leaf.dtype, channels)):
        pillow.load_pillow()
        return Decoder(("tfds picture", spec), spec, function, exact=exact)
    usual = pictures.image_decoder(None, channels)
    return usual if exact else usual.expecting(spec)


def _sample_bits(data: bytes) -> int | None:
    if data.startswith(b"fLaC"):
        return (int.from_bytes(data[20:22]) >> 4 & 31) + 1
    layout = wav.layout_of(io.BytesIO(data))
    return 8 * layout.width if layout and layout.kind == wav.PCM else None


def _sound_decoder(leaf: Leaf) -> Decoder:
    spec, channels = TensorSpec(leaf.shape, number_dtype(leaf)), (*leaf.shape, 1)[1]

    def decode(data: bytes) -> NDArray[Any]:
        if _sample_bits(data) != 16:
            raise Broken(f"is not 16-bit WAV or FLAC, so plait cannot give TFDS's integers. {_INSTEAD}.")
        floats, _ = sound.load(io.BytesIO(data), 0, None, False, 0, None)
        samples = np.rint(floats * 32768).astype(np.int16).astype(spec.dtype)
        if channels not in (None, samples.shape[1]):
            raise Broken(f"has {samples.shape[1]} channels, but its shape is {leaf.shape}. {_INSTEAD}.")
        return samples if len(leaf.shape) == 2 else samples[:, 0].copy()

    return Decoder(("tfds sound", spec), spec, decode, exact=not leaf.shape[0])


@dataclasses.dataclass(frozen=True)
class Media:
    """A decoder for `decode`. Making one raises ValueError, with the reason alone, if the leaf cannot be decoded."""

    leaf: Leaf

    def __post_init__(self) -> None:
        shape, dtype = self.leaf.shape, number_dtype(self.leaf).name
        if self.leaf.stored is Stored.SOUND:
            if self.leaf.detail not in ("", "wav", "flac") or len(shape) not in (1, 2) or dtype in ("bool", "int8"):
                raise ValueError(f"it is {self.leaf.detail or 'a'} sound of {dtype} with shape {shape}. {_INSTEAD}.")
        elif len(shape) != 3 or (dtype, shape[2]) not in (("uint8", 1), ("uint8", 3), ("uint8", 4), *_UNUSUAL):
            raise ValueError(f"it is a picture of {dtype} with shape {shape}. {_INSTEAD}.")
        if np.prod([axis or 1 for axis in shape], dtype=float) >= 2**31:
            raise ValueError(f"its shape {shape} holds more than the limit of 2**31 values. {_INSTEAD}.")

    def _field(self, name: str) -> Field:
        decoder = (_sound_decoder if self.leaf.stored is Stored.SOUND else _picture_decoder)(self.leaf)
        return decoded_field(name, decoder)
