import itertools

import numpy as np
import pytest
from support import stream

from plait import Dataset, Ragged
from plait._inspect.difference import difference
from plait.testing import check_resume


@pytest.mark.parametrize(
    "make",
    [
        lambda: Dataset.range(0),
        lambda: Dataset.range(9).shuffle().map(lambda x: {"x": np.arange(x), "nan": np.nan, "s": b"a"}).ragged_batch(2),
        lambda: Dataset.range(5).window(2),
        lambda: Dataset.range(9).shuffle(seed=0).batch(4).distribute(2, 1),
        lambda: stream(range(7)).shuffle(3).prefetch(),
    ],
)
def test_sound_pipelines_pass(make):
    check_resume(make)


def test_steps_limit_the_work_and_an_endless_dataset_has_a_default():
    made = []
    check_resume(lambda: made.append(1) or Dataset.range(10**9), steps=4)
    assert len(made) == 1 + 5
    check_resume(Dataset.counter)


def test_an_impure_function_is_caught():
    calls = itertools.count()
    with pytest.raises(AssertionError, match=r"after 0 elements, element 1 differs.*element\['n'\] is \d+, not \d+"):
        check_resume(lambda: Dataset.range(3).map(lambda x: {"n": next(calls) if x else 0}))


def test_a_generator_that_does_not_repeat_itself_is_caught():
    lengths = itertools.count(3)
    with pytest.raises(AssertionError, match="goes on at element 3"):
        check_resume(lambda: Dataset.from_generator(lambda: range(next(lengths))))


def test_a_difference_that_shows_only_in_the_next_epoch_is_caught():
    def make():
        epochs = itertools.count()
        return Dataset.from_generator(lambda: [next(epochs)] * 2).map(lambda epoch: epoch and next(builds))

    builds = itertools.count()
    with pytest.raises(AssertionError, match="element 0 of the next epoch differs"):
        check_resume(make)


def test_a_dataset_in_place_of_a_function_is_refused():
    with pytest.raises(TypeError, match=r"Pass make, not make\(\)"):
        check_resume(Dataset.range(3))


@pytest.mark.parametrize(
    ("found", "wanted", "words"),
    [
        ((1, 2), (1, 2, 3), "element is a tuple of 2, not a tuple of 3"),
        (np.zeros(2), np.zeros(3), "element has shape (2,), not (3,)"),
        (np.zeros(2, np.int32), np.zeros(2, np.int64), "element has dtype int32, not int64"),
        (np.eye(2), np.diag([1, np.nan]), "element[1][1] is 1.0, not nan"),
        (np.array([b"a", b"b"], object), np.array([b"a", b"c"], object), "element[1] is b'b', not b'c'"),
        (Ragged([1, 2], [0, 1, 2]), Ragged([1, 2], [0, 2, 2]), "element[0] has shape (1,), not (2,)"),
        (Dataset.range(2), Dataset.range(3), "element has 2 rows, not 3"),
        (None, np.zeros(2), "element is None, not array([0., 0.])"),
    ],
)
def test_differences_are_named(found, wanted, words):
    assert difference(found, wanted) == words
    assert difference(wanted, wanted) is None
