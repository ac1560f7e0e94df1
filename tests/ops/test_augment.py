"""`augment` as an operator: its leaves, views, states and errors. tests/steps has the steps themselves."""

import json
import pickle
import re
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from draws import augmented, element_draws
from media_samples import encode, noise, photo
from support import messages, plain, stream, values, write_records

from plait import Dataset, FolderDataset, ParseError, Ragged, StateError, TFRecordDataset, audio, image, video
from plait._ops.cache.fingerprint import fingerprint
from plait.io import FixedLenFeature, ImageFeature, MaskFeature, RawFeature, VarLenFeature
from plait.testing import check_resume

PICTURE, MASK = noise(20, 30, 3), noise(20, 30) % 5
FLIP = image.RandomHorizontalFlip(1)
RECIPE = (
    image.RandomResizedCrop(24),
    image.RandomHorizontalFlip(),
    image.RandAugment(),
    image.Normalize([0.5, 0.4, 0.3], 0.2, channels_first=True),
    image.RandomErasing(0.5, value="random"),
)
ENCODED = [encode(photo(40 + i, 70 - i, i), "PNG" if i % 5 == 3 else "JPEG") for i in range(11)]


def first(element, *steps, **options):
    return augmented(element, *steps, count=1, **options)[0]


@pytest.fixture
def folder(tmp_path):
    for number, data in enumerate(ENCODED):
        (tmp_path / f"class{number // 4}").mkdir(exist_ok=True)
        (tmp_path / f"class{number // 4}/{number:02}.jpg").write_bytes(data)
    return FolderDataset(tmp_path, ["data", "label"])


def recipe(pictures, seed=0):
    mixed = pictures.shuffle(seed=seed).decode({"data": ImageFeature()}).augment(*RECIPE, seed=seed)
    return mixed.one_hot("label", 3, smoothing=0.1).mixup(alpha=0.8, cutmix=1.0, partner="adjacent", seed=seed)


def test_a_whole_recipe_is_one_job_that_decodes_each_picture_once(folder, jobs):
    batches = recipe(folder).take(10).batch(10)
    assert batches.element_spec["data"].shape[1:] == (3, 24, 24)
    jobs.clear()
    assert next(iter(batches))["data"].shape == (10, 3, 24, 24)
    (job,) = [job for job in jobs if "read" in job.kernels]
    assert (job.rows("read"), job.rows("decode_jpeg"), job.rows("augment_picture"), job.rows("blend")) == (
        10,
        10,
        10,
        20,
    )


def test_a_recipe_resumes_exactly(folder):
    check_resume(lambda: recipe(folder, None).batch(3).prefetch())
    check_resume(lambda: recipe(folder.filter(lambda _: True).cache()))


def test_threads_ranks_and_batches_change_no_byte(folder, monkeypatch):
    wanted = values(recipe(folder).at_epoch(1))
    for threads, size in ((1, 3), (3, 4), (7, 11)):
        monkeypatch.setenv("PLAIT_NUM_THREADS", str(threads))
        assert values(recipe(folder).at_epoch(1).batch(size).prefetch().unbatch()) == wanted
    for ranks in (2, 3):
        shares = [recipe(folder).batch(6, True).distribute(ranks, rank).at_epoch(1).unbatch() for rank in range(ranks)]
        assert [one for share in shares for one in values(share)] == wanted[:6]


def test_the_same_draws_give_the_same_bytes_from_any_source(folder, tmp_path):
    """An operator's salt goes by the names before it, so each source gets the one key."""
    records = write_records(tmp_path / "a.tfrecord", [{"data": data} for data in ENCODED])
    decoded = [image.decode(data) for data in ENCODED]
    sources = [
        folder.decode({"data": ImageFeature()}),
        TFRecordDataset(records).parse({"data": ImageFeature()}),
        Dataset.from_sequence([{"data": data} for data in ENCODED]).decode({"data": ImageFeature()}),
        Dataset.from_sequence([{"data": pixels} for pixels in decoded]),
        stream([{"data": np.asfortranarray(pixels)} for pixels in decoded]),
    ]
    found = []
    for source in sources:
        vars((dataset := source.augment(*RECIPE, keys="data", seed=0))._node)["salt"] = 0
        found.append([one["data"].tobytes() for one in dataset])
    assert all(other == found[0] for other in found)


