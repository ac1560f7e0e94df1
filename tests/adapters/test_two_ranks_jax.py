"""JAX, and Keras on it, in two processes that have two devices each."""

import importlib.util
import os

import numpy as np
import pytest
from servers import free_ports
from two_ranks import TwoRanks, no_warning, recipe

import plait
from plait import Dataset
from plait._core.system import threads

pytestmark = pytest.mark.heavy
on_both = TwoRanks(__file__)


def sharding(*axes):
    """Over one device of each process, or over a grid whose rows are the processes."""
    import jax

    devices = np.array(jax.devices()).reshape(2, 2)
    mesh = jax.sharding.Mesh(devices, ["host", "chip"]) if axes else jax.sharding.Mesh(devices[:, 0], ["host"])
    return jax.NamedSharding(mesh, jax.P(*axes or ["host"]))


def gathered(arrays):
    """Each global array, whole."""
    from jax.experimental import multihost_utils

    return [multihost_utils.process_allgather(array, tiled=True).tolist() for array in arrays]


def lists(ds):
    return [batch.tolist() for batch in ds.at_epoch(0)]


def ragged_rows():
    return Dataset.from_sequence([np.ones(1 + n, np.float32) for n in range(7)])


@on_both
def even_slices_make_the_global_batches(rank):
    batches = Dataset.range(12).shuffle(seed=0).batch(8)
    with no_warning("global|distribute"):
        got = gathered(plait.to_jax(batches.distribute(2, rank).prefetch().at_epoch(0), sharding(("host", "chip"))))
    assert got == lists(batches)


@on_both
def uneven_slices_fail_on_both_ranks_at_that_step(rank):
    # Of 15 rows, rank 0's last slice is as long as a full one.
    for count in (11, 15):
        arrays = iter(plait.to_jax(Dataset.range(count).batch(8).distribute(2, rank), sharding()))
        assert gathered([next(arrays)]) == [list(range(8))]
        with pytest.raises(ValueError, match=f'2 cannot share a batch of {count - 8}.*mask="valid"'):
            next(arrays)


@on_both
def a_mask_gives_the_true_mean(rank):
    import jax

    names = recipe("Global arrays in JAX", jax=jax, batches=Dataset.range(1, 12).batch(8))
    mean = jax.jit(lambda x, valid: (x * valid).sum() / valid.sum())
    assert [(x.shape, float(mean(x, valid))) for x, valid in names["arrays"]] == [((8,), 4.5), ((8,), 10)]


@on_both
def slices_are_padded_to_the_longest_row_of_the_global_batch(rank):
    batches = ragged_rows().take(6).padded_batch(4)
    with pytest.warns(UserWarning, match="padded_shapes"):
        got = gathered(plait.to_jax(batches.distribute(2, rank), sharding()))
    assert got == lists(batches)


@on_both
def padded_shapes_need_no_warning(rank):
    batches = ragged_rows().padded_batch(4, [7], drop_remainder=True)
    with no_warning("global|distribute"):
        got = gathered(plait.to_jax(batches.distribute(2, rank), sharding()))
    assert got == lists(batches)


@on_both
def to_jax_warns_unless_the_processes_hold_the_same_rows(rank):
    batches = Dataset.range(4).batch(4)
    for device in (sharding(), None):
        with pytest.warns(UserWarning, match=r"to_jax found 2 ranks.*distribute\(jax.process_count\(\), jax.process_i"):
            list(plait.to_jax(batches, device))
    with pytest.warns(UserWarning, match="array 1 ways among the processes, but distribute cuts a batch 2"):
        iter(plait.to_jax(batches.distribute(2, rank), sharding("chip")))
    with no_warning("distribute"):
        got = gathered(plait.to_jax(batches, sharding("chip")))
    assert got == lists(batches)


@on_both
def the_processes_share_the_cores(rank):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_CORES", 6)
        assert threads.thread_count() == 3


def pairs(count=12):
    return Dataset.range(count, output_type=np.float32).map(lambda x: (x[None], x[None] % 3))


def linear_model():
    import keras

    keras.distribution.set_distribution(keras.distribution.DataParallel())
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.005), "mse", weighted_metrics=["mae"])
    return model


@on_both
def keras_warns_with_no_distribute(rank):
    with pytest.warns(UserWarning, match=r"to_keras found 2 ranks.*distribute\(jax.process_count\(\)"):
        linear_model().fit(plait.to_keras(pairs().batch(4)), verbose=0)


@on_both
def keras_carries_the_order_on_after_a_restart(rank):
    import keras

    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise InterruptedError

    def batches():
        return pairs().shuffle(seed=0).batch(4)

    def fit(model, *callbacks, **options):
        model.fit(plait.to_keras(batches().distribute(2, rank)), callbacks=list(callbacks), verbose=0, **options)
        return model

    with pytest.raises(InterruptedError):
        fit(linear_model(), keras.callbacks.BackupAndRestore(f"backup-{rank}"), Crash(), epochs=4)
    restored = fit(linear_model(), keras.callbacks.BackupAndRestore(f"backup-{rank}"), epochs=4)
    continued = fit(fit(linear_model(), epochs=2), initial_epoch=2, epochs=4)

    weights = np.zeros(2)
    for x, y in (batch for epoch in range(4) for batch in batches().at_epoch(epoch)):
        rows = np.hstack([x, np.ones_like(x)])
        weights -= 0.005 * 2 * (rows @ weights - y[:, 0]) @ rows / len(rows)
    for model in (restored, continued):
        np.testing.assert_allclose([part.item() for part in model.get_weights()], weights, rtol=1e-4)


@on_both
def keras_takes_the_mask_as_weights_and_refuses_uneven_slices(rank):
    model, batches = linear_model(), pairs(11).batch(8)
    score = model.evaluate(plait.to_keras(batches.distribute(2, rank, mask="valid")), verbose=0, return_dict=True)
    with pytest.raises(ValueError, match="mask"):
        model.evaluate(plait.to_keras(batches.distribute(2, rank)), verbose=0)
    assert score["mae"] == pytest.approx(np.mean(np.arange(11) % 3))


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    if not all(map(importlib.util.find_spec, ["jax", "keras"])):
        pytest.skip("needs jax and keras")
    shared = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "KERAS_BACKEND": "jax", "PORT": str(*free_ports(1))}
    return on_both.launch(tmp_path_factory.mktemp("ranks"), [shared | {"PROCESS": str(rank)} for rank in range(2)])


@pytest.mark.parametrize("name", on_both.checks)
def test_on_two_ranks(launched, name):
    on_both.verify(launched, name)


def main(address, rank):
    import jax

    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    on_both.main(rank)


if __name__ == "__main__":
    main(f"127.0.0.1:{os.environ['PORT']}", int(os.environ["PROCESS"]))
