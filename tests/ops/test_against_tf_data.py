"""Random pipelines, built from the same recipe in plait and in tf.data, must give the same elements."""

import gzip
import inspect
import random
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import plain, write_records

import plait

pytestmark = pytest.mark.heavy

LEFT_OUT = {"options", "with_options", "snapshot", "sparse_batch", "fingerprint", "rejection_resample"}
# Parameters that are left out: `name`, and two of `map`'s that steer TensorFlow's scheduler.
NOT_KEPT = {"self", "name", "synchronous", "use_unbounded_threadpool"}
READERS = ["TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset"]


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="module")
def libraries(tf):
    """What a recipe needs from each library, under the same names."""
    ours = SimpleNamespace(data=plait, spec=plait.TensorSpec, sum=np.sum, size=np.size, arange=np.arange)
    theirs = SimpleNamespace(data=tf.data, spec=tf.TensorSpec, sum=tf.reduce_sum, size=tf.size, arange=tf.range)
    return ours, theirs


class Recipe:
    """Builds a pipeline from a seed. Between steps its elements are int64 scalars, or inside a step vectors of them."""

    def __init__(self, library, seed):
        self.lib, self.Dataset = library, library.data.Dataset
        self.rng, self.steps = random.Random(seed), []

    def n(self, low, high):
        self.steps.append(self.rng.randint(low, high))
        return self.steps[-1]

    def flag(self):
        return bool(self.n(0, 1))

    def pick(self, prefix, *arguments):
        name = self.rng.choice([name for name in dir(self) if name.startswith(prefix)])
        self.steps.append(name)
        return getattr(self, name)(*arguments)

    def scalars(self, most):
        ds = self.pick("source_")
        for _ in range(self.rng.randint(most // 3, most)):
            ds = self.pick("step_", ds)
        return ds

    def build(self):
        return self.pick("end_", self.scalars(4))

    def numbers(self):
        return np.array([self.rng.randrange(30) for _ in range(self.n(0, 25))], np.int64)

    def source_range(self):
        return self.Dataset.range(self.n(-3, 3), self.n(0, 40), self.n(1, 3))

    def source_slices(self):
        return self.Dataset.from_tensor_slices(self.numbers())

    def source_generator(self):
        numbers = self.numbers()
        return self.Dataset.from_generator(lambda: iter(numbers), output_signature=self.lib.spec((), np.int64))

    def source_counter(self):
        return self.Dataset.counter(self.n(-5, 5), self.n(-2, 3)).take(self.n(0, 20))

    def source_tensors(self):
        return self.Dataset.from_tensors(np.append(self.numbers(), 1)).unbatch()

    def step_take(self, ds):
        return ds.take(self.n(-1, 20))

    def step_skip(self, ds):
        return ds.skip(self.n(-1, 7))

    def step_repeat(self, ds):
        return ds.repeat(self.n(0, 3))

    def step_cycle(self, ds):
        return ds.repeat().take(self.n(0, 40))

    def step_shard(self, ds):
        shards = self.n(1, 3)
        return ds.shard(shards, self.n(0, shards - 1))

    def step_map(self, ds):
        factor = self.n(2, 5)
        return ds.map(lambda x: x * factor + 1, self.n(0, 2) or None)

    def step_filter(self, ds):
        modulus = self.n(2, 4)
        return ds.filter(lambda x: x % modulus != 0)

    def step_take_while(self, ds):
        limit = self.n(10, 60)
        return ds.take_while(lambda x: x < limit)

    def step_unique(self, ds):
        return ds.unique()

    def step_enumerate(self, ds):
        return ds.enumerate(self.n(0, 3)).map(lambda i, x: 3 * i + x)

    def step_scan(self, ds):
        return ds.scan(np.int64(1), lambda total, x: ((total + x) % 97, total))

    def step_unchanged(self, ds):
        return [ds.cache, lambda: ds.prefetch(2), lambda: ds.shuffle(1, seed=0), ds.ignore_errors][self.n(0, 3)]()

    def step_concatenate(self, ds):
        return ds.concatenate(self.scalars(1))

    def step_zip(self, ds):
        return self.Dataset.zip(ds, self.scalars(1)).map(lambda a, b: a - 2 * b)

    def step_choose(self, ds):
        choices = self.Dataset.from_tensor_slices(self.numbers() % 2)
        return self.Dataset.choose_from_datasets([ds, self.scalars(1)], choices, self.flag())

    def inner(self):
        modulus = self.n(2, 6)
        return lambda x: self.Dataset.range(x, x + x % modulus)

    def step_flat_map(self, ds):
        return ds.flat_map(self.inner())

    def step_interleave(self, ds):
        return ds.interleave(self.inner(), self.n(1, 5), self.n(1, 3), self.n(0, 1) or None)

    def step_unbatch(self, ds):
        return self.pick("vectors_", ds).unbatch()

    def step_sum(self, ds):
        return self.pick("vectors_", ds).map(lambda x: self.lib.sum(x))

    def vectors_batch(self, ds):
        return ds.batch(self.n(1, 5), self.flag())

    def vectors_rebatch(self, ds):
        return ds.batch(self.n(1, 5), self.flag()).rebatch([self.n(1, 4) for _ in range(self.n(1, 3))], self.flag())

    def vectors_window(self, ds):
        return self.end_window(ds).flat_map(lambda window: window.batch(9))

    def vectors_group(self, ds):
        keys, size = self.n(1, 4), self.n(1, 4)
        sizes = {"window_size": size} if self.flag() else {"window_size_func": lambda key: key + size}
        return ds.group_by_window(lambda x: x % keys, lambda key, window: window.batch(3), **sizes)

    def vectors_uneven(self, ds):
        return ds.map(lambda x: self.lib.arange(x, x + x % 5))

    def end_scalars(self, ds):
        return ds

    def end_vectors(self, ds):
        return self.pick("vectors_", ds)

    def end_window(self, ds):
        return ds.window(self.n(1, 4), self.n(0, 5) or None, self.n(1, 3), self.flag())

    def end_structure(self, ds):
        return self.Dataset.zip({"a": ds, "b": (self.scalars(1), ds)}).batch(self.n(1, 4), self.flag())

    def end_padded(self, ds):
        rows = self.pick("vectors_", ds).enumerate()
        shapes, value = ([], [6]) if self.flag() else None, np.int64(self.n(-1, 0))
        return rows.padded_batch(self.n(1, 4), shapes, value, self.flag())

    def end_ragged(self, ds):
        return self.pick("vectors_", ds).ragged_batch(self.n(1, 4), self.flag())

    def end_buckets(self, ds):
        return self.vectors_uneven(ds).bucket_by_sequence_length(
            lambda x: self.lib.size(x),
            [self.n(1, 3), 6],
            [self.n(1, 3) for _ in range(3)],
            padded_shapes=[None],
            padding_values=np.int64(self.n(-1, 0)),
            pad_to_bucket_boundary=self.flag(),
            drop_remainder=self.flag(),
        )


def from_tf(tf, element):
    def leaf(value):
        if isinstance(value, tf.data.Dataset):
            return [leaf(row) for row in value]
        return value.to_list() if isinstance(value, tf.RaggedTensor) else plain(value.numpy())

    return tf.nest.map_structure(leaf, element)


def run_tf(tf, ds):
    # Rewriting the graph would take most of the time, and changes no element.
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False
    return [from_tf(tf, element) for element in ds.with_options(options)]


@pytest.mark.parametrize("seed", range(300))
def test_random_pipelines(tf, libraries, seed):
    recipes = [Recipe(library, seed) for library in libraries]
    ours, theirs = recipes[0].build(), tf.autograph.experimental.do_not_convert(recipes[1].build)()
    expected, steps = run_tf(tf, theirs), recipes[0].steps
    assert [plain(element) for element in iter(ours)] == expected, steps
    # plait knows the length of more pipelines than tf.data does.
    known = int(theirs.cardinality())
    assert ours.cardinality() in ([known] if known >= 0 else [len(expected), plait.UNKNOWN_CARDINALITY]), steps


@pytest.mark.parametrize("seed", range(20))
def test_random_orders_hold_the_same_elements(tf, libraries, seed):
    def build(recipe):
        shuffled = recipe.scalars(2).shuffle(recipe.n(2, 30), seed=1)
        return recipe.Dataset.sample_from_datasets([shuffled, recipe.scalars(2)], [0.3, 0.7], seed=2)

    ours, theirs = (tf.autograph.experimental.do_not_convert(build)(Recipe(library, seed)) for library in libraries)
    assert sorted(map(plain, ours)) == sorted(run_tf(tf, theirs))


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_readers(tf, tmp_path, compression):
    pack = gzip.compress if compression else bytes
    for n, text in enumerate([b"a\r\n\nb\rc\n\xff\0d!", b"012345678\n", b"\n\n\n\n"]):
        (tmp_path / f"{n}.txt").write_bytes(pack(text + b"\n" * (-len(text) % 3)))
        write_records(tmp_path / f"{n}.tfrecord", [text] * (n + 2), compression)
    found = []
    for data in (plait, tf.data):
        texts, records = (data.Dataset.list_files(str(tmp_path / p), shuffle=False) for p in ("*.txt", "*.tfrecord"))
        datasets = [
            data.TextLineDataset(texts, compression),
            data.FixedLengthRecordDataset(texts, 3, 2, 1, compression_type=compression),
            records.interleave(lambda name, data=data: data.TFRecordDataset(name, compression), 2, 2),
        ]
        found.append([list(ds.as_numpy_iterator()) for ds in datasets])
    assert found[0] == found[1]


def test_padded_dicts(tf):
    rng = np.random.default_rng(0)
    rows = [
        {
            "f": rng.random((rng.integers(4), rng.integers(1, 4)), np.float32),
            "b": np.ones(rng.integers(3), bool),
            "s": np.array([b"a\0"] * rng.integers(3), object),
            "name": b"\0",
        }
        for _ in range(11)
    ]
    forms = {
        "f": ((None, None), tf.float32),
        "b": ((None,), tf.bool),
        "s": ((None,), tf.string),
        "name": ((), tf.string),
    }
    signature = {key: tf.TensorSpec(*form) for key, form in forms.items()}
    shapes = {"f": [None, 5], "b": [-1], "s": [3], "name": []}
    for arguments in [(), (shapes,), (shapes, {"f": -1.0, "b": None, "s": "pad", "name": ""})]:
        ours, theirs = (
            data.Dataset.from_generator(lambda: iter(rows), output_signature=signature).padded_batch(3, *arguments)
            for data in (plait, tf.data)
        )
        for key, spec in theirs.element_spec.items():
            assert ours.element_spec[key] == plait.TensorSpec(spec.shape, spec.dtype)
        for batch, expected in zip(ours, theirs.as_numpy_iterator(), strict=True):
            for key, leaf in expected.items():
                np.testing.assert_array_equal(batch[key], leaf, strict=True)


def members(tf):
    return {name for name in dir(tf.data.Dataset) if not name.startswith("_")}


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.name not in NOT_KEPT and p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]


def test_kept_names_have_the_same_parameters(tf):
    assert {name for name in members(tf) if not hasattr(plait.Dataset, name)} == LEFT_OUT
    methods = sorted(members(tf) - LEFT_OUT - {"element_spec"})
    pairs = {name: (getattr(plait.Dataset, name), getattr(tf.data.Dataset, name)) for name in methods}
    pairs |= {name: (getattr(plait, name), getattr(tf.data, name).__init__) for name in READERS}
    pairs |= {
        name: (getattr(plait.io, name), getattr(tf.io, name)) for name in plait.io.__all__ if hasattr(tf.io, name)
    }
    pairs["TensorSpec"] = plait.TensorSpec, tf.TensorSpec
    differences = {}
    for name, (ours, theirs) in pairs.items():
        mine, wanted = positional(ours), positional(theirs)
        keywords = {p.name for p in inspect.signature(theirs).parameters.values() if p.kind is p.KEYWORD_ONLY} - {
            "name"
        }
        if (
            [p.name for p in mine] != [p.name for p in wanted]
            or any(a.default is a.empty and b.default is not b.empty for a, b in zip(mine, wanted, strict=True))
            or keywords - set(inspect.signature(ours).parameters)
        ):
            differences[name] = f"{inspect.signature(ours)} against {inspect.signature(theirs)}"
    assert not differences, "\n".join(f"{name}: {text}" for name, text in differences.items())


def test_the_porting_guide_has_a_row_for_each_member(tf):
    guide = (Path(__file__).parents[2] / "docs/reference/tf-data.md").read_text(encoding="utf-8")
    assert members(tf) <= set(re.findall(r"^\| `(\w+)` \|", guide, re.MULTILINE))
