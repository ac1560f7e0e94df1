"""The stores that need more than fsspec's common methods, and which store a URL is in.

fsspec's ``cat_file`` says neither which version it read nor whether the server honoured the range, so these make the
request on the file system's own client, whose reply says both. Only plait retries: `remote.py` does.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Generator, Mapping
from typing import Any

from plait._core import faults
from plait._core.system.extras import require
from plait._runtime.threads import Check
from plait._storage import urls
from plait._storage.s3 import S3
from plait._storage.store import (
    Body,
    Info,
    RecodedError,
    ReplacedError,
    Store,
    Streaming,
    cut_to_range,
    encoding_name,
    place,
    same_tag,
    start_of,
    turn,
)

MOST_REQUESTS = 32
CONNECT_SECONDS = 10.0
READ_SECONDS = 30.0
# Servers behind one address may each have a tag of their own for an object. So many are asked for the first seen.
_MOST_TAGS_TRIED = 32
_UNSTEADY = (
    "the server's ETag or Last-Modified changes from one reply to the next, so either the object is being rewritten or "
    "nothing shows that its parts are of one version. Have the server give a steady ETag, or download it first."
)
_EXTRAS = {"s3": ("s3fs", "s3"), "s3a": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}


def _timeout() -> Any:
    """aiohttp's default limits the whole transfer, however well it is going."""
    import aiohttp

    return aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS)


async def _pieces(reply: Any, info: Info, start: int) -> Body:
    """The body of one of aiohttp's replies."""
    if encoding_name(reply.headers.get("Content-Encoding")) != info.encoding:
        raise RecodedError
    content_range = reply.headers.get("Content-Range") if reply.status == 206 else None
    offset = start_of(content_range, None if reply.status == 206 else reply.content_length, info, start)
    async for data in reply.content.iter_any():
        yield offset, data
        offset += len(data)


class GCS(Streaming):
    decodes = True

    async def _body(self, path: str, info: Info, start: int, stop: int) -> Body:
        from gcsfs.retry import validate_response

        fs, url = self.fs, self.fs.url(path)
        if hasattr(fs, "_is_zonal_bucket") and await fs._is_zonal_bucket(fs.split_path(path)[0]):
            # These are read over gRPC, and their objects can grow within a generation.
            data = await fs._cat_file(path, start=start, end=stop)
            await self._still_there(path, info)
            yield start, cut_to_range(data, info, start, stop)
            return
        pin = {"generation": info.tag} if info.tag.isdecimal() and "&generation=" not in url else {}
        # Unless it is asked for as it is stored, a gzip-encoded object comes inflated, and whole whatever the range.
        wanted = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": info.encoding or "identity"}
        settings = {"params": fs._get_params(pin), "headers": fs._get_headers(wanted), "timeout": fs.requests_timeout}
        async with (await fs._set_session()).get(url, auto_decompress=False, **settings) as reply:
            if reply.status == 404:
                await self._still_there(path, info)
            if reply.status in (400, 404):
                validate_response(reply.status, await reply.read(), path)
            reply.raise_for_status()
            if pin and not same_tag(reply.headers.get("x-goog-generation", ""), info):
                raise ReplacedError
            async for piece in _pieces(reply, info, start):
                yield piece

    async def _still_there(self, path: str, info: Info) -> None:
        self.fs.invalidate_cache(path)
        if not same_tag(str((await self.fs._info(path)).get("generation") or ""), info):
            raise ReplacedError


@functools.cache
def _trying_once(kind: Any) -> Any:
    """gcsfs fixes its number of tries when it is imported, in a decorator."""
    return type(kind.__name__, (kind,), {"_request": inspect.unwrap(kind._request)})


