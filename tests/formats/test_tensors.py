"""Serialized tensors and raw bytes."""

import contextlib
import random
import struct

import numpy as np
import pytest
from protos import field, varint
from support import plain, values, write_records

from plait import ParseError, TensorSpec, TFRecordDataset
from plait.io import TensorFeature, decode_raw, parse_example, parse_tensor, serialize_example, serialize_tensor

DTYPES = [np.dtype(code) for code in "?bBhHiIlLefdFD"]
ARRAYS = [
    *(np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(t) for t in DTYPES for shape in [(), (2, 3), (0, 2)]),
    np.array([[b"a\0"], [b""]], object),
    np.empty((0,), object),
]


def proto(dtype, shape, *rest):
    return b"\x08" + varint(dtype) + field(2, *(field(2, b"\x08" + varint(axis)) for axis in shape)) + b"".join(rest)


def out_type(array):
    return bytes if array.dtype == object else array.dtype


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.array([[1, 2]], np.int16), "0805 1208 12020801 12020802 2204 01000200"),
        (np.array([[1], [2]], ">i2").T, "0805 1208 12020801 12020802 2204 01000200"),
        (1.0, "0801 1200 2204 0000803f"),
        ("a", "0807 1200 420161"),
        (np.empty((0, 2), np.float32), "0801 1206 1200 12020802"),
    ],
)
def test_the_bytes_are_tensorflows(value, text):
    assert serialize_tensor(value) == bytes.fromhex(text)


def test_round_trips():
    for array in ARRAYS:
        found = parse_tensor(serialize_tensor(array), out_type(array))
        assert repr(found) == repr(array[()])
        assert not array.ndim or found.flags.writeable


@pytest.mark.parametrize(
    ("message", "dtype", "expected"),
    [
        (proto(1, [3], field(5, struct.pack("<2f", 1, 2))), np.float32, [1, 2, 2]),
        (proto(1, [2]), np.float32, [0, 0]),
        (proto(6, [2], b"\x38" + varint(-1), field(7, varint(5))), np.int8, [-1, 5]),
        (proto(8, [2], field(9, struct.pack("<2f", 1, 2))), np.complex64, [1 + 2j] * 2),
        (proto(10, [2], field(11, varint(256), varint(0))), bool, [True, False]),
        (proto(19, [], field(13, varint(0x3C00))), np.float16, 1),
        (proto(7, [3], field(8, b"a"), field(8, b"b")), bytes, [b"a", b"b", b"b"]),
        (proto(7, [2], field(4, b"\x01\x02abc")), bytes, [b"a", b"bc"]),
        (proto(7, [1]), bytes, [b""]),
    ],
)
def test_listed_values(message, dtype, expected):
    assert plain(parse_tensor(message, dtype)) == expected


@pytest.mark.parametrize(
    ("message", "dtype", "reason"),
    [
        (b"", np.float32, "no dtype"),
        (b"hello", np.float32, "not a valid protobuf"),
        (serialize_tensor(1), np.float32, "int64, not float32"),
        (proto(20, []), np.float32, "number 20"),
        (proto(1, [2], field(4, b"1234")), np.float32, "4 bytes of content.*needs 8"),
        (proto(7, [2], field(4, b"\x01\x05abc")), bytes, "content"),
        (proto(7, [2**30], field(4, b"\0")), bytes, "cut short"),
        (proto(9, [1], field(10, b"\1\2")), np.int64, "lists 2 values"),
        (proto(8, [1], field(9, b"1234")), np.complex64, "half"),
        (proto(1, [-1]), np.float32, "negative"),
        (proto(1, [1] * 33), np.float32, "32 axes"),
        (proto(1, [2**32, 2**32]), np.float32, r"2\*\*31"),
        (proto(1, [0, 2**62]), np.float32, r"2\*\*31"),
        (proto(1, [2**30]), np.float32, "16 MiB"),
        (proto(7, [2**15], field(8, bytes(1024))), bytes, "16 MiB"),
    ],
)
def test_what_is_refused(message, dtype, reason):
    with pytest.raises(ParseError, match=reason):
        parse_tensor(message, dtype)


