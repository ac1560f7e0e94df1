"""python benchmarks/own_sources.py: `from_sequence` over a Hugging Face dataset, beside that library's own loop."""

import os
import statistics

import numpy as np
from footprint import seconds

from plait import Dataset

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
ROWS, BATCH = 20_000, 256


def main():
    import datasets

    rng = np.random.default_rng(0)
    columns = {"x": rng.random((ROWS, 32), np.float32), "label": rng.integers(0, 10, ROWS)}
    plain = datasets.Dataset.from_dict(columns)
    print("| format | from_sequence | map(batched=True) | the library's loop |\n|---|--:|--:|--:|")
    for name, table in (("python", plain), ("numpy", plain.with_format("numpy"))):
        shuffled = table.shuffle(seed=0)
        sources = Dataset.from_sequence(table), Dataset.range(ROWS).map(table.__getitem__, batched=True)
        epochs = [source.shuffle().batch(BATCH).__iter__ for source in sources]
        epochs.append(lambda shuffled=shuffled: shuffled.iter(BATCH))
        rounds = [[ROWS / seconds(lambda epoch=epoch: list(epoch()), 1) for epoch in epochs] for _ in range(7)]
        print(f"| {name} |", *(f"{statistics.median(rates):,.0f} |" for rates in zip(*rounds, strict=True)))


if __name__ == "__main__":
    main()
