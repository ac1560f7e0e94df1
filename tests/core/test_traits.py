"""Stages learn about each other from what each says of itself, and one that says nothing gets the safe treatment."""

import ast
import importlib
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support import values

import plait
from plait import Dataset, FixedLengthRecordDataset, TensorSpec
from plait._core.bases import Unary
from plait._core.chunk import Array
from plait._core.cursor import Through
from plait._core.node import Node

PACKAGE = Path(plait.__file__).parent
whole_batches = pytest.mark.filterwarnings("ignore:After .*every rank computes")


class SilentSource(Node):
    name = "silent"

    log: list

    def _length(self):
        self.log.append("length")
        return 64

    def _spec(self):
        self.log.append("spec")
        return TensorSpec((), np.int64)

    def gather(self, run, epochs, positions):
        self.log.append(threading.current_thread().name)
        return Array(positions.copy())


class SilentStream(Unary):
    name = "silent"

    def cursor(self, run, epoch, saved):
        cursor = Through(run.open(self.input, epoch))
        cursor._read = cursor.source.read
        return cursor


def test_a_source_that_says_nothing_is_taken_to_be_slow_python():
    log = []
    ds = Dataset(SilentSource(log)).shuffle().select([0, 1]).padded_batch(4).prefetch()
    assert log == []
    assert len(list(ds)) == 1 and "MainThread" not in log and "plait-prefetch" in log
    assert "Python" in ds.explain().splitlines()[5]


def test_a_stage_that_says_nothing_is_taken_to_replay_and_to_look_at_values():
    ds = Dataset(SilentStream(Dataset.range(9).random_map(lambda x, rng: x)._node))
    assert "Resumes by replay: silent" in ds.explain()
    with pytest.raises(ValueError, match="random_map before it has no explicit seed"):
        ds.shard(2, 0)


def test_no_file_knows_another_operator_by_its_name_or_class():
    trees = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
    for path in trees:
        if path.stem != "__main__":
            importlib.import_module(
                ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
            )
    homes, names, kinds = {}, set(vars(Dataset)), Node.__subclasses__()
    for kind in kinds:
        homes[kind.__name__] = Path(getattr(sys.modules.get(kind.__module__), "__file__", ""))
        kinds += kind.__subclasses__()
    assert len(homes) > 50
    checks = []
    for path, tree in trees.items():
        for found in ast.walk(tree):
            if isinstance(found, ast.Call) and ast.unparse(found.func) in ("isinstance", "issubclass"):
                kinds = {getattr(part, "id", None) or getattr(part, "attr", None) for part in ast.walk(found.args[1])}
                checks += [(path.name, kind) for kind in kinds if homes.get(kind, path) != path]
            elif isinstance(found, ast.Compare) and ast.unparse(found.left).endswith("name"):
                words = {part.value for part in ast.walk(found) if isinstance(part, ast.Constant)}
                checks += [(path.name, word) for word in words & names]
    assert checks == []


def test_only_a_reader_in_python_is_called_so(tmp_path):
    (tmp_path / "a").write_bytes(bytes(8))
    assert "Python" not in FixedLengthRecordDataset(tmp_path / "a", 4).explain()
    assert "Python" in Dataset.from_generator(lambda: [1]).explain()


@whole_batches
@pytest.mark.filterwarnings("ignore:The cache in")
@pytest.mark.parametrize("between", [lambda ds: ds, lambda ds: ds.map(np.negative), lambda ds: ds.ignore_errors()])
def test_a_file_cache_never_serves_another_ranks_data(tmp_path, between):
    whole = between(Dataset.range(8).batch(4))
    for ds in (whole.distribute(2, 0), whole.distribute(2, 1), whole.distribute(4, 0), whole):
        assert values(ds.cache(tmp_path)) == values(ds)


def test_a_ranks_padded_batches_keep_their_open_axis():
    ds = Dataset.from_sequence([np.ones(5, np.float32)] * 8 + [np.ones(9, np.float32)] * 8).padded_batch(4)
    assert ds.distribute(2, 0).element_spec == ds.element_spec == TensorSpec((None, None), np.float32)


@whole_batches
@pytest.mark.parametrize(
    "spread",
    [
        lambda ds: ds.unbatch().batch(4),
        lambda ds: ds.rebatch(4),
        lambda ds: ds.rebatch([2, 4]),
        lambda ds: ds.flat_map(Dataset.from_tensor_slices).batch(4),
    ],
)
def test_ranks_take_the_same_number_of_steps_or_are_refused(spread):
    def make(rank, seed):
        rows = Dataset.range(50).random_map(lambda x, rng: np.full(rng.integers(1, 9), x), seed=seed)
        return spread(rows).distribute(2, rank)

    with pytest.raises(ValueError, match="Pass seed= to random_map"):
        make(0, None)
    assert len(values(make(0, 1))) == len(values(make(1, 1))) > 50


def test_draws_that_cannot_change_the_number_of_rows_need_no_seed():
    rows = Dataset.range(8).random_map(lambda x, rng: rng.random(3), output_signature=TensorSpec((3,), np.float64))
    assert len(values(rows.unbatch().shard(2, 0))) == 12


def test_draws_that_may_decide_what_fails_get_a_warning():
    with pytest.warns(match="random_map has no explicit seed.*ignore_errors"):
        Dataset.range(8).random_map(lambda x, rng: x).ignore_errors().shard(2, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "choose",
    [
        lambda ds: ds.take(4),
        lambda ds: ds.skip(1).repeat(2),
        lambda ds: ds.shuffle(seed=0).at_epoch(0),
        lambda ds: ds.select([3, 1]),
    ],
)
def test_a_rank_computes_only_its_rows_of_batches_that_are_only_chosen_among(choose):
    calls = []
    ds = choose(Dataset.range(64).map(lambda x: calls.append(x) or x).batch(16))
    ours = values(ds.distribute(8, 3))
    assert len(calls) == 2 * len(ours)
    assert ours == [batch[6:8] for batch in values(ds)]


@pytest.mark.parametrize(
    ("far", "index"),
    [
        (lambda ds: ds.shard(4, 0), 2**62),
        (lambda ds: ds.batch(4), 2**62),
        (lambda ds: ds.batch(4).distribute(2, 1), 2**62),
        (lambda ds: ds.batch(4).rebatch([1, 7]), 2**62),
        (lambda ds: ds.window(4), 2**62),
        (lambda ds: ds.skip(5), 2**63 - 3),
    ],
)
@whole_batches
def test_a_position_past_the_limit_is_an_error_not_another_element(far, index):
    with pytest.raises(IndexError, match=r"past the limit of 2\*\*63 - 1"):
        far(Dataset.range(10).repeat())[index]


@pytest.mark.parametrize("marker", ["__init__.py", "no package marker"])
@pytest.mark.parametrize(
    "head",
    [
        "import project.augment\nf = lambda x: project.augment.scale(x)",
        "def f(x):\n    from project.augment import scale\n    return scale(x)",
        "def f(x):\n    import project.augment\n    return project.augment.scale(x)",
    ],
)
def test_an_edit_to_a_function_in_the_users_package_refills_a_cache(tmp_path, head, marker):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / marker).touch()
    program = f"from plait import Dataset\n{head}\nprint(Dataset.range(2).map(f).cache('cache')[1])"
    outputs = []
    for factor in (2, 2, 1000):
        (tmp_path / "project" / "augment.py").write_text(f"def scale(x): return x * {factor}")
        done = subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path, capture_output=True, text=True)
        outputs.append((done.stdout.strip(), "filled again" in done.stderr))
    assert outputs == [("2", False), ("2", False), ("1000", True)]
