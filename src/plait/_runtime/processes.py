"""A pool of worker processes for one stage.

Workers are fresh interpreters. A fork would inherit the locks of TensorFlow's and PyTorch's threads, and
`multiprocessing`'s spawn would run the user's script again.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO

from plait._core.errors import Stopped, WorkerError
from plait._core.faults import pass_on_interrupt, suppress
from plait._core.node import Run
from plait._core.system.threads import thread_count
from plait._runtime import channel, pickling, remote
from plait._runtime.threads import POLL_SECONDS

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from plait._runtime.worker import main; main(sys.argv[1])"
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Work much shorter than this would be mostly its messages.
_TASK_SECONDS = 0.004

# A function of (node, run, *arguments) that workers can import, the run's settings, and the arguments.
Task = tuple[Callable[..., Any], remote.Settings | None, tuple[Any, ...]]


class _Worker:
    def __init__(self, job: BinaryIO, environment: dict[str, str]) -> None:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:

            def pipe() -> tuple[int, int]:
                reading, writing = os.pipe()
                theirs.callback(os.close, reading)
                ours.callback(os.close, writing)
                return reading, writing

            near, far = socket.socketpair()
            ours.enter_context(near).setblocking(True)
            theirs.enter_context(far)
            memory = ours.enter_context(channel.nameless_memory())
            (control, self._control), (lifeline, _) = pipe(), pipe()
            descriptors = job.fileno(), far.fileno(), memory.fileno(), control, lifeline
            paths = [path for path in sys.path if isinstance(path, str)]
            # In a process group of its own, it leaves Ctrl-C to the parent.
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, ",".join(map(str, descriptors)), *paths],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=environment,
                process_group=0,
            )
            self.descriptors = ours.pop_all()
        self.channel, self.socket = channel.Channel(near, memory), near.fileno()
        self.busy = False
        self._sent = 0

    def send(self, message: list[memoryview]) -> None:
        self.busy, self._sent = True, self._sent + 1
        # If it has died, waiting for its answer finds out how.
        with suppress(ConnectionError):
            self.channel.send(message)

    def drop_task(self) -> None:
        """Asks it to give up at the next element. It still answers."""
        with suppress(OSError):
            os.write(self._control, self._sent.to_bytes(8, "little"))

    def fate(self) -> str:
        """How it died."""
        try:
            code = self.process.wait(1)
        except subprocess.TimeoutExpired:
            return "closed its connection"
        if code >= 0:
            return f"exited with code {code}"
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        advice = ", which often means that memory ran out" if -code == signal.SIGKILL else ""
        return f"was killed by {name}{advice}"

    def end(self) -> None:
        if self.process.returncode is None:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.descriptors.close()


def _end(workers: list[_Worker]) -> None:
    ending, workers[:] = list(workers), []
    for worker in ending:
        worker.end()
    for worker in ending:
        with suppress(subprocess.TimeoutExpired):
            worker.process.wait(1)


def _module_places() -> dict[str, tuple[str | None, list[str] | None]]:
    places: dict[str, tuple[str | None, list[str] | None]] = {}
    for name, module in list(sys.modules.items()):
        # Any attribute of a lazy module may set off an import.
        if type(module) is types.ModuleType:
            file, folders = vars(module).get("__file__"), vars(module).get("__path__")
            if isinstance(file, str):
                places[name] = file, folders if type(folders) is list else None
    parents = {name.rsplit(".", cut)[0] for name in places for cut in range(1, name.count(".") + 1)}
    return dict.fromkeys(parents, (None, None)) | places


class ProcessPool:
    """Workers that each hold a copy of one node. They start at the first task and last as long as the pool.

    Args:
        parts: The node, from `remote.capture`.
    """

    def __init__(self, count: int, stage: str, parts: list[memoryview]) -> None:
        self._count, self._stage = count, stage
        self._job = channel.publish([pickle.dumps((sys.argv, _module_places())), *parts])
        self._workers: list[_Worker] = []
        self._lock = threading.Lock()
        self._row_seconds = math.inf
        weakref.finalize(self, self._job.close)
        weakref.finalize(self, _end, self._workers)
        _pools.add(self)

    def spread(self, run: Run, count: int, task: Callable[[slice], Task]) -> list[tuple[slice, Any]]:
        """Shares out `count` rows, and returns each lot of them, in order, with its result or a `WorkerError`."""
        while not self._lock.acquire(timeout=POLL_SECONDS):
            run.check()
        try:
            run.check()
            return self._spread(run, count, task)
        except Stopped:
            raise
        except BaseException:
            # A message may be half sent or half read, and after Ctrl-C nothing should go on running.
            _end(self._workers)
            raise
        finally:
            self._lock.release()

    def _spread(self, run: Run, count: int, task: Callable[[slice], Task]) -> list[tuple[slice, Any]]:
        try:
            self._start()
        except OSError as error:
            pass_on_interrupt(error)
            _end(self._workers)
            return [(slice(0, count), WorkerError(f"Could not start the workers of {self._stage}: {error}"))]
        results: dict[int, tuple[slice, Any]] = {}
        given: dict[_Worker, slice] = {}
        answers: list[tuple[slice, list[Any]]] = []
        # Rows before `start` have been given out, and those from `stop` on share the fate of a worker.
        start, stop, fatal = 0, count, None

        def fail(rows: slice, error: WorkerError) -> None:
            nonlocal stop, fatal
            if fatal is None or rows.start < stop:
                stop, fatal = rows.start, error

        while True:
            for worker in self._workers:
                if start < stop and not worker.busy:
                    rows = slice(start, start := start + self._share(stop - start, count))
                    try:
                        message = pickling.dumps(task(rows))
                    except Exception as error:
                        pass_on_interrupt(error)
                        fail(rows, WorkerError(f"An element cannot be sent to the workers of {self._stage}: {error}"))
                    else:
                        given[worker] = rows
                        worker.send(message)
            # Answers are unpickled only now, while the workers have something to do.
            for rows, answer in answers:
                result = self._result(rows, answer)
                if isinstance(result, WorkerError):
                    fail(rows, result)
                results[rows.start] = rows, result
            if start >= stop and all(rows.start >= stop for rows in given.values()):
                break
            answers = []
            for worker, reply in self._wait(run, given):
                lot = given.pop(worker, None)
                if isinstance(reply, WorkerError):
                    fail(lot or slice(0, count), reply)
                elif lot is not None:
                    answers.append((lot, reply))
        ordered = [results[at] for at in sorted(results) if at < stop]
        if fatal is None:
            return ordered
        _end(self._workers)
        return [*ordered, (slice(ordered[-1][0].stop if ordered else 0, count), fatal)]

    def _start(self) -> None:
        if len(self._workers) < self._count:
            threads = str(max(1, thread_count() // self._count))
            environment = {**dict.fromkeys(_THREAD_SETTINGS, threads), **os.environ, "PLAIT_NUM_THREADS": threads}
            while len(self._workers) < self._count:
                self._workers.append(_Worker(self._job, environment))

    def _share(self, left: int, count: int) -> int:
        """The size of the next task. Tasks shrink towards the end of a read, so that the workers finish together."""
        worthwhile = min(int(_TASK_SECONDS / self._row_seconds), -(-count // self._count))
        return min(left, max(worthwhile, -(-left // (2 * self._count))))

    def _wait(self, run: Run, given: dict[_Worker, slice]) -> list[tuple[_Worker, list[Any] | WorkerError]]:
        """The workers that have answered or died. One that is busy but not `given` has a task that was dropped."""
        busy = {worker.socket: worker for worker in self._workers if worker.busy}
        poll = select.poll()
        for descriptor in busy:
            poll.register(descriptor, select.POLLIN)
        while True:
            ready = [busy[descriptor] for descriptor, _ in poll.poll(POLL_SECONDS * 1000)]
            try:
                run.check()
            except Stopped:
                for worker in given:
                    worker.drop_task()
                raise
            if ready:
                return [(worker, self._receive(worker)) for worker in ready]
            # A child of a dead worker can hold its socket open.
            if dead := [worker for worker in busy.values() if worker.process.poll() is not None]:
                return [(worker, self._bury(worker)) for worker in dead]

    def _receive(self, worker: _Worker) -> list[Any] | WorkerError:
        try:
            answer = worker.channel.receive()
        except (EOFError, OSError) as error:
            pass_on_interrupt(error)
            return self._bury(worker)
        worker.busy = False
        return answer

    def _bury(self, worker: _Worker) -> WorkerError:
        error = WorkerError(f"Worker process {worker.process.pid} of {self._stage} {worker.fate()}.")
        if worker in self._workers:
            self._workers.remove(worker)
            _end([worker])
        return error

    def _result(self, rows: slice, answer: list[Any]) -> Any:
        try:
            result, seconds = pickling.loads(answer)
        except Exception as error:
            pass_on_interrupt(error)
            problem = WorkerError(f"A result of {self._stage} could not be unpickled: {error}")
            problem.__cause__ = error
            return problem
        if isinstance(result, WorkerError):
            result.add_note(f"plait: in {self._stage}")
        else:
            self._row_seconds = max(seconds / (rows.stop - rows.start), 1e-9)
        return result

    def _forget(self) -> None:
        """After a fork: the workers are the parent's, and must see their pipes close when it ends."""
        for worker in self._workers:
            worker.descriptors.close()
            worker.process.returncode = 0
        self._workers.clear()
        self._lock = threading.Lock()


_pools: weakref.WeakSet[ProcessPool] = weakref.WeakSet()


def _forget_all() -> None:
    for pool in _pools:
        pool._forget()


os.register_at_fork(after_in_child=_forget_all)
