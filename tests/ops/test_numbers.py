import numpy as np
import pytest
from scipy import stats
from support import stream, values

import plait
from plait import Dataset


def test_counter_is_endless_and_indexed():
    counter = Dataset.counter(5, -2)
    assert (counter.cardinality(), counter[10**15]) == (plait.INFINITE_CARDINALITY, 5 - 2 * 10**15)
    assert Dataset.counter(3, 0, np.float32).batch(2)[7].tolist() == [3, 3]
    assert Dataset.counter(dtype=np.int32)[1].dtype == np.int32


def test_a_counter_does_not_wrap_round():
    numbers = iter(Dataset.counter(250, 2, np.uint8))
    assert [next(numbers) for _ in range(3)] == [250, 252, 254]
    with pytest.raises(OverflowError, match="passed 254"):
        next(numbers)
    with pytest.raises(ValueError, match="at most 255"):
        Dataset.counter(300, dtype=np.uint8)
    with pytest.raises(TypeError, match="integer or float"):
        Dataset.counter(dtype=bytes)


def test_random_numbers_are_frozen_and_uniform():
    assert values(Dataset.random(7).take(3)) == [965392935, 691705899, 3559713052]
    assert stats.kstest(Dataset.random(1).batch(20_000)[0] / 2**32, "uniform").pvalue > 0.001


def test_random_repeats_each_epoch_unless_asked_not_to():
    same, fresh = Dataset.random().take(4), Dataset.random(0, rerandomize_each_iteration=True).take(4)
    assert values(same) == values(same) != values(Dataset.random().take(4))
    assert values(fresh) != values(fresh)


@pytest.mark.parametrize("source", [Dataset.from_sequence, stream])
def test_enumerate_numbers_positions(source):
    assert values(source(list("abcde")).skip(1).enumerate(-1).skip(1)) == [(0, "c"), (1, "d"), (2, "e")]
