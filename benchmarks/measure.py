"""Takes measurements of one loader in a process of its own, so that no loader's threads or heap disturb another."""

import functools
import gc
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from workloads import BATCH

# The module, its function, and that function's arguments after the workload.
LOADERS = {
    "plait": ("with_plait", "pipeline"),
    "tf-plain": ("with_tf", "pipeline", False),
    "tf-tuned": ("with_tf", "pipeline", True),
    "grain-0": ("with_elements", "grain_pipeline", 0),
    "grain-2": ("with_elements", "grain_pipeline", 2),
    "torch-0": ("with_elements", "torch_pipeline", 0),
    "torch-2": ("with_elements", "torch_pipeline", 2),
    "spdl-by-hand": ("by_hand", "spdl_pipeline"),
    "grain-by-hand": ("by_hand", "grain_pipeline"),
    "torch-usual": ("by_hand", "usual_pipeline"),
    "tf-unbatch": ("episodes", "tf_pipeline"),
    "polars": ("with_tables", "table_pipeline", "polars"),
    "pyarrow": ("with_tables", "table_pipeline", "pyarrow"),
    "numpy": ("with_tables", "token_pipeline"),
    "numba": ("packing", "numba_pipeline"),
}
# glibc gives large blocks back to the system, so each batch of a peer's would be page-faulted in anew. Making it keep
# them speeds tf.data up threefold on padded batches. plait runs without this.
PEER_SETTINGS = {
    "MALLOC_MMAP_THRESHOLD_": "1000000000",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_TOP_PAD_": "268435456",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
# These loaders fill the cores themselves, and are slowed if the libraries under them try to.
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def build(loader, workload):
    module, function, *arguments = LOADERS[loader]
    return getattr(importlib.import_module(module), function)(workload, *arguments)


def batches_per_second(batches, seconds=2.0, warm_up=1.0):
    next(batches)
    for span in (warm_up, seconds):
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < span:
            next(batches)
            count += 1
    return count / (time.perf_counter() - start)


def rate(batches, workload):
    """Examples per second."""
    return batches_per_second(batches) * BATCH[workload]


def waiting(batches, workload, step_seconds, steps=60):
    """The share of each step spent in `next`, beside a loop that holds the GIL for the rest of it."""
    batches_per_second(batches, 0.1)
    waits = []
    for _ in range(2 * steps):
        start = time.perf_counter()
        next(batches)
        waits.append(time.perf_counter() - start)
        while time.perf_counter() - start < waits[-1] + step_seconds:
            pass
    waited = sum(waits[steps:])
    return waited / (waited + steps * step_seconds)


def private_megabytes():
    """Memory that is the process's own. Pages of mapped files are the system's cache, and are not counted."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines() if ":" in line[:16])
    return sum(int(status[key].split()[0]) for key in ("RssAnon", "RssShmem", "VmPTE")) / 1024


def memory(batches, workload):
    """The most private memory seen over three seconds."""
    return max(batches_per_second(batches, 0.1, 0) and private_megabytes() for _ in range(30))


class Loader:
    """The process that measures one loader. Each measurement gets a new pipeline, but bursts share one."""

    def __init__(self, name, *flags, **environment):
        environment = {**os.environ, **({} if name == "plait" else PEER_SETTINGS), **environment}
        environment |= ONE_THREAD if LOADERS[name][0] == "by_hand" else {}
        self.name, pipe = name, subprocess.PIPE
        self.process = subprocess.Popen(
            [sys.executable, *flags, __file__, name], stdin=pipe, stdout=pipe, text=True, env=environment
        )

    def measure(self, what, workload, *arguments):
        print(json.dumps([what, workload, *arguments]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"{self.name} failed on {workload}")
        return json.loads(answer)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()


@functools.cache
def running(loader, workload):
    batches = iter(build(loader, workload))
    batches_per_second(batches, 1, 0)
    return batches


def serve(loader):
    for line in sys.stdin:
        what, workload, *arguments = json.loads(line)
        if what == "burst":
            # The warm-up uses up what was prefetched during the pause.
            result = batches_per_second(running(loader, workload), 0.3, 0.1) * BATCH[workload]
        else:
            module, _, function = what.rpartition(".")
            measure = getattr(importlib.import_module(module or "measure"), function)
            result = measure(iter(build(loader, workload)), workload, *arguments)
            gc.collect()
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
