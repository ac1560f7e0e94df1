import collections
import itertools

import numpy as np
import pytest
from support import stream, values

from plait import Dataset, Ragged, TensorSpec

SOURCES = pytest.mark.parametrize("source", [Dataset.from_sequence, stream])
Pair = collections.namedtuple("Pair", "left right")


def one(ds):
    return ds.get_single_element()


@SOURCES
@pytest.mark.parametrize("drop", [False, True])
def test_sizes_and_remainders(source, drop):
    for count, size in itertools.product([0, 1, 6, 7], [1, 3, 100]):
        rows = list(range(count))
        expected = [rows[at : at + size] for at in range(0, count - count % size if drop else count, size)]
        assert (
            values(source(rows).batch(size, drop)) == values(source(rows).padded_batch(size, None, 9, drop)) == expected
        )


@SOURCES
@pytest.mark.parametrize("method", ["batch", "padded_batch"])
@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([1, 2], np.int64),
        ([0.5, 2.0], np.float32),
        ([1, 0.5], np.float32),
        ([True, False], bool),
        ([[1, 2], [3, 4]], np.int64),
        ([[1, 2], [0.5, 4]], np.float32),
        ([np.uint8(1), 2], np.uint8),
        ([np.float64(0.1), np.float64(2)], np.float64),
        ([np.ones(2, np.float16)] * 2, np.float16),
        ([np.arange(6, dtype=">i2").reshape(2, 3).T] * 2, ">i2"),
        ([b"a\0", bytes(4096)], object),
        (["a\0", "é"], object),
        ([[b"a\0", b""], [b"\0", b"b"]], object),
    ],
)
def test_dtypes(source, method, rows, dtype):
    batch = one(getattr(source(rows), method)(2))
    assert batch.dtype == dtype
    assert batch.tolist() == values(rows)
    assert batch.flags.c_contiguous
    assert batch.flags.writeable


@SOURCES
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([np.uint8(1), 300], "300 does not fit in uint8"),
        ([2**63, 1], "does not fit in int64"),
        ([2**24 + 1, 0.5], "does not fit in float32"),
        ([np.int64(2**53 + 1), np.float64(1)], "does not fit"),
        ([1, b"a"], "Numbers are mixed"),
        ([{"a": [1]}, {"a": [1, 2]}], r"element\['a'\].*\(1,\).*\(2,\).*padded_batch or ragged_batch"),
        ([{"a": 1}, {"b": 1}], "keys"),
        ([(1, 2), (1,)], "a tuple of 2"),
        ([1, (1,)], "single value"),
        ([[1], [[1]]], "rank"),
    ],
)
def test_what_cannot_be_batched(source, rows, message):
    with pytest.raises(ValueError, match=message):
        list(source(rows).batch(2))


@SOURCES
def test_structure_comes_out_as_it_went_in(source):
    batch = one(source([{"z": Pair(1, (2,)), "a": b"x"}, {"a": b"y", "z": Pair(3, (4,))}]).batch(2))
    assert list(batch) == ["z", "a"]
    assert type(batch["z"]) is Pair
    assert values([batch]) == [{"z": ([1, 3], ([2, 4],)), "a": [b"x", b"y"]}]


@SOURCES
def test_a_batch_is_the_same_whichever_are_made_with_it(source):
    rows = [1, 2] * 20 + [0.5, 1.5] + [3, 4] * 20
    assert [batch.dtype for batch in source(rows).batch(2)] == [np.int64] * 20 + [np.float32] + [np.int64] * 20


@SOURCES
def test_batches_belong_to_the_caller(source):
    rows = [np.full(2, n) for n in range(40)]
    for ds in (source(rows).batch(1), source(rows).padded_batch(2), source(rows).ragged_batch(1)):
        for batch in ds:
            (batch.values if isinstance(batch, Ragged) else batch)[...] = -1
    assert values(rows) == [[n, n] for n in range(40)]


