import functools
import json
from pathlib import Path

import pytest
from support import plain, stream, values, write_records

import plait
from plait import Dataset, TFRecordDataset


def test_it_is_indexed_across_its_inputs():
    joined = Dataset.range(3).concatenate(Dataset.range(0)).concatenate(Dataset.range(10, 14))
    assert (len(joined), joined[3], joined[-1]) == (7, 10, 13)
    assert values(joined.select([6, 0, 3, 2]).batch(4)) == [[13, 0, 10, 2]]


def test_endless_inputs_and_streams():
    three, endless = Dataset.range(3), Dataset.counter(10)
    assert (three.concatenate(endless)[10**9], endless.concatenate(three)[10**9]) == (10**9 + 7, 10**9 + 10)
    assert stream([1]).concatenate(endless).cardinality() == plait.INFINITE_CARDINALITY
    assert values(three.concatenate(stream([7, 8])).concatenate(three).batch(4)) == [[0, 1, 2, 7], [8, 0, 1, 2]]


def test_thousands_can_be_joined_in_a_loop():
    joined = functools.reduce(Dataset.concatenate, (Dataset.range(n, n + 1) for n in range(1500)))
    assert values(joined.batch(1500)) == [list(range(1500))]


def test_files_are_read_in_order_with_no_index(tmp_path, cache_dir):
    first, second = (TFRecordDataset(write_records(tmp_path / name, [name.encode()] * 2)) for name in "ab")
    assert values(first.concatenate(second)) == [b"a", b"a", b"b", b"b"]
    assert not [path for path in cache_dir.rglob("*") if path.is_file()]
    plait.testing.check_resume(lambda: first.concatenate(second))


def test_shapes_may_differ_but_not_structures_or_dtypes():
    rows = Dataset.from_tensor_slices([[1, 2]]).concatenate(Dataset.from_tensor_slices([[3]]))
    assert rows.element_spec.shape == (None,)
    assert values(rows.padded_batch(2)) == [[[1, 2], [3, 0]]]
    for other in (Dataset.from_tensors(1.0), Dataset.from_tensors((1, 2))):
        with pytest.raises(TypeError, match="one structure and dtype"):
            Dataset.range(3).concatenate(other)


def test_a_prefetch_between_two_changes_no_draw_or_state():
    def make(depth):
        joined = stream([1, 2]).concatenate(Dataset.range(2)).prefetch(depth).concatenate(Dataset.range(3))
        return joined.random_map(lambda x, rng: x + rng.random(), seed=0).at_epoch(0)

    first, second = iter(make(0)), iter(make(2))
    next(first)
    second.load_state_dict(first.state_dict())
    assert values(second) == values(first)


@pytest.mark.parametrize("source", [lambda n: Dataset.range(n, n + 1), lambda n: stream([n])])
@pytest.mark.parametrize("count", [3, 245, 600])
def test_they_can_be_joined_from_the_right_too(source, count):
    def make():
        joined = functools.reduce(lambda rest, n: source(n).concatenate(rest), range(1, count), source(0))
        return joined.random_map(lambda x, rng: x).batch(2)

    first, second = iter(make()), iter(make())
    head = plain(next(first))
    second.load_state_dict(first.state_dict())
    assert [n for batch in (head, *values(second)) for n in batch] == list(range(count))[::-1]


@pytest.mark.parametrize("taken", range(7))
def test_one_inside_another_keeps_its_released_draws_and_states(taken):
    released = json.loads((Path(__file__).parent.parent / "golden/nested-concatenate-v1.json").read_text())
    inner = stream([2, 3]).concatenate(Dataset.range(4, 5).concatenate(Dataset.range(5, 7)))
    ds = stream([1]).concatenate(inner).concatenate(stream([7])).random_map(lambda x, rng: rng.bytes(4).hex(), seed=0)
    elements = iter(ds)
    elements.load_state_dict(released["states"][taken])
    assert list(elements) == released["elements"][taken:]


@pytest.mark.parametrize("use", [list, lambda ds: next(iter(ds)), lambda ds: ds.element_spec, lambda ds: ds.shuffle()])
def test_a_pipeline_that_is_too_deep_says_so(use):
    with pytest.raises(ValueError, match=r"401 stages deep.*about 250"):
        use(functools.reduce(lambda ds, _: ds.map(abs), range(400), Dataset.range(2)))
