"""Where a stage's function runs: on the caller's thread, on threads, or in processes."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from plait._core import arguments
from plait._core.chunk import Chunk, Failure, Items, Positions, concat
from plait._core.errors import WorkerError
from plait._core.faults import by_user, suppress
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.postponed import Awaited
from plait._core.system.locks import new_lock
from plait._core.system.threads import thread_count
from plait._core.traits import Pacing
from plait._ops.transform.calls import call_each
from plait._runtime.threads import ThreadPool

if TYPE_CHECKING:
    from plait._runtime.processes import ProcessPool

# Below this for each call, Python's own overhead is most of a function's time, and workers would add to it.
_TINY_CALL_SECONDS = 20e-6
# So many calls are made between two looks at the size of their results.
_LOT = 256


class Workers(NamedTuple):
    """What `num_parallel_calls` and `processes` ask for."""

    number: int = 1
    processes: bool = False

    @property
    def parallel(self) -> bool:
        return self.processes or self.number > 1

    @property
    def label(self) -> str:
        return f"{'processes' if self.processes else 'threads'}={self.number}" * self.parallel

    def width(self, on_demand: bool = False) -> int:
        """Enough elements to a read that little of it is spent waiting for the last one.

        Args:
            on_demand: Reads will never grow beyond this.
        """
        if not self.parallel:
            return 1
        return self.number * (4 if not self.processes else 32 if on_demand else 8)


SERIAL: Workers = Workers()


def as_workers(num_parallel_calls: Any, processes: Any) -> Workers:
    if not isinstance(processes, bool):
        raise TypeError(f"processes must be True or False, not {processes!r}. num_parallel_calls says how many.")
    if processes and os.name != "posix":
        raise ValueError("processes=True needs Linux or macOS. Use threads.")
    if num_parallel_calls is None and not processes:
        return SERIAL
    return Workers(arguments.tunable("num_parallel_calls", num_parallel_calls) or thread_count(), processes)


def _in_worker() -> bool:
    return getattr(sys.modules.get("plait._runtime.remote"), "in_worker", False)


class Calling(Node):
    """A stage that calls the user's code for each element."""

    workers: Workers = dataclasses.field(compare=False)

    @lazy
    def call(self) -> Any:
        """The function that does the work for one element."""
        raise NotImplementedError

    @property
    def label(self) -> str:
        """What errors call it."""
        return self.name

    @property
    def travels_whole(self) -> bool:
        """Whether worker processes should have its inputs too, and be sent only positions."""
        return False

    def alone(self) -> Node:
        """A copy that has only what `call` needs."""
        return self

    @lazy
    def caller(self) -> Caller:
        return Caller(self.workers, self.label)

    def call_until(self, run: Run, arguments: Sequence[Any], most_bytes: float) -> tuple[list[Any], bool]:
        """As `Caller.call_each`, but it stops early once the results take about so much memory."""
        lot = max(_LOT, 16 * self.workers.width()) if most_bytes < math.inf else len(arguments)
        values, failed = self.caller.call_each(self, run, arguments[:lot])
        while len(values) < len(arguments) and (most_bytes := most_bytes - lot * Items(values[-1:]).nbytes) > 0:
            more, more_failed = self.caller.call_each(self, run, arguments[len(values) : len(values) + lot])
            values += more
            failed |= more_failed
        return values, failed

    @lazy
    def pacing(self) -> Pacing:
        workers, before = self.workers, self.inputs[0].pacing if self.inputs else Pacing()
        own = Pacing(workers.width(before.on_demand), False, workers.parallel, workers.number * workers.processes)
        return Pacing._make(map(max, own, before))

    def advice(self, root: Node, account: Any) -> str:
        keep = " Its results can also be kept with cache()." * (self.own_cell is None)
        if self.workers.processes:
            return "It runs in worker processes already. Give it more of them, or make each call cheaper." + keep
        if self.workers.parallel:
            return (
                "It runs on threads already. Raise num_parallel_calls if it waits for a disk or a network; pass "
                "processes=True if it computes in Python, which holds the GIL." + keep
            )
        seconds = account.seconds - account.queued
        if seconds < _TINY_CALL_SECONDS * account.elements:
            if not self.inputs:
                return "Each row is cheap, but is a call of its own. If the rows are arrays, use from_tensor_slices."
            if not self.batched:
                return f"Each call is tiny. Move {self.name} after batch and work on whole arrays."
        if account.busy < seconds / 2:
            return f"It mostly waits, so threads should help: pass num_parallel_calls=8 to {self.name}." + keep
        return (
            f"Pass num_parallel_calls=plait.AUTOTUNE to {self.name}, and processes=True unless it spends its time in "
            "code that releases the GIL." + keep
        )


