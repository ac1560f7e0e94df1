"""What each spec accepts and gives, and the errors that say where a record does not fit."""

import pickle

import numpy as np
import pytest
from protos import entry, field, packed
from support import messages, plain, stream, values, write_records

from plait import Dataset, ParseError, Ragged, TensorSpec, TFRecordDataset
from plait.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    LabelsFeature,
    RaggedFeature,
    RawFeature,
    VarLenFeature,
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
    serialize_example,
)

I64, F32 = np.int64, np.float32
NO_INTS = np.empty(0, I64)


def one(value, feature):
    """A value read by the parser of single records, which `Dataset.parse` must agree with."""
    record = serialize_example({} if value is None else {"x": value})
    ds = Dataset.from_tensor_slices([record]).parse({"x": feature})
    try:
        found = parse_single_example(record, {"x": feature})["x"]
    except ParseError:
        with pytest.raises(ParseError):
            ds[0]
        raise
    assert repr(ds[0]["x"]) == repr(found)
    return found


def many(rows, feature):
    return parse_example([serialize_example({"x": row}) for row in rows], {"x": feature})["x"]


@pytest.mark.parametrize(
    ("value", "feature", "expected"),
    [
        (7, FixedLenFeature((), I64), I64(7)),
        ([1, 2, 3, 4], FixedLenFeature([2, 2], I64), np.array([[1, 2], [3, 4]])),
        (None, FixedLenFeature((2, 2), F32, [1, 2, 3, 4]), np.array([[1, 2], [3, 4]], F32)),
        (None, FixedLenFeature((), bytes, "é"), "é".encode()),
        (None, FixedLenFeature((), bytes, ""), b""),
        ([b"a\0", b""], FixedLenFeature((2,), bytes), np.array([b"a\0", b""], object)),
        (None, VarLenFeature(F32), np.empty(0, F32)),
        (NO_INTS, VarLenFeature(I64), NO_INTS),
        (None, FixedLenSequenceFeature((2,), I64, True), np.empty((0, 2), I64)),
        (np.arange(4, dtype=np.int16).tobytes(), RawFeature((2, 2), np.int16), np.array([[0, 1], [2, 3]], np.int16)),
        (np.float64(0.1).tobytes(), RawFeature((), np.float64), np.float64(0.1)),
        (bytes(range(4)), RawFeature((2, None), np.uint8), np.array([[0, 1], [2, 3]], np.uint8)),
        (b"", RawFeature((None, 3), F32), np.empty((0, 3), F32)),
        (b"\0\1", RawFeature((None,), ">u2"), np.array([1], ">u2")),
        (2, LabelsFeature([2, 0]), np.array([1, 0], F32)),
        ([0, 0, 9], LabelsFeature([2, 0]), np.array([0, 1], F32)),
        ("3#17#99", LabelsFeature([17, 5, 3], sep="#"), np.array([1, 0, 1], F32)),
        (["cat, é", "x"], LabelsFeature(["é", "dog", b"cat"], sep=","), np.array([1, 0, 1], F32)),
        (-1, LabelsFeature(["-1", "1"]), np.array([1, 0], F32)),
        (None, LabelsFeature(range(2), on_empty="ignore"), np.zeros(2, F32)),
    ],
)
def test_values(value, feature, expected):
    assert repr(one(value, feature)) == repr(expected)
    assert repr(one(value, pickle.loads(pickle.dumps(feature)))) == repr(expected)


@pytest.mark.parametrize(
    ("value", "feature", "message"),
    [
        (None, FixedLenFeature((), I64), "is missing"),
        ([1, 2], FixedLenFeature((), I64), "has 2 integers.*VarLenFeature"),
        ([1.0], FixedLenFeature((2,), F32, [0, 0]), r"has 1 float, but shape \(2,\) needs 2"),
        ([b"a", b"b"], FixedLenFeature((), bytes), "has 2 strings"),
        (1, FixedLenFeature((), F32), "holds int64"),
        (1.0, VarLenFeature(bytes), "holds float32"),
        ([1, 2, 3], FixedLenSequenceFeature((2,), I64, True), "has 3 integers.*a multiple of 2"),
        (b"abc", RawFeature((2,), np.int16), "has 3 bytes.*needs 4"),
        (b"abc", RawFeature((None,), np.int16), "has 3 bytes.*a multiple of 2"),
        ([b"a", b"b"], RawFeature((1,), np.uint8), "has 2 strings"),
        (None, RawFeature((None,), np.uint8), "is missing"),
        (5, LabelsFeature(range(2), on_empty="raise"), "has no label"),
        (1.0, LabelsFeature(range(2)), "holds float32"),
    ],
)
def test_records_that_do_not_fit(value, feature, message):
    with pytest.raises(ParseError, match=f"^'x' {message}") as caught:
        one(value, feature)
    assert caught.value.feature == "x"