def test_a_state_and_a_fingerprint_hold_the_steps_and_their_arguments():
    def build(*steps, **options):
        return Dataset.from_tensors(PICTURE).augment(*steps, seed=0, **options)

    state = iter(build(FLIP, views={"a": [image.RandomCrop(4)]})).state_dict()
    iter(pickle.loads(pickle.dumps(build(FLIP, views={"a": [image.RandomCrop((4, 4), fill=0)]})))).load_state_dict(
        state
    )
    others = [
        build(FLIP, views={"a": [image.RandomCrop(5)]}),
        build(image.RandomHorizontalFlip(), views={"a": [image.RandomCrop(4)]}),
        build(FLIP, views={"b": [image.RandomCrop(4)]}),
    ]
    for other in others:
        with pytest.raises(StateError, match=r"augment's (steps|view)"):
            iter(other).load_state_dict(state)
    assert len({fingerprint(one._node) for one in [*others, build(FLIP), build(FLIP)]}) == 4


def golden_cases():
    places = np.stack([*np.indices((40, 60)), np.full((40, 60), 99)], axis=-1).astype(np.uint8)
    boxes = {"boxes": image.Boxes("boxes", "xyxy")}

    def corners(*steps):
        found = augmented({"image": places, "boxes": [[25, 15, 30, 22]]}, *steps, count=6, **boxes)
        return [np.rint(one["boxes"] * 8).tolist() for one in found]

    def picked(element, step, pick):
        return [plain(pick(one)) for one in augmented(element, step, count=8)]

    def kept(one):
        return int(np.flatnonzero(one == 0).sum())

    mixed = Dataset.from_tensor_slices(np.arange(8.0).reshape(8, 1, 1, 1) * np.ones((9, 9, 1))).shuffle(seed=0)
    return {
        "crops": lambda: corners(
            image.RandomScale(1, 2), image.RandomResizedCrop(64, (0.5, 1)), image.RandomCrop(60, 3)
        ),
        "flips": lambda: corners(image.RandomApply([image.RandomVerticalFlip(0.8)]), image.RandomHorizontalFlip()),
        "affine": lambda: corners(image.RandomAffine(30, (0.1, 0.2), (0.8, 1.2), (0, 9, 0, 9))),
        "policies": lambda: corners(image.RandAugment(5), image.TrivialAugmentWide()),
        "jitter": lambda: picked(
            np.array([[[0.5, 0.3, 0.2]]]), image.ColorJitter(0.4, 0.4, 0.4, 0.2), lambda one: np.rint(one.ravel() * 100)
        ),
        "blur": lambda: picked(np.eye(1, 9, 4), image.GaussianBlur(5), lambda one: round(one[0, 4] * 100)),
        "erasing": lambda: picked(np.ones((40, 60)), image.RandomErasing(), kept),
        "excerpt": lambda: picked(np.arange(1000), audio.RandomExcerpt(10), min),
        "gain": lambda: picked(np.ones(1), audio.RandomGain(-9, 9), lambda one: round(one[0] * 100)),
        "spec_augment": lambda: picked(np.ones((40, 60)), audio.SpecAugment(9, 20), kept),
        "clip": lambda: picked(np.arange(99).reshape(99, 1, 1, 1), video.RandomClip(4, 2), np.min),
        "views": lambda: [
            {name: int(view[0]) for name, view in one.items()}
            for one in augmented(
                np.arange(999),
                audio.RandomExcerpt(500),
                views={name: [audio.RandomExcerpt(1)] for name in "ab"},
                count=3,
            )
        ],
        "cutmix": lambda: [round(one.sum()) for one in mixed.mixup(cutmix=1.0, partner="adjacent", seed=0)],
    }


@pytest.mark.parametrize("name", golden_cases())
def test_draws_match_the_golden_file(name):
    assert golden_cases()[name]() == json.loads((Path(__file__).parents[1] / "golden/draws.json").read_text())[name]


