"""MultiWorkerMirroredStrategy in two processes."""

import functools
import importlib.util
import json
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


@functools.cache
def strategy():
    import tensorflow as tf

    return tf.distribute.MultiWorkerMirroredStrategy()


def numbers():
    return Dataset.range(26).shuffle(seed=0).batch(8, drop_remainder=True)


@on_both
def each_replica_gets_its_slice(rank):
    with no_warning("distribute"):
        steps = recipe("tf.distribute", strategy=strategy(), batches=numbers(), global_batch_size=8)["steps"]
        got = [strategy().gather(step, 0).numpy().tolist() for step in steps]
    assert got == [batch.tolist() for batch in numbers()]


@on_both
def dividing_a_slice_again_warns(rank):
    own = plait.to_tensorflow(numbers().distribute(2, rank))
    with no_warning("distribute"):
        assert len(own) == 3
    with pytest.warns(UserWarning, match="divides it again.*distribute_datasets_from_function"):
        strategy().experimental_distribute_dataset(own)


@on_both
def a_dataset_with_no_distribute_warns(rank):
    with pytest.warns(UserWarning, match=r"to_tensorflow found 2 ranks.*distribute\(context.num_input_pipelines"):
        strategy().distribute_datasets_from_function(lambda _: plait.to_tensorflow(numbers()))


@on_both
def the_workers_share_the_cores(rank):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_CORES", 6)
        assert threads.thread_count() == 3


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    if not importlib.util.find_spec("tensorflow"):
        pytest.skip("needs tensorflow")
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
    shared = {"CUDA_VISIBLE_DEVICES": "", "NO_GCE_CHECK": "true"}
    configs = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}}) for rank in range(2))
    return on_both.launch(tmp_path_factory.mktemp("ranks"), [shared | {"TF_CONFIG": config} for config in configs])


@pytest.mark.parametrize("name", on_both.checks)
def test_on_two_ranks(launched, name):
    on_both.verify(launched, name)


if __name__ == "__main__":
    strategy()
    on_both.main(json.loads(os.environ["TF_CONFIG"])["task"]["index"])
    # Neither may leave while the other still needs it.
    strategy().reduce("SUM", strategy().run(lambda: np.float32(1)), None)
