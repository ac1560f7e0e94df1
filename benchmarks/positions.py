"""python benchmarks/positions.py: what it costs to resume far into an epoch, and to shuffle 10^12 pairs."""

import json
import resource
import time
import zlib

from footprint import seconds

from plait import Dataset


def pairs():
    return Dataset.product(Dataset.range(10**6), Dataset.range(10**6)).shuffle(seed=0).batch(32).prefetch()


def state_at(step, pipeline=pairs):
    """The state after this many steps, written in the stored format, since taking 10^9 would take hours."""
    state = iter(pipeline()).state_dict()
    del state["checksum"]
    state["mark"] = [0, step, None]
    return json.dumps(
        {**state, "checksum": zlib.crc32(json.dumps(state, sort_keys=True, separators=(",", ":")).encode())}
    )


def resume(state):
    with iter(pairs()) as batches:
        batches.load_state_dict(json.loads(state))
        return next(batches)


if __name__ == "__main__":
    start = time.perf_counter()
    next(iter(pairs()))
    took, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"First batch of 10^12 shuffled pairs: {took * 1e3:.1f} ms, with {peak:.0f} MB resident at most")
    for step in (1, 10**9):
        state = state_at(step)
        if resume(state)[0].tolist() != pairs().at_epoch(0)[step][0].tolist():
            raise SystemExit("The resumed batch is wrong.")
        print(
            f"Resuming at step {step:,}: {seconds(lambda state=state: resume(state), 201) * 1e3:.2f} ms, from a "
            f"state of {len(state)} bytes"
        )
