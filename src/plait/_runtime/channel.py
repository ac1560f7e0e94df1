"""Messages between a process and its worker, and the nameless shared memory that carries the large ones.

Memory with no name is freed by the kernel when its last user ends, however that happens. It is written with system
calls, so running out of it is an error to fall back from, where a store to a mapping would be SIGBUS.
"""

from __future__ import annotations

import array
import io
import mmap
import os
import socket
import struct
import tempfile
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np

# Whether the parts are in shared memory, and how many there are. Their sizes follow.
_HEADER = struct.Struct("qq")
# Less than a socket's buffer, so that sending never waits for the other side.
_LEAST_SHARED = 32 << 10
# Memory beyond this is given back after each message.
_MOST_KEPT = 64 << 20
_MOST_PARTS = 1024
_ALIGNMENT = 64


def nameless_memory() -> BinaryIO:
    """An empty file in memory, outside /dev/shm and its size limit; where there is no such thing, on disk."""
    try:
        return io.FileIO(os.memfd_create("plait"), "r+")
    except (AttributeError, OSError):
        return tempfile.TemporaryFile(buffering=0)


def _transfer(move: Callable[[int, Any, int], int], file: int, parts: Sequence[Any], offset: int = 0) -> None:
    """Runs `os.preadv` or `os.pwritev` until all the parts are done."""
    views, at = [memoryview(part) for part in parts if len(part)], 0
    while at < len(views):
        done = move(file, views[at : at + _MOST_PARTS], offset)
        if not done:
            raise EOFError
        offset += done
        while at < len(views) and done >= len(views[at]):
            done, at = done - len(views[at]), at + 1
        if done:
            views[at] = views[at][done:]


def publish(parts: Sequence[Any]) -> BinaryIO:
    """A nameless file with a copy of the parts, which any number of workers can `view`."""
    sizes = array.array("q", [len(parts), *map(len, parts)]).tobytes()
    padded = [piece for part in (sizes, *parts) for piece in (part, bytes(-len(part) % _ALIGNMENT))]
    file = nameless_memory()
    try:
        _transfer(os.pwritev, file.fileno(), padded)
    except OSError:
        file.close()
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - the caller closes it
        _transfer(os.pwritev, file.fileno(), padded)
    return file


def view(file: int) -> list[memoryview]:
    """The published parts. Their pages are shared until they are written to."""
    memory = memoryview(mmap.mmap(file, 0, access=mmap.ACCESS_COPY))
    (count,) = struct.unpack_from("q", memory)
    parts, offset = [], 0
    for size in (8 + 8 * count, *struct.unpack_from(f"{count}q", memory, 8)):
        parts.append(memory[offset : offset + size])
        offset += size + -size % _ALIGNMENT
    return parts[1:]


class Channel:
    """One end of a conversation in which the sides take turns, so that one piece of memory serves both."""

    def __init__(self, connection: socket.socket, memory: BinaryIO) -> None:
        self.connection, self._memory = connection, memory

    def send(self, parts: Sequence[Any]) -> None:
        sizes = array.array("q", map(len, parts))
        large = sum(sizes) >= _LEAST_SHARED
        shared = large and self._share(parts)
        header = _HEADER.pack(shared, len(parts)) + sizes.tobytes()
        for piece in [header] if shared else [header, *parts] if large else [b"".join([header, *parts])]:
            self.connection.sendall(piece, getattr(socket, "MSG_NOSIGNAL", 0))

    def _share(self, parts: Sequence[Any]) -> bool:
        try:
            _transfer(os.pwritev, self._memory.fileno(), parts)
        except OSError:
            self._memory.truncate(0)
            return False
        return True

    def receive(self) -> list[Any]:
        """The next message, in memory of its own.

        Raises:
            EOFError: The other side has ended.
        """
        shared, count = _HEADER.unpack(self._read(_HEADER.size))
        sizes = struct.unpack(f"{count}q", self._read(8 * count))
        if not shared:
            return [self._read(size) for size in sizes]
        parts = [np.empty(size, np.uint8) for size in sizes]
        _transfer(os.preadv, self._memory.fileno(), parts)
        if sum(sizes) > _MOST_KEPT:
            self._memory.truncate(_MOST_KEPT)
        return parts

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        left = memoryview(data)
        while left:
            count = self.connection.recv_into(left)
            if not count:
                raise EOFError
            left = left[count:]
        return data

    def close(self) -> None:
        self.connection.close()
        self._memory.close()
