"""Each step for pictures, against Pillow with the parameters that docs/reference/formulas.md says are drawn."""

import math

import numpy as np
import pytest
from draws import augmented, with_draws
from media_samples import encode, gap, noise, photo, pillow_resize
from ml_dtypes import bfloat16
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

from plait import Dataset, image
from plait.io import ImageFeature

METHODS = {name: Image.Resampling[name.upper()] for name in ("nearest", "bilinear", "bicubic")}
PHOTO = photo(47, 66)
PICTURES = [PHOTO, noise(33, 21, 3), photo(40, 40)[..., 0]]
pictures = pytest.mark.parametrize("picture", PICTURES, ids=["photo", "noise", "grey"])
methods = pytest.mark.parametrize("method", METHODS)


def once(picture, *steps):
    return augmented(picture, *steps, count=1)[0]


@pictures
@methods
@pytest.mark.parametrize("size", [(20, 31), (90, 70), (1, 1), (47, 9)])
def test_resize(picture, method, size):
    assert gap(once(picture, image.Resize(size, method)), pillow_resize(picture, size, METHODS[method])).max() <= 1


@pytest.mark.parametrize(
    ("arguments", "sides"),
    [((20,), (20, 28)), ((20, "bilinear", 25), (17, 25)), ((None, "bilinear", 33), (23, 33)), (([20],), (20, 28))],
)
def test_one_side_keeps_the_shape(arguments, sides):
    for picture, wanted in ((PHOTO, sides), (PHOTO.swapaxes(0, 1), sides[::-1])):
        resized = Dataset.from_tensors(picture).augment(image.Resize(*arguments))
        assert resized.element_spec.shape[:2] == next(iter(resized)).shape[:2] == wanted


def test_without_antialiasing_each_pixel_is_interpolated_at_its_centre():
    places = np.meshgrid((np.arange(10) + 0.5) * 4.7 - 0.5, (np.arange(11) + 0.5) * 6 - 0.5, indexing="ij")
    wanted = ndimage.map_coordinates(PHOTO[..., 0].astype(float), places, order=1)
    assert gap(once(PHOTO, image.Resize((10, 11), antialias=False))[..., 0], wanted).max() <= 1


def test_random_scale():
    for found, draws in with_draws(PHOTO, image.RandomScale(0.3, 2)):
        size = tuple(int(side * draws.between(0, 0.3, 2) + 0.5) for side in PHOTO.shape[:2])
        assert gap(found, pillow_resize(PHOTO, size)).max() <= 1


@pytest.mark.parametrize("size", [(10, 11), (46, 65), (50, 8), (52, 71)])
def test_center_crop(size):
    spares = (side - wanted for side, wanted in zip(PHOTO.shape, size, strict=False))
    top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in spares)
    wanted = Image.fromarray(PHOTO).crop((left, top, left + size[1], top + size[0]))
    assert np.array_equal(once(PHOTO, image.CenterCrop(size)), wanted)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(
    ("size", "padding"), [((40, 60), (1, 2, 3, 4)), ((60, 30), (5, 0, 5, 0)), ((200, 70), (0,) * 4)]
)
def test_random_crop(mode, size, padding):
    left, top, right, bottom = padding
    lacks = max(size[0] - 47 - top - bottom, 0), max(size[1] - 66 - left - right, 0)
    margins = (top + lacks[0], bottom + lacks[0]), (left + lacks[1], right + lacks[1]), (0, 0)
    padded = np.pad(PHOTO, margins, mode, **({"constant_values": 7} if mode == "constant" else {}))
    for found, draws in with_draws(PHOTO, image.RandomCrop(size, padding, True, 7, mode)):
        assert np.array_equal(found, padded[draws.placed(padded.shape, size)])


@pictures
@methods
def test_random_resized_crop(picture, method):
    height, width = picture.shape[:2]
    for found, draws in with_draws(picture, image.RandomResizedCrop((24, 30), interpolation=method)):
        sides = next(
            (h, w) for h, w in draws.sides(height * width, (0.08, 1), (3 / 4, 4 / 3)) if h <= height and w <= width
        )
        wanted = pillow_resize(picture[draws.placed(picture.shape, sides)], (24, 30), METHODS[method])
        assert gap(found, wanted).max() <= 1


@pytest.mark.parametrize(
    ("step", "turn"), [(image.RandomHorizontalFlip, ImageOps.mirror), (image.RandomVerticalFlip, ImageOps.flip)]
)
def test_flips(step, turn):
    for found, draws in with_draws(PHOTO, step(0.4)):
        assert np.array_equal(found, turn(Image.fromarray(PHOTO)) if draws.u(0) < 0.4 else PHOTO)


