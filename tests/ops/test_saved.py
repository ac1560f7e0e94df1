"""Whatever is saved comes back the same."""

import collections
import itertools
import json
import pickle
import random
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import plain, stream, values, write_records

from plait import Dataset, Ragged, TensorSpec, TFRecordDataset
from plait._ops.cache import save
from plait.io import FixedLenFeature, FixedLenSequenceFeature, VarLenFeature, serialize_example

GOLDEN = Path(__file__).parent.parent / "golden" / "saved-v1"
Pair = collections.namedtuple("Pair", "left right", module="builtins")
DTYPES = [*"?bBhHiIlLefdFD", ">i4", ">f4", "M8[ns]", "m8[s]", [("a", "u1"), ("b", "f8", (2,))]]


def exact(element):
    """Equal only for elements of the same types, order, dtypes, shapes and bits."""
    if isinstance(element, dict):
        return [(type(key), key, exact(value)) for key, value in element.items()]
    if isinstance(element, tuple):
        return type(element), [exact(value) for value in element]
    if isinstance(element, Ragged):
        return "ragged", exact(element.values), exact(element.row_splits)
    if isinstance(element, np.ndarray | np.generic):
        content = element.tolist() if element.dtype == object else element.tobytes()
        return type(element), element.dtype, element.shape, content
    return type(element), repr(element)


def assert_same(found, expected):
    assert list(map(exact, found)) == list(map(exact, expected))


def round_trip(ds, folder, **options):
    ds.save(folder, **options)
    loaded, rows = Dataset.load(folder), list(iter(ds))
    assert_same(iter(loaded), rows)
    assert len(loaded) == len(rows)
    assert_same(loaded.select(np.arange(len(rows))[::-1]), rows[::-1])
    return loaded


def random_maker(rng, depth=0):
    """A function that makes elements of one random form."""
    if depth < 2 and rng.random() < 0.6:
        parts = [random_maker(rng, depth + 1) for _ in range(rng.randrange(4))]
        if len(parts) == 2 and rng.random() < 0.5:
            return lambda: Pair(*(part() for part in parts))
        keys = rng.choice(
            [None, rng.sample(["x", "", "x:shape", "0", 0, b"k", (1, "a"), None, "é/\udc80"], len(parts))]
        )
        if keys is None:
            return lambda: tuple(part() for part in parts)
        return lambda: {key: part() for key, part in zip(keys, parts, strict=True)}
    if rng.random() < 0.25:
        choices = rng.choice([[0, -(2**63)], [0.1, float("nan")], [True], [1j], [None], ["é\0", ""], [b"a\0", b""]])
        return lambda: rng.choice(choices)
    dtype, ragged = rng.choice([*DTYPES, bytes, str, bytes, "l", "f"]), rng.choice([0, 0, 0, 1, 2])
    axes = [rng.choice([None, None, 1, 2, 3, 0]) for _ in range(rng.randrange(bool(ragged), 4))]
    if dtype is str:
        axes = [2 if axis == 0 else axis for axis in axes]

    def make():
        shape = [rng.randrange(3) if axis is None else axis for axis in axes]
        size = int(np.prod(shape))
        if dtype in (bytes, str):
            items = [rng.randbytes(rng.randrange(3)) for _ in range(size)]
            flat = np.array([item.decode("latin1") if dtype is str else item for item in items], object)
        else:
            raw = rng.randbytes(size * np.dtype(dtype).itemsize)
            flat = np.frombuffer(bytes(byte & 1 for byte in raw) if dtype == "?" else raw, dtype)
        leaf = flat.reshape(shape) if shape else flat[0]
        for _ in range(ragged):
            leaf = Ragged(leaf, [0, *sorted(rng.randint(0, len(leaf)) for _ in range(rng.randrange(3))), len(leaf)])
        return leaf

    return make