class HTTP(Streaming):
    async def _request(self, url: str, start: int, stop: int) -> Any:
        settings = {**self.fs.kwargs, "auto_decompress": False}
        if "timeout" not in self.fs.client_kwargs:
            settings.setdefault("timeout", _timeout())
        wanted = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        settings["headers"] = {**settings.get("headers", {}), **wanted}
        return await (await self.fs.set_session()).get(_as_sent(url), **settings)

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
                size = place(reply.headers.get("Content-Range"))[1] if ranges else reply.content_length
                if size is None and ranges:
                    raise OSError("the server does not say how large the object is")
                if size is None:
                    size = 0
                    async for data in reply.content.iter_any():
                        size += len(data)
                return Info(size, self._tag(reply), ranges, encoding_name(reply.headers.get("Content-Encoding")))

        return None if path.endswith("/") else self._wait(ask(), check)

    def ls(self, folder: str, check: Check) -> dict[str, Info | bool]:
        # Links with a query string are a listing's own, for sorting it.
        return {name: kind for name, kind in super().ls(folder.rstrip("/") + "/", check).items() if "?" not in name}

    async def _body(self, path: str, info: Info, start: int, stop: int) -> Body:
        # One reply that holds everything cannot blend versions, so it needs no steady tag.
        whole, others, unsteady = not info.ranges and (start, stop) == (0, info.size), set(), False
        for _ in range(_MOST_TAGS_TRIED):
            async with await self._request(path, start, stop) as reply:
                reply.raise_for_status()
                if not same_tag(tag := self._tag(reply), info):
                    start_of(reply.headers.get("Content-Range"), reply.content_length, info, info.size)
                    others.add(tag)
                    unsteady = len(others) > 2 or tag == reply.headers.get("Date")
                    if not (whole and unsteady):
                        # Another connection may reach another server.
                        reply.close()
                        continue
                async for piece in _pieces(reply, info, start):
                    yield piece
                return
        raise ReplacedError(_UNSTEADY) if unsteady else ReplacedError


def _as_sent(url: str) -> Any:
    """yarl would quote the URL in its own way, which breaks a signature."""
    from yarl import URL

    parsed = URL(url)
    if not parsed.is_absolute() or ("/." in url and "?" not in url):
        return parsed
    return URL(f"{parsed.scheme}://{parsed.raw_authority}{urls.request_target(url)}", encoded=True)


@functools.cache
def _verbatim_request() -> Any:
    """For redirects, which aiohttp either quotes anew or sends with their spaces."""
    import aiohttp

    def begin(self: Any, method: str, url: Any, **settings: Any) -> None:
        aiohttp.ClientRequest.__init__(self, method, _as_sent(str(url)), **settings)

    return type("VerbatimRequest", (aiohttp.ClientRequest,), {"__init__": begin})


