import threading

import pytest
from support import stream, values

from plait import INFINITE_CARDINALITY, Dataset


@pytest.fixture
def shuffled():
    return Dataset.range(40).shuffle(seed=0)


def test_each_iter_runs_the_next_epoch_even_when_rebuilt(shuffled):
    orders = [values(shuffled.batch(40))[0] for _ in range(3)]
    assert orders == [values(shuffled.at_epoch(epoch)) for epoch in range(3)]
    assert len(set(map(tuple, orders))) == 3


def test_iter_takes_the_highest_count_and_moves_all(shuffled):
    other = Dataset.range(40).shuffle()
    iter(shuffled), iter(shuffled)
    assert iter(Dataset.zip(shuffled, other)).epoch == 2
    assert iter(other).epoch == 3


def test_looking_moves_no_count(shuffled):
    mapped = shuffled.map(lambda x: x)
    len(mapped), mapped.element_spec, mapped.cardinality(), repr(mapped), list(mapped.at_epoch(5))
    assert iter(mapped).epoch == 0


def test_a_finite_repeat_runs_consecutive_epochs(shuffled):
    assert values(shuffled.repeat(2).at_epoch(3)) == values(shuffled.at_epoch(6)) + values(shuffled.at_epoch(7))


def test_epochs_wrap(shuffled):
    assert values(shuffled.repeat(2).at_epoch(2**63)) == values(shuffled.repeat(2).at_epoch(0))


def test_a_held_dataset_repeats_itself(shuffled):
    assert values(shuffled.at_epoch(4).repeat(2)) == 2 * values(shuffled.at_epoch(4))


@pytest.mark.parametrize("empty", [Dataset.range(0), stream([])])
def test_repeat_of_nothing_ends(empty):
    assert values(empty.repeat()) == []


def test_indexing_needs_an_epoch(shuffled):
    with pytest.raises(TypeError, match=r"at_epoch.*to_torch"):
        shuffled[0]
    assert shuffled.at_epoch(1)[-1] == values(shuffled.at_epoch(1))[-1]
    with pytest.raises(IndexError):
        shuffled.at_epoch(1)[40]


def test_streams_and_endless_datasets_have_no_len():
    with pytest.raises(TypeError, match=r"from_generator.*cache\(\)"):
        len(stream([1]).batch(2))
    with pytest.raises(TypeError, match="endless"):
        len(Dataset.range(2).repeat())
    assert Dataset.range(2).repeat().cardinality() == INFINITE_CARDINALITY
    assert Dataset.range(2).repeat()[10**15 + 1] == 1


def test_chained_random_maps_with_one_seed_draw_apart():
    drawn = Dataset.range(50).random_map(lambda _, rng: rng.random(), seed=1)
    pairs = values(drawn.random_map(lambda x, rng: (x, rng.random()), seed=1))
    assert len({number for pair in pairs for number in pair}) == 100


def test_threads_that_share_a_dataset_get_an_epoch_each(shuffled):
    ds, orders = shuffled.map(int).batch(7).prefetch(), {}

    def run():
        batches = iter(ds)
        orders[batches.epoch] = values(batches)

    threads = [threading.Thread(target=run) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert orders == {epoch: values(ds.at_epoch(epoch)) for epoch in range(8)}
