"""Inflating several files at once, though they are read one after another."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from plait import _native
from plait._core import faults
from plait._core.system.threads import read_bytes
from plait._runtime.threads import Check, Task, ThreadPool
from plait._storage.data_file import DataFile

T = TypeVar("T")

# The files that are begun hold so many reads between them. Each is taken to inflate to so many times its size.
_READS_HELD, _GROWTH = 4, 3
_LEAST_REMOTE = 4

_threads = ThreadPool("plait-inflate", 1, lasting=True)


class _Head(NamedTuple, Generic[T]):
    lots: deque[T]
    error: Exception | None
    rest: Iterator[T]


def _seems_compressed(source: DataFile) -> bool:
    """It only decides which thread reads a file, so a guess will do."""
    if source.compression is not None or source.remote:
        return bool(source.compression) or source.name.endswith((".gz", ".gzip"))
    with faults.suppress(OSError, ValueError), source.open() as file:
        return file.read(2) == b"\x1f\x8b"
    return False


def _head_of(begin: Callable[[], Iterator[Any]], most_bytes: int, cancelled: Check) -> _Head[Any]:
    lots, rest, crew = deque[Any](), iter(()), _threads.crew
    try:
        for lot in (rest := begin()):
            lots.append(lot)
            cancelled()
            if (most_bytes := most_bytes - lot.nbytes) <= 0 or crew.closed:
                break
    except Exception as error:
        return _Head(lots, error, iter(()))
    return _Head(lots, None, rest)


def _resumed(task: Task[_Head[T]], check: Check) -> Iterator[T]:
    try:
        lots, error, rest = task.result(check)
    finally:
        task.cancel()
    del task
    while lots:
        yield lots.popleft()
    if error is not None:
        raise error
    yield from rest


def with_head_start(
    sources: Sequence[DataFile], read: Callable[[DataFile], Iterator[T]], check: Check
) -> Generator[Iterator[T], None, None] | None:
    """What `read` gives for each file, of which the next few are begun on other threads. None if that is no use.

    Each lot has `nbytes`. An error keeps its place among them.
    """
    threads, room = _native.thread_count(), _READS_HELD * read_bytes()
    if len(sources) < 2 or threads < 2 or not _seems_compressed(sources[0]):
        return None
    count = max(min(room // (_GROWTH * sources[0].size + 1), threads), 1)
    # A request is mostly waiting.
    count = max(count, _LEAST_REMOTE) if sources[0].remote else count

    def files() -> Generator[Iterator[T], None, None]:
        _threads.most = max(threads, count)
        heads = (functools.partial(_head_of, functools.partial(read, source), room // count) for source in sources[1:])
        tasks = map(_threads.submit, heads)
        ahead = deque(itertools.islice(tasks, count))
        try:
            yield read(sources[0])
            while ahead:
                ahead.extend(itertools.islice(tasks, 1))
                yield _resumed(ahead.popleft(), check)
        finally:
            for task in ahead:
                task.cancel()

    return files()
