import itertools

import numpy as np
import pytest
from support import stream, values, write_records

from plait import Dataset, Ragged, TensorSpec, TFRecordDataset
from plait.io import FixedLenFeature, serialize_example
from plait.testing import check_resume

SOURCES = [Dataset.range, lambda n: Dataset.from_sequence(list(range(n))), lambda n: stream(range(n))]


def cut(rows, sizes, drop):
    rows, batches = iter(rows), []
    for size in itertools.cycle(sizes):
        batch = list(itertools.islice(rows, size))
        if len(batch) < size:
            return [*batches, batch] if batch and not drop else batches
        batches.append(batch)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("drop", [False, True])
def test_unbatch_and_rebatch_keep_the_rows(source, drop):
    for count, size, sizes in itertools.product([0, 1, 6, 13], [1, 4], [[3], [1, 2], [5, 2, 1]]):
        kept = list(range(count - count % size if drop else count))
        rows = source(count).batch(size, drop).unbatch()
        assert values(rows) == kept
        again = source(count).batch(size).rebatch(sizes, drop)
        assert values(again) == cut(range(count), sizes, drop)
        if source is not SOURCES[-1]:
            assert (len(rows), len(again)) == (len(kept), len(values(again)))


def test_rows_of_known_batches_are_indexed():
    table = np.arange(24, dtype=np.uint8).reshape(6, 4)
    for rows in [
        Dataset.from_tensors(table).unbatch(),
        Dataset.from_tensor_slices(table.reshape(2, 3, 4)).unbatch(),
        Dataset.from_tensor_slices(table).batch(4).prefetch().unbatch(),
        Dataset.from_sequence(list(table)).padded_batch(4).unbatch(),
    ]:
        assert rows.element_spec.dtype == np.uint8
        assert rows[-1].tolist() == table[-1].tolist()
        expected = Dataset.from_tensor_slices(table).shuffle(seed=0).repeat(3)
        assert values(rows.shuffle(seed=0).repeat(3)) == values(expected)
        for row in rows:
            row[:] = 0
    assert table.ravel().tolist() == list(range(24))


def test_rows_of_a_function_are_a_stream_that_calls_it_once_a_batch():
    calls = []
    ds = Dataset.range(12).batch(4).map(lambda b: calls.append(1) or b, output_signature=TensorSpec([4], int)).unbatch()
    assert (len(ds), values(ds), len(calls)) == (12, list(range(12)), 3)
    with pytest.raises(TypeError, match="unbatch makes this dataset a stream"):
        ds[0]


def test_structures_empty_batches_and_ragged_rows():
    batches = [{"a": np.zeros((n, 2)), "b": Ragged(np.arange(2 * n), np.arange(n + 1) * 2)} for n in (0, 2, 0, 1)]
    rows = stream(batches).unbatch()
    assert [row["b"] for row in values(rows)] == [[0, 1], [2, 3], [0, 1]]
    assert isinstance(next(iter(rows.batch(2)))["b"], Ragged)


def test_python_numbers_come_back_as_they_were_batched():
    assert [row.dtype for row in Dataset.from_sequence([1, 0.5]).batch(2).unbatch()] == [np.float32] * 2


def test_records(tmp_path):
    path = write_records(tmp_path / "a", [{"x": n} for n in range(7)])
    assert values(TFRecordDataset(path).batch(3).rebatch(4).parse()) == [{"x": [0, 1, 2, 3]}, {"x": [4, 5, 6]}]


def test_what_cannot_be_unbatched():
    with pytest.raises(ValueError, match="scalar"):
        Dataset.range(3).unbatch()
    uneven = stream([([1], [1]), ([1, 2], [1]), ([3], [3])]).unbatch()
    with pytest.raises(ValueError, match=r"element\[0\] has 2, element\[1\] has 1"):
        list(uneven)
    assert values(uneven.ignore_errors()) == [(1, 1), (3, 3)]
    for sizes in (0, [], [2, 0]):
        with pytest.raises(ValueError, match="batch_size"):
            Dataset.range(3).batch(2).rebatch(sizes)


@pytest.mark.parametrize("source", SOURCES)
def test_resumes(source):
    check_resume(lambda: source(11).shuffle(4).batch(4).unbatch())
    check_resume(lambda: source(17).shuffle(4).batch(4).rebatch([1, 3, 2]).prefetch())


def test_parse_has_the_axis_of_records_that_no_batch_stacked():
    records = np.array([serialize_example({"x": [n, n]}) for n in range(6)], object)
    features, rows = {"x": FixedLenFeature((2,), np.int64)}, [{"x": [n, n]} for n in range(6)]
    stacked = Dataset.from_tensor_slices(records.reshape(2, 3)).parse(features)
    assert stacked.element_spec == {"x": TensorSpec((3, 2), np.int64)}
    assert values(stacked.unbatch()) == rows
    made = Dataset.from_generator(lambda: np.split(records, [4]), output_signature=TensorSpec((None,), bytes))
    assert made.parse(features).element_spec == {"x": TensorSpec((None, 2), np.int64)}
    firsts = Dataset.from_tensor_slices(records).batch(3).map(lambda batch: batch[0])
    assert firsts.parse(features).element_spec == {"x": TensorSpec((2,), np.int64)}
