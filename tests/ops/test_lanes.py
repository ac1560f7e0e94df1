"""`batch(lanes=...)`, against the formula of docs/reference/formulas.md."""

import collections
import json
import random
from pathlib import Path

import numpy as np
import pytest
from draws import FORMULAS
from support import stream, values, write_records

import plait
from plait import Dataset, StateError, TFRecordDataset
from plait._core.bases import Source
from plait._core.chunk import Array
from plait.testing import check_resume

lane_batches = FORMULAS["lane_batches"]


@pytest.mark.parametrize("seed", range(6))
def test_it_follows_the_documented_formula(seed):
    rng = random.Random(seed)
    for _ in range(25):
        lanes, length, window = rng.randint(1, 6), rng.randint(1, 70), rng.choice([1, 2, 9, 16, 100])
        size, count, drop, epoch = lanes * rng.randint(1, 4), rng.randint(1, 4), rng.random() < 0.3, rng.randrange(3)
        passes = [
            [FORMULAS["shuffle"](seed, number, length, window, at) for at in range(length)]
            for number in range(epoch * count, epoch * count + count)
        ]
        wanted = [batch for batch in lane_batches(passes, size, lanes) if len(batch) == size or not drop]
        shuffled = Dataset.range(length).shuffle(window, seed).prefetch().map(int)
        ds = (shuffled.repeat(count) if count > 1 else shuffled).batch(size, drop, lanes=lanes).at_epoch(epoch)
        assert values(ds) == wanted == [ds[at].tolist() for at in range(len(ds))]
        assert drop or sorted(values(ds.unbatch())) == sorted([*range(length)] * count)


