"""Objects behind URLs: requests that are retried, errors that give no credential away, and reading ahead."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, TypeVar

from plait._core import faults
from plait._core.errors import DataLossError, printable
from plait._runtime.threads import POLL_SECONDS, Check, Task, ThreadPool, carry_on
from plait._storage import cache_folder, urls
from plait._storage.fsspec_stores import MOST_REQUESTS, connect, disconnect
from plait._storage.store import Info, ReplacedError, Store

T = TypeVar("T")
Options = Mapping[str, Any] | None  # the user's storage_options

ATTEMPTS = 7
FIRST_PAUSE_SECONDS = 0.25
BLOCK_BYTES = 4 << 20
AHEAD_BYTES = 32 << 20
REPLACED = "the object was replaced after the dataset was built. Build it again to read the new version."
# By name, so that no client is imported to ask: Python's, then aiohttp's, botocore's, and those of httpx and requests.
_PASSING = frozenset({
    "ConnectionError", "TimeoutError", "IncompleteRead", "EOFError", "error_temp",
    "ClientConnectionError", "ClientPayloadError",
    "HTTPClientError", "IncompleteReadError", "ResponseParserError",
    "TransportError", "Timeout", "ChunkedEncodingError",
})  # fmt: skip
_LASTING = frozenset({"SSLCertVerificationError", "ClientSSLError"})
_DENIED = frozenset({"PermissionError", "NoCredentialsError", "PartialCredentialsError", "RefreshError"})

requests = ThreadPool("plait-fetch", MOST_REQUESTS)


def as_options(options: Any) -> dict[str, Any]:
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(options).__name__}.")
    return dict(options or {})


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error of aiohttp, botocore, gcsfs, adlfs or huggingface_hub."""
    for cause in (error, error.__cause__):
        response = getattr(cause, "response", None)
        found = [getattr(cause, name, None) for name in ("status", "status_code")]
        found.append(getattr(response, "status_code", None))
        if isinstance(response, dict):
            found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
        elif not hasattr(cause, "status"):
            found.append(getattr(cause, "code", None))
        for status in found:
            if isinstance(status, int) and 300 <= status < 600:
                return status
    return 403 if type(error) is OSError and str(error).startswith("Forbidden") else None


class Address:
    """A URL with its storage options. Only `name` may be shown."""

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        self.url, self.options, self.name = url, options or {}, urls.shown(url)
        self._connection: tuple[int, Store, str] | None = None
        self._threads = threading.local()

    def __repr__(self) -> str:
        return f"Address({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Address, (self.url, self.options)

    def _connect(self, check: Check) -> tuple[Store, str]:
        found = getattr(self._threads, "connection", None) or self._connection
        if found is None or found[0] != os.getpid():
            found = os.getpid(), *connect(self.url, self.options, check)
            if found[1].sharing == "own":
                self._threads.connection = found
            else:
                self._connection = found
        return found[1:]

    def _hang_up(self) -> None:
        if found := vars(self._threads).pop("connection", None):
            disconnect(found[1])

    def encoding(self, info: Info) -> tuple[str, bool]:
        """The object's Content-Encoding, once some of it has been read, and whether the store's clients undo that."""
        store = self._connection and self._connection[1]
        return (info.encoding or store.encoding, store.decodes) if store else (info.encoding, False)

    def _explain(self, error: Exception) -> tuple[Exception, bool]:
        """A new error, since the client's may hold credentials, and whether another try could succeed."""
        status, kinds = _status(error), _kinds(error)
        name, said = printable(self.name), urls.scrub(str(error), self.url, self.options)
        detail = printable(f"{type(error).__name__}{f', HTTP {status}' if status else ''}: {said[:300]}".rstrip(": "))
        if isinstance(error, ReplacedError) or status == 416:
            return DataLossError(REPLACED if status else str(error) or REPLACED, self.name), False
        if isinstance(error, ImportError):
            return ImportError(said), False
        if isinstance(error, FileNotFoundError) or status in (404, 410):
            return FileNotFoundError(f"{name} does not exist."), False
        if kinds & _DENIED or status in (401, 403):
            return PermissionError(f"Access to {name} is denied ({detail}). Check the credentials."), False
        if (kinds & _PASSING and not kinds & _LASTING) or status in (408, 429) or (status or 0) >= 500:
            return OSError(f"Gave up on {name} after {ATTEMPTS} tries ({detail})."), True
        if isinstance(error, TypeError | ValueError) and not isinstance(error, OSError):
            return ValueError(f"Cannot use {name} ({detail}). Check the URL and storage_options."), False
        return OSError(f"A request for {name} failed ({detail})."), False

    def attempts(self, work: Callable[[Store, str], Iterator[T]], check: Check = carry_on) -> Generator[T, None, None]:
        """What the work yields, calling it again after a passing fault. Progress renews its tries."""
        failures = 0
        while True:
            check()
            try:
                for item in work(*self._connect(check)):
                    failures = 0
                    yield item
                return
            except Exception as error:
                faults.pass_on_interrupt(error)
                failure, passing = self._explain(error)
                # A name that leads nowhere may be one element's own fault. Whoever knows better marks it.
                if not isinstance(failure, FileNotFoundError) and "InvalidURL" not in _kinds(error):
                    faults.outside(failure)
                    self._hang_up()
            # Raised out here, it has no context.
            failures += 1
            if not passing or failures == ATTEMPTS:
                raise failure
            # The jitter keeps ranks from coming back together. It leaves the user's `random` alone.
            until = time.monotonic() + FIRST_PAUSE_SECONDS * 2 ** (failures - 1) * (0.5 + os.urandom(1)[0] / 510)
            while (left := until - time.monotonic()) > 0:
                check()
                time.sleep(min(left, POLL_SECONDS))

    def call(self, work: Callable[[Store, str], T], check: Check = carry_on) -> T:
        (result,) = self.attempts(lambda store, path: iter([work(store, path)]), check)
        return result

    def stat(self, check: Check = carry_on) -> Info | None:
        """None for a folder."""
        return self.call(lambda store, path: store.stat(path, check), check)

    def stat_file(self, check: Check = carry_on) -> Info:
        """As `stat`, where a folder is an error."""
        if (info := self.stat(check)) is None:
            raise IsADirectoryError(f"{self.name} is a folder.")
        return info

    def pieces(self, info: Info, start: int, stop: int, check: Check = carry_on) -> Generator[bytes, None, None]:
        """Exactly that range of that version."""

        def rest(store: Store, path: str) -> Iterator[bytes]:
            nonlocal start
            if start < stop:
                for piece in filter(None, store.get(path, info, start, stop, check)):
                    start += len(piece)
                    yield piece
            if start < stop:
                raise ConnectionError(f"the reply ended {stop - start} bytes early")

        return self.attempts(rest, check)

    def read(self, info: Info, start: int, stop: int, check: Check = carry_on) -> bytes:
        return b"".join(self.pieces(info, start, stop, check))


