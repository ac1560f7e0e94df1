import gc
import itertools
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import stream, values, write_records

import plait
from plait import Dataset, TFRecordDataset
from plait._core.errors import WorkerError


@pytest.fixture(scope="module")
def cluster():
    """A real Ray instance that talks to nothing but the loopback address."""
    with pytest.MonkeyPatch.context() as patch:
        # Ray's sockets need a shorter path than pytest's folders have.
        folder = tempfile.mkdtemp(prefix="ray")
        patch.setenv("PLAIT_CACHE_DIR", f"{folder}/cache")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Even with reports off, Ray asks the clouds' metadata servers where it is, unless this file tells it.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", folder)
        # Without this, Ray swaps 127.0.0.1 for the machine's outward address.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        ray = pytest.importorskip("ray")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        try:
            ray.init(
                address="local",
                _node_ip_address="127.0.0.1",
                include_dashboard=False,
                num_cpus=2,
                object_store_memory=100 << 20,
                _temp_dir=folder,
            )
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
            yield ray
        finally:
            ray.shutdown()
            shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def free_cluster(cluster):
    # A traceback can keep an earlier test's dataset alive, and so its actors' CPUs.
    gc.collect()
    return cluster


def test_a_stream_is_refused_with_the_reason():
    with pytest.raises(ValueError, match=r"on_ray needs positions, but from_generator.*cache\(\)"):
        plait.on_ray(stream([1]).batch(2), 2)
    with pytest.raises(ValueError, match="workers must be at least 1"):
        plait.on_ray(Dataset.range(3), 0)


@pytest.mark.heavy
def test_order_values_and_state_are_the_local_pipelines(free_cluster, tmp_path):
    path = write_records(tmp_path / "a", [{"x": i, "words": np.arange(i % 3 + 1)} for i in range(50)])

    def make():
        noisy = Dataset.range(7).shuffle().random_map(lambda x, rng: rng.random(3000) + x)
        return Dataset.zip(TFRecordDataset(path).parse().shuffle(), noisy, lead=0).batch(4)

    # One more worker than the cluster has room for.
    local, remote = make(), plait.on_ray(make(), workers=3)
    here, there = iter(local), iter(remote)
    next(here)
    there.load_state_dict(json.loads(json.dumps(here.state_dict())))
    assert values(there) == values(here)

    here, there = iter(local), iter(remote.prefetch())
    assert values(itertools.islice(there, 5)) == values(itertools.islice(here, 5))
    back = iter(make())
    back.load_state_dict(there.state_dict())
    there.close()
    assert back.epoch == 1 and values(back) == values(here)

    assert values(remote.shuffle(seed=0).at_epoch(3)) == values(local.shuffle(seed=0).at_epoch(3))
    records, noise = remote.at_epoch(0)[0]
    assert noise.flags.writeable and records["x"].flags.writeable


@pytest.mark.heavy
def test_a_killed_workers_batches_are_recomputed_and_errors_keep_their_place(free_cluster, tmp_path):
    def work(x):
        if x == 37 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return x, os.getpid(), 1 // (int(x) - 90)

    it = iter(plait.on_ray(Dataset.range(100).map(work).batch(5), workers=2))
    numbers, pids, _ = map(np.concatenate, zip(*itertools.islice(it, 18), strict=True))
    assert numbers.tolist() == list(range(90))
    assert pids[37] not in (int((tmp_path / "killed").read_text()), os.getpid())
    with pytest.raises(ZeroDivisionError) as caught:
        next(it)
    assert caught.value.__notes__ == ["plait: in map(work), at element 90"]
    assert [batch[0].tolist() for batch in it] == [[95, 96, 97, 98, 99]]


@pytest.mark.heavy
def test_an_element_that_always_kills_its_worker_is_an_error(free_cluster, monkeypatch):
    monkeypatch.setattr("plait._adapters.ray._RETRIES", 1)
    with pytest.raises(WorkerError, match="could not compute elements 0 to 0"):
        list(plait.on_ray(Dataset.range(1).map(lambda x: os._exit(1)), workers=1).ignore_errors())


@pytest.mark.heavy
def test_a_pipeline_that_workers_cannot_load_is_an_error(free_cluster):
    class Absent:
        def __call__(self, x):
            return x

        def __reduce__(self):
            return __import__, ("only_on_the_driver",)

    with pytest.raises(WorkerError, match="No module named 'only_on_the_driver'"):
        list(plait.on_ray(Dataset.range(1).map(Absent()), workers=1))


@pytest.mark.heavy
def test_an_actor_has_the_threads_of_its_one_cpu(free_cluster):
    def threads_on_a_large_host(_):
        from plait._core.system import threads

        threads._CORES = 64
        return threads.thread_count()

    assert list(plait.on_ray(Dataset.range(2).map(threads_on_a_large_host), workers=1)) == [1, 1]
