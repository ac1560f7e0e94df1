"""`on_ray`: a pipeline's elements computed by actors on a Ray cluster."""

from __future__ import annotations

import os
import time
from collections import deque
from typing import Any, NamedTuple, TypeVar

import numpy as np

from plait import _native
from plait._core import faults
from plait._core.arguments import integer
from plait._core.bases import PassThrough
from plait._core.chunk import Chunk, Failure, Positions, concat
from plait._core.cursor import Buffered, Cursor, Mark
from plait._core.errors import WorkerError, warn
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, require_indexed
from plait._core.system import locks
from plait._core.system.extras import require
from plait._core.system.threads import thread_count
from plait._core.traits import Pacing, Work
from plait._dataset import Dataset, node_of
from plait._runtime import pickling, remote
from plait._runtime.pace import Pace
from plait._runtime.threads import POLL_SECONDS

T = TypeVar("T")

# Elements that kill their worker every time must end in an error.
_RETRIES = 3
_TASKS_PER_WORKER = 2
_TASK_SECONDS = 0.05
_PATIENCE_SECONDS = 60
# The pipeline's larger arrays stay in Ray's object store, read-only, where a host's workers share them.
_MOST_COPIED = 64 << 20


def _ray() -> Any:
    return require("ray", "plait.on_ray", "ray", "ray")


def _as_arrays(parts: list[memoryview]) -> list[Any]:
    """Ray moves arrays without pickling them."""
    return [np.frombuffer(part, np.uint8) for part in parts]


class PlaitWorker:
    """The actor, named for Ray's dashboard and logs."""

    def __init__(self, parts: list[Any]) -> None:
        # It holds one of the host's CPUs, and other actors have the rest.
        os.environ["PLAIT_NUM_THREADS"] = os.environ.get("PLAIT_NUM_THREADS", "").strip() or "1"
        thread_count()
        self._node = remote.adopt([part.copy() if len(part) <= _MOST_COPIED else part for part in parts])
        self._run = Run(self._node)
        self._settings = remote.Settings.of(self._node, self._run)

    def ready(self) -> None:
        """Returns once the actor has a CPU and the pipeline."""

    def gather(self, settings: remote.Settings, epochs: Epochs, positions: Positions) -> list[Any]:
        if settings != self._settings:
            self._run, self._settings = settings.run_of(self._node), settings
        began = time.perf_counter()
        result = remote.gather_ready(self._node, self._run, epochs.copy(), positions.copy())
        return _as_arrays(pickling.dumps((result, time.perf_counter() - began), reply=True))


class _Task(NamedTuple):
    reference: Any
    settings: remote.Settings
    epochs: Epochs
    positions: Positions


class _Actors:
    """The actors of one dataset in one Ray session. Ray ends them when this is dropped."""

    def __init__(self, node: Node, count: int, session: Any) -> None:
        self.node, self.session, self._ray = node, session, _ray()
        # Held here, since a restarted actor needs it again.
        self._pipeline = self._ray.put(_as_arrays(remote.capture(node, "The pipeline of on_ray")))
        kind = self._ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=_RETRIES)(PlaitWorker)
        actors = [kind.remote(self._pipeline) for _ in range(count)]
        self._starting = {actor.ready.remote(): actor for actor in actors}
        self._ready: deque[Any] = deque()
        self._lock = locks.new_lock()

    def submit(self, run: Run, settings: remote.Settings, epochs: Epochs, positions: Positions) -> _Task:
        with self._lock:
            self._admit(run)
            self._ready.rotate()
            return _Task(self._ready[0].gather.remote(settings, epochs, positions), settings, epochs, positions)

    def _admit(self, run: Run) -> None:
        """Takes on the actors that have started. One that the cluster has no room for must never be waited for."""
        deadline: float | None = time.monotonic() + _PATIENCE_SECONDS
        while self._starting:
            started, _ = self._ray.wait(list(self._starting), timeout=0 if self._ready else POLL_SECONDS)
            self._ready.extend(self._starting.pop(reference) for reference in started)
            if self._ready and not started:
                return
            run.check()
            if deadline is not None and time.monotonic() > deadline:
                deadline = None
                warn("on_ray is still waiting for its first worker. Each needs one free CPU in the Ray cluster.")

    def collect(self, run: Run, task: _Task) -> tuple[Chunk, float]:
        """The task's elements, and how long its worker took."""
        while not self._ray.wait([task.reference], timeout=POLL_SECONDS)[0]:
            run.check()
        try:
            # A batch must be writable, and what is in the object store is not.
            parts, seconds = pickling.loads([part.copy() for part in self._ray.get(task.reference)])
        except self._ray.exceptions.RayError as cause:
            error = WorkerError(
                f"on_ray could not compute elements {task.positions[0]} to {task.positions[-1]}: {cause}"
            )
            error.__cause__ = cause
            return Failure(error, len(task.positions)), _TASK_SECONDS
        return remote.received(parts, self.node, task.settings, task.epochs, task.positions), seconds

    def cancel(self, task: _Task) -> None:
        if self._ray.is_initialized() and _session() == self.session:
            self._ray.cancel(task.reference)


