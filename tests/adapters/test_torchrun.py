import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed.py"

# Runs the example, noting what each rank is given. Rank 0 is killed when it reaches FATAL_STEP.
WATCHER = """
import json, os, runpy, signal, sys

rank = os.environ["RANK"]

def note(step, batch):
    if rank == "0" and str(step) == os.environ["FATAL_STEP"]:
        os.kill(os.getpid(), signal.SIGKILL)
    with open(f"{sys.argv[1]}/seen-{os.environ['WORLD_SIZE']}-{rank}", "a") as file:
        print(json.dumps([step, list(zip(batch["id"].tolist(), batch["x"].tolist()))]), file=file)

runpy.run_path(os.environ["EXAMPLE"])["main"](note)
"""


def torchrun(folder, world, fatal_step=None):
    """The exit code, and for each step that every rank saw, their slices."""
    (folder / "watcher.py").write_text(WATCHER)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    loopback = "lo" if sys.platform == "linux" else "lo0"
    environment = {**os.environ, "EXAMPLE": str(EXAMPLE), "FATAL_STEP": str(fatal_step), "GLOO_SOCKET_IFNAME": loopback}
    options = [
        f"--nproc-per-node={world}",
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [sys.executable, "-m", "torch.distributed.run", *options, folder / "watcher.py", folder]
    with subprocess.Popen(command, env=environment) as launcher:
        try:
            code = launcher.wait(300)
        finally:
            launcher.terminate()
    ranks = [dict(map(json.loads, (folder / f"seen-{world}-{r}").read_text().splitlines())) for r in range(world)]
    return code, {step: [seen[step] for seen in ranks] for step in ranks[0]}


def test_a_killed_run_restarts_on_more_ranks_with_the_same_global_batches(tmp_path):
    pytest.importorskip("torch")
    unbroken = []

    def note(step, batch):
        unbroken.append([list(row) for row in zip(batch["id"].tolist(), batch["x"].tolist(), strict=True)])

    (tmp_path / "alone").mkdir()
    runpy.run_path(str(EXAMPLE))["train"](tmp_path / "alone", 3, 1, 0, note)
    assert [len(batch) for batch in unbroken] == ([32] * 12 + [1]) * 3

    code, before = torchrun(tmp_path, 2, fatal_step=22)
    assert code != 0 and list(before) == list(range(22))
    code, after = torchrun(tmp_path, 3)
    assert code == 0 and list(after) == list(range(20, 39))

    for step, slices in [*before.items(), *after.items()]:
        # The one row of an epoch's last batch goes to every rank.
        repeats = len(slices) if len(unbroken[step]) == 1 else 1
        assert [row for rows in slices for row in rows] == unbroken[step] * repeats
