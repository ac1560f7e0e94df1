import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from support import stream, values

from plait import Dataset

SURE = 1e-4  # the seeds are fixed, so a pass is not luck that can run out


def epochs(length, count, seed=0, **options):
    """One row for each epoch's order."""
    return next(iter(Dataset.range(length).shuffle(seed=seed, **options).repeat().batch(length * count))).reshape(
        count, -1
    )


def uniform(cells, size):
    return stats.chisquare(np.bincount(np.ravel(cells), minlength=size)).pvalue > SURE


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_all_orders_are_equally_likely(length):
    by_epoch = Counter(map(tuple, epochs(length, 24000).tolist()))
    by_seed = Counter(tuple(epochs(length, 1, seed)[0]) for seed in range(1200))
    for counts in (by_epoch, by_seed):
        assert set(counts) == set(itertools.permutations(range(length)))
        assert stats.chisquare(list(counts.values())).pvalue > SURE


@pytest.mark.parametrize("length", [32, 33, 47, 64, 65, 130])
def test_pairs_of_positions_land_uniformly(length):
    orders = epochs(length, 8 * length * length if length < 100 else 30000)
    for gap in (1, 8, 16):
        first, second = orders[:, 0], orders[:, gap]
        assert uniform(first * (length - 1) + (second - first - 1) % length, length * (length - 1))


@pytest.mark.parametrize("length", [33, 64, 256])
def test_odd_and_even_orders_are_equally_likely(length):
    orders = epochs(length, 600)
    inversions = np.triu(orders[:, :, None] > orders[:, None, :]).sum((1, 2))
    assert uniform(inversions % 2, 2)


@pytest.mark.parametrize("length", [10**6, 10**12, 2**63 - 1])
@pytest.mark.parametrize("seed", [0, 1])
def test_neighbours_are_unrelated(length, seed):
    order = next(iter(Dataset.range(length).shuffle(seed=seed).batch(200_000)))
    assert len(np.unique(order)) == len(order)
    share = order / length
    for lag in (1, 2, 3, 1024):
        assert abs(np.corrcoef(share[:-lag], share[lag:])[0, 1]) < 4.5 / math.sqrt(len(order))
    for cell in (np.minimum(share * 32, 31).astype(int), order % 32):
        assert uniform(cell[0::2] * 32 + cell[1::2], 1024)


@pytest.mark.parametrize("bit", [0, 20, 32, 61])
def test_flipping_one_bit_of_a_position_flips_half_of_the_result(bit):
    shuffled = Dataset.range(2**62).shuffle(seed=0).at_epoch(0)
    positions = np.arange(4000) << (1 if bit == 0 else 0)
    changed = shuffled.select(positions).batch(4000)[0] ^ shuffled.select(positions ^ (1 << bit)).batch(4000)[0]
    assert np.abs((changed[:, None] >> np.arange(62) & 1).mean(0) - 0.5).max() < 0.04


def test_every_length_and_buffer_gives_a_permutation():
    rng = np.random.default_rng(0)
    for length in [*range(1, 70), *rng.integers(70, 5000, 30).tolist()]:
        for buffer_size in (None, *rng.integers(1, length + 2, 3).tolist()):
            assert (np.sort(epochs(length, 2, buffer_size=buffer_size)) == np.arange(length)).all()


def test_a_buffer_reads_runs_from_all_over_the_dataset():
    first, second = epochs(10_000, 2, buffer_size=100)
    window = np.sort(first[:100])
    assert (np.diff(window) > 1).sum() <= 10
    assert np.ptp(window) > 3000
    assert (np.abs(np.diff(first[:100])) == 1).sum() < 15
    assert window[0] % 10 != second[:100].min() % 10 or window[-1] % 10 != second[:100].max() % 10


def test_a_buffer_of_one_keeps_the_order():
    assert values(Dataset.range(9).shuffle(1)) == values(stream(range(9)).shuffle(1)) == list(range(9))


def test_an_endless_dataset_is_shuffled_in_windows():
    order = values(Dataset.counter().shuffle(10, seed=0).take(30))
    assert order != list(range(30))
    assert [sorted(order[at : at + 10]) for at in (0, 10, 20)] == np.arange(30).reshape(3, 10).tolist()
    with pytest.raises(ValueError, match="endless"):
        Dataset.range(3).repeat().shuffle()


def test_a_stream_is_shuffled_through_a_buffer_whatever_the_reads():
    shuffled = stream(range(500)).shuffle(20, seed=0).at_epoch(0)
    order = values(shuffled)
    assert sorted(order) == list(range(500)) != order
    assert all(value < at + 20 for at, value in enumerate(order))
    assert [x for batch in values(shuffled.batch(37)) for x in batch] == order
    with pytest.raises(ValueError, match=r"from_generator.*cache\(\)"):
        stream([1]).shuffle()


def test_equal_seeds_shuffle_equal_lengths_alike():
    assert values(Dataset.range(50).shuffle(seed=4)) == values(
        Dataset.from_sequence(range(50)).map(int).shuffle(seed=4)
    )
    assert values(Dataset.range(50).shuffle()) != values(Dataset.range(50).shuffle())


def test_reshuffling_can_be_turned_off():
    fixed = Dataset.range(50).shuffle(reshuffle_each_iteration=False)
    assert values(fixed) == values(fixed) != list(range(50))
    assert fixed.skip(3)[0] == fixed[3]


def test_skip_after_a_reshuffle_warns():
    with pytest.warns(UserWarning, match="split") as caught:
        Dataset.range(9).shuffle().skip(3)
    assert caught.pop(UserWarning).filename == __file__


@pytest.mark.filterwarnings("error")
def test_skip_after_a_buffer_of_one_does_not_warn():
    assert list(Dataset.range(4).shuffle(1).skip(1)) == [1, 2, 3]
