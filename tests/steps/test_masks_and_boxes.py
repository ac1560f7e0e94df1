"""Masks and boxes stay on their objects."""

import random

import numpy as np
import pytest
from draws import augmented
from scipy import ndimage
from support import plain, values

from plait import Dataset, Ragged, image, video
from plait.image import Boxes

IGNORED = 255


def random_step(rng):
    size, method = (rng.randint(20, 90), rng.randint(20, 90)), rng.choice(["nearest", "bilinear", "bicubic"])
    fill = {"mask_fill": IGNORED}
    return rng.choice(
        [
            lambda: image.Resize(rng.choice([size, size[0]]), method),
            lambda: image.CenterCrop(size, **fill),
            lambda: image.RandomCrop(size, rng.choice([None, 5, (1, 2, 3, 4)]), True, **fill),
            lambda: image.RandomResizedCrop(size, (0.3, 1), interpolation=method),
            lambda: image.RandomScale(0.6, 1.8),
            image.RandomHorizontalFlip,
            image.RandomVerticalFlip,
            lambda: image.RandomAffine(180, (0.3, 0.3), (0.6, 1.5), (-20, 20, -20, 20), method, **fill),
            lambda: image.RandomApply([random_step(rng), random_step(rng)]),
        ]
    )()


def scene(rng):
    """A bright rectangle of class 7 on a dark ground of class 3."""
    height, width = rng.randint(40, 80), rng.randint(40, 80)
    top, left = rng.randint(0, height - 20), rng.randint(0, width - 20)
    bottom, right = rng.randint(top + 12, height), rng.randint(left + 12, width)
    mask = np.full((height, width), 3, np.uint8)
    mask[top:bottom, left:right] = 7
    picture = np.repeat(np.uint8(mask == 7)[..., None] * 200, 3, axis=2)
    return {"image": picture, "mask": mask, "boxes": np.float32([[left, top, right, bottom]]), "ids": np.array([5])}


def is_edge(region, reach):
    return ndimage.maximum_filter(region, 2 * reach + 1) != ndimage.minimum_filter(region, 2 * reach + 1)


def assert_covered(found, reach, tight):
    inside = found["mask"] == 7
    assert set(np.unique(found["mask"])) <= {3, 7, IGNORED} and len(found["ids"]) == len(found["boxes"])
    if not len(found["boxes"]):
        assert not (inside & ~is_edge(inside, reach)).any()
    elif inside.any():
        (top, left), (bottom, right) = np.argwhere(inside).min(0), np.argwhere(inside).max(0) + 1
        slack = (found["boxes"][0] - [left, top, right, bottom]) * [-1, -1, 1, 1]
        assert slack.min() >= -reach and (not tight or slack.max() <= reach)
        assert found["boxes"].min() >= 0 and (found["boxes"][0, 2:] <= inside.shape[::-1]).all()


@pytest.mark.parametrize("seed", range(150))
def test_under_any_geometry_a_mask_and_a_box_cover_their_object(seed):
    rng = random.Random(seed)
    steps = [random_step(rng) for _ in range(rng.choice([1, 1, 2, 3]))]
    # Each resampling can move an edge by half a pixel, which later ones enlarge.
    reach = 2 * repr(steps).count("(") // 2 if len(steps) > 1 or "Apply" in repr(steps) else 2
    for found in augmented(scene(rng), *steps, count=6, masks="mask", boxes=Boxes("boxes", "xyxy", ["ids"]), seed=seed):
        assert_covered(found, reach, tight="Affine" not in repr(steps))
        inside = found["mask"] == 7
        wrong = (found["image"][..., 0] > 100) != inside
        assert (wrong & ~is_edge(inside, reach))[reach:-reach, reach:-reach].sum() == 0


@pytest.mark.parametrize(
    "policy", [image.RandAugment(1, 25, mask_fill=IGNORED), image.TrivialAugmentWide(mask_fill=IGNORED)]
)
def test_policies_move_masks_and_boxes_and_never_recolour_them(policy):
    element = scene(random.Random(0))
    found = augmented(element, policy, count=200, masks="mask", boxes=Boxes("boxes", "xyxy", "ids"))
    assert 40 < sum(not np.array_equal(one["mask"], element["mask"]) for one in found) < 100
    for one in found:
        assert_covered(one, 1, tight=False)
        if not np.array_equal(one["mask"], element["mask"]):
            assert np.array_equal(one["image"][..., 0] == 200, one["mask"] == 7)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64, np.float16, np.float32])
def test_a_mask_keeps_its_dtype_and_its_classes(dtype):
    mask = (np.random.default_rng(0).integers(2, size=(30, 30, 1)) * 100).astype(dtype)
    steps = (
        image.RandomResizedCrop(50),
        image.RandomAffine(30, interpolation="bicubic", mask_fill=0),
        image.ColorJitter(0.5),
    )
    for found in augmented(
        (np.zeros((30, 30, 3), np.uint8), mask), *steps, image.Normalize(0, 1, channels_first=True), masks=1
    ):
        assert (found[1].dtype, found[1].shape) == (dtype, (50, 50, 1))
        assert np.array_equal(np.unique(found[1]), np.unique(mask))


