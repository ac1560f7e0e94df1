import itertools

import numpy as np
import pytest
from support import values

from plait import Dataset, TensorSpec


def test_scan_accumulates_and_starts_afresh_each_epoch():
    sums = Dataset.range(500).scan(0, lambda total, x: (total + x, total + x))
    assert values(sums) == values(sums) == list(itertools.accumulate(range(500)))
    assert (sums.cardinality(), sums.element_spec) == (500, TensorSpec((), np.int64))


def test_a_state_that_is_changed_in_place_changes_neither_earlier_elements_nor_the_next_epoch():
    def count(counts, x):
        counts[x] += 1
        return counts, counts

    initial = np.zeros(2, int)
    counts = Dataset.from_tensor_slices([0, 1, 1]).scan(initial, count).batch(3)
    assert values(counts) == values(counts) == [[[1, 0], [1, 1], [1, 2]]]
    assert Dataset.range(2).reduce(initial, lambda state, x: count(state, x)[0]).tolist() == [1, 1]
    assert not initial.any()


def test_scan_and_reduce_pass_a_tuple_whole():
    pairs = Dataset.range(3).enumerate(10)
    assert values(pairs.scan(None, lambda state, pair: (state, pair[0]))) == [10, 11, 12]
    assert pairs.reduce(0, lambda total, pair: total + pair[0] * pair[1]) == 11 + 24


def test_a_failed_step_leaves_the_state_as_it_was():
    sums = Dataset.from_tensor_slices([1, 0, 2]).scan(0, lambda total, x: (total + 6 // int(x),) * 2)
    assert values(sums.ignore_errors()) == [6, 9]
    with pytest.raises(TypeError, match="the next state and an element") as caught:
        list(Dataset.range(3).scan(0, lambda total, x: x))
    assert "in scan(<lambda>), at element 0" in caught.value.__notes__[0]


def test_get_single_element_needs_exactly_one():
    assert Dataset.range(4, 5).get_single_element() == 4
    with pytest.raises(ValueError, match="is empty"):
        Dataset.range(0).get_single_element()
    with pytest.raises(ValueError, match="has several"):
        Dataset.counter().get_single_element()
