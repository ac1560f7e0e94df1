"""Only an element's own fault is ever skipped, and no failure passes for the end of the data."""

import contextlib
import errno
import itertools
import os
import signal
import warnings
import zlib

import numpy as np
import pytest
from support import messages, stream, values, write_records

from plait import DataLossError, Dataset, FolderDataset, ParseError, StateError, TensorSpec, TFRecordDataset, _native
from plait._core.bases import Source
from plait._core.chunk import Array
from plait._formats.saved.folder import ShardWriter
from plait._ops.transform import read_files
from plait.testing import check_resume


def cut_file(folder, count=50):
    path = write_records(folder / "cut", [b"%d" % n for n in range(count)])
    os.truncate(path, path.stat().st_size - 3)
    return path


def odd_only(x):
    return int(x) // (int(x) % 2)


@pytest.mark.parametrize(
    "build",
    [
        lambda good, bad: Dataset.mix([good, bad], [99, 1]),
        lambda good, bad: Dataset.mix([good, bad], [1, 0], schedule={500: [1, 1]}),
        lambda good, bad: good.filter(len).concatenate(bad),
        lambda good, bad: Dataset.sample_from_datasets([good, bad], seed=0),
        lambda good, bad: Dataset.zip(good.filter(len), bad).prefetch(),
        lambda good, bad: bad.cache(),
    ],
)
def test_a_dataset_that_cannot_be_indexed_raises_each_time_that_it_is_reached(tmp_path, build):
    good, bad = (
        TFRecordDataset(path).shuffle(seed=0).at_epoch(0)
        for path in (write_records(tmp_path / "good", [b"a"] * 9), cut_file(tmp_path))
    )
    elements = iter(build(good, bad).ignore_errors())
    for _ in range(2):
        with pytest.raises(DataLossError, match="cut"):
            list(itertools.islice(elements, 5000))


class Unreachable(Source):
    """The numbers up to 8, which cannot be planned until a file exists."""

    name = "unreachable"

    flag: str

    def _length(self):
        return 8

    def _spec(self):
        return TensorSpec((), np.int64)

    def gather(self, run, epochs, positions):
        if not os.path.exists(self.flag):
            raise OSError(errno.EIO, "outage")
        return Array(positions.copy())


@pytest.mark.filterwarnings("ignore:Each rank computes only")
@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda ds: ds.map(abs).batch(4), [[0, 1, 2, 3], [4, 5, 6, 7]]),
        (lambda ds: ds.map(abs, 1, processes=True).batch(4), [[0, 1, 2, 3], [4, 5, 6, 7]]),
        (lambda ds: ds.map(abs, 1, processes=True).ignore_errors().prefetch(), list(range(8))),
        (lambda ds: ds.concatenate(stream([])).batch(4).distribute(2, 1), [[2, 3], [6, 7]]),
    ],
)
def test_a_read_that_could_not_start_is_tried_again_though_it_was_put_off(tmp_path, build, expected):
    elements = iter(build(Dataset(Unreachable(str(tmp_path / "flag")))))
    for _ in range(2):
        with pytest.raises(OSError, match="outage"):
            next(elements)
    (tmp_path / "flag").touch()
    assert values(elements) == expected


@pytest.mark.filterwarnings("ignore:Each rank computes only")
def test_such_a_read_inside_a_function_costs_only_that_element(tmp_path):
    inner = Dataset(Unreachable(str(tmp_path / "flag"))).concatenate(stream([])).batch(4).distribute(2, 1)
    elements = iter(Dataset.range(3).map(lambda x: x or next(iter(inner))))
    with pytest.raises(OSError, match="outage"):
        next(elements)
    assert values(elements) == [1, 2]


