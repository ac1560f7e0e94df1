"""The cores and memory that this process may use, and how many threads native work has."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator

from plait import _native
from plait._core import faults
from plait._core.system.ranks import find_ranks, slurm_cores

_PROCESS = "/proc/self"
_BYTES_PER_THREAD = 4 << 20


def _setting(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or not 0 < int(text) <= 4096:
        raise faults.outside(ValueError(f"{name} must be a whole number from 1 to 4096, not {text!r}."))
    return int(text)


def _read(folder: str, name: str) -> str:
    with faults.suppress(OSError), open(f"{folder}/{name}", errors="surrogateescape") as file:
        return file.read()
    return ""


def _mounts() -> Iterator[tuple[list[str], str, str]]:
    """Each cgroup mount's controllers, which for version 2 are one empty name, the group at its top, and its place."""
    for line in _read(_PROCESS, "mountinfo").splitlines():
        own, _, kind = (part.split() for part in line.partition(" - "))
        if len(own) > 4 and kind and kind[0] in ("cgroup", "cgroup2"):
            top, place = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path) for path in own[3:5])
            yield [""] if kind[0] == "cgroup2" else kind[-1].split(","), top.rstrip("/"), place


def _groups(controller: str) -> Iterator[str]:
    """The folders of this process's cgroup and of its ancestors, in either version."""
    lines = [line.split(":", 2) for line in _read(_PROCESS, "cgroup").splitlines() if line.count(":") > 1]
    paths = {name: path for _, names, path in lines for name in names.split(",") if name in ("", controller)}
    for names, top, place in _mounts():
        for path in [paths[name] for name in names if name in paths]:
            # A container may be shown its own group under the name that the host has for it.
            inside = f"{path}/".startswith(f"{top}/") and "/.." not in path
            parts = path[len(top) :].split("/") if inside else [""]
            yield from (place + "/".join(parts[:depth]) for depth in range(len(parts), 0, -1))


def usable_cores() -> int:
    """The cores that this process may use, under its affinity mask and its cgroups' quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        text = _read(group, "cpu.max") or f"{_read(group, 'cpu.cfs_quota_us')} {_read(group, 'cpu.cfs_period_us')}"
        if match := re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)\s*", text):
            cores = min(cores, math.ceil(int(match[1]) / int(match[2])))
    return cores


@functools.cache
def usable_memory() -> int:
    """The bytes of the machine's memory, or of its cgroups' lowest limit; 0 where neither is known."""
    limits = []
    with faults.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for group in _groups("memory"):
        texts = [_read(group, f"memory.{name}").strip() for name in ("max", "high", "limit_in_bytes")]
        # In version 1, this covers the ancestors that a container cannot see.
        texts += re.findall(r"hierarchical_memory_limit (\d+)", _read(group, "memory.stat"))
        limits += map(int, filter(str.isdecimal, texts))
    return min((limit for limit in limits if limit > 0), default=0)


_CORES = usable_cores()


@functools.lru_cache(maxsize=1)
def _apply(count: int) -> None:
    _native.set_thread_count(count)


def _own_cores() -> int:
    """This rank's part of the usable cores."""
    ranks = _setting("LOCAL_WORLD_SIZE")
    if not ranks and (cores := slurm_cores()):
        return min(_CORES, cores)
    return max(1, _CORES // (ranks or find_ranks().on_host))


def thread_count() -> int:
    """Passes any change in the settings to the native pool, and returns its size."""
    _apply(_setting("PLAIT_NUM_THREADS") or _own_cores())
    return _native.thread_count()


def read_bytes() -> int:
    """How much one read should make. Planning it is serial, so it grows with the threads that share its work."""
    wanted = _BYTES_PER_THREAD * _native.thread_count()
    # Several reads are held at once.
    return wanted if wanted <= 64 << 20 else min(wanted, max(usable_memory() // 64, 64 << 20))
