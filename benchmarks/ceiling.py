"""python benchmarks/ceiling.py [WORKLOAD...]: how many cores each workload could keep busy.

That is the CPU time of an example, over the part of it that only one thread at a time can do. The first is measured as
the machine is. The second is measured with 64 threads, and so with reads of their size: it is all that Python's threads
spend on those reads, less their work on the native pool's tasks. The batches are not handed to a loop. Needs Linux.
"""

import os
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import workloads
from measure import Loader

from plait import _native
from plait._runtime.pace import Pace

THREADS, CORES = 64, sorted(os.sched_getaffinity(0))
# These run Python only briefly, between calls that release the GIL.
UNLOCKED = ("plait-table", "plait-inflate")


def paced_as_on_more_cores(batch_seconds, update=Pace.update):
    """Reads are also kept brief, and with a core for each thread they would be done sooner."""

    def paced(pace, rows, nbytes, _, planning=0.0):
        update(pace, rows, nbytes, rows * batch_seconds / THREADS, planning)

    return mock.patch.object(Pace, "update", paced)


def leave_python_a_core():
    """As it has on a large host. Otherwise it would lose its turn, and its cache, whenever it woke a thread."""
    for task in Path("/proc/self/task").iterdir():
        in_pool = (task / "comm").read_text() == "plait-pool\n"
        os.sched_setaffinity(int(task.name), CORES[1:] or CORES if in_pool else CORES[:1])


def serial_seconds():
    threads = [thread for thread in threading.enumerate() if not thread.name.startswith(UNLOCKED)]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(one.ident)) for one in threads) - _native.helped_seconds()


def cost(batches, workload, clock, seconds):
    """In microseconds for each example."""
    began, spent, count = time.perf_counter(), clock(), 0
    while time.perf_counter() - began < seconds:
        count += len(batches._read())
    return (clock() - spent) / count / workloads.BATCH[workload] * 1e6


def whole(batches, workload):
    cost(batches, workload, time.process_time, 1)
    return cost(batches, workload, time.process_time, 2)


def serial(batches, workload, total):
    with paced_as_on_more_cores(total * workloads.BATCH[workload] / 1e6):
        cost(batches, workload, serial_seconds, 0.5)
        leave_python_a_core()
        cost(batches, workload, serial_seconds, 1.5)
        return cost(batches, workload, serial_seconds, 4)


if __name__ == "__main__":
    workloads.make()
    print("| workload | CPU µs an example | serial | ceiling |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or workloads.BATCH:
        with Loader("plait") as plain:
            total = plain.measure("ceiling.whole", name)
        with Loader("plait", PLAIT_NUM_THREADS=str(THREADS)) as large:
            part = large.measure("ceiling.serial", name, total)
        print(f"| {name} | {total:,.2f} | {part:.3f} | {total / part:.1f}× |", flush=True)
