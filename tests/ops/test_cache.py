"""`cache()` in memory, and what it shares with `cache(filename)`."""

import collections
import itertools
import json
import threading

import numpy as np
import pytest
from support import plain, stream, values, write_records

from plait import Dataset, Ragged, StateError, TFRecordDataset
from plait._core.chunk import Array
from plait._core.node import Run
from plait.io import VarLenFeature
from plait.testing import check_resume

Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture(params=["memory", "files"])
def cached(request, tmp_path):
    names = (tmp_path / f"cache{n}" if request.param == "files" else "" for n in itertools.count())
    return lambda ds: ds.cache(next(names))


class Source:
    """A generator that counts its passes, elements and closings."""

    def __init__(self, size):
        self.size, self.passes, self.made, self.closed = size, 0, 0, 0

    def __call__(self):
        self.passes += 1
        try:
            for number in range(self.size):
                self.made += 1
                yield number
        finally:
            self.closed += 1


def test_a_stream_becomes_indexed_and_runs_once(cached):
    source = Source(300)
    ds = cached(Dataset.from_generator(source))
    assert values(ds) == values(ds) == list(range(300))
    assert (len(ds), ds[17], ds[-1]) == (300, 17, 299)
    assert sorted(values(ds.shuffle(seed=0))) == list(range(300))
    assert values(ds.repeat(2).batch(600).prefetch()) == [list(range(300)) * 2]
    assert source.passes == 1


def test_nothing_runs_before_the_first_next(cached):
    source = Source(5)
    it = iter(cached(Dataset.from_generator(source)).shuffle().repeat().batch(2).prefetch())
    it.state_dict()
    assert source.passes == 0
    next(it)
    assert source.passes == 1


def test_it_holds_epoch_zero(cached):
    shuffled = Dataset.range(50).shuffle(seed=1)
    ds = cached(shuffled)
    assert values(ds) == values(ds) == values(ds.at_epoch(4)) == values(shuffled.at_epoch(0))
    assert ds[3] == shuffled.at_epoch(0)[3]
    assert iter(shuffled).epoch == 0


def test_an_endless_input_is_refused(cached, tmp_path):
    with pytest.raises(ValueError, match=r"endless.*before repeat"):
        cached(Dataset.range(3).repeat())
    with pytest.raises(ValueError, match="endless"):
        next(iter(cached(TFRecordDataset(write_records(tmp_path / "a", [b"x"])).repeat())))


def test_an_empty_input(cached):
    ds = cached(stream([]))
    assert (values(ds), len(ds), values(ds.shuffle().batch(2))) == ([], 0, [])


@pytest.mark.parametrize("batched", [False, True])
def test_elements_never_alias_the_cache(cached, batched):
    def make(n):
        return {"dense": np.full(3, n), "loose": np.arange(n + 1), "rows": Ragged(np.arange(n + 1), [0, 0, n + 1])}

    ds = cached(Dataset.range(6).map(make))
    expected = [plain(make(n)) for n in range(6)]
    for _ in range(3):
        for element in itertools.chain(iter(ds.ragged_batch(1) if batched else ds), [ds[2]]):
            for leaf in element.values():
                while isinstance(leaf, Ragged):
                    leaf.row_splits[...] = 0
                    leaf = leaf.values
                leaf[...] = -1
            element.clear()
    assert values(ds) == expected


def test_changing_the_source_does_not_change_the_cache(cached):
    rows = [np.zeros(2), np.zeros(3)]
    ds = cached(Dataset.from_sequence(rows))
    values(ds)
    rows[0][:] = 7
    assert plain(ds[0]) == [0, 0]


def test_variable_length_stays_declared(cached, tmp_path):
    path = write_records(tmp_path / "a", [{"x": [1, 1, 1]}, {"x": np.empty(0, np.int64)}])
    source = TFRecordDataset(path).parse({"x": VarLenFeature(np.int64)})
    ds = cached(source)
    for _ in range(2):
        (batch,) = ds.batch(2)
        assert isinstance(batch["x"], Ragged) and plain(batch) == {"x": [[1, 1, 1], []]}
    assert ds[1]["x"].dtype == np.int64 and ds.element_spec == source.element_spec


def test_bytes_with_nuls(cached, tmp_path):
    records = [bytes(4096), b"a\0", b""]
    ds = cached(TFRecordDataset(write_records(tmp_path / "a", records)))
    assert values(ds) == records and values(ds.batch(3)) == [records]


def test_types_are_kept(cached):
    rows = [Pair({"b": n, "a": n / 3}, (np.float16(n), str(n), None, n == 1)) for n in range(3)]
    ds = cached(Dataset.from_sequence(rows))
    assert repr(list(ds)) == repr(list(ds)) == repr(rows)
    assert type(ds[0]) is Pair


def test_two_readers_of_one_cache_agree(cached):
    rng = np.random.default_rng()
    ds = cached(Dataset.from_generator(lambda: iter(rng.random(500))))
    assert all(a == b for a, b in Dataset.zip(ds, ds))


def test_threads_share_one_fill(cached):
    source, results, gate = Source(3000), [], threading.Barrier(4)
    ds = cached(Dataset.from_generator(source))

    def read(view):
        gate.wait()
        results.append(sorted(values(iter(view))))

    threads = [threading.Thread(target=read, args=(view,)) for view in (ds, ds, ds.prefetch(), ds.shuffle())]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [list(range(3000))] * 4 and source.passes == 1


