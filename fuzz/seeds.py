"""Writes the starting inputs of the C++ fuzzers: python fuzz/seeds.py FOLDER."""

import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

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
    yield "wav", b"ID3\4\0\0\0\0\0\2.." + wav("<", 1, 2, 1, bytes(8))


if __name__ == "__main__":
    for number, (target, data) in enumerate(seeds(np.random.default_rng(0))):
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"seed-{number}").write_bytes(data)
