"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO, Self

from plait._core import faults

PARTIAL = ".partial"


class Unfinished:
    """A temporary `file` that is put in place by `commit`. Leaving a ``with`` by an error discards it."""

    file: BinaryIO
    _temporary: str
    _process: int

    def commit(self, durable: bool = True) -> None:
        raise NotImplementedError

    def discard(self) -> None:
        if os.getpid() != self._process:
            return
        with faults.suppress(OSError):
            self.file.close()
        with faults.suppress(OSError):
            os.unlink(self._temporary)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is not None:
            self.discard()
        elif not self.file.closed:
            self.commit()


class AtomicFile(Unfinished):
    """A hidden file beside the path, which `commit` renames."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)
        folder, name = os.path.split(self.path)
        if os.path.isdir(self.path):
            raise faults.outside(IsADirectoryError(f"{path} is a folder."))
        if not os.path.isdir(folder):
            raise faults.outside(FileNotFoundError(f"Cannot write {path}: the folder {folder} does not exist."))
        self._temporary = os.path.join(folder, f".{name[:60]}.{os.urandom(6).hex()}{PARTIAL}")
        self._process = os.getpid()
        self.file = open(self._temporary, "x+b", buffering=1 << 18)  # noqa: SIM115

    def commit(self, durable: bool = True) -> None:
        """Puts the file in place. One that can be rebuilt, and carries a checksum, need not be `durable`."""
        try:
            self.file.flush()
            if durable:
                os.fsync(self.file.fileno())
            self.file.close()
            os.replace(self._temporary, self.path)
        except BaseException as error:
            self.discard()
            faults.outside(error)
            raise


def sync_folder(path: str) -> None:
    """Makes the folder's renames last through a power cut, where the file system can."""
    with faults.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def locked(path: str, waiting: Callable[[], None] | None) -> Iterator[bool | None]:
    """Holds a lock file, which the system frees if the process is killed. It gives None where there are no locks.

    While another has it, `waiting` is called again and again. With none, it gives False at once.
    """
    if sys.platform == "win32":
        yield None
        return
    import fcntl

    with open(path, "ab") as file:
        held: bool | None = False
        while held is False:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = True
            except BlockingIOError:
                if waiting is None:
                    break
                waiting()
                time.sleep(0.01)
            except OSError as error:
                faults.pass_on_interrupt(error)
                held = None
        try:
            yield held
        finally:
            # Closing is not enough: a process that was forked meanwhile has the file open too.
            if held:
                fcntl.flock(file, fcntl.LOCK_UN)
