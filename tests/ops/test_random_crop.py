import collections
import math

import numpy as np
import pytest
from media_samples import encode, gap, noise, photo, pillow_resize
from support import stream, values, write_records

from plait import Dataset, StateError, TensorSpec, TFRecordDataset, _native
from plait._core.chunk import Items
from plait._core.fused.columns import Slot, load
from plait._core.fused.program import Shared
from plait._ops.transform.random_crop import Recipe
from plait.image import resize
from plait.io import FixedLenFeature, ImageFeature, MaskFeature
from plait.testing import check_resume

ZOOM = {"scale": (0.08, 1), "flip": True}


def places(height, width):
    """A picture whose every pixel holds its row and column."""
    return np.dstack(np.mgrid[:height, :width]).astype(np.uint8)


def window_by_the_docs(key, height, width, recipe):
    def draw(number):
        return _native.fold(key, number)

    def uniform(number):
        return ((draw(number) >> 12) + 0.5) / 2**52

    def placed(h, w):
        return [draw(1) % (height - h + 1), draw(2) % (width - w + 1), h, w, draw(0) & recipe.flip]

    if recipe.scale is None:
        return placed(*recipe.size)
    (least, most), (narrow, wide) = recipe.scale, recipe.ratio
    for attempt in range(10):
        area = height * width * (least + (most - least) * uniform(3 + 2 * attempt))
        shape = narrow * (wide / narrow) ** uniform(4 + 2 * attempt)
        h, w = math.floor(math.sqrt(area / shape) + 0.5), math.floor(math.sqrt(area * shape) + 0.5)
        if 1 <= h <= height and 1 <= w <= width:
            return placed(h, w)
    shape = min(max(width / height, narrow), wide)
    h, w = min(max(math.floor(width / shape + 0.5), 1), height), min(max(math.floor(height * shape + 0.5), 1), width)
    return [(height - h) // 2, (width - w) // 2, h, w, draw(0) & recipe.flip]


@pytest.mark.parametrize("scale", [None, (0.08, 1), (0.9, 1)])
def test_windows_follow_the_documented_formula(scale):
    rng = np.random.default_rng(0)
    keys, sizes = rng.integers(0, 2**64, 300, np.uint64), rng.integers(5, 500, (300, 2))
    recipe = Recipe((4, 5), None, (), scale, (3 / 4, 4 / 3), True)
    expected = [window_by_the_docs(key, *size, recipe) for key, size in zip(keys.tolist(), sizes.tolist(), strict=True)]
    program = Shared().program(len(keys))
    pictures = load(program, Items([np.zeros((*size, 0)) for size in sizes]))
    kernel = _native.draw_window(recipe.size, recipe.scale, recipe.ratio, recipe.flip, keys)
    windows = Slot(program, kernel, [pictures], TensorSpec((5,), np.int64)).request(program)
    assert program.shared.submit(windows)().values.tolist() == expected


def test_seeded_windows_are_frozen():
    pictures = Dataset.from_tensor_slices({"at": np.stack([places(200, 250)] * 3)})

    def corners(**options):
        cropped = pictures.random_crop((50, 50), keys=(), masks="at", flip=True, seed=7, **options)
        return [element["at"][[0, -1], [0, -1]].ravel().tolist() for element in cropped]

    assert corners() == [[70, 23, 119, 72], [128, 159, 177, 208], [74, 153, 123, 202]]
    assert corners(scale=(0.08, 1)) == [[12, 24, 190, 164], [6, 40, 188, 190], [4, 2, 187, 186]]


def test_every_window_and_flip_is_equally_likely():
    source = places(4, 6)
    (batch,) = Dataset.from_tensors(source).repeat(4800).random_crop((2, 3), flip=True, seed=0).batch(4800)
    counts = collections.Counter(crop.tobytes() for crop in batch)
    windows = [source[top : top + 2, left : left + 3] for top in range(3) for left in range(4)]
    assert set(counts) == {window[:, ::way].tobytes() for window in windows for way in (1, -1)}
    assert min(counts.values()) > 145 and max(counts.values()) < 255


def test_a_resized_window_is_pillows_resize_of_the_masks_window():
    image, mask = noise(60, 70, 3), places(60, 70)
    pairs = Dataset.from_tensors({"image": image, "mask": mask, "label": 3}).repeat(60)
    flips = 0
    # Enlarging shows every pixel of the window in the mask.
    for element in pairs.random_crop((75, 80), masks="mask", scale=(0.2, 0.6), ratio=(1, 2), flip=True, seed=0):
        (top, first), (bottom, last) = element["mask"][[0, -1], [0, -1]].tolist()
        window = np.s_[top : bottom + 1, min(first, last) : max(first, last) + 1]
        way, (height, width) = 1 if first < last else -1, image[window].shape[:2]
        assert 0.18 < height * width / 4200 < 0.62 and 0.95 < width / height < 2.1
        assert gap(element["image"], pillow_resize(image[window], (75, 80))[:, ::way]).max() <= 1
        assert np.array_equal(element["mask"], resize(mask[window], (75, 80), "nearest")[:, ::way])
        assert element["label"] == 3
        flips += way < 0
    assert 15 < flips < 45


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    rng = np.random.default_rng(0)
    kinds = [{"subsampling": 0}, {"subsampling": 1}, {}, {"progressive": True}, {"restart_marker_rows": 1}]
    rows = []
    for number in range(30):
        pixels = noise(*rng.integers(20, 120, 2), 3, seed=number)
        image = encode(pixels if number % 7 else pixels[..., 0], "JPEG", **kinds[number % 5])
        mixed = image if number % 11 else encode(pixels)
        rows.append({"image": image, "mixed": mixed, "mask": encode(pixels[..., 1] % 5), "label": number})
    return TFRecordDataset(write_records(tmp_path_factory.mktemp("photos") / "a", rows))


def same(first, second):
    for a, b in zip(first.batch(16), second.batch(16), strict=True):
        for ours, theirs in zip(*(x if isinstance(x, tuple) else [x] for x in (a, b)), strict=True):
            assert list(ours) == list(theirs) and all(np.array_equal(ours[key], theirs[key]) for key in ours)


@pytest.mark.parametrize("options", [{"size": (1, 1)}, {"size": (20, 13), "flip": True}, {"size": (32, 24), **ZOOM}])
@pytest.mark.parametrize(
    ("features", "names"),
    [
        ({"image": ImageFeature(), "label": FixedLenFeature((), np.int64)}, {}),
        ({"image": ImageFeature(channels=1)}, {}),
        ({"mixed": ImageFeature(channels=4)}, {}),
        ({"mask": MaskFeature(), "image": ImageFeature(), "mixed": ImageFeature()}, {"masks": "mask"}),
        ({"image": ImageFeature(), "mixed": ImageFeature((9, 9))}, {"keys": "image"}),
    ],
)
def test_encoded_and_decoded_pictures_crop_alike(records, features, names, options):
    parsed = records.parse(features).shuffle(seed=0).repeat(2).at_epoch(0)
    # prefetch decodes what passes through it, and changes no draw.
    same(*(source.random_crop(**names, **options, seed=1) for source in (parsed, parsed.prefetch())))


def test_jpegs_stay_encoded_through_shuffle_repeat_and_zip(records, jobs):
    parsed = records.parse({"image": ImageFeature()})
    zipped = Dataset.zip(
        parsed.shuffle(seed=0).repeat(2), records.parse({"label": FixedLenFeature((), np.int64)}), lead=0
    )
    same(*(source.at_epoch(0).random_crop((9, 9), keys=0, seed=1) for source in (zipped, zipped.prefetch())))
    jobs.clear()
    assert len(list(zipped.random_crop((9, 9), keys=0))) == 60
    assert len(list(parsed.shuffle().repeat(2).random_crop((9, 9)))) == 60
    assert all("cut" in job.kernels for job in jobs if "decode_jpeg" in job.kernels)
    assert sum(job.rows("decode_jpeg") for job in jobs) == 120


def test_pictures_that_are_not_named_come_whole(records):
    parsed = records.parse({"image": ImageFeature(), "mask": MaskFeature()}).take(4)
    for whole, cropped in zip(parsed, parsed.random_crop((5, 5), keys="image"), strict=True):
        assert cropped["image"].shape == (5, 5, 3) and np.array_equal(cropped["mask"], whole["mask"])


def test_streams_tuples_and_any_dtype():
    rows = [(photo(20 + n, 30).astype(np.float32), np.full((20 + n, 30), 1000 + n), b"name") for n in range(3)]
    cropped = stream(rows).random_crop((8, 9), keys=0, masks=-2, **ZOOM)
    ((images, masks, names),) = cropped.batch(3)
    assert (images.shape, images.dtype, names.tolist()) == ((3, 8, 9, 3), np.float32, [b"name"] * 3)
    assert masks.dtype == np.int64 and (masks.T == [1000, 1001, 1002]).all()
    assert cropped.element_spec[:2] == (TensorSpec((8, 9, 3), np.float32), TensorSpec((8, 9), np.int64))


def test_windows_depend_on_seed_and_epoch_alone():
    def make(seed=3, size=(4, 4)):
        return Dataset.from_tensors(places(40, 40)).repeat(6).random_crop(size, seed=seed, **ZOOM)

    cropped = make()
    first, second = values(cropped), values(cropped)
    assert first == values(make()) == values(make().batch(4).unbatch()) and first not in (second, values(make(4)))
    assert second == values(make().at_epoch(1))
    check_resume(lambda: make(None))
    with pytest.raises(StateError, match="size"):
        iter(make(size=(4, 5))).load_state_dict(iter(make()).state_dict())


def test_a_small_image_is_named_and_spares_its_neighbours(tmp_path):
    path = write_records(tmp_path / "a", [{"image": encode(photo(side, 30), "JPEG")} for side in (30, 12, 30)])
    cropped = TFRecordDataset(path).parse({"image": ImageFeature()}).random_crop((16, 16))
    with pytest.raises(
        ValueError, match=r"a, record 1: random_crop cannot cut 16 × 16 from element\['image'\], which is 12 × 30"
    ):
        list(cropped.batch(3))
    assert len(list(cropped.ignore_errors())) == 2


def test_an_image_and_its_mask_must_have_one_size():
    pairs = stream([{"image": noise(9, 9, 3), "mask": noise(9, 8)}])
    with pytest.raises(ValueError, match=r"element\['image'\] is 9 × 9 and element\['mask'\] is 9 × 8"):
        list(pairs.random_crop((4, 4), masks="mask"))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, r"will not guess whether element\['mask'\]"),
        ({"keys": "picture"}, ValueError, "'picture' is not in the elements"),
        ({"keys": "label"}, ValueError, r"needs element\['label'\] to be numbers of shape"),
        ({"keys": "mask", "masks": "mask"}, ValueError, "both"),
        ({"keys": ()}, ValueError, "nothing"),
        ({"keys": "image", "size": (10, 4)}, ValueError, "which is 9 × 9"),
        ({"size": 4}, TypeError, r"\(height, width\)"),
        ({"scale": 0.5}, TypeError, "pair"),
        ({"scale": (0.5, 2)}, ValueError, "at most 1"),
        ({"scale": (0.5, 1), "ratio": (2, 1)}, ValueError, "least <= most"),
        ({"ratio": (1, 1)}, ValueError, "ratio needs scale"),
    ],
)
def test_misuse_is_refused_when_the_pipeline_is_built(options, error, message):
    elements = Dataset.from_tensors({"image": noise(9, 9, 3), "mask": noise(9, 9), "label": 1})
    with pytest.raises(error, match=message):
        elements.random_crop(**{"size": (4, 4), **options})