@pytest.mark.parametrize(
    ("feature", "error"),
    [
        (FixedLenFeature((), np.int32), TypeError),
        (VarLenFeature(np.float64), TypeError),
        (FixedLenFeature((0,), I64), ValueError),
        (FixedLenFeature((None,), I64), ValueError),
        (FixedLenFeature((2,), I64, 0), ValueError),
        (FixedLenFeature((), I64, 1.5), ValueError),
        (FixedLenSequenceFeature((), I64), ValueError),
        (RawFeature((None, None), np.uint8), ValueError),
        (RawFeature((1,), bytes), TypeError),
        (LabelsFeature([1, "1"]), ValueError),
        (LabelsFeature([1], on_empty="skip"), ValueError),
        (RaggedFeature(I64, partitions=["n"]), TypeError),
        (RaggedFeature(I64, partitions=[RaggedFeature.UniformRowLength(0)]), ValueError),
        (FixedLenFeature, TypeError),
        (I64, TypeError),
    ],
)
def test_a_wrong_spec_is_refused_when_the_pipeline_is_built(feature, error):
    with pytest.raises(error, match="Feature 'x'"):
        Dataset.from_tensor_slices([b""]).parse({"x": feature})


def test_a_spec_that_is_changed_between_calls():
    record, spec = serialize_example({}), {"x": FixedLenFeature([1], I64, [1])}
    assert plain(parse_single_example(record, spec)) == {"x": [1]}
    spec["x"].default_value[0] = 2
    assert plain(parse_single_example(record, spec)) == {"x": [2]}


def test_batches():
    assert isinstance(rows := many([[1, 1, 1], NO_INTS, None], VarLenFeature(I64)), Ragged)
    assert plain(rows) == [[1, 1, 1], [], []] and rows[1].dtype == I64
    assert plain(many([[1, 2], None], FixedLenSequenceFeature((), I64, True, -1))) == [[1, 2], [-1, -1]]
    assert plain(many([["a"], None], FixedLenSequenceFeature((), bytes, True))) == [[b"a"], [b""]]
    assert plain(many([b"ab", b""], RawFeature((None,), np.uint8))) == [[97, 98], []]
    assert many([], FixedLenFeature((2,), I64)).shape == (0, 2) and len(many([], VarLenFeature(I64))) == 0


def test_nuls_and_empty_lists_through_a_file(tmp_path):
    rows = [{"b": bytes(4096), "n": [1, 1, 1]}, {"b": b"a\0", "n": NO_INTS}]
    ds = TFRecordDataset(write_records(tmp_path / "a", rows)).parse()
    assert values(ds) == values(rows) and ds[1]["n"].dtype == I64
    assert values(ds.batch(2)) == [{"b": [bytes(4096), b"a\0"], "n": [[1, 1, 1], []]}]
    assert values(ds.padded_batch(2))[0]["n"] == [[1, 1, 1], [0, 0, 0]]


def test_a_record_with_no_label_warns_once_with_its_place(tmp_path):
    path = write_records(tmp_path / "a", [{"y": 0}, {"y": 7}, {"y": 8}])
    with pytest.warns(match=r"a, record 1.*'y' has no label") as caught:
        assert values(TFRecordDataset(path).parse({"y": LabelsFeature(range(2))}).batch(3))[0]["y"][1] == [0, 0]
    assert len(messages(caught)) == 1


