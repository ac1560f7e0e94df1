"""One record's features as the figures and the text of a page.

Whatever comes from a file goes through `text`, or is a number or base64.
"""

from __future__ import annotations

import html
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import audio
from plait._cli.terminal import counted
from plait._cli.tfrecord.raw import guess_array, neighbour
from plait._cli.tfrecord.records import Example
from plait._cli.web import embed
from plait._core.errors import clip, printable
from plait._core.values import cast
from plait._inspect.content import BINARY, TEXT, array_in, as_text, content_of, preview
from plait._inspect.pictures import as_picture, as_signal, names_mask
from plait._storage.cache_folder import size_text

_MOST_FRAMES = 48
_MOST_BOXES = 200
_MOST_MEDIA_BYTES = 16 << 20
_BYTES_PLOTTED = 256
_MOST_SIDE = 1024
_MOST_CHARACTERS = 2000
# Fewer numbers than this are easier to read than to see.
_LEAST_PLOTTED = 65
_SOUND_NAME = re.compile(r"audio|wav|sound|speech|pcm", re.IGNORECASE)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class ArrayForm(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def of(self, key: str, values: NDArray[Any]) -> NDArray[Any]:
        raw = b"".join(values) if values.dtype.hasobject else None
        try:
            return (cast(values, self.dtype) if raw is None else np.frombuffer(raw, self.dtype)).reshape(self.shape)
        except ValueError:
            found = f"{len(values):,} {values.dtype.name} values" if raw is None else f"{len(raw):,} bytes"
            raise ValueError(
                f"--array: {key!r} has {found}, which do not make {self.dtype}{list(self.shape)}."
            ) from None


class Settings(NamedTuple):
    arrays: dict[str, ArrayForm]
    sample_rate: int | None


def text(value: str) -> str:
    """The value as inert HTML, with control characters spelt out."""
    return html.escape(printable(value))


@dataclass
class Figure:
    key: str
    caption: str
    kind: str  # "image", "mask", "frames" or "wide"
    body: str
    size: tuple[int, int] | None = None
    layers: str = ""  # laid over an image

    def html(self) -> str:
        body = self.body
        if self.kind in ("image", "mask"):
            small = " small" * (max(self.size or (0,)) <= 128)
            body = f'<div class="stack {self.kind}{small}">{body}{self.layers}</div>'
        caption = f"<b>{text(self.key)}</b> {text(self.caption)}"
        return f'<figure class="{self.kind}">{body}<figcaption>{caption}</figcaption></figure>'


class RecordView:
    """Sorts an example's features into `figures` and `facts`, which are keys with their values as HTML."""

    def __init__(self, example: Example, settings: Settings) -> None:
        self._features, self._settings = example.features, settings
        self.keys = [*example.features, *example.lists]
        self.figures: list[Figure] = []
        self.facts: list[tuple[str, str]] = []
        for key, values in example.features.items():
            if values is None:
                self.facts.append((key, "<i>no value</i>"))
            else:
                self._add(key, values)
        for key, steps in example.lists.items():
            self._add_steps(f"{key}[]" if key in example.features else key, steps)
        self.figures.sort(key=lambda figure: ("image", "mask", "frames", "wide").index(figure.kind))
        self._lay_over()

    def _add(self, key: str, values: NDArray[Any]) -> None:
        if len(values) and (form := self._settings.arrays.get(key)):
            self._add_array(key, form.of(key, values))
        elif not values.dtype.hasobject:
            shape = neighbour(self._features, key, "shape")
            self._add_array(key, values.reshape(shape) if shape and math.prod(shape) == len(values) else values)
        elif len(values) == 1:
            self._add_bytes(key, values[0])
        elif len(values) and all(content_of(value).mime.startswith("image/") for value in values[:_MOST_FRAMES]):
            shown = [value for value in values[:_MOST_FRAMES] if len(value) <= _MOST_MEDIA_BYTES]
            body = "".join(_image(content_of(value).mime, value) for value in shown)
            more = f", the first {len(shown)} shown" * (len(shown) < len(values))
            self.figures.append(Figure(key, f"{len(values):,} × {content_of(values[0])}{more}", "frames", body))
        else:
            self._add_fact(key, values)

    def _add_steps(self, key: str, steps: list[NDArray[Any]]) -> None:
        lengths = set(map(len, steps))
        if key in self._settings.arrays and steps:
            self._add(key, np.concatenate(steps))
        elif len(lengths) == 1 and not steps[0].dtype.hasobject and sum(map(len, steps)) >= _LEAST_PLOTTED:
            self._add_array(key, np.stack(steps))
        elif lengths == {1}:
            self._add(key, np.concatenate(steps))
        else:
            lines = [text(preview(step, 200)) for step in steps[:12]]
            self.facts.append((key, "<br>".join([*lines, f"<i>{counted(len(steps), 'step')}</i>"])))

    def _add_fact(self, key: str, values: NDArray[Any]) -> None:
        shown = preview(values.flat[0] if values.size == 1 else values, 400)
        form = f"shape {values.shape}" if values.ndim > 1 else f"{values.size:,} values" * shown.endswith("…]")
        self.facts.append((key, text(shown) + f" <i>{form}</i>" * bool(form)))

    def _add_bytes(self, key: str, value: bytes) -> None:
        content = content_of(value)
        about = f"{content}, {size_text(len(value))}"
        if content is TEXT:
            self.facts.append((key, text(clip(as_text(value) or "", _MOST_CHARACTERS)) or "<i>empty</i>"))
        elif content.medium == "array" and (array := array_in(value)) is not None:
            self._add_array(key, array)
        elif content is BINARY and (array := guess_array(self._features, key, value)) is not None:
            self._add_array(key, array, ", a guess from raw bytes")
        elif content is BINARY and len(value) >= _BYTES_PLOTTED:
            values = np.frombuffer(value, np.uint8)
            about += f", bytes from {values.min()} to {values.max()}; the first {_BYTES_PLOTTED} are plotted"
            body = embed.plot(values[:_BYTES_PLOTTED, None]) + f"<code>{value[:18].hex(' ')} …</code>"
            self.figures.append(Figure(key, about, "wide", body))
        elif not content.mime or len(value) > _MOST_MEDIA_BYTES:
            self.facts.append((key, f"{value[:24].hex(' ')}{' …' * (len(value) > 24)} <i>{text(about)}</i>"))
        elif content.medium != "image":
            waveform = _waveform(value) if content.medium == "audio" else ""
            self.figures.append(Figure(key, about, "wide", waveform + _player(content.medium, content.mime, value)))
        elif names_mask(key):
            body = _image(content.mime, embed.in_class_colours(value))
            self.figures.append(Figure(key, about, "mask", body, content.size))
        else:
            self.figures.append(Figure(key, about, "image", _image(content.mime, value), content.size))

    def _add_array(self, key: str, array: NDArray[Any], remark: str = "") -> None:
        if array.size < _LEAST_PLOTTED or array.dtype.kind not in "biufc":
            return self._add_fact(key, array)
        about = f"{array.dtype.name}{list(array.shape)}"
        finite = array[np.isfinite(array)]
        if finite.size and array.dtype.kind != "c":
            about += f", {float(finite.min()):.6g} to {float(finite.max()):.6g}"
        about += f", {array.size - finite.size:,} not finite" * (finite.size < array.size) + remark
        if (signal := as_signal(array)) is not None:
            body = embed.plot(signal)
            if rate := self._sample_rate(key, signal):
                body += _player("audio", "audio/wav", embed.wav(signal[: _MOST_MEDIA_BYTES // 4], rate))
                about += f", played at {rate:,} Hz"
            else:
                body += f"<code>{text(preview(array, 56))}</code>"
            self.figures.append(Figure(key, about, "wide", body))
        elif picture := as_picture(array, key):
            pixels = picture.pixels if picture.classes is None else picture.classes
            size = pixels.shape[0], pixels.shape[1]
            down, across = (-(-side // _MOST_SIDE) for side in size)
            heat = picture.kind == "heat map"
            data = embed.png(pixels[::down, ::across] if heat else pixels[:: max(down, across), :: max(down, across)])
            body = _image("image/png", data if picture.classes is None else embed.in_class_colours(data))
            self.figures.append(
                Figure(key, about, "wide" if heat else "mask" if picture.kind == "mask" else "image", body, size)
            )
        else:
            self._add_fact(key, array)

    def _sample_rate(self, key: str, signal: NDArray[Any]) -> int | None:
        """The rate at which to play a signal, if it is long enough and anything says that it is sound."""
        own = neighbour(self._features, key, "sample_?rate|sampling_rate|sr")
        rate = self._settings.sample_rate or (own[0] if own and 3000 <= own[0] <= 384_000 else None)
        return rate or 16000 if len(signal) >= 1000 and (rate or _SOUND_NAME.search(key)) else None

    def _lay_over(self) -> None:
        """Lays each mask over the first image of its size, and boxes over the first image."""
        images = [figure for figure in self.figures if figure.kind == "image"]
        for mask in (figure for figure in self.figures if figure.kind == "mask"):
            if under := next((image for image in images if image.size == mask.size), None):
                mask.kind, mask.layers, mask.body = "image", f'<div class="over">{mask.body}</div>', under.body
                mask.caption += f", over {under.key}"
        if images:
            images[0].layers += self._boxes(images[0].size)

    def _boxes(self, size: tuple[int, int] | None) -> str:
        """Outlines for features named as in ``image/object/bbox/xmin``, in fractions of the image or in pixels."""
        stem = next((key.removesuffix("xmin") for key in self._features if key.endswith("xmin")), "")
        sides = [values for name in _CORNERS if (values := self._features.get(stem + name)) is not None]
        if (
            len(sides) < 4
            or len(set(map(len, sides))) > 1
            or any(side.dtype.hasobject or side.ndim > 1 for side in sides)
        ):
            return ""
        boxes = np.stack(sides, 1)[:_MOST_BOXES].astype(np.float64)
        boxes = boxes[np.isfinite(boxes).all(1)]
        height, width = size if size and boxes.max(initial=0) > 2 else (1, 1)
        outlines = "".join(
            f'<rect x="{left:.5g}" y="{top:.5g}" width="{max(right - left, 0):.5g}" '
            f'height="{max(bottom - top, 0):.5g}"/>'
            for left, top, right, bottom in boxes
        )
        return f'<svg class="boxes" viewBox="0 0 {width} {height}" preserveAspectRatio="none">{outlines}</svg>'


def _waveform(sound: bytes) -> str:
    """The plot of encoded audio, if the audio extra is installed and can decode it."""
    try:
        return embed.plot(audio.load(sound, duration=600)[0][:, :2])
    except (ImportError, ValueError):
        return ""


def _image(mime: str, data: bytes) -> str:
    return f'<img alt="a picture that the browser cannot decode" src="{embed.data_url(mime, data)}">'


def _player(element: str, mime: str, data: bytes) -> str:
    return f'<{element} controls preload="metadata" src="{embed.data_url(mime, data)}"></{element}>'
