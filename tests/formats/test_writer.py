"""A record file appears whole, on a clean close, or not at all."""

import gc
import gzip
import os
import zlib

import pytest
from support import values, write_records

from plait import TFRecordDataset
from plait.io import TFRecordWriter

FRAMES = bytes.fromhex("0300000000000000 b099490e 616263 6e57f121 0000000000000000 29039807 d8ea82a2")


@pytest.mark.parametrize(
    ("options", "inflate"), [(None, bytes), ("", bytes), ("gzip", gzip.decompress), ("ZLIB", zlib.decompress)]
)
def test_the_bytes_are_tensorflows(tmp_path, options, inflate):
    assert inflate(write_records(tmp_path / "a", [bytearray(b"abc"), b""], options).read_bytes()) == FRAMES
    assert inflate(write_records(tmp_path / "a", [], options).read_bytes()) == b""


def test_the_file_appears_on_close(tmp_path):
    writer = TFRecordWriter(tmp_path / "a")
    writer.write(b"abc")
    writer.flush()
    with pytest.raises(FileNotFoundError):
        TFRecordDataset(tmp_path)
    writer.close()
    writer.close()
    assert os.listdir(tmp_path) == ["a"]
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"")


def test_an_exception_leaves_the_earlier_file(tmp_path):
    path = write_records(tmp_path / "a", [b"old"])
    with pytest.raises(KeyError), TFRecordWriter(path) as writer:
        writer.write(b"new")
        raise KeyError
    assert os.listdir(tmp_path) == ["a"] and values(TFRecordDataset(path)) == [b"old"]


def test_a_writer_that_is_never_closed_warns(tmp_path):
    with pytest.warns(match="never closed"):
        TFRecordWriter(tmp_path / "a").write(b"abc")
        gc.collect()
    assert os.listdir(tmp_path) == []


def test_after_a_full_disk_close_does_not_pretend(tmp_path):
    resource = pytest.importorskip("resource")
    writer, limits = TFRecordWriter(tmp_path / "a"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            writer.write(bytes(2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(OSError, match="an earlier write failed"):
        writer.close()
    assert os.listdir(tmp_path) == []


def test_wrong_arguments(tmp_path):
    for error, arguments in [
        (FileNotFoundError, [tmp_path / "no" / "a"]),
        (IsADirectoryError, [tmp_path]),
        (ValueError, [tmp_path / "a", "LZ4"]),
    ]:
        with pytest.raises(error):
            TFRecordWriter(*arguments)
    with TFRecordWriter(tmp_path / "a") as writer, pytest.raises(TypeError, match="must be bytes"):
        writer.write({"x": 1})


def test_a_url(tmp_path):
    store, url = pytest.importorskip("fsspec").filesystem("memory"), f"memory://{tmp_path.name}/a"
    with TFRecordWriter(url, storage_options={}) as writer:
        writer.write(b"abc")
        writer.write(b"")
        assert not store.exists(url)
    assert store.cat(url) == FRAMES
    store.rm(url)
