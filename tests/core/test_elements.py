from collections import OrderedDict

import numpy as np
import pytest
from support import stream, values

from plait import Dataset, Ragged, TensorSpec

TABLE = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(
    "make",
    [
        Dataset.from_tensor_slices,
        Dataset.from_sequence,
        lambda table: Dataset.from_sequence(list(table)),
        lambda table: Dataset.from_sequence([{"x": row.copy()} for row in table]).map(lambda row: row["x"]),
        lambda table: Dataset.from_tensors(table),
        lambda table: Dataset.range(4).map(lambda i: table[i]),
        lambda table: Dataset.range(4).map(lambda _: table),
        lambda table: Dataset.product(Dataset.from_sequence(table), Dataset.range(3)).map(lambda row, _: row),
        stream,
    ],
)
@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.batch(2), lambda ds: ds.repeat(2).prefetch()])
def test_an_element_is_the_callers_to_change(make, finish):
    table = TABLE.copy()
    table.flags.writeable = False
    ds = finish(make(table))
    wanted = values(ds)
    for element, before in zip(ds, wanted, strict=True):
        assert element.flags.c_contiguous
        assert element.tolist() == before
        element += 100
    assert values(ds) == wanted


def test_a_function_may_change_its_argument():
    def bump(row):
        row["x"] += 1
        return row

    ds = Dataset.from_sequence([{"x": np.zeros(2)}]).repeat(3).map(bump)
    assert values(ds) == values(ds) == [{"x": [1, 1]}] * 3


def test_a_kept_batch_is_never_overwritten():
    rows = np.arange(64)[:, None] * np.ones((1, 30000), np.int64)
    kept = [batch[:, ::7] for batch in Dataset.from_tensor_slices(rows).repeat(3).batch(4).prefetch()]
    assert (np.concatenate(kept) == np.tile(rows[:, ::7], (3, 1))).all()


def test_dicts_come_out_plain_and_in_order_and_lists_as_arrays():
    (element,) = Dataset.from_sequence([OrderedDict(z=[1, 2], a=([0.5],))])
    assert type(element) is dict
    assert list(element) == ["z", "a"]
    assert (element["z"].dtype, element["a"][0].dtype) == (np.int64, np.float32)


def test_returning_a_list_of_arrays_is_explained():
    with pytest.raises(TypeError, match=r"tuple.*np\.stack"):
        list(Dataset.from_tensor_slices(TABLE).map(lambda row: [row, row]))


def test_specs_are_inferred_after_a_function():
    assert Dataset.range(1, 9).map(lambda n: (np.ones((n, 2), np.uint8), "a")).element_spec == (
        TensorSpec((None, 2), np.uint8),
        TensorSpec((), str),
    )
    assert Dataset.range(99).batch(4).map(lambda x: x[:, None]).element_spec == TensorSpec((None, 1), np.int64)


def test_ragged_rows_slices_and_padding():
    nested = Ragged(Ragged([1, 2, 3, 4], [0, 1, 1, 4]), [0, 2, 3])
    assert values(nested) == [[[1], []], [[2, 3, 4]]]
    assert values(nested[::-1]) == [[[2, 3, 4]], [[1], []]]
    assert nested.to_dense(-1).tolist() == [[[1, -1, -1], [-1, -1, -1]], [[2, 3, 4], [-1, -1, -1]]]
    assert Ragged([b"a"], [0, 0, 1]).to_dense().tolist() == [[b""], [b"a"]]
    with pytest.raises(ValueError, match="row_splits"):
        Ragged([1, 2], [0, 3])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Dataset.batch(8), r"called on a dataset.*\.batch\("),
        (lambda: Dataset.shuffle(buffer_size=8), "called on a dataset"),
        (lambda: Dataset.range(2).from_generator(list), r"drop.*Dataset\.from_generator\("),
        (lambda: Dataset.range(2).zip(Dataset.range(2)), r"Dataset\.zip\(a, b\)"),
        (lambda: Dataset.from_generator(iter([])), r"make, not make\(\)"),
        (lambda: Dataset.zip(Dataset.range(2), [1]), "plait Dataset"),
        (lambda: Dataset.range(2).batch(2.5), "batch_size must be an integer"),
        (lambda: Dataset([1, 2]), "source"),
    ],
)
def test_misuse_explains_itself(misuse, message):
    with pytest.raises(TypeError, match=message):
        misuse()