def test_it_comes_before_batch():
    with pytest.raises(ValueError, match="before batch"):
        Dataset.from_tensors(noise(9, 9)).batch(1).random_crop((4, 4))


@pytest.mark.parametrize("first", [None, 7, np.zeros(3)])
def test_a_picture_is_cut_whatever_its_neighbours_hold_in_its_place(first):
    picture = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    rows = [{"a": picture, "b": picture if row % 3 else first} for row in range(30)]
    mixed = Dataset.mix([Dataset.from_sequence(rows[:1]), Dataset.from_sequence(rows[1:2])]).take(30)
    for source in (Dataset.from_sequence(rows), mixed):
        cut = [row for row in source.random_crop((2, 2), seed=0) if np.ndim(row["b"]) == 3]
        assert len(cut) >= 15 and all(np.array_equal(row["a"], row["b"]) for row in cut)


def test_an_error_names_the_file_of_each_picture(tmp_path):
    (tmp_path / "a.png").write_bytes(encode(photo(8, 8)))
    (tmp_path / "b.png").write_bytes(encode(photo(9, 9)))
    parts = [Dataset.list_files(tmp_path / name, False).read_files().decode(ImageFeature()) for name in ("a*", "b*")]
    with pytest.raises(ValueError, match=r"a\.png and .*b\.png: .* is 9 × 9"):
        list(Dataset.zip(*parts).random_crop((2, 2)))
