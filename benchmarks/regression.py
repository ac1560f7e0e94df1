"""python benchmarks/regression.py REVISION [WORKLOAD...]: now and then, in alternating bursts."""

import argparse
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import workloads
from compare import CASES
from measure import Loader

ROOT = Path(__file__).parent.parent
LEAST = 0.95
# Bursts in each pair of processes. A process keeps its luck in memory layout, so several pairs are launched.
BURSTS = 4


def install(revision):
    """Builds the revision once, and returns the folder that holds its package."""
    commit = subprocess.check_output(["git", "rev-parse", revision], cwd=ROOT, text=True).strip()
    target = ROOT / "build" / "revisions" / commit
    if not target.exists():
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
            options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", target]
            environment = {**os.environ, "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
            subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True, env=environment)
    return target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(CASES))
    parser.add_argument("--launches", type=int, default=7)
    options = parser.parse_args()
    workloads.make()
    # -S leaves out the hook by which the editable install would take the earlier package's place.
    path = os.pathsep.join([str(install(options.revision)), sysconfig.get_path("purelib")])
    slower = False
    print(f"| workload | now | {options.revision} | ratio |\n|---|--:|--:|--:|")
    for workload in options.workloads or CASES:
        rounds = []
        for _ in range(options.launches):
            with Loader("plait") as now, Loader("plait", "-S", PYTHONPATH=path) as before:
                rounds += [[side.measure("burst", workload) for side in (now, before)] for _ in range(BURSTS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(a / b for a, b in rounds)
        slower |= ratio < LEAST
        print(f"| {workload} | {ours:,.0f} | {theirs:,.0f} | {ratio:.2f}× |", flush=True)
    return slower


if __name__ == "__main__":
    sys.exit(main())
