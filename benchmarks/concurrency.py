"""python benchmarks/concurrency.py: beside a busy training loop, at rest, and on one core against two."""

import contextlib
import statistics
import time

import with_plait
import workloads
from measure import Loader, batches_per_second

import plait

STEP_SECONDS = 0.02


def beside_a_busy_loop():
    print(f"Share of the step spent waiting, beside {STEP_SECONDS * 1e3:.0f} ms of Python that holds the GIL:")
    with contextlib.ExitStack() as stack:
        loaders = [stack.enter_context(Loader(name)) for name in ("plait", "tf-tuned", "grain-2", "torch-2")]
        for name in ("semi", "mixup", "clicks", "interleave"):
            shares = {
                one.name: one.measure("waiting", name, STEP_SECONDS, 30)
                for one in loaders[: 2 if name == "interleave" else 4]
            }
            print(f"  {name}:", ", ".join(f"{loader} {share:.1%}" for loader, share in shares.items()))


def at_rest():
    pipelines = [iter(with_plait.pipeline(name)) for name in ("semi", "interleave", "generator")]
    for batches in pipelines:
        next(batches)
    time.sleep(1)
    start = time.process_time()
    time.sleep(2)
    print(f"Three idle pipelines use {(time.process_time() - start) * 1e3:.2f} ms of CPU in 2 s")


def threads():
    with Loader("plait", PLAIT_NUM_THREADS="1") as one, Loader("plait", PLAIT_NUM_THREADS="2") as two:
        gains = {
            name: two.measure("rate", name) / one.measure("rate", name)
            for name in ("semi", "mixup", "product", "clicks", "ragged", "photos")
        }
    print("Two threads over one:", ", ".join(f"{name} {gain:.2f}×" for name, gain in gains.items()))


def spin(rounds):
    total = 0
    for number in range(rounds):
        total += number * number % 7
    return total


def processes():
    start = time.perf_counter()
    spin(500_000)
    rounds = round(500 / (time.perf_counter() - start))  # a millisecond's worth
    numbers = plait.Dataset.from_tensor_slices([rounds]).repeat().map(int)
    alone, pair = (numbers.map(spin, **how).batch(32) for how in ({}, {"num_parallel_calls": 2, "processes": True}))
    gains = [batches_per_second(iter(pair)) / batches_per_second(iter(alone)) for _ in range(3)]
    print(f"A GIL-bound function of 1 ms, on two processes over one thread: {statistics.median(gains):.2f}×")


if __name__ == "__main__":
    workloads.make()
    beside_a_busy_loop(), at_rest(), threads(), processes()
