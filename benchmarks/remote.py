"""Reading from S3 with 20 ms added to each request: shuffled against in order, and the share that each rank reads.

Needs s3fs, and SeaweedFS's `weed` on PATH. The server and the delaying proxy run on this machine's loopback, and
compete with plait for its cores. The block cache is set below the data's size, so that no epoch is served from it.
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import servers

from plait import TFRecordDataset
from plait.io import TFRecordWriter

DELAY_SECONDS, BUFFER, RANKS, SHARDS = 0.02, 10_000, 8, 8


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


def write(port, records, record_bytes):
    noise = np.random.default_rng(0).bytes(record_bytes - 16)
    urls = [f"s3://data/part-{shard}" for shard in range(SHARDS)]
    for url in urls:
        with TFRecordWriter(url, storage_options=servers.s3_options(port)) as writer:
            for _ in range(records // SHARDS):
                writer.write(noise)
    return urls


def measure(urls, options, traffic, records, size, batch):
    def epoch(build, names=urls):
        ds = build(TFRecordDataset(names, storage_options=options)).prefetch()
        traffic()
        began = time.perf_counter()
        count = sum(map(len, ds))
        return count, time.perf_counter() - began, *traffic()

    began = time.perf_counter()
    len(TFRecordDataset(urls, storage_options=options))
    print(f"{'indexing, once':<34}{size / (time.perf_counter() - began) / 1e6:6.0f} MB/s")
    speeds = []
    for name, build in [
        ("in order", lambda ds: ds.batch(batch)),
        (f"shuffle({BUFFER:_})", lambda ds: ds.shuffle(BUFFER, seed=0).batch(batch)),
    ]:
        count, seconds, requests, fetched = epoch(build)
        if count != records:
            raise RuntimeError(f"{name} gave {count} of {records} records")
        speeds.append(size / seconds / 1e6)
        print(f"{name:<34}{speeds[-1]:6.0f} MB/s {requests:6} requests  {fetched / size:.2f} of the bytes")
    print(f"shuffled is {speeds[1] / speeds[0]:.2f} of the speed in order (targets: 0.5, and under 1.3 of the bytes)")

    print(f"\n{RANKS} ranks, global batch {batch}: what the first and last ranks read (an eighth is 0.125)")
    for name, run in [
        ("batch.distribute", lambda rank: epoch(lambda ds: ds.batch(batch).distribute(RANKS, rank))),
        (
            "shuffle.batch.distribute",
            lambda rank: epoch(lambda ds: ds.shuffle(BUFFER, seed=0).batch(batch).distribute(RANKS, rank)),
        ),
        (
            "files[rank::8], shuffle.batch",
            lambda rank: epoch(lambda ds: ds.shuffle(BUFFER // 2, seed=0).batch(batch // RANKS), urls[rank::RANKS]),
        ),
    ]:
        results = np.array([run(rank) for rank in (0, RANKS - 1)])
        counts, fetched = results[:, 0] / records, results[:, 3] / size
        print(
            f"{name:<34}{counts[0]:.3f} and {counts[1]:.3f} of the records, "
            f"{fetched[0]:.3f} and {fetched[1]:.3f} of the bytes"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=40_000, help="at least 32,000")
    parser.add_argument("--record-bytes", type=int, default=8192)
    parser.add_argument("--batch", type=int, default=1024)
    arguments = parser.parse_args()
    records = max(arguments.records, 32_000) // SHARDS * SHARDS
    size = records * arguments.record_bytes
    print(f"{records} records of {arguments.record_bytes} bytes in {SHARDS} objects, {size / 1e6:.0f} MB")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(servers.ENVIRONMENT, PLAIT_CACHE_DIR=f"{folder}/cache")
        os.environ["PLAIT_BLOCK_CACHE_SIZE"] = str(int(2.2 * BUFFER * arguments.record_bytes))
        with servers.seaweed(Path(folder), "data") as port, slow_proxy(port) as (slow_port, traffic):
            urls = write(port, records, arguments.record_bytes)
            measure(urls, servers.s3_options(slow_port), traffic, records, size, arguments.batch)


if __name__ == "__main__":
    main()
