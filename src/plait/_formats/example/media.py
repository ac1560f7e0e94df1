"""Features that hold encoded pictures and sound. Like the other specs, they check nothing until they are used."""

from __future__ import annotations

import io
from typing import Any, NamedTuple

import numpy as np

from plait._core.specs import TensorSpec
from plait._core.values import OBJECT
from plait._formats.example.fields import Column, Field, Form, Kind
from plait._media import ffmpeg, pictures, sound
from plait._media.decoder import Decoder
from plait._media.source import as_channels, as_size


def _decoding(name: str, decoder: Decoder) -> Field:
    return Field((Column(name, name, Form.FIXED, Kind.BYTES, OBJECT),), decoder.spec, decoder=decoder)


class _Image(NamedTuple):
    size: tuple[int, int] | None
    channels: int


class ImageFeature(_Image):
    """One encoded picture (JPEG, PNG, WebP and others, told by content), as uint8 (height, width, channels).

    Args:
        size: The height and width to resize to. Leave it out before `random_crop`, which then decodes only its
            window of a JPEG.
        channels: 1 for grey, 3 for RGB or 4 for RGBA, whatever the picture holds.

    >>> from plait.io import parse_single_example, serialize_example
    >>> record = serialize_example({"photo": b"P5 2 2 255 " + bytes(4)})
    >>> parse_single_example(record, {"photo": ImageFeature((4, 6))})["photo"].shape
    (4, 6, 3)
    """

    __slots__ = ()

    def __new__(cls, size: tuple[int, int] | None = None, *, channels: int = 3) -> ImageFeature:
        return super().__new__(cls, size, channels)

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), self._asdict()

    def _field(self, name: str) -> Field:
        size, channels = None if self.size is None else as_size(self.size), as_channels(self.channels)
        return _decoding(name, pictures.image_decoder(size, channels))


class MaskFeature(NamedTuple):
    """One encoded picture of class indices, as uint8 (height, width), or uint16 from a 16-bit PNG.

    A palette PNG gives its indices, not its colours.

    Args:
        size: The height and width to resize to, by nearest neighbour.

    >>> from plait.io import parse_single_example, serialize_example
    >>> record = serialize_example({"classes": b"P5 2 1 255 " + bytes([0, 7])})
    >>> parse_single_example(record, {"classes": MaskFeature((1, 4))})
    {'classes': array([[0, 0, 7, 7]], dtype=uint8)}
    """

    size: tuple[int, int] | None = None

    def _field(self, name: str) -> Field:
        return _decoding(name, pictures.mask_decoder(None if self.size is None else as_size(self.size)))


class _Audio(NamedTuple):
    sample_rate: int | None
    mono: bool


class AudioFeature(_Audio):
    """One encoded sound (WAV, FLAC, MP3 and others, told by content), as float32 (samples, channels).

    Args:
        sample_rate: The rate to resample to. Without it, each sound keeps its own.
        mono: Average the channels into one.

    >>> import io, wave
    >>> from plait.io import parse_single_example, serialize_example
    >>> with wave.open(data := io.BytesIO(), "wb") as file:
    ...     file.setparams((2, 2, 8000, 0, "NONE", ""))
    ...     file.writeframes(np.zeros((800, 2), np.int16).tobytes())
    >>> spec = {"clip": AudioFeature(sample_rate=16000, mono=True)}
    >>> parse_single_example(serialize_example({"clip": data.getvalue()}), spec)["clip"].shape
    (1600, 1)
    """

    __slots__ = ()

    def __new__(cls, *, sample_rate: int | None = None, mono: bool = False) -> AudioFeature:
        return super().__new__(cls, sample_rate, mono)

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), self._asdict()

    def _field(self, name: str) -> Field:
        rate, mono = sound.as_rate(self.sample_rate), bool(self.mono)
        ffmpeg.load_av("audio")

        def decode(data: bytes) -> Any:
            return np.ascontiguousarray(sound.load(io.BytesIO(data), 0, rate, mono, 0, None)[0])

        return _decoding(
            name, Decoder(("sound", rate, mono), TensorSpec((None, 1 if mono else None), np.float32), decode)
        )