def warped(picture, method, fill, centre, degrees=0, shift=(0, 0), scale=1, shear=(0, 0)):
    """Shears across and then down, turns clockwise, scales and shifts, as torchvision documents it."""
    (across, down), turn = np.tan(np.radians(shear)), np.radians(degrees)
    linear = (
        [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
        @ np.array([[1, 0], [-down, 1]])
        @ [[1, -across], [0, 1]]
    )
    back = np.linalg.inv(linear * scale)
    matrix = np.column_stack([back, centre - back @ np.add(centre, shift)]).ravel()
    colour = fill if picture.mode == "L" else (fill,) * 3
    return picture.transform(picture.size, Image.Transform.AFFINE, matrix, METHODS[method], fillcolor=colour)


def assert_warped_alike(found, wanted, method):
    # A place that falls on the border between two pixels may round either way.
    assert np.mean(gap(found, np.asarray(wanted)) > (0 if method == "nearest" else 2)) <= 0.004


@pictures
@methods
def test_random_affine(picture, method):
    height, width = picture.shape[:2]
    for found, draws in with_draws(picture, image.RandomAffine(40, (0.2, 0.1), (0.7, 1.5), (-9, 20, 0, 15), method, 9)):
        shift = [math.floor(draws.between(n, -most, most) + 0.5) for n, most in ((1, 0.2 * width), (2, 0.1 * height))]
        drawn = (
            draws.between(0, -40, 40),
            shift,
            draws.between(3, 0.7, 1.5),
            (draws.between(4, -9, 20), draws.between(5, 0, 15)),
        )
        assert_warped_alike(found, warped(Image.fromarray(picture), method, 9, (width / 2, height / 2), *drawn), method)


def turned_hue(picture, share):
    if picture.mode == "L":
        return picture
    hue, *rest = picture.convert("HSV").split()
    return Image.merge("HSV", (hue.point(lambda level: (level + int(share * 255)) % 256), *rest)).convert("RGB")


@pictures
def test_color_jitter(picture):
    enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    for found, draws in with_draws(picture, image.ColorJitter(0.6, 0.6, 0.6, 0.4), 24):
        order, wanted = [0, 1, 2, 3], Image.fromarray(picture)
        for i in (1, 2, 3):
            other = draws.below(4 + i, i + 1)
            order[i], order[other] = order[other], order[i]
        for which in order:
            if which == 3:
                wanted = turned_hue(wanted, draws.between(3, -0.4, 0.4))
            else:
                wanted = enhancers[which](wanted).enhance(draws.between(which, 0.4, 1.6))
        assert gap(found, np.asarray(wanted)).max() <= 2


def test_grayscale_and_solarize():
    picture = Image.fromarray(PHOTO)
    assert np.array_equal(once(PHOTO, image.RandomGrayscale(1)), picture.convert("L").convert("RGB"))
    assert np.array_equal(once(PHOTO, image.RandomSolarize(130, 1)), ImageOps.solarize(picture, 130))


@pictures
@pytest.mark.parametrize("size", [(3, 3), (9, 5), (23, 1), (101, 101)])
def test_gaussian_blur(picture, size):
    """Pillow's own is an approximation by boxes, with no kernel size, so SciPy stands in."""
    for found, draws in with_draws(picture, image.GaussianBlur(size, (0.1, 4)), 4):
        radius = size[1] // 2, size[0] // 2
        wanted = ndimage.gaussian_filter(
            picture * 1.0, draws.between(0, 0.1, 4), mode="mirror", radius=radius, axes=(0, 1)
        )
        assert gap(found, wanted).max() <= 0.51


def test_random_erasing():
    for found, draws in with_draws(PHOTO, image.RandomErasing(0.7, value=(1, 2, 3)), 30):
        wanted = PHOTO.copy()
        fitting = [(h, w) for w, h in draws.sides(47 * 66, (0.02, 0.33), (0.3, 3.3)) if h < 47 and w < 66]
        if draws.u(0) < 0.7:
            wanted[draws.placed(PHOTO.shape, fitting[0])] = 1, 2, 3
        assert np.array_equal(found, wanted)


def operated(picture, draws, strength, method, shear, shifts, degrees, enhancement, bits):
    """One of the fourteen, and whether it moves pixels."""
    signed, which = -strength if draws.u(1) < 0.5 else strength, draws.below(0, 14)
    angle, (width, height) = math.degrees(math.atan(shear * signed)), picture.size
    moves = {
        1: {"shear": (angle, 0)},
        2: {"shear": (0, angle)},
        3: {"shift": (int(shifts[0] * signed), 0)},
        4: {"shift": (0, int(shifts[1] * signed))},
    }
    enhancers = {6: ImageEnhance.Brightness, 7: ImageEnhance.Color, 8: ImageEnhance.Contrast, 9: ImageEnhance.Sharpness}
    if which in moves:
        return warped(picture, method, 0, (0, 0), **moves[which]), True
    if which == 5:
        return picture.rotate(degrees * signed, METHODS[method], center=(width / 2, height / 2)), True
    if which in enhancers:
        return enhancers[which](picture).enhance(1 + enhancement * signed), False
    return {
        0: lambda: picture,
        10: lambda: ImageOps.posterize(picture, round(8 - bits * strength)),
        11: lambda: ImageOps.solarize(picture, 255 * (1 - strength)),
        12: lambda: ImageOps.autocontrast(picture),
        13: lambda: ImageOps.equalize(picture),
    }[which](), False


def assert_operated_alike(found, wanted, moved, method):
    if moved:
        assert_warped_alike(found, wanted, method)
    else:
        assert gap(found, np.asarray(wanted)).max() <= 2


@pictures
@methods
@pytest.mark.parametrize("magnitude", [7, 29])
def test_rand_augment(picture, method, magnitude):
    shifts = np.multiply(picture.shape[1::-1], 150 / 331)
    for found, draws in with_draws(picture, image.RandAugment(1, magnitude, interpolation=method), 70):
        wanted = operated(Image.fromarray(picture), draws.part(0), magnitude / 30, method, 0.3, shifts, 30, 0.9, 4)
        assert_operated_alike(found, *wanted, method)


@pictures
def test_trivial_augment_wide(picture):
    for found, draws in with_draws(picture, image.TrivialAugmentWide(interpolation="bilinear"), 100):
        wanted = operated(
            Image.fromarray(picture), draws, draws.below(2, 31) / 30, "bilinear", 0.99, (32, 32), 135, 0.99, 6
        )
        assert_operated_alike(found, *wanted, "bilinear")


@methods
@pytest.mark.parametrize("picture", [PHOTO, PHOTO / np.float32(255)], ids=["uint8", "float32"])
def test_at_magnitude_0_only_autocontrast_and_equalize_change_anything(picture, method):
    for found, draws in with_draws(picture, image.RandAugment(2, 0, interpolation=method), 150):
        assert np.array_equal(found, picture) == all(draws.part(i).below(0, 14) < 12 for i in range(2))


def test_shifts_scale_with_their_own_side():
    empty = {}
    for found, draws in with_draws(np.full((20, 200), 255, np.uint8), image.RandAugment(1, 30), 100):
        empty[draws.part(0).below(0, 14)] = [int((found == 0).all(axis).sum()) for axis in (1, 0)]
    assert (empty[3], empty[4]) == ([0, int(200 * 150 / 331)], [int(20 * 150 / 331), 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, bfloat16])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("picture", [PHOTO, PHOTO[:32, :32], np.stack([PHOTO] * 2), PHOTO / 255])
def test_normalize(picture, planar, dtype):
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    found = once(picture, image.Normalize(mean, std, channels_first=planar, dtype=dtype))
    wanted = (picture / (255 if picture.dtype == np.uint8 else 1) - mean) / std
    assert found.dtype == dtype and found.flags.c_contiguous
    wanted = (np.moveaxis(wanted, -1, -3) if planar else wanted).astype(dtype).astype(float)
    assert gap(found, wanted).max() < 1e-6


@pytest.mark.parametrize(
    "step",
    [
        image.Resize((20, 80)),
        image.RandomAffine(30, interpolation="bilinear"),
        image.ColorJitter(0.4, 0.4, 0.4),
        image.RandomGrayscale(1),
        image.GaussianBlur(5),
    ],
    ids=repr,
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_from_0_to_1_change_as_bytes_do(step, dtype):
    for found, wanted in zip(augmented((PHOTO / 255).astype(dtype), step), augmented(PHOTO, step), strict=True):
        assert found.dtype == dtype and gap(found * 255, wanted).max() < 4


GEOMETRY = [
    image.Resize((30, 50)),
    image.Resize(70, "bicubic"),
    image.Resize((31, 29), "nearest"),
    image.CenterCrop((25, 40)),
    image.RandomHorizontalFlip(1),
    image.RandomVerticalFlip(1),
    image.RandomAffine((20, 20)),
    image.RandomScale(0.7, 0.7),
]


def test_steps_that_resample_once_give_what_they_give_in_turn():
    rng, jpeg = np.random.default_rng(0), encode(photo(90, 120), "JPEG")
    for _ in range(150):
        steps, wanted = [GEOMETRY[i] for i in rng.integers(len(GEOMETRY), size=3)], image.decode(jpeg)
        for step in steps:
            wanted = once(wanted, step)
        found = next(iter(Dataset.from_tensors(jpeg).decode(ImageFeature()).augment(*steps)))
        assert gap(found, wanted).max() <= 1, steps