def test_views_share_the_first_steps_and_then_draw_apart():
    views = {"weak": [], "strong": [audio.RandomExcerpt(5)], "é": [audio.RandomExcerpt(5)]}
    for found, draws in zip(
        augmented(np.arange(99), audio.RandomExcerpt(50), views=views), element_draws("augment", 0), strict=False
    ):
        assert found["weak"][0] == draws.part(0).below(0, 50)
        for name in ("strong", "é"):
            assert found[name][0] == found["weak"][draws.part(1).part(zlib.crc32(name.encode())).below(0, 46)]


@pytest.mark.parametrize("shared", [(), (image.CenterCrop(10),)], ids=["none shared", "a crop"])
@pytest.mark.parametrize("batched", [False, True])
def test_views_are_whole_elements_that_decode_once_and_share_no_memory(shared, batched, tmp_path, jobs):
    element = {
        "image": encode(PICTURE, "JPEG"),
        "mask": encode(MASK),
        "ids": [1, 2],
        "tags": [3],
        "raw": bytes(4),
        "boxes": [0.0, 0, 30, 20],
    }
    spec = {"image": ImageFeature(), "mask": MaskFeature(), "ids": FixedLenFeature(2, int), "tags": VarLenFeature(int)}
    spec |= {"raw": RawFeature((4,), np.uint8), "boxes": FixedLenFeature((1, 4), float)}
    records = TFRecordDataset(write_records(tmp_path / "a", [element] * 2)).parse(spec)
    steps = {"same": [], "grey": [image.RandomGrayscale(1)], "flipped": [FLIP]}
    for source in (records, records.map(lambda one: one)):
        dataset = source.augment(*shared, masks="mask", boxes=image.Boxes("boxes", "xyxy"), views=steps)
        assert list(dataset.element_spec) == list(steps)
        jobs.clear()
        views = next(iter(dataset.take(1).batch(1) if batched else dataset.take(1)))
        assert sum(job.rows("decode_jpeg") for job in jobs) == 1
        assert all(list(view) == list(spec) for view in views.values())
        assert np.array_equal(views["flipped"]["mask"], views["same"]["mask"][..., ::-1])
        assert plain(views["grey"]) | {"image": 0} == plain(views["same"]) | {"image": 0}
        arrays = [
            leaf.values if isinstance(leaf, Ragged) else leaf for view in views.values() for leaf in view.values()
        ]
        assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])


def test_the_one_leaf_that_fits_is_found_and_keys_cover_what_is_under_them():
    found = first({"image": PICTURE, "label": 3, "hot": np.ones(9), "name": "a", "table": np.ones((3, 4))}, FLIP)
    assert np.array_equal(found["image"], PICTURE[:, ::-1])
    pair = first(
        {"pair": {"left": PICTURE, "right": MASK / 2, "id": 1}, "other": PICTURE}, image.RandomCrop(5), keys="pair"
    )
    assert [np.shape(leaf) for leaf in (*pair["pair"].values(), pair["other"])] == [(5, 5, 3), (5, 5), (), (20, 30, 3)]


def test_sources_of_unlike_forms_meet_in_one_batch(folder):
    decoded = folder.decode({"data": ImageFeature()})
    others = Dataset.from_sequence([{"data": PICTURE.tolist(), "label": 0}, {"data": PICTURE, "label": 1}]).take(2)
    mixed = Dataset.mix([decoded, others.skip(1), folder.decode({"data": ImageFeature((9, 9))})]).take(12)
    cut = mixed.augment(image.RandomResizedCrop(8), seed=0).at_epoch(0)
    assert values(cut.batch(12).unbatch()) == [plain(cut[i]) for i in range(12)]
    unlike = Dataset.from_sequence([PICTURE, MASK, np.stack([PICTURE] * 2), PICTURE.tolist()]).augment(FLIP)
    assert [np.shape(one) for one in unlike] == [(20, 30, 3), (20, 30), (2, 20, 30, 3), (20, 30, 3)]


def test_a_variable_length_stays_declared_until_a_step_fixes_it(tmp_path):
    records = TFRecordDataset(write_records(tmp_path / "a", [{"x": [1.0, 2]}, {"x": [3.0]}])).parse(
        {"x": VarLenFeature(float)}
    )
    louder = next(iter(records.augment(audio.RandomGain(20, 20)).batch(2)))["x"]
    assert isinstance(louder, Ragged) and plain(louder) == [[10, 20], [30]]
    assert next(iter(records.augment(audio.RandomExcerpt(2)).batch(2)))["x"].tolist() == [[1, 2], [3, 0]]


