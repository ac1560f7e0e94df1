"""`distribute(mask=...)`: fixed shapes, and every row counted once."""

import collections
import random

import numpy as np
import pytest
from support import plain, stream, values

import plait
from plait import Dataset, Ragged, TensorSpec
from plait.testing import check_resume

pytestmark = pytest.mark.filterwarnings("ignore:.*every rank")
Pair = collections.namedtuple("Pair", "x y")


def table(n):
    return {"x": np.arange(n), "text": np.array([b"%d" % x for x in range(n)], object), "more": (np.ones((n, 2)),)}


def lists(n):
    return Dataset.from_tensor_slices(Ragged(np.arange(2 * n), np.minimum(np.arange(n + 1) ** 2 // n * 2, 2 * n)))


BATCHES = [
    lambda n, size: Dataset.range(n).batch(size),
    lambda n, size: Dataset.range(n + size).batch(size, drop_remainder=True),
    lambda n, size: Dataset.from_tensor_slices(table(n)).shuffle(seed=0).batch(size).prefetch(),
    lambda n, size: Dataset.range(n).map(lambda x: Pair(x, -x)).batch(size).repeat(2),
    lambda n, size: lists(n).batch(size),
    lambda n, size: lists(n).padded_batch(size, [2 * n]),
    lambda n, size: Dataset.range(n).map(lambda x: np.arange(x % 3)).ragged_batch(size),
    lambda n, size: Dataset.zip(Dataset.range(n).batch(size), Dataset.from_tensor_slices(table(n)).batch(size)),
    lambda n, size: Dataset.zip({"a": Dataset.range(n).batch(size), "b": stream(range(n)).batch(size)}),
    lambda n, size: stream(range(n)).batch(size).prefetch(),
    lambda n, size: Dataset.from_tensor_slices(table(n)).batch(size).map(lambda rows: rows),
    lambda n, size: Dataset.range(n).batch(size).concatenate(stream(range(3)).batch(2)),
    lambda n, size: Dataset.mix([Dataset.range(n), stream(range(100, 103))]).take(n).batch(size),
    lambda n, size: Dataset.range(n).batch(7).rebatch([size, 2]),
    lambda n, size: Dataset.range(n).bucket_by_sequence_length(lambda x: x % 2, [1], [size, 2]),
]


def rows_of(batch):
    if isinstance(batch, dict | tuple):
        return list(zip(*map(rows_of, batch.values() if isinstance(batch, dict) else batch), strict=True))
    return batch


def without_mask(element, like):
    if isinstance(like, dict):
        return element.pop("valid"), element
    return element[-1], element[:-1] if isinstance(like, tuple) else element[0]


@pytest.mark.parametrize("make", BATCHES)
def test_the_valid_rows_of_all_ranks_are_the_global_batches(make):
    rng = random.Random(0)
    for _ in range(10):
        size, replicas = rng.randint(2, 9), rng.randint(1, 5)
        ds = make(rng.randint(1, 25), size).at_epoch(1)
        ranks = [values(ds.distribute(replicas, rank, mask="valid")) for rank in range(replicas)]
        for whole, *parts in zip(values(ds), *ranks, strict=True):
            kept = []
            for valid, part in (without_mask(part, whole) for part in parts):
                assert len(valid) == -(-size // replicas)
                assert all(row in rows_of(whole) for row in rows_of(part))
                kept += [row for row, keep in zip(rows_of(part), valid, strict=True) if keep]
            assert kept == rows_of(whole)


@pytest.mark.parametrize("source", [Dataset.range, lambda n: stream(range(n))])
def test_the_filled_global_batch_does_not_depend_on_the_ranks(source):
    for replicas in (1, 2, 3, 6):
        ranks = [source(10).batch(6).distribute(replicas, rank, mask="valid") for rank in range(replicas)]
        rows, valid = map(np.concatenate, zip(*(list(ds)[-1] for ds in ranks), strict=True))
        assert (rows.tolist(), valid.tolist()) == ([6, 7, 8, 9, 6, 7], [True] * 4 + [False] * 2)
        assert ranks[0].element_spec == (TensorSpec([6 // replicas], np.int64), TensorSpec([6 // replicas], bool))


def test_zipped_batches_of_different_sizes_each_get_a_mask():
    steps = Dataset.zip(Dataset.range(3).batch(2), Dataset.from_tensor_slices({"x": np.arange(7)}).batch(4))
    last = steps.distribute(2, 1, mask="valid")[1]
    assert plain(last) == (([2], [False]), {"x": [6, 4], "valid": [True, False]})


def test_a_rank_reads_only_its_rows():
    read = []
    ds = Dataset.range(13).map(lambda x: read.append(int(x)) or x).batch(8).distribute(4, 2, mask="valid")
    assert values(ds) == [([4, 5], [True, True]), ([12, 8], [True, False])]
    assert read == [4, 5, 12, 8]


@pytest.mark.parametrize("source", [Dataset.range, lambda n: stream(range(n))])
def test_a_state_is_the_same_with_a_mask(source, tmp_path):
    batches = source(11).shuffle(4, seed=0).batch(4)
    masked = batches.distribute(3, 1, mask="valid").prefetch()
    check_resume(lambda: masked.at_epoch(1))
    running, resumed = iter(batches.at_epoch(1)), iter(masked.at_epoch(0))
    next(running)
    resumed.load_state_dict(running.state_dict())
    assert values(resumed) == values(masked.at_epoch(1))[1:]
    assert "mask(valid)" in masked.explain()
    plait.profile(masked, 2)
    assert values(masked.cache(tmp_path)) == values(masked.at_epoch(0))


def test_refusals():
    batches = Dataset.from_tensor_slices({"x": np.arange(6)}).batch(4)
    with pytest.raises(TypeError, match="name of the leaf"):
        batches.distribute(2, 0, mask=True)
    with pytest.raises(ValueError, match="omit allow_empty"):
        batches.distribute(2, 0, allow_empty=True, mask="valid")
    with pytest.raises(ValueError, match="have that key already"):
        batches.distribute(2, 0, mask="x")
    with pytest.raises(ValueError, match=r"element\[0\] has 4, element\[1\] has 3"):
        list(batches.map(lambda rows: (rows["x"], np.ones(3))).distribute(2, 0, mask="valid"))
    with pytest.raises(ValueError, match="element has 8"):
        list(batches.map(lambda rows: rows["x"].repeat(2)).distribute(2, 0, mask="valid"))
    for rank in range(2):
        steps = iter(Dataset.zip(batches, Dataset.range(5).batch(4)).distribute(2, rank, mask="valid"))
        next(steps)
        with pytest.raises(ValueError, match="zipped batches of 2 and 1 rows"):
            next(steps)
