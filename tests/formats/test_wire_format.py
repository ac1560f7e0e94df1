"""Every valid encoding is read as the protobuf runtime reads it."""

import collections
import contextlib
import random

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from protos import Example, SequenceExample, contents, entry, field, packed, unpacked, varint
from support import plain

from plait import ParseError
from plait.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
    serialize_example,
)

DTYPES = {"bytes_list": bytes, "float_list": np.float32, "int64_list": np.int64}
UNKNOWN = b"\x48\x07"


def ints(*parts):
    return field(3, *parts)


def floats(*parts):
    return field(2, *parts)


def example(*entries):
    return field(1, *entries)


def x(*value):
    return example(entry(b"x", *value))


def both_parsers(record, spec):
    single = parse_single_example(record, spec)
    assert plain(parse_example([record, record], spec)) == {key: [plain(value)] * 2 for key, value in single.items()}
    return plain(single)


ONE, TWO = ints(packed(1)), ints(packed(2))
# What the feature "x" holds; None if it is missing or has no kind.
ROWS = {
    "unpacked ints": (x(ints(unpacked(1, 2, 3))), [1, 2, 3]),
    "unpacked floats": (x(floats(unpacked(1.0, 2.0, 3.0))), [1.0, 2.0, 3.0]),
    "packed then unpacked ints": (x(ints(packed(1, 2), unpacked(3))), [1, 2, 3]),
    "packed then unpacked floats": (x(floats(packed(1.0, 2.0), unpacked(3.0))), [1.0, 2.0, 3.0]),
    "two runs of ints": (x(ints(packed(1, 2), packed(3))), [1, 2, 3]),
    "two runs of floats": (x(floats(packed(1.0, 2.0), packed(3.0))), [1.0, 2.0, 3.0]),
    "unpacked then packed ints": (x(ints(unpacked(1), packed(2, 3))), [1, 2, 3]),
    "unpacked then packed floats": (x(floats(unpacked(1.0), packed(2.0, 3.0))), [1.0, 2.0, 3.0]),
    "same key twice": (example(entry(b"x", ONE), entry(b"x", TWO)), [2]),
    "same key twice, of two kinds": (example(entry(b"x", floats(packed(1.0))), entry(b"x", TWO)), [2]),
    "same key twice, the last with no kind": (example(entry(b"x", ONE), entry(b"x")), None),
    "value before key": (example(field(1, field(2, ONE), field(1, b"x"))), [1]),
    "entry with no value": (example(entry(b"x", ONE), field(1, field(1, b"x"))), None),
    "two examples joined, keys united": (x(ONE) + example(entry(b"y", TWO)), [1]),
    "two examples joined, a key replaced": (x(ONE) + x(TWO), [2]),
    "same kind twice": (x(ONE, TWO), [1, 2]),
    "two kinds": (x(floats(packed(1.0)), TWO), [2]),
    "unknown in the example": (UNKNOWN + x(ONE) + UNKNOWN, [1]),
    "unknown after the kind": (x(ONE, UNKNOWN), [1]),
    "unknown after a run": (x(ints(packed(1), UNKNOWN)), [1]),
    "unknown in the features": (example(UNKNOWN, entry(b"x", ONE)), [1]),
    "unknown before the kind": (x(UNKNOWN, ONE), [1]),
    "unknown before the values": (x(ints(UNKNOWN, packed(1))), [1]),
    "unknown after bytes": (x(field(1, field(1, b"a"), UNKNOWN)), [b"a"]),
    "unknown in the entry": (example(field(1, field(1, b"x"), field(2, ONE), UNKNOWN)), None),
    "no kind": (x(), None),
    "empty list": (x(ints()), []),
    "empty run": (x(ints(packed())), []),
    "empty record": (b"", None),
    "whole range": (x(ints(packed(-(2**63), -1, 2**63 - 1))), [-(2**63), -1, 2**63 - 1]),
}


