import itertools
import json
import pickle
import random
import sys

import numpy as np
import pytest
from support import outcomes, stream, values, write_records

import plait
from plait import Dataset, TensorSpec, TFRecordDataset
from plait._runtime.pace import Pace
from plait.io import FixedLenFeature
from plait.testing import check_resume


def model(lists, cycle, block):
    """tf.data's order, an element at a time."""
    waiting, slots, out = [iter(rows) for rows in reversed(lists)], [None] * cycle, []
    for at in itertools.cycle(range(cycle)):
        if not waiting and not any(slots):
            return out
        if slots[at] is None and waiting:
            slots[at] = waiting.pop()
        turn = list(itertools.islice(slots[at] or (), block))
        out += turn
        if len(turn) < block:
            slots[at] = None


def resumed(make, steps):
    first, second = iter(make()), iter(make())
    before = values(itertools.islice(first, steps))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    return before, values(first), values(second)


@pytest.mark.parametrize("seed", range(40))
def test_order_whatever_the_sizes_of_reads(seed):
    rng = random.Random(seed)
    lists = [[100 * n + i for i in range(rng.choice([0, 1, 2, 7, 40]))] for n in range(rng.randrange(12))]
    cycle, block, size = rng.randint(1, 6), rng.randint(1, 4), rng.choice([1, 3, 50, 1000])
    outer = rng.choice([Dataset.range(len(lists)), stream(range(len(lists)))])
    inner = rng.choice([stream, Dataset.from_sequence])
    for ds, expected in [
        (outer.interleave(lambda n: inner(lists[n]), cycle, block), model(lists, cycle, block)),
        (outer.flat_map(lambda n: inner(lists[n])), list(itertools.chain(*lists))),
    ]:
        assert list(itertools.chain(*values(ds.batch(size)))) == expected


def test_default_cycle_is_16_and_a_huge_one_is_free():
    def pairs(cycle):
        return values(Dataset.range(20).interleave(lambda n: Dataset.from_tensors(n).repeat(2), cycle))

    assert pairs(None) == pairs(plait.AUTOTUNE) == model([[n, n] for n in range(20)], 16, 1)
    assert pairs(2**40) == [*range(20)] * 2


@pytest.mark.parametrize("outer", [lambda: Dataset.range(7).shuffle(), lambda: stream(range(7)).shuffle(3)])
@pytest.mark.parametrize("cycle", [1, 3])
def test_resumes_everywhere_with_omitted_inner_seeds(outer, cycle):
    def inner(n):
        return Dataset.range(2).flat_map(lambda k: Dataset.range(10 * n, 10 * n + (n + k) % 4).shuffle())

    for steps in range(21):
        _, rest, again = resumed(lambda: outer().interleave(inner, cycle, 2), steps)
        assert again == rest
    assert len(rest) == 1


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_record_files_resume(tmp_path, compression):
    for n in range(4):
        write_records(tmp_path / str(n), [b"%d %d" % (n, i) for i in range(3 * n)], compression)
    check_resume(lambda: Dataset.list_files(tmp_path).interleave(TFRecordDataset, 2, 2).batch(2).prefetch())


def test_resuming_remakes_only_the_open_datasets():
    made = []

    def make():
        return Dataset.range(1000).interleave(lambda n: made.append(n) or Dataset.range(10_000), 2)

    first, second = iter(make()), iter(make())
    list(itertools.islice(first, 30_000))
    state = first.state_dict()
    made.clear()
    second.load_state_dict(state)
    assert next(second) == next(first)
    assert made == [2, 3]


def test_state_of_other_inner_datasets_is_refused():
    first = iter(Dataset.range(3).flat_map(lambda n: Dataset.range(100_000)))
    list(itertools.islice(first, 50))
    second = iter(Dataset.range(3).flat_map(lambda n: Dataset.range(100_000).repeat(2)))
    second.load_state_dict(first.state_dict())
    with pytest.raises(plait.StateError, match="other operators"):
        next(second)


def test_inner_datasets_run_the_outer_epoch():
    inner = Dataset.range(20).shuffle(seed=1)
    ds = Dataset.range(1).flat_map(lambda _: Dataset.range(20).shuffle(seed=1))
    assert [values(ds) for _ in range(3)] == [values(inner.at_epoch(e)) for e in range(3)]


def test_omitted_inner_seeds_follow_the_pipeline_and_the_position():
    def make():
        return Dataset.range(2).flat_map(lambda _: Dataset.range(30).shuffle().batch(30)).at_epoch(0)

    ds = make()
    first, second = values(ds)
    assert first != second
    assert values(ds) == [first, second] != values(make())


