"""Hundreds of shards, and compressed files that are inflated side by side."""

import gzip
import threading
import tracemalloc

import numpy as np
import pytest
from support import write_records

from plait import DataLossError, FixedLengthRecordDataset, TextLineDataset, TFRecordDataset, _native
from plait._storage.data_file import DataFile
from plait.io import FixedLenFeature, RawFeature
from plait.testing import check_resume

READERS = [
    pytest.param(TFRecordDataset, _native.frame, id="records"),
    pytest.param(TextLineDataset, lambda row: row + b"\n", id="lines"),
    pytest.param(lambda names: FixedLengthRecordDataset(names, 8), bytes, id="fixed"),
]


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setenv("PLAIT_NUM_THREADS", "4")


def gzipped(folder, pack, counts):
    rows = [[b"%02d.%05d" % (file, number) for number in range(count)] for file, count in enumerate(counts)]
    for file, own in enumerate(rows):
        (folder / f"{file:02}").write_bytes(gzip.compress(b"".join(map(pack, own))))
    return rows


@pytest.mark.parametrize(("reader", "pack"), READERS)
def test_later_gzip_files_are_begun_on_other_threads_and_keep_their_order(tmp_path, monkeypatch, reader, pack):
    rows = gzipped(tmp_path, pack, [3, 0, 50_000, 1, 7, 0, 20, 4, 4])
    ds, threads, plain_open = reader(tmp_path), set(), DataFile.open

    def noting(*arguments):
        threads.add(threading.current_thread().name)
        return plain_open(*arguments)

    monkeypatch.setattr(DataFile, "open", noting)
    assert list(iter(ds)) == [row for own in rows for row in own]
    assert any(name.startswith("plait-inflate") for name in threads)


@pytest.mark.parametrize(("reader", "pack"), READERS)
def test_damage_in_a_later_gzip_file_comes_in_its_place(tmp_path, reader, pack):
    rows = gzipped(tmp_path, pack, [3, 2, 4, 5])
    (tmp_path / "02").write_bytes((tmp_path / "02").read_bytes()[:12])
    found = iter(reader(tmp_path))
    assert [next(found) for _ in range(5)] == rows[0] + rows[1]
    with pytest.raises(DataLossError, match="02"):
        next(found)
    assert list(found) == rows[3]


@pytest.mark.parametrize(("reader", "pack"), READERS)
def test_gzip_files_that_were_begun_resume(tmp_path, reader, pack):
    gzipped(tmp_path, pack, [2, 0, 3, 1, 2])
    check_resume(lambda: reader(tmp_path).batch(2))


def test_unmapped_shards_are_opened_once(tmp_path, monkeypatch):
    monkeypatch.setattr(_native, "mapped_segment", lambda *_: None)
    rows = [b"%04d" % number for number in range(2048)]
    for shard in range(1024):
        (tmp_path / f"{shard:04}").write_bytes(b"".join(map(_native.frame, rows[2 * shard : 2 * shard + 2])))
    ds = TFRecordDataset(tmp_path).shuffle(seed=0)
    assert len(ds) == 2048
    for path in tmp_path.iterdir():
        path.unlink()
    assert sorted(ds) == rows


@pytest.mark.parametrize("use", ["decoded", "dropped"])
def test_no_bytes_are_made_only_to_be_discarded(tmp_path, use):
    size = 1 << 20
    path = write_records(tmp_path / "a", [{"large": bytes(size), "id": number} for number in range(4)])
    spec = {"id": FixedLenFeature((), np.int64)} | ({"large": FixedLenFeature((), bytes)} if use == "decoded" else {})
    ds = TFRecordDataset(path).parse(spec).shuffle(seed=0)
    ds = (ds.decode({"large": RawFeature((size,), np.uint8)}) if use == "decoded" else ds).batch(4)
    next(iter(ds))
    tracemalloc.start()
    try:
        batch = next(iter(ds))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sorted(batch["id"]) == [0, 1, 2, 3] and peak < size
