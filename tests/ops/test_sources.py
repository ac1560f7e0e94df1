import numpy as np
import pytest
from support import stream, values

from plait import UNKNOWN_CARDINALITY, Dataset, Ragged, TensorSpec

CLIP = TensorSpec((4, 5, 3, 2), np.float32)


@pytest.mark.parametrize("signature", [None, (CLIP, CLIP)])
def test_a_generator_of_pairs_batches_to_five_axes(signature):
    clips = np.random.default_rng(0).random((5, 4, 5, 3, 2), np.float32)
    ds = Dataset.from_generator(lambda: ((clip, clip) for clip in clips), output_signature=signature).batch(2)
    batches = list(ds)
    assert [x.shape for x, _ in batches] == [(2, 4, 5, 3, 2), (2, 4, 5, 3, 2), (1, 4, 5, 3, 2)]
    assert (np.concatenate([y for _, y in batches]) == clips).all()
    assert ds.element_spec == (TensorSpec((None, 4, 5, 3, 2), np.float32),) * 2
    assert ds.cardinality() == UNKNOWN_CARDINALITY


@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.batch(2), lambda ds: ds.batch(2).prefetch()])
def test_a_generator_that_breaks_its_signature_is_told_where(finish):
    def make():
        yield from [(np.zeros(CLIP.shape), np.zeros(CLIP.shape))] * 2
        yield np.zeros(CLIP.shape), np.random.normal((4, 5, 3, 2))

    elements = iter(finish(Dataset.from_generator(make, output_signature=(CLIP, CLIP))))
    assert next(elements)[0].dtype == np.float32
    with pytest.raises(ValueError, match=r"Element 2 .*element\[1\] has shape \(4,\).*\(4, 5, 3, 2\)"):
        list(elements)


@pytest.mark.parametrize("signature", [None, TensorSpec((16,), np.int64), TensorSpec((None,), np.int64)])
@pytest.mark.parametrize("prefetch", [0, 4])
def test_a_generator_may_refill_one_buffer(signature, prefetch):
    def make():
        row = np.zeros(16, np.int64)
        for number in range(4):
            row[:] = number
            yield row

    ds = Dataset.from_generator(make, output_signature=signature).prefetch(prefetch)
    wanted = [[number] * 16 for number in range(4)]
    assert values(list(ds)) == values(ds.batch(4))[0] == wanted


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(300, np.uint8), (1.5, np.int64), (-1, np.uint64), (2**24 + 1, np.float32), ("a", np.int64), (1, bytes)],
)
def test_no_cast_loses_information(value, dtype):
    with pytest.raises(ValueError, match="Element 0"):
        list(Dataset.from_generator(lambda: [value], output_signature=TensorSpec((), dtype)).batch(2))


def test_a_generator_with_no_signature_may_change_shape_and_kind():
    rows = [np.zeros(2), np.ones(2), np.ones(3), [4]]
    assert values(stream(rows).padded_batch(4)) == [[[0, 0, 0], [1, 1, 0], [1, 1, 1], [4, 0, 0]]]


def test_a_generator_is_asked_only_for_what_is_taken():
    asked = []

    def make(first):
        for number in range(first, 99):
            asked.append(number)
            yield number

    batches = iter(Dataset.from_generator(make, np.int32, (), args=[10]).map(lambda x: x).batch(3))
    assert asked == []
    assert [next(batches).dtype for _ in range(3)] == [np.int32] * 3
    assert asked == list(range(10, 19))


def test_python_values_get_the_documented_dtypes():
    batch = Dataset.from_tensor_slices(
        {"i": [1], "f": [1.5], "b": [b"a\0"], "t": ["é"], "a": np.ones(1, np.int8)}
    ).batch(1)[0]
    assert [leaf.dtype for leaf in batch.values()] == [np.int64, np.float32, object, object, np.int8]
    assert (batch["b"][0], batch["t"][0]) == (b"a\0", "é")


def test_a_memory_map_is_read_when_it_is_used(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.int32, (9, 3))
    ds = Dataset.from_tensor_slices(mapped)
    mapped[4] = 7
    assert type(ds[4]) is np.ndarray
    assert ds[4].tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    "view", [lambda a: a[::-2], lambda a: a.T, lambda a: a[:, 1], lambda a: a.astype(">i2"), lambda a: a[:, :0]]
)
def test_any_layout_of_array_is_sliced_into_contiguous_batches(view):
    array = view(np.arange(24).reshape(4, 6))
    (batch,) = Dataset.from_tensor_slices(array).batch(9)
    assert batch.flags.c_contiguous
    assert batch.dtype == array.dtype
    assert batch.tolist() == array.tolist()


def test_ragged_rows_stay_declared():
    ds = Dataset.from_tensor_slices(Ragged([1, 2, 3], [0, 2, 2, 3]))
    assert values(ds) == [[1, 2], [], [3]]
    assert ds.batch(3)[0].row_splits.tolist() == [0, 2, 2, 3]


def test_slices_of_unequal_lengths_are_named():
    with pytest.raises(ValueError, match=r"\['x'\] has 2.*\['y'\] has 1"):
        Dataset.from_tensor_slices({"x": [1, 2], "y": [1]})


@pytest.mark.parametrize("bounds", [(0,), (5,), (2, 9, 3), (9, 2, -3), (5, 2), (-(2**63), 2**63 - 1, 2**62)])
def test_range_is_pythons(bounds):
    assert values(Dataset.range(*bounds)) == list(range(*bounds))


def test_range_refuses_a_dtype_that_is_too_small():
    with pytest.raises(ValueError, match="uint8"):
        Dataset.range(300, output_type=np.uint8)
