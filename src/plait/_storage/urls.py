"""URLs, and keeping the credentials in them out of sight."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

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
# File systems over another file or folder, which follows the "::".
_WRAPPERS = ("zip", "tar", "libarchive", "dir", "reference", "git", "dask")
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")
_LONE_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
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


def split_chain(url: str) -> tuple[str, str]:
    """The first link of a chain such as ``zip://a::s3://b/c``, and the rest with its colons. A name may hold "::"."""
    if not is_http(url):
        cuts = [match.start() for match in re.finditer("::", url)]
        links = [cut for cut in cuts if _URL.match(url, cut + 2) or "://" not in url[:cut]]
        if links := links or (cuts[-1:] if url.partition(":")[0] in _WRAPPERS else []):
            return url[: links[0]], url[links[0] :]
    return url, ""


def join(folder: str, name: str) -> str:
    """The URL of a file in a folder."""
    own, inner = split_chain(folder)
    if inner and "://" not in own:
        return f"{own}::{join(inner[2:], name)}"
    base, query = split_query(own)
    return f"{base.removesuffix('/') if base.endswith('://') else base.rstrip('/')}/{name}{query}{inner}"


def request_target(url: str) -> str:
    """The path and query of an HTTP URL as they were given, but for what cannot be sent, such as spaces and accents."""
    path, mark, query = _LONE_PERCENT.sub("%25", _ORIGIN.sub("", url.partition("#")[0], 1)).partition("?")
    safe = "%/:@!$&'()*+,;="
    return (
        quote(path, safe, errors="surrogateescape") + mark + quote(query, safe + "?[]{}|^`\\", errors="surrogateescape")
    )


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
    # A redirect's query is not known, and may hold anything, so the rest of its line goes too.
    text = re.sub(r"\?\S.*", "", _USER.sub("", text.replace(query, "") if len(query) > 1 else text))
    forms = {form for part in parts for form in (part, unquote(part), quote(unquote(part), "", errors="replace"))}
    for secret in sorted({*forms, *_secrets(options)}, key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "***")
    return text
