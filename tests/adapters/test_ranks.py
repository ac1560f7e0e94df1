"""What adapters do about ranks, with no framework: each rank's pipeline is run in turn."""

import itertools

import numpy as np
import pytest
from support import values
from two_ranks import no_warning

from plait import Dataset, TensorSpec
from plait._adapters.ranks import check_divided, for_global_arrays
from plait._core.system.ranks import find_ranks
from plait.testing import check_resume

pytestmark = pytest.mark.filterwarnings("ignore:.*(computes each whole|computes only its|fewer rows than)")

PIPELINES = {
    "indexed": lambda rows, size: rows.shuffle(seed=0).batch(size),
    "stream": lambda rows, size: rows.filter(lambda _: True).batch(size),
    "beside a stream": lambda rows, size: rows.concatenate(rows.filter(lambda x: x < 2)).batch(size),
    "mapped": lambda rows, size: rows.batch(size).map(abs),
    "repeated": lambda rows, size: rows.batch(size).repeat(2).shuffle(seed=1).prefetch(),
    "rebatched": lambda rows, size: rows.batch(4).rebatch(size),
}


def global_arrays(ds):
    return Dataset(for_global_arrays(ds._node, "to_jax"))


def steps(ds):
    """Each batch as a list, or None for one that is refused."""
    found, batches = [], iter(ds.at_epoch(0))
    while True:
        try:
            found.append(next(batches).tolist())
        except ValueError as error:
            assert "mask" in str(error)
            found.append(None)
        except StopIteration:
            return found


@pytest.mark.parametrize("kind", PIPELINES)
def test_all_ranks_refuse_just_the_steps_at_which_their_slices_differ(kind):
    for rows, size, world, empty in itertools.product([9, 11, 14], [4, 6], [2, 3], [False, True]):
        ranks = [
            PIPELINES[kind](Dataset.range(rows), size).distribute(world, r, allow_empty=empty) for r in range(world)
        ]
        plain = list(zip(*map(steps, ranks), strict=True))
        expected = [step if len(set(map(len, step))) == 1 else (None,) * world for step in plain]
        assert list(zip(*(steps(global_arrays(ds.prefetch())) for ds in ranks), strict=True)) == expected


def test_zipped_batches_are_each_checked():
    rows = Dataset.range(12)
    for ds in (
        Dataset.zip(rows.batch(4), rows.batch(3)).distribute(2, 0),
        Dataset.zip(rows.batch(4).distribute(2, 0), rows.batch(3).distribute(2, 0), lead=0),
    ):
        with pytest.raises(ValueError, match="batch of 3"):
            next(iter(global_arrays(ds)))


def test_a_rank_still_reads_only_its_rows():
    read = []
    rows = Dataset.range(8).map(lambda x: read.append(int(x)) or x, output_signature=TensorSpec((), np.int64))
    assert values(global_arrays(rows.batch(4).distribute(2, 1))) == [[2, 3], [6, 7]]
    assert read == [2, 3, 6, 7]


def padded(kind="indexed", **options):
    rows = Dataset.from_sequence([np.arange(1 + n) for n in range(10)]).shuffle(seed=0)
    return (rows if kind == "indexed" else rows.filter(len)).padded_batch(4).distribute(2, 1, **options)


def test_a_masked_slice_is_padded_as_its_global_batch():
    with pytest.warns(UserWarning, match="padded_shapes"):
        ds = global_arrays(padded(mask="valid"))
    assert values(ds) == values(padded("stream", mask="valid")) != values(padded(mask="valid"))


@pytest.mark.parametrize(
    "make", [padded, lambda: padded("stream"), lambda: Dataset.range(10).batch(4).distribute(2, 1)]
)
def test_states_are_those_of_the_dataset(make):
    check_resume(lambda: global_arrays(make()).at_epoch(0))
    ours, theirs = iter(global_arrays(make())), iter(make())
    next(ours), next(theirs)
    assert ours.state_dict() == theirs.state_dict()


def test_a_function_that_may_fill_the_slices_up_keeps_running():
    def filled(**options):
        return Dataset.range(7).batch(4).distribute(2, 1).map(lambda x: np.resize(x, 2), **options)

    with pytest.warns(UserWarning, match="batch of 3.*Unless your function"):
        assert values(global_arrays(filled())) == [[2, 3], [6, 6]]
    with no_warning("global array"):
        assert values(global_arrays(filled(output_signature=TensorSpec([2], np.int64)))) == [[2, 3], [6, 6]]


def test_shapes_that_cannot_be_told_get_a_warning():
    rows = Dataset.range(12)
    varying = rows.batch(4).distribute(2, 0).map(lambda x: np.ones((len(x), x[0])))
    for ds in (rows.shard(2, 0).batch(4), varying):
        with pytest.warns(UserWarning, match="cannot tell.*padded_shapes.*mask"):
            global_arrays(ds)
    with no_warning("global array"):
        global_arrays(rows.shard(2, 0).batch(4, drop_remainder=True))
        list(global_arrays(rows.batch(4).distribute(2, 0).map(abs)))


def test_world_size_alone_is_enough_for_the_warning(monkeypatch):
    batches = Dataset.range(8).batch(4)
    with no_warning("distribute"):
        check_divided(batches._node, "to_torch", find_ranks())
        monkeypatch.setenv("WORLD_SIZE", "4")
        for ds in (batches.distribute(4, 1), batches.distribute(1, 0), batches.shard(4, 1).map(abs)):
            check_divided(ds._node, "to_torch", find_ranks())
    with pytest.warns(UserWarning, match=r"4 ranks.*\.distribute\(num_replicas, rank\)"):
        check_divided(batches._node, "to_torch", find_ranks())
