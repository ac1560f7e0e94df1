"""An I/O error, a signal or a fork at a random point of a random pipeline: the loop gets every element or an error.

A point is a call or a return in plait's own code, which is where Python runs a signal's handler too.
"""

import errno
import json
import os
import random
import signal
import sys
import threading

import numpy as np
import pytest
from support import plain, values, write_records

from plait import Dataset, TFRecordDataset
from plait._core.errors import PACKAGE_FOLDER
from plait._core.fused.program import Job
from plait.io import FixedLenFeature

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

STAGES = [
    lambda ds, other: ds.shuffle(7, seed=1),
    lambda ds, other: ds.map(lambda x: x + 1),
    lambda ds, other: ds.map(lambda x: x + 1, 2),
    lambda ds, other: ds.map(np.negative, batched=True),
    lambda ds, other: ds.filter(lambda x: x % 5),
    lambda ds, other: ds.ignore_errors(),
    lambda ds, other: ds.ignore_errors(replace=ds.cardinality() > 0 and ds._node.indexed),
    lambda ds, other: ds.cache(),
    lambda ds, other: ds.prefetch(),
    lambda ds, other: ds.repeat(2),
    lambda ds, other: ds.skip(2),
    lambda ds, other: ds.batch(3).unbatch(),
    lambda ds, other: ds.concatenate(other),
    lambda ds, other: Dataset.mix([ds, other], [3, 1]).take(50),
    lambda ds, other: Dataset.zip(ds, other).map(np.add),
    lambda ds, other: Dataset.range(2).interleave(lambda n: ds if n else other, 2),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for number in range(30):
        (root / f"{number}.txt").write_text(str(number))
    for name, compression in (("plain", None), ("packed", "GZIP")):
        write_records(root / name, [{"n": n} for n in range(30)], compression)
    return root


def pipeline(seed, folder):
    rng = random.Random(seed)

    def source():
        spec = {"n": FixedLenFeature((), np.int64)}
        return rng.choice(
            [
                lambda: TFRecordDataset(folder / rng.choice(["plain", "packed"])).parse(spec).map(lambda row: row["n"]),
                lambda: Dataset.list_files(folder / "*.txt", False).read_files().decode(int),
                lambda: Dataset.from_tensor_slices(np.arange(30)),
                lambda: Dataset.from_generator(lambda: np.arange(30)),
            ]
        )()

    ds = source()
    for stage in rng.choices(STAGES, k=rng.randint(1, 4)):
        ds = stage(ds, source())
    return rng.choice([ds, ds.ignore_errors()]).batch(4).at_epoch(0)


class Injector:
    """Counts the points that this thread passes, and acts at one of them."""

    def __init__(self, is_point, at=None, act=None):
        self.count, self._is_point, self._at, self._act = 0, is_point, at, act

    def _event(self, frame, event, called):
        if frame.f_code.co_filename.startswith(PACKAGE_FOLDER) and self._is_point(frame, event, called):
            self.count += 1
            if self.count == self._at:
                self._act(frame)

    def __enter__(self):
        sys.setprofile(self._event)
        return self

    def __exit__(self, *_):
        sys.setprofile(None)


def in_finalizer(frame):
    """Python itself drops what a finalizer raises."""
    return frame is not None and (frame.f_code.co_name in ("__del__", "__exit__") or in_finalizer(frame.f_back))


def any_point(frame, event, called):
    generator = frame.f_code.co_flags & 0x20
    return (event == "c_return" or (event == "call" and not generator)) and not in_finalizer(frame)


def reading_point(frame, event, called):
    reads = event == "c_call" and called in (os.stat, os.fstat, open)
    return reads or (
        event == "call" and frame.f_code.co_name == "_wait" and isinstance(frame.f_locals.get("self"), Job)
    )


def trials(seed, folder, is_point, count):
    """The right elements, and some points in the making of them."""
    values(pipeline(seed, folder))
    elements = iter(pipeline(seed, folder))
    with Injector(is_point) as counter:
        expected = list(elements)
    return plain(expected), random.Random(seed).sample(range(1, counter.count + 1), min(count, counter.count))


def read_through(elements, injector, kind, got):
    """Reads to the end, going on after the one injected error. Returns how many errors came."""
    errors = 0
    with injector:
        while True:
            try:
                for element in elements:
                    got.append(element)
                return errors
            except kind:
                errors += 1
                assert errors == 1


@pytest.mark.parametrize("seed", range(24))
def test_an_io_error_reaches_the_loop_or_costs_nothing(seed, folder):
    def fail(frame):
        raise OSError(errno.EIO, "Input/output error")

    expected, points = trials(seed, folder, reading_point, 4)
    for point in points:
        elements, got = iter(pipeline(seed, folder)), []
        try:
            with Injector(reading_point, point, fail):
                got.extend(elements)
        except OSError:
            resumed = iter(pipeline(seed, folder))
            resumed.load_state_dict(elements.state_dict())
            got.extend(resumed)
        assert plain(got) == expected, point


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("kind", [TimeoutError, ValueError])
def test_a_handlers_exception_reaches_the_loop_and_its_state_skips_nothing(seed, folder, kind):
    (expected, points), fired = trials(seed, folder, any_point, 5), 0
    for point in points:
        elements, got, seen = iter(pipeline(seed, folder)), [], []

        def handler(number, frame, elements=elements, got=got, seen=seen):
            seen.append((len(got), json.dumps(elements.state_dict())))
            raise kind

        before = signal.signal(signal.SIGUSR1, handler)
        try:
            injector = Injector(any_point, point, lambda frame: signal.raise_signal(signal.SIGUSR1))
            errors = read_through(elements, injector, kind, got)
        finally:
            signal.signal(signal.SIGUSR1, before)
        assert (errors, plain(got)) == (len(seen), expected), point
        for count, state in seen:
            resumed = iter(pipeline(seed, folder))
            resumed.load_state_dict(json.loads(state))
            assert values(resumed) == expected[count:], point
        fired += errors
    assert fired


@pytest.mark.parametrize("seed", range(16))
def test_a_child_forked_at_any_point_reads_the_whole_dataset(seed, folder):
    expected, points = trials(seed, folder, any_point, 2)
    for point in points:
        ds, children = pipeline(seed, folder), []

        def fork(ds=ds, children=children):
            children.append(os.fork())
            if not children[-1]:
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(20)
                    os._exit(values(ds) != expected)
                finally:
                    os._exit(2)

        def fork_elsewhere(frame, fork=fork):
            """From another thread, so that this one's locks are held in the child by nobody."""
            (thread := threading.Thread(target=fork)).start()
            thread.join()

        with Injector(any_point, point, fork_elsewhere):
            got = list(iter(ds))
        assert plain(got) == expected
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children), point
