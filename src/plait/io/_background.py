"""Threads that wait for the network. Unlike an executor's, they never keep a process from exiting."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from plait._core.errors import Stopped

T = TypeVar("T")
Item = TypeVar("Item")
# Raises `Stopped` once the work is no longer wanted.
Check = Callable[[], None]

MOST_REQUESTS = 32
POLL_SECONDS = 0.1


def carry_on() -> None:
    """The `Check` of work that nothing stops."""


class Task(Generic[T]):
    """A call on another thread. It is given a `Check`, which raises after `cancel`."""

    def __init__(self, work: Callable[[Check], T]) -> None:
        self._work: Callable[[Check], T] | None = work
        self._cancelled = False
        self._done = threading.Event()
        self._process = os.getpid()
        self.error: BaseException | None = None

    def _check(self) -> None:
        if self._cancelled:
            raise Stopped

    def run(self) -> None:
        work, self._work = self._work, None
        try:
            self._check()
            if work is not None:
                self._value = work(self._check)
        except BaseException as error:
            self.error = error
        self._done.set()

    def cancel(self) -> None:
        self._cancelled = True

    def wait(self, check: Check) -> None:
        while not self._done.wait(POLL_SECONDS):
            if os.getpid() != self._process:
                raise RuntimeError("This iterator's requests did not survive fork. Make a new iterator in the child.")
            check()

    def result(self, check: Check = carry_on) -> T:
        self.wait(check)
        if self.error is not None:
            raise self.error
        return self._value


class Pool:
    """Runs tasks in order on at most so many threads, which end when there is nothing to do."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.reset()

    def reset(self) -> None:
        self._queue: deque[Task[Any]] = deque()
        self._lock = threading.Lock()
        self.threads: set[threading.Thread] = set()

    def submit(self, work: Callable[[Check], T]) -> Task[T]:
        task = Task(work)
        with self._lock:
            self._queue.append(task)
            if len(self.threads) < self._most:
                thread = threading.Thread(target=self._serve, name="plait-fetch", daemon=True)
                thread.start()
                self.threads.add(thread)
        return task

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    return self.threads.discard(threading.current_thread())
                task = self._queue.popleft()
            task.run()


requests = Pool(MOST_REQUESTS)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=requests.reset)


def each(work: Callable[[Item, Check], T], items: Sequence[Item], most: int, check: Check = carry_on) -> list[T]:
    """The results for all the items, `most` at a time. The first error, in their order, stops the rest."""
    if len(items) < 2:
        return [work(item, check) for item in items]
    pool = Pool(most)
    tasks: list[Task[T]] = []
    try:
        for item in items:
            tasks.append(pool.submit(lambda check, item=item: work(item, check)))  # type: ignore[misc]
        return [task.result(check) for task in tasks]
    finally:
        for task in tasks:
            task.cancel()
        # A thread that is inside native code when the interpreter is torn down would abort the process.
        for thread in list(pool.threads):
            thread.join(POLL_SECONDS / most)
