"""Saves that are cut off, and folders that are damaged or hostile."""

import collections
import copy
import errno
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support import values, write_records

from plait import DataLossError, Dataset, ParseError
from plait._formats.saved.description import NAME, sealed

GOLDEN = Path(__file__).parent.parent / "golden" / "saved-v1"


def body_of(folder):
    body = json.loads((folder / NAME).read_text())
    del body["checksum"]
    return body


def rewrite(folder, change):
    body = body_of(folder)
    change(body)
    (folder / NAME).write_bytes(sealed(body))


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("after", [False, True])
def test_a_failure_at_any_step_leaves_one_whole_dataset(tmp_path, monkeypatch, step, after):
    real, outcomes = getattr(os, step), []
    for failing in itertools.count():
        Dataset.range(3).save(tmp_path)
        calls = itertools.count()

        def flaky(*arguments, calls=calls, failing=failing):
            fails = next(calls) == failing
            if after or not fails:
                real(*arguments)
            if fails:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(os, step, flaky)
            try:
                Dataset.range(5).save(tmp_path, shard_func=lambda x: x % 2)
                break
            except KeyboardInterrupt:
                pass
        outcomes.append(values(Dataset.load(tmp_path)))
        assert len(os.listdir(tmp_path)) == {3: 3, 5: 5}[len(outcomes[-1])]
    assert len(outcomes) >= 4 and outcomes[:3] == [[0, 1, 2]] * 3


def test_a_full_disk_leaves_the_earlier_save(tmp_path):
    resource = pytest.importorskip("resource")
    Dataset.range(3).save(tmp_path)
    before, limits = sorted(os.listdir(tmp_path)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            Dataset.from_tensor_slices(np.zeros((32, 1 << 16), np.uint8)).save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert sorted(os.listdir(tmp_path)) == before and values(Dataset.load(tmp_path)) == [0, 1, 2]


KILLED = """
import os, signal, sys, plait, plait._ops.cache.save
plait._ops.cache.save.SHARD_BYTES = 1000
def rows():
    yield from range(20000)
    os.kill(os.getpid(), signal.SIGKILL)
ds = plait.Dataset.from_generator(rows)
ds.save(sys.argv[1]) if sys.argv[2] == "save" else len(ds.cache(sys.argv[1]))
"""


@pytest.mark.parametrize("how", ["save", "cache"])
def test_sigkill_leaves_the_earlier_dataset_and_the_next_save_clears_up(tmp_path, how):
    Dataset.range(3).save(tmp_path) if how == "save" else values(Dataset.range(3).cache(tmp_path))
    result = subprocess.run([sys.executable, "-c", KILLED, tmp_path, how], capture_output=True, timeout=120)
    assert result.returncode == -signal.SIGKILL and len(os.listdir(tmp_path)) > 4
    assert values(Dataset.load(tmp_path)) == [0, 1, 2]
    Dataset.range(2).save(tmp_path)
    assert len(os.listdir(tmp_path)) == 3


def test_saves_to_one_folder_take_turns(tmp_path):
    threads = [threading.Thread(target=Dataset.range(n * 500).save, args=(tmp_path,)) for n in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert values(Dataset.load(tmp_path)) in [list(range(n * 500)) for n in (1, 2, 3)]
    assert len(os.listdir(tmp_path)) == 3


def test_a_shard_cut_or_flipped_at_any_byte(tmp_path):
    Dataset.range(2).save(tmp_path)
    (shard,) = tmp_path.glob("*.tfrecord")
    whole = shard.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            shard.write_bytes(damaged)
            with pytest.raises(DataLossError):
                values(iter(Dataset.load(tmp_path)))
    shard.unlink()
    with pytest.raises(DataLossError, match="missing"):
        Dataset.load(tmp_path)


def test_a_description_cut_or_flipped_at_any_byte(tmp_path):
    Dataset.range(2).save(tmp_path)
    whole = (tmp_path / NAME).read_bytes().rstrip()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            (tmp_path / NAME).write_bytes(damaged)
            with pytest.raises((DataLossError, ValueError), match=NAME):
                Dataset.load(tmp_path)


def test_a_newer_format_is_neither_read_nor_overwritten(tmp_path):
    Dataset.range(2).save(tmp_path)
    rewrite(tmp_path, lambda body: body.update(version=2))
    for use in (Dataset.load, Dataset.range(2).save, lambda path: values(Dataset.range(2).cache(path))):
        with pytest.raises(ValueError, match=r"newer format.*Upgrade"):
            use(tmp_path)


@pytest.mark.parametrize("prefix", ["../", "{parent}/", "memory://", "*"])
def test_a_shard_outside_the_folder_is_refused(tmp_path, prefix):
    Dataset.range(2).save(folder := tmp_path / "saved")
    (shard,) = folder.glob("*.tfrecord")
    outside = Path(shutil.copy(shard, tmp_path))
    rewrite(folder, lambda body: body["shards"][0].update(name=prefix.format(parent=tmp_path) + shard.name))
    with pytest.raises(DataLossError, match="its own folder"):
        Dataset.load(folder)
    Dataset.range(2).save(folder)
    assert outside.exists()


@pytest.mark.parametrize("records", [2, 4])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_false_count(tmp_path, records, shuffled):
    Dataset.range(3).save(tmp_path)
    rewrite(tmp_path, lambda body: body["shards"][0].update(records=records))
    ds = Dataset.load(tmp_path)
    with pytest.raises(DataLossError, match=f"{records} elements were saved, but the shards hold 3"):
        values(ds.shuffle() if shuffled else ds)


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [2**27]},
        {"shape": [2**31, 2**31]},
        {"dtype": "|V999999999"},
        {"dtype": "|O"},
        {"dtype": [["a", "|O8"]]},
    ],
    ids=str,
)
def test_a_false_leaf_allocates_nothing(tmp_path, change):
    Dataset.range(500).save(tmp_path)
    rewrite(tmp_path, lambda body: body["element"].update(change))
    with pytest.raises(DataLossError, match="description"):
        values(Dataset.load(tmp_path).batch(500))


