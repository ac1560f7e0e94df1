"""plait and the user's code never share memory that either may change, and what is kept holds little else."""

import array
import collections
import dataclasses
import functools
import itertools
import tracemalloc
import types
import weakref

import numpy as np
import pytest
from scipy import sparse
from support import stream, values

from plait import Dataset, Ragged, TensorSpec, _native, image
from plait._core import structure

pytestmark = pytest.mark.filterwarnings("ignore:Each .* is copied")

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Record:
    x: object


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Frozen:
    x: object


class Plain:
    def __init__(self, x):
        self.x = x


def in_objects(x):
    holder = np.empty((1, 1), object)
    holder[0, 0] = x
    return holder


# How an array is put into an element, and taken out of it again.
HOLDERS = {
    "bare": (lambda x: x, lambda e: e),
    "view": (lambda x: x[:], lambda e: e),
    "dict": (lambda x: {"x": x}, lambda e: e["x"]),
    "ordered dict": (lambda x: collections.OrderedDict(x=x), lambda e: e["x"]),
    "named tuple": (lambda x: Pair(x, 1), lambda e: e.first),
    "unequal list": (lambda x: {"x": [x, np.ones(5)]}, lambda e: e["x"][0]),
    "object array": (in_objects, lambda e: e[0, 0]),
    "Ragged": (lambda x: Ragged(x, [0, 2]), lambda e: e.values),
    "dataclass": (Record, lambda e: e.x),
    "nested": (lambda x: Frozen({"k": [Record(x)]}), lambda e: e.x["k"][0].x),
    "namespace": (lambda x: types.SimpleNamespace(x=x), lambda e: e.x),
    "plain object": (Plain, lambda e: e.x),
    "read-only view": (lambda x: Record(np.broadcast_to(x, (2,))), lambda e: e.x),
    "memoryview": (lambda x: x.data, lambda e: e),
}


class Rows:
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.make(index)


CALLERS = {
    "map": lambda make: Dataset.range(12).map(make),
    "random_map": lambda make: Dataset.range(12).random_map(lambda x, rng: make(x)),
    "from_sequence": lambda make: Dataset.from_sequence(Rows(make)),
    "generator": lambda make: Dataset.from_generator(lambda: map(make, range(12))),
    "scan": lambda make: Dataset.range(12).scan(0, lambda state, x: (state, make(x))),
    "decode": lambda make: Dataset.from_tensor_slices([b"%d" % n for n in range(12)]).decode(lambda b: make(int(b))),
}


def refilling(wrap):
    buffer = np.zeros(2, np.int64)
    element = wrap(buffer)
    return lambda number: (buffer.fill(number), element)[1]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("caller", CALLERS)
def test_a_function_may_refill_what_it_returned(caller, holder):
    wrap, unwrap = HOLDERS[holder]
    assert [unwrap(element)[0] for element in list(CALLERS[caller](refilling(wrap)))] == list(range(12))


@pytest.mark.parametrize("options", [{"processes": True}, {"output_signature": TensorSpec((2,), np.int64)}])
def test_so_may_one_in_a_worker_or_with_a_signature(options):
    assert Dataset.range(12).map(refilling(lambda x: x), 1, **options).batch(12)[0][:, 0].tolist() == list(range(12))


@pytest.mark.parametrize("buffer", [[0], bytearray(1), array.array("q", [0]), {0: 0}])
def test_pythons_own_containers_may_be_refilled_too(buffer):
    ds = Dataset.range(12).map(lambda x: (buffer.__setitem__(0, int(x)), buffer)[1])
    assert [element[0] for element in list(ds)] == list(range(12))


def test_a_buffer_that_is_put_into_the_argument_is_copied():
    make = refilling(lambda x: x)
    ds = Dataset.zip({"n": Dataset.range(12)}).map(lambda row: (row.update(x=make(row["n"])), row)[1])
    assert ds.batch(12)[0]["x"][:, 0].tolist() == list(range(12))


def test_so_may_a_sparse_matrix():
    matrix = sparse.csr_array(np.ones((1, 1)))
    assert [row.sum() for row in list(Dataset.range(9).map(lambda x: (matrix.data.fill(x), matrix)[1]))] == [*range(9)]


