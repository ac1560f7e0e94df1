"""`parse()` with no spec."""

import numpy as np
import pytest
from support import plain, stream, values, write_records

import plait.io
from plait import ParseError, Ragged, TensorSpec, TFRecordDataset
from plait._ops.transform import infer_spec
from plait.io import serialize_example

USES = {
    "alone": lambda ds: ds,
    "batched": lambda ds: ds.shuffle(seed=0).batch(7).prefetch(),
    "padded": lambda ds: ds.padded_batch(7),
    "blended": lambda ds: ds.mixup(keys=["x"], seed=0).batch(7),
}


def parsed(tmp_path, rows):
    return TFRecordDataset(write_records(tmp_path / "a", rows)).parse()


def test_scalars_shapes_and_variable_lengths(tmp_path):
    common = {"z": 1.0, "pair": ["a", "b"], "never": None}
    rows = [{**common, "some": 1, "varies": [1]}, {**common, "varies": [1, 2], "empty": np.empty(0, np.float32)}]
    ds = parsed(tmp_path, rows)
    assert list(ds.element_spec.items()) == [
        ("empty", TensorSpec((None,), np.float32)),
        ("pair", TensorSpec((2,), bytes)),
        ("some", TensorSpec((None,), np.int64)),
        ("varies", TensorSpec((None,), np.int64)),
        ("z", TensorSpec((), np.float32)),
    ]
    assert isinstance(ds.batch(2)[0]["some"], Ragged)
    assert values(stream(list(map(serialize_example, rows))).parse()) == values(ds)


def test_a_key_that_is_missing_once_in_thousands(tmp_path):
    records = [serialize_example({"x": 1, "y": 2})] * 5000
    records[4321] = serialize_example({"x": 1})
    ds = parsed(tmp_path, records)
    assert plain(ds[4321]) == {"x": 1, "y": []}
    assert TFRecordDataset(tmp_path / "a").shuffle().take(3).parse().element_spec == ds.element_spec


def test_sequence_examples(tmp_path):
    lists = [{"xy": [[1, 2]], "words": [["a"], ["b", "c"]]}, {"words": []}]
    ds = parsed(tmp_path, [serialize_example({"id": 1}, steps) for steps in lists])
    assert values(ds) == [
        ({"id": 1}, {"words": [[b"a"], [b"b", b"c"]], "xy": [[1, 2]]}),
        ({"id": 1}, {"words": [], "xy": []}),
    ]
    assert ds.element_spec[1]["xy"] == TensorSpec((None, 2), np.int64)


def test_a_changed_file_is_surveyed_again(tmp_path):
    assert values(parsed(tmp_path, [{"x": 1}])) == [{"x": 1}]
    assert values(parsed(tmp_path, [{"y": [1, 2]}])) == [{"y": [1, 2]}]


@pytest.mark.parametrize(("odd", "key"), [({"x": [1, 2]}, "x"), ({}, "x"), ({"x": 1, "new": "a"}, "new")])
@pytest.mark.parametrize("use", USES)
def test_a_record_beyond_the_survey_prints_a_spec_that_works(tmp_path, monkeypatch, odd, key, use):
    monkeypatch.setattr(infer_spec, "SURVEY_BYTES", 300)
    with pytest.raises(ParseError) as caught:
        values(USES[use](parsed(tmp_path, [{"x": 1}] * 3 + [odd] + [{"x": 1}] * 500)))
    error = caught.value
    assert str(error).count("\nparse(") == 1
    assert (error.path, error.record, error.feature) == (str(tmp_path / "a"), 3, key)
    names = {**vars(plait.io), "np": np, "parse": TFRecordDataset(tmp_path / "a").parse}
    assert len(values(eval(str(error)[str(error).index("\nparse(") :], names))) == 504


def test_the_survey_of_a_large_file_reaches_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(infer_spec, "SURVEY_BYTES", 300)
    assert list(parsed(tmp_path, [{"x": 1}] * 500 + [{"x": 1, "late": 1}]).element_spec) == ["late", "x"]


def test_a_key_with_two_kinds_is_an_error_at_the_rarer(tmp_path):
    with pytest.raises(ParseError, match="record 1: 'x' holds float32"):
        values(parsed(tmp_path, [{"x": 1}, {"x": 1.0}, {"x": 2}]))


def test_records_that_are_not_examples(tmp_path):
    with pytest.raises(ParseError, match="record 0: the record is not an Example"):
        values(parsed(tmp_path, [b"hello", b"world"]))
