"""TensorFlow reads what plait writes, and the two parse it alike given TensorFlow's own specs."""

import random

import numpy as np
import pytest
from support import plain, values, write_records

import plait.io
from plait import ParseError, TFRecordDataset
from plait.io import serialize_example

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def plain_tf(tf, result):
    def leaf(value):
        if isinstance(value, tf.SparseTensor):
            rows = [[] for _ in range(value.dense_shape[0])]
            for index, item in zip(value.indices.numpy(), value.values.numpy().tolist(), strict=True):
                rows[index[0]].append(item)
            return rows if value.shape.rank > 1 else [item for (item,) in rows]
        return value.to_list() if isinstance(value, tf.RaggedTensor) else plain(value.numpy())

    return tf.nest.map_structure(leaf, result)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_each_reads_the_others_files(tf, tmp_path, compression):
    records, options = (
        [b"", bytes(4096), b"a\0", random.Random(0).randbytes(600_000)],
        tf.io.TFRecordOptions(compression),
    )
    path = write_records(tmp_path / "ours", records, options)
    assert [record.numpy() for record in tf.data.TFRecordDataset(str(path), compression)] == records
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), options) as writer:
        for record in records:
            writer.write(record)
    assert values(TFRecordDataset(tmp_path / "theirs")) == records


def random_values(rng, dtype, count):
    if dtype.name == "string":
        return np.array([rng.randbytes(rng.randrange(3)) for _ in range(count)], object)
    return np.array([rng.getrandbits(64) - 2**63 for _ in range(count)]).astype(dtype.as_numpy_dtype)


def agree(tf, name, *arguments):
    """Whether they gave a result, once both are found to give the same one or both to fail."""
    try:
        expected = plain_tf(tf, getattr(tf.io, name)(*arguments))
    except tf.errors.InvalidArgumentError:
        with pytest.raises(ParseError):
            getattr(plait.io, name)(*arguments)
        return False
    assert plain(getattr(plait.io, name)(*arguments)) == (tuple(expected) if "sequence" in name else expected)
    return True


@pytest.mark.parametrize("sequences", [False, True])
def test_random_specs_and_records(tf, sequences):
    rng, dtypes, outcomes = random.Random(0), [tf.int64, tf.float32, tf.string], []
    for _ in range(200):
        dtype, shape = rng.choice(dtypes), rng.choice([[], [2], [2, 2]])
        size = int(np.prod(shape))

        def feature(dtype=dtype, size=size):
            count = size if rng.random() < 0.8 else rng.choice([0, 1, 3, 2 * size])
            return random_values(rng, dtype if rng.random() < 0.97 else rng.choice(dtypes), count)

        if sequences:
            specs = [tf.io.FixedLenSequenceFeature(shape, dtype, rng.random() < 0.5), tf.io.RaggedFeature(dtype)]
            lists = [{"x": [feature() for _ in range(rng.randrange(3))]} if rng.random() < 0.85 else {} for _ in "ab"]
            records = [serialize_example({"n": 1}, steps) for steps in lists]
            arguments = {"n": tf.io.FixedLenFeature([], tf.int64)}, {"x": rng.choice(specs)}
            names = "parse_sequence_example", "parse_single_sequence_example"
        else:
            default = random_values(rng, dtype, size).tolist()
            specs = [
                tf.io.FixedLenFeature(shape, dtype),
                tf.io.FixedLenFeature(shape, dtype, default),
                tf.io.VarLenFeature(dtype),
                tf.io.RaggedFeature(dtype),
                tf.io.FixedLenSequenceFeature(shape, dtype, True, rng.choice([None, default[0]])),
            ]
            records = [serialize_example({"x": feature()} if rng.random() < 0.85 else {}) for _ in "ab"]
            arguments, names = ({"x": rng.choice(specs)},), ("parse_example", "parse_single_example")
        outcomes += [agree(tf, names[0], records, *arguments), agree(tf, names[1], records[0], *arguments)]
    assert outcomes.count(True) > 200 and outcomes.count(False) > 30
