"""Reading from S3 with 20 ms added to each request: shuffled against in order, and what eight ranks fetch.

Needs s3fs, and SeaweedFS's `weed` on PATH. The server and the delaying proxy run on this machine's loopback, and
compete with plait for its cores. The block cache is set below the data's size, so that no epoch is served from it.
It writes 4.5 GB, and an epoch is stopped after a minute.
"""

import contextlib
import functools
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import s3fs

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import servers
from support import write_tar

from plait import ParquetDataset, TarDataset, TFRecordDataset, _native

DELAY_SECONDS, BUFFER, BATCH, RANKS, SHARDS = 0.02, 10_000, 1024, 8, 8
# Lanes then end inside windows, each of which two ranks fetch.
LANE_ROWS = 500_000


def serve(upstream, pipe):
    """The proxy has a process of its own, so that it does not take plait's GIL."""
    with servers.Faulty(upstream, DELAY_SECONDS) as proxy:
        pipe.send(proxy.port)
        while pipe.recv():
            pipe.send((len(proxy.log), proxy.sent))
            proxy.log.clear()


@contextlib.contextmanager
def slow_proxy(upstream):
    """Gives its port, and a function for the requests and bytes since that was last called."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(upstream, theirs))
    process.start()
    try:
        yield ours.recv(), lambda: ours.send(True) or ours.recv()
    finally:
        ours.send(False)
        process.join()


def write(port, name, records, record_bytes):
    """Objects that are all alike."""
    urls = [f"s3://data/{name}-{shard}" for shard in range(SHARDS)]
    data = _native.frame(np.random.default_rng(0).bytes(record_bytes - 16)) * (records // SHARDS)
    for url in urls:
        s3fs.S3FileSystem(**servers.s3_options(port)).pipe(url, data)
    return urls


def epoch(ds, traffic, most_seconds=60):
    """The records read, the seconds taken, the requests, and their bytes."""
    traffic()
    began, count = time.perf_counter(), 0
    with iter(ds.prefetch()) as batches:
        for batch in batches:
            count += len(batch)
            if time.perf_counter() - began > most_seconds:
                break
    return count, time.perf_counter() - began, *traffic()


def orders(records, traffic, record_bytes, buffers):
    """Prints the speed in order, and with each buffer_size."""
    began, length = time.perf_counter(), len(records())
    print(f"\n{length:,} records of {record_bytes} bytes, indexed at ", end="")
    print(f"{length * record_bytes / (time.perf_counter() - began) / 1e6:.0f} MB/s")
    speeds = []
    for buffer in (None, *buffers):
        os.environ["PLAIT_BLOCK_CACHE_SIZE"] = str(int(2.2 * max(buffers) * record_bytes))
        ds = records() if buffer is None else records().shuffle(buffer, seed=0)
        count, seconds, requests, fetched = epoch(ds.batch(BATCH), traffic)
        speeds.append(count * record_bytes / seconds / 1e6)
        name = f"shuffle({buffer:_})" if buffer else "in order"
        print(
            f"{name:<20}{speeds[-1]:6.0f} MB/s, {speeds[-1] / speeds[0]:.2f} of in order, {requests:6} requests, "
            f"{fetched / (count * record_bytes):.2f} of the bytes read"
        )


def one_of_each_format(port, folder):
    """For each format: a function from storage_options to its shuffled rows, and the size of its one object."""
    rows = np.random.default_rng(0).integers(0, 256, (LANE_ROWS, 500), np.uint8)
    (folder / "records").write_bytes(b"".join(_native.frame(row.tobytes()) for row in rows))
    write_tar(folder / "tar", [(f"{number}.row", row.tobytes()) for number, row in enumerate(rows)])
    pq.write_table(pa.table({"row": [row.tobytes() for row in rows]}), folder / "parquet", 1000)
    for name, source in {"records": TFRecordDataset, "tar": TarDataset, "parquet": ParquetDataset}.items():
        s3fs.S3FileSystem(**servers.s3_options(port)).put(str(folder / name), url := f"s3://data/{name}")
        yield name, functools.partial(source, url), (folder / name).stat().st_size


def ranks(name, source, traffic, size):
    os.environ["PLAIT_BLOCK_CACHE_SIZE"] = "100MB"
    len(source())
    shares = [
        source().shuffle(BUFFER, seed=0, blocks=name == "parquet").batch(BATCH, lanes=RANKS).distribute(RANKS, rank)
        for rank in range(RANKS)
    ]
    counts, _, _, fetched = np.sum([epoch(share.map(lambda _: [0]), traffic) for share in shares], axis=0)
    print(f"{name:<20}{RANKS} ranks, in {counts / RANKS:.0f} steps, fetch {fetched / size:.2f} times the data")


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(servers.ENVIRONMENT, PLAIT_CACHE_DIR=f"{folder}/cache")
        with servers.seaweed(Path(folder), "data") as port, slow_proxy(port) as (slow_port, traffic):
            large, small = (
                functools.partial(TFRecordDataset, write(port, *kind), storage_options=servers.s3_options(slow_port))
                for kind in (("large", 40_000, 8192), ("small", 8_000_000, 256))
            )
            orders(large, traffic, 8192, [BUFFER])
            # The first of these warns, and names the last.
            orders(small, traffic, 256, [BUFFER, 1_000_000, 4_000_000])
            print(f"\n{LANE_ROWS:,} rows of 500 bytes, after shuffle({BUFFER:_}), in {RANKS} lanes")
            for name, source, size in one_of_each_format(port, Path(folder)):
                ranks(name, functools.partial(source, storage_options=servers.s3_options(slow_port)), traffic, size)


if __name__ == "__main__":
    main()
