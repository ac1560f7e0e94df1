"""Media as the `data:` URLs and inline SVG of a page, with no library but NumPy."""

from __future__ import annotations

import base64
import io
import struct
import wave
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._inspect.pictures import PALETTE, Pixels, envelope
from plait._media.png import SIGNATURE, assembled, chunks_of

_GREY, _RGB, _INDEXED = 0, 2, 3
_PLOT_WIDTH, _PLOT_HEIGHT = 400, 80


def data_url(mime: str, data: bytes) -> str:
    return f"data:{mime};base64,{base64.b64encode(data).decode()}"


def png(pixels: Pixels) -> bytes:
    """Wraps RGB or grey pixels, unfiltered, as a PNG."""
    height, width = pixels.shape[:2]
    header = struct.pack(">IIBBBBB", width, height, 8, _RGB if pixels.ndim == 3 else _GREY, 0, 0, 0)
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    return assembled([(b"IHDR", header), (b"IDAT", zlib.compress(rows.tobytes()))])


def in_class_colours(mask: bytes) -> bytes:
    """A grey or palette PNG with a colour for each class and a clear background. Anything else is left as it is.

    A grey PNG stores its pixels just as a palette PNG stores its indices, so nothing needs decoding.
    """
    if not mask.startswith(SIGNATURE) or len(mask) < 33:
        return mask
    sides, bits, colour, methods = struct.unpack_from("8sBB3s", mask, 16)
    chunks = list(chunks_of(mask))
    if bits not in (1, 2, 4, 8) or colour not in (_GREY, _INDEXED) or any(wrong for _, _, wrong in chunks):
        return mask
    header, palette = sides + bytes([bits, _INDEXED]) + methods, PALETTE[: 1 << bits].tobytes()
    pixels = [(name, body) for name, body, _ in chunks if name == b"IDAT"]
    return assembled([(b"IHDR", header), (b"PLTE", palette), (b"tRNS", b"\0"), *pixels])


def wav(samples: NDArray[Any], rate: int) -> bytes:
    """Samples × channels as 16-bit sound. Floats are scaled down only if they go past 1."""
    values = np.nan_to_num(samples.astype(np.float64), posinf=0, neginf=0) - 128 * (samples.dtype == np.uint8)
    peak = max(np.abs(values).max(), 1 if samples.dtype.kind == "f" else 128 if samples.itemsize == 1 else 32768)
    with wave.open(target := io.BytesIO(), "wb") as writer:
        writer.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        writer.writeframes(np.rint(values / peak * 32767).astype(np.int16).tobytes())
    return target.getvalue()


def plot(signal: NDArray[Any]) -> str:
    """A line for each channel of samples × channels. Values that are not finite are left out."""
    values = np.where(np.isfinite(signal), signal, np.nan).astype(np.float64) / 2
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    lines = []
    for channel in values.T:
        xs, ys = envelope(channel, _PLOT_WIDTH)
        if len(channel) <= 128:
            # Few values are drawn as steps, so that each can be seen.
            xs, ys = np.stack([xs, xs + 1], 1).ravel(), np.repeat(ys, 2)
        ys = (high - ys) / (high - low) if high > low else ys * 0 + 0.5
        points = zip(xs * (_PLOT_WIDTH / len(channel)), 4 + ys * (_PLOT_HEIGHT - 8), strict=True)
        lines.append(f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points if y == y)}"/>')
    box = f'viewBox="0 0 {_PLOT_WIDTH} {_PLOT_HEIGHT}" preserveAspectRatio="none"'
    return f'<svg class="plot" role="img" {box}>{"".join(lines)}</svg>'
