"""Reading ahead.

A pipeline that is all positions and native kernels needs no thread: `next` plans the chunks to come, hands them
to the native pool, and collects the oldest. Nothing then competes with the training loop for the GIL. Any other
pipeline is read by one background thread.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, cast

from plait._core.chunk import Chunk, Failure, Finish, concat, pieces, started
from plait._core.cursor import Buffered, Cursor, Mark
from plait._core.errors import WorkerError
from plait._core.faults import of_postponed_read, pass_on_interrupt
from plait._core.node import Node, Run
from plait._core.system.locks import new_lock
from plait._core.system.weak_list import WeakList
from plait._runtime.pace import Pace
from plait._runtime.threads import GRACE_SECONDS

# The reads that are held when no depth is given.
_DEFAULT_READS = 3


class _Read(NamedTuple):
    """The outcome of one read: a chunk, an error, or with neither the end."""

    mark: Mark  # from before it
    chunk: Chunk | None = None
    finish: Finish | None = None  # if the chunk has been started
    error: BaseException | None = None
    seconds: float = 0.0
    heavy: bool = False  # the chunk has work that only Python can drive

    def begun(self) -> _Read:
        """The same, with its chunk started."""
        began, finish = time.perf_counter(), started(cast(Chunk, self.chunk))
        return self._replace(finish=finish, seconds=self.seconds + time.perf_counter() - began)

    def finished(self) -> _Read:
        """The same, with all its chunk's work done."""
        began, chunk = time.perf_counter(), cast(Chunk, self.chunk)
        try:
            chunk = concat(list(pieces(chunk, self.finish)))
        except Exception as error:
            # The thread must live on, or a reader that catches the error would wait for ever.
            chunk = Failure(of_postponed_read(error), len(chunk))
        return _Read(self.mark, chunk, seconds=self.seconds + time.perf_counter() - began)


class _Producer:
    """The queue and whatever fills it. It does not refer to its consumer, which can therefore be collected."""

    def __init__(self, node: Node, run: Run, source: Cursor, depth: int | None) -> None:
        self.pace = Pace(node.pacing, 0.01)
        self.run, self.source, self.depth = run, self.pace.portioned(source), depth
        self.queue: deque[_Read] = deque()
        self.rows = 0
        self.ended = False
        self.changed = threading.Condition(new_lock())
        self.thread: threading.Thread | None = None
        self.process = os.getpid()
        # Whether a read is begun before the last is finished. In a stream that could wait for ever, as on a generator
        # that its own consumer feeds.
        self._overlaps = node.indexed and depth is None and not self.pace.fixed
        self._begun: _Read | None = None

    def has_room(self) -> bool:
        if self.ended or (self.queue and self.queue[-1].error is not None):
            return False
        if self.depth is None:
            # Reads that have grown large are held in smaller numbers.
            return len(self.queue) < _DEFAULT_READS - (self.pace.growth > 2)
        return self.rows < self.depth or (len(self.queue) < 2 and not self.pace.fixed)

    def read(self) -> _Read:
        mark, began = self.source.mark(), time.perf_counter()
        try:
            chunk = self.source.read(self.pace.rows)
        except Exception as error:
            pass_on_interrupt(error)
            return _Read(mark, error=error)
        if chunk is None:
            return _Read(mark)
        finish = started(chunk) if chunk.light else None
        return _Read(mark, chunk, finish, None, time.perf_counter() - began, finish is None)

    def put(self, read: _Read) -> None:
        self.queue.append(read)
        self.rows += 0 if read.chunk is None else len(read.chunk)
        self.ended = read.chunk is None and not isinstance(read.error, Exception)

    def top_up(self) -> None:
        """Fills the queue from the caller's thread, until a chunk has heavy work that only Python can drive."""
        while self.has_room():
            read = self.read()
            if read.heavy:
                return self.start_thread(read)
            self.put(read)

    def start_thread(self, first: _Read | None = None) -> None:
        self.thread = threading.Thread(target=self._serve, args=([first],), name="plait-prefetch", daemon=True)
        _running.add(self)
        self.thread.start()

    def _serve(self, first: list[_Read | None]) -> None:
        """The thread's loop. Its first read comes in a list, so that the thread's arguments do not keep it alive."""
        try:
            while True:
                with self.changed:
                    self.changed.wait_for(lambda: self.run.stopped or self.has_room())
                self.run.check()
                self._produce(first.pop() if first else None)
        except BaseException as error:
            with self.changed:
                self.put(_Read(Mark(), error=error))
                self.changed.notify_all()
        finally:
            self._begun = None
            self.source.close()

    def _produce(self, read: _Read | None) -> None:
        """Queues one read. If Python has to finish it, it may begin the next first, which keeps the workers busy."""
        read, self._begun = self._begun or self._begin(read or self.read()), None
        if read.heavy:
            if self._overlaps:
                self._begun = self._begin(self.read())
            read = read.finished()
        with self.changed:
            self.put(read)
            self.changed.notify_all()

    def _begin(self, read: _Read) -> _Read:
        return read.begun() if read.heavy and self._overlaps else read

    def get(self) -> _Read:
        with self.changed:
            while not self.queue:
                if os.getpid() != self.process:
                    raise WorkerError(
                        "This iterator's prefetch thread did not survive fork. Make a new iterator in the child."
                    )
                self.run.check()
                self.changed.wait(0.2)
            read = self.queue.popleft()
            self.rows -= 0 if read.chunk is None else len(read.chunk)
            self.changed.notify_all()
        return read

    def stop(self) -> None:
        self.run.stop()
        if self.thread is None:
            self.source.close()
        elif os.getpid() == self.process:
            with self.changed:
                self.changed.notify_all()
            if self.thread is not threading.current_thread():
                self.thread.join(GRACE_SECONDS)
        self.queue.clear()


