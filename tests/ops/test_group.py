import random

import numpy as np
import pytest
from support import stream, values, write_records

from plait import Dataset, Ragged, TensorSpec, TFRecordDataset
from plait.testing import check_resume


def groups(rows, key, size):
    waiting, done = {}, []
    for row in rows:
        waiting.setdefault(key(row), []).append(row)
        if len(waiting[key(row)]) == size(key(row)):
            done.append(waiting.pop(key(row)))
    return done + [waiting[k] for k in sorted(waiting)]


@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, stream])
def test_groups_come_when_full_and_then_by_key(source):
    rows = random.Random(0).choices(range(-50, 50), k=300)
    ds = source(rows).group_by_window(lambda x: x // 20, lambda _, w: w.batch(9), window_size_func=lambda k: k + 5)
    assert values(ds) == groups(rows, lambda x: x // 20, lambda k: k + 5)


def test_group_by_window_checks_its_functions():
    ds = Dataset.range(4)
    with pytest.raises(ValueError, match="either window_size or window_size_func"):
        ds.group_by_window(abs, lambda _, w: w)
    with pytest.raises(TypeError, match="key_func must be an integer"):
        list(ds.group_by_window(float, lambda _, w: w, 2))
    with pytest.raises(ValueError, match="window_size_func must be at least 1"):
        list(ds.group_by_window(abs, lambda _, w: w, window_size_func=abs))
    assert values(ds.group_by_window(lambda x: 1 // int(x), lambda _, w: w, 2).ignore_errors()) == [2, 3, 1]


ROWS = [[n] * n for n in (1, 4, 2, 5, 1, 3, 7, 4)]


@pytest.mark.parametrize("drop", [False, True])
def test_buckets_pad_to_their_longest(drop):
    ds = Dataset.from_sequence(ROWS).bucket_by_sequence_length(len, [3, 5], [2, 2, 2], None, -1, drop_remainder=drop)
    expected = groups(ROWS, lambda row: (len(row) >= 3) + (len(row) >= 5), lambda _: 2)
    padded = [[row + [-1] * (max(map(len, rows)) - len(row)) for row in rows] for rows in expected]
    assert values(ds) == [rows for rows in padded if len(rows) == 2 or not drop]
    assert ds.element_spec == TensorSpec((None, None), np.int64)


def test_padding_to_the_boundary_though_the_first_rows_are_alike():
    rows = [{"x": np.ones((n, 7)), "y": n} for n in [2] * 10 + [5]]
    ds = Dataset.from_sequence(rows)

    def bucket(boundaries):
        sizes = [10] * (len(boundaries) + 1)
        return ds.bucket_by_sequence_length(lambda row: len(row["x"]), boundaries, sizes, pad_to_bucket_boundary=True)

    assert [batch["x"].shape for batch in bucket([4, 9])] == [(10, 3, 7), (1, 8, 7)]
    with pytest.raises(ValueError, match="length 5"):
        list(bucket([4]))


def test_no_padding_keeps_declared_features_ragged(tmp_path):
    path = write_records(tmp_path / "a", [{"x": row} for row in ROWS])
    ds = TFRecordDataset(path).parse().bucket_by_sequence_length(lambda r: len(r["x"]), [3], [3, 9], no_padding=True)
    assert all(isinstance(batch["x"], Ragged) for batch in ds)
    assert values(ds)[0] == {"x": [[1], [2, 2], [1]]}


def test_wrong_buckets():
    ds = Dataset.from_sequence(ROWS)
    with pytest.raises(ValueError, match="make 2 buckets"):
        ds.bucket_by_sequence_length(len, [3], [2])
    with pytest.raises(ValueError, match="ascending"):
        ds.bucket_by_sequence_length(len, [3, 2], [2, 2, 2])


def test_resumes():
    check_resume(lambda: Dataset.range(11).shuffle().group_by_window(lambda x: x % 3, lambda _, w: w.shuffle(), 3))
    check_resume(lambda: Dataset.from_sequence(ROWS).shuffle().bucket_by_sequence_length(len, [3, 5], [2, 2, 1]))
