"""How many threads native work uses."""

from __future__ import annotations

import functools
import math
import os

from plait import _native


def _setting(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or not 0 < int(text) <= 4096:
        raise ValueError(f"{name} must be a whole number from 1 to 4096, not {text!r}.")
    return int(text)


def usable_cores() -> int:
    """The cores that this process may use, under its affinity mask and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as limit:
            quota, period = map(int, limit.read().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, math.ceil(quota / period)))


_CORES = usable_cores()


@functools.lru_cache(maxsize=1)
def _apply(count: int) -> None:
    _native.set_thread_count(count)


def thread_count() -> int:
    """Passes any change in the settings to the native pool, and returns its size."""
    _apply(_setting("PLAIT_NUM_THREADS") or max(1, _CORES // (_setting("LOCAL_WORLD_SIZE") or 1)))
    return _native.thread_count()
