"""What plait asks of an fsspec file system. Each method here makes one try; `_remote` retries and explains.

fsspec's ``cat_file`` says neither which version it read nor whether the server honoured the range, so for S3 and
HTTP the request is made on the file system's own client, whose reply says both.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncGenerator, Generator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from plait._core.extras import require
from plait._runtime.threads import POLL_SECONDS, Check
from plait._storage.atomic import PARTIAL
from plait._storage.urls import is_http

MOST_REQUESTS = 32
CONNECT_SECONDS = 10.0
READ_SECONDS = 30.0
_LOT_BYTES = 16 << 20
_TAGS = ("generation", "ETag", "etag")
_TIMES = ("mtime", "LastModified", "last_modified", "updated", "created", "date_time")
_EXTRAS = {"s3": ("s3fs", "s3"), "s3a": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}

# Pieces of an object, each with its offset.
_Body = AsyncGenerator[tuple[int, bytes], None]


class Info(NamedTuple):
    """One version of an object. Its `tag` changes when it does, or is empty if the store has nothing that would."""

    size: int
    tag: str
    ranges: bool = True


class ReplacedError(Exception):
    """The object is no longer the version that was asked for."""


def _tag(details: Mapping[str, Any]) -> str:
    value = next((details[key] for key in _TAGS + _TIMES if details.get(key)), "")
    return str(value.timestamp() if isinstance(value, datetime) else value).strip('"')


class Store:
    """Any file system, through the methods that they all have."""

    def __init__(self, fs: Any) -> None:
        self.fs = fs

    def stat(self, path: str, check: Check) -> Info | None:
        """None for a folder."""
        self.fs.invalidate_cache(path)
        details = self.fs.info(path)
        return None if details["type"] == "directory" else Info(int(details["size"]), _tag(details))

    def ls(self, folder: str) -> dict[str, Info | bool]:
        """What is in a folder: each file's version if the listing gives it, or else whether the name is a file's."""
        self.fs.invalidate_cache(folder)
        return {
            details["name"]: details["type"] != "directory"
            and (Info(int(details["size"]), _tag(details)) if any(map(details.get, _TAGS)) else True)
            for details in self.fs.ls(folder, detail=True)
        }

    def get(self, path: str, info: Info, start: int, stop: int, check: Check) -> Generator[bytes, None, None]:
        """A range of that version of the object, in pieces, which may fall short."""
        data = self.fs.cat_file(path, start=start, end=stop)
        if self.stat(path, check) != info:
            raise ReplacedError
        yield data[start:stop] if len(data) == info.size else data[: stop - start]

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
            with contextlib.suppress(Exception):
                self.fs.rm_file(partial)
            raise


class _Streaming(Store):
    """A file system whose replies are read on fsspec's event loop."""

    def _body(self, path: str, info: Info, start: int, stop: int) -> _Body:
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

    def get(self, path: str, info: Info, start: int, stop: int, check: Check) -> Generator[bytes, None, None]:
        # If this is dropped halfway, the event loop closes the body.
        body = self._body(path, info, start, stop)

        async def lot() -> tuple[list[bytes], bool]:
            pieces, held = [], 0
            async for offset, data in body:
                if offset > stop:
                    await body.aclose()
                elif piece := data[max(start - offset, 0) : stop - offset]:
                    pieces.append(piece)
                    if (held := held + len(piece)) > _LOT_BYTES:
                        return pieces, True
            return pieces, False

        more = True
        while more:
            pieces, more = self._wait(lot(), check)
            yield from pieces


def _place(content_range: str | None) -> tuple[int, int | None]:
    """Where a reply starts in the object, and the object's size if it says. Without the header, it is the whole."""
    if not content_range:
        return 0, None
    span, _, total = content_range.rpartition(" ")[2].partition("/")
    return int(span.partition("-")[0].strip("*") or 0), int(total) if total.isdecimal() else None


def _start_of(content_range: str | None, tag: str, info: Info, start: int) -> int:
    """Where a reply starts, having checked that it is of the right version and leaves nothing out."""
    offset, size = _place(content_range)
    if size not in (None, info.size) or (tag and info.tag and tag.strip('"') != info.tag):
        raise ReplacedError
    if offset > start:
        raise OSError("the server sent a later part of the object than was asked for")
    return offset