def test_a_broken_stream_is_never_taken_for_the_whole(cached):
    failures = [OSError("gone"), OSError("gone")]

    def flaky():
        yield from range(3)
        if failures:
            raise failures.pop()
        yield 3

    ds = cached(Dataset.from_generator(flaky))
    with pytest.raises(OSError, match="gone"):
        values(ds)
    with pytest.raises(OSError, match="gone"):
        len(ds)
    assert values(ds) == [0, 1, 2, 3]


def test_an_interrupted_fill_can_be_repeated(cached):
    interrupts = [KeyboardInterrupt()]

    def source():
        yield from range(40)
        if interrupts:
            raise interrupts.pop()
        yield 40

    ds = cached(Dataset.from_generator(source))
    with pytest.raises(KeyboardInterrupt):
        len(ds)
    assert values(ds) == list(range(41))


@pytest.mark.filterwarnings("ignore:.*filled with other seeds")
@pytest.mark.parametrize("used", [False, True])
def test_a_loaded_state_brings_its_seeds(cached, used):
    first, second = (cached(Dataset.range(40).shuffle()) for _ in range(2))
    if used:
        values(second)
    it = iter(first)
    head = [next(it) for _ in range(5)]
    resumed = iter(second)
    resumed.load_state_dict(json.loads(json.dumps(it.state_dict())))
    assert head + values(resumed) == values(first) == values(second)


def test_a_length_from_other_seeds_is_an_error():
    def make():
        return Dataset.range(1000).shuffle().take_while(lambda x: x != 0).cache()

    first = make()
    second = next(ds for ds in iter(make, None) if len(ds) != len(first) and len(ds))
    resumed = iter(second.shuffle(seed=0))
    resumed.load_state_dict(iter(first.shuffle(seed=0)).state_dict())
    with pytest.raises(StateError, match="other seeds"):
        next(resumed)


@pytest.mark.parametrize("after", [lambda ds: ds, Dataset.repeat, lambda ds: ds.take(9), lambda ds: ds.map(int)])
def test_the_first_pass_yields_while_it_fills(after):
    source = Source(10**4)
    with iter(after(Dataset.from_generator(source).cache()).batch(4)) as it:
        assert plain(next(it)) == [0, 1, 2, 3]
    assert source.made < 100 and source.closed == 1


def test_a_pass_that_was_left_is_dropped():
    source = Source(100)
    ds = Dataset.from_generator(source).cache()
    assert values(iter(ds.take(3))) == [0, 1, 2]
    assert values(iter(ds)) == list(range(100)) and source.passes == 2


def test_one_reader_leaving_does_not_stop_another():
    source = Source(2000)
    ds = Dataset.from_generator(source).prefetch().cache()
    first, second = iter(ds), iter(ds)
    assert next(first) == next(second) == 0
    first.close()
    assert values(second) == list(range(1, 2000)) and source.passes == 1


def test_a_reader_that_starts_as_another_closes_gets_everything():
    for _ in range(20):
        ds = stream(range(300)).prefetch().cache()
        with iter(ds.prefetch()) as first:
            next(first)
        assert values(iter(ds)) == list(range(300))


def test_resuming_from_every_position(cached):
    check_resume(lambda: cached(stream(range(7)).shuffle(3, seed=0)).shuffle().batch(2))


def test_an_error_arrives_after_the_elements_before_it():
    def broken():
        yield from range(3)
        raise OSError("gone")

    it = iter(Dataset.from_generator(broken).cache())
    assert [next(it) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(OSError, match="gone"):
        next(it)
    assert list(it) == []


def test_a_failed_element_keeps_its_place():
    ds = Dataset.range(6).map(lambda x: 6 // int(x % 3)).cache()
    assert values(ds.ignore_errors()) == values(ds.ignore_errors()) == [6, 3, 6, 3]
    assert (len(ds), ds[4]) == (6, 6)
    with pytest.raises(ZeroDivisionError):
        ds[3]


def test_reading_goes_on_after_a_damaged_file(tmp_path):
    bad, good = write_records(tmp_path / "a", [b"a", b"b"]), write_records(tmp_path / "b", [b"c"])
    bad.write_bytes(bad.read_bytes()[:-3])
    ds = TFRecordDataset([bad, good]).cache().ignore_errors()
    assert values(ds) == values(ds) == [b"a", b"c"]


def test_unlike_elements_come_back_as_they_were():
    rows = [1, 2.5, {"a": 1, "b": 2}, {"b": 3, "a": 4}, (1,), (1, 2), np.arange(2), np.int8(1), None] * 3
    ds = Dataset.from_sequence(rows).cache()
    assert repr(list(iter(ds))) == repr(list(iter(ds))) == repr(rows)


def test_dense_columns_are_gathered_natively():
    node = Dataset.from_sequence([{"x": np.full(3, n)} for n in range(99)]).cache()._node
    (column,) = node.gather(Run(node), np.zeros(2, np.uint64), np.array([98, 0])).columns
    assert not column.ready and column.light and isinstance(column.force(), Array)


def test_the_files_are_let_go(tmp_path):
    path = write_records(tmp_path / "a", [b"x", b"y"])
    ds = TFRecordDataset(path).cache()
    values(iter(ds))
    path.unlink()
    assert values(iter(ds)) == [b"x", b"y"] and ds[1] == b"y"
