"""Native stages share one job, whatever stands before them, and that changes nothing in what they give."""

import gc
import hashlib
import random
import sys
from pathlib import Path

import numpy as np
import pytest
from media_samples import encode, noise, photo
from support import values, write_records

from plait import Dataset, FolderDataset, TFRecordDataset, _native
from plait._core import structure
from plait._core.bases import Elementwise
from plait._core.fused.program import Job
from plait._core.traits import Values
from plait._media import pillow
from plait._storage import cache_folder
from plait.io import FixedLenFeature, ImageFeature, MaskFeature, RawFeature, VarLenFeature

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs the native decoder")

COUNT = 24
LABEL = FixedLenFeature((), np.int64)
ZOOM = {"scale": (0.2, 1), "flip": True}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The same JPEGs in a folder and in records. "mixed" has PNGs among them."""
    root, rows = tmp_path_factory.mktemp("pictures"), []
    for number in range(COUNT):
        pixels = photo(60 + number, 90 - number, number)
        path = root / "set" / str(number // 12) / f"{number:02}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg := encode(pixels, "JPEG"))
        mixed, mask = jpeg if number % 5 else encode(pixels), encode(pixels[..., 0] % 4)
        rows.append(
            {"data": jpeg, "label": number // 12, "mixed": mixed, "mask": mask, "list": [number] * (number % 3)}
        )
    write_records(root / "records", rows)
    return root


def from_folder(root):
    return FolderDataset(root / "set", ["data", "label"]).decode({"data": ImageFeature()})


def from_records(root, **more):
    return TFRecordDataset(root / "records").parse({"data": ImageFeature(), "label": LABEL, **more})


def crop(ds, seed=0):
    return ds.random_crop((32, 32), keys="data", seed=seed, **ZOOM)


class Forcing(Elementwise):
    name, recorded, values = "forcing", False, Values.SAME

    def transform(self, run, chunk, epochs, positions):
        return chunk.force()


def forced(ds):
    """The same elements and draws, with all the work up to here done by itself."""
    return Dataset(Forcing(ds._node))


RECIPES = {
    "crop": lambda a, b, part: crop(part(a.shuffle(seed=0))),
    "crop then mixup": lambda a, b, part: part(crop(part(a))).mixup(part(crop(part(b), 1)), keys="data", seed=0),
    "zip of two crops": lambda a, b, part: Dataset.zip(crop(part(a.shuffle(seed=1))), crop(part(b))),
    "crop after a mix": lambda a, b, part: crop(part(Dataset.mix([a, b], [2, 1]).take(COUNT).shuffle(seed=0))),
    "crop of a crop": lambda a, b, part: part(crop(part(a))).random_crop((8, 8), seed=2),
}


def first_batch(ds):
    return ds.batch(COUNT).at_epoch(0)[0]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_is_one_job_and_gives_what_its_stages_give_apart(data, jobs, recipe):
    folder, records = from_folder(data), from_records(data)
    jobs.clear()
    together = first_batch(RECIPES[recipe](folder, records, lambda ds: ds))
    (job,) = jobs
    pictures = COUNT * (2 if recipe in ("crop then mixup", "zip of two crops") else 1)
    assert job.rows("read") == job.rows("decode_jpeg") == pictures
    separate = values(RECIPES[recipe](folder, records, forced).batch(COUNT).at_epoch(0))
    assert values([together]) == separate


def test_a_record_is_read_once(data, monkeypatch):
    def read_so_far():
        with open("/proc/self/io") as counts:
            return int(counts.readline().split()[1])

    monkeypatch.setattr(cache_folder, "memory_bytes", lambda: 0)
    features = {"mixed": ImageFeature((9, 9)), "mask": MaskFeature(), "list": VarLenFeature(np.int64)}
    ds = from_records(data, **features).random_crop((9, 9), keys="data", masks="mask")
    first_batch(ds)
    before = read_so_far()
    first_batch(ds)
    assert 1 <= (read_so_far() - before) / (data / "records").stat().st_size < 1.02


@pytest.mark.parametrize("source", [from_folder, from_records])
def test_views_of_an_element_decode_it_once_and_share_no_memory(data, jobs, source):
    ds = source(data).shuffle(seed=0)
    jobs.clear()
    views = first_batch(Dataset.zip(crop(ds, 1), crop(ds, 2), crop(ds, 2)))
    assert sum(job.rows("decode_jpeg") for job in jobs) == sum(job.rows("read") for job in jobs) == COUNT
    assert values(views) == values([first_batch(crop(ds, seed)) for seed in (1, 2, 2)])
    assert not any(np.shares_memory(views[1][key], views[2][key]) for key in ("data", "label"))
    first, second = Dataset.zip(ds, ds).at_epoch(0)[0]
    assert np.array_equal(first["data"], second["data"]) and not np.shares_memory(first["data"], second["data"])


def test_views_share_what_python_decodes_too(data, monkeypatch):
    calls, decode = [], pillow.decode_mask
    monkeypatch.setattr(pillow, "decode_mask", lambda *given: calls.append(1) or decode(*given))
    ds = from_records(data, mask=MaskFeature())
    first_batch(Dataset.zip(*(ds.random_crop((9, 9), masks="mask", seed=seed) for seed in (0, 1))))
    assert len(calls) == COUNT


@pytest.mark.parametrize("source", [from_folder, from_records])
def test_a_product_decodes_a_repeated_element_once(data, jobs, source):
    ds = crop(source(data)).take(4)
    singles = first_batch(ds)["data"]
    jobs.clear()
    left, right = first_batch(Dataset.product(ds.take(3), ds))
    assert sum(job.rows("decode_jpeg") for job in jobs) == 3 + 4
    assert np.array_equal(left["data"], singles[:3].repeat(4, 0)) and np.array_equal(right["data"][4:8], singles)


def random_recipe(rng, root, part):
    def source():
        floats = {"data": noise(COUNT, 40, 40, 3, seed=1), "label": np.arange(COUNT)}
        mixed = TFRecordDataset(root / "records").parse({"label": LABEL, "mixed": FixedLenFeature((), bytes)})
        renamed = mixed.map(lambda row: {"label": row["label"], "data": row["mixed"]}).decode({"data": ImageFeature()})
        ds = rng.choice([from_folder(root), from_records(root), Dataset.from_tensor_slices(floats), renamed])
        return part(ds.shuffle(seed=rng.randrange(3)))

    def build(depth):
        if not depth:
            return source()
        kind, ds = rng.choice(["crop", "mix", "concatenate", "select"]), build(depth - 1)
        if kind == "crop":
            return part(crop(ds, depth))
        if kind == "select":
            return ds.select([rng.randrange(COUNT) for _ in range(COUNT)])
        other = build(rng.randrange(depth))
        joined = Dataset.mix([ds, other], [1, 2]).take(COUNT * 2) if kind == "mix" else ds.concatenate(other)
        return part(joined.shuffle(seed=0).take(COUNT))

    ds = part(crop(build(rng.randrange(4)), 9))
    return part(ds.mixup(keys=rng.choice(["data", ["data", "label"]]), seed=0)).random_crop((9, 9), seed=0, **ZOOM)


@pytest.mark.parametrize("seed", range(25))
def test_a_random_recipe_gives_what_its_stages_give_apart(data, seed):
    together, separate = (random_recipe(random.Random(seed), data, part) for part in (lambda ds: ds, forced))
    assert values([first_batch(together)]) == values([first_batch(separate)])


def test_large_jobs_give_the_same_bytes_on_any_number_of_threads(data, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    rows = [
        {"raw": rng.random(2000, np.float32).tobytes(), "list": rng.integers(0, 2**40, n % 50)} for n in range(1500)
    ]
    features = {"raw": RawFeature((2000,), np.float32), "list": VarLenFeature(np.int64)}
    wide = TFRecordDataset(write_records(tmp_path / "wide", rows)).parse(features).shuffle(seed=0)
    pictures = Dataset.mix([from_folder(data), from_records(data)])
    masked = from_records(data, mixed=ImageFeature(), mask=MaskFeature()).repeat()
    pipelines = [
        wide.mixup(keys="raw", seed=0).batch(1500),
        wide.padded_batch(1500),
        crop(pictures).mixup(crop(pictures, 1), keys="data", seed=0).batch(300),
        masked.random_crop((32, 32), masks="mask", seed=0, **ZOOM).batch(300),
        Dataset.from_tensor_slices(rng.random((3000, 500))).shuffle(seed=0).batch(3000),
    ]
    digests = []
    for threads in (1, 3, 16):
        monkeypatch.setenv("PLAIT_NUM_THREADS", str(threads))
        digest = hashlib.sha256()
        for ds in pipelines:
            for _, leaf in structure.leaves(next(iter(ds.at_epoch(0)))):
                for array in (leaf,) if isinstance(leaf, np.ndarray) else (leaf.values, leaf.row_splits):
                    digest.update(array.tobytes())
        assert _native.thread_count() == threads
        digests.append(digest.hexdigest())
    assert sum(path.read_text() == "plait-pool\n" for path in Path("/proc/self/task").glob("*/comm")) >= 16
    assert len(set(digests)) == 1


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_batch_is_freed_without_the_garbage_collector(data, recipe):
    ds = RECIPES[recipe](from_folder(data), from_records(data), lambda ds: ds)
    masked = from_records(data, mixed=ImageFeature(), mask=MaskFeature()).random_crop((9, 9), masks="mask")
    first_batch(ds), first_batch(masked)
    gc.collect()
    gc.disable()
    try:
        first_batch(ds), first_batch(masked)
        assert not any(type(found) is Job for found in gc.get_objects())
    finally:
        gc.enable()
