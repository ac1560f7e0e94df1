"""Features that hold encoded pictures and sound. Like the other specs, they check nothing until they are used."""

from __future__ import annotations

import io
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from plait._core.specs import TensorSpec
from plait._core.values import OBJECT
from plait._formats.example.fields import Column, Field, Form, Kind
from plait._media import ffmpeg, pictures, sound
from plait._media.decoder import Decoder
from plait._media.source import as_channels, as_size

F = TypeVar("F")


def _decoding(name: str, decoder: Decoder) -> Field:
    return Field((Column(name, name, Form.FIXED, Kind.BYTES, OBJECT),), decoder.spec, decoder=decoder)


class _Upright:
    """Marks a feature made with ``upright=True``. As a field it would change how the tuple unpacks and is hashed."""

    __slots__ = ()
    upright = True

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and tuple.__eq__(cast(Any, self), other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return tuple.__hash__(cast(Any, self))

    def __repr__(self) -> str:
        return f"{type(self).__bases__[1].__name__}({super().__repr__().partition('(')[2][:-1]}, upright=True)"


def _variant(kind: type[F], upright: Any) -> type[F]:
    """The class of a feature with this setting."""
    if not upright or issubclass(kind, _Upright):
        return kind
    if kind not in _UPRIGHT:
        raise TypeError(f"{kind.__name__} is a subclass, so give it the class attribute upright = True instead.")
    return cast(type[F], _UPRIGHT[kind])


class _Image(NamedTuple):
    size: tuple[int, int] | None
    channels: int


class ImageFeature(_Image):
    """One encoded picture (JPEG, PNG, WebP and others, told by content), as uint8 (height, width, channels).

    Args:
        size: The height and width to resize to. Leave it out before `random_crop`, which then decodes only its
            window of a JPEG.
        channels: 1 for grey, 3 for RGB or 4 for RGBA, whatever the picture holds.
        upright: Apply the EXIF or TIFF orientation, before resizing or cropping.

    >>> from plait.io import parse_single_example, serialize_example
    >>> record = serialize_example({"photo": b"P5 2 2 255 " + bytes(4)})
    >>> parse_single_example(record, {"photo": ImageFeature((4, 6))})["photo"].shape
    (4, 6, 3)
    """

    __slots__ = ()
    upright = False

    def __new__(cls, size: tuple[int, int] | None = None, *, channels: int = 3, upright: bool = False) -> Self:
        return super().__new__(_variant(cls, upright), size, channels)

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), self._asdict()

    def _field(self, name: str) -> Field:
        size, channels = None if self.size is None else as_size(self.size), as_channels(self.channels)
        return _decoding(name, pictures.image_decoder(size, channels, upright=self.upright))


class _Mask(NamedTuple):
    size: tuple[int, int] | None = None


class MaskFeature(_Mask):
    """One encoded picture of class indices, as uint8 (height, width), or uint16 if stored in more than 8 bits.

    A palette PNG gives its indices, not its colours.

    Args:
        size: The height and width to resize to, by nearest neighbour.
        upright: Apply the EXIF or TIFF orientation, before resizing or cropping.

    >>> from plait.io import parse_single_example, serialize_example
    >>> record = serialize_example({"classes": b"P5 2 1 255 " + bytes([0, 7])})
    >>> parse_single_example(record, {"classes": MaskFeature((1, 4))})
    {'classes': array([[0, 0, 7, 7]], dtype=uint8)}
    """

    __slots__ = ()
    upright = False

    def __new__(cls, size: tuple[int, int] | None = None, *, upright: bool = False) -> Self:
        return super().__new__(_variant(cls, upright), size)

    def _field(self, name: str) -> Field:
        return _decoding(name, pictures.mask_decoder(None if self.size is None else as_size(self.size), self.upright))


class _UprightImage(_Upright, ImageFeature):
    __slots__ = ()


class _UprightMask(_Upright, MaskFeature):
    __slots__ = ()


_UPRIGHT: dict[type, type] = {ImageFeature: _UprightImage, MaskFeature: _UprightMask}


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
