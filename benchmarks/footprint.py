"""python benchmarks/footprint.py [--soak SECONDS]: start-up, indexing, memory, and ten times the data."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import with_plait
import workloads
from measure import Loader, batches_per_second, private_megabytes

import plait

RECORD_WORKLOADS = ["semi", "mixup", "product", "clicks", "photos", "ragged", "interleave", "gzip", "single", "crop"]


def seconds(action, rounds=5):
    """The median time."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def first_batch(code, rounds=5):
    """From starting Python until the code has run."""
    command = [sys.executable, "-c", f"{code}; import os; os._exit(0)"]
    return seconds(
        lambda: subprocess.run(command, cwd=Path(__file__).parent, check=True, stderr=subprocess.DEVNULL), rounds
    )


def start_up():
    print(f"Python with NumPy alone starts in {first_batch('import numpy'):.2f} s. To the first batch, index on hand:")
    for name in ("semi", "mixup", "product", "clicks", "photos"):
        next(iter(with_plait.pipeline(name)))
        print(f"  {name}: {first_batch(f'import with_plait as w; next(iter(w.pipeline({name!r})))'):.2f} s")
    peer = first_batch("import with_tf as w; next(iter(w.pipeline('clicks', True)))", 1)
    print(f"  clicks in tf.data: {peer:.2f} s")


def indexing():
    def read(paths):
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                while file.readinto(block):
                    pass

    def index(paths):
        with tempfile.TemporaryDirectory() as os.environ["PLAIT_CACHE_DIR"]:
            len(plait.TFRecordDataset(paths))

    block, before = bytearray(1 << 20), dict(os.environ)
    for name in ("clicks", "images"):
        paths = workloads.files(name)
        reading, building = (seconds(lambda action=action, paths=paths: action(paths)) for action in (read, index))
        print(f"Indexing {name}: {building * 1e3:.0f} ms; reading the files once: {reading * 1e3:.0f} ms")
    os.environ.clear()
    os.environ.update(before)


def measured(what, workload, loader="plait", **environment):
    with Loader(loader, **environment) as process:
        return process.measure(what, workload)


def memory():
    print("Private MB:", ", ".join(f"{name} {measured('memory', name):.0f}" for name in RECORD_WORKLOADS))
    print(f"  semi in tf.data: {measured('memory', 'semi', 'tf-tuned'):.0f}")


def ten_times():
    with tempfile.TemporaryDirectory(dir=workloads.DATA) as larger:
        for copy in range(10):
            for path in map(Path, workloads.files("clicks")):
                shutil.copyfile(path, Path(larger, f"{path.stem}-{copy}.tfrecord"))
        os.sync()
        for size, folder in (("1×", str(workloads.DATA)), ("10×", larger)):
            rate, megabytes = (measured(what, "clicks", YARDSTICK_DATA=folder) for what in ("rate", "memory"))
            print(f"clicks at {size} the data: {rate:,.0f} examples/s, {megabytes:.1f} MB")


def soak(duration):
    pipelines = [iter(with_plait.pipeline(name)) for name in ("semi", "clicks", "interleave")]
    sizes = []
    for _ in range(10):
        for batches in pipelines:
            batches_per_second(batches, duration / 10 / len(pipelines), 0)
        sizes.append(f"{private_megabytes():.0f}")
    print(f"Private MB of semi, clicks and interleave in one process, over {duration} s:", ", ".join(sizes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", type=int, metavar="SECONDS", help="only watch memory for this long")
    duration = parser.parse_args().soak
    workloads.make()
    if duration:
        soak(duration)
    else:
        start_up(), indexing(), memory(), ten_times()
