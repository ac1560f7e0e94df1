"""Sources and orders made with public names alone: `map(batched=True)`, `select` of a dataset, and `__getitems__`."""

import numpy as np
import pytest
from support import outcomes, plain, stream, values

from plait import Dataset, Ragged, TensorSpec
from plait.testing import check_resume

TABLE = np.arange(200).reshape(100, 2)


@pytest.mark.parametrize("options", [{}, {"num_parallel_calls": 3}, {"num_parallel_calls": 2, "processes": True}])
@pytest.mark.parametrize("source", [Dataset.range(100), stream(range(100))])
def test_a_batched_map_gives_what_a_plain_one_does(source, options):
    def read(rows):
        return {"x": TABLE[rows], "pair": (rows, rows * 0.5)}

    ours, theirs = source.map(read, batched=True, **options), source.map(read)
    assert values(ours.batch(7)) == values(theirs.batch(7))


def test_it_gets_a_batch_in_one_call_and_a_rank_only_its_rows():
    calls = []
    ds = Dataset.range(100).map(lambda rows: calls.append(rows.copy()) or TABLE[rows], batched=True)
    assert len(ds) == 100 and ds[7].tolist() == [14, 15]
    calls.clear()
    batch = next(iter(ds.shuffle(seed=0).batch(32).distribute(2, 1)))
    assert len(calls) == 1 and np.array_equal(TABLE[calls[0]], batch) and len(batch) == 16
    check_resume(lambda: ds.shuffle().batch(32))


def test_it_shares_its_states_and_draws_with_a_plain_map():
    ours, theirs = (
        Dataset.range(9).map(np.negative, batched=batched).random_map(lambda x, rng: rng.random(), seed=0)
        for batched in (True, False)
    )
    assert values(ours) == values(theirs)
    iter(ours).load_state_dict(iter(theirs).state_dict())


def test_tuples_are_unpacked_and_variable_lengths_are_ragged():
    def double(rows, numbers):
        return Ragged(rows.values * 2, rows.row_splits), numbers

    ds = Dataset.from_tensor_slices((Ragged([1, 2, 3], [0, 2, 3]), [7, 8])).map(double, batched=True).batch(2)
    assert isinstance(ds[0][0], Ragged) and plain(ds[0]) == ([[2, 4], [6]], [7, 8])
    assert repr(ds.element_spec[0]) == "RaggedSpec(shape=(None, None), dtype=int64)"


def test_a_list_is_one_row_for_each_element():
    ds = Dataset.from_tensor_slices(["a b", "c"]).map(
        lambda texts: [[*map(ord, t.split())] for t in texts], batched=True
    )
    assert ds.padded_batch(2)[0].tolist() == [[97, 98], [99, 0]]


def test_elements_that_cannot_be_stacked_together_go_in_apart():
    pictures = Dataset.from_sequence([np.ones((2, n % 3)) for n in range(20)])
    assert pictures.map(lambda rows: rows.sum(axis=(1, 2)), batched=True).batch(20)[0].tolist() == [
        2 * (n % 3) for n in range(20)
    ]


LISTS = [[1, 2], [3, 4], [5], [6, 7, 8]]


@pytest.mark.parametrize(
    "source",
    [
        Dataset.from_sequence(LISTS),
        Dataset.from_generator(lambda: iter(LISTS), output_signature=TensorSpec((None,), np.int64)),
        Dataset.from_tensor_slices(Ragged([*range(1, 9)], [0, 2, 4, 5, 8])).map(lambda row: row),
        Dataset.range(4).map(lambda rows: [LISTS[row] for row in rows], batched=True),
        Dataset.from_sequence([[b"%d" % number for number in row] for row in LISTS]).decode(int),
    ],
)
@pytest.mark.parametrize("size", [1, 2, 4])
def test_sequences_are_ragged_whatever_made_them_and_whichever_share_a_call(source, size):
    lengths = source.map(lambda rows: np.diff(rows.row_splits), batched=True)
    assert values(lengths.batch(size).unbatch()) == [2, 2, 1, 3]


def test_only_the_element_at_fault_fails_even_if_the_function_changed_its_argument():
    def read(rows):
        rows += 1
        if 41 in rows:
            raise KeyError(40)
        return rows

    ds = Dataset.range(100).map(read, batched=True)
    found = outcomes(ds)
    assert found.pop(40).__notes__ == ["plait: in map(read), at element 40"]
    assert found == [n + 1 for n in range(100) if n != 40] == values(ds.ignore_errors())