@SOURCES
def test_dicts_of_unequal_arrays_survive_shuffle_repeat_and_padding(source):
    rng = np.random.default_rng(0)
    rows = [
        {
            "id": n,
            "mixture": rng.random((rng.integers(0, 9), 5), np.float32),
            "stems": rng.integers(1, 99, (rng.integers(1, 4), rng.integers(1, 6), 2), np.int16),
            "words": [b"w\0"] * int(rng.integers(0, 3)),
        }
        for n in range(130)
    ]
    seen = []
    for batch in source(rows).shuffle(1000).repeat().padded_batch(20).take(13):
        assert list(batch) == list(rows[0])
        assert [leaf.dtype for leaf in batch.values()] == [np.int64, np.float32, np.int16, object]
        seen += batch["id"].tolist()
        for key in ("mixture", "stems"):
            leaves = [rows[n][key] for n in batch["id"]]
            shape = np.max([leaf.shape for leaf in leaves], axis=0)
            padded = [np.pad(leaf, [(0, gap) for gap in shape - leaf.shape]) for leaf in leaves]
            assert np.array_equal(batch[key], padded)
        assert batch["words"].tolist() == [[*rows[n]["words"], b"", b""][:2] for n in batch["id"]]
    assert sorted(seen[:130]) == sorted(seen[130:]) == list(range(130))


DICTS = [
    {"n": 1, "x": np.array([1], np.int32), "u": np.array([1], np.uint8), "s": [b"a"], "m": [[0.5]]},
    {"n": 2, "x": np.array([2, 3], np.int32), "u": np.array([], np.uint8), "s": [], "m": [[1.0, 2.0]]},
]


@SOURCES
def test_one_shape_or_value_applies_to_every_leaf_that_it_fits(source):
    assert values(source(DICTS).padded_batch(2, [3], -1)) == [
        {
            "n": [1, 2],
            "x": [[1, -1, -1], [2, 3, -1]],
            "u": [[1, 0, 0], [0, 0, 0]],
            "s": [[b"a", b"", b""], [b""] * 3],
            "m": [[[0.5, -1]], [[1, 2]]],
        }
    ]


@SOURCES
def test_shapes_and_values_for_each_leaf(source):
    batch = one(source(DICTS).padded_batch(2, {"x": [4], "m": (2, -1), "n": ()}, {"s": "<pad>", "m": 7, "x": None}))
    assert batch["x"].tolist() == [[1, 0, 0, 0], [2, 3, 0, 0]]
    assert batch["m"].tolist() == [[[0.5, 7], [7, 7]], [[1, 2], [7, 7]]]
    assert batch["s"].tolist() == [[b"a"], [b"<pad>"]]
    pairs = source([([1], ["a"]), ([2, 3], [])])
    assert values(pairs.padded_batch(2, (3, None), (-1, "-"))) == [([[1, -1, -1], [2, 3, -1]], [["a"], ["-"]])]


@SOURCES
def test_empty_rows_and_equal_rows(source):
    assert one(source([np.zeros(0, bool)] * 2).padded_batch(2)).shape == (2, 0)
    assert values(source([[], [True]]).padded_batch(2)) == [[[False], [True]]]
    assert values(source([np.array([1])] * 2).padded_batch(2, [2], 5)) == [[[1, 5], [1, 5]]]
    assert values(source([[], []]).padded_batch(2, [1], 5)) == [[[5], [5]]]


@SOURCES
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"padded_shapes": {"x": [1]}}, r"element\['x'\] needs shape \(2,\).*never cuts"),
        ({"padded_shapes": {"x": [1, 1]}}, "rank 1"),
        ({"padded_shapes": {"typo": [1]}}, "typo"),
        ({"padding_values": {"u": -1}}, r"element\['u'\].*-1 does not fit in uint8"),
        ({"padding_values": {"x": 1.5}}, "1.5 does not fit"),
        ({"padding_values": {"x": [1, 2]}}, "scalar"),
    ],
)
def test_padding_that_does_not_fit(source, arguments, message):
    with pytest.raises(ValueError, match=message):
        list(source(DICTS).padded_batch(2, **arguments))


def test_a_single_shape_or_value_that_fits_no_leaf_is_refused():
    ds = Dataset.from_tensor_slices({"x": np.zeros((2, 3), np.uint8)})
    with pytest.raises(ValueError, match="no leaf has rank 2"):
        ds.padded_batch(2, [4, 4])
    with pytest.raises(ValueError, match="no leaf's dtype"):
        ds.padded_batch(2, padding_values=-1)


