"""The table and token workloads as a tuner would write them, with Polars, PyArrow and NumPy."""

import collections
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from workloads import BATCH, CORPORA, DATA, GROUP, GROUPS, HISTORY, SEQUENCE, WINDOW


def _columns(table):
    """Arrays with the rows in a random order, and the lists padded."""
    order, arrays = np.random.default_rng().permutation(len(table)), {}
    for name, parts in zip(table.column_names, table.columns, strict=True):
        column = parts.chunk(0) if parts.num_chunks == 1 else parts.combine_chunks()
        if name == "history":
            array = np.zeros((len(table), HISTORY), np.int64)
            filled = (np.arange(HISTORY) < np.arange(HISTORY + 1)[:, None]).take(np.diff(column.offsets), axis=0)
            array[filled] = column.flatten().to_numpy()
        else:
            array = column.to_numpy()
        arrays[name] = array.take(order, axis=0)
    return arrays


def table_pipeline(name, library):
    """Two threads each decode and shuffle a window of random row groups."""
    paths, size = sorted(DATA.glob("rows/*")), BATCH[name]
    if library == "polars":
        import polars

        scans = list(map(polars.scan_parquet, paths))
        read = lambda picks: polars.concat(scans[f].slice(g * GROUP, GROUP) for f, g in picks).collect().to_arrow()
    else:
        import pyarrow
        from pyarrow import parquet

        footers = list(map(parquet.read_metadata, paths))
        file = lambda f: parquet.ParquetFile(paths[f], metadata=footers[f], memory_map=True, pre_buffer=False)
        read = lambda picks: pyarrow.concat_tables(file(f).read_row_group(g, use_threads=False) for f, g in picks)
    groups = list(itertools.product(range(len(paths)), range(GROUPS)))
    with ThreadPoolExecutor(2) as pool:
        begin = lambda: pool.submit(lambda: _columns(read(random.sample(groups, WINDOW // GROUP))))
        coming = collections.deque(begin() for _ in range(2))
        while True:
            coming.append(begin())
            window = coming.popleft().result()
            for start in range(0, WINDOW - size + 1, size):
                yield {key: array[start : start + size] for key, array in window.items()}


def token_pipeline(name):
    """Slices of mapped files, joined and widened once for each batch. The draws are made for many batches at a time."""
    rng, views, shares = np.random.default_rng(0), [], []
    for corpus, (weight, _) in CORPORA.items():
        for path in (paths := sorted(DATA.glob(f"corpora/{corpus}-*"))):
            ids = np.asarray(np.memmap(path, np.uint16, "r"))
            views.append(np.lib.stride_tricks.sliding_window_view(ids, SEQUENCE + 1)[::SEQUENCE])
            shares.append(weight / len(paths))
    counts = np.array(list(map(len, views)))
    while True:
        files = rng.choice(len(views), (256, BATCH[name]), p=shares)
        for own, rows in zip(files.tolist(), rng.integers(counts[files]).tolist(), strict=True):
            joined = b"".join([views[file][row] for file, row in zip(own, rows, strict=True)])
            yield np.frombuffer(joined, np.uint16).astype(np.int32).reshape(len(own), -1)
