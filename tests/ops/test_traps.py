"""Pipelines that run but are seldom what was meant get a warning, and what it says to write gets none."""

import warnings

import numpy as np
import pytest
from support import messages, write_records

from plait import Dataset, TFRecordDataset

IMAGE, PLANE = np.zeros((20, 30, 3), np.uint8), np.zeros((20, 30, 1), np.uint8)
NUMBERS = Dataset.range(10)
PICTURES = Dataset.from_tensors(IMAGE)


def crop(element, **options):
    return Dataset.from_tensors(element).random_crop((2, 2), scale=(0.5, 1), **options)


def crop_unknown(element):
    return Dataset.from_sequence([element] * 9).random_crop((2, 2), scale=(0.5, 1))


def view(seed):
    return PICTURES.random_crop((4, 4), seed=seed)


def noise(ds, seed):
    return ds.random_map(lambda x, rng: rng.random(), seed=seed)


TRAPS = {
    "bbox/xmin.*no longer fit": (
        lambda: crop({"i": IMAGE, "object/bbox/xmin": [0.5]}),
        lambda: crop({"class_images": IMAGE, "num_boxes": 2}),
    ),
    "gtBoxes": (lambda: crop_unknown({"i": IMAGE, "gtBoxes": [1.0]}), lambda: crop_unknown({"i": IMAGE, "label": 1})),
    r"masks=\['m'\]": (lambda: crop({"i": IMAGE, "m": PLANE}), lambda: crop({"i": IMAGE, "m": PLANE}, masks="m")),
    r"masks=\[1\]": (lambda: crop((IMAGE, PLANE)), lambda: crop((PLANE, PLANE))),
    "seg_map.*looks like a mask": (lambda: crop({"i": PLANE, "seg_map": PLANE}), lambda: crop(PLANE)),
    "channels-first": (lambda: crop(IMAGE.T), lambda: crop(IMAGE[:3, :3])),
    "random_crop with seed=0": (lambda: Dataset.zip(view(0), view(0)), lambda: Dataset.zip(view(0), view(1))),
    "random_map with seed=3": (
        lambda: Dataset.zip(*(noise(NUMBERS.shuffle(seed=k), 3) for k in range(2)), lead=0),
        lambda: Dataset.zip(same := noise(NUMBERS, 3), same.map(abs)),
    ),
    "pairs each with itself": (
        lambda: Dataset.product(NUMBERS.shuffle(seed=0), NUMBERS.shuffle(seed=0), order="balanced"),
        lambda: Dataset.product(NUMBERS.shuffle(seed=0), NUMBERS.shuffle(seed=1), order="balanced"),
    ),
    "Put shuffle after cache": (lambda: NUMBERS.shuffle().batch(2).cache(), lambda: NUMBERS.cache().shuffle()),
    "Put random_crop after cache": (lambda: view(0).cache(), lambda: view(0).at_epoch(0).cache()),
    r"follower.repeat\(\).batch": (
        lambda: Dataset.zip(NUMBERS.batch(2), NUMBERS.batch(4).map(abs).repeat(), lead=0),
        lambda: Dataset.zip(NUMBERS.batch(3), NUMBERS.repeat().batch(4), NUMBERS.batch(4).take(2), lead=0),
    ),
}


@pytest.mark.parametrize("message", TRAPS)
def test_the_trap_warns_once_and_the_right_way_not_at_all(message):
    wrong, right = TRAPS[message]
    with pytest.warns(UserWarning, match=message) as caught:
        ds = wrong()
        list(ds), list(ds)
    assert len(messages(caught)) == 1
    with warnings.catch_warnings(action="error"):
        list(right())


def test_a_follower_from_files_is_checked_when_its_length_is_known(tmp_path):
    records = TFRecordDataset(write_records(tmp_path / "a", [b"x"] * 5))
    steps = Dataset.zip(NUMBERS.batch(2), records.batch(2), lead=0).distribute(2, 0)
    with pytest.warns(UserWarning, match="short batch"):
        list(steps)
