"""python benchmarks/cold.py: one epoch from a cold page cache, in order and shuffled."""

import gc
import os
import statistics
import time

import workloads

import plait


def cold_epoch(paths, arrange):
    """Megabytes per second."""
    gc.collect()  # pages stay for as long as an earlier dataset maps them
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    for _ in arrange(plait.TFRecordDataset(paths)).parse().batch(256).prefetch():
        pass
    return sum(map(os.path.getsize, paths)) / 1e6 / (time.perf_counter() - start)


if __name__ == "__main__":
    workloads.make()
    orders = {
        "in order": lambda ds: ds,
        "shuffle(1000)": lambda ds: ds.shuffle(1000),
        "shuffle(10_000)": lambda ds: ds.shuffle(10_000),
    }
    for name in ("clicks", "train"):
        paths = workloads.files(name)
        plait.TFRecordDataset(paths).parse()[0]  # builds the index and infers the spec
        rounds = [{label: cold_epoch(paths, arrange) for label, arrange in orders.items()} for _ in range(3)]
        speeds = {label: statistics.median(found[label] for found in rounds) for label in orders}
        print(
            f"{name}:",
            "; ".join(
                f"{label} {speed:.0f} MB/s ({speed / speeds['in order']:.2f})" for label, speed in speeds.items()
            ),
        )
