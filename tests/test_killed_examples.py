"""The examples that keep a checkpoint learn, and end with the same weights if they are killed on the way."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGKILL")

KILLED_AT_STEP_150 = """
import itertools, os, signal, sys
import episodes_policy as example

learn, steps = example.learn, itertools.count(1)
example.learn = lambda *given: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == 150 else learn(*given)
example.main(sys.argv[1], quick=True)
"""

KILLED_AT_STEP_80 = """
import itertools, os, signal, sys
import language_model as example

forward, steps = example.Model.forward, itertools.count(1)
kill = lambda: os.kill(os.getpid(), signal.SIGKILL)
example.Model.forward = lambda *given, **named: kill() if next(steps) == 80 else forward(*given, **named)
example.main(quick=True, folder=sys.argv[1])
"""


def run(*arguments):
    # On a busy machine, the threads of so small a product only wait for each other.
    settings = {"cwd": Path(__file__).parent.parent / "examples", "env": {**os.environ, "OMP_NUM_THREADS": "1"}}
    return subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, check=False, **settings)


def test_the_policy_learns_and_a_killed_run_ends_as_an_unbroken_one(tmp_path):
    unbroken, killed = tmp_path / "unbroken", tmp_path / "killed"
    printed = run("episodes_policy.py", unbroken, "--quick").stdout
    trained, untrained = map(float, re.search(r"([\d.]+) \(untrained: ([\d.]+)\)", printed).groups())
    assert trained < 0.3 * untrained

    assert run("-Bc", KILLED_AT_STEP_150, killed).returncode == -signal.SIGKILL
    assert "Resuming after step 100" in run("episodes_policy.py", killed, "--quick").stdout
    with np.load(killed / "checkpoint.npz") as found, np.load(unbroken / "checkpoint.npz") as wanted:
        assert all(np.array_equal(found[name], wanted[name]) for name in ("step", "first", "second"))


@pytest.mark.heavy
def test_the_language_model_learns_and_a_killed_run_ends_as_an_unbroken_one(tmp_path):
    torch = pytest.importorskip("torch")
    unbroken, killed = tmp_path / "unbroken", tmp_path / "killed"
    printed = run("language_model.py", "--quick", "--folder", unbroken).stdout
    loss, from_frequencies = map(float, re.search(r"([\d.]+) nats.*: ([\d.]+)\)", printed).groups())
    assert loss < from_frequencies - 0.4

    assert run("-Bc", KILLED_AT_STEP_80, killed).returncode == -signal.SIGKILL
    assert "Resuming after step 50" in run("language_model.py", "--quick", "--folder", killed).stdout
    found, wanted = (torch.load(folder / "checkpoint.pt", weights_only=True) for folder in (killed, unbroken))
    torch.testing.assert_close(found["model"], wanted["model"], rtol=0, atol=0)