def _session() -> Any:
    ray = _ray()
    if not ray.is_initialized():
        raise WorkerError("on_ray needs a Ray cluster. Call ray.init(), with its address, before the first loop.")
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


class OnRay(PassThrough):
    name, shown = "on_ray", "workers="
    work, sequential = Work.WAITS, True

    workers: int

    @lazy
    def pacing(self) -> Pacing:
        return self.input.pacing._replace(least=self.workers * _TASKS_PER_WORKER, parallel=True)

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        """It is the workers that read."""

    @lazy
    def _lock(self) -> Any:
        return locks.new_lock()

    def actors(self) -> _Actors:
        session = _session()
        with self._lock:
            actors: _Actors | None = self.__dict__.get("_actors")
            if actors is None or actors.session != session:
                actors = self.__dict__["_actors"] = _Actors(self.input, self.workers, session)
            return actors

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        if remote.in_worker:
            return run.gather(self.input, epochs, positions)
        actors, settings = self.actors(), remote.Settings.of(self.input, run)
        step = -(-len(positions) // self.workers)
        tasks = [
            actors.submit(run, settings, epochs[at : at + step], positions[at : at + step])
            for at in range(0, len(positions), step)
        ]
        return concat([actors.collect(run, task)[0] for task in tasks])

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        return _RayCursor(self, run, epoch, mark.count)


class _RayCursor(Buffered):
    """Keeps every worker supplied with the positions to come, and serves the results in order."""

    by_position = True

    def __init__(self, node: OnRay, run: Run, epoch: int, position: int) -> None:
        self._node, self._run, self._epoch = node, run, epoch
        self.position = self._asked = position
        self._settings = remote.Settings.of(node.input, run)
        self._pace = Pace(node.input.pacing, _TASK_SECONDS)
        self._tasks: deque[_Task] = deque()
        self._actors: _Actors | None = None
        self._ended = False

    def _make(self, count: int) -> Chunk | None:
        try:
            return None if self._ended else self._next_chunk()
        except BaseException as error:
            # What is not one element's error must not end the epoch. The next read asks for the same place again.
            self._cancel()
            self._asked, self._actors = self.position, None
            faults.outside(error)
            raise

    def _next_chunk(self) -> Chunk | None:
        length = self._node.limit
        actors = self._actors = self._actors or self._node.actors()
        while len(self._tasks) < self._node.pacing.least and self._asked < length:
            count = min(self._pace.rows, -(-(length - self._asked) // self._node.workers))
            span = _native.span(self._epoch, self._asked, count)
            self._tasks.append(actors.submit(self._run, self._settings, *span))
            self._asked += count
        if not self._tasks:
            return None
        chunk, seconds = actors.collect(self._run, self._tasks.popleft())
        if chunk.ready:
            self._pace.update(len(chunk), chunk.nbytes, seconds)
        return chunk

    def close(self) -> None:
        self._ended, self._lot = True, None
        self._cancel()

    def _cancel(self) -> None:
        while self._tasks and self._actors is not None:
            self._actors.cancel(self._tasks.pop())


def on_ray(ds: Dataset[T], workers: int) -> Dataset[T]:
    """The same dataset, with its elements computed on the Ray cluster that `ray.init` has connected to.

    Order, values and state are those of `ds`. Each worker gets the pipeline once, and then only positions, so every
    host must be able to read the pipeline's files. What a killed worker was computing is computed again.

    Args:
        ds: An indexed dataset, usually of batches.
        workers: How many actors compute it. Each takes one of the cluster's CPUs for as long as the dataset exists.

    >>> batches = Dataset.range(6).map(lambda x: x * x).batch(3)
    >>> list(plait.on_ray(batches, workers=2))  # doctest: +SKIP
    [array([0, 1, 4]), array([ 9, 16, 25])]
    >>> plait.on_ray(Dataset.from_generator(list), workers=2)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: on_ray needs positions, but from_generator makes this dataset a stream...
    """
    node = node_of(ds, "The first argument of on_ray")
    require_indexed(node, "on_ray")
    count = integer("workers", workers, 1)
    _ray()
    return Dataset(OnRay(node, count))