EVERY_STEP = [
    image.Resize(5, "bicubic"),
    image.CenterCrop(3),
    image.RandomCrop(4, 2, padding_mode="reflect"),
    image.RandomResizedCrop(3),
    image.RandomScale(0.1, 3),
    image.RandomAffine(90, (1, 1), (0.01, 9), 90, "bicubic"),
    image.ColorJitter(1, 1, 1, 0.5),
    image.RandomGrayscale(1),
    image.GaussianBlur(9),
    image.RandAugment(9, 30),
    image.TrivialAugmentWide(),
    image.RandomErasing(1, value="random"),
    image.Normalize(0, 1, channels_first=True),
    image.RandomVerticalFlip(),
]


@pytest.mark.parametrize("step", EVERY_STEP, ids=lambda step: type(step).__name__)
@pytest.mark.filterwarnings("ignore:augment")
def test_odd_pictures_get_a_result_or_a_clear_error(step):
    for shape in [(1, 1), (1, 1, 3), (1, 9, 1), (9, 1, 3), (2, 1, 1, 3)]:
        for picture in (np.full(shape, 7, np.uint8), np.full(shape, np.nan, np.float32), np.full(shape, 0.5)):
            assert all(one.size for one in augmented(picture, step, count=5))
    for shape in [(0, 4, 3), (4, 0), (4, 4, 0), (0, 4, 4, 3)]:
        with pytest.raises(ValueError, match=r"In augment, element (is empty|has 0 channels)"):
            first(np.zeros(shape, np.uint8), step)
    for dtype in (bool, np.int16, np.uint64, np.float16, ">f4"):
        try:
            assert first(np.ones((4, 4, 3), dtype), step).dtype.newbyteorder("=") == np.dtype(dtype).newbyteorder("=")
        except ValueError as error:
            assert "In augment, element " in str(error)


@pytest.mark.parametrize(
    ("element", "steps", "options", "message"),
    [
        ({"a": PICTURE, "b": PICTURE}, [FLIP], {}, r"which of element\['a'\], element\['b'\]"),
        ({"a": PICTURE, "b": MASK}, [FLIP], {}, r"whether element\['b'\].* a mask"),
        ({"a": b"jpeg"}, [FLIP], {}, "finds nothing.*Put decode first"),
        ({"a": PICTURE, "b": 1}, [FLIP], {"keys": "b"}, r"takes pictures.*element\['b'\] is"),
        ({"a": PICTURE}, [FLIP], {"keys": "c"}, "key 'c' is not in"),
        ({"a": PICTURE}, [FLIP], {"keys": "a", "masks": "a"}, "more than one"),
        ({"a": PICTURE, "b": MASK[1:]}, [FLIP], {"masks": "b"}, r"\['b'\] is 19 × 30, but .* is 20 × 30"),
        (PICTURE, [image.RandomCrop(21)], {}, "too small.*pad_if_needed"),
        (PICTURE, [image.Normalize(0, 1, channels_first=True), FLIP], {}, "Only RandomErasing"),
        (PICTURE, [image.Normalize(0, 1), image.ColorJitter(0.1)], {}, "Put Normalize after"),
        (PICTURE, [image.Normalize(120, 60)], {}, "Divide its mean and std by 255"),
        (PICTURE, [image.Normalize([104, 117, 124], 1)], {}, "Divide its mean and std by 255"),
        ({"x": np.ones(16000), "y": np.ones((50, 10))}, [audio.RandomGain(1, 2)], {}, "will not guess which"),
        (PICTURE * 1.0, [image.ColorJitter(0.1)], {}, "far outside 0 to 1"),
        (PICTURE, [FLIP, audio.RandomGain(0, 1)], {}, "is a picture when it reaches RandomGain"),
        (PICTURE, [video.RandomClip(2)], {}, "finds nothing for RandomClip"),
        (np.zeros((2, 900), np.float32), [audio.RandomExcerpt(9)], {}, "Transpose"),
        (np.zeros((900, 1), np.int16), [audio.LogMel(8000, 64, 8, 4)], {}, "is int16"),
        ((np.zeros(9), np.zeros(8)), [audio.RandomExcerpt(4)], {"keys": [0, 1]}, "8 samples long"),
        (PICTURE, [], {}, "at least one step"),
        (PICTURE, [FLIP], {"views": {}}, "views is empty"),
        (PICTURE, [FLIP], {"views": {"plumless": [], "buckeroo": []}}, "same CRC-32"),
    ],
)
def test_mistakes_are_named(element, steps, options, message):
    for dataset in (Dataset.from_tensors(element), stream([element])):
        with pytest.raises(ValueError, match=message):
            list(dataset.augment(*steps, **options))


