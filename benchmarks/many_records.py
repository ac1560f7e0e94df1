"""python benchmarks/many_records.py: the private memory and start-up of one rank of eight, at 10^6 and 10^8 records.

Each file is a link to the same 100,000 records, with an index of its own. The indexes take 800 MB of disk.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import private_megabytes

import plait

EACH = 100_000


def one_rank(pattern):
    began = time.perf_counter()
    records = plait.TFRecordDataset(pattern)
    with iter(records.shuffle(10_000, seed=0).repeat().batch(1024, lanes=8).distribute(8, 3).prefetch()) as batches:
        next(batches)
        start_up = time.perf_counter() - began
        most = max(sum(1 for _ in itertools.islice(batches, 500)) and private_megabytes() for _ in range(20))
    print(f"{len(records):,} records: {most:.0f} private MB over 10,000 steps, and {start_up:.2f} s to the first")


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PLAIT_CACHE_DIR"] = f"{folder}/cache"
        with plait.io.TFRecordWriter(f"{folder}/records") as writer:
            for number in range(EACH):
                writer.write(b"%08d" % number)
        for files in (10, 1000):
            for number in range(files):
                os.link(f"{folder}/records", Path(folder, f"{files}-{number}"))
            len(plait.TFRecordDataset(f"{folder}/{files}-*"))
            subprocess.run([sys.executable, __file__, f"{folder}/{files}-*"], check=True)


if __name__ == "__main__":
    one_rank(sys.argv[1]) if sys.argv[1:] else main()
