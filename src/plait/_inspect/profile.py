"""`profile`: where a pipeline's time goes."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from plait._core.arguments import integer
from plait._core.chunk import Failure, pieces
from plait._core.node import Node, head
from plait._core.system.progress import progress
from plait._core.traits import Work
from plait._dataset import Dataset, node_of
from plait._inspect.stages import label, rows, table
from plait._inspect.timing import Account, TimedRun
from plait._runtime.pace import Pace


class StageTime(NamedTuple):
    """One stage's own time, without that of its inputs."""

    name: str
    seconds: float
    share: float


@dataclass(frozen=True, repr=False)
class Profile:
    """What `profile` found. Its repr is the report."""

    steps: int
    seconds: float
    startup_seconds: float
    stages: tuple[StageTime, ...]
    bottleneck: StageTime
    advice: str
    _table: str

    def __repr__(self) -> str:
        rate = self.steps / max(self.seconds, 1e-9)
        return (
            f"{self.steps:,} step{'s' * (self.steps != 1)} in {_duration(self.seconds)}: "
            f"{rate:,.{1 if rate < 100 else 0}f} a second, "
            f"after {_duration(self.startup_seconds)} to start.\n\n{self._table}\n\n"
            f"Bottleneck: {self.bottleneck.name}, with {self.bottleneck.share:.0%} of the time.\n"
            + textwrap.fill(self.advice, 100)
        )


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def profile(ds: Dataset[Any], steps: int = 100) -> Profile:
    """Runs the first `steps` elements of epoch 0, and reports each stage's share of the time. No epoch count moves.

    One element is made beforehand, so that indexing files and starting workers are not counted. `prefetch` is left
    out, so that the shares add up.

    Returns:
        A report to print. It has `steps`, `seconds`, `startup_seconds`, `stages` (each with a `name`, `seconds` and
        a `share`, in the order of `explain`), the `bottleneck` among them, and `advice`.

    >>> import time
    >>> def load(n):
    ...     time.sleep(0.02)
    ...     return n
    >>> plait.profile(Dataset.range(100).map(load).batch(2), steps=5).bottleneck.name
    'map(load)'
    """
    node, steps = node_of(ds, "The first argument of profile"), integer("steps", steps, 1)
    began = perf_counter()
    head(node, 1)
    startup = perf_counter() - began
    run = TimedRun(node)
    done = _consume(run, node, steps)
    if not done:
        raise ValueError("The dataset has no elements, so there is nothing to profile.")

    accounts = run.ledger.accounts
    total = sum(account.seconds for account in accounts.values())
    times = {
        part: StageTime(label(part), account.seconds, account.seconds / (total or 1))
        for part, account in accounts.items()
    }
    slowest = max(times, key=lambda part: times[part].seconds)
    advice = _advise(node, slowest, accounts[slowest])
    if not any(part.work is Work.AHEAD for part in accounts):
        advice += " Ending the pipeline with prefetch() lets it work while the training step runs."
    lines = [("stage", "per step", "share", "")]
    for row in rows(node):
        _, seconds, share = times[row.node]
        figures = _duration(seconds / done), f"{share:.0%}", "█" * round(30 * share)
        lines.append((row.title, "", "", "") if row.repeated else (row.title, *figures))
    return Profile(done, total, startup, tuple(times.values()), times[slowest], advice, table(lines, right=[1, 2]))


def _advise(root: Node, node: Node, account: Account) -> str:
    """What to try first, given the stage that took longest."""
    if advice := node.advice(root, account):
        return advice
    if node.work is Work.PYTHON:
        return f"{node.name} runs Python on one thread. Move what work you can into a map with num_parallel_calls."
    if not root.batched:
        return "Elements are handed over one at a time. Add batch(), so that Python runs once for many of them."
    return "It is native already. Larger batches, smaller dtypes or more cores (PLAIT_NUM_THREADS) are what is left."


def _consume(run: TimedRun, node: Node, steps: int) -> int:
    """Reads as an iterator does, and returns how many elements there were."""
    done, pace = 0, Pace(node.pacing)
    with progress("Profiling", steps, "steps") as advance:
        cursor = run.open(node, 0)
        try:
            while done < steps:
                began = perf_counter()
                chunk = cursor.read(min(pace.rows, steps - done))
                if chunk is None:
                    break
                for piece in pieces(chunk):
                    if isinstance(piece, Failure):
                        raise piece.error
                    pace.update(len(piece), piece.nbytes, perf_counter() - began)
                    with run.ledger.charging(run.ledger.last):
                        piece.rows()
                done += len(chunk)
                advance(len(chunk))
        finally:
            run.stop()
            cursor.close()
    return done
