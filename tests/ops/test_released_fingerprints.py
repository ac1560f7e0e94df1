"""A file cache is served only to the fingerprint that filled it, so those of released pipelines must never change.

The functions here are installed ones, which count by their names: bytecode differs between versions of Python.
"""

import collections
import functools
import json
import operator
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import write_records

import plait
from plait import Dataset, FixedLengthRecordDataset, TensorSpec, TextLineDataset, TFRecordDataset, io
from plait._ops.cache.fingerprint import fingerprint

GOLDEN = Path(__file__).parent.parent / "golden"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FEATURES = {
    "a": io.FixedLenFeature((), np.int64, 0),
    "b": io.VarLenFeature(bytes),
    "c": io.RaggedFeature(np.int64, "v", [io.RaggedFeature.RowLengths("n"), io.RaggedFeature.UniformRowLength(2)]),
    "d": io.FixedLenSequenceFeature((2,), np.float32, True),
    "e": io.RawFeature((2,), np.uint8),
    "f": io.TensorFeature((None,), np.uint8),
    "g": io.LabelsFeature(range(3), sep="#"),
    "h": io.ImageFeature((4, 4)),
    "i": io.MaskFeature(),
    "j": io.AudioFeature(mono=True),
}


def pipelines():
    ds, other, names = Dataset.range(12), Dataset.range(5), Dataset.from_tensor_slices(["x"])
    floats = Dataset.from_tensor_slices({"x": np.ones((4, 6, 6, 3), np.float32)})
    signature = TensorSpec((), np.int64)
    return {
        "range": ds,
        "from_tensor_slices": floats,
        "ragged slices": Dataset.from_tensor_slices(plait.Ragged([1, 2, 3], [0, 1, 3])),
        "from_tensors": Dataset.from_tensors((1, b"a")),
        "from_sequence": Dataset.from_sequence([1, 2], 2),
        "from_generator": Dataset.from_generator(range, args=[3], output_signature=signature),
        "counter": Dataset.counter(1, 2).take(3),
        "random": Dataset.random(1).take(3),
        "list_files": Dataset.list_files("records", seed=1),
        "load": Dataset.load("saved"),
        "records": TFRecordDataset("records").parse(),
        "named records": TFRecordDataset(names, on_error="skip"),
        "lines": TextLineDataset("records"),
        "named lines": TextLineDataset(names),
        "fixed": FixedLengthRecordDataset("records", 1, 2),
        "named fixed": FixedLengthRecordDataset(names, 4),
        "parse": TFRecordDataset("records").parse(FEATURES, {"k": io.VarLenFeature(np.int64)}),
        "zip": Dataset.zip({"a": ds, "b": other}),
        "led zip": Dataset.zip(ds, other, lead=0),
        "product": Dataset.product(ds, other, order="balanced"),
        "mix": Dataset.mix([ds, other], [1, 2], schedule={4: [1, 1]}).take(9),
        "mix of one": Dataset.mix([ds]).take(9),
        "led mix": Dataset.mix({"a": ds, "b": other}, lead="a"),
        "sample_from_datasets": Dataset.sample_from_datasets([ds, other], [1, 2], 3),
        "choose_from_datasets": Dataset.choose_from_datasets([ds, other], Dataset.range(2)),
        "concatenate": ds.concatenate(other).prefetch().concatenate(ds),
        "flat_map": ds.flat_map(Dataset.range),
        "interleave": names.interleave(TFRecordDataset, 2, 3),
        "mixup": floats.mixup(floats.shuffle(seed=1), keys="x", seed=2),
        "shuffle": ds.shuffle(4, 1).shuffle(),
        "slices": ds.repeat(2).skip(1).take(9).shard(2, 1).enumerate(3),
        "select": ds.select([1, 0]).sample([1, 2], 5, seed=1),
        "split": ds.split([0.5, 0.5])[1],
        "filters": ds.filter(bool).take_while(operator.truth).unique().ignore_errors(),
        "at_epoch": ds.shuffle(seed=1).at_epoch(2),
        "map": ds.map(abs, 2, output_signature=signature).random_map(collections.namedtuple, seed=1).prefetch(),
        "random_crop": floats.random_crop((2, 2), keys="x", scale=(0.5, 1), flip=True, seed=1),
        "scan": ds.scan(0, divmod),
        "batch": ds.batch(4, True).unbatch().batch(2).rebatch(3).rebatch([1, 2]),
        "padded_batch": ds.padded_batch(4, (), 1),
        "ragged_batch": ds.ragged_batch(4),
        "window": ds.window(2),
        "group_by_window": ds.group_by_window(abs, operator.add, 2),
        "bucket_by_sequence_length": ds.bucket_by_sequence_length(abs, [2], [1, 2]),
        "distribute": Dataset.zip(ds.batch(4), ds.padded_batch(4).repeat(2)).prefetch().distribute(2, 1),
        "one replica": ds.batch(4).distribute(1, 0),
        "caches": ds.cache().cache("inner"),
        **{
            f"{module.__name__}.{name}": ds.map(functools.partial(print, getattr(module, name)))
            for module in (plait, io, plait.image, plait.audio, plait.video)
            for name in module.__all__
        },
    }


def fingerprints():
    """Run in an empty folder, with paths left as they are written."""
    write_records(Path.cwd() / "records", [{"a": 1}])
    shutil.copytree(GOLDEN / "cache-v1", "saved")
    for path in (Path("records"), *Path("saved").iterdir()):
        os.utime(path, ns=(10**18, 10**18))
    return {name: fingerprint(ds._node) for name, ds in pipelines().items()}


def test_released_pipelines_keep_their_fingerprints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("abspath", "realpath"):
        monkeypatch.setattr(os.path, name, os.fspath)
    found, released = fingerprints(), json.loads((GOLDEN / "fingerprints-v1.json").read_text())
    assert [name for name in released if found[name] != released[name]] == []
    assert len(released) == 92