SPEC = {"x": FixedLenFeature((), I64)}
PIPELINES = {
    "parse": lambda ds: ds.parse(SPEC),
    "shuffled": lambda ds: ds.shuffle(seed=0).parse(SPEC).batch(4).prefetch(),
    "batch first": lambda ds: ds.batch(4).parse(SPEC),
    "filtered": lambda ds: ds.filter(len).parse(SPEC),
    "single in a map": lambda ds: ds.shuffle(seed=0).map(lambda record: parse_single_example(record, SPEC)),
    "batch in a map": lambda ds: ds.shuffle(seed=0).batch(4).map(lambda records: parse_example(records, SPEC)),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_an_error_names_file_record_and_feature(tmp_path, pipeline):
    paths = [
        write_records(tmp_path / "a", [{"x": 1}] * 3),
        write_records(tmp_path / "b", [{"x": 1}] * 2 + [{"x": [1, 2]}]),
    ]
    with pytest.raises(ParseError) as caught:
        values(PIPELINES[pipeline](TFRecordDataset(paths)))
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.path, error.record, error.feature) == (str(paths[1]), 2, "x")
        assert str(error).startswith(f"{paths[1]}, record 2: 'x' has 2 integers")


def test_an_error_with_no_file_gives_the_position():
    records = [serialize_example({"x": 1}), b""]
    for parse in (lambda: parse_example(records, SPEC), lambda: values(stream(records).parse(SPEC))):
        with pytest.raises(ParseError, match=r"^record 1: 'x' is missing"):
            parse()


SEQUENCES = [serialize_example({"x": 1}, {"t": [[1, 2], [3, 4]]}), serialize_example({"x": 2}, {"t": [[5, 6]]})]


def test_dense_lists_are_padded_and_have_lengths():
    lists = {"t": FixedLenSequenceFeature((2,), I64), "u": VarLenFeature(F32)}
    assert plain(parse_sequence_example(SEQUENCES, SPEC, lists)) == (
        {"x": [1, 2]},
        {"t": [[[1, 2], [3, 4]], [[5, 6], [0, 0]]], "u": [[], []]},
        {"t": [2, 1]},
    )
    assert plain(parse_sequence_example(SEQUENCES[1], SPEC, lists)) == ({"x": 2}, {"t": [[5, 6]], "u": []}, {"t": 1})
    ds = Dataset.from_tensor_slices(SEQUENCES).parse(SPEC, lists)
    assert isinstance(ds.batch(2)[0][1]["t"], Ragged) and ds.padded_batch(2)[0][1]["t"].shape == (2, 2, 2)
    assert ds.element_spec[1]["t"] == TensorSpec((None, 2), I64)


def test_a_sequence_example_read_as_an_example_shows_its_context():
    assert plain(parse_single_example(SEQUENCES[0], {**SPEC, "t": VarLenFeature(I64)})) == {"x": 1, "t": []}


def test_steps():
    def steps(record, feature):
        return plain(parse_single_sequence_example(record, None, {"t": feature})[1]["t"])

    uneven, pair = serialize_example({}, {"t": [[1, 2], NO_INTS, None, [3]]}), FixedLenSequenceFeature((2,), I64)
    assert steps(uneven, VarLenFeature(I64)) == steps(uneven, RaggedFeature(I64)) == [[1, 2], [], [], [3]]
    assert steps(b"", pair._replace(allow_missing=True)) == steps(serialize_example({}, {"t": []}), pair) == []
    assert steps(field(2, entry(b"t", field(1, field(3, packed(1), packed(2))))), pair) == [[1, 2]]
    for record, message in [
        (b"", "allow_missing"),
        (uneven, "in step 1"),
        (serialize_example({}, {"t": [None]}), "in step 0"),
    ]:
        with pytest.raises(ParseError, match=message):
            steps(record, pair)
    with pytest.raises(ValueError, match="no default_value"):
        steps(uneven, pair._replace(default_value=0))


@pytest.mark.parametrize("empty", [[], (), range(0)])
def test_an_empty_sequence_is_not_written_as_floats(empty):
    record = serialize_example({"n": empty})
    assert record == serialize_example({"n": None})
    assert parse_single_example(record, {"n": VarLenFeature(I64)})["n"].tolist() == []