class Caller:
    """Runs one stage's function, and holds its threads or processes.

    The stage is an argument of each method, since a reference to it from here would make a cycle, and leave the
    workers running until the garbage collector came by.
    """

    def __init__(self, workers: Workers, stage: str) -> None:
        self._workers = SERIAL if workers.processes and _in_worker() else workers
        self._stage = stage
        self._lock = new_lock()
        self._threads = ThreadPool("plait-call", workers.number, True) if self._workers.number > 1 else None
        self._processes: ProcessPool | None = None
        self._whole, self._row_bytes = False, 0

    def call_each(self, node: Calling, run: Run, arguments: Sequence[Any]) -> tuple[list[Any], bool]:
        """The results, with a `Failure` for each call that raised, and whether any did."""
        if self._workers.processes:
            return self._call_in_processes(node, run, arguments)
        if self._threads is None:
            with self._lock:
                return call_each(run, node.call, arguments)
        results = self._threads.map(node.call, arguments, run.check)
        if failed := Failure in map(type, results):
            results = [Failure(by_user(each.error)) if isinstance(each, Failure) else each for each in results]
        return results, failed

    def gather(self, node: Calling, run: Run, epochs: Epochs, positions: Positions) -> Chunk | None:
        """The stage's elements from processes that read its input themselves, or None if there are none."""
        if not self._workers.processes:
            return None
        from plait._runtime import remote

        try:
            pool = self._pool(node)
        except WorkerError as error:
            return Failure(error, len(positions))
        if not self._whole:
            return None
        settings = remote.Settings.of(node, run)
        request = pool.request(
            run, len(positions), lambda rows: (remote.gather_ready, settings, (epochs[rows], positions[rows]))
        )

        def collect() -> Chunk:
            whole = concat(
                [
                    Failure(result, rows.stop - rows.start)
                    if isinstance(result, WorkerError)
                    else remote.received(result, node, settings, epochs[rows], positions[rows])
                    for rows, result in pool.collect(request)
                ]
            )
            self._row_bytes = whole.nbytes // len(whole)
            return whole

        return Awaited.of(collect, len(positions), self._row_bytes)

    def _call_in_processes(self, node: Calling, run: Run, arguments: Sequence[Any]) -> tuple[list[Any], bool]:
        try:
            pool = self._pool(node)
        except WorkerError as error:
            return [Failure(error)] * len(arguments), True
        results, failed = [], False
        request = pool.request(run, len(arguments), lambda rows: (_call_each, None, (arguments[rows],)))
        for rows, result in pool.collect(request):
            if isinstance(result, WorkerError):
                result = [Failure(result)] * (rows.stop - rows.start), True
            results += result[0]
            failed |= result[1]
        return results, failed

    def _pool(self, node: Calling) -> ProcessPool:
        with self._lock:
            if self._processes is None:
                from plait._runtime import remote
                from plait._runtime.processes import ProcessPool

                parts = None
                if node.travels_whole:
                    with suppress(WorkerError):
                        parts = remote.capture(node, self._stage)
                self._whole = parts is not None
                parts = parts or remote.capture(node.alone(), self._stage)
                try:
                    self._processes = ProcessPool(self._workers.number, self._stage, parts)
                except OSError as error:
                    raise WorkerError(f"Could not start the workers of {self._stage}: {error}") from error
            return self._processes


def _call_each(node: Calling, run: Run, arguments: Sequence[Any]) -> tuple[list[Any], bool]:
    """A worker's side of `Caller.call_each`."""
    from plait._runtime.remote import Failed

    results, failed = call_each(run, node.call, arguments)
    if failed:
        results = [Failed(result) if isinstance(result, Failure) else result for result in results]
    return results, failed