@pytest.mark.parametrize("function", [lambda rows: rows[:1], lambda rows: rows.sum(), lambda rows: (rows, [])])
def test_returning_another_number_of_rows_is_an_error(function):
    with pytest.raises(ValueError, match="as many rows as it is given"):
        Dataset.range(8).map(function, batched=True).batch(8)[0]
    with pytest.raises(ValueError, match="as many rows as it is given"):
        list(Dataset.range(8).map(function, batched=True).ignore_errors())


def test_results_belong_to_the_caller():
    table = TABLE.copy()
    ds = Dataset.range(100).map(lambda rows: table[rows[0] : rows[-1] + 1], batched=True)
    ds.batch(100)[0][...] = 0
    assert np.array_equal(table, TABLE)


def test_a_signature_describes_one_element():
    ds = Dataset.range(300).map(lambda rows: rows[:, None], output_signature=TensorSpec((1,), np.uint8), batched=True)
    assert ds.element_spec == TensorSpec((1,), np.uint8) and ds.batch(9)[0].dtype == np.uint8
    assert values(ds.ignore_errors()) == [[n] for n in range(256)]


def test_select_follows_a_dataset_of_indices_through_its_epochs():
    order = Dataset.range(-5, 5).shuffle(seed=1)
    ds = Dataset.from_tensor_slices(TABLE).select(order)
    assert (len(ds), ds.element_spec) == (10, TensorSpec((2,), np.int64))
    assert [values(ds), values(ds)] == [TABLE[values(order.at_epoch(epoch))].tolist() for epoch in (0, 1)]
    assert values(ds.batch(4).distribute(2, 1).at_epoch(0))[0] == values(ds.at_epoch(0))[2:4]


@pytest.mark.parametrize(
    "order",
    [
        lambda: Dataset.range(9).shuffle(),
        lambda: Dataset.counter().map(lambda rows: rows * 7 % 9, batched=True).take(20),
        lambda: stream([3, 1, 3, 8]),
        lambda: Dataset.range(9).filter(lambda x: x % 2),
    ],
)
def test_any_order_resumes(order):
    check_resume(lambda: Dataset.range(10, 19).shuffle().select(order()).batch(2))


def test_a_bad_index_fails_alone():
    found = outcomes(Dataset.range(5).select(stream([4, 5, -6, 1.0, "a", np.uint64(2**63), True, 0])))
    assert [type(item) for item in found] == [
        int,
        ValueError,
        ValueError,
        TypeError,
        TypeError,
        ValueError,
        TypeError,
        int,
    ]
    assert "index 5 is out of range for 5 elements" in str(found[1])


def test_select_refuses_what_cannot_be_an_order():
    with pytest.raises(TypeError, match="one integer"):
        Dataset.range(5).select(Dataset.range(4).batch(2))
    with pytest.raises(ValueError, match="needs positions"):
        stream([1]).select(Dataset.range(1))
    with pytest.raises(ValueError, match="random before it has no explicit seed"):
        Dataset.counter().select(Dataset.random()).shard(2, 0)


class Rows:
    def __init__(self):
        self.calls = []

    def __len__(self):
        return 50

    def __getitem__(self, index):
        self.calls.append(index)
        return 100 // (index - 20)

    def __getitems__(self, indices):
        self.calls.append(indices)
        return [100 // (index - 20) for index in indices]


def test_getitems_fetches_a_batch_in_one_call():
    rows = Rows()
    assert Dataset.from_sequence(rows).batch(4)[0].tolist() == [-5, -6, -6, -6] and rows.calls == [[0, 1, 2, 3]]


@pytest.mark.parametrize("calls", [None, 3])
def test_a_row_that_fails_in_getitems_fails_alone(calls):
    found = values(Dataset.from_sequence(Rows(), calls).ignore_errors())
    assert found == [100 // (n - 20) for n in range(50) if n != 20]


def test_a_subclass_that_changes_only_getitem_is_not_bypassed():
    class Negated(Rows):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    assert Dataset.from_sequence(Negated()).batch(2)[0].tolist() == [5, 6]


def test_a_getitems_that_collates_is_not_taken_for_rows():
    class Collating(Rows):
        def __getitems__(self, indices):
            return np.array(indices), np.array(indices)

    assert Dataset.from_sequence(Collating()).batch(2)[0].tolist() == [-5, -6]
