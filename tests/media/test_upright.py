import copy
import io
import pickle
import struct

import numpy as np
import pytest
from media_samples import by_pillow, encode, encode_video, gap, photo
from PIL import Image, ImageOps

from plait import Dataset, video
from plait._media import pictures
from plait._ops.cache.fingerprint import fingerprint
from plait.image import decode, decode_mask, resize
from plait.io import ImageFeature, MaskFeature

PHOTO = photo(37, 50)


def oriented(pixels, kind, orientation, order="<"):
    exif = Image.Exif()
    exif[274], exif.endian = orientation, order
    return encode(pixels, kind, exif=exif.tobytes())


def shown(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("kind", ["JPEG", "JPEG by Pillow", "PNG", "WEBP", "TIFF"])
def test_a_picture_is_turned_only_when_asked(kind, monkeypatch):
    if kind == "JPEG by Pillow":
        monkeypatch.setattr(pictures, "is_native", lambda: False)
    kind = kind.split()[0]
    for orientation in range(1, 9):
        data = oriented(PHOTO, kind, orientation, "<>"[orientation % 2])
        assert np.array_equal(decode(data), by_pillow(encode(PHOTO, kind)))
        assert np.array_equal(decode(data, upright=True), shown(data))
        for size in [(30, 33), (9, 14)]:
            assert gap(decode(data, size, upright=True), resize(shown(data), size)).mean() < 4


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_so_is_a_mask(kind):
    for orientation in range(1, 9):
        data = oriented(mask := PHOTO[..., 0] // 16, kind, orientation)
        assert np.array_equal(decode_mask(data), mask)
        assert np.array_equal(decode_mask(data, (9, 14), upright=True), resize(shown(data), (9, 14), "nearest"))


@pytest.mark.parametrize("scale", [None, (0.2, 1)])
def test_a_crop_is_of_the_turned_picture(scale):
    stored = [(oriented(PHOTO, "JPEG", n), oriented(PHOTO[..., 0], "PNG", n)) for n in range(1, 9)]
    encoded = Dataset.from_sequence([{"x": picture, "y": mask} for picture, mask in stored])
    ours = encoded.decode({"x": ImageFeature(upright=True), "y": MaskFeature(upright=True)})
    theirs = encoded.decode({"x": shown, "y": shown})
    found, expected = (
        next(iter(ds.random_crop((16, 20), masks="y", scale=scale, flip=True, seed=0).batch(8)))
        for ds in (ours, theirs)
    )
    assert np.array_equal(found["x"], expected["x"]) and np.array_equal(found["y"], expected["y"])


@pytest.mark.parametrize(("kind", "fields"), [(ImageFeature, ((4, 5), 3)), (MaskFeature, ((4, 5),))])
def test_upright_is_no_field_of_a_feature_and_still_tells_two_apart(kind, fields):
    plain, turned = kind((4, 5)), kind((4, 5), upright=True)
    assert plain == fields == tuple(turned) and plain != turned != plain and len({plain, turned}) == 2
    assert isinstance(turned, kind) and repr(turned) == repr(plain)[:-1] + ", upright=True)"
    for feature in (plain, turned):
        copies = pickle.loads(pickle.dumps(feature)), copy.deepcopy(feature), feature._replace(size=(4, 5))
        assert all(other == feature and other.upright == feature.upright for other in copies)
    assert fingerprint(kind((4, 5), upright=False)) == fingerprint(plain) != fingerprint(turned)


@pytest.mark.parametrize(
    ("matrix", "degrees", "mirrored"),
    [
        ((1, 0, 0, 1), 0, 0),
        ((0, 1, -1, 0), 270, 0),
        ((-1, 0, 0, -1), 180, 0),
        ((0, -1, 1, 0), 90, 0),
        ((0, 1, 1, 0), 270, 1),
    ],
)
def test_a_video_is_turned_only_when_asked(matrix, degrees, mirrored):
    plain = encode_video("mp4", "mpeg4", [photo(32, 48, seed) for seed in range(12)])
    at = plain.index(b"tkhd") + 44
    data = plain[:at] + struct.pack(">2i4x2i", *(value << 16 for value in matrix)) + plain[at + 20 :]
    expected = np.rot90(video.load(plain), degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert np.array_equal(video.load(data), video.load(plain)) and video.info(data).rotation == degrees
    assert np.array_equal(video.load(data, upright=True), expected)
    assert np.array_equal(video.load(data, (8, 9), offset=0.3, upright=True)[0], resize(expected[9], (8, 9)))
    assert video.load(data, offset=9, upright=True).shape == (0, *expected.shape[1:])
