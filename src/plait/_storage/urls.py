"""URLs, and keeping the credentials in them out of sight."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

_URL = re.compile(r"(?:[a-z][a-z0-9+.-]*::)*[a-z][a-z0-9+.-]+://", re.I)
# The second form is a password with a slash in it, as against a port and a path.
_USER = re.compile(r"(?<=://)(?:[^/?\s]*|[^/@:\s]*:(?!\d+[/?])[^@\s]*)@")
# Outside HTTP a question mark is a wildcard, unless a parameter follows it.
_QUERY = re.compile(r"(https?://[^?#]*)[?#](.*)|([^?]*)\?([\w.-]+=.*)", re.I | re.S)
_SIGNING = re.compile(
    r"x-amz-.*|x-goog-.*|signature|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy|(access_)?token|sig"
    r"|s[etpvr]|spr|sip|sk(oid|tid|[tesv])",
    re.I,
)
_PUBLIC_OPTIONS = ("endpoint_url", "region_name")


def is_url(name: Any) -> bool:
    """Whether it is text such as ``s3://bucket/key``. A ``file://`` URL is a local path."""
    return isinstance(name, str) and bool(_URL.match(name)) and not name.startswith("file://")


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def split_query(url: str) -> tuple[str, str]:
    """The URL up to its query string, and that with its question mark."""
    match = _QUERY.search(url)
    cut = len(url) if match is None else match.end(1 if match[1] else 3)
    return url[:cut], url[cut:]


def shown(name: str) -> str:
    """A path as it is; a URL without its user, password and query string."""
    return _USER.sub("", split_query(name)[0]) if is_url(name) else name


def identity(url: str) -> str:
    """What says which object a URL names, whoever signed it. It is for hashing, not for showing."""
    plain, query = split_query(url)
    kept = [part for part in query[1:].split("&") if not _SIGNING.fullmatch(part.partition("=")[0])]
    return _USER.sub(lambda user: "" if ":" in user[0] else user[0], plain) + "?" + "&".join(kept)


def _secrets(value: Any) -> Iterator[str]:
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode("latin-1")
        yield from (text, *text.split())
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if key not in _PUBLIC_OPTIONS:
                yield from _secrets(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(item)


def scrub(text: str, url: str, options: Mapping[str, Any]) -> str:
    """Another library's message, without what it may have quoted of the URL's credentials or of the options."""
    plain, query = split_query(url)
    parts = [part for user in _USER.findall(plain) for part in re.split("[:/@]", user)]
    parts += [part.partition("=")[2] or part for part in query[1:].split("&")]
    text = re.sub(r"\?[^\s'\"]+", "", _USER.sub("", text))
    for secret in sorted({*parts, *map(unquote, parts), *_secrets(options)}, key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "***")
    return text
