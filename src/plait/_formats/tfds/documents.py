"""Reading TFDS's JSON files, in which nothing is trusted."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from plait._core.errors import DataLossError, clip, printable
from plait._storage import urls
from plait._storage.data_file import DataFile
from plait._storage.paths import Remote, absolute
from plait._storage.remote import Address, Options

T = TypeVar("T")

MOST_BYTES = 64 << 20
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false"}


class MalformedError(Exception):
    """Its text says what is wrong. `blaming` adds the file."""


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except MalformedError as error:
        raise DataLossError(printable(str(error)), name) from None


def quoted(value: Any) -> str:
    return _KINDS[type(value)] if isinstance(value, dict | list) else clip(repr(value), 100)


def expect(value: Any, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise MalformedError(f"{what} must be {_KINDS[kind]}, but is {'missing' if value is None else quoted(value)}")
    return value


def number(value: Any, what: str, least: int, most: int) -> int:
    """An integer, which protocol buffers write as text."""
    found = int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,19}", value) else value
    if type(found) is not int or not least <= found <= most:
        raise MalformedError(f"{what} must be an integer from {least} to {most:,}, but is {quoted(value)}")
    return found


def loads(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise MalformedError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise MalformedError(f"the JSON is damaged or cut short ({error})") from None


def place(folder: str, name: str) -> str:
    """The path or URL of a file in a folder."""
    return urls.join(folder, name) if urls.is_url(folder) else os.path.join(folder, name)


def read(folder: str, name: str, options: Options) -> tuple[str, dict[str, Any]]:
    """A file's name for messages, and its object. A missing file is a FileNotFoundError."""
    path = place(folder, name)
    if urls.is_url(path):
        address = Address(path, options)
        if (info := address.stat()) is None:
            raise FileNotFoundError(f"{address.name} is a folder.")
        source = DataFile(address.name, address.name, None, Remote(address, info))
    elif os.path.isfile(path):
        source = DataFile(path, absolute(path), None)
    else:
        raise FileNotFoundError(f"There is no file {path!r}.")
    with blaming(source.name):
        if source.size > MOST_BYTES:
            raise MalformedError(f"the file is larger than the limit of {MOST_BYTES >> 20} MiB")
        with source.open() as file:
            return source.name, expect(loads(file.read()), dict, "the JSON")
