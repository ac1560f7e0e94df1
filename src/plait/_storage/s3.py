"""Ranges of objects in S3.

botocore takes milliseconds under the GIL to build, sign and parse one request, and a shuffle makes hundreds a second.
So it makes an object's first request, with the range added after the signature, and the next ones are copies of that.
"""

from __future__ import annotations

import contextvars
import copy
import dataclasses
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from plait._storage.store import Body, Info, ReplacedError, Streaming, encoding_name, same_tag, start_of

# Stores accept a signature for five minutes or more.
_SIGNED_SECONDS = 120


@dataclasses.dataclass
class _Asking:
    range: str
    request: Any = None  # as botocore last sent it


_asking: contextvars.ContextVar[_Asking | None] = contextvars.ContextVar("asking", default=None)


def _before_send(request: Any, **_: Any) -> None:
    if asking := _asking.get():
        request.headers["Range"], asking.request = asking.range, request


class _Signed(NamedTuple):
    path: str
    until: float
    session: Any
    request: Any


class _Reply(NamedTuple):
    tag: str
    range: str | None
    length: int | None
    encoding: str | None
    read: Callable[[int], Awaitable[bytes]]
    close: Callable[[], Any]


class S3(Streaming):
    _signed: _Signed | None = None

    async def _ask(self, path: str, wanted: str) -> _Reply:
        bucket, key, version = self.fs.split_path(path)
        more = {**self.fs.req_kw, **({"VersionId": version} if version else {})}
        await self.fs.set_session()
        client, until = await self.fs.get_s3(bucket), time.monotonic() + _SIGNED_SECONDS
        client.meta.events.register("before-send.s3.GetObject", _before_send, "plait")
        token = _asking.set(asking := _Asking(wanted))
        try:
            reply = await self.fs._call_s3("get_object", Bucket=bucket, Key=key, **more)
        finally:
            _asking.reset(token)
        session = getattr(getattr(client, "_endpoint", None), "http_session", None)
        if asking.request is not None and type(session).__name__ == "AIOHTTPSession":
            self._signed = _Signed(path, until, session, asking.request)
        tag, span, length, encoding = map(reply.get, ("ETag", "ContentRange", "ContentLength", "ContentEncoding"))
        return _Reply(tag or "", span, length, encoding, reply["Body"].read, reply["Body"].close)

    async def _ask_again(self, path: str, wanted: str) -> _Reply | None:
        """None if there is no request to copy, or the copy is refused. What that means is for botocore to find out."""
        if (signed := self._signed) is None or signed.path != path or signed.until < time.monotonic():
            return None
        request = copy.copy(signed.request)
        request.headers = {**request.headers, "Range": wanted}
        reply = (await signed.session.send(request)).raw
        if reply.status not in (200, 206):
            reply.close()
            self._signed = None
            return None
        tag, span, encoding = map(reply.headers.get, ("ETag", "Content-Range", "Content-Encoding"))
        return _Reply(tag or "", span, reply.content_length, encoding, reply.content.read, reply.close)

    async def _body(self, path: str, info: Info, start: int, stop: int) -> Body:
        wanted = f"bytes={start}-{stop - 1}"
        reply = await self._ask_again(path, wanted) or await self._ask(path, wanted)
        try:
            if not same_tag(reply.tag, info):
                raise ReplacedError
            offset, self.encoding = start_of(reply.range, reply.length, info, start), encoding_name(reply.encoding)
            while data := await reply.read(1 << 20):
                yield offset, data
                offset += len(data)
        finally:
            reply.close()
