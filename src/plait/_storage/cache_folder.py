"""plait's cache folder: indexes, surveys and inflated copies. Everything in it can be rebuilt."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from plait._core import faults
from plait._core.errors import printable
from plait._core.system import locks
from plait._core.system.threads import usable_memory
from plait._runtime.threads import carry_on
from plait._storage.atomic import PARTIAL, AtomicFile, locked

DEFAULT_BYTES = 50 * 10**9
DEFAULT_BLOCK_BYTES = 4 * 10**9
_LOCK = ".lock"
_FOLDER = re.compile("[0-9a-f]{24}")
_ENTRY = re.compile(r"[0-9a-f]{24}\.(index|sound|inflated|survey)|\.[0-9a-f]{24}\.[a-z]+\.[0-9a-f]{12}\.(partial)")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([KMGT])(i?))?B?", re.I)


def folder() -> str:
    """``PLAIT_CACHE_DIR``, or plait's place in the user's cache folder."""
    if chosen := os.environ.get("PLAIT_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA", "~")}.get(sys.platform, "~/.cache")
    return os.path.join(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual), "plait")


def _size_setting(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if (match := _SIZE.fullmatch(text)) is None:
        raise faults.outside(ValueError(f"{name} must be a size such as 500MB or 20GB, not {text!r}."))
    number, prefix, binary = match.groups("")
    return int(float(number) * (1024 if binary else 1000) ** " KMGT".index(prefix.upper() or " "))


def size_text(size: float) -> str:
    """Such as ``1.5 GB``."""
    power = next((power for power in range(5) if size < 999.5 * 1000**power), 5)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def memory_bytes() -> int:
    """The memory that this process may use, or 0 where that is not known."""
    return usable_memory()


def limit() -> int:
    """The most bytes of inflated and downloaded copies that the folder holds: ``PLAIT_CACHE_SIZE``."""
    chosen = _size_setting("PLAIT_CACHE_SIZE")
    return DEFAULT_BYTES if chosen is None else chosen


def block_limit() -> int:
    """The most bytes of remote files that a dataset holds in memory: ``PLAIT_BLOCK_CACHE_SIZE``."""
    chosen = _size_setting("PLAIT_BLOCK_CACHE_SIZE")
    return min(limit(), DEFAULT_BLOCK_BYTES, memory_bytes() // 4 or DEFAULT_BLOCK_BYTES) if chosen is None else chosen


def block_ceiling() -> int:
    """How far a shuffle that needs more may go past `block_limit`: not at all, if the user has set that."""
    if _size_setting("PLAIT_BLOCK_CACHE_SIZE") is not None:
        return block_limit()
    return min(limit(), DEFAULT_BLOCK_BYTES, memory_bytes() * 3 // 4 or DEFAULT_BLOCK_BYTES)


def _digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=12).hexdigest()


def entry(identity: object, version: object, kind: str) -> str:
    """The path for what is derived from one version of some data. The name gives nothing of either away."""
    return os.path.join(folder(), _digest(identity), f"{_digest(version)}.{kind}")


def create(path: str) -> AtomicFile | None:
    """A new entry in place of those for earlier versions of the data, or None if the folder cannot be written."""
    parent, name = os.path.split(path)
    try:
        os.makedirs(parent, exist_ok=True)
        for other in os.listdir(parent):
            if not other.startswith((".", name.partition(".")[0])):
                with faults.suppress(OSError):
                    os.unlink(os.path.join(parent, other))
        return AtomicFile(path)
    except OSError as error:
        faults.pass_on_interrupt(error)
        return None


def store(path: str, *pieces: bytes | memoryview) -> None:
    """Writes an entry that carries its own checksum. Failing to is no error: it is rebuilt next time."""
    if target := create(path):
        with faults.suppress(OSError), target:
            target.file.writelines(pieces)
            target.commit(durable=False)


@contextlib.contextmanager
def building(path: str, wait: bool = True) -> Iterator[bool]:
    """Keeps other processes from building an entry meanwhile, where there are locks. Look for it again inside.

    Without `wait`, it gives False if another is building it now.
    """
    parent, held = os.path.dirname(path), None
    with contextlib.ExitStack() as stack:
        with faults.suppress(OSError):
            os.makedirs(parent, exist_ok=True)
            held = stack.enter_context(locked(os.path.join(parent, _LOCK), carry_on if wait else None))
            # With the lock held, whatever is half written is from a process that was killed.
            for name in os.listdir(parent) if held else ():
                if name.endswith(PARTIAL):
                    os.unlink(os.path.join(parent, name))
        yield held is not False


class Entry(NamedTuple):
    """A file in the cache. Its `kind` is "index", "sound" (an index past damage), "inflated", "survey" or "partial"."""

    path: str
    kind: str
    size: int
    used: float


def _inside(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as found:
            return [item for item in found if not item.is_symlink()]
    except OSError as error:
        faults.pass_on_interrupt(error)
        return []


def _folders() -> list[str]:
    return [item.path for item in _inside(folder()) if _FOLDER.fullmatch(item.name) and item.is_dir()]


def entries() -> list[Entry]:
    """plait's own files in the folder, which may hold other people's too."""
    found = []
    for item in (item for parent in _folders() for item in _inside(parent)):
        if (match := _ENTRY.fullmatch(item.name)) and item.is_file():
            with faults.suppress(OSError):
                found.append(Entry(item.path, match[1] or match[2], item.stat().st_size, item.stat().st_mtime))
    return found


def clear() -> list[Entry]:
    """Removes plait's own files and no others, and returns those that it removed."""
    removed = []
    for found in entries():
        with faults.suppress(FileNotFoundError):
            os.unlink(found.path)
            removed.append(found)
    for parent in _folders():
        with faults.suppress(OSError):
            os.unlink(os.path.join(parent, _LOCK))
        with faults.suppress(OSError):
            os.rmdir(parent)
    return removed


def too_large(name: str, most: int) -> ValueError:
    reason = (
        f"{printable(name)} needs a plain local copy for this, and with it the dataset's copies exceed the cache "
        f"size of {size_text(most)}. Raise PLAIT_CACHE_SIZE, or only read the files in order."
    )
    return faults.outside(ValueError(reason))


class Allowance:
    """Keeps the copies that one dataset needs within `limit`, and removes the stalest others to make room."""

    def __init__(self) -> None:
        self._limit, self._spent = limit(), 0
        self._ours: set[str] = set()
        self._others: dict[str, int] | None = None
        self._others_bytes = 0
        self._lock = locks.new_lock()

    def reuse(self, name: str, path: str, size: int) -> None:
        """Counts a copy that is already there."""
        with faults.suppress(OSError):
            os.utime(path)
        with self._lock:
            if path not in self._ours:
                self._ours.add(path)
                self._others_bytes -= (self._others or {}).pop(path, 0)
                self._count(name, size)

    def spend(self, name: str, path: str, size: int) -> None:
        """Counts bytes that are about to be written to a new copy."""
        with self._lock:
            self._ours.add(path)
            self._count(name, size)
            if self._others is None:
                copies = [found for found in entries() if found.kind == "inflated" and found.path not in self._ours]
                self._others = {found.path: found.size for found in sorted(copies, key=lambda found: -found.used)}
                self._others_bytes = sum(self._others.values())
            while self._others and self._spent + self._others_bytes > self._limit:
                stalest, freed = self._others.popitem()
                self._others_bytes -= freed
                with faults.suppress(OSError):
                    os.unlink(stalest)

    def refund(self, size: int) -> None:
        with self._lock:
            self._spent -= size

    def _count(self, name: str, size: int) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise too_large(name, self._limit)
