import io
import pickle
import struct
import sys
import threading

import numpy as np
import pytest
from media_samples import by_pillow, encode, gap, noise, photo, pillow_resize, png
from PIL import Image
from support import write_records

from plait import Dataset, ParseError, TensorSpec, TFRecordDataset, _native
from plait._media import pictures, pillow
from plait.image import decode
from plait.io import (
    AudioFeature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    ImageFeature,
    MaskFeature,
    parse_example,
    parse_single_example,
    serialize_example,
)

PHOTO = photo(75, 101)
JPEG = encode(PHOTO, "JPEG", quality=90)
LABEL = FixedLenFeature((), np.int64)


@pytest.fixture(params=["native", "pillow"])
def either_decoder(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(pictures, "is_native", lambda: False)


def mask_of(data, size=None):
    return parse_single_example(serialize_example({"m": data}), {"m": MaskFeature(size)})["m"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Pillow's Linux builds are known to share the library")
def test_jpegs_are_decoded_on_the_native_pool():
    assert pictures.is_native()
    assert _native.decodes_scans_itself()
    decoder, native = pictures.image_decoder(None, 3), []
    for data in (JPEG, encode(PHOTO), JPEG + b"trailing"):
        assert pictures.decode_one(data, decoder).shape == (75, 101, 3)
        native.append(decoder.light)
    assert native == [True, False, True]


@pytest.mark.parametrize(
    "options", [{"subsampling": 0}, {"subsampling": 1}, {}, {"progressive": True}, {"restart_marker_blocks": 3}]
)
def test_a_jpeg_at_its_own_size_is_exactly_pillows(either_decoder, options):
    data = encode(PHOTO, "JPEG", **options)
    assert np.array_equal(decode(data), by_pillow(data))
    assert np.array_equal(decode(data, channels=4), by_pillow(data, "RGBA"))
    assert gap(decode(data, channels=1)[..., 0], by_pillow(data, "L")).mean() < 0.5


@pytest.mark.parametrize("size", [(300, 400), (203, 301), (150, 170), (120, 20), (100, 140), (50, 70), (9, 13)])
@pytest.mark.parametrize("options", [{"quality": 90}, {"quality": 100, "subsampling": 0}, {"keep_rgb": True}])
def test_a_resized_jpeg_is_close_to_decoding_and_then_resizing(either_decoder, options, size):
    data = encode(photo(203, 301), "JPEG", **options)
    difference = gap(decode(data, size), pillow_resize(by_pillow(data), size))
    # Decoding at a reduced scale is a filter of its own, which takes a little more of the grain.
    assert difference.mean() < (2.5 if size[0] <= 100 else 1.5) and difference.max() <= 12


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("RGB", "WEBP"), ("RGB", "BMP"), ("RGB", "TIFF"), ("P", "GIF")]
    + [(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
)
def test_every_kind_of_picture_comes_out_as_asked(mode, kind):
    data = encode(
        Image.fromarray(np.dstack([PHOTO, noise(75, 101)])).convert("RGB" if mode == "P" else "RGBA").convert(mode),
        kind,
    )
    for channels, wanted in [(1, "L"), (3, "RGB"), (4, "RGBA")]:
        image = decode(data, channels=channels)
        assert image.dtype == np.uint8 and image.flags.writeable
        assert np.array_equal(image, by_pillow(data, wanted).reshape(75, 101, channels))
    assert gap(decode(data, (60, 80)), pillow_resize(by_pillow(data), (60, 80))).max() <= 1


def test_known_pixels_of_awkward_kinds():
    assert (
        gap(decode(encode(Image.new("CMYK", (8, 8), (255, 0, 0, 51)), "JPEG"))[0, 0], np.array([0, 204, 204])).max() < 3
    )
    assert decode(png(1, 2, 1, 0, [b"\x40"]), channels=1).ravel().tolist() == [0, 255]
    deep = struct.pack(">3H", 255, 0x1234, 65535)
    assert decode(png(1, 3, 16, 0, [deep]))[0].tolist() == [[0] * 3, [0x12] * 3, [255] * 3]
    assert decode(png(1, 1, 16, 2, [deep])).ravel().tolist() == [0, 0x12, 255]
    palette = Image.frombytes("P", (2, 1), bytes([0, 1]))
    palette.putpalette([128, 0, 0, 0, 9, 0])
    data = encode(palette, transparency=bytes([255, 7]))
    assert decode(data, channels=4).tolist() == [[[128, 0, 0, 255], [0, 9, 0, 7]]]
    assert decode(data).tolist() == [[[128, 0, 0], [0, 9, 0]]]


def test_masks_are_class_indices():
    classes = noise(9, 11) % 21
    palette = Image.frombytes("P", (11, 9), classes.tobytes())
    palette.putpalette(noise(21 * 3).tolist())
    for data in (encode(palette), encode(classes), encode(np.dstack([classes] * 3))):
        assert mask_of(data).dtype == np.uint8 and np.array_equal(mask_of(data), classes)
        assert np.array_equal(mask_of(data, (4, 20)), pillow_resize(classes, (4, 20), Image.Resampling.NEAREST))
    assert mask_of(png(1, 2, 1, 0, [b"\x40"])).tolist() == [[0, 1]]
    assert mask_of(png(1, 4, 2, 0, [b"\x1b"])).tolist() == [[0, 1, 2, 3]]
    assert mask_of(png(1, 2, 4, 0, [b"\x3e"])).tolist() == [[3, 14]]
    deep = mask_of(png(1, 2, 16, 0, [struct.pack(">2H", 3, 1000)]), (1, 4))
    assert deep.dtype == np.uint16 and deep.tolist() == [[3, 3, 1000, 1000]]
    with pytest.raises(ParseError, match="'m' is not a mask of class indices: it is in colour"):
        mask_of(encode(PHOTO))


@pytest.mark.parametrize("size", [None, (40, 50)])
def test_a_feature_gives_what_decode_does_for_a_mixture_of_formats(either_decoder, tmp_path, size):
    encoded = [encode(photo(75, 101, seed), "PNG" if seed in (3, 20, 21) else "JPEG") for seed in range(40)]
    path = write_records(tmp_path / "a", [{"image": data, "label": n} for n, data in enumerate(encoded)])
    parsed = TFRecordDataset(path).parse({"image": ImageFeature(size), "label": LABEL})
    assert parsed.element_spec["image"] == TensorSpec((*(size or (None, None)), 3), np.uint8)
    seen = []
    for batch in pickle.loads(pickle.dumps(parsed)).shuffle(seed=0).batch(6).prefetch():
        assert list(batch) == ["image", "label"] and batch["image"].flags.carray
        assert np.array_equal(batch["image"], [decode(encoded[label], size) for label in batch["label"]])
        seen += batch["label"].tolist()
    assert sorted(seen) == list(range(40))


def test_pictures_of_different_sizes_are_padded_or_resized():
    records = [serialize_example({"image": encode(photo(*size), "JPEG")}) for size in [(8, 20), (16, 10)]]
    padded = Dataset.from_tensor_slices(records).parse({"image": ImageFeature()}).padded_batch(2)
    assert padded[0]["image"].shape == (2, 16, 20, 3)
    assert parse_example(records, {"image": ImageFeature((5, 6), channels=1)})["image"].shape == (2, 5, 6, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs the native decoder")
def test_prefetch_needs_a_thread_only_for_what_python_decodes(tmp_path):
    def uses_thread(data, prepare):
        before = set(threading.enumerate())
        path = write_records(tmp_path / str(len(data)), [{"image": data}] * 4)
        with iter(prepare(TFRecordDataset(path).shuffle().repeat()).batch(64).prefetch(2)) as batches:
            for _ in range(6):
                next(batches)
            return any(thread.name == "plait-prefetch" for thread in set(threading.enumerate()) - before)

    for prepare in (
        lambda records: records.parse({"image": ImageFeature((40, 40))}),
        lambda records: records.parse({"image": ImageFeature()}).random_crop((40, 40)),
    ):
        assert not uses_thread(JPEG, prepare)
        assert uses_thread(encode(PHOTO[:40, :40]), prepare)


def test_mixup_blends_images_and_leaves_them_alone(tmp_path):
    path = write_records(tmp_path / "a", [{"image": JPEG, "x": float(n)} for n in range(4)])
    parsed = TFRecordDataset(path).parse({"image": ImageFeature((8, 8)), "x": FixedLenFeature((), np.float32)})
    for keys in ("x", ["x", "image"]):
        batch = next(iter(parsed.mixup(keys=keys, seed=0).batch(4)))
        assert gap(batch["image"], np.stack([decode(JPEG, (8, 8))] * 4)).max() < 1e-3


BROKEN = {
    "cut JPEG": (JPEG[: len(JPEG) // 2], "truncated"),
    "JPEG with no end": (JPEG[:-30], "truncated"),
    "cut PNG": (encode(PHOTO)[:2000], "truncated"),
    "text": (b"<html>Not found</html>", "not an image.*<html>"),
    "empty": (b"", "It is empty"),
    "PostScript": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n%%EndComments\n", "not an image"),
    "huge PNG": (png(9000, 9000, 8, 0, [b""]), "9000 × 9000 pixels, more than the limit of 67,108,864"),
    "vast PNG": (png(10**6, 10**6, 8, 0, [b""]), "limit of 67,108,864"),
    "huge JPEG": (
        JPEG.replace(struct.pack(">2H", 75, 101), struct.pack(">2H", 60000, 60000), 1),
        "limit of 67,108,864",
    ),
}


@pytest.mark.parametrize("case", BROKEN)
@pytest.mark.parametrize("size", [None, (40, 50)])
def test_a_broken_picture_names_its_file_record_and_feature(either_decoder, tmp_path, case, size):
    data, reason = BROKEN[case]
    path = write_records(tmp_path / "a", [{"photo": data if n == 5 else JPEG} for n in range(9)])
    parsed = TFRecordDataset(path).parse({"photo": ImageFeature(size)})
    for pipeline in (parsed, parsed.random_crop((8, 8))):
        with pytest.raises(ParseError, match=reason) as caught:
            list(pipeline.shuffle(seed=1).batch(9).prefetch())
        assert (caught.value.path, caught.value.record, caught.value.feature) == (str(path), 5, "photo")
        assert len(list(pipeline.ignore_errors())) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="Pillow alone fills in what is missing")
@pytest.mark.parametrize("size", [None, (60, 80), (9, 9)])
def test_a_jpeg_with_a_hole_is_not_filled_in(size):
    records = [serialize_example({"photo": data}) for data in (JPEG, JPEG[: len(JPEG) // 2] + b"\xff\xd9")]
    with pytest.raises(ParseError, match=r"record 1: 'photo' is a damaged JPEG: .*premature end"):
        parse_example(records, {"photo": ImageFeature(size)})


def test_damage_anywhere_gives_a_picture_or_a_parse_error():
    rng = np.random.default_rng(0)
    samples = [encode(PHOTO[:40, :50], "JPEG", progressive=progressive) for progressive in (False, True)]
    refused = 0
    for trial in range(600):
        data = bytearray(samples[trial % 2])
        for at in rng.integers(2, len(data), 2):
            data[at] = rng.integers(256)
        try:
            assert decode(data, (30, 30)).shape == (30, 30, 3)
        except ParseError:
            refused += 1
    assert 50 < refused < 600


def test_a_file_is_told_by_its_content_and_named_in_errors(tmp_path):
    (path := tmp_path / "a.png").write_bytes(JPEG)
    assert np.array_equal(decode(path), decode(memoryview(JPEG)))
    path.write_bytes(b"nothing")
    with pytest.raises(ParseError, match=r"a\.png: the file is not an image"):
        decode(str(path))
    with pytest.raises(FileNotFoundError):
        decode(tmp_path / "b.png")
    with pytest.raises(TypeError, match="bytes or a path"):
        decode(io.BytesIO(JPEG))


@pytest.mark.parametrize(
    ("feature", "error"),
    [(ImageFeature(224), TypeError), (ImageFeature(channels=2), ValueError), (MaskFeature((0, 4)), ValueError)],
)
def test_a_wrong_feature_is_refused_when_the_pipeline_is_built(feature, error):
    with pytest.raises(error, match="Feature 'image'"):
        Dataset.from_tensors(b"").parse({"image": feature})


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    pillow.load_pillow.cache_clear()
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match="pip install pillow"):
        Dataset.from_tensors(b"").parse({"image": ImageFeature()})


@pytest.mark.parametrize("name", ["deeplab_seg.tfrecord", "detection.tfrecord"])
def test_real_images_match_pillow(real, name):
    records = TFRecordDataset(real / name)
    raw = records.parse({"image/encoded": FixedLenFeature((), bytes), "image/height": LABEL, "image/width": LABEL})
    for stored, decoded in zip(raw, records.parse({"image/encoded": ImageFeature()}), strict=True):
        assert decoded["image/encoded"].shape == (stored["image/height"], stored["image/width"], 3)
        assert np.array_equal(decoded["image/encoded"], by_pillow(stored["image/encoded"]))


def test_real_masks_match_pillow(real):
    records, key = TFRecordDataset(real / "deeplab_seg.tfrecord"), "image/segmentation/class/encoded"
    raw = records.parse({key: FixedLenFeature((), bytes)})
    for stored, decoded in zip(raw, records.parse({key: MaskFeature()}), strict=True):
        assert np.array_equal(decoded[key], Image.open(io.BytesIO(stored[key])))


def test_real_frames_match_pillow(real):
    frames = {"rgb_screen": FixedLenSequenceFeature((), bytes)}
    ((context, lists),) = TFRecordDataset(real / "starcraft_video.tfrecords").parse({"n_steps": LABEL}, frames)
    assert len(lists["rgb_screen"]) == context["n_steps"] > 1
    for data in lists["rgb_screen"]:
        assert np.array_equal(decode(data), by_pillow(data))


def test_options_are_keyword_only_and_survive_pickling():
    for feature in (ImageFeature((4, 5), channels=1), AudioFeature(sample_rate=8000, mono=True)):
        assert pickle.loads(pickle.dumps(feature)) == feature
        with pytest.raises(TypeError, match="positional"):
            type(feature)(*feature)