def test_declared_rows_are_ragged_after_batch_and_dense_after_padded_batch():
    ds = Dataset.from_tensor_slices(Ragged([1, 2, 3], [0, 2, 2, 3]))
    assert isinstance(one(ds.batch(3)), Ragged)
    assert values(ds.padded_batch(3, [3], -1)) == [[[1, 2, -1], [-1, -1, -1], [3, -1, -1]]]
    assert values(ds.batch(2).padded_batch(2)) == [[[[1, 2], [0, 0]], [[3, 0], [0, 0]]]]


def test_a_padded_axis_is_not_taken_for_fixed_on_the_word_of_the_first_rows():
    ds = Dataset.from_sequence([np.zeros((2, 5), np.float32)] * 20 + [np.zeros((3, 5), np.float32)])
    assert ds.padded_batch(2).element_spec == TensorSpec((None, None, 5))


@SOURCES
def test_ragged_batch_after_a_function_makes_every_array_ragged(source):
    rows = [{"n": n, "x": np.ones(1 + n // 20, np.int8)} for n in range(21)]
    batches = list(source(rows).ragged_batch(3))
    assert {(type(batch["n"]), type(batch["x"])) for batch in batches} == {(np.ndarray, Ragged)}
    assert values(batches[-1]["x"]) == [[1], [1], [1, 1]]


def test_ragged_batch_follows_a_signature():
    shapes = {"fixed": (2,), "first": (None, 2), "second": (2, None)}
    signature = {key: TensorSpec(shape, np.int64) for key, shape in shapes.items()}
    rows = [{"fixed": [n, n], "first": np.ones((n, 2), int), "second": np.ones((2, n), int)} for n in (1, 1, 0, 3)]
    ds = Dataset.from_generator(lambda: rows, output_signature=signature).ragged_batch(2)
    assert [getattr(spec, "ragged_rank", 0) for spec in ds.element_spec.values()] == [0, 1, 2]
    for at, batch in enumerate(ds):
        assert [type(batch["fixed"]), type(batch["first"].values), type(batch["second"].values)] == [
            np.ndarray,
            np.ndarray,
            Ragged,
        ]
        assert values([batch]) == [{key: values(row[key] for row in rows[2 * at : 2 * at + 2]) for key in shapes}]


@pytest.mark.parametrize(
    "batches",
    [
        Dataset.range(50).batch(4),
        Dataset.range(50).window(4).flat_map(lambda window: window.batch(4)),
        Dataset.range(2).interleave(lambda _: Dataset.range(50).batch(4)).prefetch(),
        Dataset.range(50).group_by_window(lambda x: 0, lambda _, window: window.batch(4), 4),
    ],
)
def test_an_unknown_batch_axis_stays_unknown_through_functions(batches):
    assert batches.map(lambda x: x[:, None]).element_spec == TensorSpec((None, 1), np.int64)
    assert batches.scan(0, lambda state, x: (state, x)).element_spec == TensorSpec((None,), np.int64)


def test_a_fixed_axis_after_inner_batches_are_undone_stays_fixed():
    rows = Dataset.from_sequence([np.zeros(3), np.zeros(4)])
    unbatched = Dataset.range(2).flat_map(lambda _: rows.batch(1)).unbatch()
    assert unbatched.map(lambda row: row[:3]).element_spec.shape == (3,)


@pytest.mark.parametrize(
    "through",
    [
        lambda ds, folder: ds,
        lambda ds, folder: ds.filter(lambda x: True).cache().map(lambda x: x, 2).prefetch(),
        lambda ds, folder: ds.filter(lambda x: True).cache(folder / "cache").map(lambda x: x),
    ],
)
def test_every_ragged_batch_has_the_form_of_an_inferred_spec(through, tmp_path):
    rows = [np.ones((2, width)) for width in (1, 2, 3, 3, 4)]
    ds = through(Dataset.from_sequence(rows), tmp_path).ragged_batch(2).prefetch()
    batches = list(ds)
    assert [isinstance(batch.values, Ragged) for batch in batches] == [True] * 3
    assert [batch.to_dense().sum() for batch in batches] == [6, 12, 8]
    assert ds.element_spec.ragged_rank == 2


@pytest.mark.parametrize("cached", [False, True])
def test_ragged_batch_reads_a_generator_once(cached):
    rows = (np.ones((2, width)) for width in range(1, 13))
    ds = Dataset.from_generator(lambda: rows)
    assert sum(map(len, (ds.cache() if cached else ds).ragged_batch(2))) == 12
