import itertools

import numpy as np
import pytest
from support import stream, values

from plait import Dataset, Ragged, TensorSpec
from plait.testing import check_resume

SOURCES = [Dataset.range, lambda n: stream(range(n))]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("drop", [False, True])
def test_windows_are_slices(source, drop):
    for count, size, shift, stride in itertools.product([0, 1, 11], [1, 3], [1, 2, 7], [1, 2]):
        rows = list(range(count))
        expected = [rows[start::stride][:size] for start in range(0, count, shift)]
        expected = [window for window in expected if len(window) == size or not drop]
        ds = source(count).window(size, shift, stride, drop)
        assert values(ds) == expected
        if source is Dataset.range:
            assert values(ds[i] for i in range(len(ds))) == expected
            assert sorted(values(ds.shuffle().repeat(2))) == sorted(expected * 2)


def test_a_window_has_a_dataset_for_each_leaf():
    ds = Dataset.from_tensor_slices({"x": [1, 2, 3], "y": (["a", "b", "c"],)}).window(2)
    assert values(ds) == [{"x": [1, 2], "y": (["a", "b"],)}, {"x": [3], "y": (["c"],)}]
    assert ds.element_spec["x"].element_spec == TensorSpec((), np.int64)
    joined = ds.flat_map(lambda window: Dataset.zip(window).batch(2))
    assert joined.element_spec["x"] == TensorSpec((None,), np.int64)


def test_variable_length_stays_declared():
    ds = Dataset.from_tensor_slices(Ragged([1, 2, 3], [0, 2, 3])).window(2).flat_map(lambda window: window.batch(2))
    assert isinstance(ds.get_single_element(), Ragged)


def test_overlapping_windows_make_each_element_once_and_share_none():
    calls = []
    ds = Dataset.range(30).map(lambda n: calls.append(n) or np.full(2, n)).window(5, 1)
    for start, window in enumerate(ds):
        for offset, row in enumerate(window):
            assert row[0] == start + offset
            row[:] = -1
    assert len(calls) == 30


def test_a_failed_element_fails_only_its_windows():
    ds = Dataset.range(6).map(lambda n: n if n != 2 else 1 // 0).window(2, 1, drop_remainder=True)
    assert values(ds.ignore_errors()) == [[0, 1], [3, 4], [4, 5]]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shift", [1, 5])
def test_resumes(source, shift):
    check_resume(lambda: source(11).shuffle(3).window(3, shift).map(lambda window: np.array(list(window))))
    check_resume(lambda: source(7).window(2, shift).flat_map(lambda window: window))


@pytest.mark.parametrize("name", ["size", "shift", "stride"])
def test_wrong_arguments(name):
    with pytest.raises(ValueError, match=name):
        Dataset.range(3).window(**{"size": 1, name: 0})