def test_an_inner_dataset_that_cannot_be_indexed_raises_once(tmp_path):
    paths = [str(cut_file(tmp_path)), str(write_records(tmp_path / "good", [b"a"] * 3))]
    elements = iter(
        Dataset.from_sequence(paths).interleave(lambda path: TFRecordDataset(path).shuffle()).ignore_errors()
    )
    with pytest.raises(DataLossError, match='on_error="skip"'):
        next(elements)
    assert list(elements) == [b"a"] * 3


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("batched", [False, True])
def test_a_spec_is_inferred_from_the_sound_elements(replace, batched):
    ds = Dataset.range(20).map(lambda x: x if np.all(x % 2) else 1 // 0, batched=batched)
    assert ds.ignore_errors(replace=replace).element_spec.dtype == np.int64


def test_a_spec_that_cannot_be_inferred_does_not_empty_a_stream():
    with pytest.raises(ParseError):
        list(stream([b"\xff\xff"] * 20).parse().ignore_errors())


def test_a_full_disk_is_not_skipped_and_the_loop_goes_on_once_there_is_room(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    elements = iter(
        Dataset.range(3).filter(bool).concatenate(Dataset.range(3, 6).cache(tmp_path / "c")).ignore_errors()
    )
    with monkeypatch.context() as patch:
        patch.setattr(ShardWriter, "write", refuse)
        assert [next(elements), next(elements)] == [1, 2]
        with pytest.raises(OSError, match="No space"):
            next(elements)
    assert list(elements) == [3, 4, 5]


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO, errno.EMFILE, errno.ESTALE])
@pytest.mark.parametrize("replace", [False, True])
def test_an_io_error_is_neither_skipped_nor_cached(tmp_path, monkeypatch, code, replace):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    (tmp_path / "a").write_bytes(b"1")
    cached = Dataset.from_tensor_slices(["a"] * 4).read_files(root=tmp_path).cache()
    with monkeypatch.context() as patch, pytest.raises(OSError, match=os.strerror(code)):
        patch.setattr(read_files, "file_column", refuse)
        list(cached.ignore_errors(replace=replace))
    assert list(cached) == [b"1"] * 4


@pytest.mark.parametrize("options", [{}, {"num_parallel_calls": 2}, {"processes": True, "num_parallel_calls": 1}])
def test_whatever_a_users_function_raises_is_skipped(options):
    def load(x):
        if x == 1:
            raise PermissionError(errno.EACCES, "denied")
        return x

    assert values(Dataset.range(3).map(load, **options).ignore_errors()) == [0, 2]
    assert values(Dataset.range(3).filter(lambda x: load(x) >= 0).ignore_errors()) == [0, 2]
    assert values(Dataset.range(3).flat_map(lambda x: Dataset.from_tensors(load(x))).ignore_errors()) == [0, 2]


def test_a_generator_function_that_raises_stop_iteration_is_an_error():
    ds = Dataset.range(2).concatenate(Dataset.from_generator(lambda: next(iter(())))).batch(5)
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(ds)


def test_a_loss_in_bulk_gets_a_warning_and_a_single_one_none(tmp_path):
    with pytest.warns(UserWarning, match="cut, record 49.*rest of a file"):
        assert len(values(TFRecordDataset(cut_file(tmp_path)).ignore_errors())) == 49
    with pytest.warns(UserWarning, match="passed over 100 elements.*ZeroDivisionError"):
        list(itertools.islice(Dataset.counter().map(odd_only).ignore_errors(), 150))
    (tmp_path / "set").mkdir()
    for name in "ab":
        (tmp_path / f"set/{name}.jpg").touch()
    folder = FolderDataset(tmp_path / "set")
    (tmp_path / "set").rename(tmp_path / "moved")
    with pytest.warns(UserWarning, match="whole inner dataset.*FileNotFoundError"):
        assert list(Dataset.from_tensors(str(tmp_path / "gone")).flat_map(TFRecordDataset).ignore_errors()) == []
    with pytest.warns(UserWarning, match="whole batch"):
        assert values(Dataset.range(1, 4).map(odd_only).batch(2).ignore_errors()) == [[3]]
    with pytest.warns(UserWarning, match="passed over 2 elements.*FileNotFoundError"):
        assert list(folder.ignore_errors()) == []
    with warnings.catch_warnings(action="error"):
        assert len(values(Dataset.range(50).map(odd_only).ignore_errors())) == 25


def stand_in(epoch, position, length):
    """The formula of docs/reference/formulas.md."""
    for attempt in itertools.count():
        key = _native.fold(zlib.crc32(b"ignore_errors"), attempt)
        if (drawn := _native.fold(_native.fold(key, epoch), position) % length) % 2:
            return drawn


