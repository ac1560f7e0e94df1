"""python benchmarks/many_files.py: the same tokens in five files and in 5,000; ten times the tars, table and tokens."""

import json
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
import workloads
from footprint import measured
from measure import batches_per_second
from workloads import DATA, SEQUENCE

import plait


def token_files():
    ids = np.concatenate([np.fromfile(path, np.uint16) for path in sorted(DATA.glob("corpora/*"))])
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        pipelines = {}
        for count in (5, 5000):
            for number, part in enumerate(np.array_split(ids, count)):
                part.tofile(f"{folder}/{count}-{number}.bin")
            rows = plait.TokenDataset(f"{folder}/{count}-*", SEQUENCE + 1, dtype=np.uint16, overlap=1)
            pipelines[count] = iter(rows.shuffle().repeat().batch(16).prefetch())
        os.sync()
        rounds = [{count: batches_per_second(one, 1, 0.3) for count, one in pipelines.items()} for _ in range(5)]
        for count, batches in pipelines.items():
            rate, state = 16 * statistics.median(found[count] for found in rounds), json.dumps(batches.state_dict())
            print(f"{count:,} token files: {rate:,.0f} rows/s, and a state of {len(state)} bytes")
            batches.close()


def ten_times():
    """The copies are links, so this shows memory, and says nothing of speed."""
    with tempfile.TemporaryDirectory(dir=DATA) as larger:
        for name, folder in {"tars": "shards", "table": "rows", "tokens": "corpora"}.items():
            Path(larger, folder).mkdir()
            for path in (DATA / folder).iterdir():
                for copy in range(10):
                    os.link(path, Path(larger, folder, f"{path.stem}-{copy}{path.suffix}"))
            small, large = (measured("memory", name, YARDSTICK_DATA=data) for data in (str(DATA), larger))
            print(f"{name}: {small:.0f} private MB, and {large:.0f} at ten times the data")


if __name__ == "__main__":
    workloads.make()
    token_files(), ten_times()
