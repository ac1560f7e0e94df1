"""Tests that run inside each of two real processes. All of a file's share one launch, since imports are slow.

A file lists them in a `TwoRanks`, and calls its `main` when it is run. Each makes its assertions after its last
collective operation, so that a failure on one rank does not leave the other waiting.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
# Whatever would tell a rank of a cluster that these tests did not set up.
FOREIGN = re.compile(r"(SLURM|OMPI|PMI|LSB|KUBERNETES|TPU)_.*|.*(RANK|WORLD_SIZE|_PROXY|_proxy)|PLAIT_NUM_THREADS")


def recipe(heading, **names):
    """Runs the code under a heading of the manual's page on frameworks, and returns its variables."""
    path = TESTS.parent / "docs/guide/frameworks.md"
    text = path.read_text("utf-8")
    found = re.compile(r"^```py\n(.*?)^```", re.S | re.M).search(text, text.index(f"### {heading}\n"))
    exec("import numpy as np, plait", names)
    exec(compile("\n" * text.count("\n", 0, found.start(1)) + found[1], str(path), "exec"), names)
    return names


@contextlib.contextmanager
def no_warning(pattern):
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    assert [str(one.message) for one in caught if re.search(pattern, str(one.message))] == []


class TwoRanks:
    def __init__(self, script):
        self.script, self.checks = script, {}

    def __call__(self, check):
        """Adds a function of the rank, which runs in a folder that the ranks share."""
        self.checks[check.__name__] = check

    def launch(self, folder, environments):
        """Starts a process for each environment, and waits for them."""
        shared = {name: value for name, value in os.environ.items() if not FOREIGN.fullmatch(name)}
        shared["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS), shared.get("PYTHONPATH")]))
        shared["PLAIT_CACHE_DIR"] = str(folder / "cache")
        with open(folder / "log", "w") as log:
            options = {"cwd": folder, "stdout": log, "stderr": log, "start_new_session": True}
            ranks = [
                subprocess.Popen([sys.executable, self.script], env=shared | own, **options) for own in environments
            ]
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                for rank in ranks:
                    rank.wait(600)
        finally:
            for rank in ranks:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(rank.pid, signal.SIGKILL)
                rank.wait()
        return folder

    def main(self, rank):
        for name, check in self.checks.items():
            try:
                check(rank)
                outcome = "passed"
            except (Exception, pytest.fail.Exception):
                outcome = traceback.format_exc()
            Path(f"{name}.{rank}").write_text(outcome)

    def verify(self, folder, name):
        for path in (folder / f"{name}.{rank}" for rank in range(2)):
            outcome = path.read_text() if path.exists() else f"It did not end.\n{(folder / 'log').read_text()}"
            if outcome != "passed":
                pytest.fail(f"{path.name}: {outcome}", pytrace=False)
