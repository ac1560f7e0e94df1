import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from support import values

import plait
from plait import Dataset, Ragged

pytestmark = pytest.mark.heavy

BACKENDS = ["tensorflow", "jax", "torch"]


@pytest.fixture(scope="module")
def keras():
    return pytest.importorskip("keras")


def shuffled():
    return Dataset.range(6, output_type=np.float32).shuffle(seed=0).batch(2).map(lambda x: (x[:, None], x[:, None]))


def recorder(keras, **options):
    """An unbuilt model, and a function that gives the inputs that it has been trained on."""

    class Recorder(keras.Model):
        def build(self, shape):
            self.scale = self.add_weight(shape=(), initializer="ones")
            self.seen = self.add_weight(shape=(40,), initializer=keras.initializers.Constant(-1), trainable=False)

        def call(self, x, training=False):
            if training:
                self.seen.assign(keras.ops.concatenate([self.seen[2:], keras.ops.reshape(x, (2,))]))
            return x * self.scale

    model = Recorder()
    model.compile("sgd", "mse", **options)
    return model, lambda: [row for row in keras.ops.convert_to_numpy(model.seen).reshape(-1, 2).tolist() if row[0] >= 0]


def inputs(ds, *epochs):
    return [[row[0] for row in x] for epoch in epochs for x, _ in values(ds.at_epoch(epoch))]


@pytest.mark.parametrize("kind", ["indexed", "stream", "one batch"])
def test_fit_runs_each_epoch_once_and_whole(keras, kind):
    ds = {"indexed": shuffled(), "stream": shuffled().filter(lambda *_: True), "one batch": shuffled().take(1)}[kind]
    validation, (model, seen) = shuffled(), recorder(keras)
    data = plait.to_keras(ds)
    history = model.fit(data, validation_data=plait.to_keras(validation), epochs=3, verbose=0)
    model.fit(data, verbose=0)
    assert seen() == inputs(ds, 0, 1, 2, 3)
    assert history.params["steps"] == {"indexed": 3, "stream": None, "one batch": 1}[kind]
    assert (iter(ds).epoch, iter(validation).epoch) == (4, 3)


def test_an_endless_dataset_carries_on_across_epochs(keras):
    ds, (model, seen) = shuffled().repeat(), recorder(keras)
    model.fit(plait.to_keras(ds), steps_per_epoch=4, epochs=2, verbose=0)
    assert seen() == inputs(ds.take(8), 0)


def test_several_steps_per_execution(keras):
    ds, (model, seen) = shuffled().repeat(2), recorder(keras, steps_per_execution=2)
    model.fit(plait.to_keras(ds), epochs=2, verbose=0)
    assert seen() == inputs(ds, 0, 1)


@pytest.mark.parametrize(("endless", "steps"), [(False, None), (False, 2), (False, 3), (True, 2), (True, 4)])
@pytest.mark.filterwarnings("ignore:Your input ran out")
def test_initial_epoch_goes_on_as_an_unbroken_run_would(keras, endless, steps):
    def fit(model, **epochs):
        model.fit(
            plait.to_keras(shuffled().repeat() if endless else shuffled()), steps_per_epoch=steps, verbose=0, **epochs
        )

    (unbroken, expected), (model, seen) = recorder(keras), recorder(keras)
    fit(unbroken, epochs=5)
    for first, last in [(0, 2), (2, 3), (3, 5)]:
        fit(model, initial_epoch=first, epochs=last)
    assert seen() == expected()


def test_initial_epoch_takes_no_dataset_back(keras):
    ds, (model, seen) = shuffled(), recorder(keras)
    model.fit(plait.to_keras(ds), epochs=2, verbose=0)
    model.fit(plait.to_keras(ds), initial_epoch=1, epochs=3, verbose=0)
    assert seen() == inputs(ds, 0, 1, 2, 3)


def test_a_stream_resumes_with_a_new_order_and_no_replay(keras):
    ds, (model, seen) = shuffled().filter(lambda *_: True).repeat(), recorder(keras)
    model.fit(plait.to_keras(ds), initial_epoch=10**9, epochs=10**9 + 2, steps_per_epoch=2, verbose=0)
    assert seen() == inputs(ds.take(4), 10**9)