def test_the_frames_of_a_clip_and_of_its_mask_move_alike():
    frames = np.random.default_rng(0).integers(0, 200, (20, 30), np.uint8) + np.arange(9, dtype=np.uint8)[:, None, None]
    steps = video.RandomClip(3, 2), image.RandomResizedCrop(16, interpolation="nearest"), image.RandomHorizontalFlip()
    for found in augmented({"clip": frames[..., None], "mask": frames}, *steps, masks="mask"):
        assert np.array_equal(found["clip"][..., 0], found["mask"]) and (np.diff(found["mask"], axis=0) == 2).all()


@pytest.mark.parametrize(
    "step", [image.RandomAffine(9), image.RandAugment(), image.RandomCrop(4, 1), image.CenterCrop(99)], ids=repr
)
def test_a_step_that_makes_empty_pixels_needs_mask_fill(step):
    with pytest.raises(ValueError, match=r"element\['mask'\] is a mask.*mask_fill"):
        augmented({"image": np.zeros((8, 8, 3), np.uint8), "mask": np.zeros((8, 8), np.uint8)}, step, masks="mask")


def cropped(boxes, form="xyxy", **fields):
    elements = [{"image": np.zeros((10, 20, 3), np.uint8), "boxes": one} for one in boxes]
    for key, column in fields.items():
        elements = [element | {key: value} for element, value in zip(elements, column, strict=True)]
    return Dataset.from_sequence(elements).augment(image.CenterCrop(10), boxes=Boxes("boxes", form, [*fields]))


@pytest.mark.parametrize(
    ("form", "given", "wanted"),
    [
        ("xyxy", [2, 1, 9, 5], [0, 1, 4, 5]),
        ("xywh", [2, 1, 7, 4], [0, 1, 4, 4]),
        ("yxyx", [0.1, 0.1, 0.5, 0.45], [0.1, 0, 0.5, 0.4]),
    ],
)
def test_each_format_is_clipped(form, given, wanted):
    assert np.allclose(next(iter(cropped([[given]], form)))["boxes"], [wanted])


def test_a_box_that_leaves_is_dropped_from_its_fields_and_all_batch_as_ragged():
    gone, kept = [0, 0, 5, 5], [6, 0, 8, 5]
    boxes = cropped([[gone, kept], [], [gone]], ids=[[1, 2], [], [3]], names=[["a", "b"], [], ["c"]])
    batch = next(iter(boxes.batch(3)))
    assert all(isinstance(batch[key], Ragged) for key in ("boxes", "ids", "names"))
    assert plain([batch["boxes"], batch["ids"], batch["names"]]) == [
        [[[1, 0, 3, 5]], [], []],
        [[2], [], []],
        [["b"], [], []],
    ]
    assert next(iter(boxes.padded_batch(3)))["boxes"].shape == (3, 1, 4)
    assert [one["ids"] for one in values(boxes)] == [[2], [], []]
    assert boxes.element_spec["boxes"].shape == (None, 4)


@pytest.mark.parametrize(
    ("boxes", "form", "ids", "message"),
    [
        ([[0, 0, np.nan, 1]], "xyxy", [1], r"\['boxes'\] has the box .*not finite"),
        ([[0, 0, np.inf, 1]], "xywh", [1], "not finite"),
        ([[5, 5, 2, 2]], "xyxy", [1], "ends before it starts, if its format is 'xyxy'"),
        ([[1, 2, 8, 9]], "yxyx", [1], "shares of the height and width"),
        ([[1, 2, 3]], "xyxy", [1], r"shape \(boxes, 4\)"),
        ([[1, 2, 3, 4]], "xyxy", [1, 2], r"\['ids'\] has 2 rows, but there are 1 boxes"),
    ],
)
def test_bad_boxes_fail_their_own_element(boxes, form, ids, message):
    dataset = cropped([[[0, 0, 1, 1]], boxes, [[0, 0, 1, 1]]], form, ids=[[0], ids, [0]])
    with pytest.raises(ValueError, match=f"Element 1: .*{message}"):
        list(dataset)
    with pytest.warns(UserWarning):
        assert len(list(dataset.ignore_errors(log_warning=True))) == 2


def test_a_picture_with_no_boxes_has_no_labels_to_encode():
    assert [one["ids"] for one in values(cropped([[[6, 0, 8, 5]], []], ids=[[1], []]).one_hot("ids", 2))] == [
        [[0, 1]],
        [],
    ]


def test_shares_of_the_sides_that_are_said_to_be_pixels_bring_a_warning():
    ds = Dataset.from_tensors({"image": np.zeros((100, 100, 3), np.uint8), "boxes": [[0.1, 0.2, 0.4, 0.6]]})
    with pytest.warns(UserWarning, match="'xyxy' is in pixels"):
        list(ds.augment(image.RandomHorizontalFlip(), boxes=Boxes("boxes", "xyxy")))
