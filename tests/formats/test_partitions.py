"""`RaggedFeature`'s partitions."""

import itertools
import random

import numpy as np
import pytest
from support import plain, values

from plait import Dataset, ParseError
from plait.io import RaggedFeature, parse_example, parse_sequence_example, parse_single_example, serialize_example

KINDS = ["RowSplits", "RowLengths", "RowStarts", "RowLimits", "ValueRowIds"]


def flattened(rows, kind):
    """The rows' items, and the partition that gives the rows back."""
    lengths = [len(row) for row in rows]
    splits = [0, *itertools.accumulate(lengths)]
    ids = [number for number, row in enumerate(rows) for _ in row]
    numbers = dict(zip(KINDS, [splits, lengths, splits[:-1], splits[1:], ids], strict=True))[kind]
    return [item for row in rows for item in row], np.array(numbers, np.int64)


def nested(rng, depth):
    """Lists of which the last at each level is not empty, as row numbers need."""
    if not depth:
        return rng.randrange(99)
    rows = [nested(rng, depth - 1) for _ in range(rng.randrange(4))]
    while rows and rows[-1] == []:
        rows.pop()
    return rows


def features_of(rows, outer, inner):
    middle, first = flattened(rows, outer)
    items, second = flattened(middle, inner)
    return {"v": np.array(items, np.int64), "p": first, "q": second}


def spec_of(outer, inner, module=None):
    feature = RaggedFeature if module is None else module.RaggedFeature
    return {"x": feature(np.int64, "v", [getattr(feature, outer)("p"), getattr(feature, inner)("q")])}


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(KINDS, KINDS)))
def test_nested_rows_come_back(outer, inner):
    rng, spec = random.Random(0), spec_of(outer, inner)
    rows = [nested(rng, 3) for _ in range(12)]
    features = [features_of(row, outer, inner) for row in rows]
    records = list(map(serialize_example, features))
    assert [plain(parse_single_example(record, spec)["x"]) for record in records] == rows
    assert plain(parse_example([*records, b""], spec)["x"]) == [*rows, []]
    assert values(Dataset.from_tensor_slices(records).parse(spec).batch(12)) == [{"x": rows}]
    steps = [
        serialize_example({}, {key: [f[key] for f in part] for key in "vpq"})
        for part in (features[:5], [], features[5:])
    ]
    assert plain(parse_sequence_example(steps, None, spec)[1]["x"]) == [rows[:5], [], rows[5:]]


def test_uniform_lengths():
    record, two, lengths = (
        serialize_example({"x": range(8), "n": [3, 1]}),
        RaggedFeature.UniformRowLength(2),
        RaggedFeature.RowLengths("n"),
    )
    for partitions, expected in [
        ([two, two], [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]),
        ([lengths, two], [[[0, 1], [2, 3], [4, 5]], [[6, 7]]]),
        ([two, lengths, two], [[[[0, 1], [2, 3], [4, 5]], [[6, 7]]]]),
    ]:
        spec = {"x": RaggedFeature(np.int64, partitions=partitions)}
        assert (
            plain(parse_single_example(record, spec)["x"]) == plain(parse_example([record], spec)["x"][0]) == expected
        )
    with pytest.raises(ParseError, match="multiple of the row length"):
        parse_single_example(record, {"x": RaggedFeature(np.int64, partitions=[RaggedFeature.UniformRowLength(3)])})


@pytest.mark.parametrize(
    ("kind", "numbers"),
    [
        *[("RowLengths", n) for n in ([2, 5], [4, -1], [2], [], [2**63 - 1, 2**63 - 1, 5])],
        *[("RowSplits", n) for n in ([1, 3], [0, 2], [0, 2, 1, 3], [0, 4, 3], [])],
        *[("RowStarts", n) for n in ([1], [0, 4], [0, 2, 1], [])],
        *[("RowLimits", n) for n in ([2], [-1, 3], [2, 1, 3], [-(2**63), 3])],
        *[("ValueRowIds", n) for n in ([0, 0], [1, 0, 1], [-1, 0, 0], [0, 0, 2**62])],
    ],
)
def test_a_partition_that_does_not_fit_is_an_error(kind, numbers):
    spec = {"x": RaggedFeature(np.int64, partitions=[getattr(RaggedFeature, kind)("p")])}
    with pytest.raises(ParseError, match=rf"^record 1: 'x' has 3 items for {kind}\('p'\)"):
        parse_example([b"", serialize_example({"x": [1, 2, 3], "p": numbers}), b""], spec)
    with pytest.raises(ParseError, match=r"^record 1: 'x' has 3 items in step 1"):
        parse_sequence_example([b"", serialize_example({}, {"x": [[], [1, 2, 3]], "p": [[], numbers]})], None, spec)


def test_a_partition_needs_as_many_steps_as_its_values():
    spec = {"x": RaggedFeature(np.int64, partitions=[RaggedFeature.RowLengths("p")])}
    with pytest.raises(ParseError, match="as many steps"):
        parse_sequence_example([serialize_example({}, {"x": [[1], [2]], "p": [[1]]})], None, spec)


@pytest.mark.heavy
@pytest.mark.parametrize(("outer", "inner"), list(itertools.pairwise([*KINDS, KINDS[0]])))
def test_tensorflow_agrees_given_its_own_spec(outer, inner):
    tf = pytest.importorskip("tensorflow")
    rng, spec = random.Random(1), spec_of(outer, inner, tf.io)
    rows = [row for row in (nested(rng, 3) for _ in range(12)) if row]
    records = [serialize_example(features_of(row, outer, inner)) for row in rows]
    assert plain(parse_example(records, spec)["x"]) == tf.io.parse_example(records, spec)["x"].to_list()