def test_what_is_no_step_and_a_batch_are_refused():
    pictures = Dataset.from_tensors(PICTURE)
    for wrong, message in ((image.Resize, "is a class"), ([FLIP], "Unpack"), (np.flip, "random_map")):
        with pytest.raises(TypeError, match=message):
            pictures.augment(wrong)
    with pytest.raises(ValueError, match="before batch"):
        pictures.batch(2).augment(FLIP)


def test_the_layout_travels_to_later_stages():
    planar = (
        Dataset.from_tensors(PICTURE)
        .augment(image.Normalize(0, 1, channels_first=True))
        .map(lambda one: one + 1)
        .cache()
    )
    erased = next(iter(planar.augment(image.RandomErasing(1))))
    assert (erased == 0).any() and np.array_equal(erased[0] == 0, erased[2] == 0)
    with pytest.raises(ValueError, match="channels-first"):
        list(planar.augment(FLIP))
    assert next(iter(planar.map(lambda one: one.transpose(1, 2, 0)).augment(FLIP))).shape == (20, 30, 3)


@pytest.mark.parametrize(
    ("element", "options", "message"),
    [
        ({"image": PICTURE, "bbox": np.ones((2, 4))}, {}, r"leaves element\['bbox'\] unchanged.*Boxes"),
        ({"image": PICTURE, "mask": MASK}, {"keys": "image"}, r"leaves element\['mask'\] unchanged"),
        ({"image": PICTURE, "mask": MASK}, {"keys": ["image", "mask"]}, "looks like a mask"),
        ({"image": PICTURE.transpose(2, 0, 1)}, {}, "looks channels-first"),
    ],
)
def test_what_would_be_spoiled_gets_one_warning(element, options, message):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        augmented(element, FLIP, **options)
    assert len(messages(caught)) == 1 and re.search(message, messages(caught)[0])


@pytest.mark.parametrize("crop", [lambda ds: ds.augment(image.RandomCrop(200)), lambda ds: ds.random_crop((200, 200))])
def test_damage_that_only_the_crop_finds_names_its_file(crop, tmp_path):
    whole = encode(photo(200, 200), "JPEG")
    (tmp_path / "a.jpg").write_bytes(whole)
    (tmp_path / "b.jpg").write_bytes(whole[:-3000] + whole[-2:])
    good, both = (FolderDataset(tmp_path, ["data"]).take(count) for count in (1, 2))
    for source in (
        both.decode({"data": ImageFeature()}),
        good.decode({"data": ImageFeature(channels=3, upright=True)}).concatenate(
            both.decode({"data": ImageFeature()})
        ),
    ):
        with pytest.raises(ParseError, match=r"b.jpg: 'data' "):
            list(crop(source).batch(3))


def test_a_recipe_that_draws_nothing_does_not_depend_on_the_epoch():
    steps = image.Resize(9), image.CenterCrop(8), image.Normalize(0, 1, dtype="bfloat16")
    with warnings.catch_warnings(action="error"):
        assert Dataset.from_tensors(PICTURE).augment(*steps).cache()[0].dtype.name == "bfloat16"


def test_a_still_mask_may_stand_beside_a_clip():
    found = first({"clip": np.stack([PICTURE] * 6), "mask": PICTURE[..., :1]}, image.RandomCrop(8), masks="mask")
    assert np.array_equal(found["clip"][3, ..., :1], found["mask"])
