"""plait's own entropy decoder for JPEGs, against the library's."""

import re

import numpy as np
import pytest
from media_samples import by_pillow, encode, photo

from plait import Dataset, ParseError, _native
from plait.image import decode
from plait.io import ImageFeature


def random_jpeg(rng):
    height, width = rng.integers(1, 90, 2)
    kinds = photo(height, width), rng.integers(0, 256, (height, width, 3)), rng.integers(0, 2, (height, width, 3)) * 255
    pixels = kinds[rng.integers(3)].astype(np.uint8)
    return encode(
        pixels if rng.integers(4) else pixels[..., 0],
        "JPEG",
        quality=int(rng.choice([1, 30, 75, 95, 100])),
        subsampling=int(rng.integers(3)),
        optimize=bool(rng.integers(2)),
        restart_marker_blocks=int(rng.choice([0, 0, 1, 5])),
    )


def outcome(data, own):
    _native.set_accelerated(own)
    try:
        return decode(data).tobytes()
    except ParseError as error:
        return str(error)
    finally:
        _native.set_accelerated(True)


@pytest.mark.parametrize("seed", range(4))
def test_any_jpeg_is_exactly_pillows(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        data = random_jpeg(rng)
        assert np.array_equal(decode(data), by_pillow(data))


def test_damage_has_the_outcome_that_the_library_gives_it():
    rng, kinds = np.random.default_rng(0), set()
    for _ in range(400):
        data = bytearray(random_jpeg(rng))
        at = rng.integers(data.index(b"\xff\xda") + 10, len(data) - 1)
        data[at : at + rng.integers(3)] = [b"\xff\x00" * 3, b"\xff", b"", rng.bytes(1), b"\xff\xd3"][rng.integers(5)]
        found = outcome(bytes(data), True)
        assert found == outcome(bytes(data), False)
        kinds.add(type(found))
    assert kinds == {bytes, str}


def without(marker, data):
    while found := re.search(marker, data[: data.index(b"\xff\xda")]):
        data = data[: found.start()] + data[found.end() + int.from_bytes(data[found.end() :][:2]) :]
    return data


def test_a_picture_that_lacks_its_tables_gets_none_from_the_one_before():
    usual, other = encode(photo(16, 16), "JPEG"), encode(photo(16, 16), "JPEG", optimize=True, quality=20)
    # A frame of Motion JPEG leaves out the standard Huffman tables.
    rows = [other, without(b"\xff\xc4", usual), other, without(b"\xff\xdb", usual)]
    found = list(Dataset.from_sequence(rows * 20).decode(ImageFeature()).ignore_errors())
    assert np.array_equal(found, [by_pillow(data) for data in [other, usual, other] * 20])
