import numpy as np
import pytest
from scipy import stats
from support import stream, values, write_records

from plait import Dataset, StateError, TFRecordDataset

TEN = Dataset.range(10)


def test_select_takes_positions_as_numpy_does():
    indices = np.array([9, -1, 0, 3, -10])
    selected = TEN.select(indices)
    indices[:] = 0
    assert values(selected) == [9, 9, 0, 3, 0]
    assert values(TEN.select([])) == []
    assert values(TEN.repeat().select([10**15 + 3])) == [3]


def test_a_bad_index_is_found_as_soon_as_the_length_is_known(tmp_path):
    with pytest.raises(ValueError, match="index 10 is out of range for 10 elements"):
        TEN.select([0, 10])
    selected = TFRecordDataset(write_records(tmp_path / "a", [b"x"])).select([-2])
    with pytest.raises(ValueError, match="index -2 is out of range for 1 elements"):
        list(selected)


def test_samples_follow_the_weights_and_are_new_each_epoch():
    weights = np.array([1, 0, 2, 0.5, 6.5, 0])
    sampled = Dataset.range(6).sample(weights, 20_000, seed=0).batch(20_000)
    first, second = next(iter(sampled)), next(iter(sampled))
    counts = np.bincount(first, minlength=6)
    assert not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], weights[weights > 0] * 2000).pvalue > 0.001
    assert (first != second).any()
    assert set(values(Dataset.range(2).sample([1e308, 1e308], 50, seed=0))) == {0, 1}


def test_seeded_orders_are_frozen():
    assert values(TEN.sample(range(10), seed=1).at_epoch(2)) == [9, 6, 5, 5, 5, 9, 9, 7, 8, 6]
    assert [values(part) for part in TEN.split([0.5, 0.3, 0.2])] == [[6, 4, 7, 5, 2], [9, 1, 0], [8, 3]]


def test_weights_over_a_reshuffled_input_warn():
    with pytest.warns(UserWarning, match="weights go with positions"):
        TEN.shuffle().sample([1] * 10)


@pytest.mark.parametrize("size", [0, 1, 7, 100])
@pytest.mark.parametrize("fractions", [[1], [0.7, 0.2, 0.1], [1 / 3] * 3, [0.5, 0, 0.5]])
def test_parts_are_disjoint_whole_and_the_same_in_every_epoch(size, fractions):
    parts = Dataset.range(size).split(fractions, seed=3)
    assert sorted(value for part in parts for value in values(part)) == list(range(size))
    assert all(abs(len(part) - size * fraction) <= 1 for part, fraction in zip(parts, fractions, strict=True))
    assert all(values(part) == values(part.at_epoch(5)) for part in parts)


def test_split_options_have_their_effect():
    assert [values(part) for part in TEN.split([0.8, 0.2], shuffle=False)] == [list(range(8)), [8, 9]]
    assert values(TEN.split([0.5, 0.5], seed=1)[0]) != values(TEN.split([0.5, 0.5], seed=2)[0])


def test_split_takes_an_order_that_is_fixed():
    held, once = TEN.shuffle(seed=0).at_epoch(1), TEN.shuffle(seed=0, reshuffle_each_iteration=False)
    for dataset in (held, once, TEN.random_map(lambda x, rng: x)):
        assert sorted(value for part in dataset.split([0.5, 0.5]) for value in values(part)) == list(range(10))


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: TEN.select([True, False]), TypeError, "flatnonzero"),
        (lambda: TEN.select([0.5]), TypeError, "integers"),
        (lambda: TEN.select(np.uint64([2**64 - 1])), ValueError, "at most"),
        (lambda: stream([1]).select([0]), ValueError, "from_generator makes this dataset a stream"),
        (lambda: TEN.sample([1] * 9), ValueError, "each of the 10 elements, but has 9"),
        (lambda: TEN.sample([0] * 10), ValueError, "above zero"),
        (lambda: TEN.sample([np.nan] * 10), ValueError, "finite"),
        (lambda: TEN.repeat().sample([1] * 10), ValueError, "finite dataset"),
        (lambda: TEN.split([0.8, 0.1]), ValueError, "sum to 1, not 0.9"),
        (lambda: TEN.split(0.8), TypeError, "must be a list"),
        (lambda: TEN.split([1], seed=None), TypeError, "seed must be an integer"),
        (lambda: TEN.repeat().split([1]), ValueError, "finite dataset"),
        (lambda: TEN.filter(bool).split([1]), ValueError, "filter makes this dataset a stream"),
        (lambda: TEN.shuffle(seed=0).split([1]), ValueError, "same order in every epoch"),
        (lambda: TEN.map(np.float32).mixup(seed=0).split([1]), ValueError, "mixup before it"),
        (lambda: TEN.shuffle(reshuffle_each_iteration=False).split([1]), ValueError, "no explicit seed"),
    ],
)
def test_misuse_is_refused_when_it_is_built(build, error, words):
    with pytest.raises(error, match=words):
        build()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (TEN.select([1, 2]), TEN.select([2, 1])),
        (TEN.sample([1] * 10, seed=0), TEN.sample(range(10), seed=0)),
        TEN.split([0.5, 0.5]),
    ],
)
def test_a_state_does_not_fit_another_choice(first, second):
    with pytest.raises(StateError, match="another pipeline"):
        iter(second).load_state_dict(iter(first).state_dict())
