"""Python threads for the decoders that release the GIL but cannot be called from the native pool."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from plait._core.threads import thread_count
from plait._media.source import Broken

T = TypeVar("T")


def map_rows(decode: Callable[[int], T], rows: Sequence[int]) -> list[T]:
    """``decode(row)`` for each row, on as many threads as the pool has. The first row to fail raises, with its number.

    The threads last for one call, so nothing is left to outlive a fork or to hold up an exit.
    """
    results: dict[int, T] = {}
    errors: dict[int, Exception] = {}
    waiting = list(reversed(rows))

    def work() -> None:
        while True:
            try:
                row = waiting.pop()
            except IndexError:
                return
            try:
                results[row] = decode(row)
            except Exception as error:
                errors[row] = error
                waiting.clear()

    count = min(thread_count(), len(rows)) - 1
    helpers = [threading.Thread(target=work, name="plait-decode") for _ in range(count)]
    try:
        for helper in helpers:
            helper.start()
        work()
    finally:
        waiting.clear()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if errors:
        row = min(errors)
        error = errors[row]
        if isinstance(error, Broken):
            error.row = row
        raise error
    return [results[row] for row in rows]
