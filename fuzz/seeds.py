"""Writes the starting inputs of the C++ fuzzers: python fuzz/seeds.py FOLDER. stored.py imports its own from here."""

import io
import struct
import sys
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import plait
from plait import _native
from plait.io import serialize_example


def features(rng: np.random.Generator) -> dict[str, object]:
    count = int(rng.integers(4))
    every = {
        "f": rng.random(count, np.float32),
        "i": rng.integers(-(2**62), 2**62, count) >> rng.integers(63, size=count),
        "b": [b"cat#3", b"abcdef", b""][:count],
        "a/rather/long/key": np.arange(2 * count),
        "": [1.5, 2.5],
    }
    return {key: every[key] for key in rng.permutation(list(every))[: rng.integers(6)].tolist()}


def wav(order: str, kind: int, width: int, channels: int, samples: bytes) -> bytes:
    def chunk(name: bytes, body: bytes) -> bytes:
        return name + struct.pack(f"{order}I", len(body)) + body + bytes(len(body) % 2)

    form = struct.pack(f"{order}HHIIHH", kind, channels, 8000, 8000 * width * channels, width * channels, 8 * width)
    extension = struct.pack(f"{order}HHII12x", 22, 8 * width, 0, 1) * (kind == 0xFFFE)
    chunks = chunk(b"note", b"odd") + chunk(b"fmt ", form + extension) + chunk(b"data", samples)
    return chunk(b"RIFF" if order == "<" else b"RIFX", b"WAVE" + chunks)


def tars() -> Iterator[bytes]:
    for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(None, "w", file := io.BytesIO(), format=form) as shard:
            for size, name in enumerate(["0.jpg", "0.cls", "._1.jpg", "1.jpg", f"{'d' * 90}/{'é' * 20}.seg.png"]):
                member = tarfile.TarInfo(name)
                member.size = 200 * size
                shard.addfile(member, io.BytesIO(b"x" * member.size))
        yield file.getvalue()


def token_files() -> Iterator[tuple[str, bytes]]:
    for modes in (b"", bytes(3)):
        yield "ids.idx", struct.pack("<9sQBQQ3i3q3q", b"MMIDIDX", 1, 8, 3, 3, 2, 0, 5, 0, 4, 4, 0, 2, 3) + modes
    for version in ((1, 0), (2, 0)):
        np.lib.format.write_array(file := io.BytesIO(), np.arange(6, dtype=np.uint16).reshape(2, 3), version)
        yield "ids.npy", file.getvalue()


def tfds_folder() -> tuple[list[Any], Any, bytes]:
    """features.json in both of its forms, dataset_info.json, and a record."""
    home = "tensorflow_datasets.core.features."

    def new(kind: str, key: str, *axes: int, **content: Any) -> Any:
        return {"pythonClassName": home + kind, key: {"shape": {"dimensions": list(map(str, axes))}, **content}}

    def old(kind: str, **content: Any) -> Any:
        return {"type": home + kind, "content": content}

    def many(inner: Any, kind: str = "Sequence") -> Any:
        return {"pythonClassName": home + kind, "sequence": {"feature": inner, "length": "-1"}}

    parts = {
        "n": new("Tensor", "tensor", 2, dtype="int8", optional=True),
        "rows": many(many(new("Tensor", "tensor", 1, dtype="bool"))),
        "z": many(new("Tensor", "tensor", -1, -1, dtype="uint8", encoding="zlib"), "Dataset"),
        "raw": new("Tensor", "tensor", -1, dtype="uint8", encoding="bytes"),
        "pair": new("Translation", "translation", languages=["en"]),
    }
    older = old(
        "FeaturesDict",
        n=old("Sequence", feature=old("ClassLabel"), length=2),
        raw=old("Text"),
        none=old("Video", shape=[None, 2, 2, 3]),
        sounds=old("Sequence", feature=old("Audio", shape=[None], dtype="int64", lazy_decode=True), length=None),
    )
    split = {
        "name": "train",
        "shardLengths": ["1", "1"],
        "filepathTemplate": "{DATASET}-{SPLIT}.tfrecord-{SHARD_X_OF_Y}",
    }
    example = {"n": [1, 2], "rows/ragged_flat_values": [1], "rows/ragged_row_lengths_0": [0, 1], "raw": b"ab"}
    example |= {"z/value": zlib.compress(b"ab"), "z/shape": [1, 2], "pair/en": b"cat"}
    forms = [new("FeaturesDict", "featuresDict", features=parts), older]
    return forms, {"name": "toy", "fileFormat": "tfrecord", "splits": [split]}, serialize_example(example)


def seeds(rng: np.random.Generator) -> Iterator[tuple[str, bytes]]:
    for _ in range(20):
        example = serialize_example(features(rng))
        steps = [features(rng) for _ in range(3)]
        yield "example", example
        yield "example", example + serialize_example(features(rng))
        yield "sequence_example", serialize_example(features(rng), {k: [s.get(k) for s in steps] for k in "fib"})
        yield "framing", _native.frame(example) + _native.frame(_native.frame(b"nested"))
        yield "framing", rng.integers(0, 8, 64, np.uint8).tobytes()
    for dtype in (np.float32, np.float16, np.int8, np.uint64, bool, np.complex64):
        for shape in ((), (0, 2), (2, 3)):
            yield "tensor", plait.io.serialize_tensor(np.ones(shape, dtype))
    yield "tensor", plait.io.serialize_tensor([b"a", b"bc"])
    for kind, width in ((1, 1), (1, 2), (1, 3), (1, 4), (1, 8), (3, 4), (3, 8), (7, 1), (0xFFFE, 2)):
        for order, channels in (("<", 1), ("<", 2), (">", 3)):
            yield "wav", wav(order, kind, width, channels, rng.bytes(9 * width * channels))
    for settings in ({}, {"optimize": True, "quality": 100}, {"restart_marker_blocks": 1}, {"progressive": True}):
        for shape in ((17, 35, 3), (9, 20)):
            Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(file := io.BytesIO(), "JPEG", **settings)
            yield "jpeg", file.getvalue()
    yield "wav", b"ID3\4\0\0\0\0\0\2.." + wav("<", 1, 2, 1, bytes(8))


if __name__ == "__main__":
    for number, (target, data) in enumerate(seeds(np.random.default_rng(0))):
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"seed-{number}").write_bytes(data)
