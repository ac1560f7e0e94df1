"""A rank's threads, by what its launcher has set. Frameworks are asked in tests/adapters."""

import json
import os
import sys
import types

import pytest

from plait._core.system import threads


def tf_config(kind, index, **cluster):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


def srun(tasks, node=0, cores=24):
    return {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": str(node), "SLURM_CPUS_ON_NODE": str(cores)}


@pytest.fixture
def count():
    def count(variables, cores=24, gpus=0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "environ", variables)
            patch.setattr(threads, "_CORES", cores)
            patch.setitem(sys.modules, "torch.cuda", cuda := types.ModuleType("torch.cuda"))
            cuda.device_count = lambda: gpus
            return threads.thread_count()

    yield count
    threads.thread_count()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 24),
        ({"LOCAL_WORLD_SIZE": "4", "WORLD_SIZE": "8", "MASTER_ADDR": "127.0.0.1"}, 6),
        ({"WORLD_SIZE": "8", "MASTER_ADDR": "127.0.0.1"}, 3),
        ({"WORLD_SIZE": "48", "MASTER_ADDR": "localhost"}, 1),
        ({"WORLD_SIZE": "8", "MASTER_ADDR": "first.invalid"}, 24),
        ({"WORLD_SIZE": "many", "TF_CONFIG": "{", "SLURM_STEP_TASKS_PER_NODE": "0"}, 24),
        (srun("8"), 3),
        (srun("8(x2),4,2(x3)", node=1), 3),
        (srun("8(x2),4,2(x3)", node=2), 6),
        (srun("8(x2),4,2(x3)", node=5), 12),
        (srun("1(x4)") | {"LOCAL_WORLD_SIZE": "4"}, 6),
        (srun("1") | {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1"}, 6),
        (srun("8") | {"PLAIT_NUM_THREADS": "5"}, 5),
        # A batch script that runs one process, without srun.
        ({"SLURM_NTASKS": "8", "SLURM_TASKS_PER_NODE": "8", "SLURM_CPUS_ON_NODE": "24"}, 24),
        (tf_config("worker", 0, chief=["a.invalid:1"], worker=["a.invalid:2", "b.invalid:1"]), 12),
        (tf_config("worker", 1, chief=["a.invalid:1"], worker=["a.invalid:2", "b.invalid:1"]), 24),
    ],
)
def test_the_ranks_of_a_host_share_its_cores(count, variables, expected):
    assert count(variables) == expected


def test_cores_that_slurm_has_bound_to_a_task_are_not_divided_again(count):
    assert count(srun("8") | {"WORLD_SIZE": "8"}, cores=3, gpus=8) == 3


@pytest.mark.parametrize(("world", "gpus", "expected"), [(32, 8, 3), (2, 8, 12), (32, 1, 24)])
def test_a_host_has_at_most_a_rank_for_each_gpu(count, world, gpus, expected):
    assert count({"WORLD_SIZE": str(world), "MASTER_ADDR": "localhost"}, gpus=gpus) == expected
