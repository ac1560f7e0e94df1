"""What the extension must get right by itself, whatever the Python around it does."""

import os
import sys

import numpy as np
import pytest

from plait import DataLossError, Dataset, FixedLengthRecordDataset, _native
from plait._core import errors
from plait._storage import data_file


@pytest.mark.parametrize("kind", [np.timedelta64, np.datetime64])
def test_a_time_keeps_its_unit_in_a_batch(kind):
    times = [kind(1, "s"), kind(5, "ms"), kind(2, "h")]
    rows = [{"time": time} for time in times]
    for dataset in (Dataset.from_generator(lambda: rows), Dataset.from_sequence(rows).map(dict)):
        (batch,) = dataset.batch(3)
        assert list(batch["time"]) == times


def interrupted(*_):
    raise KeyboardInterrupt


def test_an_interrupt_while_a_data_error_is_made_keeps_its_type():
    _native.set_error_factory(interrupted)
    try:
        with pytest.raises(KeyboardInterrupt):
            _native.tensor_header(b"\xff")
    finally:
        _native.set_error_factory(errors._from_native)


@pytest.fixture
def rewritten(tmp_path, monkeypatch):
    """Records of a file that is opened for each read, and has been written again within the same second."""
    if sys.platform == "win32":
        pytest.skip("needs a file's time in nanoseconds")
    monkeypatch.setattr(_native, "mapped_segment", lambda *_: None)
    usual, path, second = _native.set_most_open_files(0), tmp_path / "records", 1_700_000_000 * 10**9
    try:
        path.write_bytes(b"old")
        os.utime(path, ns=(second, second))
        records = FixedLengthRecordDataset(path, 3)
        assert records[0] == b"old"
        path.write_bytes(b"new")
        os.utime(path, ns=(second, second + 10**6))
        yield records
    finally:
        _native.set_most_open_files(usual)


def test_a_file_that_is_rewritten_within_a_second_is_noticed(rewritten):
    with pytest.raises(DataLossError, match="replaced"):
        rewritten[0]


def test_an_interrupt_while_a_lost_file_is_reported_keeps_its_type(rewritten, monkeypatch):
    monkeypatch.setattr(data_file, "gone", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rewritten[0]
