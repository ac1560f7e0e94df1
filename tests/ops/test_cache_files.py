"""A cache in files is served to the pipeline that filled it, and to no other."""

import contextvars
import enum
import functools
import io
import operator
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest
from support import values, write_records

from plait import Dataset, TextLineDataset, TFRecordDataset
from plait._ops.cache.fingerprint import fingerprint
from plait.io import FixedLenFeature

pytestmark = pytest.mark.filterwarnings("error", "ignore:cache keeps epoch 0")


def shards(folder):
    return sorted(path.name for path in folder.glob("*.tfrecord"))


def test_a_rebuilt_pipeline_runs_nothing(tmp_path):
    calls = []

    def make(workers):
        return Dataset.range(5).map(lambda x: calls.append(x) or x * 2, workers).cache(tmp_path / "c")

    assert values(make(None)) == values(make(None)) == values(make(2)) == [0, 2, 4, 6, 8]
    assert len(calls) == 5


def times(factor):
    return lambda x: x * factor


def defined(source):
    """The function `f` of a script."""
    names = {"__name__": "__main__", "np": np}
    exec(source, names)
    return names["f"]


class Scale:
    def __init__(self, factor):
        self.factor, self.lock = factor, threading.Lock()

    def __call__(self, x):
        return x * self.factor


def mapped(function):
    return Dataset.range(1, 6).map(function)


CHANGES = {
    "length": lambda n: Dataset.range(n),
    "operator": lambda n: Dataset.range(9).take(4) if n == 2 else Dataset.range(9).skip(4),
    "seed": lambda n: Dataset.range(9).shuffle(seed=n),
    "epoch": lambda n: Dataset.range(9).shuffle(seed=0).at_epoch(n),
    "batch": lambda n: Dataset.range(9).batch(n),
    "array": lambda n: Dataset.from_tensor_slices({"x": np.where(np.arange(999) == 500, n, 0)}),
    "text": lambda n: Dataset.from_tensor_slices(["a"] * 99 + ["b" * n]),
    "sequence": lambda n: Dataset.from_sequence([{"x": 1}, {"x": n}]),
    "arguments": lambda n: Dataset.from_generator(range, args=(n,)),
    "spec": lambda n: Dataset.from_tensor_slices([b""]).parse({"x": FixedLenFeature((), np.int64, n)}),
    "weights": lambda n: Dataset.mix([Dataset.range(2), Dataset.range(5, 7)], [1, n]).take(12),
    "padding": lambda n: Dataset.from_sequence([[1], [1, 1]]).padded_batch(2, padding_values=n),
    "indices": lambda n: Dataset.range(9).select([0, n]),
    "closure": lambda n: mapped(times(n)),
    "captured array": lambda n: mapped(times(np.full(2, n))),
    "partial": lambda n: mapped(functools.partial(np.multiply, n)),
    "library function": lambda n: mapped(np.square if n == 2 else np.negative),
    "object": lambda n: mapped(Scale(n)),
    "method": lambda n: mapped(Scale(n).__call__),
    "constant": lambda n: mapped(defined(f"def f(x): return x * {n}")),
    "code": lambda n: mapped(defined(f"def f(x): return x {'+-'[n % 2]} x")),
    "default": lambda n: mapped(defined(f"def f(x, k={n}): return x * k")),
    "global": lambda n: mapped(defined(f"K = dict(k={n})\ndef f(x): return [x * K['k'] for _ in 'a'][0]")),
    "callee": lambda n: mapped(defined(f"def g(x): return x * {n}\ndef f(x): return g(x)")),
    "class": lambda n: mapped(defined(f"class C:\n  def __call__(self, x): return x * {n}\nf = C()")),
    "inner dataset": lambda n: Dataset.range(2).flat_map(functools.partial(lambda ds, _: ds, Dataset.range(n))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_another_pipeline_fills_it_again(tmp_path, change):
    make, folder = CHANGES[change], tmp_path / "c"
    expected = values(make(2).cache(folder))
    first = shards(folder)
    assert values(make(2).cache(folder)) == expected and shards(folder) == first
    with pytest.warns(match="another pipeline"):
        assert values(make(3).cache(folder)) == values(make(3)) != expected
    assert len(shards(folder)) == 1


@pytest.mark.parametrize(
    "read",
    [
        TFRecordDataset,
        lambda path: Dataset.list_files(path).interleave(TFRecordDataset),
        lambda path: Dataset.from_generator(lambda: iter(TFRecordDataset(path))),
    ],
)
def test_a_changed_source_file_is_noticed(tmp_path, read):
    def cached():
        return values(read(tmp_path / "a").parse({"x": FixedLenFeature((), np.int64)}).cache(tmp_path / "c"))

    write_records(tmp_path / "a", [{"x": 1}])
    assert cached() == cached() == [{"x": 1}]
    os.utime(write_records(tmp_path / "a", [{"x": 2}]), (1, 1))
    with pytest.warns(match="changed"):
        assert cached() == [{"x": 2}]


def test_a_changed_text_file_is_noticed(tmp_path):
    (tmp_path / "a").write_text("x")
    assert values(TextLineDataset(tmp_path / "a").cache(tmp_path / "c")) == [b"x"]
    (tmp_path / "a").write_text("yy")
    with pytest.warns(match="changed"):
        assert values(TextLineDataset(tmp_path / "a").cache(tmp_path / "c")) == [b"yy"]


def test_a_memory_map_counts_by_its_file_and_place(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(8))
    prints = [fingerprint(np.load(tmp_path / "a.npy", "r")[start : start + 4]) for start in (0, 0, 4)]
    os.utime(tmp_path / "a.npy", (1, 1))
    assert prints[0] == prints[1] != prints[2] != fingerprint(np.load(tmp_path / "a.npy", "r")[4:])


def test_an_omitted_seed_is_taken_from_the_cache(tmp_path):
    first, second = (values(Dataset.range(99).shuffle().cache(tmp_path / "c")) for _ in range(2))
    assert first == second


def test_it_is_served_to_another_process(tmp_path):
    script = (
        "import sys, plait\n"
        "KEEP = {'a', 'b', 'c', 'd'}\n"
        "def f(x): print('ran'); return x in KEEP or x in {'e', 'f', 'g'}\n"
        "print(len(plait.Dataset.from_tensor_slices(['a', 'z']).shuffle().filter(f).cache(sys.argv[1])))"
    )
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", script, tmp_path / "c"], env={**os.environ, "PYTHONHASHSEED": seed}, timeout=120
        ).split()
        for seed in "12"
    ]
    assert outputs == [[b"ran", b"ran", b"1"], [b"1"]]