def test_a_lane_carries_on_into_its_stretch_of_the_next_pass():
    batches = Dataset.range(11).shuffle(1).repeat().batch(6, lanes=3).at_epoch(0)
    lanes = np.array(values(batches.take(6))).reshape(6, 3, 2).transpose(1, 0, 2).reshape(3, -1)
    assert lanes[:, :11].tolist() == [
        [0, 1, 2, 9, 0, 1, 2, 10, 0, 1, 2],
        [3, 4, 5, 10, 3, 4, 5, 3, 4, 5, 9],
        [6, 7, 8, 6, 7, 8, 9, 6, 7, 8, 10],
    ]
    assert batches[11 * 10**16].tolist() == batches[0].tolist()
    with pytest.raises(IndexError, match="past the limit"):
        batches[2**63 // 6 - 1]


def golden_pipeline():
    return Dataset.range(23).shuffle(9, seed=1).repeat(2).batch(8, lanes=4)


def test_the_order_and_a_state_match_the_golden_file():
    golden = json.loads((Path(__file__).parents[1] / "golden/lanes.json").read_text())
    assert values(golden_pipeline()) == golden["batches"]
    resumed = iter(golden_pipeline())
    resumed.load_state_dict(golden["state after two"])
    assert values(resumed) == golden["batches"][2:]


@pytest.mark.filterwarnings("ignore:A batch of")
def test_ranks_have_slices_of_the_same_batches_with_the_same_draws():
    rng = random.Random(0)
    for _ in range(30):
        lanes, replicas = rng.choice([2, 4, 6]), rng.randint(1, 7)
        rows = Dataset.range(rng.randint(1, 90)).shuffle(9, 0).random_map(lambda x, rng: x + rng.random(), seed=1)
        ds = rows.repeat(2).batch(lanes * rng.randint(1, 3), lanes=lanes).at_epoch(1)
        cut = [values(ds.distribute(replicas, rank, allow_empty=True)) for rank in range(replicas)]
        masked = [list(ds.distribute(replicas, rank, mask="valid")) for rank in range(replicas)]
        for step, whole in enumerate(ds):
            assert [own[step] for own in cut] == values(np.array_split(whole, replicas))
            assert [x for own in masked for x in own[step][0][own[step][1]]] == whole.tolist()


def test_padded_batch_has_the_same_rows():
    rows = Dataset.range(1, 30).shuffle(4, seed=0)
    padded = rows.map(lambda n: np.ones(n)).padded_batch(6, lanes=3).at_epoch(0)
    assert [batch.sum(1).tolist() for batch in padded] == values(rows.batch(6, lanes=3).at_epoch(0))


def test_a_state_moves_between_ranks_but_not_between_lanes():
    def make(lanes):
        return Dataset.range(50).shuffle(9, seed=0).batch(8, lanes=lanes)

    check_resume(lambda: make(4).prefetch())
    running, resumed = iter(make(4).distribute(4, 3)), iter(make(4).distribute(2, 0))
    next(running)
    resumed.load_state_dict(state := running.state_dict())
    assert values(resumed) == values(make(4).distribute(2, 0))[1:]
    for other, shown in (2, "2"), (None, "omitted"):
        with pytest.raises(StateError, match=f"lanes is 4 there and {shown} here"):
            iter(make(other)).load_state_dict(state)
    assert iter(make(1)).state_dict() == iter(make(None)).state_dict()


@pytest.mark.filterwarnings("ignore:cache keeps epoch 0", "ignore:The cache in")
def test_a_file_cache_tells_lanes_apart(tmp_path):
    for lanes in None, 2, 4:
        ds = Dataset.range(50).shuffle(9, seed=0).batch(8, lanes=lanes)
        assert values(ds.cache(tmp_path)) == values(ds.at_epoch(0))


def test_explain_and_profile(tmp_path):
    ds = TFRecordDataset(write_records(tmp_path / "0", [b"x"] * 99)).shuffle(9, seed=0).batch(16, lanes=8)
    assert "batch(16, lanes=8)" in ds.explain() and "This rank" not in ds.explain()
    assert "This rank reads lanes 4 to 7 of the 8" in ds.distribute(2, 1).explain()
    assert "This rank reads lane 1 of the 8" in ds.distribute(16, 3).explain()
    assert "shuffle" in str(plait.profile(ds, 3))


def test_refusals():
    numbers = Dataset.range(40)
    shuffled = numbers.shuffle(9, seed=0)
    for ds, culprit in [
        (numbers, "range"),
        (numbers.shuffle(), "shuffle"),
        (shuffled.take(20), "take"),
        (shuffled.filter(bool).map(int), "filter"),
        (shuffled.batch(2), "batch"),
        (shuffled.map(float).mixup(), "mixup"),
        (numbers.select(shuffled), "select"),
        (Dataset.zip(shuffled, numbers), "zip"),
    ]:
        for batch in ds.batch, ds.padded_batch:
            with pytest.raises(ValueError, match=f"a shuffle with a buffer_size.* here it follows {culprit}\\."):
                batch(4, lanes=2)
    with pytest.raises(ValueError, match="from_generator makes this dataset a stream"):
        stream(range(9)).shuffle(4).batch(4, lanes=1)
    with pytest.raises(ValueError, match="must be finite"):
        numbers.repeat().shuffle(4).batch(4, lanes=2)
    with pytest.raises(ValueError, match="lanes=3 does not divide 4"):
        shuffled.batch(4, lanes=3)
    with pytest.raises(ValueError, match="lanes must be at least 1"):
        shuffled.batch(4, lanes=0)
    with pytest.raises(TypeError, match="lanes"):
        shuffled.batch(4, lanes=2.0)
    assert values(Dataset.range(0).shuffle(4).repeat().batch(4, lanes=2)) == []


class Watched(Source):
    """Numbers, which notes what it is told to expect, and what it is asked for without notice."""

    name = "watched"

    count: int
    told: collections.Counter
    untold: list

    def _length(self):
        return self.count

    def _spec(self):
        return plait.TensorSpec((), np.int64)

    def expect(self, run, epochs, positions, share):
        self.told.update(zip(epochs.tolist(), positions.tolist(), strict=True))

    def gather(self, run, epochs, positions):
        self.untold.extend(set(zip(epochs.tolist(), positions.tolist(), strict=True)) - self.told.keys())
        return Array(positions.copy())


def window_of(length, number, epoch=0):
    return [(epoch, FORMULAS["shuffle"](0, epoch, length, 100, at)) for at in range(number * 100, number * 100 + 100)]


@pytest.mark.parametrize(("replicas", "rank"), [(4, 0), (4, 2), (2, 0), (1, 0)])
def test_a_rank_announces_its_own_windows_once_and_all_that_it_reads(replicas, rank):
    source = Watched(2202, collections.Counter(), [])
    ds = Dataset(source).shuffle(100, seed=0).repeat(2).batch(8, lanes=4).distribute(replicas, rank).at_epoch(0)
    assert len(values(ds)) == len(ds) and source.untold == []
    lanes = range(rank * 4 // replicas, (rank + 1) * 4 // replicas)
    windows = [number for lane in lanes for number in range(550 * lane // 100, -(-550 * (lane + 1) // 100))]
    wanted = collections.Counter(place for epoch in (0, 1) for at in windows for place in window_of(2202, at, epoch))
    assert source.told.keys() >= wanted.keys()
    # Each lane is also dealt one of the four that the passes leave over, and the last batch is short.
    assert (source.told - wanted).total() <= len(lanes) + 1


def test_notice_runs_one_window_ahead_in_each_lane():
    source = Watched(4000, collections.Counter(), [])
    Dataset(source).shuffle(100, seed=0).batch(8, lanes=4).at_epoch(0)[175]
    assert sorted(source.told) == sorted(
        place for at in (3, 4, 13, 14, 23, 24, 33, 34) for place in window_of(4000, at)
    )


@pytest.mark.filterwarnings("ignore:ignore_errors has replaced")
def test_stand_ins_and_partners_bring_no_more_windows():
    source = Watched(4000, collections.Counter(), [])
    rows = Dataset(source).shuffle(100, seed=0).map(lambda x: 1 / (int(x) % 400)).ignore_errors(replace=True)
    assert len(values(rows.mixup(partner="adjacent", seed=0).batch(12, lanes=4).distribute(4, 1))) == 334
    assert source.untold == [] and 1000 <= source.told.total() < 1050


def test_scattered_batches_announce_nothing():
    source = Watched(400_000, collections.Counter(), [])
    ds = Dataset(source).shuffle(100, seed=0).batch(8, lanes=4).shuffle(seed=0).batch(300).at_epoch(0)
    assert len(np.unique(ds[0])) == 2400 and not source.told