@pytest.mark.parametrize("seed", range(8))
def test_random_elements(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(12):
        make = random_maker(rng)
        round_trip(Dataset.from_sequence([make() for _ in range(rng.randint(1, 7))]), tmp_path)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_stacked_columns(tmp_path, dtype):
    ds = Dataset.from_tensor_slices((np.arange(24).reshape(4, 2, 3).astype(dtype), np.arange(4).astype(dtype)))
    loaded = round_trip(ds, tmp_path)
    assert loaded.element_spec == ds.element_spec
    assert_same(loaded.batch(3), ds.batch(3))


def test_bfloat16(tmp_path):
    round_trip(Dataset.from_tensor_slices(np.ones((2, 3), pytest.importorskip("ml_dtypes").bfloat16)), tmp_path)


def test_declared_lengths_and_their_batches(tmp_path):
    records = [serialize_example({"x": np.ones(n, int), "s": [b"a\0"] * n}, {"t": [[1.0]] * n}) for n in (3, 0, 2)]
    context = {"x": VarLenFeature(np.int64), "s": VarLenFeature(bytes)}
    for steps in (VarLenFeature(np.float32), FixedLenSequenceFeature((1,), np.float32)):
        source = TFRecordDataset(write_records(tmp_path / "a", records)).parse(context, {"t": steps})
        for ds in (source, source.batch(2), source.padded_batch(2), source.take(1), source.take(0)):
            loaded = round_trip(ds, tmp_path / "saved")
            assert loaded.element_spec == ds.element_spec
        assert_same(round_trip(source, tmp_path / "saved").batch(2), source.batch(2))


def test_an_empty_list_takes_the_dtype_of_the_others(tmp_path):
    stream([[], [1, 1, 1], []]).save(tmp_path)
    assert_same(Dataset.load(tmp_path), [np.ones(n, np.int64) for n in (0, 3, 0)])


def test_ranks_may_differ(tmp_path):
    loaded = round_trip(Dataset.from_sequence([np.uint8(1), np.ones(2, np.uint8), np.ones((0, 2), np.uint8)]), tmp_path)
    assert loaded.element_spec == TensorSpec(None, np.uint8)


def test_bytes_with_nuls(tmp_path):
    assert values(round_trip(stream([bytes(4096), b"a\0"]), tmp_path).batch(2)) == [[bytes(4096), b"a\0"]]


def test_python_numbers_batch_as_before(tmp_path):
    ds = Dataset.from_sequence([(n, n / 3) for n in range(4)])
    loaded = round_trip(ds, tmp_path)
    assert_same(loaded.batch(4), ds.batch(4))
    assert loaded.element_spec == ds.element_spec


def test_a_named_tuple_that_the_program_lacks(tmp_path):
    gone = collections.namedtuple("Gone", "a b", module="not_imported")
    Dataset.from_tensors(gone(1, 2)).save(tmp_path)
    loaded = Dataset.load(tmp_path)
    assert (type(loaded[0]).__name__, loaded[0].b) == ("Gone", 2) and type(loaded[0]) is not gone
    assert Dataset(pickle.loads(pickle.dumps(loaded._node)))[0] == (1, 2)
    assert type(Dataset.load(tmp_path, gone(*[TensorSpec((), np.int64)] * 2))[0]) is gone


@pytest.mark.parametrize(("compression", "start"), [("GZIP", b"\x1f\x8b"), ("zlib", b"\x78\x9c")])
def test_compression(tmp_path, compression, start):
    round_trip(Dataset.range(50), tmp_path, compression=compression, shard_func=lambda x: x % 2)
    assert {path.read_bytes()[:2] for path in tmp_path.glob("*.tfrecord*")} == {start}


def test_shards_fill_in_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(save, "SHARD_BYTES", 100)
    round_trip(Dataset.range(200), tmp_path)
    assert len(list(tmp_path.glob("*.tfrecord"))) > 2


def test_shard_func_places_elements_and_keeps_their_order(tmp_path):
    round_trip(Dataset.range(10, 30).enumerate(), tmp_path, shard_func=lambda _, x: x % 3 * 5)
    shard = TFRecordDataset(tmp_path / "*-00010.tfrecord").parse({"1": FixedLenFeature((), np.int64)})
    assert [row["1"] for row in shard] == list(range(11, 30, 3))


def test_no_elements(tmp_path):
    assert round_trip(Dataset.range(0), tmp_path, shard_func=int).element_spec == TensorSpec((), np.int64)
    with pytest.raises(ValueError, match="Pass element_spec"):
        _ = round_trip(stream([]), tmp_path).element_spec
    assert Dataset.load(tmp_path, TensorSpec((2,))).element_spec == TensorSpec((2,))


def test_it_saves_epoch_zero_and_moves_no_count(tmp_path):
    ds = Dataset.range(30).shuffle(seed=0)
    ds.save(tmp_path / "0")
    ds.at_epoch(1).save(tmp_path / "1")
    assert [values(Dataset.load(tmp_path / name)) for name in "01"] == [values(ds), values(ds)]


def test_a_dataset_can_be_saved_over_itself(tmp_path):
    Dataset.range(3).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    Dataset.load(tmp_path).map(lambda x: x + 1).save(tmp_path)
    assert values(Dataset.load(tmp_path)) == [1, 2, 3]
    assert len(list(tmp_path.glob("*.tfrecord"))) == 1 and (tmp_path / "notes.txt").exists()


def test_odd_paths_and_a_moved_folder(tmp_path):
    Dataset.range(3).save(tmp_path / "é [1]" / "a*@2")
    assert values(Dataset.load((tmp_path / "é [1]" / "a*@2").rename(tmp_path / "[b]"))) == [0, 1, 2]


def test_a_loaded_dataset_resumes_and_blends(tmp_path):
    ds = Dataset.from_tensor_slices({"x": np.arange(8, dtype=np.float32), "n": {"y": np.ones(8, np.float32)}})
    ds.save(tmp_path)
    assert_same(Dataset.load(tmp_path).mixup(seed=0).map(lambda row: row["n"]), [{"y": np.float32(1)}] * 8)
    it, resumed = iter(Dataset.load(tmp_path)), iter(Dataset.load(tmp_path))
    head = [plain(next(it)) for _ in range(3)]
    resumed.load_state_dict(it.state_dict())
    assert head + values(resumed) == values(ds)


def test_a_url(tmp_path):
    store = pytest.importorskip("fsspec").filesystem("memory")
    url = f"memory://{tmp_path.name}/saved"
    with pytest.raises(FileNotFoundError, match="holds no dataset"):
        Dataset.load(url)
    round_trip(Dataset.range(9), url, shard_func=lambda x: x % 2)
    round_trip(Dataset.range(5), url)
    assert len(store.ls(url)) == 2
    store.rm(url, recursive=True)


def test_wait(tmp_path):
    saver = threading.Thread(target=lambda: time.sleep(0.05) or Dataset.range(3).save(tmp_path / "late"))
    saver.start()
    assert values(Dataset.load(tmp_path / "late", wait=True)) == [0, 1, 2]
    saver.join()


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([{"x": 1}, {"x": 1.5}], ValueError, r"element\['x'\] is int64 in one element and float64"),
        ([np.int8(1)] * 9 + [np.int16(1)], ValueError, "int8 in one element and int16"),
        ([b"a", "a"], ValueError, "bytes.* (text|str)"),
        ([{"x": 1}, {"y": 1}], ValueError, "keys"),
        ([1, (1,)], ValueError, "tuple"),
        ([None, 1], (TypeError, ValueError), "None"),
        ([{"x": object()}], TypeError, r"element\['x'\] is a object"),
        ([{frozenset(): 1}], TypeError, "key"),
        ([2**70], ValueError, "does not fit in int64"),
    ],
)
def test_what_cannot_be_stored(tmp_path, rows, error, message):
    with pytest.raises(error, match=message):
        Dataset.from_sequence(rows).save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".plait-lock"]


