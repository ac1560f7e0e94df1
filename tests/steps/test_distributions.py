"""What the steps draw, read from their results, against the distributions that torchvision documents."""

import numpy as np
import pytest
from draws import augmented
from scipy import stats

from plait import Dataset, audio, image, video

COUNT = 3000
# Each pixel holds its own row and column.
PLACES = np.stack(np.indices((60, 90)), axis=-1).astype(np.int16)


def results(element, *steps, **options):
    return augmented(element, *steps, count=COUNT, **options)


def assert_uniform(found, low, high):
    assert stats.kstest(found, stats.uniform(low, high - low).cdf).pvalue > 1e-3


def assert_even(found, count):
    """Each of 0 to count - 1 is as likely."""
    tallies = np.bincount(found, minlength=count)
    assert len(tallies) == count and stats.chisquare(tallies).pvalue > 1e-3


def assert_alike(found, wanted):
    for ours, theirs in zip(np.transpose(found), np.transpose(wanted), strict=True):
        assert stats.ks_2samp(ours, theirs).pvalue > 1e-3


def windows(scale, ratio, fits):
    """Top, left, height and width: a uniform share of the area, a log-uniform width over height, and ten tries."""
    rng = np.random.default_rng(0)
    for _ in range(COUNT):
        areas, shapes = 60 * 90 * rng.uniform(*scale, 10), np.exp(rng.uniform(*np.log(ratio), 10))
        tries = np.rint(np.sqrt([areas / shapes, areas * shapes])).astype(int).T
        for height, width in [sides for sides in tries if fits(*sides)][:1]:
            yield rng.integers(60 - height + 1), rng.integers(90 - width + 1), height, width


@pytest.mark.parametrize(
    ("step", "share"),
    [
        (image.RandomHorizontalFlip(), 0.5),
        (image.RandomVerticalFlip(0.2), 0.2),
        (image.RandomGrayscale(), 0.1),
        (image.RandomSolarize(1), 0.5),
        (image.RandomErasing(), 0.5),
        (image.RandomApply([image.RandomHorizontalFlip(0.5)], 0.6), 0.3),
    ],
    ids=repr,
)
def test_probabilities(step, share):
    picture = np.arange(1, 244, dtype=np.uint8).reshape(9, 9, 3)
    changed = sum(not np.array_equal(found, picture) for found in results(picture, step))
    assert stats.binomtest(changed, COUNT, share).pvalue > 1e-3


def test_random_resized_crop():
    cuts = results(PLACES, image.RandomResizedCrop(90, interpolation="nearest"))
    found = [(*cut[0, 0], *(cut[-1, -1] - cut[0, 0] + 1)) for cut in cuts]
    assert_alike(found, list(windows((0.08, 1), (3 / 4, 4 / 3), lambda h, w: h <= 60 and w <= 90)))


def test_random_erasing():
    places = [np.argwhere(one == 0) for one in results(np.ones((60, 90), np.uint8), image.RandomErasing(1))]
    found = [(*one[0], *(one[-1] - one[0] + 1)) for one in places if len(one)]
    assert_alike(found, list(windows((0.02, 0.33), (1 / 3.3, 1 / 0.3), lambda h, w: h < 60 and w < 90)))


def test_erasing_with_noise():
    step = image.RandomErasing(1, (0.3, 0.3), value="random")
    (floats,), (levels,) = (augmented(np.zeros((99, 99, 3), kind), step, count=1) for kind in (np.float32, np.uint8))
    assert stats.kstest(floats[floats != 0], "norm").pvalue > 1e-3
    assert_even(levels[levels != 0] - 1, 255)


def test_random_crop():
    tops, lefts = np.transpose([cut[0, 0] for cut in results(PLACES, image.RandomCrop((56, 83)))])
    assert_even(tops * 8 + lefts, 5 * 8)
    padded = results(np.ones((1, 1), np.uint8), image.RandomCrop(3, pad_if_needed=True))
    assert_even([one.argmax() for one in padded], 9)


