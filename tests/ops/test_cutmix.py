"""`mixup` with `cutmix`, and with adjacent partners."""

import itertools
import warnings

import numpy as np
import pytest
from draws import element_draws
from media_samples import encode
from scipy import stats
from support import plain, stream, values

from plait import Dataset, FolderDataset, StateError, image
from plait.io import ImageFeature
from plait.testing import check_resume

pytestmark = pytest.mark.filterwarnings("ignore:mixup with partner")


def level(value, dtype=np.float32, shape=(8, 32, 1)):
    return {"x": np.full(shape, value, dtype), "y": np.eye(2, dtype=np.float32)[value]}


def zeros_with_ones(count, build=lambda ds: ds, dtype=np.float32, **options):
    zeros, ones = (build(Dataset.from_sequence([level(value, dtype)] * count)) for value in (0, 1))
    return zeros.mixup(ones, keys=["x", "y"], seed=0, **{"cutmix": 1.0} | options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.float16, np.int32])
def test_the_second_labels_weight_is_the_mixed_pictures_mean(dtype):
    batch = next(iter(zeros_with_ones(600, dtype=dtype, switch=0.7).batch(600)))
    x, y = batch["x"].astype(float), batch["y"]
    assert np.allclose(y[:, 1], x.mean((1, 2, 3)), atol=1e-3 if dtype == np.float16 else 1e-6) and np.allclose(
        y.sum(1), 1
    )
    cut = (x.min((1, 2, 3)) == 0) & (x.max((1, 2, 3)) == 1)
    assert 0.6 < cut.mean() < 0.75 and x[cut].max(1).sum(1).max() > 24


