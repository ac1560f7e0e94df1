"""Local files that fail for a while: lost pages, vanished shards and an emptied cache folder."""

import gzip
import os
import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import values, write_tar

from plait import (
    DataLossError,
    Dataset,
    FixedLengthRecordDataset,
    TarDataset,
    TextLineDataset,
    TFRecordDataset,
    TokenDataset,
    _native,
)
from plait._core.faults import Fault, fault_of
from plait._core.fused.byte_column import ByteColumn
from plait._formats.tfrecord import indexing

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs mapped files"),
    pytest.mark.filterwarnings("ignore:ignore_errors"),
]

RECORDS = [b"%04d" % number + random.Random(number).randbytes(996) for number in range(6000)]
DATA = b"".join(map(_native.frame, RECORDS))
CUT = 4096 * 1200
WHOLE = CUT // 1016


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    return tmp_path / "data"


def restore(path):
    with path.open("r+b") as file:
        file.write(DATA)


def test_a_cut_loses_only_its_own_records_and_only_while_it_lasts(path):
    ds = TFRecordDataset(path)
    len(ds)
    os.truncate(path, CUT)
    for number in (5999, WHOLE):
        with pytest.raises(DataLossError, match="was cut") as caught:
            ds[number]
        assert caught.value.record == number
    assert list(ds.take(WHOLE)) == RECORDS[:WHOLE]
    assert sorted(iter(ds.shuffle(seed=0).ignore_errors())) == RECORDS[:WHOLE]
    restore(path)
    assert sorted(ds.shuffle().prefetch()) == RECORDS


def test_zeros_in_place_of_bytes_that_were_checked_are_never_given_out(path):
    ds = TFRecordDataset(path)
    finish = ByteColumn(ds._node.table.spans(np.array([5999]))).start()
    os.truncate(path, CUT)
    with pytest.raises(DataLossError):
        ds[5999]
    restore(path)
    with pytest.raises(OSError, match="data") as caught:
        finish()
    assert fault_of(caught.value) is Fault.OUTSIDE
    assert ds[5999] == RECORDS[5999]


@pytest.mark.parametrize("use", [lambda ds: list(iter(ds)), lambda ds: sorted(ds.shuffle())])
@pytest.mark.parametrize(("on_error", "step"), [("raise", "scan"), ("skip", "salvage")])
@pytest.mark.filterwarnings("error")
def test_a_passing_fault_in_the_walk_of_a_file_is_not_damage(path, monkeypatch, use, on_error, step):
    real = getattr(_native, step)

    def failing_once(*arguments):
        monkeypatch.setattr(_native, step, real)
        os.truncate(path, 8192)
        found = real(*arguments)
        restore(path)
        return found

    monkeypatch.setattr(_native, step, failing_once)
    assert use(TFRecordDataset(path, on_error=on_error)) == RECORDS


def test_a_file_that_faults_and_cannot_be_opened_again_is_no_elements_fault(path):
    ds = TFRecordDataset(path)
    len(ds)
    os.truncate(path, CUT)
    path.unlink()
    with pytest.raises(DataLossError, match="removed"):
        list(iter(ds.shuffle(seed=0).ignore_errors()))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_lasting_read_error_is_an_os_error():
    # Nothing is mapped at address 0, so reading there gives EIO.
    with open("/proc/self/mem", "rb", buffering=0) as file:
        segment = _native.file_segment("disk", file.name, file.fileno(), 100)
    spans = _native.Spans.of(segment, np.zeros(1, np.uint64), np.full(1, 50, np.uint64), np.zeros(1, np.int64), None)
    with pytest.raises(OSError, match=r"Input/output error.*disk"):
        ByteColumn(spans).force()


def run(path, script):
    start = f"import faulthandler, mmap, os, signal, plait\npath = {str(path)!r}\nds = plait.TFRecordDataset(path)\n"
    return subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True, timeout=60)


def test_a_bus_error_that_is_not_ours_goes_to_its_owner_every_time(path):
    script = """
seen = []
for owner in "ab":
    signal.signal(signal.SIGBUS, lambda *_, owner=owner: seen.append(owner))
    for _ in range(3):
        ds[0]
        signal.raise_signal(signal.SIGBUS)
os.truncate(path, 0)
try:
    ds[5000]
except plait.DataLossError:
    print("".join(seen))
"""
    assert run(path, script).stdout == "aaabbb\n"


