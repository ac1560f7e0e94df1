"""python benchmarks/folders.py: a folder of JPEGs beside records and cached pixels, and listing a large folder."""

import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import with_plait
import workloads
from measure import batches_per_second

from plait import Dataset, FolderDataset, TFRecordDataset
from plait.io import FixedLenFeature, ImageFeature, TFRecordWriter, serialize_example

BATCH = 64
PHOTOS = workloads.DATA / "photo-folder"


def from_folder():
    return FolderDataset(PHOTOS, ["data", "label"]).shuffle().decode({"data": ImageFeature()})


def from_records():
    spec = {"data": ImageFeature(), "label": FixedLenFeature((), np.int64)}
    return TFRecordDataset(PHOTOS / "same.tfrecord").shuffle().parse(spec)


def write_photos():
    """The JPEGs of the photos workload, as a folder and as records with the folder's keys."""
    with tempfile.TemporaryDirectory(dir=workloads.DATA) as partial:
        (root := Path(partial, "set")).mkdir()
        with TFRecordWriter(root / "same.tfrecord") as writer:
            for number, row in enumerate(TFRecordDataset(workloads.files("photos")).parse()):
                (folder := root / f"{number % 20:02}").mkdir(exist_ok=True)
                (folder / f"{number:05}.jpg").write_bytes(row["image"])
                writer.write(serialize_example({"data": row["image"], "label": number % 20}))
        root.rename(PHOTOS)


def crop(ds):
    return ds.random_crop((224, 224), keys="data", scale=(0.08, 1), flip=True)


RECIPES = {
    "crop": lambda source: crop(source()),
    "crop, then mixup": lambda source: crop(source()).mixup(crop(source()), keys="data"),
    "zip of two crops": lambda source: Dataset.zip(crop(source()), crop(source())),
    "crop after a mix with records": lambda source: crop(Dataset.mix([source(), from_records()], [1, 1])),
}


def side_by_side(sides):
    """The median rates of two iterators, and the median of their ratios."""
    rounds = [[batches_per_second(side, 0.7, 0.5) * BATCH for side in sides] for _ in range(7)]
    return *map(statistics.median, zip(*rounds, strict=True)), statistics.median(a / b for a, b in rounds)


def recipes():
    print("| recipe | folder | records | ratio |\n|---|--:|--:|--:|")
    for name, recipe in RECIPES.items():
        sides = [iter(recipe(source).repeat().batch(BATCH).prefetch()) for source in (from_folder, from_records)]
        ours, theirs, ratio = side_by_side(sides)
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ratio:.2f}× |", flush=True)


def cached_pixels():
    sides = [iter(with_plait.pipeline(name)) for name in ("pixels", "folder")]
    ours, theirs, ratio = side_by_side(sides)
    print(f"From cached pixels: {ours:,.0f} examples/s; from the JPEGs: {theirs:,.0f}; {ratio:.2f}×")


def listing(classes=1000, each=1300):
    """Empty files, named as ImageNet's are."""
    with tempfile.TemporaryDirectory(dir=workloads.DATA) as root:
        for label in range(classes):
            (folder := Path(root, f"n{label:08}")).mkdir()
            for number in range(each):
                (folder / f"{folder.name}_{7 * number}.JPEG").touch()
        start = time.perf_counter()
        count = len(FolderDataset(root))
        took = time.perf_counter() - start
        tracemalloc.start()
        ds = FolderDataset(root)
        held, peak = (size / len(ds) for size in tracemalloc.get_traced_memory())
        tracemalloc.stop()
    print(f"Listing {count:,} files: {took:.1f} s; {held:.0f} bytes a file held, and {peak:.0f} at the peak")


if __name__ == "__main__":
    workloads.make()
    if not PHOTOS.exists():
        write_photos()
    recipes(), cached_pixels(), listing()
