import numpy as np
import pytest
from media_samples import encode, gap, noise, photo, pillow_resize
from PIL import Image

from plait import _native
from plait.image import decode, resize


def cases(count):
    rng = np.random.default_rng(0)
    for seed in range(count):
        height, width, *size = np.exp(rng.uniform(0, 5.5, 4)).astype(int).tolist()
        yield noise(height, width, int(rng.integers(1, 6)), seed=seed), tuple(size)


def each_channel(function, pixels, size):
    # Pillow would take a second or fourth channel for alpha, and weigh the others by it.
    return np.stack([function(np.ascontiguousarray(plane), size) for plane in np.moveaxis(pixels, 2, 0)], axis=2)


def test_bilinear_is_within_one_level_of_pillow():
    for pixels, size in cases(300):
        assert gap(resize(pixels, size), each_channel(pillow_resize, pixels, size)).max() <= 1, (pixels.shape, size)


def test_the_vector_path_equals_its_portable_twin():
    jpegs = [encode(photo(75, 101), "JPEG", subsampling=sampling) for sampling in (0, 1, 2)]

    def results():
        resized = [resize(pixels, size) for pixels, size in cases(300)]
        return resized + [decode(data, size) for data in jpegs for size in [(50, 61), (64, 16), (17, 100)]]

    fast = results()
    _native.set_accelerated(False)
    try:
        portable = results()
    finally:
        _native.set_accelerated(True)
    assert all(map(np.array_equal, fast, portable))


@pytest.mark.parametrize("level", [0, 1, 127, 254, 255])
def test_a_flat_picture_stays_flat(level):
    for size in [(300, 311), (99, 100), (11, 10), (10, 200), (1, 1)]:
        assert (resize(np.full((200, 200, 3), level, np.uint8), size) == level).all()


def test_floats_match_pillow_and_are_not_rounded():
    for pixels, size in cases(30):
        floats = pixels.astype(np.float32) / 255 - 0.5
        resized = resize(floats, size)
        assert resized.dtype == np.float32
        assert gap(resized, each_channel(pillow_resize, floats, size)).max() < 1e-5


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i4", "f2", "f8"])
def test_other_dtypes_are_kept(dtype):
    pixels = np.array([[0, 1000]], dtype)
    assert resize(pixels, (1, 4)).tolist() == [[0, 250, 750, 1000]]
    assert resize(pixels, (1, 4), "nearest").tolist() == [[0, 0, 1000, 1000]]
    assert resize(pixels, (1, 4)).dtype.name == pixels.dtype.name


def test_nearest_matches_pillow():
    # An odd size shrunk to an even one puts no centre on a border between pixels, where rounding would decide.
    for shape, size in [((37, 53), (16, 20)), ((9, 5, 3), (32, 24)), ((7, 7, 4), (7, 7))]:
        pixels = noise(*shape)
        assert np.array_equal(resize(pixels, size, "nearest"), pillow_resize(pixels, size, Image.Resampling.NEAREST))


def test_views_are_read_and_never_returned():
    pixels = noise(40, 60, 3)
    view = pixels[::-1, ::2, ::-1]
    assert np.array_equal(resize(view, (9, 9)), resize(view.copy(), (9, 9)))
    same = resize(pixels, (40, 60))
    assert np.array_equal(same, pixels) and not np.shares_memory(same, pixels)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((b"bytes", (2, 2)), TypeError, "decode"),
        ((noise(2, 4, 4, 3), (2, 2)), ValueError, r"\(2, 4, 4, 3\)"),
        ((noise(0, 4), (2, 2)), ValueError, "not empty"),
        ((noise(4, 4), 2), TypeError, r"\(height, width\)"),
        ((noise(4, 4), (0, 2)), ValueError, "at least 1"),
        ((noise(4, 4), (10**5, 10**5)), ValueError, "limit"),
        ((noise(4, 4), (2, 2), "cubic"), ValueError, "'nearest'"),
    ],
)
def test_wrong_arguments_are_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        resize(*arguments)