def test_boxes_have_the_papers_distribution():
    rng, areas = np.random.default_rng(0), []
    for share in np.sqrt(1 - rng.beta(2, 2, 3000)):
        spans = [(rng.integers(side), int(side * share) // 2, side) for side in (8, 32)]
        areas.append(np.prod([min(centre + half, side) - max(centre - half, 0) for centre, half, side in spans]))
    assert stats.ks_2samp([one["x"].sum() for one in zeros_with_ones(3000, cutmix=2.0, switch=1)], areas).pvalue > 1e-3


def test_the_choice_and_the_centre_follow_their_formulas():
    zeros = Dataset.from_sequence([np.zeros((40, 50, 1))] * 60)
    mixed = zeros.mixup(
        Dataset.from_tensors(np.ones((40, 50, 1))), alpha=9, cutmix=99, switch=0.6, probability=0.8, seed=3
    )
    blended = zeros.mixup(Dataset.from_tensors(np.ones((40, 50, 1))), alpha=9, probability=0.8, seed=3)
    for found, plain_blend, draws in zip(mixed, blended, element_draws("mixup", 3, "from_tensors"), strict=False):
        own = draws.part(2**32)
        if draws.u(0) < 0.8 and own.u(0) < 0.6:
            assert set(np.unique(found)) == {0, 1} and found[own.below(2, 40), own.below(3, 50), 0] == 1
        else:
            assert np.array_equal(found, plain_blend)


@pytest.mark.parametrize("between", [lambda ds: ds, lambda ds: ds.map(lambda one: one), lambda ds: ds.cache()])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_channels_first_picture_is_cut_in_its_own_layout(between, dtype):
    def build(planar):
        step = image.Normalize(0, 1, channels_first=planar, dtype=dtype)
        return lambda ds: between(ds.map(lambda one: one | {"x": one["x"].repeat(3, 2)}).augment(step))

    for planar, last in zip(zeros_with_ones(20, build(True)), zeros_with_ones(20, build(False)), strict=True):
        assert np.array_equal(planar["x"].transpose(1, 2, 0), last["x"]) and np.array_equal(planar["y"], last["y"])


def test_all_pictures_and_frames_share_the_box():
    def element(value):
        return {"clip": np.full((3, 9, 12, 2), value, np.float32), "mask": np.full((9, 12), value)}

    zeros, ones = (Dataset.from_tensors(element(value)).repeat(20).one_hot("mask", 2) for value in (0, 1))
    for found in zeros.mixup(ones, cutmix=1.0, switch=1, seed=0):
        assert (found["clip"] == found["mask"][..., 1:]).all()


def test_each_pair_may_have_its_own_size():
    elements = [level(value, shape=(4 + pair, 9, 1)) for pair in range(9) for value in (0, 1)]
    for found in stream(elements).mixup(cutmix=1.0, partner="adjacent", seed=0):
        assert np.isclose(found["x"].mean(), found["y"][1])


def numbered(count):
    return Dataset.from_tensor_slices(
        {"y": np.eye(count), "x": np.arange(count * 1.0).reshape(-1, 1, 1, 1) * np.ones((6, 6, 1))}
    )


SOURCES = {
    "indexed": lambda ds: ds,
    "mapped": lambda ds: ds.map(lambda one: one),
    "stream": lambda ds: ds.filter(lambda _: True),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("count", [1, 8, 9])
def test_adjacent_pairs_p_with_p_xor_1_however_it_is_read(source, count):
    mixed = source(numbered(count)).mixup(alpha=9, cutmix=9.0, partner="adjacent", seed=0).at_epoch(0)
    wanted = values(mixed)
    for position, one in enumerate(wanted):
        assert np.flatnonzero(one["y"]).tolist() == sorted({position, min(position ^ 1, count - 1)})
        assert np.isclose(np.mean(one["x"]), one["y"] @ np.arange(count))
    assert count == 1 or any(
        a["y"][at] != b["y"][at + 1] for at, (a, b) in enumerate(itertools.pairwise(wanted)) if at % 2 == 0
    )
    for size in (1, 2, 3, 5):
        assert values(mixed.batch(size).unbatch()) == wanted
    assert values(mixed.skip(1)) == wanted[1:]
    assert sorted(values(mixed.repeat(2).shuffle(5).batch(4).unbatch()), key=str) == sorted(wanted * 2, key=str)
    assert values(Dataset.zip(mixed, mixed.skip(1)).batch(4).unbatch()) == list(itertools.pairwise(wanted))
    assert (
        values(mixed.concatenate(mixed.skip(1)).augment(image.CenterCrop(6), keys="x").batch(7).unbatch())
        == wanted + wanted[1:]
    )
    check_resume(lambda: source(numbered(count)).shuffle(4).mixup(partner="adjacent").batch(3))


def test_adjacent_takes_an_endless_input_and_a_broken_stream():
    for endless in (numbered(3).repeat(), numbered(3).filter(lambda _: True).repeat()):
        found = values(endless.mixup(alpha=9, partner="adjacent").take(6))
        assert [np.flatnonzero(one["y"]).tolist() for one in found] == [[0, 1], [0, 1], [0, 2], [0, 2], [1, 2], [1, 2]]

    def breaking():
        yield from (0.0, 1.0, 2.0)
        raise KeyError("broken")

    elements = iter(Dataset.from_generator(breaking).mixup(partner="adjacent"))
    assert all(0 <= next(elements) <= 1 for _ in range(2))
    with pytest.raises(KeyError):
        next(elements)
    assert list(elements) == [2]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_partner_is_read_only_if_it_is_needed(kind, tmp_path, jobs):
    for number in range(40):
        (tmp_path / f"{number:02}.png").write_bytes(encode(np.full((8, 8, 3), 6 * number, np.uint8), kind))
    pictures = FolderDataset(tmp_path, ["data"]).decode({"data": ImageFeature((8, 8))})
    before = next(iter(pictures.batch(40)))["data"]
    for partner, others in (("random", 1), ("adjacent", 0)):
        jobs.clear()
        batch = next(iter(pictures.mixup(alpha=9, keys="data", probability=0.3, partner=partner, seed=0).batch(40)))
        changed = np.count_nonzero(np.abs(batch["data"] - before).max((1, 2, 3)) > 0.01)
        assert 5 < changed < 20 and abs(sum(job.rows("read") for job in jobs) - 40 - others * changed) <= others


def test_a_partner_that_is_not_needed_cannot_fail():
    failing = Dataset.range(4).map(lambda _: 1 / 0, output_signature=Dataset.from_tensors(1.0).element_spec)
    assert plain(list(Dataset.from_tensor_slices([1.0, 2.0]).mixup(failing, probability=0))) == [1, 2]


def test_a_state_knows_the_new_arguments():
    state = iter(numbered(4).mixup(seed=0)).state_dict()
    iter(numbered(4).mixup(seed=0, cutmix=None, switch=0.5, partner="random")).load_state_dict(state)
    for options in ({"cutmix": 1.0}, {"partner": "adjacent"}):
        with pytest.raises(StateError, match=next(iter(options))):
            iter(numbered(4).mixup(seed=0, **options)).load_state_dict(state)


@pytest.mark.parametrize(
    ("element", "options", "message"),
    [
        (level(0), {"cutmix": 0}, "above 0"),
        (level(0), {"cutmix": 1, "switch": 2}, "switch must be from 0 to 1"),
        (level(0), {"switch": 1}, "needs cutmix"),
        (level(0), {"partner": "next"}, "partner"),
        (level(0), {"partner": "adjacent", "other": Dataset.range(1)}, "takes no other"),
        (level(0, shape=(4, 4)), {"cutmix": 1}, "none of those .* has three axes"),
        (level(0) | {"z": np.ones((8, 9, 1))}, {"cutmix": 1}, r"\['x'\] is 8 × 32 and .* is 8 × 9"),
    ],
)
def test_mistakes_are_named(element, options, message):
    for source in (Dataset.from_tensors(element), Dataset.from_tensors(element).map(lambda one: one)):
        with pytest.raises(ValueError, match=message):
            list(source.mixup(**options))


@pytest.mark.parametrize(
    ("element", "options", "message"),
    [
        (level(0), {"partner": "adjacent"}, "follows no shuffle"),
        (level(0, shape=(3, 9, 9)), {"cutmix": 1}, "looks channels-first"),
        (level(0) | {"mask": np.ones((8, 32))}, {"cutmix": 1}, "rather than cutting"),
    ],
)
def test_warnings(element, options, message):
    with pytest.warns(UserWarning, match=message):
        list(Dataset.from_tensors(element).mixup(**options))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        list(Dataset.from_tensors(level(0)).shuffle().repeat(2).mixup(**options))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_large_rows_are_blended_and_cut_as_small_ones_are(dtype):
    pictures = np.random.default_rng(0).integers(0, 256, (12, 151, 149, 3)).astype(dtype)
    native, by_numpy = (
        Dataset.from_tensor_slices({"x": pictures.astype(kind)}).mixup(keys="x", cutmix=1.0, partner="adjacent", seed=0)
        for kind in (dtype, np.int16)
    )
    assert np.allclose(next(iter(native.batch(12)))["x"], next(iter(by_numpy.batch(12)))["x"], atol=1e-3)


@pytest.mark.parametrize(("side", "depth"), [(32, 21), (16, 16), (16, 21)])
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_one_hot_mask_is_not_taken_for_a_channels_first_picture(side, depth, source):
    masks = np.arange(2).reshape(2, 1, 1) * np.ones((side, side), int)
    scenes = source(Dataset.from_tensor_slices({"x": np.uint8(masks[..., None].repeat(3, 3) * 255), "mask": masks}))
    planar = scenes.repeat(4).augment(image.Normalize(0, 1, channels_first=True), masks="mask").one_hot("mask", depth)
    for found in planar.mixup(cutmix=1.0, switch=1, partner="adjacent", seed=0):
        assert np.allclose(found["x"][0], found["mask"][..., 1])


def test_boxes_are_not_averaged_without_a_word():
    scenes = Dataset.from_tensors({"x": np.ones((8, 8, 3)), "at": [[0, 0, 4, 4]]})
    with pytest.warns(UserWarning, match="would average the boxes in 'at'"):
        scenes.augment(image.CenterCrop(8), boxes=image.Boxes("at", "xyxy")).mixup()
