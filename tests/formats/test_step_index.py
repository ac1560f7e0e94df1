"""The index through which `unroll` reads single steps of record files."""

import functools
import json
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import servers
import tfds_folders as tfds
from framing import masked_crc
from protos import entry, field, packed, unpacked
from support import plain, values, write_records

from plait import DataLossError, ParseError, TFDSDataset, TFRecordDataset
from plait._core.node import Run
from plait._formats.tfrecord import steps
from plait._storage import array_file, remote
from plait.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    LabelsFeature,
    RaggedFeature,
    RawFeature,
    TensorFeature,
    VarLenFeature,
    serialize_example,
    serialize_tensor,
)

GOLDEN = Path(__file__).parent.parent / "golden" / "steps-v1"
SPEC = {
    "frame": VarLenFeature(bytes),
    "action": FixedLenSequenceFeature((2,), np.float32, allow_missing=True),
    "task": FixedLenFeature((), bytes, b"none"),
}
WINDOWS = {"frame": [-1, 0], "action": 0}


def episode(number, length, size=20):
    frames = [b"<%d %d>" % (number, step) + bytes(size) for step in range(length)]
    actions = np.arange(2 * length, dtype=np.float32) + 1000.5 * (number + 1)
    return {"frame": frames, "action": actions, **({"task": f"task {number}"} if number % 2 else {})}


def unrolled(names, **more):
    return TFRecordDataset(names, **more).parse(SPEC).unroll(WINDOWS)


def as_whole_episodes(ds, windows):
    return values(ds.map(lambda *parts: parts if len(parts) > 1 else parts[0]).unroll(windows))


def flip(path, wanted):
    """Changes a byte in place, as a failing disk would."""
    with open(path, "r+b") as file:
        data = file.read()
        file.seek(at := data.index(wanted) + len(wanted) - 1)
        file.write(bytes([data[at] ^ 1]))


def failures(ds):
    found = {}
    for at in range(len(ds)):
        try:
            ds[at]
        except DataLossError as error:
            found[at] = error.record
    return found


@pytest.mark.parametrize(
    ("wanted", "failing"),
    [(b"<1 2>", [5, 6]), (np.float32([2003, 2004]).tobytes(), [4]), (b"task 1", [3, 4, 5, 6, 7])],
)
def test_a_flipped_byte_is_an_error_of_the_steps_that_use_it(tmp_path, wanted, failing):
    ds = unrolled(path := write_records(tmp_path / "a", [episode(0, 3), episode(1, 5), episode(2, 2)]))
    sound = values(ds)
    flip(path, wanted)
    assert failures(ds) == dict.fromkeys(failing, 1)
    with pytest.raises(DataLossError, match=r"a, record 1 \(offset \d+\): the checksum of a step's data is wrong"):
        list(ds.batch(4))
    assert values(ds.ignore_errors()) == [step for at, step in enumerate(sound) if at not in failing]
    with pytest.warns(match="replaced"):
        assert len(values(ds.ignore_errors(replace=True).batch(5))) == 2


def test_indexing_verifies_whole_records(tmp_path):
    rows = [{**episode(n, 3), "unused": b"unused %d" % n} for n in range(3)]
    flip(path := write_records(tmp_path / "a", rows), b"unused 1")
    with pytest.raises(DataLossError, match=r"record 1 .*checksum of the record's data"):
        list(unrolled(path).ignore_errors())
    with pytest.warns(match="Skipped 1 damaged record"):
        assert values(unrolled(path, on_error="skip")) == values(unrolled(write_records(tmp_path / "b", rows[::2])))


def test_a_record_that_does_not_fit_its_spec_is_named(tmp_path):
    path = write_records(tmp_path / "a", [episode(0, 2), {**episode(1, 2), "action": np.ones(3, np.float32)}])
    with pytest.raises(ParseError, match=r"a, record 1: 'action' has 3 floats, but shape \(2,\) needs a multiple of 2"):
        len(unrolled(path))


def test_a_step_reads_as_many_bytes_of_a_long_episode_as_of_a_short_one(tmp_path):
    sizes = []
    for length in (50, 5000):
        node = unrolled(write_records(tmp_path / str(length), [episode(1, length)]))._node
        sizes.append(node.gather(Run(node), np.zeros(1, np.uint64), np.array([20])).nbytes)
    assert sizes[0] == sizes[1] < 100


