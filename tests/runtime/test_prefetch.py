import gc
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import stream, values, write_records

from plait import Dataset, TFRecordDataset


def fail_at_70(x):
    if x == 70:
        raise KeyError("planted")
    return x


@pytest.mark.parametrize("source", [Dataset.range(100), stream(range(100))])
@pytest.mark.parametrize("depth", [0, 1, None])
def test_an_error_keeps_its_type_and_comes_after_all_before_it(source, depth):
    seen = []
    with pytest.raises(KeyError, match="planted") as caught:
        for batch in source.map(fail_at_70).batch(10).prefetch(depth):
            seen += batch.tolist()
    assert seen == list(range(70))
    assert caught.value.__notes__ == ["plait: in map(fail_at_70), at element 70"]


def test_an_errors_note_names_the_record(tmp_path):
    ds = TFRecordDataset(write_records(tmp_path / "a", [{"x": n} for n in range(60, 80)])).parse().shuffle()
    with pytest.raises(KeyError) as caught:
        list(ds.map(lambda row: row["x"]).prefetch().map(fail_at_70))
    assert "a, record 10" in caught.value.__notes__[0]


def test_a_generators_error_is_not_dropped_with_a_short_batch():
    broken = Dataset.from_generator(lambda: map(fail_at_70, range(100)))
    with pytest.raises(KeyError):
        list(broken.shuffle(8).batch(64, drop_remainder=True).prefetch())


def test_the_thread_outlives_a_lack_of_memory(monkeypatch):
    def refuse_once(chunks):
        monkeypatch.undo()
        raise MemoryError

    monkeypatch.setattr("plait._runtime.prefetch.concat", refuse_once)
    unlike = Dataset.range(1).concatenate(Dataset.range(1, 6).map(np.int64))
    batches = iter(unlike.batch(2).prefetch())
    with pytest.raises(MemoryError):
        next(batches)
    assert values(batches) == [[2, 3], [4, 5]]


def test_stop_iteration_in_a_function_is_no_end_of_data():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Dataset.range(3).map(lambda _: next(iter(()))))


@pytest.mark.parametrize("after", [lambda ds: ds, lambda ds: ds.take(9).repeat().batch(1)])
def test_work_runs_ahead_only_after_the_first_next(after):
    asked, ahead = [], threading.Event()

    def make():
        for number in range(99):
            asked.append(threading.current_thread())
            if number == 3:
                ahead.set()
            yield number

    elements = iter(after(Dataset.from_generator(make).prefetch(3)))
    assert asked == []
    next(elements)
    assert ahead.wait(60)
    elements.close()
    assert len(asked) == 4
    assert threading.current_thread() not in asked


def test_dropping_an_iterator_closes_its_generator():
    closed = threading.Event()

    def make():
        try:
            yield from range(10**9)
        finally:
            closed.set()

    next(iter(Dataset.from_generator(make).batch(2).prefetch()))
    assert closed.wait(60)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_thousand_abandoned_iterators_leak_nothing(tmp_path):
    path = write_records(tmp_path / "a", [{"x": np.arange(500)}] * 200)
    parsed = TFRecordDataset(path).parse()
    pipelines = [parsed.shuffle().batch(64).prefetch()] * 6 + [parsed.shuffle().batch(2)] * 2
    pipelines += [
        stream(range(99)).batch(2).prefetch(),
        Dataset.from_tensors(str(path)).flat_map(TFRecordDataset).prefetch(),
    ]

    gc.collect()
    earlier = threading.enumerate()

    def abandon(rounds):
        for _ in range(rounds):
            for ds in pipelines:
                next(iter(ds))
        for thread in threading.enumerate():
            if thread.name == "plait-prefetch" and thread not in earlier:
                thread.join(60)
        gc.collect()
        with open("/proc/self/statm") as sizes, open("/proc/self/maps") as maps:
            pages, mapped = int(sizes.read().split()[1]), maps.read().count(str(path))
        return threading.active_count(), len(os.listdir("/proc/self/fd")), mapped, len(gc.get_objects()), pages * 4096

    *before, objects, memory = abandon(20)
    *after, more_objects, more_memory = abandon(1000)
    assert all(now <= then for now, then in zip(after, before, strict=True))
    assert more_objects - objects < 1000
    assert more_memory - memory < 50 << 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_iterator_with_jobs_in_flight_goes_on_in_a_forked_child():
    rows = np.arange(64)[:, None] * np.ones((1, 50000), np.int64)
    batches = iter(Dataset.from_tensor_slices(rows).batch(8).prefetch())
    next(batches)
    child = os.fork()
    right = False
    try:
        if not child:
            signal.alarm(60)
        right = (np.concatenate(list(batches)) == rows[8:]).all()
    finally:
        if not child:
            os._exit(not right)
    assert right
    assert os.waitpid(child, 0)[1] == 0


BUSY = """
import itertools, time, numpy as np
from plait import Dataset
big = Dataset.from_tensor_slices(np.ones((64, 100_000))).shuffle().repeat()
live = [iter(ds) for ds in (
    big.batch(8).prefetch(),
    big.map(lambda x: x).batch(8).prefetch(),
    Dataset.from_generator(lambda: (time.sleep(n and 1000) for n in itertools.count())).prefetch(),
)]
for it in live:
    next(it)
"""


def test_exiting_with_live_iterators_is_quiet():
    done = subprocess.run([sys.executable, "-c", BUSY], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize(
    "wait", ["next(live[2])", "next(iter(big.filter(lambda _: False).prefetch()))", "all(map(len, live[0]))"]
)
def test_ctrl_c_stops_a_pipeline_that_would_never_return(wait):
    script = f"{BUSY}\nimport os, threading\nthreading.Timer(0.2, os.kill, (os.getpid(), 2)).start()\n{wait}"
    script = f"import signal; signal.signal(2, signal.default_int_handler)\n{script}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert done.stderr.strip().endswith(b"KeyboardInterrupt")


def test_an_interrupted_iterator_carries_on_exactly():
    interrupts = [KeyboardInterrupt]

    def interrupt_once(x):
        if x == 33 and interrupts:
            raise interrupts.pop()
        return x

    seen, batches = [], iter(stream(range(60)).map(interrupt_once).batch(5))
    with pytest.raises(KeyboardInterrupt):
        for batch in batches:
            seen.append(batch.tolist())
    assert seen + values(batches) == np.arange(60).reshape(12, 5).tolist()


@pytest.mark.parametrize("setting", ["0", "two"])
def test_a_bad_thread_count_is_named(monkeypatch, setting):
    monkeypatch.setenv("PLAIT_NUM_THREADS", setting)
    with pytest.raises(ValueError, match="PLAIT_NUM_THREADS"):
        list(Dataset.range(1))