def _http_settings(fsspec: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    require("aiohttp", "Reading over HTTP", "aiohttp", "remote")
    configured = {**fsspec.config.conf.get("http", {}), **fsspec.config.conf.get("https", {})}
    settings = {"use_listings_cache": False, "encoded": True, **configured, **options}
    ours = {"requote_redirect_url": False, "request_class": _verbatim_request()}
    return {**settings, "client_kwargs": {**ours, **(settings.get("client_kwargs") or {})}}


class Hub(Store):
    """A repository on the Hugging Face Hub. A file is read at the commit where it was found."""

    def _at_head(self, path: str) -> tuple[Any, dict[str, str]]:
        # This forgets that a repository was missing.
        self.fs.invalidate_cache(path)
        found = self.fs.resolve_path(path)
        head = self.fs._api.repo_info(
            found.repo_id, revision=found.revision, repo_type=found.repo_type, timeout=READ_SECONDS
        )
        return found, {"repo_id": found.repo_id, "repo_type": found.repo_type, "revision": head.sha or found.revision}

    def _info(self, entry: Any, commit: dict[str, str]) -> Info | None:
        from huggingface_hub import hf_hub_url

        if not hasattr(entry, "blob_id"):
            return None
        pin = hf_hub_url(filename=entry.path, endpoint=self.fs.endpoint, **commit)
        return Info(entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id, pin=pin)

    def stat(self, path: str, check: Check) -> Info | None:
        found, commit = self._at_head(path)
        if not found.path_in_repo:
            return None
        for entry in self.fs._api.get_paths_info(paths=[found.path_in_repo], **commit):
            if entry.path == found.path_in_repo.rstrip("/"):
                return self._info(entry, commit)
        raise FileNotFoundError(path)

    def ls(self, folder: str, check: Check) -> dict[str, Info | bool]:
        found, commit = self._at_head(folder)
        return {
            f"{folder.rstrip('/')}/{entry.path.rpartition('/')[2]}": self._info(entry, commit) or False
            for entry in self.fs._api.list_repo_tree(path_in_repo=found.path_in_repo or None, **commit)
        }

    def get(self, path: str, info: Info, start: int, stop: int, check: Check) -> Generator[bytes, None, None]:
        from huggingface_hub import get_session

        wanted = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        headers = {**self.fs._api._build_hf_headers(), **wanted}
        reply = get_session().get(info.pin, headers=headers, timeout=READ_SECONDS)
        reply.raise_for_status()
        if reply.status_code != 206 and len(reply.content) != info.size:
            raise RecodedError
        yield cut_to_range(reply.content, info, start, stop)


def _any_store(fsspec: Any, url: str, options: Mapping[str, Any], check: Check) -> tuple[Store, str]:
    protocol, (own, inner) = url.partition(":")[0], urls.split_chain(url)
    settings = dict(options)
    for scheme in ("http", "https"):
        if f"::{scheme}://" in inner:
            settings[scheme] = _http_settings(fsspec, options.get(scheme, {}))
    with turn("turns" if inner else "free", check):
        # fsspec takes every "::" for a link of a chain, also one in a file's name.
        fs, path = fsspec.core.url_to_fs(own.replace("::", "\0") + inner, **settings)
    path = path.replace("\0", "::")
    if protocol == "hf" and not path.startswith("buckets/"):
        return Hub(fs, "own"), path
    wrapped = getattr(fs, "fs", None)
    if protocol == "memory" or (fs.async_impl and getattr(wrapped, "async_impl", True)):
        return Store(fs), path
    # fsspec keeps an instance for each thread, but only of a file system that is cachable.
    return Store(fs, "own" if fs.cachable and wrapped is None and not inner else "turns"), path


def connect(url: str, options: Mapping[str, Any], check: Check) -> tuple[Store, str]:
    """The store of a URL, and the path in it. fsspec keeps the file systems, by process and options."""
    protocol = url.partition(":")[0]
    fsspec = require("fsspec", "Reading or writing a URL", "fsspec", "remote")
    if urls.is_http(url):
        return HTTP(fsspec.filesystem("http", **_http_settings(fsspec, options))), url
    if protocol not in _EXTRAS:
        return _any_store(fsspec, url, options, check)
    package, extra = _EXTRAS[protocol]
    require(package, f"A {protocol}:// URL", package, extra)
    kind = fsspec.get_filesystem_class(protocol)
    settings = {"use_listings_cache": False, **fsspec.config.apply_config(kind, dict(options))}
    if package == "gcsfs":
        if not (settings.get("requests_timeout") or "timeout" in (settings.get("session_kwargs") or {})):
            settings["requests_timeout"] = _timeout()
        fs = _trying_once(kind)(**{**kind._get_kwargs_from_urls(url), **settings})
        return GCS(fs), fs._strip_protocol(url)
    # The retries of botocore, s3fs and plait would multiply, so only plait's are left.
    ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 2 * MOST_REQUESTS}
    fs = kind(**{**settings, "config_kwargs": {**ours, **(settings.get("config_kwargs") or {})}})
    fs.retries = 1
    return S3(fs), fs._strip_protocol(url)


def _forget_loop() -> None:
    """Before 2025.3.1, fsspec waits in a forked child for its parent's event loop. Other packages often pin those."""
    if (asyn := sys.modules.get("fsspec.asyn")) and not hasattr(asyn, "reset_after_fork"):
        asyn.reset_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loop)


def disconnect(store: Store) -> None:
    """Has fsspec forget a thread's own connection, which may be broken."""
    with faults.suppress(AttributeError, KeyError):
        del type(store.fs)._cache[store.fs._fs_token]
