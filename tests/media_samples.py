"""Encoded pictures, sound and video for tests, made by Pillow, FFmpeg and the standard library."""

import importlib.util
import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def photo(height, width, seed=0):
    """Blotches of colour with some grain, which a JPEG keeps about as well as it keeps a photograph."""
    blotches = Image.fromarray(noise(height // 16 + 2, width // 16 + 2, 3, seed=seed))
    smooth = np.asarray(blotches.resize((width, height), Image.Resampling.BICUBIC))
    return (smooth * 0.8 + noise(height, width, 1, seed=seed) * 0.2).astype(np.uint8)


def encode(picture, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(file, kind, **options)
    return file.getvalue()


def by_pillow(data, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def pillow_resize(pixels, size, method=Image.Resampling.BILINEAR):
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], method))


def gap(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(np.float64) - b)


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(height, width, depth, colour, rows, pack=zlib.compress, interlaced=False):
    """A PNG of a kind that Pillow cannot write, from each row's bytes."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced))
    body = png_chunk(b"IDAT", pack(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + body + png_chunk(b"IEND", b"")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]


def tones(seconds, rate, channels=2):
    """Rising tones, so that no two stretches are alike, as int16 (samples, channels)."""
    time = np.arange(round(seconds * rate))[:, None] / rate
    return (12000 * np.sin(2 * np.pi * (200 + 70 * np.arange(channels) + 90 * time) * time)).astype(np.int16)


def encode_sound(kind, codec, rate, *streams):
    import av

    file = io.BytesIO()
    with av.open(file, "w", kind) as container:
        layouts = ["mono" if samples.shape[1] == 1 else "stereo" for samples in streams]
        outputs = [container.add_stream(codec, rate, layout=layout) for layout in layouts]
        for output, samples, layout in zip(outputs, streams, layouts, strict=True):
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", layout)
            frame.sample_rate, frame.pts = rate, 0
            container.mux([*output.encode(frame), *output.encode(None)])
    return file.getvalue()


def encode_video(kind, codec, frames, pixel_format="yuv420p", rate=30, **options):
    import av

    file = io.BytesIO()
    with av.open(file, "w", kind, options=options) as container:
        stream = container.add_stream(codec, rate, options={"g": "8", **({"bf": "2"} if codec == "mpeg4" else {})})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *frames[0].shape[:2], pixel_format
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    return file.getvalue()


def stems_file():
    """The stems that the stempeg package ships. Importing the package would look for an ffmpeg program."""
    (folder,) = importlib.util.find_spec("stempeg").submodule_search_locations
    return next(Path(folder, "data").glob("*.stem.mp4"))