def test_wrong_arguments(tmp_path):
    ds = Dataset.range(3)
    ds.save(tmp_path)
    for error, message, call in [
        (ValueError, "endless", lambda: ds.repeat().save(tmp_path)),
        (ValueError, "checkpoint_args", lambda: ds.save(tmp_path, checkpoint_args={})),
        (ValueError, "SNAPPY", lambda: ds.save(tmp_path, "SNAPPY")),
        (TypeError, "shard_func", lambda: ds.save(tmp_path, shard_func=lambda x: x / 2)),
        (NotADirectoryError, "needs a folder", lambda: ds.save(tmp_path / "plait-dataset.json")),
        (ValueError, "reader_func", lambda: Dataset.load(tmp_path, reader_func=print)),
        (ValueError, "saved as.*int64", lambda: Dataset.load(tmp_path, TensorSpec((), np.int32))),
        (ValueError, "saved as", lambda: Dataset.load(tmp_path, TensorSpec((None,), np.int64))),
        (ValueError, "does not fit", lambda: Dataset.load(tmp_path, {"x": TensorSpec((), np.int64)})),
        (FileNotFoundError, "wait=True", lambda: Dataset.load(tmp_path / "none")),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert values(Dataset.load(tmp_path, TensorSpec(None, np.int64))) == [0, 1, 2]


def golden_dataset():
    rows = [
        {
            "id": np.int64(-n),
            "image": np.full((2, 2), n, np.uint8),
            "pair": Pair(f"é{n}", (b"\0" * n, n / 3, None)),
            "loose": np.ones((n, 2), np.float32),
            7: Ragged(np.arange(n, dtype=np.int16), [0, 0, n]),
        }
        for n in range(4)
    ]
    return Dataset.zip(Dataset.from_sequence(rows), Dataset.from_tensor_slices(Ragged([1, 2, 3], [0, 0, 1, 3, 3])))


def save_golden(folder):
    golden_dataset().save(folder, shard_func=lambda row, _: -row["id"] % 2)


def test_the_golden_folder_is_read():
    assert_same(Dataset.load(GOLDEN), golden_dataset())


def test_the_golden_folder_is_what_is_written(tmp_path):
    def contents(folder):
        description = json.loads((folder / "plait-dataset.json").read_text())
        del description["checksum"]
        files = [(folder / file.pop("name")).read_bytes() for file in [*description["shards"], description["order"]]]
        return description, files

    save_golden(tmp_path)
    assert contents(tmp_path) == contents(GOLDEN)


@pytest.mark.heavy
@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_tensorflow_reads_the_shards(tmp_path, compression):
    tf = pytest.importorskip("tensorflow")
    rows = [{"n": n, "x": np.ones((n, 2), np.float32), "raw": np.full(3, n, np.int16), "s": "é"} for n in range(4)]
    Dataset.from_sequence(rows).save(tmp_path, compression)
    spec = {
        "n": tf.io.FixedLenFeature([], tf.int64),
        "x": tf.io.RaggedFeature(tf.float32),
        "x:shape": tf.io.FixedLenFeature([2], tf.int64),
        "raw": tf.io.FixedLenFeature([], tf.string),
        "s": tf.io.FixedLenFeature([], tf.string),
    }
    records = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{tmp_path}/*.tfrecord*"), compression)
    for row, record in itertools.zip_longest(rows, records):
        found = tf.io.parse_single_example(record, spec)
        assert (found["n"].numpy(), found["s"].numpy().decode()) == (row["n"], row["s"])
        np.testing.assert_array_equal(tf.reshape(found["x"], found["x:shape"]), row["x"])
        np.testing.assert_array_equal(tf.io.decode_raw(found["raw"], tf.int16), row["raw"])