_running: WeakList[_Producer] = WeakList()


@atexit.register
def _stop_all() -> None:
    # A thread that is inside native code when the interpreter is torn down would abort the process.
    producers = list(_running)
    for producer in producers:
        producer.run.stop()
    for producer in producers:
        producer.stop()


class PrefetchCursor(Buffered):
    """Serves its input's elements from work done ahead. Its marks are the input's."""

    ahead = True

    def __init__(self, node: Node, run: Run, epoch: int, mark: Mark, depth: int | None) -> None:
        run = run.child()
        self._producer = _Producer(node, run, run.open(node, epoch, mark), depth)
        self._inline = node.brief
        self.position = mark.count
        self._mark = mark  # from before the latest read
        self._pieces: Iterator[Chunk] = iter(())
        self._ended = False

    def _make(self, count: int) -> Chunk | None:
        return next(self._pieces, None) or self._next_chunk()

    def _next_chunk(self) -> Chunk | None:
        producer = self._producer
        if self._ended:
            return None
        if producer.thread is None:
            if self._inline:
                producer.top_up()
            else:
                producer.start_thread()
        read = producer.get()
        if isinstance(read.error, Exception | None):
            self._mark = read.mark
        if read.chunk is None:
            self._ended = not isinstance(read.error, Exception)
            if read.error is not None:
                raise read.error
            return None
        if producer.thread is None:
            producer.top_up()
        began = time.perf_counter()
        self._pieces = pieces(read.chunk, read.finish)
        piece = next(self._pieces)
        if not producer.pace.fixed:
            planning = read.seconds if read.finish and not read.chunk.ready else 0.0
            producer.pace.update(len(piece), piece.nbytes, read.seconds + time.perf_counter() - began, planning)
        return piece

    def mark(self) -> Mark:
        return self._mark.advance(self.position - self._mark.count)

    def close(self) -> None:
        self._ended, self._lot, self._pieces = True, None, iter(())
        self._producer.stop()
