"""A pool of threads for one stage."""

from __future__ import annotations

import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from plait._core.chunk import Failure
from plait._core.errors import Stopped
from plait._core.node import Run
from plait._runtime.prefetch import GRACE_SECONDS

_POLL_SECONDS = 0.05


class _Calls:
    """The calls for one chunk. Each thread that joins in takes the next that nobody has."""

    def __init__(self, run: Run, call: Callable[[Any], Any], arguments: Sequence[Any]) -> None:
        self.run, self.call, self.arguments = run, call, arguments
        self.results: list[Any] = [None] * len(arguments)
        self.left = list(range(len(arguments) - 1, -1, -1))
        self.failed = False
        # One entry from each thread: None, or what it met that is not an element's error, such as SystemExit.
        self.done: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work(self, closing: list[bool]) -> None:
        while not (self.run.stopped or closing):
            try:
                at = self.left.pop()
            except IndexError:
                break
            try:
                self.results[at] = self.call(self.arguments[at])
            except Exception as error:
                self.results[at], self.failed = Failure(error), True
            except BaseException as error:
                return self.done.put(error)
        self.done.put(None)


def _serve(jobs: queue.SimpleQueue[_Calls | None], closing: list[bool]) -> None:
    while calls := jobs.get():
        calls.work(closing)
        del calls


def _close(jobs: queue.SimpleQueue[_Calls | None], closing: list[bool], threads: list[threading.Thread]) -> None:
    closing.append(True)
    for _ in threads:
        jobs.put(None)
    # A thread that is inside native code when the interpreter is torn down would abort the process.
    deadline = time.monotonic() + GRACE_SECONDS
    for thread in threads if not threading.main_thread().is_alive() else ():
        thread.join(max(0, deadline - time.monotonic()))


class ThreadPool:
    """Threads that last as long as the pool, so that what a function keeps in a `threading.local` does too.

    They are daemons, unlike those of `concurrent.futures`, so a function that hangs cannot stop Python from exiting.
    """

    def __init__(self, count: int) -> None:
        self.process = os.getpid()
        self._jobs: queue.SimpleQueue[_Calls | None] = queue.SimpleQueue()
        self._closing: list[bool] = []
        self._threads: list[threading.Thread] = []
        weakref.finalize(self, _close, self._jobs, self._closing, self._threads)
        for _ in range(count):
            thread = threading.Thread(target=_serve, args=(self._jobs, self._closing), name="plait-call", daemon=True)
            thread.start()
            self._threads.append(thread)

    def call_each(self, run: Run, call: Callable[[Any], Any], arguments: Sequence[Any]) -> tuple[list[Any], bool]:
        """The results, with a `Failure` for each call that raised, and whether any did."""
        calls, waiting = _Calls(run, call, arguments), min(len(self._threads), len(arguments))
        try:
            for _ in range(waiting):
                self._jobs.put(calls)
            while waiting:
                try:
                    error = calls.done.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    error = None
                else:
                    waiting -= 1
                if error is not None:
                    raise error
                run.check()
                if self._closing:
                    raise Stopped
        finally:
            calls.left.clear()
        return calls.results, calls.failed
