"""The other processes of a training run, as its framework or its launcher tells of them.

No framework is imported, and no other process is asked, so the answer is there on one rank alone.
"""

from __future__ import annotations

import functools
import json
import os
import re
import sys
from typing import Any, NamedTuple

from plait._core import faults

JAX_ARGUMENTS = "jax.process_count(), jax.process_index()"
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|\[?::1\]?")


class Ranks(NamedTuple):
    """How many processes there are, how many share this host, and the code that gives `distribute` its arguments."""

    total: int = 1
    on_host: int = 1
    arguments: str = "num_replicas, rank"
    # This process's number, where data is sure to be divided by it.
    rank: int | None = None


def _number(name: str) -> int:
    """0 if it is unset or no number: these variables are other programs', and may mean something else."""
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else 0


def _host(address: str) -> str:
    host = address.rpartition(":")[0]
    return "localhost" if _LOOPBACK.fullmatch(host) else host


@functools.cache
def _gpus(cuda: Any) -> int:
    return int(cuda.device_count())


def _on_host(count: int) -> int:
    """PyTorch does not know it. Its trainers run at most one rank on each GPU."""
    cuda = sys.modules.get("torch.cuda")
    if hasattr(cuda, "device_count") and _gpus(cuda):
        return min(count, _gpus(cuda))
    return count if _LOOPBACK.fullmatch(os.environ.get("MASTER_ADDR", "")) else 1


def _of_torch() -> Ranks | None:
    distributed: Any = sys.modules.get("torch.distributed")
    if not (hasattr(distributed, "get_world_size") and distributed.is_initialized()):
        return None
    count, arguments = distributed.get_world_size(), "torch.distributed.get_world_size(), torch.distributed.get_rank()"
    return Ranks(count, _on_host(count), arguments, distributed.get_rank())


def _of_jax() -> Ranks | None:
    # `jax.process_count` would start JAX's back ends, after which it could not join a cluster.
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if not (address := getattr(state, "coordinator_address", None)):
        return None
    count = getattr(state, "num_processes", None) or 1
    return Ranks(count, count if _host(address) == "localhost" else 1, JAX_ARGUMENTS)


@functools.lru_cache(maxsize=1)
def _of_tf_config(text: str) -> Ranks | None:
    with faults.suppress(ValueError, LookupError, TypeError, AttributeError):
        config = json.loads(text)
        cluster, task = config["cluster"], config["task"]
        if task["type"] in ("chief", "worker"):
            hosts = [_host(address) for job in ("chief", "worker") for address in cluster.get(job, ())]
            own = _host(cluster[task["type"]][int(task["index"])])
            return Ranks(len(hosts), hosts.count(own), "context.num_input_pipelines, context.input_pipeline_id")
    return None


def find_ranks() -> Ranks:
    if found := _of_torch() or _of_jax() or _of_tf_config(os.environ.get("TF_CONFIG", "")):
        return found
    count = _number("WORLD_SIZE")
    return Ranks(count, _on_host(count)) if count > 1 else Ranks()


def slurm_cores() -> int | None:
    """This task's part of its node's cores, if `srun` started several there. They may be bound to theirs, or not."""
    # Such as "8(x3),4". A batch script's own process has no step, and so has the node to itself.
    if not (layout := os.environ.get("SLURM_STEP_TASKS_PER_NODE")):
        return None
    node = _number("SLURM_NODEID")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout):
        if (node := node - int(nodes or 1)) < 0:
            cores = _number("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1
            return max(1, cores // int(tasks)) if int(tasks) > 1 else None
    return None