@pytest.mark.parametrize("cut", [lambda ds: ds.shard(2, 0), lambda ds: ds.batch(2).shard(2, 1).prefetch()])
def test_shard_refuses_only_omitted_inner_seeds(cut):
    def nested(seed):
        return Dataset.range(2).flat_map(
            lambda _: Dataset.range(2).flat_map(lambda _: Dataset.range(4).shuffle(seed=seed))
        )

    assert values(cut(nested(5))) == values(cut(nested(5)))
    with pytest.raises(ValueError, match="seed"):
        values(cut(nested(None)))
    assert len(values(Dataset.range(4).shard(2, 0).flat_map(lambda _: Dataset.range(4).shuffle()))) == 8


def test_every_shard_is_refused():
    for index in range(3):
        with pytest.raises(ValueError, match="seed"):
            values(Dataset.range(1).flat_map(lambda _: Dataset.range(9).shuffle()).shard(3, index))


def test_omitted_seeds_of_values_are_refused_only_where_they_decide_the_order():
    noise = Dataset.range(2).flat_map(lambda _: Dataset.random().take(4))
    assert len(values(noise.map(abs).shard(2, 0))) == 4
    with pytest.raises(ValueError, match="Pass seed= to random"):
        values(noise.filter(lambda x: x % 2).shard(2, 0))


def test_errors_come_in_their_place_and_lose_nothing():
    def broken():
        yield 20
        raise KeyError

    def inner(n):
        return Dataset.from_generator(broken) if n == 2 else Dataset.range(10 * n, 10 * n + 2 + 0 * (1 // int(n - 1)))

    ds = Dataset.range(4).interleave(inner, 2)
    found = [type(one) if isinstance(one, Exception) else one for one in outcomes(ds)]
    assert found == [0, ZeroDivisionError, 20, 1, KeyError, 30, 31]


def test_function_must_return_a_dataset():
    with pytest.raises(TypeError, match=r"flat_map\(abs\) must be a plait Dataset"):
        list(Dataset.range(1).flat_map(abs))


@pytest.mark.parametrize("arguments", [{"cycle_length": 0}, {"block_length": 0}, {"num_parallel_calls": 0}])
def test_wrong_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Dataset.range(1).interleave(Dataset.range, **arguments)


def test_endless_empty_datasets_hold_nothing_back():
    iterator = iter(Dataset.counter().flat_map(lambda n: Dataset.range(0 if n else 3)))
    assert values(itertools.islice(iterator, 3)) == [0, 1, 2]


def test_closing_closes_inner_generators():
    closed = []

    def endless(n):
        try:
            yield from itertools.count()
        finally:
            closed.append(n)

    with iter(Dataset.range(2).interleave(lambda n: Dataset.from_generator(endless, args=[n]))) as iterator:
        list(itertools.islice(iterator, 4))
    assert sorted(closed) == [0, 1]


def test_spec_covers_several_inner_datasets():
    ds = Dataset.range(3).flat_map(lambda n: Dataset.from_sequence([np.zeros((n, 2), np.uint8)] * n))
    assert ds.element_spec == TensorSpec((None, 2), np.uint8)


def test_pickles():
    ds = Dataset.range(4).interleave(Dataset.range)
    assert values(pickle.loads(pickle.dumps(ds))) == values(ds)


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_record_files_run_no_python_per_record(tmp_path, monkeypatch, compression):
    # Reads shrink when they are slow, so the count of calls would otherwise depend on the machine's load.
    monkeypatch.setattr(Pace, "update", lambda pace, rows, size, *_, update=Pace.update: update(pace, rows, size, 0))
    lists = [range(10_000 * n, 10_000 * n + 5000 + 300 * n) for n in range(6)]
    for n, rows in enumerate(lists):
        write_records(tmp_path / f"{n}.tfrecord", ({"x": x} for x in rows), compression)
    records = Dataset.list_files(tmp_path / "*", shuffle=False).interleave(TFRecordDataset, 4)
    spec = {"x": FixedLenFeature((), np.int64)}
    assert np.concatenate([b["x"] for b in records.parse(spec).batch(256)]).tolist() == model(lists, 4, 1)

    ds, calls = records.shuffle(1000).parse(spec).batch(1000), itertools.count()
    sys.setprofile(lambda frame, event, argument: event == "call" and next(calls))
    try:
        seen = np.concatenate([batch["x"] for batch in ds])
    finally:
        sys.setprofile(None)
    assert sorted(seen.tolist()) == [x for rows in lists for x in rows]
    assert next(calls) < len(seen) / 4


def test_derived_seeds_are_frozen():
    # A state holds only the outer operator's seed, so old states rest on this derivation.
    ds = Dataset.range(2).flat_map(lambda _: Dataset.range(6).shuffle())
    ds._node.cell.seed = 1
    assert values(ds) == [3, 4, 1, 2, 5, 0, 4, 2, 3, 5, 0, 1]
