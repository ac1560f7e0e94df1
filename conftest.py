"""What the tests and the doctests share."""

import os
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if isinstance(item, pytest.DoctestItem) and "_adapters" in item.path.parts:
            item.add_marker(pytest.mark.heavy)


def pytest_make_parametrize_id(val, argname):
    # Bytes make unreadable names, and gzip's hold the time, so that parallel workers would collect different tests.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """Each test has a cache folder of its own, apart from its data."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def _doctest_names(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        import plait

        doctest_namespace.update(np=np, plait=plait, Dataset=plait.Dataset, folder=request.getfixturevalue("tmp_path"))


@pytest.fixture(scope="session")
def real():
    """The folder of record files that other projects' tools wrote."""
    folder = Path(os.environ.get("PLAIT_REAL_FILES") or Path(__file__).parent.parent / "shared" / "real")
    if not (folder / "manifest.json").exists():
        reason = f"the real record files are not in {folder}; PLAIT_REAL_FILES can name their folder"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    return folder


class JobSeen(list):
    """The name and number of rows of each kernel of one native job."""

    @property
    def kernels(self):
        return [name for name, _ in self]

    def rows(self, kernel):
        return sum(count for name, count in self if name == kernel)


@pytest.fixture
def jobs(monkeypatch):
    """The row programs that are run during the test."""
    from plait import _native
    from plait._core.fused.program import Program

    names, found, seen, add = {}, [], {}, Program.add

    def naming(name, make):
        return lambda *arguments: names.setdefault(id(kernel := make(*arguments)), (kernel, name))[0]

    def noting(program, step, inputs):
        if program.job not in seen:
            found.append(seen.setdefault(program.job, JobSeen()))
        seen[program.job].append((names.get(id(step.kernel), (None, "other"))[1], program.count))
        return add(program, step, inputs)

    for name in ("read", "decode_jpeg", "cut", "augment_picture", "blend"):
        monkeypatch.setattr(_native, name, naming(name, getattr(_native, name)))
    monkeypatch.setattr(Program, "add", noting)
    return found