def test_mutated_tensors_parse_or_raise():
    rng, parsed = random.Random(0), 0
    for array in ARRAYS * 30:
        message = bytearray(serialize_tensor(array))
        message[rng.randrange(len(message))] = rng.randrange(256)
        with contextlib.suppress(ParseError):
            parsed += np.asarray(parse_tensor(message, out_type(array))).dtype == array.dtype
    assert 100 < parsed < 1000


def test_tensor_feature(tmp_path):
    arrays = [np.full((n, 2), n, np.int16) for n in (1, 3)]
    rows = [{"x": serialize_tensor(x), "s": serialize_tensor([b"a", b"b"]), "n": serialize_tensor(0.5)} for x in arrays]
    source = TFRecordDataset(write_records(tmp_path / "a", rows))
    spec = {"x": TensorFeature((None, 2), np.int16), "s": TensorFeature((2,), bytes), "n": TensorFeature(None, float)}
    ds = source.parse(spec)
    assert values(ds) == [{"x": x.tolist(), "s": [b"a", b"b"], "n": 0.5} for x in arrays]
    assert ds.element_spec["x"] == TensorSpec((None, 2), np.int16) and ds.padded_batch(2)[0]["x"].shape == (2, 3, 2)
    assert parse_example([serialize_example(rows[1])] * 2, {"x": TensorFeature((3, 2), np.int16)})["x"].sum() == 36
    with pytest.raises(ParseError, match=r"a, record 1: 'x' is a tensor of shape \(3, 2\), not \(1, 2\)"):
        values(source.parse({"x": TensorFeature((1, 2), np.int16)}).batch(2))
    with pytest.raises(TypeError, match="Feature 'x'"):
        source.parse({"x": TensorFeature((), "M8[s]")})


def test_decode_raw():
    assert plain(decode_raw(b"\1\0\2\0", np.int16, little_endian=False)) == [256, 512]
    assert plain(decode_raw([[b"\1\0"], [b"\2\0"]], np.uint8)) == [[[1, 0]], [[2, 0]]]
    assert plain(decode_raw([b"\1", b"\1\2\3"], np.uint8, fixed_length=2)) == [[1, 0], [1, 2]]
    assert decode_raw(b"", np.float32).shape == (0,) and decode_raw(b"a", np.uint8).flags.writeable
    for arguments, message in [(([b"a", b"ab"], np.uint8), "fixed_length"), ((b"abc", np.int16), "whole number")]:
        with pytest.raises(ValueError, match=message):
            decode_raw(*arguments)


@pytest.mark.heavy
def test_tensorflow_agrees():
    tf = pytest.importorskip("tensorflow")
    for array in [*ARRAYS, np.ones(3, tf.bfloat16.as_numpy_dtype)]:
        tensor = tf.constant(array, tf.string if array.dtype == object else None)
        assert serialize_tensor(array) == tf.io.serialize_tensor(tensor).numpy()
        for source in (
            tf.make_tensor_proto(array, tensor.dtype),
            tf.make_tensor_proto(array.flat[-1:], tensor.dtype, [2, 2]),
        ):
            message = source.SerializeToString()
            assert repr(parse_tensor(message, tensor.dtype)) == repr(tf.io.parse_tensor(message, tensor.dtype).numpy())
    strings = [bytes(range(16)), bytes(range(16, 32))]
    for dtype in (tf.uint8, tf.int16, tf.float32, tf.float64, tf.complex64):
        for options in [
            {},
            {"little_endian": False},
            *([{"fixed_length": 8}, {"fixed_length": 24}] * (not dtype.is_complex)),
        ]:
            assert repr(decode_raw(strings, dtype, **options)) == repr(
                tf.io.decode_raw(strings, dtype, **options).numpy()
            )
