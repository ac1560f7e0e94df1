"""Whose fault an error is. Only an element's own may be skipped, or kept in that element's place."""

from __future__ import annotations

import contextlib
import enum
import errno
import functools
import itertools
import signal
import threading
from types import CodeType, FrameType
from typing import Any, TypeVar

from plait._core.errors import PACKAGE_FOLDER, NoElementsFault

E = TypeVar("E", bound=BaseException)

# A name that leads to no readable file is as much its element's fault as bytes that do not decode.
_BAD_NAMES = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ESPIPE, errno.ELOOP, errno.ENAMETOOLONG}
# The attributes in which an error carries what is known of it, to another process too.
_MARK, _BULK, _UNREAD = "_plait_fault", "_plait_bulk", "_plait_unread"
_HAS_STAR_ARGUMENTS = 4
_TIMERS, _STOPS = (
    [number for name in names.split() if (number := getattr(signal, f"SIG{name}", None))]
    for names in ("ALRM PROF VTALRM", "CHLD HUP INT QUIT TERM USR1 USR2 XCPU")
)


class Fault(enum.Enum):
    ELEMENT = enum.auto()  # of one element's data, or raised by a user's function for it
    WORK = enum.auto()  # of a worker, memory, a state or an inner dataset; reading on goes past it
    DATASET = enum.auto()  # of data that keeps a whole dataset from being read; reading on tries it again
    OUTSIDE = enum.auto()  # of a store, a disk or a signal; reading on tries the same place again


def outside(error: E) -> E:
    """Marks an error as an outage, a denial, a full disk or the like, even once it has come through a user's code."""
    vars(error)[_MARK] = Fault.OUTSIDE.name
    return error


def of_whole_dataset(error: E) -> E:
    """Marks an error that kept a whole read from starting, unless it is known to be no fault of the data."""
    pass_on_interrupt(error, even_in_users=True)
    if fault_of(error) is Fault.ELEMENT:
        vars(error)[_MARK] = Fault.DATASET.name
    return error


def of_postponed_read(error: E) -> E:
    """As `of_whole_dataset`, for a read that had been put off. Its rows exist already, so each fails with the error."""
    if fault_of(of_whole_dataset(error)) is not Fault.WORK:
        vars(error)[_UNREAD] = True
    return error


def left_unread(error: BaseException) -> bool:
    """Whether a row has this error because its whole read failed, so that reading on should try it again."""
    return _UNREAD in vars(error)


def of_inner_dataset(error: E) -> bool:
    """If that dataset was one of many, marks the error as one that reading on goes past, and returns True."""
    if found := fault_of(error) is Fault.DATASET:
        vars(error)[_MARK] = Fault.WORK.name
    return found


def in_bulk(error: E) -> E:
    """Marks an element's error as one that stands for many elements."""
    vars(error)[_BULK] = True
    return error


def is_marked(error: BaseException) -> bool:
    """Whether plait has said whose fault it is."""
    return _MARK in vars(error)


def is_in_bulk(error: BaseException) -> bool:
    return _BULK in vars(error)


def by_user(error: E) -> E:
    """Marks an error that was caught around a user's function as that element's own, unless it is marked already.

    What a signal's handler raised is raised again instead, unless it may be the function's own timeout.
    """
    if (frame := interrupted_frame(error)) is not None:
        frames = _frames(error)
        at = frames.index(frame)
        if all(map(_is_ours, frames[: at + 1])) or frames[at + 1].f_code in _handlers(_STOPS):
            raise outside(error)
    vars(error).setdefault(_MARK, Fault.ELEMENT.name)
    # A read that the function made of another dataset costs only this element.
    vars(error).pop(_UNREAD, None)
    return error


def not_the_end(error: Exception) -> Exception:
    """The error, or another in place of a `StopIteration`, which from `next` would pass for the end of the data."""
    if not isinstance(error, StopIteration):
        return error
    other = RuntimeError("A function in the pipeline raised StopIteration.")
    other.__cause__ = error
    return other


def fault_of(error: BaseException) -> Fault:
    """Whose fault it is: as it was marked, or else as its type suggests."""
    if isinstance(error, NoElementsFault | MemoryError):
        return Fault.WORK
    if mark := vars(error).get(_MARK):
        return Fault[mark]
    if isinstance(error, OSError):
        named = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
        return Fault.ELEMENT if named or error.errno in _BAD_NAMES else Fault.OUTSIDE
    return Fault.OUTSIDE if isinstance(error, ImportError | RecursionError | Warning) else Fault.ELEMENT


def _frames(error: BaseException) -> list[FrameType]:
    frames, link = [], error.__traceback__
    while link is not None:
        frames.append(link.tb_frame)
        link = link.tb_next
    return frames


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _called_as_handler(frame: FrameType, caller: FrameType) -> bool:
    """Whether the frame's arguments hold a number and then its caller's frame, as those of a signal's handler do."""
    code = frame.f_code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & _HAS_STAR_ARGUMENTS)]
    given = [item for value in map(frame.f_locals.get, names) for item in (value if type(value) is tuple else [value])]
    return any(isinstance(number, int) and item is caller for number, item in itertools.pairwise(given))


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PACKAGE_FOLDER)


def _handlers(numbers: list[int]) -> set[CodeType | None]:
    return {_code_of(handler) for handler in map(signal.getsignal, numbers) if callable(handler)}


def interrupted_frame(error: BaseException) -> FrameType | None:
    """If a signal's handler raised the error: the frame that was running when the signal came."""
    if threading.current_thread() is not threading.main_thread():
        return None
    calls = [(caller, frame) for caller, frame in itertools.pairwise(_frames(error)) if not _is_ours(frame)]
    # A handler may have dropped its arguments, or put another handler in its place, but seldom both.
    handlers = _handlers(_STOPS + _TIMERS) if calls else ()
    interrupted = (caller for caller, frame in calls if frame.f_code in handlers or _called_as_handler(frame, caller))
    return next(interrupted, None)


def pass_on_interrupt(error: BaseException, even_in_users: bool = False) -> None:
    """Raises the error again if a signal's handler raised it in plait's own work. Call it wherever one is caught.

    Args:
        even_in_users: Also if that was in a user's function, as is needed before the function is called again.
    """
    if (even_in_users or vars(error).get(_MARK) != Fault.ELEMENT.name) and interrupted_frame(error) is not None:
        raise outside(error)


class suppress(contextlib.suppress):
    """As `contextlib.suppress`, but it lets through what a signal's handler raises, such as a `TimeoutError`."""

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return bool(super().__exit__(kind, error, traceback)) and interrupted_frame(error) is None