@pytest.mark.parametrize("before", ["ds[0]", "faulthandler.enable(); ds[0]", "ds[0]; faulthandler.enable(); ds[0]"])
def test_a_fault_in_anothers_mapping_ends_the_process(path, before):
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
{before}
with open(path, "r+b") as file:
    theirs = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
theirs[9000]
"""
    done = run(path, script)
    assert (done.returncode, done.stderr.count("Fatal Python error")) == (-signal.SIGBUS, before.count("enable"))


@pytest.fixture
def unmapped_copies(tmp_path, monkeypatch):
    """More compressed files than plait holds descriptors for, in a process that has no mappings left."""
    monkeypatch.setattr(_native, "mapped_segment", lambda *_: None)
    for number in range(140):
        (tmp_path / f"{number:03d}").write_bytes(gzip.compress(_native.frame(b"%03d" % number) * 2))
    usual = _native.set_most_open_files(128)
    yield TFRecordDataset(tmp_path)
    _native.set_most_open_files(usual)


def test_reading_goes_on_after_the_cache_folder_is_emptied(unmapped_copies, cache_dir, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_SIZE", str(140 * 38))
    reader, found = iter(unmapped_copies.shuffle(seed=0).batch(70).prefetch()), []
    for batch in reader:
        shutil.rmtree(cache_dir, ignore_errors=True)
        found += batch.tolist()
    assert sorted(found) == sorted(unmapped_copies) == [b"%03d" % (number // 2) for number in range(280)]


def test_a_lost_copy_is_not_made_from_another_version(unmapped_copies, tmp_path, cache_dir):
    len(unmapped_copies)
    shutil.rmtree(cache_dir)
    for file in tmp_path.iterdir():
        file.write_bytes(gzip.compress(_native.frame(b"new") * 2))
    with pytest.raises(DataLossError, match="replaced"):
        list(iter(unmapped_copies.ignore_errors()))


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_the_cache_folder_is_emptied_while_a_copy_is_made(path, cache_dir, monkeypatch, on_error):
    monkeypatch.setenv("PLAIT_CACHE_SIZE", str(len(DATA)))
    path.write_bytes(gzip.compress(DATA, 0))
    copied = indexing.copied
    monkeypatch.setattr(indexing, "copied", lambda *given: shutil.rmtree(cache_dir, True) or copied(*given))
    assert sorted(TFRecordDataset(path, on_error=on_error).shuffle()) == RECORDS


@pytest.mark.parametrize(
    ("reader", "pack"),
    [
        (TFRecordDataset, _native.frame),
        (TextLineDataset, lambda row: row + b"\n"),
        (lambda names: FixedLengthRecordDataset(names, 1), gzip.compress),
    ],
)
def test_a_vanished_shard_is_never_passed_over(tmp_path, reader, pack):
    for name in "abc":
        (tmp_path / name).write_bytes(pack(name.encode()))
    rows = iter(reader([tmp_path / name for name in "abc"]).ignore_errors())
    rows.state_dict()
    (tmp_path / "b").rename(tmp_path / "away")
    assert next(rows) == b"a"
    with pytest.raises(FileNotFoundError):
        next(rows)
    (tmp_path / "away").rename(tmp_path / "b")
    assert list(rows) == [b"b", b"c"]


def test_a_name_that_leads_nowhere_is_its_own_fault(path):
    names = Dataset.from_tensor_slices([f"{path}-missing", str(path)])
    assert list(iter(TFRecordDataset(names).ignore_errors())) == RECORDS
    assert list(iter(names.read_files().ignore_errors())) == [DATA]


def _fixed(path):
    path.write_bytes(bytes(range(1, 201)) * 200)
    return FixedLengthRecordDataset(path, 10)


def _tokens(path):
    np.arange(1, 20_001, dtype=np.uint16).tofile(path)
    return TokenDataset(path, 5, dtype=np.uint16)


def _tar(path):
    return TarDataset(write_tar(path, [(f"{number}.x", b"x" * 500) for number in range(40)]), ["x"])


@pytest.mark.parametrize("size", [5000, 39_000])
@pytest.mark.parametrize("make", [_fixed, _tokens, _tar])
def test_a_cut_in_a_file_without_checksums_gives_no_zeros(tmp_path, make, size):
    ds = make(tmp_path / "unchecked")
    whole = values(ds[at] for at in range(len(ds)))
    os.truncate(tmp_path / "unchecked", size)
    lost = min(len(ds) * size // 40_000 + 1, len(ds) - 1)
    with pytest.raises(DataLossError, match="was cut"):
        ds[lost]
    assert values([ds[lost - 4]]) == [whole[lost - 4]]
