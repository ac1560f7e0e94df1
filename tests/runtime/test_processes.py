import collections
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import plain, stream, values, write_records

from plait import Dataset, ParseError, TFRecordDataset
from plait._core.errors import WorkerError
from plait.io import FixedLenFeature

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def status(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ["X"]


def gone(pids):
    deadline = time.monotonic() + 20
    while any(status(pid)[0] not in "XZ" for pid in pids):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def start_script(tmp_path, text):
    (tmp_path / "train.py").write_text("import os, time\nfrom plait import Dataset\n" + textwrap.dedent(text))
    return subprocess.Popen(
        [sys.executable, tmp_path / "train.py"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_processes_change_no_element_draw_or_state():
    def make(count, processes):
        def augment(x, rng):
            return {"big": np.full(9000, x + rng.random()), "name": b"n%d" % x, "list": [int(x)] * 2}

        return Dataset.range(23).shuffle().random_map(augment, count, processes=processes)

    local, remote = make(None, False), make(2, True)
    # The workers get the pipeline with its own drawn seeds, which the state then replaces.
    next(iter(remote))
    for finish in (lambda ds: ds.batch(4), lambda ds: ds.at_epoch(5).batch(3).prefetch()):
        expected, found = iter(finish(local)), iter(finish(remote))
        next(expected)
        found.load_state_dict(json.loads(json.dumps(expected.state_dict())))
        assert values(found) == values(expected)
    row = remote.at_epoch(0)[0]["big"]
    assert row.flags.writeable and row.flags.c_contiguous


def test_a_state_overrides_an_at_epoch_that_the_workers_hold():
    shuffled = Dataset.range(9).shuffle(seed=0)
    it = iter(shuffled.at_epoch(1).map(abs, 1, processes=True))
    it.load_state_dict(iter(shuffled.at_epoch(4).map(abs)).state_dict())
    assert values(it) == values(shuffled.at_epoch(4))


@on_linux
def test_workers_start_late_last_across_epochs_sleep_when_idle_and_end_with_the_dataset():
    offset = [0]
    ds = Dataset.range(40).map(lambda x: os.getpid()).map(lambda up: (up, os.getpid(), offset[0]), 2, processes=True)
    offset[0] = 1
    first = values(ds)
    offset[0] = 2
    with iter(ds.repeat().prefetch()) as abandoned:
        next(abandoned)
    pids = {pid for _, pid, _ in first}
    assert len(pids) == 2 and os.getpid() not in pids
    # The stage before ran there too, so only positions were sent; and the closure is as it was at first use.
    assert set(first) | set(values(ds)) <= {(pid, pid, 1) for pid in pids}

    def switches():
        return [
            path.read_text().splitlines()[-2:] for pid in pids for path in Path(f"/proc/{pid}").glob("task/*/status")
        ]

    for _ in range(50):
        before = switches()
        time.sleep(0.15)
        if switches() == before:
            break
    else:
        pytest.fail("The idle workers keep waking.")
    del ds, abandoned
    assert gone(pids)


def test_a_stream_or_an_input_that_does_not_pickle_is_sent_as_data():
    lock, rows = threading.Lock(), [np.full(5000, i) for i in range(70)]
    for source in stream(rows), Dataset.from_sequence(rows).map(lambda x: lock and x):
        assert values(source.map(lambda x: x + 1, 1, processes=True)) == [plain(row + 1) for row in rows]


def test_from_sequence_reads_in_processes_whose_global_generators_differ():
    draw, draw_numpy = random.random, np.random.random

    class Rows:
        def __len__(self):
            return 16

        def __getitem__(self, index):
            return index, os.getpid(), draw(), draw_numpy()

    indices, pids, ours, numpys = zip(*Dataset.from_sequence(Rows(), 2, processes=True), strict=True)
    assert indices == tuple(range(16)) and len(set(pids) - {os.getpid()}) == 2
    assert len(set(ours)) == len(set(numpys)) == 16


def module_level(x):
    return -x


def test_exceptions_keep_their_type_message_note_and_traceback(tmp_path):
    class Odd(Exception):
        def __init__(self, code):
            super().__init__(f"code {code}")
            self.code, self.lock = code, threading.Lock()

    Pair, method = collections.namedtuple("Pair", "a b"), Odd.__init__

    def check(record):
        if record == b"2":
            raise Odd(7)
        return open(tmp_path / "absent") if record == b"3" else Pair(record, module_level(1))

    path = write_records(tmp_path / "a", [b"%d" % i for i in range(5)])
    ds = TFRecordDataset(path).map(check, 1, processes=True)
    # In order the records are sent, and otherwise their positions.
    for it in iter(ds), iter(ds.select(range(5))):
        assert [(type(pair), *pair) for pair in itertools.islice(it, 2)] == [(Pair, b"0", -1), (Pair, b"1", -1)]
        with pytest.raises(Odd) as caught:
            next(it)
        assert (str(caught.value), caught.value.code) == ("code 7", 7)
        assert caught.value.__notes__ == [f"plait: in map(check), at element 2 ({path}, record 2)"]
        assert "raise Odd(7)" in str(caught.value.__cause__)
        with pytest.raises(FileNotFoundError, match="absent"):
            next(it)
        assert values(it) == [(b"4", -1)]
    assert Odd.__init__ is method


def test_a_later_stage_still_names_the_record(tmp_path):
    path = write_records(tmp_path / "a", [{"x": 1}, {"y": 1}, {"x": 1}])
    ds = TFRecordDataset(path).shuffle(seed=0).map(bytes, 1, processes=True).parse({"x": FixedLenFeature((), np.int64)})
    with pytest.raises(ParseError) as caught:
        list(ds)
    assert (caught.value.path, caught.value.record) == (str(path), 1)


@on_linux
@pytest.mark.parametrize(
    ("die", "how"),
    [(lambda: os._exit(3), "exited with code 3"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL")],
)
def test_a_dead_worker_is_an_error_that_says_how_and_is_not_ignored(die, how):
    ds = Dataset.range(60).map(lambda x: die() if x == 40 else (x, os.getpid()), 2, processes=True)
    seen = []
    with pytest.raises(WorkerError, match=how):
        for element in ds.ignore_errors():
            seen.append(element)
    assert [x for x, _ in seen] == list(range(len(seen))) and 16 <= len(seen) <= 40
    assert gone({pid for _, pid in seen})


def test_a_worker_that_dies_on_a_closed_iterators_element_fails_no_other(tmp_path):
    def wait_for(name):
        deadline = time.monotonic() + 60
        while not (tmp_path / name).exists() and time.monotonic() < deadline:
            time.sleep(0.01)

    def die_at_8(x):
        if x == 8:
            (tmp_path / "entered").touch()
            wait_for("closed")
            os._exit(1)
        return x

    ds = Dataset.range(60).map(die_at_8, 1, processes=True)
    with iter(ds.prefetch()) as closed:
        next(closed)
        wait_for("entered")
    (tmp_path / "closed").touch()
    assert values(ds.skip(50)) == list(range(50, 60))


def test_what_cannot_be_pickled_is_explained():
    lock = threading.Lock()
    with pytest.raises(WorkerError, match=r"map\(<lambda>\) cannot be sent to other processes.*lock"):
        list(Dataset.range(3).map(lambda x: lock and x, 1, processes=True))
    with pytest.raises(WorkerError, match=r"result cannot be sent.*generator"):
        list(Dataset.range(3).map(lambda x: (x for _ in "a"), 1, processes=True))


def test_a_function_that_workers_cannot_load_is_explained():
    class Absent:
        def __call__(self, x):
            return x

        def __reduce__(self):
            return __import__, ("only_in_the_parent",)

    with pytest.raises(WorkerError, match=r"could not load its work.*No module named 'only_in_the_parent'"):
        list(Dataset.range(3).map(Absent(), 1, processes=True).ignore_errors())


def test_without_shared_memory_arrays_go_through_the_socket():
    def fill_up(x):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        return np.full(300_000, x, np.uint8)

    assert [(row.min(), row.max()) for row in Dataset.range(9).map(fill_up, 1, processes=True)] == [
        (x, x) for x in range(9)
    ]


def test_a_memory_map_is_reopened_and_not_copied(tmp_path):
    from plait._runtime import pickling

    np.save(tmp_path / "a.npy", np.arange(1 << 20).reshape(1024, -1))
    view = np.asarray(np.load(tmp_path / "a.npy", mmap_mode="r"))[::-1, 3::2]
    parts = pickling.dumps(view)
    assert sum(map(len, parts)) < 1000
    assert np.array_equal(pickling.loads(parts), view)


def test_a_masked_memory_map_keeps_its_mask(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 1 << 17)))
    table = np.ma.masked_array(np.load(tmp_path / "a.npy", mmap_mode="r"), np.eye(2, 1 << 17))
    assert values(Dataset.range(2).map(lambda row: table[row].sum(), 1, processes=True)) == [(1 << 17) - 1] * 2


@on_linux
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_script_with_no_main_guard_leaves_nothing_behind(tmp_path, ending):
    # The function never gives up the GIL, so no thread of the worker could notice that the parent has gone.
    text = """
        import itertools, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print("started", flush=True)
        def spin(x):
            os.write(1, b"%d\\n" % os.getpid())
            sum(itertools.repeat(0))
        list(Dataset.range(99).map(spin, 2, processes=True))
    """
    with start_script(tmp_path, text) as script:
        try:
            assert script.stdout.readline() == "started\n"
            pids = [int(script.stdout.readline()) for _ in range(2)]
            files = [os.readlink(link) for link in Path(f"/proc/{script.pid}/fd").iterdir()]
            script.send_signal(ending)
            _, errors = script.communicate(timeout=30)
        finally:
            script.kill()
    assert gone(pids) and not any(file.startswith("/dev/shm") for file in files)
    assert errors.count("Traceback") == (ending == signal.SIGINT)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_workers_of_its_own():
    ds = Dataset.range(3).map(lambda x: os.getppid(), 1, processes=True)
    assert set(ds) == {os.getpid()}
    child = os.fork()
    if not child:
        try:
            os._exit(set(ds) != {os.getpid()})
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert set(ds) == {os.getpid()}


@pytest.mark.heavy
def test_a_parent_with_tensorflow_and_pytorch_running():
    tf, torch = pytest.importorskip("tensorflow"), pytest.importorskip("torch")
    assert (
        tf.reduce_sum(tf.ones((64, 64)) @ tf.ones((64, 64))) == (torch.ones(64, 64) @ torch.ones(64, 64)).sum().item()
    )
    table = torch.arange(40.0).reshape(20, 2)
    ds = Dataset.from_sequence(torch.utils.data.TensorDataset(table), 1, processes=True)
    assert values(ds.batch(20)) == [(table.tolist(),)]


@pytest.mark.parametrize("workers", [{"processes": True}, {}])
def test_under_prefetch_results_and_errors_keep_their_places_across_reads(workers):
    def uneven(number):
        time.sleep(0.002 * (number % 97 == 0))
        return 1 // bool(number % 251 - 7) * number

    found, batches = [], iter(Dataset.range(2000).map(uneven, 2, **workers).prefetch())
    for _ in range(2000):
        try:
            found.append(next(batches))
        except ZeroDivisionError:
            found.append(None)
    assert found == [None if number % 251 == 7 else number for number in range(2000)]


@on_linux
def test_workers_see_the_mapped_data_and_not_a_file_that_has_replaced_it(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 1 << 17)))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    np.save(tmp_path / "b.npy", np.zeros(mapped.shape))
    os.replace(tmp_path / "b.npy", tmp_path / "a.npy")
    assert list(Dataset.from_tensor_slices(mapped).map(np.mean, 1, processes=True)) == [1, 1]