def test_the_index_is_kept_until_the_file_or_the_leaves_change(tmp_path, monkeypatch, cache_dir):
    path, built, build = write_records(tmp_path / "a", [episode(0, 3)]), [], steps._StepOpener.build
    monkeypatch.setattr(steps._StepOpener, "build", lambda *given: built.append(1) or build(*given))
    first = values(unrolled(path))
    assert len(TFRecordDataset(path).parse(SPEC).unroll({"frame": 1, "action": [0, 5]})) == 3 and len(built) == 1
    assert len(TFRecordDataset(path).parse(SPEC).unroll({"frame": 1})) == 3 and len(built) == 2
    for index in cache_dir.rglob("*.index"):
        index.write_bytes(b"\xff" + index.read_bytes()[1:])
    assert values(unrolled(path)) == first and len(built) == 3
    write_records(path, [episode(0, 4)])
    assert len(unrolled(path)) == 4


def test_it_works_where_the_cache_folder_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", os.devnull)
    ds = TFRecordDataset(write_records(tmp_path / "a", [episode(0, 3), episode(1, 2)], "GZIP")).parse(SPEC)
    assert values(ds.unroll(WINDOWS)) == as_whole_episodes(ds, WINDOWS)


def test_the_stored_index_is_as_documented_and_still_opens(cache_dir, monkeypatch):
    data, stored = (GOLDEN / "episodes.tfrecord").read_bytes(), (GOLDEN / "steps.index").read_bytes()
    (length,) = struct.unpack_from("<Q", stored, len(stored) - 24)
    facts, table = json.loads(stored[-24 - length : -24])
    assert facts == {"format": "plait.steps", "version": 1, "size": len(data), "records": 2}
    starts, ends, seals, firsts, counts, _ = (
        np.frombuffer(stored, kind, np.prod(shape), at).reshape(shape).tolist() for kind, shape, at, _ in table
    )
    pieces = [data[start:end] for start, end in zip(starts, ends, strict=True)]
    masked = [struct.pack("<I", ((seal % 2**32 >> 15 | seal << 17) + 0xA282EAD8) % 2**32) for seal in seals]
    assert masked == list(map(masked_crc, pieces)) and starts == sorted(starts)
    assert counts == [[3, 3, 0], [2, 2, 0]]
    assert (pieces[firsts[1][0] + 1], seals[firsts[1][0]] >> 32) == (episode(1, 2)["frame"][1], 1)
    wanted = values(unrolled(GOLDEN / "episodes.tfrecord"))
    (written,) = (path for path in cache_dir.rglob("*.index") if array_file.load(str(path)))
    written.write_bytes(stored)
    monkeypatch.delattr(steps._StepOpener, "build")
    assert values(unrolled(GOLDEN / "episodes.tfrecord")) == wanted


NUMBERS = np.arange(12)
FEATURES = {
    "fixed": (FixedLenFeature((3, 2, 2), np.int64), NUMBERS * 50, True),
    "strings": (FixedLenFeature((3, 2, 2), bytes), [b"x" * n for n in NUMBERS], True),
    "pairs": (FixedLenSequenceFeature((4,), bytes, allow_missing=True), [b"x" * n for n in NUMBERS], True),
    "raw": (RawFeature((3, 4), np.int64), NUMBERS.tobytes(), True),
    "raw list": (RawFeature((None, 2, 2), np.int64), NUMBERS.tobytes(), True),
    "raw rows": (RawFeature((3, None), np.int64), NUMBERS.tobytes(), False),
    "default": (FixedLenFeature((3,), np.int64, [7, 8, 9]), [], False),
    "tensor": (TensorFeature((None, 4), np.int64), serialize_tensor(NUMBERS.reshape(3, 4)), False),
    "ragged": (RaggedFeature(np.int64, partitions=[RaggedFeature.RowLengths("n")]), NUMBERS, False),
    "labels": (LabelsFeature(range(3)), [0, 2], False),
    "shared": (RaggedFeature(np.int64, "n"), [], False),
}


@pytest.mark.parametrize(("feature", "value", "in_parts"), FEATURES.values(), ids=FEATURES)
def test_every_kind_of_feature_unrolls_or_is_repeated(feature, value, in_parts, tmp_path):
    path = write_records(tmp_path / "a", [{"n": [2, 0, 10], **({"x": value} if len(value) else {})}] * 2)
    ds = TFRecordDataset(path).parse({"n": VarLenFeature(np.int64), "x": feature})
    for windows in ({"n": 0}, {"x": 1}, {"n": 0, "x": [1, -1]}):
        assert values(ds.unroll(windows)) == as_whole_episodes(ds, windows)
    assert ("reads a whole record" not in ds.unroll(windows).explain()) == in_parts


