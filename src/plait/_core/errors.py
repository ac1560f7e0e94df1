"""The public errors, and warnings that point at the user's line."""

from __future__ import annotations

import os
import sys
import warnings
from types import FrameType
from typing import Self

from plait import _native

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def printable(text: str) -> str:
    """The text with control characters escaped, so that a name from a file cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


class Named(int):
    """A record's number, with what its format calls it, such as ``row 3`` or ``member 7.jpg``."""

    name: str

    def __new__(cls, number: int, name: str) -> Self:
        named = super().__new__(cls, number)
        named.name = name
        return named

    def __getnewargs__(self) -> tuple[int, str]:  # type: ignore[override]
        return int(self), self.name


def place_name(path: str | None, record: int | None) -> str:
    """Such as ``train-2.tfrecord, record 811``."""
    parts = [printable(path)] if path else []
    return ", ".join(parts if record is None else [*parts, printable(getattr(record, "name", f"record {record}"))])


class DataLossError(Exception):
    """A file is damaged or cut short.

    Attributes:
        path: The file.
        offset: Where the record starts, in the inflated bytes if the file is compressed.
        record: The record's number in that file, from 0.

    >>> print(DataLossError("the file ends inside the record", "a.tfrecord", 38, 2))
    a.tfrecord, record 2 (offset 38): the file ends inside the record
    """

    __module__ = "plait"

    def __init__(
        self, reason: str, path: str | None = None, offset: int | None = None, record: int | None = None
    ) -> None:
        super().__init__(reason)
        self.reason, self.path, self.offset, self.record = reason, path, offset, record

    def __str__(self) -> str:
        place = place_name(self.path, self.record) + ("" if self.offset is None else f" (offset {self.offset})")
        return f"{place}: {self.reason}" if place else self.reason


class ParseError(ValueError):
    """A record does not fit its spec.

    Attributes:
        path: The file, if the record came from one.
        record: The record's number in that file, or else among the records given.
        feature: The feature's key, or None if the record as a whole is at fault.

    >>> print(ParseError("is missing.", "a.tfrecord", 2, "label"))
    a.tfrecord, record 2: 'label' is missing.
    """

    __module__ = "plait"

    def __init__(
        self, reason: str, path: str | None = None, record: int | None = None, feature: str | None = None
    ) -> None:
        super().__init__(reason)
        self.reason, self.path, self.record, self.feature = reason, path, record, feature

    def __str__(self) -> str:
        place = place_name(self.path, self.record)
        what = self.reason if self.feature is None else f"{self.feature!r} {self.reason}"
        return f"{place}: {what}" if place else what


class NoElementsFault(Exception):
    """The base of errors that `ignore_errors` lets through, since to pass over one would lose sound elements."""


class StateError(NoElementsFault, ValueError):
    """An iterator's state is damaged, is from a newer plait, or belongs to another pipeline.

    >>> from plait import Dataset
    >>> iter(Dataset.range(3)).load_state_dict({})  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    plait.StateError: The state is damaged...
    """

    __module__ = "plait"


# Tracebacks show these under their public names, which hides them from doctest's own search.
__test__ = {error.__name__: error.__doc__ for error in (DataLossError, ParseError, StateError)}


class Stopped(BaseException):
    """Unwinds background work whose iterator has been closed. It never reaches the user."""


class WorkerError(NoElementsFault, RuntimeError):
    """A worker died, or could not be given its work."""


def warn(message: str) -> None:
    """Warns, blaming the nearest line outside plait."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def _from_native(loss: bool, reason: str, path: str, offset: int, record: int, feature: str, step: int) -> Exception:
    number = record if record >= 0 else None
    if loss:
        return DataLossError(reason, path or None, offset if offset >= 0 else None, number)
    error = ParseError(reason, path or None, number, feature or None)
    if step >= 0:
        # The row program takes this off again, once it has found the stage to blame.
        vars(error)["step"] = step
    return error


_native.set_error_factory(_from_native)