@contextlib.contextmanager
def needed() -> Iterator[None]:
    """Around the use of a file that a dataset was built on. If it has vanished, that is no element's fault."""
    try:
        yield
    except OSError as error:
        faults.outside(error)
        raise


class Download(io.RawIOBase):
    """An object as a file to be read in order. The further it is read, the more blocks it fetches ahead."""

    def __init__(self, address: Address, info: Info, check: Check = carry_on) -> None:
        self._tasks: deque[Task[bytes]] = deque()
        self._whole: Generator[bytes, None, None] | None = None
        self._address, self._info, self._check = address, info, check
        ahead = min(AHEAD_BYTES, cache_folder.block_limit())
        self._block_bytes = max(min(BLOCK_BYTES, ahead // 4), 1 << 12)
        self._most = max(ahead // self._block_bytes, 1)
        self._restart(0)

    def _restart(self, offset: int) -> None:
        self._cancel()
        self._block, self._begin, self._offset = b"", offset, offset
        self._asked, self._depth = offset, 1
        if self._info.ranges:
            self._ask()
        else:
            self._whole = self._address.pieces(self._info, offset, self._info.size, self._check)

    def _ask(self) -> None:
        while len(self._tasks) < self._depth and self._asked < self._info.size:
            start, self._asked = self._asked, min(self._asked + self._block_bytes, self._info.size)
            self._tasks.append(requests.submit(functools.partial(self._address.read, self._info, start, self._asked)))

    def _next_block(self) -> bytes:
        if self._whole is not None:
            # At least a file's head, so that looking at that and going back needs no second request.
            block = next(self._whole)
            while len(block) < 1 << 12 and (piece := next(self._whole, b"")):
                block += piece
            return block
        if self._block:
            self._depth = min(4 * self._depth, self._most)
            self._ask()
        block = self._tasks[0].result(self._check)
        self._tasks.popleft()
        return block

    def read(self, size: int | None = -1) -> bytes:
        stop = self._info.size if size is None or size < 0 else min(self._offset + size, self._info.size)
        parts = []
        while self._offset < stop:
            if self._offset == self._begin + len(self._block):
                with needed():
                    self._block, self._begin = self._next_block(), self._offset
            elif self._whole is None and self._depth == 1 and self._offset > self._begin + len(self._block) // 8:
                self._depth = 2
                self._ask()
            parts.append(self._block[self._offset - self._begin : stop - self._begin])
            self._offset += len(parts[-1])
        return b"".join(parts)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        offset += (0, self._offset, self._info.size)[whence]
        if not self._begin <= offset <= self._begin + len(self._block):
            self._restart(offset)
        self._offset = offset
        return offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _cancel(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()
        self._whole = None

    def close(self) -> None:
        self._cancel()
        self._block = b""
        super().close()
