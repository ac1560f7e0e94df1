"""python benchmarks/packing.py: padding, memory and CPU time of `pack`. Its peer, a Numba packer, is here too."""

import collections
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from measure import build, private_megabytes
from workloads import BATCH, SEQUENCE, documents

RUN = 1000


def pack_run(tokens, starts, sizes):
    """Best fit, longest first, for Numba to compile. Returns the tokens, segment ids and position ids of the rows."""
    room, homes, rows = np.full(len(sizes), SEQUENCE, np.int32), np.empty(len(sizes), np.int64), 0
    for document in np.argsort(-sizes):
        size, least = np.int32(sizes[document]), np.uint32(2**32 - 1)
        # With no branch it is vectorised: too little room is negative, and so huge when unsigned.
        for row in range(rows + 1):
            least = min(least, np.uint32((room[row] - size) << 16 | row))
        homes[document] = home = least & 0xFFFF
        room[home] -= size
        rows = max(rows, home + 1)
    # Rows are opened longest first, so they are given in a random order.
    out, places = np.empty((3, rows, SEQUENCE), np.int32), np.random.permutation(rows)
    ends, counts = np.zeros(rows, np.int64), np.zeros(rows, np.int32)
    for document, size in enumerate(sizes):
        row = places[homes[document]]
        start, source = ends[row], tokens[starts[document] :]
        ends[row] += size
        counts[row] += 1
        ids, positions = out[0, row, start:], out[2, row, start:]
        for at in range(size):
            ids[at] = source[at]
        out[1, row, start : start + size] = counts[row]
        for at in range(size):
            positions[at] = at
    for row in range(rows):
        out[:, row, ends[row] :] = 0
    return out


def numba_pipeline(name):
    """The documents are joined into one array beforehand. Two threads each pack a run, without the GIL."""
    import numba

    found, rng, size = documents(), np.random.default_rng(0), BATCH[name]
    sizes, tokens = np.array(list(map(len, found))), np.concatenate(found)
    starts, compiled = sizes.cumsum() - sizes, numba.njit(pack_run, nogil=True)
    runs = (run for _ in itertools.count() for run in rng.permutation(len(sizes)).reshape(-1, RUN))
    with ThreadPoolExecutor(2) as pool:
        begun = (pool.submit(lambda run=run: compiled(tokens, starts[run], sizes[run])) for run in runs)
        coming = collections.deque(itertools.islice(begun, 3))
        for later in begun:
            coming.append(later)
            rows = coming.popleft().result()
            for start in range(0, rows.shape[1] - size + 1, size):
                yield dict(zip(("tokens", "segment_ids", "position_ids"), rows[:, start : start + size], strict=True))


def report(loader, count=10_000):
    before, batches = private_megabytes(), iter(build(loader, "packing"))
    padding = np.mean([np.mean(batch["segment_ids"] == 0) for batch in itertools.islice(batches, 1000)])
    clocks = time.process_time, time.thread_time
    starts = [clock() for clock in clocks]
    collections.deque(itertools.islice(batches, count), 0)
    whole, own = ((clock() - start) / count / BATCH["packing"] for clock, start in zip(clocks, starts, strict=True))
    megabytes = private_megabytes() - before
    print(f"| {loader} | {padding:.2%} | {megabytes:.0f} | {whole * 1e6:.2f} | {own * 1e6:.2f} |", flush=True)


if __name__ == "__main__":
    documents()
    print("| loader | padding | private MB beyond the documents | CPU µs a row | on the loop's thread |")
    print("|---|--:|--:|--:|--:|")
    report("plait")
    report("numba")
