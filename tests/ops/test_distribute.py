import json
import random
import warnings

import numpy as np
import pytest
from support import messages, plain, stream, values

from plait import Dataset, Ragged


def share_of(batch, replicas, rank, allow_empty=False):
    if isinstance(batch, tuple):
        return tuple(share_of(part, replicas, rank, allow_empty) for part in batch)
    if not isinstance(batch, list):
        return batch
    rows = np.array_split(range(len(batch)), replicas)[rank].tolist()
    return [batch[row] for row in rows or ([] if allow_empty else [rank % len(batch)])]


def numbers(count, seed=0):
    return Dataset.range(count).shuffle(seed=seed).random_map(lambda x, rng: x * 100 + rng.integers(100), seed=1)


READ_IN_PART = [
    lambda n, size: numbers(n).batch(size),
    lambda n, size: numbers(n).batch(size, drop_remainder=True).prefetch().at_epoch(2),
    lambda n, size: numbers(n).batch(size).repeat(2),
    lambda n, size: Dataset.zip(numbers(n).batch(size), numbers(9, 1).batch(size + 2).repeat(), lead=0),
    lambda n, size: Dataset.zip(numbers(n).batch(size), Dataset.range(99)).prefetch(),
]
COMPUTED_WHOLE = [
    lambda n, size: numbers(n).batch(size).random_map(lambda x, rng: x + rng.integers(9), seed=2),
    lambda n, size: stream(range(n)).shuffle(5, seed=0).batch(size).prefetch(),
    lambda n, size: Dataset.zip(numbers(n).batch(size), stream(range(99)).batch(size + 1)),
    lambda n, size: numbers(n).map(lambda x: np.arange(x % 3)).ragged_batch(size),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("make", READ_IN_PART + COMPUTED_WHOLE)
def test_each_rank_has_array_splits_share_and_resumes_from_anyones_state(make):
    rng = random.Random(0)
    for _ in range(12):
        ds = make(rng.randint(8, 30), rng.randint(1, 8))
        replicas, allow_empty, epoch = rng.randint(1, 5), rng.random() < 0.5, rng.randrange(3)
        whole = values(ds.at_epoch(epoch))
        other = iter(rng.choice([ds, ds.distribute(2, 1)]).at_epoch(epoch))
        next(other)
        for rank in range(replicas):
            local = ds.distribute(replicas, rank, allow_empty=allow_empty)
            expected = [share_of(batch, replicas, rank, allow_empty) for batch in whole]
            assert values(local.at_epoch(epoch)) == expected
            resumed = iter(local.at_epoch(99))
            resumed.load_state_dict(json.loads(json.dumps(other.state_dict())))
            assert values(resumed) == expected[1:]


@pytest.mark.parametrize("make", READ_IN_PART)
def test_reading_in_part_does_not_warn(make):
    ds = make(20, 4)
    with warnings.catch_warnings(action="error"):
        ds.distribute(2, 0)


@pytest.mark.parametrize("make", COMPUTED_WHOLE)
def test_computing_whole_batches_warns_once(make):
    with pytest.warns(UserWarning, match="every rank computes each whole global batch") as caught:
        make(20, 4).distribute(2, 0)
    assert len(messages(caught)) == 1


def test_a_rank_reads_only_its_slice():
    read = []
    source = Dataset.range(64).map(lambda x: read.append(int(x)) or x)
    pairs = Dataset.zip(source.batch(16).prefetch(), source.padded_batch(16).at_epoch(0)).prefetch()
    assert len(values(pairs.distribute(8, 3))) == 4
    assert sorted(read) == sorted([start + row for start in range(0, 64, 16) for row in (6, 7)] * 2)


def test_each_rank_pads_to_its_own_longest():
    ds = Dataset.from_sequence([[1], [2, 2], [3, 3, 3], [4]]).padded_batch(4)
    assert [plain(ds.distribute(2, rank)[0]) for rank in range(2)] == [[[1, 0], [2, 2]], [[3, 3, 3], [4, 0, 0]]]


def test_an_empty_slice_keeps_its_dtypes_and_shapes():
    rows = {"image": np.zeros((5, 2, 3), np.uint8), "words": Ragged(np.arange(5), range(6))}
    last = Dataset.from_tensor_slices(rows).batch(4).distribute(2, 1, allow_empty=True)[1]
    assert (last["image"].shape, last["image"].dtype, len(last["words"])) == ((0, 2, 3), np.uint8, 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_spec_has_the_ranks_own_size():
    for source in Dataset.range(20), stream(range(20)):
        ds = source.batch(5, drop_remainder=True)
        assert [ds.distribute(2, rank).element_spec.shape for rank in range(2)] == [(3,), (2,)]
        assert source.batch(5).distribute(2, 0).element_spec.shape == (None,)


def test_a_bare_loop_runs_only_epoch_0_of_several_replicas():
    ds = numbers(8).batch(4).distribute(2, 0).prefetch()
    assert values(ds) == values(ds.at_epoch(0))
    with pytest.raises(ValueError, match=r"epoch 1.*at_epoch"):
        iter(ds)
    alone = numbers(8).batch(4).distribute(1, 0)
    assert [iter(alone).epoch for _ in range(2)] == [0, 1]
    unchanging = Dataset.range(8).batch(4).distribute(2, 0)
    assert values(unchanging) == values(unchanging)


def test_refusals():
    with pytest.raises(ValueError, match="needs a batch before it"):
        Dataset.range(8).distribute(2, 0)
    with pytest.raises(ValueError, match="shuffle before it has no explicit seed"):
        Dataset.range(8).shuffle().batch(4).distribute(2, 0)
    with pytest.raises(ValueError, match="rank must be at most 1"):
        Dataset.range(8).batch(4).distribute(2, 2)
    with pytest.raises(ValueError, match="num_replicas must be at least 1"):
        Dataset.range(8).batch(4).distribute(0, 0)
    with pytest.warns(UserWarning, match="every step repeats rows"):
        Dataset.range(8).batch(2).distribute(3, 0)


def test_an_unshuffled_mix_gives_every_rank_every_source():
    mixed = Dataset.mix([Dataset.range(10), Dataset.range(100, 110)]).batch(4)
    for rank in range(2):
        assert {x >= 100 for x in mixed.distribute(2, rank).at_epoch(0)[0]} == {False, True}


def test_windows_of_batches_hold_only_the_ranks_slices():
    windows = Dataset.range(12).batch(4).window(2)
    assert values(windows.distribute(2, 1)) == [[[2, 3], [6, 7]], [[10, 11]]]
    with pytest.raises(ValueError, match="before window"):
        windows.distribute(2, 1, mask="valid")
