"""Warnings about orders that are slow to read from a store, each with what would be fast."""

from __future__ import annotations

import math

from plait._core.errors import warn
from plait._storage import cache_folder
from plait._storage.cache_folder import size_text

# Fetching this much takes about as long as starting a request.
REQUEST_BYTES = 512 << 10
# The largest window of a shuffle that is fetched ahead.
LARGEST_WINDOW = 4_000_000
# So many scattered requests in all, or short runs in an epoch, are worth a warning.
_MANY_REQUESTS, _MANY_RUNS = 1000, 256


def fits(size: int, limit: int) -> bool:
    """Whether a block cache holds this much data whole."""
    return size <= limit // 2


def cost_of_scatter(size: int) -> str:
    """What it costs to read so many remote bytes in random order, and what to do about it."""
    cost = (
        f"The first batches wait for most of the {size_text(size)} to be fetched, and it all stays in memory."
        if fits(size, cache_folder.block_limit())
        else f"The {size_text(size)} do not fit PLAIT_BLOCK_CACHE_SIZE, so that costs one request for each "
        "record in every epoch, unless the files are compressed, which has them copied to the disk."
    )
    return f"{cost} Give shuffle a buffer_size, such as 10_000, which fetches whole runs, or call cache() before it."


def _for_longer_runs(element: float, size: int) -> str:
    """How to shuffle so many bytes quickly, if an element has so many."""
    window = min(int(float(f"{math.ceil(REQUEST_BYTES / element) ** 2:.1e}")), LARGEST_WINDOW)
    if window * element >= size:
        return (
            f"Only a buffer_size of the whole dataset would mend that, so set PLAIT_BLOCK_CACHE_SIZE to "
            f"{math.ceil(2 * size / 1e6)}MB. The files are then fetched once, and held."
        )
    return (
        f"buffer_size={window:_} makes that {size_text(math.isqrt(window) * element)}, and holds two windows of "
        f"{size_text(window * element)} in memory."
    )


class Costs:
    """Watches the requests for so many remote bytes, and gives each warning once."""

    def __init__(self, size: int) -> None:
        self._size, self._scattered, self._told_of_runs = size, 0, False

    def scattered(self, requests: int) -> None:
        before, self._scattered = self._scattered, self._scattered + requests
        if before < _MANY_REQUESTS <= self._scattered:
            warn(f"This pipeline reads remote records in scattered order. {cost_of_scatter(self._size)}")

    def runs(self, run: float, element: float) -> None:
        """A shuffle fetches runs of so many bytes, whose elements have so many."""
        if not self._told_of_runs and run < min(REQUEST_BYTES / 4, self._size / _MANY_RUNS):
            self._told_of_runs = True
            warn(
                f"Shuffling these remote files takes a request for each {size_text(run)}, which is far slower than "
                f"reading them in order. {_for_longer_runs(element, self._size)}"
            )
