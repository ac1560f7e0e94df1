"""A pool of worker processes for one stage.

Workers are fresh interpreters. A fork would inherit the locks of TensorFlow's and PyTorch's threads, and
`multiprocessing`'s spawn would run the user's script again.
"""

from __future__ import annotations

import contextlib
import io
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
from plait._core.system.weak_list import WeakList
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

            def pipe() -> tuple[int, io.FileIO]:
                reading, writing = os.pipe()
                theirs.callback(os.close, reading)
                return reading, ours.enter_context(io.FileIO(writing, "w"))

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

    def send(self, message: list[memoryview]) -> int:
        """Returns the task's number."""
        self.busy, self._sent = True, self._sent + 1
        # If it has died, waiting for its answer finds out how.
        with suppress(ConnectionError):
            self.channel.send(message)
        return self._sent

    def drop_task(self, number: int) -> None:
        """Asks it to give up at the next element. It still answers."""
        with suppress(OSError, ValueError):
            self._control.write(number.to_bytes(8, "little"))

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


class Request:
    """So many rows, to be shared out among the workers. Dropping it stops their work on it."""

    def __init__(self, run: Run, count: int, task: Callable[[slice], Task]) -> None:
        self.run, self.count, self.task = run, count, task
        # Rows before `start` have been given out, and those from `stop` on share the fate of a worker.
        self.start, self.stop = 0, count
        self.fatal: WorkerError | None = None
        self.given: dict[_Worker, tuple[slice, int]] = {}  # the rows and the number of each task under way
        self.results: dict[int, tuple[slice, Any]] = {}  # by their first rows

    @property
    def done(self) -> bool:
        return self.start >= self.stop and all(rows.start >= self.stop for rows, _ in self.given.values())

    def fail(self, rows: slice, error: WorkerError) -> None:
        """Gives this error to these rows and all after them, unless earlier ones have failed."""
        if self.fatal is None or rows.start < self.stop:
            self.stop, self.fatal = rows.start, error

    def take_back(self) -> None:
        """Stops the tasks that are under way. Their rows, and those after them, are to be given out again."""
        given, self.given = self.given, {}
        for worker, (_, number) in given.items():
            worker.drop_task(number)
        kept = 0
        while kept in self.results:
            kept = self.results[kept][0].stop
        self.start, self.results = kept, {at: lot for at, lot in self.results.items() if at < kept}

    __del__ = take_back

    def lots(self) -> list[tuple[slice, Any]]:
        ordered = [self.results[at] for at in sorted(self.results) if at < self.stop]
        if self.fatal is None:
            return ordered
        return [*ordered, (slice(ordered[-1][0].stop if ordered else 0, self.count), self.fatal)]


class ProcessPool:
    """Workers that each hold a copy of one node. They start at the first task and last as long as the pool.

    Args:
        parts: The node, from `remote.capture`.
    """

    def __init__(self, count: int, stage: str, parts: list[memoryview]) -> None:
        self._count, self._stage = count, stage
        self._job = channel.publish([pickle.dumps((sys.argv, _module_places())), *parts])
        self._workers: list[_Worker] = []
        self._requests: WeakList[Request] = WeakList()
        self._lock = threading.Lock()
        self._row_seconds = math.inf
        weakref.finalize(self, self._job.close)
        weakref.finalize(self, _end, self._workers)
        _pools.add(self)

    def request(self, run: Run, count: int, task: Callable[[slice], Task]) -> Request:
        """Asks for rows. Workers go on to them while an earlier request is collected, so none waits for the slowest."""
        self._requests.add(request := Request(run, count, task))
        return request

    def collect(self, request: Request) -> list[tuple[slice, Any]]:
        """Waits for the rows, and gives each lot of them in turn with its result or a `WorkerError`."""
        while not self._lock.acquire(timeout=POLL_SECONDS):
            request.run.check()
        try:
            request.run.check()
            self._work_on(request)
            lots = request.lots()
            if request.fatal is not None:
                self._end_workers()
            return lots
        except Stopped:
            request.take_back()
            raise
        except BaseException:
            # A message may be half sent or half read, and after Ctrl-C nothing should go on running.
            self._end_workers()
            raise
        finally:
            self._lock.release()

    def _end_workers(self) -> None:
        for request in self._requests:
            request.take_back()
        _end(self._workers)

    def _work_on(self, request: Request) -> None:
        answers: list[tuple[Request, slice, list[Any]]] = []
        while True:
            try:
                if request.start < request.stop:
                    self._start()
            except OSError as error:
                pass_on_interrupt(error)
                return request.fail(slice(0, 0), WorkerError(f"Could not start the workers of {self._stage}: {error}"))
            for each in (request, *self._requests):
                self._give_out(each)
            # Answers are unpickled only now, while the workers have something to do.
            for owner, rows, answer in answers:
                if isinstance(result := self._result(rows, answer), WorkerError):
                    owner.fail(rows, result)
                owner.results[rows.start] = rows, result
            if request.done:
                return None
            answers = []
            for worker, reply in self._wait(request.run):
                holder = next((each for each in self._requests if worker in each.given), None)
                if holder is None:
                    # Its task was dropped, so neither its answer nor its death costs anyone a row.
                    continue
                rows, _ = holder.given.pop(worker)
                if isinstance(reply, WorkerError):
                    holder.fail(rows, reply)
                else:
                    answers.append((holder, rows, reply))

    def _give_out(self, request: Request) -> None:
        for worker in self._workers:
            if request.start < request.stop and not (worker.busy or request.run.stopped):
                rows = slice(request.start, request.start + self._share(request.stop - request.start, request.count))
                request.start = rows.stop
                try:
                    message = pickling.dumps(request.task(rows))
                except Exception as error:
                    pass_on_interrupt(error)
                    request.fail(
                        rows, WorkerError(f"An element cannot be sent to the workers of {self._stage}: {error}")
                    )
                else:
                    request.given[worker] = rows, worker.send(message)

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

    def _wait(self, run: Run) -> list[tuple[_Worker, list[Any] | WorkerError]]:
        """The workers that have answered or died."""
        busy = {worker.socket: worker for worker in self._workers if worker.busy}
        poll = select.poll()
        for descriptor in busy:
            poll.register(descriptor, select.POLLIN)
        while True:
            ready = [busy[descriptor] for descriptor, _ in poll.poll(POLL_SECONDS * 1000)]
            run.check()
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
        self._end_workers()
        self._lock = threading.Lock()


_pools: weakref.WeakSet[ProcessPool] = weakref.WeakSet()


def _forget_all() -> None:
    for pool in _pools:
        pool._forget()


os.register_at_fork(after_in_child=_forget_all)
