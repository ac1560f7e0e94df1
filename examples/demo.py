"""Writes scikit-learn's handwritten digits as TFRecords, runs plait's five jobs on them, and augments photographs."""

import argparse
import itertools
import os
import tempfile
import time

import numpy as np

import plait
from plait import Dataset, TFRecordDataset
from plait.io import FixedLenFeature, ImageFeature, LabelsFeature, RawFeature, TFRecordWriter, serialize_example

IMAGE = RawFeature((8, 8), np.uint8)


def load(generated):
    if generated:
        rng = np.random.default_rng(0)
        return rng.integers(0, 17, (1797, 8, 8), np.uint8), rng.integers(0, 10, 1797)
    from sklearn.datasets import load_digits  # UCI's optical digits, by E. Alpaydin and C. Kaynak

    digits = load_digits()
    return digits.images.astype(np.uint8), digits.target


def write(path, rows):
    with TFRecordWriter(path) as writer:
        for row in rows:
            writer.write(serialize_example(row))
    return TFRecordDataset(path)


def shapes(batch):
    if isinstance(batch, dict):
        return "{" + ", ".join(f"{key}: {shapes(value)}" for key, value in batch.items()) + "}"
    return f"({', '.join(map(shapes, batch))})" if isinstance(batch, tuple) else f"{batch.dtype}{list(batch.shape)}"


def report(title, elements, finding, batch=Dataset.batch):
    batches = iter(batch(elements.repeat(), 256).prefetch())
    print(f"{title}\n   batch   {shapes(next(batches))}\n   found   {finding}")
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < 0.5:
        next(batches)
        count += 256
    print(f"   speed   {count / (time.perf_counter() - start):,.0f} elements a second\n")


def main(folder, images, labels):
    rows = [{"id": i, "image": images[i].tobytes(), "pixels": images[i] / 16, "label": labels[i]} for i in range(1797)]
    few, many = write(f"{folder}/labelled", rows[:297]), write(f"{folder}/unlabelled", rows[297:1782])
    number = FixedLenFeature((), np.int64)

    labelled, unlabelled = few.parse({"image": IMAGE, "label": number}), many.parse({"id": number, "image": IMAGE})
    steps = Dataset.zip(labelled.shuffle(), unlabelled.shuffle(), lead=0)
    seen = [int(other["id"]) for epoch in range(5) for _, other in steps]
    finding = (
        f"5 epochs of {len(steps)} labelled digits drew {len(seen)} unlabelled ones, {len(set(seen))} of them different"
    )
    report("1. A labelled set leads an unlabelled one", steps, finding)

    spec = {"pixels": FixedLenFeature((8, 8), np.float32), "label": LabelsFeature(range(10))}
    mixed = few.parse(spec).shuffle(seed=0).mixup(many.parse(spec).shuffle(seed=1), alpha=1, seed=2)
    shares = next(iter(mixed))["label"]
    blend = " and ".join(f"{shares[digit]:.0%} a {digit}" for digit in np.flatnonzero(shares))
    report("2. Mixup of two sets of different sizes", mixed, f"the first element is {blend}")

    inked = [{"xy": np.argwhere(image > 8), "ink": image[image > 8]} for image in images]
    strokes = Dataset.from_sequence(inked).shuffle(1000)
    lengths = [len(row["ink"]) for row in strokes]
    finding = f"digits have {min(lengths)} to {max(lengths)} dark pixels, and each batch is padded to its longest"
    report("3. Dicts of arrays of unequal lengths", strokes, finding, Dataset.padded_batch)

    spec = {"id": number, "image": IMAGE}
    pairs = Dataset.product(few.parse(spec), many.parse(spec)).shuffle()
    codes = np.concatenate([a["id"] * 10_000 + b["id"] for a, b in pairs.batch(4096)])
    finding = f"one epoch gave {len(codes):,} pairs, {len(np.unique(codes)):,} of them different"
    report("4. Every pair of two files", pairs, finding)

    def scrolling():
        for image in itertools.cycle(images / np.float32(16)):
            clip = np.tile(image, 2)[:, np.arange(8)[:, None] + np.arange(4)]
            yield clip, clip

    clips = Dataset.from_generator(scrolling, output_signature=(plait.TensorSpec((8, 8, 4), np.float32),) * 2)
    x, y = next(iter(clips.batch(16)))
    report("5. Batches from a generator", clips, f"clips of a digit scrolling by; x equals y: {np.array_equal(x, y)}")


def augment_photographs(folder, picture):
    from PIL import Image
    from sklearn.datasets import load_sample_images  # from Flickr (danielbuechele, vultilion), CC BY 2.0

    for name, pixels in zip(("temple", "flower"), load_sample_images().images, strict=True):
        os.makedirs(f"{folder}/{name}")
        for left in range(0, 160, 10):
            Image.fromarray(pixels[:, left : left + 480]).save(f"{folder}/{name}/{left}.jpg")
    steps = plait.image.RandomResizedCrop(128), plait.image.RandomHorizontalFlip(), plait.image.RandAugment()
    photos = plait.FolderDataset(folder, ["data", "label"]).shuffle(seed=0).decode({"data": ImageFeature()})
    mixed = photos.augment(*steps, plait.image.Normalize([0.5] * 3, [0.5] * 3), seed=0).one_hot("label", 2)
    mixed = mixed.mixup(alpha=0.8, cutmix=1.0, partner="adjacent", seed=0)
    plait.show(mixed.batch(8), picture)
    report("And a folder of JPEGs, with RandAugment, mixup and CutMix", mixed, f"a batch is drawn in {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generated", action="store_true", help="run the five jobs on noise, which needs only plait")
    generated = parser.parse_args().generated
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ["PLAIT_CACHE_DIR"] = f"{scratch}/cache"
        main(scratch, *load(generated))
        if not generated:
            augment_photographs(f"{scratch}/photos", "demo.png")
