"""An element's error takes only that element's place, and says where it is from."""

import numpy as np
import pytest
from support import outcomes, stream, values, write_records

from plait import Dataset, TFRecordDataset
from plait.io import FixedLenFeature, serialize_example

FEATURES = {"n": FixedLenFeature((), np.int64)}


# Each stage, what it takes for a number, and what it gives for it.
CONVERSIONS = {
    "parse": (lambda ds: ds.parse(FEATURES), lambda n: serialize_example({"n": n}), lambda n: {"n": n}),
    "select": (Dataset.range(100, 200).select, int, lambda n: 100 + n),
    "read_files": (Dataset.read_files, str, lambda n: b"%d" % n),
}


@pytest.mark.parametrize("source", [Dataset.from_sequence, stream])
@pytest.mark.parametrize("stage", CONVERSIONS)
def test_a_value_of_the_wrong_type_fails_alone(stage, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convert, given, made = CONVERSIONS[stage]
    for n in range(50):
        (tmp_path / str(n)).write_text(str(n))
    ds = convert(source([None if n == 30 else given(n) for n in range(50)]))
    found = outcomes(ds)
    error = found.pop(30)
    assert found == values(ds.ignore_errors()) == [made(n) for n in range(50) if n != 30]
    assert isinstance(error, TypeError)
    assert error.__notes__ == [f"plait: in {stage}, at element 30"]


def picky(element):
    if (element["n"] == 30).any():
        raise KeyError("thirty")
    return element


CALLS = {
    "map": lambda ds: ds.map(picky),
    "batched map": lambda ds: ds.map(picky, batched=True),
    "random_map": lambda ds: ds.random_map(lambda element, rng: picky(element)),
    "filter": lambda ds: ds.filter(picky),
    "take_while": lambda ds: ds.take_while(picky),
    "flat_map": lambda ds: ds.flat_map(lambda element: Dataset.from_tensors(picky(element))),
    "scan": lambda ds: ds.scan(0, lambda state, element: (state, picky(element))),
    "group_by_window": lambda ds: ds.group_by_window(lambda element: len(picky(element)), lambda _, group: group, 4),
    "bucket": lambda ds: ds.bucket_by_sequence_length(lambda element: len(picky(element)), [5], [4, 4]),
}


@pytest.mark.parametrize("stage", CALLS)
def test_the_error_of_a_users_function_names_the_file_and_record(stage, tmp_path):
    path = write_records(tmp_path / "numbers", [{"n": n} for n in range(50)])
    ds = CALLS[stage](TFRecordDataset(path).skip(10).parse(FEATURES))
    (error,) = (outcome for outcome in outcomes(ds) if isinstance(outcome, Exception))
    (note,) = error.__notes__
    assert note.endswith(f"at element 20 ({path}, record 30)")