@pytest.mark.parametrize("row", ROWS)
def test_encoding(row):
    record, expected = ROWS[row]
    kind, values = contents(Example.FromString(record).features.feature["x"])
    assert (values if kind else None) == expected
    dtype = DTYPES[kind or "int64_list"]
    assert both_parsers(record, {"x": VarLenFeature(dtype), "y": RaggedFeature(dtype, "x")}) == dict.fromkeys(
        "xy", values
    )
    if expected is None:
        assert both_parsers(record, {"x": FixedLenFeature((), dtype, 9)}) == {"x": 9}
    elif expected:
        assert both_parsers(record, {"x": FixedLenFeature((len(values),), dtype)}) == {"x": values}
    else:
        with pytest.raises(ParseError, match="has 0 integers"):
            parse_single_example(record, {"x": FixedLenFeature((), dtype, 9)})


def test_an_entry_with_no_key_has_the_empty_key():
    assert both_parsers(example(field(1, field(2, ONE))), {"": FixedLenFeature((), np.int64)}) == {"": 1}


@pytest.mark.parametrize(
    "spec",
    [
        FixedLenFeature((), np.int64, 0),
        VarLenFeature(np.int64),
        RaggedFeature(np.int64),
        FixedLenSequenceFeature((), np.int64, True),
    ],
)
def test_an_empty_list_of_the_wrong_kind(spec):
    for parse, records in ((parse_single_example, x(floats())), (parse_example, [x(floats())])):
        with pytest.raises(ParseError, match="'x' holds float32 values"):
            parse(records, {"x": spec})


@pytest.mark.parametrize(("key", "value"), [(b"y", ints(b"\x0a\x05\x01")), (b"\xff", ONE)])
def test_damage_in_a_feature_that_is_not_asked_for_is_not_looked_at(key, value):
    record = example(entry(key, value), entry(b"x", ONE))
    with pytest.raises(DecodeError):
        Example.FromString(record)
    assert both_parsers(record, {"x": FixedLenFeature((), np.int64)}) == {"x": 1}


@pytest.mark.parametrize(
    "value",
    [ints(b"\x0a\x05\x01"), ints(field(1, b"\x80")), ints(field(1, b"\x80" * 10 + b"\x01")), floats(field(1, b"abc"))],
)
def test_a_broken_list_that_is_asked_for(value):
    with pytest.raises(DecodeError):
        Example.FromString(x(value))
    with pytest.raises(ParseError, match="'x' is not a valid protobuf"):
        parse_single_example(x(value), {"x": VarLenFeature(np.float32 if value[0] == 0x12 else np.int64)})


KINDS = {"a": "int64_list", "floats": "float_list", "a longer key é": "bytes_list", "": "int64_list"}
SPEC = {key: VarLenFeature(DTYPES[kind]) for key, kind in KINDS.items()}


class Generator:
    """Valid records in all the encodings that protobuf allows."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def some(self, make, usual=1):
        count = usual if self.rng.random() < 0.75 else self.rng.randrange(4)
        return [part for _ in range(count) for part in (self.unknown(), make())] + [self.unknown()]

    def unknown(self):
        if self.rng.random() > 0.06:
            return b""
        group = b"\x4b\x08\x01" + field(1, b"z") + b"\x4c"
        return self.rng.choice([UNKNOWN, field(300, b"\xff"), b"\x4d1234", b"\x091234abcd", b"\x10\x01", group])

    def run(self, kind):
        rng = self.rng
        if kind == "bytes_list":
            return field(1, rng.randbytes(rng.choice([0, 1, 5, 130])))
        count = rng.choice([0, 1, 1, 2, 9])
        numbers = [rng.gauss() if kind == "float_list" else rng.getrandbits(rng.randint(1, 64)) for _ in range(count)]
        if kind == "int64_list" and rng.random() < 0.1:
            return field(1, b"\x85\x80\x00")
        return (packed if rng.random() < 0.8 else unpacked)(*numbers)

    def feature(self, kind):
        def one():
            chosen = kind if self.rng.random() < 0.97 else self.rng.choice(list(DTYPES))
            return field(list(DTYPES).index(chosen) + 1, *self.some(lambda: self.run(chosen)))

        return b"".join(self.some(one))

    def entry(self, steps):
        key = self.rng.choice([*KINDS, "other"])
        kind = KINDS.get(key, "float_list")

        def value():
            return field(2, *(self.some(lambda: field(1, self.feature(kind)), 2) if steps else [self.feature(kind)]))

        parts = [field(1, key.encode()) if key or self.rng.random() < 0.5 else b"", *self.some(value)]
        if self.rng.random() < 0.2:
            self.rng.shuffle(parts)
        return field(1, *parts)

    def record(self):
        maps = [self.some(lambda n=n: field(n, *self.some(lambda: self.entry(n == 2), 3))) for n in (1, 2)]
        return b"".join(self.rng.sample(maps[0] + maps[1], len(maps[0] + maps[1])))

    def mutated(self):
        data, rng = bytearray(self.record() or b"\0"), self.rng
        at, how = rng.randrange(len(data)), rng.randrange(5)
        flipped = [data[at] ^ 1 << rng.randrange(8)]
        data[at : at + 1] = [flipped, flipped, [rng.randrange(256)], [], varint(rng.getrandbits(35))][how]
        return bytes(data)


def as_protobuf_reads(record):
    """The context and lists for `SPEC`, or None if a kind is not the spec's."""
    message, kinds = SequenceExample.FromString(record), []

    def read(key, feature):
        kind, values = contents(feature)
        kinds.append(kind in (None, KINDS[key]))
        return values

    context = {key: read(key, message.context.feature[key]) for key in KINDS}
    lists = {key: [read(key, step) for step in message.feature_lists.feature_list[key].feature] for key in KINDS}
    return (context, lists) if all(kinds) else None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("how", ["record", "mutated"])