@pytest.mark.parametrize("shape", [[3, 2], [-2, -1], [2], [2**62, 4], [1, 1, 2]])
def test_a_record_with_a_false_shape(tmp_path, shape):
    Dataset.from_sequence([np.ones((1, 2), int), np.ones((2, 1), int)]).save(tmp_path)
    (shard,) = tmp_path.glob("*.tfrecord")
    write_records(shard, [{"value": [1, 1], "value:shape": axes} for axes in ([1, 2], shape)])
    rewrite(tmp_path, lambda body: body["shards"][0].update(size=shard.stat().st_size))
    with pytest.raises(ParseError, match=r"tfrecord, record 1: 'value' does not fit"):
        values(Dataset.load(tmp_path))


def test_a_class_with_code_of_its_own_is_never_built(tmp_path):
    class Loud(collections.namedtuple("Loud", "x")):
        def __new__(cls, x):
            raise AssertionError

    Dataset.from_tensors((1,)).save(tmp_path)
    rewrite(tmp_path, lambda body: body["element"].update(name="Loud", module="builtins", fields=["x"]))
    Loud.__module__ = "builtins"
    assert Dataset.load(tmp_path)[0].x == 1


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def test_mutated_descriptions_load_or_raise_a_clear_error(tmp_path):
    folder, rng, outcomes = shutil.copytree(GOLDEN, tmp_path / "saved"), random.Random(0), collections.Counter()
    original = body_of(folder)
    junk = [
        None,
        True,
        -1,
        0,
        1,
        2,
        2**31,
        10**30,
        1.5,
        "",
        "str",
        "bytes",
        "<f8",
        "|b1",
        "|V3",
        "a b",
        [],
        [None],
        [0],
        {},
    ]
    for _ in range(300):
        body = copy.deepcopy(original)
        parent, key = rng.choice(list(places(body)))
        if isinstance(parent, dict) and "feature" in parent and rng.random() < 0.2:
            key = rng.choice(["ragged", "variable", "python"])
        parent[key] = rng.choice(junk)
        (folder / NAME).write_bytes(sealed(body))
        try:
            ds = Dataset.load(folder)
            outcomes[len(values(ds)), bool(ds.element_spec)] += 1
        except (DataLossError, ParseError):
            outcomes["refused"] += 1
        except ValueError as error:
            assert NAME in str(error)
    assert outcomes["refused"] > 100 and outcomes[4, True] > 10
