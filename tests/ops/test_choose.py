import random

import numpy as np
import pytest
from scipy import stats
from support import stream, values

from plait import Dataset


def chosen(rows, choices, stop):
    sources, found = [iter(row) for row in rows], []
    for choice in choices:
        if (value := next(sources[choice], None)) is not None:
            found.append(value)
        elif stop:
            break
    return found


def ranges(*sizes):
    return [Dataset.range(100 * index, 100 * index + size) for index, size in enumerate(sizes)]


def test_choices_are_followed_whatever_the_size_of_the_reads():
    rng = random.Random(0)
    for _ in range(100):
        inputs, stop = ranges(*(rng.randrange(12) for _ in range(3))), rng.random() < 0.5
        choices = [rng.randrange(3) for _ in range(rng.randint(1, 40))]
        selector = rng.choice([stream, Dataset.from_tensor_slices])(choices)
        batches = Dataset.choose_from_datasets(inputs, selector, stop).batch(rng.choice([1, 3, 64]))
        assert [value for batch in values(batches) for value in batch] == chosen(map(values, inputs), choices, stop)


def test_endless_choices_end_with_the_inputs():
    dataset = Dataset.choose_from_datasets(ranges(1, 3), Dataset.range(2).repeat(), stop_on_empty_dataset=False)
    assert values(dataset) == [0, 100, 101, 102]


def test_a_bad_choice_fails_in_its_place():
    dataset = Dataset.choose_from_datasets(ranges(9, 9), Dataset.from_tensor_slices([0, 1, 1, 2, 0]))
    with pytest.raises(ValueError, match="names input 2, but there are 2"):
        list(dataset)
    assert values(dataset.ignore_errors().batch(9)) == [[0, 100, 101, 1]]


def test_sampling_is_frozen():
    assert values(Dataset.sample_from_datasets(ranges(2, 6, 3), [3, 1, 2], seed=4)) == [
        200,
        201,
        0,
        202,
        100,
        101,
        1,
        102,
        103,
        104,
        105,
    ]


@pytest.mark.parametrize("weights", [[1, 0, 3, 6], Dataset.from_tensors([0.1, 0, 0.3, 0.6]).repeat()])
def test_inputs_are_drawn_by_weight(weights):
    inputs = [Dataset.from_tensor_slices([index]).repeat() for index in range(4)]
    counts = np.bincount(next(iter(Dataset.sample_from_datasets(inputs, weights, seed=0).batch(5000))))
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]], [500, 1500, 3000]).pvalue > 0.001


def test_sampling_drains_every_input_with_weight_unless_told_to_stop():
    inputs = ranges(50, 3, 5)
    assert values(Dataset.sample_from_datasets(inputs, [1, 1e-30, 0])) == [*range(50), 100, 101, 102]
    stopped = values(Dataset.sample_from_datasets(inputs[:2], seed=0, stop_on_empty_dataset=True))
    assert [value for value in stopped if value >= 100] == [100, 101, 102] and len(stopped) < 30


def test_draws_repeat_each_epoch_unless_asked_not_to():
    same = Dataset.sample_from_datasets(ranges(30, 30))
    fresh = Dataset.sample_from_datasets(ranges(30, 30), rerandomize_each_iteration=True)
    assert values(same) == values(same.batch(7).unbatch())
    assert values(fresh) != values(fresh)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: Dataset.sample_from_datasets([]), ValueError, "at least one"),
        (lambda: Dataset.sample_from_datasets({"a": Dataset.range(1)}), TypeError, "see mix"),
        (lambda: Dataset.sample_from_datasets(ranges(1, 1), [1]), ValueError, "each of its 2 datasets"),
        (lambda: Dataset.sample_from_datasets([*ranges(1), Dataset.from_tensors("a")]), TypeError, "one structure"),
        (lambda: Dataset.choose_from_datasets(ranges(1), Dataset.from_tensors(0.0)), TypeError, "one integer"),
    ],
)
def test_misuse_is_refused_when_it_is_built(build, error, words):
    with pytest.raises(error, match=words):
        build()