@pytest.mark.parametrize("same_process", [False, True])
def test_backup_and_restore_runs_the_interrupted_epoch_again(keras, tmp_path, same_process):
    class Crash(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.steps = getattr(self, "steps", 0) + 1
            if self.steps == 8:
                raise InterruptedError

    def fit(ds, *callbacks):
        model, seen = recorder(keras)
        model(np.zeros((2, 1), np.float32))
        callbacks = [keras.callbacks.BackupAndRestore(str(tmp_path)), *callbacks]
        validation = plait.to_keras(shuffled())
        model.fit(plait.to_keras(ds), validation_data=validation, epochs=4, callbacks=callbacks, verbose=0)
        return seen()

    ds = shuffled()
    with pytest.raises(InterruptedError):
        fit(ds, Crash())
    assert fit(ds if same_process else shuffled()) == inputs(ds, 0, 1, 2, 3)


def test_the_probe_under_a_strategy_moves_no_count(keras):
    if keras.backend.backend() != "tensorflow":
        pytest.skip("strategies are TensorFlow's")
    import tensorflow as tf

    ds = shuffled()
    with tf.distribute.OneDeviceStrategy("cpu").scope():
        model, seen = recorder(keras)
    model.fit(plait.to_keras(ds), epochs=2, verbose=0)
    assert seen() == inputs(ds, 0, 1)


def test_evaluate_and_predict_take_a_short_last_batch_and_weights(keras):
    model = keras.Sequential([keras.layers.Identity()])
    model.compile(loss="mae", weighted_metrics=["mae"])
    x = np.arange(5, dtype=np.float32)[:, None]
    data = plait.to_keras(Dataset.from_tensor_slices((x, 0 * x, [1.0, 0, 0, 0, 3])).batch(2))
    assert len(data) == 3
    assert model.evaluate(data, verbose=0)[1] == pytest.approx(3)
    np.testing.assert_array_equal(model.predict(data, verbose=0), x)


def test_ragged_rows_are_padded_to_each_batchs_longest(keras):
    batches = [Ragged([1.0, 2, 3], [0, 1, 3])] * 2 + [Ragged([1.0, 2, 3], [0, 3, 3])]
    model = keras.Sequential([keras.layers.Lambda(lambda x: keras.ops.sum(x, 1))])
    assert model.predict(plait.to_keras(Dataset.from_sequence(batches)), verbose=0).tolist() == [1, 5, 1, 5, 6, 0]


def test_text_needs_tensorflow(keras):
    ds = Dataset.from_tensor_slices(["b", "a"]).batch(2)
    if keras.backend.backend() == "tensorflow":
        model = keras.Sequential([keras.Input((), dtype="string"), keras.layers.StringLookup(vocabulary=["a", "b"])])
        assert model.predict(plait.to_keras(ds), verbose=0).tolist() == [2, 1]
    else:
        with pytest.raises(TypeError, match="no strings"):
            plait.to_keras(ds)


def test_class_weight_is_refused_rather_than_ignored(keras):
    with pytest.raises(ValueError, match=r"class_weight.*sample_weights"):
        recorder(keras)[0].fit(plait.to_keras(shuffled()), class_weight={0: 2.0}, verbose=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_other_back_ends(keras, backend):
    if backend == keras.backend.backend():
        pytest.skip("the tests above ran on it")
    pytest.importorskip(backend)
    # Keras chooses its back end once for a process.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "not other_back_ends"]
    run = subprocess.run(command, env={**os.environ, "KERAS_BACKEND": backend}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_predict_on_a_shuffled_dataset_warns_and_evaluate_does_not(keras):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
    model.compile(loss="mae")
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.evaluate(plait.to_keras(shuffled()), verbose=0)
        model.predict(plait.to_keras(shuffled().at_epoch(0)), verbose=0)
    assert not [warning for warning in caught if "line up" in str(warning.message)]
    with pytest.warns(UserWarning, match="shuffle has a new order in each pass"):
        model.predict(plait.to_keras(shuffled()), verbose=0)


def test_an_old_keras_is_refused_with_the_version_that_is_needed(keras, monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.6.0")
    with pytest.raises(ImportError, match=r"3\.7 or later, not 3\.6\.0"):
        plait.to_keras(shuffled())