class S3(_Streaming):
    async def _body(self, path: str, info: Info, start: int, stop: int) -> _Body:
        bucket, key, version = self.fs.split_path(path)
        more = {**self.fs.req_kw, **({"VersionId": version} if version else {})}
        reply = await self.fs._call_s3("get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}", **more)
        try:
            offset = _start_of(reply.get("ContentRange"), reply.get("ETag", ""), info, start)
            while data := await reply["Body"].read(1 << 20):
                yield offset, data
                offset += len(data)
        finally:
            reply["Body"].close()


class HTTP(_Streaming):
    async def _request(self, url: str, start: int, stop: int) -> Any:
        import aiohttp

        settings = {"auto_decompress": False, **self.fs.kwargs}
        if "timeout" not in self.fs.client_kwargs:
            # aiohttp's default limits the whole transfer, however well it is going.
            settings.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS))
        wanted = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        settings["headers"] = {**settings.get("headers", {}), **wanted}
        return await (await self.fs.set_session()).get(self.fs.encode_url(url), **settings)

    @staticmethod
    def _tag(reply: Any) -> str:
        return str(reply.headers.get("ETag") or reply.headers.get("Last-Modified") or "").strip('"')

    def stat(self, path: str, check: Check) -> Info | None:
        # fsspec's `info` reports every failure as a missing file, and a URL that is signed for GET refuses HEAD.
        async def ask() -> Info:
            async with await self._request(path, 0, 1) as reply:
                if reply.status == 416:
                    return Info(0, self._tag(reply))
                reply.raise_for_status()
                ranges = reply.status == 206
                size = _place(reply.headers.get("Content-Range"))[1] if ranges else reply.content_length
                if size is None and ranges:
                    raise OSError("the server does not say how large the object is")
                if size is None:
                    size = 0
                    async for data in reply.content.iter_any():
                        size += len(data)
                return Info(size, self._tag(reply), ranges)

        return None if path.endswith("/") else self._wait(ask(), check)

    def ls(self, folder: str) -> dict[str, Info | bool]:
        # Links with a query string are a listing's own, for sorting it.
        return {name: kind for name, kind in super().ls(folder.rstrip("/") + "/").items() if "?" not in name}

    async def _body(self, path: str, info: Info, start: int, stop: int) -> _Body:
        async with await self._request(path, start, stop) as reply:
            reply.raise_for_status()
            if reply.status != 206 and reply.content_length not in (None, info.size):
                raise ReplacedError
            content_range = reply.headers.get("Content-Range") if reply.status == 206 else None
            offset = _start_of(content_range, self._tag(reply), info, start)
            async for data in reply.content.iter_any():
                yield offset, data
                offset += len(data)


def connect(url: str, options: Mapping[str, Any]) -> tuple[Store, str]:
    """The store of a URL, and the path in it. fsspec keeps one file system for each process and set of options."""
    protocol = url.partition(":")[0]
    fsspec = require("fsspec", "Reading or writing a URL", "fsspec", "remote")
    if is_http(url):
        require("aiohttp", "Reading over HTTP", "aiohttp", "remote")
        return HTTP(fsspec.filesystem("http", **{"use_listings_cache": False, **options})), url
    if protocol in _EXTRAS:
        package, extra = _EXTRAS[protocol]
        require(package, f"A {protocol}:// URL", package, extra)
    if protocol not in ("s3", "s3a"):
        fs, path = fsspec.core.url_to_fs(url, **options)
        return Store(fs), path
    settings = {"use_listings_cache": False, **fsspec.config.conf.get("s3", {}), **options}
    # The retries of botocore, s3fs and plait would multiply, so only plait's are left.
    ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 2 * MOST_REQUESTS}
    settings["config_kwargs"] = {**ours, **(settings.get("config_kwargs") or {})}
    fs = fsspec.filesystem("s3", **settings)
    fs.retries = 1
    return S3(fs), fs._strip_protocol(url)