def test_against_the_protobuf_runtime(seed, how):
    make, good, outcomes = getattr(Generator(seed), how), [], collections.Counter()
    for _ in range(300):
        record = make()
        try:
            expected = as_protobuf_reads(record)
        except DecodeError:
            assert how == "mutated"
            # Damage in a part that is replaced, or not asked for, is not looked at; nothing else may go wrong.
            with contextlib.suppress(ParseError):
                parse_single_sequence_example(record, SPEC, SPEC)
            continue
        outcomes[expected is None] += 1
        if expected is None:
            with pytest.raises(ParseError, match="but its spec asks for"):
                parse_single_sequence_example(record, SPEC, SPEC)
            continue
        # By their text, so that NaN equals NaN.
        assert repr(plain(parse_single_sequence_example(record, SPEC, SPEC))) == repr(expected), record.hex()
        assert repr(plain(parse_single_example(record, SPEC))) == repr(expected[0]), record.hex()
        good.append((record, expected))
    assert outcomes[False] > 40 and outcomes[True] > 3
    batch = plain(parse_sequence_example([record for record, _ in good], SPEC, SPEC))
    for part in range(2):
        assert repr(batch[part]) == repr({key: [expected[part][key] for _, expected in good] for key in KINDS})


def test_a_cut_inside_a_message_is_always_an_error():
    record = serialize_example({"a": [1, 300], "floats": [1.5], "a longer key é": [b"abc"]})
    for size in range(1, len(record)):
        with pytest.raises(ParseError, match="not a valid protobuf"):
            parse_single_example(record[:size], SPEC)


def test_protobuf_reads_what_is_written():
    features = {"i": [[1, -1], [2**63 - 1, 0]], "f": np.array([16777217, 1e40]), "s": ["é", b"a\0"], "b": True}
    empties = {"none": None, "list": [], "typed": np.empty(0, np.int64)}
    message = SequenceExample.FromString(serialize_example({**features, **empties}, {"t": [[1, 2], [], 3], "u": []}))
    assert {key: contents(feature) for key, feature in message.context.feature.items()} == {
        "i": ("int64_list", [1, -1, 2**63 - 1, 0]),
        "f": ("float_list", [16777216, float("inf")]),
        "s": ("bytes_list", ["é".encode(), b"a\0"]),
        "b": ("int64_list", [1]),
        "none": (None, []),
        "list": (None, []),
        "typed": ("int64_list", []),
    }
    lists = message.feature_lists.feature_list
    assert {key: [contents(step)[1] for step in lists[key].feature] for key in lists} == {
        "t": [[1, 2], [], [3]],
        "u": [],
    }


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (2**63, ValueError),
        (np.uint64(2**63), ValueError),
        (1j, TypeError),
        ([1, "a"], ValueError),
        (object(), TypeError),
        ([[1], [1, 2]], ValueError),
    ],
)
def test_what_an_example_cannot_hold(value, error):
    with pytest.raises(error, match="Feature 'x'"):
        serialize_example({"x": value})