@pytest.mark.parametrize("damage", ["*.tfrecord", "*.json"])
def test_a_damaged_cache_is_filled_again(tmp_path, damage):
    values(Dataset.range(9).cache(tmp_path))
    (file,) = tmp_path.glob(damage)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.warns(match="damaged"):
        assert values(Dataset.range(9).cache(tmp_path)) == list(range(9))


def test_it_never_overwrites_a_save(tmp_path):
    Dataset.range(3).save(tmp_path)
    with pytest.raises(FileExistsError, match=r"Dataset\.load"):
        values(Dataset.range(3).cache(tmp_path))
    assert values(Dataset.load(tmp_path)) == [0, 1, 2]


def test_one_folder_cannot_serve_twice_in_a_pipeline(tmp_path):
    ds = Dataset.range(3).cache(tmp_path)
    for misuse in (ds.cache, ds.save):
        with pytest.raises(ValueError, match="already the folder of a cache"):
            misuse(tmp_path)


def test_the_golden_cache_is_read_and_not_served_to_another_pipeline(tmp_path):
    folder = shutil.copytree(Path(__file__).parent.parent / "golden" / "cache-v1", tmp_path / "c")
    assert values(Dataset.load(folder)) == [0, 1, 4, 9]
    with pytest.warns(match="another pipeline"):
        assert values(Dataset.range(4).cache(folder)) == [0, 1, 2, 3]


def test_a_set_whose_members_refer_back_to_it_has_a_fingerprint():
    class Member:
        def __init__(self, group, number):
            self.group, self.number = group, number

    def group_of(numbers):
        group = set()
        group.update(Member(group, number) for number in numbers)
        return group

    assert fingerprint(group_of([1, 2, 3])) == fingerprint(group_of([3, 2, 1])) != fingerprint(group_of([1, 2, 4]))


def users_module(factor):
    module = types.ModuleType("settings_of_my_own")
    module.FACTOR = factor
    return module


def with_attribute(factor):
    function = defined("def f(x): return x * f.factor")
    function.factor = factor
    return function


class Text(str):
    pass


def labelled_text(factor):
    text = Text("same")
    text.factor = factor
    return text


def by_name(module):
    return lambda x, name="FACTOR": x * getattr(module, name)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: re.compile("a" * 300 + str(n)),
        lambda n: memoryview(bytes([n])),
        lambda n: enum.Enum("Table", {"only": np.arange(5000) * (np.arange(5000) != 2000 + n)}).only,
        lambda n: np.ma.array([5, 5], mask=[n == 1, n == 2], fill_value=5),
        lambda n: functools.update_wrapper(functools.partial(times, n), times),
        lambda n: Scale(users_module(n)),
        lambda n: by_name(users_module(n)),
        with_attribute,
        lambda n: io.BytesIO(bytes([n])),
        lambda n: {n: 0}.keys(),
        labelled_text,
        lambda n: contextvars.ContextVar("scale", default=n),
    ],
)
def test_the_fingerprint_sees_all_of_a_value(make):
    assert fingerprint(make(1), unseen := []) == fingerprint(make(1)) != fingerprint(make(2)) and not unseen


@pytest.mark.heavy
def test_it_sees_into_tensors_that_numpy_cannot_hold():
    torch = pytest.importorskip("torch")
    for form in (
        torch.Tensor.bfloat16,
        torch.Tensor.to_sparse,
        lambda x: x.to(torch.float8_e4m3fn),
        lambda x: (x * 1j).conj(),
    ):
        one, same, two = (fingerprint(form(torch.full((2,), value))) for value in (1.0, 1.0, 2.0))
        assert one == same != two


@pytest.mark.parametrize("make", [lambda: sqlite3.connect(":memory:"), lambda: (n for n in "ab"), io.StringIO])
def test_a_value_that_it_cannot_see_into_is_named(tmp_path, make):
    handle = make()

    def look_up(x):
        return x + (handle is None)

    with pytest.warns(
        UserWarning, match=f"cannot see into a .*{type(handle).__name__} in 'handle', which look_up uses"
    ):
        Dataset.range(2).map(look_up).cache(tmp_path / "c")[0]
    handle.close()


def test_it_sees_the_environment_variables_that_a_function_names(monkeypatch):
    found = set()
    for name, value in (("SCALE", "1"), ("OTHER", "1"), ("SCALE", "2")):
        monkeypatch.setenv(name, value)
        found.add(fingerprint(defined("def f(x): import os; return x * int(os.getenv('SCALE'))")))
    assert len(found) == 2


def test_arguments_that_a_fingerprint_leaves_out_are_reported():
    fingerprint(operator.methodcaller("sum", axis=0), unseen := [])
    assert unseen
