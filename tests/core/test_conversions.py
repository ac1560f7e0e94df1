"""A conversion to an array is exact, or an error."""

import numpy as np
import pytest
from support import stream, values

from plait import Dataset, Ragged, TensorSpec
from plait.io import serialize_example

HUGE = 2**60 + 1
WAYS = [
    lambda value: Dataset.from_tensor_slices(value),
    lambda value: Dataset.from_tensors({"x": value}),
    lambda value: Dataset.from_sequence([value, value]).batch(2),
    lambda value: Dataset.range(2).map(lambda _: value).padded_batch(2),
    lambda value: stream([np.zeros(np.shape(value)), value]).batch(2),
    lambda value: Dataset.from_generator(lambda: [value], output_signature=TensorSpec(None, np.float64)),
]


def rounded_columns():
    pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
    return [
        pa.array([HUGE, None]),
        pa.chunked_array([[HUGE], [None]], pa.uint64()),
        pa.array([[HUGE, None]]),
        pa.array([{"id": HUGE}, {"id": None}]),
        pa.array([HUGE, None]).dictionary_encode(),
        pa.table({"id": [HUGE], "price": [0.5]}),
        pd.Series([HUGE, None], dtype="Int64"),
        pd.Series(pd.Categorical([HUGE, None], [HUGE])),
        pd.DataFrame({"price": [0.5], "id": [HUGE]}),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_integers_are_not_rounded_by_a_null_or_a_neighbouring_column(way):
    for value in rounded_columns():
        try:
            found = repr(values(way(value)))
        except ValueError as error:
            found = str(error)
        assert str(HUGE) in found or "would be rounded" in found or "cannot be" in found, value


def test_columns_that_lose_nothing_are_taken():
    pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
    assert values(Dataset.from_tensor_slices(pa.array([HUGE]))) == [HUGE]
    np.testing.assert_array_equal(Dataset.from_tensor_slices(pa.array([7, None])).batch(2)[0], [7, np.nan])
    assert values(Dataset.from_tensor_slices(pd.DataFrame({"id": [7], "mass": [1e30]}))) == [[7, 1e30]]


@pytest.mark.parametrize(
    "way",
    [*WAYS, lambda value: Dataset.from_sequence([value]).mixup(), lambda value: [serialize_example({"x": value})]],
)
def test_a_mask_is_not_dropped(way):
    with pytest.raises(ValueError, match="would lose its mask"):
        list(way(np.ma.array([1.0, -999], mask=[0, 1])))
    assert "-999" in repr(values(WAYS[0](np.ma.array([1, -999]))))


def test_a_masked_array_goes_whole_from_one_function_to_the_next():
    ds = Dataset.range(2).map(lambda x: np.ma.array([x, 9], mask=[0, 1])).cache().map(lambda x: x.filled(-1))
    assert values(ds) == [[0, -1], [1, -1]]


@pytest.mark.parametrize("time", [np.datetime64("2020"), np.timedelta64(3, "s")])
@pytest.mark.parametrize("other", [5, np.int64(5), True])
def test_a_number_does_not_become_a_time(time, other):
    for make in (lambda rows: Dataset.from_sequence(rows).batch(2), Dataset.from_tensor_slices):
        with pytest.raises(ValueError, match="Times are mixed"):
            list(make([time, other]))


def test_a_huge_integer_is_not_rounded_beside_a_float():
    with pytest.raises(ValueError, match="rounded"):
        list(Dataset.from_generator(lambda: [[1.0, HUGE]], output_signature=TensorSpec((2,), np.int64)))
    with pytest.raises(ValueError, match="does not fit"):
        list(Dataset.from_sequence([Ragged([HUGE], [0, 1]), Ragged([0.5], [0, 1])]).batch(2))
