import threading

import numpy as np
import pytest
from support import values

import plait
from plait import Dataset, Ragged, TensorSpec

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def rows(jax):
    """A sharding that cuts the first axis in two."""
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ["data"])
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))


def test_each_loop_runs_the_next_epoch(jax):
    ds = Dataset.range(10).shuffle(seed=0).map(lambda x: x).batch(4)
    batches = plait.to_jax(ds)
    assert len(batches) == 3
    for epoch, source in enumerate([batches, batches, plait.to_jax(ds)]):
        got = list(source)
        assert all(isinstance(batch, jax.Array) for batch in got)
        assert [batch.tolist() for batch in got] == values(ds.at_epoch(epoch))


def test_it_works_ahead_but_its_state_is_of_what_was_received(jax):
    ahead = threading.Event()

    def numbers():
        for n in range(8):
            if n == 2:
                ahead.set()
            yield n

    ds = Dataset.from_generator(numbers, output_signature=TensorSpec((), np.int32))
    with iter(plait.to_jax(ds)) as batches:
        next(batches)
        assert ahead.wait(30)
        resumed = iter(ds)
        resumed.load_state_dict(batches.state_dict())
    assert values(resumed) == list(range(1, 8))


def test_a_sharding_splits_arrays_and_replicates_the_rest(jax, rows):
    element = {"x": [[1.0], [2.0]], "step": 3, "name": [b"a", b"b"], "rows": Ragged([1, 2, 3], [0, 1, 3])}
    (got,) = plait.to_jax(Dataset.from_sequence([element]), rows)
    assert list(got) == list(element)
    assert [shard.data.tolist() for shard in got["x"].addressable_shards] == [[[1.0]], [[2.0]]]
    assert [shard.data.tolist() for shard in got["step"].addressable_shards] == [3, 3]
    assert (got["name"].dtype, got["name"].tolist()) == (object, [b"a", b"b"])
    assert jax.jit(lambda rows: rows.values[rows.row_splits[1]])(got["rows"]) == 2


def test_devices_can_follow_the_element(jax, rows):
    second = jax.devices("cpu")[1]
    ((x, y),) = plait.to_jax(Dataset.from_tensors(([1, 2], {"a": [3, 4]})), (rows, second))
    assert (x.sharding, y["a"].devices()) == (rows, {second})


def test_the_callers_context_reaches_the_background(jax):
    second = jax.devices("cpu")[1]
    with jax.default_device(second), jax.enable_x64(True):
        (got,) = plait.to_jax(Dataset.from_tensors([2**40]))
    assert (got.devices(), got.tolist()) == ({second}, [2**40])


def test_a_short_last_batch_names_drop_remainder(jax, rows):
    batches = iter(plait.to_jax(Dataset.range(3).batch(2), rows))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(ValueError, match="drop_remainder"):
        next(batches)


def test_integers_are_not_cut_in_silence(jax):
    with pytest.raises(ValueError, match=r"element\['id'\], 1099511627776 does not fit.*jax_enable_x64"):
        list(plait.to_jax(Dataset.from_tensors({"id": [2**40]})))


def test_the_inferred_spec_is_enforced(jax):
    with pytest.raises(ValueError, match=r"element 20 .*output_signature"):
        list(plait.to_jax(Dataset.range(30).map(lambda n: 0.5 if n == 20 else 1)))


def test_a_wrong_device_is_refused_at_once(jax):
    with pytest.raises(TypeError, match="Sharding"):
        plait.to_jax(Dataset.range(3), "gpu")


def test_big_endian_arrays_keep_their_values(jax):
    (found,) = plait.to_jax(Dataset.from_tensors(np.array([1.5, 2], ">f4")))
    assert found.tolist() == [1.5, 2]