def test_classes_with_ways_of_their_own_get_through():
    @dataclasses.dataclass
    class Forwarding:
        fields: dict

        def __getattr__(self, name):
            if name.startswith("__"):
                raise AttributeError(name)
            return self.fields[name]

    @dataclasses.dataclass
    class Closing:
        log: list

        def __del__(self):
            self.log.append("closed")

    chain = functools.reduce(lambda inner, _: Record(inner), range(500), None)
    family = [Record(None) for _ in range(3)]
    family[0].x = family
    rows = [Forwarding({"a": 1}), Closing([]), chain, family[0]]
    found = list(Dataset.from_sequence(rows).map(lambda row: row))
    assert found[0].a == 1 and found[1] is rows[1] and type(found[2].x) is Record and found[3].x is family


def test_a_copy_that_may_surprise_gets_a_warning():
    class Keyed(Plain):
        pass

    @dataclasses.dataclass
    class Clip:
        sound: object

    with pytest.warns(UserWarning, match="Each Keyed is copied.*no longer equals"):
        list(Dataset.from_sequence([Keyed(np.ones(1))]))
    with pytest.warns(UserWarning, match="Each Clip is copied with the same array of 8 MB"):
        list(Dataset.from_sequence([Clip(np.ones(1 << 20))] * 2))


def test_an_inner_dataset_may_be_made_of_a_buffer():
    make = refilling(lambda x: x)
    assert values(Dataset.range(3).interleave(lambda n: Dataset.from_sequence(make(n)).take(1), 3)) == [0, 1, 2]
    assert values(Dataset.range(3).interleave(lambda n: Dataset.from_tensor_slices(make(n)), 3)) == [0, 1, 2] * 2
    assert values(Dataset.range(3).flat_map(lambda n: Dataset.from_tensors(make(n))).batch(3)) == [
        [[0, 0], [1, 1], [2, 2]]
    ]


@pytest.mark.parametrize("holder", [name for name in HOLDERS if name != "memoryview"])
@pytest.mark.parametrize("keep", [lambda ds: ds, lambda ds: ds.cache(), lambda ds: ds.map(lambda e: e).cache()])
def test_changing_an_element_changes_no_source_or_cache(holder, keep):
    wrap, unwrap = HOLDERS[holder]
    ds = keep(Dataset.from_sequence([wrap(np.ones(2))]))
    for _ in range(3):
        (element,) = ds
        assert unwrap(element).tolist() == [1, 1]
        unwrap(element)[:] = 5


@pytest.mark.parametrize("keep", [lambda ds: ds, lambda ds: ds.cache()])
def test_nor_does_changing_an_object_in_a_batch(keep):
    ds = keep(Dataset.from_sequence([Record(np.ones(1))] * 2).batch(2))
    for _ in range(3):
        first, second = ds[0]
        first.x += 1
        assert (first.x, second.x) == (2, 1)


def test_handles_keys_and_shared_tables_are_not_copied(tmp_path):
    table = np.ones(3)
    table.flags.writeable = False
    with open(tmp_path / "a", "w") as file:
        rows = [Plain("a key"), file, Dataset.range(2), len]
        assert all(ours is theirs for ours, theirs in zip(Dataset.from_sequence(rows), rows, strict=True))
    assert Dataset.from_sequence([Record(table)])[0].x is table


@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, Dataset.from_sequence, stream])
@pytest.mark.parametrize("part", [lambda x: (x[:-1], x[1:]), lambda x: (x, x), lambda x: ((y := x + 0)[1:], y)])
def test_the_leaves_of_a_result_share_nothing(source, part):
    for first, second in source(np.arange(16).reshape(4, 4)).map(part):
        assert not np.shares_memory(first, second)


@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, Dataset.from_sequence, stream])
def test_a_predicate_or_a_key_function_that_changes_its_argument_changes_no_element(source):
    def spoil(x):
        x[:] = 0
        return 1

    ds = source(np.ones((4, 2)))
    for looked in (ds.filter(spoil), ds.take_while(spoil), ds.bucket_by_sequence_length(spoil, [5], [2, 2]).unbatch()):
        assert values(looked) == [[1, 1]] * 4