def test_a_leaf_that_is_read_whole_must_be_as_long_as_the_others(tmp_path):
    path = write_records(tmp_path / "a", [{"n": [1, 2], "x": serialize_tensor(NUMBERS)}])
    ds = TFRecordDataset(path).parse({"n": VarLenFeature(np.int64), "x": TensorFeature((None,), np.int64)})
    with pytest.raises(ParseError, match="a, record 0: 'x' has 12 steps"):
        ds.unroll({"n": 0, "x": 0})[0]


@pytest.mark.parametrize("dtype", [np.int64, np.float32, bytes])
def test_steps_of_a_feature_list_may_differ_in_length(dtype, tmp_path):
    rows = [
        np.array([b"%d" % n for n in range(size)], object) if dtype is bytes else np.arange(size, dtype=dtype)
        for size in (2, 0, 3)
    ]
    ds = TFRecordDataset(write_records(tmp_path / "a", [serialize_example({}, {"x": rows})]))
    ds = ds.parse({}, {"x": VarLenFeature(dtype)})
    assert [step[1]["x"] for step in values(ds.unroll({1: 0}))] == plain(rows)
    assert values(ds.unroll({1: [0, 1]}).batch(3))[0][1]["x"] == plain([rows[:2], rows[1:], [rows[2]] * 2])
    assert "reads a whole record" not in ds.unroll({1: 0}).explain()


@pytest.mark.parametrize(
    ("encoded", "in_parts"),
    [
        (entry(b"x", field(3, unpacked(1, 300, -3))), False),
        (entry(b"x", field(3, packed(1), packed(300, -3))), False),
        (field(1, field(2, field(3, packed(1))), field(1, b"x"), field(2, field(3, packed(300, -3)))), False),
        (entry(b"x", field(3, packed(9))) + entry(b"x", field(3, packed(1, 300, -3))), True),
    ],
)
def test_every_valid_encoding_is_read(encoded, in_parts, tmp_path):
    records = [field(1, encoded, entry(b"n", field(3, packed(0, 1, 2)))), serialize_example({"x": [5], "n": [0]})]
    ds = TFRecordDataset(write_records(tmp_path / "a", records)).parse(dict.fromkeys("xn", VarLenFeature(np.int64)))
    assert [step["x"] for step in ds.unroll({"x": 0})] == [1, 300, -3, 5]
    assert [step["x"] for step in values(ds.unroll({"n": 0}))] == [[1, 300, -3]] * 3 + [[5]]
    assert ("reads a whole record" not in ds.unroll({"x": 0}).explain()) == in_parts


def test_an_inferred_spec_is_read_in_parts(tmp_path):
    ds = TFRecordDataset(write_records(tmp_path / "a", [{"x": [1, 2], "id": 5}, {"x": [3], "id": 6}])).parse()
    assert [(step["x"], step["id"]) for step in ds.unroll({"x": 0})] == [(1, 5), (2, 5), (3, 6)]


def test_tfds_casts_and_encodings_are_read_in_parts(tmp_path):
    kinds = {
        "flag": tfds.tensor((), "bool"),
        "small": tfds.tensor((2,), "uint8"),
        "bytes": tfds.tensor((2,), "float64", encoding="bytes"),
        "zlib": tfds.tensor((2,), "int16", encoding="zlib"),
    }
    example = {
        "steps/flag": [0, 1, 0],
        "steps/small": range(250, 256),
        "steps/bytes": [np.float64([n, 0.1]).tobytes() for n in range(3)],
        "steps/zlib": [zlib.compress(np.int16([n, -1]).tobytes()) for n in range(3)],
    }
    ds = TFDSDataset(tfds.write(tmp_path, {"steps": tfds.sequence(tfds.group(**kinds))}, train=[[example]]), "train")
    found = ds.unroll({"steps": [0, 1]})
    assert values(found) == as_whole_episodes(ds, {"steps": [0, 1]}) and "whole record" not in found.explain()
    assert [leaf.dtype.name for leaf in found[0]["steps"].values()] == ["float64", "bool", "uint8", "int16"]


def test_a_tfds_shard_of_another_length_is_refused(tmp_path):
    folder = tfds.write(tmp_path, {"x": tfds.sequence(tfds.tensor())}, train=[[{"x": [1]}] * 2, [{"x": [2]}]])
    write_records(next(folder.glob("*00000-of*")), [{"x": [1]}] * 3)
    with pytest.raises(DataLossError, match="shardLengths"):
        len(TFDSDataset(folder, "train").unroll({"x": 0}))


