"""Features that hold encoded media. Like the other specs, they check nothing until they are used."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, Self, TypeVar, cast

from plait._formats.example.fields import Field, decoded_field
from plait._media import pictures, sound, timed
from plait._media.source import as_channels, as_size

F = TypeVar("F")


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
        return decoded_field(name, pictures.image_decoder(size, channels, upright=self.upright))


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
        return decoded_field(
            name, pictures.mask_decoder(None if self.size is None else as_size(self.size), self.upright)
        )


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
        stream: Which audio stream. "all" adds a leading axis of streams, trimmed to the shortest.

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

    def __new__(
        cls, *, sample_rate: int | None = None, mono: bool = False, stream: int | Literal["all"] = 0
    ) -> AudioFeature:
        # A feature for the first stream stays the pair that programs unpack and fingerprints hash.
        return tuple.__new__(cls, (sample_rate, mono) if stream == 0 else (sample_rate, mono, stream))

    @property
    def stream(self) -> int | Literal["all"]:
        """Which audio stream it decodes.

        >>> AudioFeature(stream=2).stream, AudioFeature().stream
        (2, 0)
        """
        return cast(Any, self)[2] if len(self) > 2 else 0

    def _asdict(self) -> dict[str, Any]:
        return dict(zip((*self._fields, "stream"), self, strict=False))

    def _replace(self, /, **changes: Any) -> AudioFeature:
        return type(self)(**self._asdict() | changes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self._asdict().items())})"

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), self._asdict()

    def _field(self, name: str) -> Field:
        stream, rate = sound.as_stream(self.stream), sound.as_rate(self.sample_rate)
        return decoded_field(name, timed.sound_decoder(stream, rate, bool(self.mono)))


class _Video(NamedTuple):
    size: tuple[int, int] | None = None
    upright: bool = False


class VideoFeature(_Video):
    """One encoded video (MP4, WebM, GIF and others, told by content), as uint8 (frames, height, width, 3).

    Follow it with `plait.video.RandomClip`, so that only the clip is decoded. A whole video can be very large.

    Args:
        size: The height and width to resize to.
        upright: Apply the stored rotation and mirroring, before resizing.

    >>> from PIL import Image
    >>> first, *rest = (Image.new("L", (8, 6), 50 * shade) for shade in range(5))
    >>> first.save(folder / "a.gif", save_all=True, append_images=rest, duration=100)
    >>> videos = Dataset.from_tensors(str(folder / "a.gif")).read_files().decode(VideoFeature((3, 4)))
    >>> next(iter(videos.augment(plait.video.RandomClip(2)))).shape
    (2, 3, 4, 3)
    """

    __slots__ = ()

    def __new__(cls, size: tuple[int, int] | None = None, *, upright: bool = False) -> Self:
        return super().__new__(cls, size, upright)

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), self._asdict()

    def _field(self, name: str) -> Field:
        size = None if self.size is None else as_size(self.size)
        return decoded_field(name, timed.video_decoder(size, bool(self.upright)))
