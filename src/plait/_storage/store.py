"""What plait asks of a store, and how any fsspec file system gives it. Each method makes one try."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from plait._core import faults
from plait._core.system import locks
from plait._runtime.threads import POLL_SECONDS, Check
from plait._storage.atomic import PARTIAL

_LOT_BYTES = 16 << 20
_TAGS = ("generation", "ETag", "etag")
_TIMES = ("mtime", "LastModified", "last_modified", "updated", "created", "date_time")

# Pieces of an object, each with its offset.
Body = AsyncGenerator[tuple[int, bytes], None]

# File systems over other files may share one open file, whichever instance they are reached by.
_one_at_a_time = locks.new_lock()


class Info(NamedTuple):
    """One version of an object.

    Args:
        tag: Changes when the object does. It is empty if the store has nothing that would.
        encoding: The Content-Encoding of its stored bytes, where the store says so beforehand.
        pin: Where to ask for this very version.
    """

    size: int
    tag: str
    ranges: bool = True
    encoding: str = ""
    pin: str = ""


class ReplacedError(Exception):
    """The object is no longer the version that was asked for, or its server cannot show that it is."""


class RecodedError(OSError):
    def __init__(self) -> None:
        super().__init__(
            "the reply does not fit the object's size or encoding, as when a server inflates or compresses it on the "
            "way. Store it with no Content-Encoding, or download it first"
        )


def encoding_name(header: str | None) -> str:
    """A Content-Encoding that compresses. Uploaders also leave such things as ``utf-8`` and ``aws-chunked`` there."""
    names = [name.strip().removeprefix("x-") for name in (header or "").lower().split(",")]
    return ", ".join(name for name in names if name in ("gzip", "deflate", "br", "zstd", "compress"))


def info_of(details: Mapping[str, Any]) -> Info:
    value = next((details[key] for key in _TAGS + _TIMES if details.get(key)), "")
    tag = str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
    return Info(int(details["size"]), tag, encoding=encoding_name(details.get("contentEncoding")))


def cut_to_range(data: bytes, info: Info, start: int, stop: int) -> bytes:
    """A reply that does not say which part it is: the whole object, or else no more than was asked for."""
    if len(data) == info.size:
        return data[start:stop]
    if len(data) > stop - start:
        raise RecodedError
    return data


class Store:
    """Any file system, through the methods that they all have.

    Args:
        sharing: ``"free"`` if threads may use it at once, ``"own"`` if each needs its own, or ``"turns"``.

    Attributes:
        encoding: The Content-Encoding of the last reply.
        decodes: Whether the store's own clients undo that.
    """

    encoding, decodes = "", False

    def __init__(self, fs: Any, sharing: str = "free") -> None:
        self.fs, self.sharing = fs, sharing

    def _call(self, method: str, check: Check, *arguments: Any, **options: Any) -> Any:
        with turn(self.sharing, check):
            return getattr(self.fs, method)(*arguments, **options)

    def stat(self, path: str, check: Check) -> Info | None:
        """None for a folder."""
        self.fs.invalidate_cache(path)
        details = self._call("info", check, path)
        return None if details["type"] == "directory" else info_of(details)

    def ls(self, folder: str, check: Check) -> dict[str, Info | bool]:
        """What is in a folder: each file's version if the listing gives it, or else whether the name is a file's."""
        self.fs.invalidate_cache(folder)
        return {
            details["name"]: details["type"] != "directory"
            and (info_of(details) if any(map(details.get, _TAGS)) else True)
            for details in self._call("ls", check, folder, detail=True)
        }

    def _range(self, path: str, start: int, stop: int | None) -> bytes:
        import fsspec

        if type(self.fs).cat_file is not fsspec.AbstractFileSystem.cat_file or "cat_file" in vars(self.fs):
            return bytes(self.fs.cat_file(path, start=start, end=stop))
        with self.fs.open(path, "rb") as file:
            # It would fetch megabytes beyond the range, which nothing then reads.
            if isinstance(getattr(file, "cache", None), fsspec.caching.ReadAheadCache):
                file.cache.blocksize = 0
            file.seek(start)
            return bytes(file.read() if stop is None else file.read(stop - start))

    def get(self, path: str, info: Info, start: int, stop: int, check: Check) -> Generator[bytes, None, None]:
        """A range of that version of the object, in pieces, which may fall short."""
        with turn(self.sharing, check):
            # The last range is left open, to find out if there is more than the size says.
            data = self._range(path, start, stop if stop < info.size else None)
        if self.stat(path, check) != info:
            raise ReplacedError
        yield cut_to_range(data, info, start, stop)

    def put(self, local: str, path: str) -> None:
        if self.fs.async_impl:
            # These are the object stores, where an upload appears whole or not at all.
            self.fs.put_file(local, path)
            return
        folder, slash, name = path.rpartition("/")
        partial = f"{folder}{slash}.{name[:60]}.{os.urandom(6).hex()}{PARTIAL}"
        try:
            self.fs.put_file(local, partial)
            self.fs.mv(partial, path)
        except BaseException:
            with faults.suppress(Exception):
                self.fs.rm_file(partial)
            raise


@contextlib.contextmanager
def turn(sharing: str, check: Check) -> Iterator[None]:
    """Keeps other threads from the file systems that they must take turns at."""
    if sharing != "turns":
        yield
        return
    while not _one_at_a_time.acquire(timeout=POLL_SECONDS):
        check()
    try:
        yield
    finally:
        _one_at_a_time.release()


class Streaming(Store):
    """A file system whose replies are read on fsspec's event loop, where waiting for one can be given up."""

    def _body(self, path: str, info: Info, start: int, stop: int) -> Body:
        raise NotImplementedError

    def _wait(self, coroutine: Any, check: Check) -> Any:
        import asyncio
        import concurrent.futures

        future = asyncio.run_coroutine_threadsafe(coroutine, self.fs.loop)
        try:
            while not concurrent.futures.wait([future], POLL_SECONDS).done:
                check()
            return future.result()
        finally:
            future.cancel()

    def _call(self, method: str, check: Check, *arguments: Any, **options: Any) -> Any:
        return self._wait(getattr(self.fs, f"_{method}")(*arguments, **options), check)

    def get(self, path: str, info: Info, start: int, stop: int, check: Check) -> Generator[bytes, None, None]:
        # If this is dropped halfway, the event loop closes the body.
        body = self._body(path, info, start, stop)

        async def lot() -> tuple[list[bytes], bool]:
            pieces, held = [], 0
            async for offset, data in body:
                if offset + len(data) > info.size:
                    await body.aclose()
                    raise RecodedError
                if offset > stop:
                    await body.aclose()
                elif piece := data[max(start - offset, 0) : stop - offset]:
                    pieces.append(piece)
                    if (held := held + len(piece)) > _LOT_BYTES and offset + len(data) < stop:
                        return pieces, True
            return pieces, False

        more = True
        while more:
            pieces, more = self._wait(lot(), check)
            yield from pieces


def place(content_range: str | None) -> tuple[int, int | None]:
    """Where a reply starts in the object, and the object's size if it says. Without the header, it is the whole."""
    if not content_range:
        return 0, None
    span, _, total = content_range.rpartition(" ")[2].partition("/")
    return int(span.partition("-")[0].strip("*") or 0), int(total) if total.isdecimal() else None


def start_of(content_range: str | None, length: int | None, info: Info, start: int) -> int:
    """Where a reply starts, having checked that it is of an object of the right size and leaves nothing out."""
    offset, size = place(content_range) if content_range else (0, length)
    if size not in (None, info.size):
        raise ReplacedError
    if offset > start:
        raise OSError("the server sent a later part of the object than was asked for")
    return offset


def same_tag(tag: str, info: Info) -> bool:
    """True also if either is missing. Proxies weaken a tag when they pass it on."""
    ours, theirs = (text.removeprefix("W/").strip('"') for text in (info.tag, tag))
    return not (ours and theirs) or ours == theirs