# Remote files


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 0.001)
    for name, value in servers.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with servers.Faulty() as running:
        yield running


@pytest.mark.parametrize(("compression", "ranges"), [(None, True), (None, False), ("GZIP", True)])
def test_a_url_unrolls_as_its_file(server, tmp_path, compression, ranges):
    path = write_records(tmp_path / "a", [episode(n, 5 + n) for n in range(9)], compression)
    url, server.ranges = server.put("a", path.read_bytes()), ranges
    server.faults.extend([None, 503, "reset"])
    assert values(unrolled([url, path])) == 2 * values(unrolled(path))
    assert values(unrolled(url).shuffle(20, seed=0)) == values(unrolled(path).shuffle(20, seed=0))


@pytest.fixture
def large(server, tmp_path, monkeypatch):
    """An indexed file that the block cache cannot hold, and its URL."""
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "4MB")
    path = write_records(tmp_path / "a", [episode(n, 500, 4000) for n in range(3)])
    url = server.put("a", path.read_bytes())
    assert len(unrolled(url)) == 1500
    server.log.clear()
    return path, url


def test_a_remote_step_fetches_only_its_own_bytes(server, large):
    assert plain(unrolled(large[1])[1250]) == plain(unrolled(large[0])[1250])
    assert server.sent < 3 * 4000


def test_a_shuffle_with_a_buffer_fetches_runs_of_steps(server, large):
    assert values(unrolled(large[1]).shuffle(144, seed=0)) == values(unrolled(large[0]).shuffle(144, seed=0))
    assert len(server.log) < 1500 / 2 and server.sent < 1.5 * large[0].stat().st_size


def test_steps_that_are_read_in_order_are_fetched_ahead(server, large):
    assert values(unrolled(large[1])) == values(unrolled(large[0]))
    assert len(server.log) < 100 and server.sent < 1.5 * large[0].stat().st_size


def test_remote_damage_fails_its_step_and_a_denial_is_not_skipped(server, large):
    (path, url), ds = large, unrolled(large[1])
    flip(path, b"<1 7>")
    server.objects["/a"] = path.read_bytes(), server.objects["/a"][1]
    assert failures(ds.select(range(505, 511))) == {2: 1, 3: 1}
    server.faults.extend([403] * 1000)
    with pytest.raises(PermissionError):
        list(unrolled(url).skip(1000).ignore_errors())


# Real episodes


@pytest.mark.heavy
def test_real_episodes_unroll_as_with_tfds_and_tf_data(real):
    os.environ["NO_GCE_CHECK"] = "true"
    import tensorflow as tf
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    folder = real / "formats/bridge_dataset/1.0.0"

    # By default TensorFlow takes a faster and coarser transform than plait does.
    exactly = functools.partial(tf.io.decode_jpeg, channels=3, dct_method="INTEGER_ACCURATE")
    undecoded = {"steps": {"observation": {"image_0": tensorflow_datasets.decode.SkipDecoding()}}}

    def windows(episode):
        every = episode["steps"].batch(10**6).get_single_element()
        count = tf.shape(every["action"])[0]
        seen, ahead = tf.range(count)[:, None] + [-1, 0], tf.range(count)[:, None] + tf.range(4)
        frames = tf.gather(tf.map_fn(exactly, every["observation"]["image_0"], tf.uint8), tf.maximum(seen, 0))
        actions = tf.gather(every["action"], tf.minimum(ahead, count - 1))
        number = tf.fill([count], episode["episode_metadata"]["episode_id"])
        columns = frames, actions, seen >= 0, ahead < count, every["is_last"], every["language_instruction"], number
        return tf.data.Dataset.from_tensor_slices(columns)

    theirs = tensorflow_datasets.builder_from_directory(str(folder)).as_dataset("train", decoders=undecoded)
    frames, *wanted = next(theirs.flat_map(windows).batch(10**6).as_numpy_iterator())
    ds = TFDSDataset(folder, "train").unroll(
        {"steps": 0, ("steps", "observation"): [-1, 0], ("steps", "action"): range(4)}
    )
    ours = ds.batch(10**6)[0]
    step, masks = ours["steps"], ours["in_episode"]["steps"]
    found = (
        step["action"],
        masks["observation"]["image_0"],
        masks["action"],
        step["is_last"],
        step["language_instruction"],
    )
    for own, other in zip([*found, ours["episode_metadata"]["episode_id"]], wanted, strict=True):
        np.testing.assert_array_equal(own, other, strict=True)
    assert len(frames) == 250 and np.array_equal(step["observation"]["image_0"], frames)
    assert "whole record" not in ds.explain()
