"""Writes the starting inputs of the C++ fuzzers: python fuzz/seeds.py FOLDER."""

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


if __name__ == "__main__":
    for number, (target, data) in enumerate(seeds(np.random.default_rng(0))):
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"seed-{number}").write_bytes(data)
