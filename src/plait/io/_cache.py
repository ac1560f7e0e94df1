"""plait's cache folder: indexes, surveys and inflated copies. Everything in it can be rebuilt."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator

from plait.io._atomic import AtomicFile


def folder() -> str:
    """``PLAIT_CACHE_DIR``, or plait's place in the user's cache folder."""
    if chosen := os.environ.get("PLAIT_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA", "~")}.get(sys.platform, "~/.cache")
    return os.path.join(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual), "plait")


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
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(parent, other))
        return AtomicFile(path)
    except OSError:
        return None


def store(path: str, *pieces: bytes | memoryview) -> None:
    """Writes an entry that carries its own checksum. Failing to is no error: it is rebuilt next time."""
    if target := create(path):
        with contextlib.suppress(OSError), target:
            target.file.writelines(pieces)
            target.commit(durable=False)


@contextlib.contextmanager
def building(path: str) -> Iterator[None]:
    """Makes other processes wait while an entry is built, where the file system has locks. Look for it again inside."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                lock = stack.enter_context(open(os.path.join(os.path.dirname(path), ".lock"), "ab"))
                fcntl.flock(lock, fcntl.LOCK_EX)
                # A forked child shares the lock, so closing the file might not let go of it.
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)
        yield