def test_a_function_that_changes_its_argument_is_not_given_it_again_when_a_neighbour_fails(monkeypatch):
    def negate(row):
        row *= -1
        return 1 // bool(row[0] % 100) * row

    # Results beyond this many bytes are put off, and so are made while failures are being looked for.
    monkeypatch.setattr("plait._ops.transform.map.MOST_BYTES", 1)
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    with pytest.warns(UserWarning, match="ignore_errors"):
        found = values(Dataset.range(2000).batch(1).map(negate).ignore_errors())
    assert found == [[-number] for number in range(2000) if number % 100]


def test_two_views_of_a_window_of_steps_share_nothing():
    episodes = Dataset.from_sequence([{"frame": np.zeros((5, 4, 4, 3), np.uint8), "action": np.ones((5, 2))}])
    steps = episodes.unroll({"frame": 0, "action": range(2)})
    views = steps.augment(keys="frame", views={"a": [], "b": [image.RandomHorizontalFlip()]})
    for element in [*views, *views.batch(5)]:
        leaves = [leaf for _, leaf in structure.leaves(element)]
        assert not any(itertools.starmap(np.shares_memory, itertools.combinations(leaves, 2)))


def test_an_object_that_refuses_to_tell_its_size_gets_through():
    class Sparse:
        @property
        def nbytes(self):
            raise RuntimeError("nbytes is not defined for sparse tensors.")

    rows = [Sparse() for _ in range(9)]
    assert list(Dataset.from_sequence(rows)) == list(Dataset.from_sequence(rows).map(lambda x: x).prefetch()) == rows


def held_by(array):
    return (array.base if isinstance(array.base, np.ndarray) else array).nbytes


def test_a_small_part_of_an_argument_or_of_a_new_array_does_not_keep_the_rest():
    source = Dataset.from_tensor_slices(np.ones((20, 1000)))
    for ds in (source.map(lambda x: x[:3]), source.map(lambda x: (x + 1)[:3])):
        assert {held_by(row) for row in ds} == {24}


def test_a_loop_that_keeps_a_few_batches_does_not_keep_all_their_chunks():
    kept = list(itertools.islice(Dataset.from_tensor_slices(np.ones((64, 8))).repeat().batch(2), 0, 60_000, 50))
    assert {held_by(batch) for batch in kept[-100:]} == {128}


def test_a_shuffle_buffer_does_not_keep_the_chunks_of_its_rows():
    chunks = []
    ds = Dataset.from_tensor_slices(np.ones((3000, 8))).map(lambda x: (chunks.append(weakref.ref(x.base)), x)[1])
    elements = iter(ds.filter(len).shuffle(1000))
    next(elements)
    assert sum(chunk() is not None for chunk in chunks[4:200]) == 0


ROW = 64 << 10


def large(count):
    return Dataset.from_generator(lambda: (bytes(ROW) for _ in range(count)))


def resumed_late():
    first, second = (iter(large(3000).batch(16).shuffle(2, seed=0)) for _ in range(2))
    collections.deque(itertools.islice(first, 170), 0)
    second.load_state_dict(first.state_dict())
    return second


@pytest.mark.parametrize(
    "make",
    [
        lambda: large(3000).shard(1000, 0).batch(3),
        lambda: large(3000).batch(64).skip(45),
        lambda: large(3000).map(lambda row: Record([row])).skip(2990),
        lambda: large(3000).window(2, 2900),
        lambda: Dataset.range(54_000).map(lambda x: bytes(ROW * (int(x) >= 50_000))).batch(8),
        resumed_late,
    ],
)
def test_reads_are_bounded_in_bytes(make, monkeypatch):
    # With no limit of time, only bytes and rows can bound a read.
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    tracemalloc.start()
    try:
        collections.deque(make(), 0)
        assert tracemalloc.get_traced_memory()[1] < 2200 * ROW
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("then", [lambda ds: ds, lambda ds: ds.prefetch(), lambda ds: ds.filter(len)])
def test_rows_that_are_suddenly_large_come_in_small_reads(then, monkeypatch):
    sizes, gather = [], _native.gather
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    monkeypatch.setattr(_native, "gather", lambda rows, at: sizes.append(rows[0].nbytes * len(at)) or gather(rows, at))
    small, big = np.ones((1, 1), np.uint8), np.ones((1, ROW), np.uint8)
    ds = Dataset.from_tensor_slices(small).repeat(60_000).concatenate(Dataset.from_tensor_slices(big).repeat(4000))
    assert sum(1 for _ in then(ds.padded_batch(4))) == 16_000 and max(sizes) <= 64 << 20