def moved(step):
    """Where the step takes the points (500, 500), (501, 500) and (500, 501) of a picture of 1000 × 1000."""
    points = np.tile([[500.0, 500], [501, 500], [500, 501]], 2)
    element = {"image": np.zeros((1000, 1000, 1), np.uint8), "boxes": points}
    found = augmented(element, step, image.CenterCrop((1000, 1000)), count=400, boxes=image.Boxes("boxes", "xyxy"))
    return np.array([one["boxes"][:, :2] for one in found]).transpose(1, 2, 0)


def test_random_affine():
    centre, right, _ = moved(image.RandomAffine((-10, 50), (0.1, 0.3), (0.5, 2)))
    assert_uniform(np.degrees(np.arctan2(*(right - centre)[::-1])), -10, 50)
    assert_uniform(np.hypot(*(right - centre)), 0.5, 2)
    assert_uniform(centre[0], 400, 600)
    assert_uniform(centre[1], 200, 800)
    centre, _, below = moved(image.RandomAffine(0, shear=20))
    assert_uniform(np.degrees(np.arctan2(*(below - centre))), -20, 20)


def test_random_scale():
    assert_uniform(
        [len(one) / 2000 for one in results(np.zeros((2000, 1), np.uint8), image.RandomScale(0.5, 1.2))], 0.5, 1.2
    )


def test_color_jitter():
    picture = np.array([[[0.5, 0.4, 0.4], [0.3, 0.3, 0.3]]])
    assert_uniform([one[0, 0, 0] / 0.5 for one in results(picture, image.ColorJitter(0.4))], 0.6, 1.4)
    spread = [(one[0, 0, 0] - one[0, 1, 0]) / 0.2 for one in results(picture, image.ColorJitter(contrast=1.5))]
    assert_uniform(spread, 0, 2.5)
    assert_uniform([np.ptp(one[0, 0]) / 0.1 for one in results(picture, image.ColorJitter(saturation=(1, 2)))], 1, 2)
    hues = [(one[0, 0, 1] - one[0, 0, 2]) / 0.6 for one in results(picture, image.ColorJitter(hue=0.1))]
    assert_uniform(hues, -0.1, 0.1)


def test_gaussian_blur():
    blurred = results(np.eye(1, 9, 4), image.GaussianBlur((3, 1), (0.3, 2)))
    assert_uniform([(2 * np.log(one[0, 4] / one[0, 3])) ** -0.5 for one in blurred], 0.3, 2)


def test_rand_augment_picks_evenly_among_operations_and_signs():
    picture = np.random.default_rng(0).integers(30, 220, (24, 24, 3), np.uint8)
    _, tallies = np.unique(results(picture, image.RandAugment(1, 20)), axis=0, return_counts=True)
    assert len(tallies) == 9 * 2 + 5
    assert stats.chisquare(np.sort(tallies), np.repeat([COUNT / 28, COUNT / 14], [18, 5])).pvalue > 1e-3


def test_excerpts_clips_and_gains():
    assert_even([one[0] for one in results(np.arange(12), audio.RandomExcerpt(5))], 8)
    assert_even([one.flat[0] for one in results(np.arange(12).reshape(12, 1, 1, 1), video.RandomClip(3, 2))], 8)
    assert_uniform([20 * np.log10(one[0]) for one in results(np.ones(1), audio.RandomGain(-12, 3))], -12, 3)


def test_spec_augment_has_widths_from_0_to_each_limit():
    masked = np.array(results(np.ones((12, 20), np.float32), audio.SpecAugment(4, 7, 1))) == 0
    assert_even(masked.all(2).sum(1) * 8 + masked.all(1).sum(1), 5 * 8)
    assert masked.all(2).any(0).all() and masked.all(1).any(0).all()


def test_random_apply_cannot_give_elements_different_dtypes():
    pictures = Dataset.from_tensors(np.zeros((2, 2, 3), np.uint8))
    sometimes = image.RandomApply([image.Normalize(0, 1, dtype=np.float16)])
    for steps in ([sometimes], [image.Normalize(0, 1), sometimes]):
        with pytest.raises(ValueError, match="would differ in kind"):
            pictures.augment(*steps)