@pytest.mark.filterwarnings("ignore:ignore_errors has replaced")
class TestReplace:
    ds = Dataset.range(20).map(odd_only).ignore_errors(replace=True)

    @pytest.mark.parametrize("epoch", [0, 5])
    def test_places_go_to_the_first_sound_draw(self, epoch):
        expected = [n if n % 2 else stand_in(epoch, n, 20) for n in range(20)]
        held = self.ds.at_epoch(epoch)
        assert values(held) == expected == [held[n] for n in range(len(held))] == values(held.batch(7).unbatch())

    def test_the_draws_are_frozen(self):
        assert values(self.ds)[::2] == [17, 5, 13, 9, 17, 3, 3, 15, 7, 1]

    def test_ranks_stay_in_step_and_it_resumes(self):
        whole = self.ds.shuffle(seed=0).batch(4).at_epoch(1)
        halves = zip(*(values(whole.distribute(2, rank)) for rank in (0, 1)), strict=True)
        assert [first + second for first, second in halves] == values(whole)
        check_resume(lambda: self.ds.shuffle().batch(3).prefetch())
        with pytest.raises(StateError, match="replace"):
            iter(self.ds).load_state_dict(iter(Dataset.range(20).map(odd_only).ignore_errors()).state_dict())

    def test_it_warns_before_a_zip_of_parts_that_may_belong_together(self):
        with pytest.warns(UserWarning, match="zip first"):
            Dataset.zip(self.ds, Dataset.range(20))

    @pytest.mark.filterwarnings("ignore:.*zip first")
    def test_a_failure_leaves_the_other_side_of_a_zip_alone(self):
        texts = Dataset.from_tensor_slices([b"1", b"x", b"3"]).decode(int).ignore_errors(replace=True)
        ours, theirs = Dataset.zip(texts, Dataset.from_tensor_slices([b"4", b"5", b"6"]).decode(int)).batch(3)[0]
        assert ours[1] in (1, 3) and ours[::2].tolist() == [1, 3] and theirs.tolist() == [4, 5, 6]

    def test_a_warning_counts_them(self):
        with pytest.warns(UserWarning) as caught:
            list(self.ds.batch(6))
        assert len(messages(caught)) == 10 and "replaced 10 elements" in messages(caught)[-1]

    def test_a_hundred_failed_attempts_raise(self):
        calls = []
        failing = Dataset.range(9).map(lambda x: calls.append(x) or 1 // 0).ignore_errors(replace=True)
        with pytest.raises(RuntimeError, match=r"Element 3 failed, and so did all 100.*ZeroDivisionError"):
            failing[3]
        assert len(calls) == 101
        with pytest.raises(RuntimeError, match="all 100"):
            list(failing.ignore_errors())

    @pytest.mark.parametrize(
        ("build", "message"),
        [
            (lambda ds: ds.batch(2).ignore_errors(replace=True), "before batch"),
            (lambda ds: ds.repeat().ignore_errors(replace=True), "finite"),
            (lambda ds: ds.filter(bool).ignore_errors(replace=True), "filter makes this dataset a stream"),
            (lambda ds: ds.ignore_errors(replace=True).cache().split([0.5, 0.5]), "Split first"),
        ],
    )
    def test_misuse_is_refused(self, build, message):
        with pytest.raises(ValueError, match=message):
            build(Dataset.range(4))


@contextlib.contextmanager
def handling(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


class Preempted(Exception):
    pass


def preempt(*_):
    raise Preempted


def signal_once(number):
    left = [1]
    return lambda x: (signal.raise_signal(number) if left and np.max(x) >= 5 and left.pop() else None, x)[1]


@pytest.mark.parametrize(
    "build",
    [
        lambda f: Dataset.range(9).map(f),
        lambda f: Dataset.range(9).map(f, batched=True),
        lambda f: Dataset.range(9).filter(lambda x: f(x) >= 0),
        lambda f: Dataset.from_generator(lambda: map(f, range(9))),
        lambda f: Dataset.from_tensor_slices([b"%d" % n for n in range(9)]).decode(lambda text: f(int(text))),
        lambda f: Dataset.range(9).map(f).cache(),
    ],
)
def test_a_request_to_stop_reaches_the_loop_from_inside_a_function_and_costs_no_element(build):
    elements, got = iter(build(signal_once(signal.SIGUSR1)).ignore_errors()), []
    with handling(signal.SIGUSR1, preempt):
        with pytest.raises(Preempted):
            got.extend(elements)
        assert got + list(elements) == list(range(9))


def test_a_functions_own_timeout_is_skipped_with_a_warning():
    with handling(signal.SIGALRM, preempt), pytest.warns(UserWarning, match="own timeout"):
        assert values(Dataset.range(7).map(signal_once(signal.SIGALRM)).ignore_errors()) == [0, 1, 2, 3, 4, 6]


def forgetful(number, frame):
    del number, frame
    raise Preempted


def one_off(*arguments):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    raise Preempted


@pytest.mark.parametrize("handler", [forgetful, one_off])
def test_a_handler_is_known_though_it_drops_its_arguments_or_unhooks_itself(handler):
    # No frame of the user's stands between plait and this function.
    ds = Dataset.from_tensors(int(signal.SIGALRM)).map(signal.raise_signal).ignore_errors()
    with handling(signal.SIGALRM, handler), pytest.raises(Preempted):
        list(ds)
