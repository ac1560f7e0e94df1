import gc
import itertools
import threading

import numpy as np
import pytest
from support import stream, values

import plait
from plait import Dataset


class Rows:
    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.function(index)


@pytest.mark.parametrize(
    "build",
    [
        lambda f: Dataset.range(12).map(f, 3),
        lambda f: stream(range(12)).map(f, 3),
        lambda f: Dataset.range(12).random_map(lambda x, rng: f(x), 3),
        lambda f: Dataset.from_sequence(Rows(f), 3),
    ],
)
def test_that_many_calls_run_at_once_on_threads_that_last(build):
    barrier, threads = threading.Barrier(3, timeout=20), set()

    def meet(x):
        threads.add(threading.current_thread())
        barrier.wait()
        return x

    ds = build(meet)
    assert values(ds) == values(ds) == list(range(12))
    assert len(threads) == 3
    del ds
    gc.collect()
    for thread in threads:
        thread.join(20)
        assert not thread.is_alive()


@pytest.mark.parametrize("count", [1, 2, 7, plait.AUTOTUNE])
def test_the_number_of_threads_changes_no_draw(count):
    def make(count):
        return Dataset.range(99).shuffle(seed=1).random_map(lambda x, rng: x + rng.random(), count, seed=2).batch(8)

    assert values(make(count).prefetch().at_epoch(3)) == values(make(None).at_epoch(3))


def test_an_error_arrives_in_its_place_with_its_note():
    it = iter(Dataset.range(10).map(lambda x: 60 // (int(x) - 4), 3))
    assert list(itertools.islice(it, 4)) == [-15, -20, -30, -60]
    with pytest.raises(ZeroDivisionError) as caught:
        next(it)
    assert caught.value.__notes__ == ["plait: in map(<lambda>), at element 4"]
    assert list(it) == [60, 30, 20, 15, 12]


def test_system_exit_on_a_thread_reaches_the_caller():
    def leave(x):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        list(Dataset.range(4).map(leave, 2))


def test_closing_drops_the_calls_that_have_not_begun():
    blocked, release, called = threading.Semaphore(0), threading.Event(), []

    def wait(x):
        called.append(x)
        if x >= 8:
            blocked.release()
            release.wait(20)
        return x

    ds = Dataset.range(1000).map(wait, 2)
    it = iter(ds.prefetch())
    next(it)
    assert blocked.acquire(timeout=20) and blocked.acquire(timeout=20)
    it.close()
    release.set()
    assert ds[0] == 0  # waits its turn behind whatever was still to run
    assert max(called) == 9


@pytest.mark.parametrize(
    ("options", "error"),
    [({"num_parallel_calls": 0}, ValueError), ({"num_parallel_calls": 1.5}, TypeError), ({"processes": 4}, TypeError)],
)
def test_wrong_arguments_raise_when_the_pipeline_is_built(options, error):
    with pytest.raises(error, match=next(iter(options))):
        Dataset.range(3).map(np.negative, **options)
    with pytest.raises(error, match=next(iter(options))):
        Dataset.from_sequence([1], **options)
