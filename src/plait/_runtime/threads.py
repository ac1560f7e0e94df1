"""Python's threads: for users' functions, for requests, and for decoders that the native pool cannot call.

They are daemons, unlike those of `concurrent.futures`, so a call that hangs cannot stop Python from exiting.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from plait._core.chunk import Failure
from plait._core.errors import Stopped, WorkerError

T = TypeVar("T")
Item = TypeVar("Item")
# Raises `Stopped` once the work is no longer wanted.
Check = Callable[[], None]

POLL_SECONDS = 0.05
# How long closing waits for a user's function or generator to return before leaving the thread to end by itself.
GRACE_SECONDS = 0.5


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
                raise WorkerError("This iterator's threads did not survive fork. Make a new iterator in the child.")
            check()

    def result(self, check: Check = carry_on) -> T:
        self.wait(check)
        if self.error is not None:
            raise self.error
        return self._value


class _Crew:
    """A pool's threads and queue. The threads refer to this alone, so the pool can be collected."""

    def __init__(self, lasting: bool) -> None:
        self.process, self.lasting, self.closed = os.getpid(), lasting, False
        self.queue: deque[Task[Any]] = deque()
        self.threads: set[threading.Thread] = set()
        self.changed = threading.Condition()

    def serve(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.queue or self.closed or not self.lasting)
                if not self.queue:
                    return self.threads.discard(threading.current_thread())
                task = self.queue.popleft()
            task.run()
            del task

    def close(self) -> None:
        if self.process != os.getpid():
            return
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        # A thread that is inside native code when the interpreter is torn down would abort the process.
        if self.lasting and not threading.main_thread().is_alive():
            self.join(GRACE_SECONDS)

    def join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in list(self.threads):
            thread.join(max(0, deadline - time.monotonic()))


class ThreadPool:
    """Runs tasks in order on at most so many threads.

    Args:
        lasting: The threads last as long as the pool, and so does what a function keeps in a `threading.local`.
            Otherwise they end when there is nothing to do.
    """

    def __init__(self, name: str, most: int, lasting: bool = False) -> None:
        self.name, self.most = name, most
        self._renew(lasting)

    def _renew(self, lasting: bool) -> None:
        self.crew = _Crew(lasting)
        weakref.finalize(self, self.crew.close)

    def submit(self, work: Callable[[Check], T]) -> Task[T]:
        if self.crew.process != os.getpid():
            self._renew(self.crew.lasting)
        crew, task = self.crew, Task(work)
        with crew.changed:
            crew.queue.append(task)
            crew.changed.notify()
            if len(crew.threads) < self.most:
                thread = threading.Thread(target=crew.serve, name=self.name, daemon=True)
                thread.start()
                crew.threads.add(thread)
        return task

    def map(self, call: Callable[[Any], Any], items: Sequence[Any], check: Check = carry_on) -> list[Any]:
        """The results, with a `Failure` for each call that raised. Each thread takes the next item that none has."""
        results: list[Any] = [None] * len(items)
        left, crew = deque(range(len(items))), self.crew

        def work(_: Check) -> None:
            try:
                while not crew.closed:
                    check()
                    try:
                        at = left.popleft()
                    except IndexError:
                        return
                    try:
                        results[at] = call(items[at])
                    except Exception as error:
                        results[at] = Failure(error)
                raise Stopped
            finally:
                left.clear()

        try:
            for task in [self.submit(work) for _ in range(min(self.most, len(items)))]:
                task.result(check)
        finally:
            left.clear()
        return results


def each(work: Callable[[Item, Check], T], items: Sequence[Item], most: int, check: Check = carry_on) -> list[T]:
    """The results for all the items, `most` at a time. The first error, in their order, stops the rest."""
    if len(items) < 2:
        return [work(item, check) for item in items]
    pool = ThreadPool("plait-fetch", most)
    tasks: list[Task[T]] = []
    try:
        for item in items:
            tasks.append(pool.submit(lambda check, item=item: work(item, check)))  # type: ignore[misc]
        return [task.result(check) for task in tasks]
    finally:
        for task in tasks:
            task.cancel()
        pool.crew.join(2 * POLL_SECONDS)
