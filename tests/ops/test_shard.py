import pytest
from support import stream, values

from plait import Dataset


@pytest.mark.parametrize("count", [1, 3, 7, 5000])
@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, stream])
def test_a_shard_is_a_slice_with_a_step(source, count):
    rows = list(range(23 if count < 99 else 10_001))
    for index in {0, count // 2, count - 1}:
        assert values(source(rows).shard(count, index).batch(2).unbatch()) == rows[index::count]
        assert len(Dataset.range(len(rows)).shard(count, index)) == len(rows[index::count])


def test_shards_with_one_seed_draw_unrelated_numbers():
    first, second = (
        values(Dataset.range(8).shard(2, index).random_map(lambda x, rng: rng.random(), seed=0)) for index in (0, 1)
    )
    assert not set(first) & set(second)


def noisy(dataset):
    return dataset.random_map(lambda x, rng: x + rng.integers(2))


@pytest.mark.parametrize(
    ("make", "culprit"),
    [
        (lambda ds: ds.shuffle().batch(2), "shuffle"),
        (lambda ds: ds.shuffle().at_epoch(0), "shuffle"),
        (lambda ds: Dataset.zip(ds, ds.sample([1] * 6)), "sample"),
        (lambda ds: Dataset.sample_from_datasets([ds, ds]), "sample_from_datasets"),
        (lambda ds: Dataset.choose_from_datasets([ds, ds], Dataset.random().map(lambda n: n % 2)), "random"),
        (lambda ds: noisy(ds).filter(lambda x: x % 2), "random_map"),
        (lambda ds: Dataset.list_files(__file__), "list_files"),
    ],
)
def test_an_order_with_no_explicit_seed_is_refused(make, culprit):
    with pytest.raises(ValueError, match=f"but {culprit} before it has no explicit seed"):
        make(Dataset.range(6)).shard(2, 0)


def test_an_omitted_seed_that_cannot_change_the_order_is_allowed():
    assert len(values(noisy(Dataset.range(6).shuffle(seed=0).filter(lambda x: True)).shard(2, 0))) == 3


def test_an_unshuffled_mix_is_refused():
    mixed = Dataset.mix([Dataset.range(5).shuffle(seed=0), Dataset.range(10, 15)])
    for dataset in (mixed, mixed.map(int).batch(3), mixed.shuffle(1, seed=0)):
        with pytest.raises(ValueError, match=r"periodic.*distribute"):
            dataset.shard(2, 0)
    assert {value // 10 for value in values(mixed.shuffle(50, seed=0).shard(2, 0).take(20))} == {0, 1}


@pytest.mark.parametrize(("count", "index"), [(0, 0), (2, 2), (2, -1)])
def test_an_index_outside_the_shards_is_refused(count, index):
    with pytest.raises(ValueError, match="must be at"):
        Dataset.range(5).shard(count, index)
