"""A rank computes only its slice of an indexed input, whatever stream lies beside it."""

import json
import random

import numpy as np
import pytest
from support import stream, values

import plait
from plait import Dataset
from plait.testing import check_resume

pytestmark = pytest.mark.filterwarnings("ignore:.*every rank", "ignore:.*restarts each epoch", "ignore:skip after")


def others(count=1000):
    return stream(range(-1, -count - 1, -1))


# Each is from an indexed dataset of numbers above 0, and a batch size.
PIPELINES = [
    lambda ds, n: Dataset.mix([ds, others()], [3, 1]).batch(n).take(5),
    lambda ds, n: Dataset.mix([ds.prefetch(), others().prefetch()]).skip(7).take(41).batch(n).prefetch(),
    lambda ds, n: Dataset.mix([ds, others(9)], lead=0).map(int).padded_batch(n).skip(2),
    lambda ds, n: Dataset.mix([Dataset.mix([others(), ds]), others(3)]).take(60).batch(n, True),
    lambda ds, n: Dataset.zip(ds, others(70)).shard(2, 1).batch(n),
    lambda ds, n: Dataset.zip(others(30), ds.repeat(), lead=0).enumerate().batch(n),
    lambda ds, n: Dataset.sample_from_datasets([ds, others(20)], seed=0).batch(n),
    lambda ds, n: Dataset.choose_from_datasets([ds, others()], Dataset.range(2).repeat(20)).batch(n),
    lambda ds, n: others(5).concatenate(ds.take(20)).repeat(2).batch(n),
    lambda ds, n: ds.skip(3).take(50).batch(n).skip(1).take(4),
    lambda ds, n: Dataset.mix([ds.batch(n), others().batch(n)]).take(6),
    lambda ds, n: Dataset.zip(ds.batch(n), others(40).batch(n).repeat()).take(3),
    lambda ds, n: Dataset.sample_from_datasets([ds.batch(n), others(20).batch(n)], seed=0),
    lambda ds, n: ds.take(9).batch(n).concatenate(others(9).batch(n)),
]


def counted(made):
    def note(x, rng):
        made.append(value := int(x) * 1000 + int(rng.integers(1000)))
        return value

    return (
        Dataset.range(1, 98).shuffle(seed=0).random_map(note, seed=1, output_signature=plait.TensorSpec((), np.int64))
    )


def split(batch, replicas, rank):
    if isinstance(batch, tuple):
        return tuple(split(part, replicas, rank) for part in batch)
    return np.array_split(batch, replicas)[rank].tolist()


def flat(tree):
    return [x for part in tree for x in flat(part)] if isinstance(tree, list | tuple) else [tree]


@pytest.mark.parametrize("make", PIPELINES)
def test_a_rank_computes_exactly_the_rows_that_it_keeps(make):
    rng, made = random.Random(0), []
    for _ in range(4):
        replicas = rng.randint(2, 4)
        ds = make(counted(made), rng.randint(4, 9)).at_epoch(rng.randrange(3))
        whole = values(ds)
        for rank in range(replicas):
            made.clear()
            own = values(ds.distribute(replicas, rank))
            assert sorted(made) == sorted(x for x in flat(own) if x >= 1000)
            wanted = [split(batch, replicas, rank) for batch in whole]
            assert values(ds.distribute(replicas, rank, allow_empty=True)) == wanted


@pytest.mark.parametrize("make", PIPELINES)
def test_a_state_moves_between_ranks_and_the_whole(make):
    ds = make(counted([]), 6)
    kinds = [ds, ds.distribute(2, 1), ds.distribute(3, 0, mask="valid")]
    for first, second in zip(kinds, kinds[1:] + kinds[:1], strict=True):
        running, resumed = iter(first.at_epoch(1)), iter(second.at_epoch(0))
        next(running), next(running)
        resumed.load_state_dict(json.loads(json.dumps(running.state_dict())))
        assert values(resumed) == values(second.at_epoch(1))[2:]
    check_resume(lambda: kinds[1].at_epoch(0), 3)


def test_a_map_after_the_mix_runs_only_on_the_slice():
    seen = []
    mixed = Dataset.mix([Dataset.range(50), others()]).map(lambda x: seen.append(int(x)) or x)
    with pytest.warns(UserWarning, match="only its slice of the indexed inputs of batch, but every rank reads all"):
        ds = mixed.batch(8).take(3).distribute(4, 1)
    assert flat(values(ds)) == seen == [1, -2, 5, -6, 9, -10]
    assert "map" in str(plait.profile(ds, 2))


def test_skipped_batches_cost_a_rank_no_more_than_its_slice():
    seen = []
    batches = Dataset.range(50).map(lambda x: seen.append(int(x)) or x).batch(4)
    assert values(Dataset.mix([batches, others().batch(4)]).skip(2).take(2).distribute(2, 1)) == [[6, 7], [-7, -8]]
    assert seen == [2, 3, 6, 7]


def test_an_error_comes_in_its_turn_on_the_rank_that_has_it():
    batches = Dataset.zip(Dataset.range(12).map(lambda x: 12 // (int(x) - 6)), others()).batch(4)
    assert len(values(batches.distribute(2, 0))) == 3
    failing = iter(batches.distribute(2, 1))
    next(failing)
    with pytest.raises(ZeroDivisionError):
        next(failing)
    assert next(failing)[1].tolist() == [-11, -12]


def test_a_stage_that_needs_the_elements_gets_them_all():
    made = []
    mixed = Dataset.mix([counted(made), others()]).take(40)
    for ds in mixed.filter(lambda x: x % 3), mixed.shuffle(5, seed=0), mixed.prefetch():
        with pytest.warns(UserWarning, match="every rank computes each whole global batch"):
            own = ds.batch(8, True).distribute(2, 1).at_epoch(0)
        assert values(own) == [batch[4:] for batch in values(ds.batch(8, True).at_epoch(0))]


def test_a_plain_stream_is_still_padded_to_the_longest_of_the_global_batch():
    rows = stream([1, 2, 3, 4]).map(np.ones)
    assert next(iter(rows.padded_batch(4).distribute(2, 0))).shape == (2, 4)
