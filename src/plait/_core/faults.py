"""Whose fault an error is. Only an element's own may be skipped, or kept in that element's place."""

from __future__ import annotations

import contextlib
import enum
import errno
import functools
import signal
import threading
from types import CodeType, FrameType
from typing import Any, TypeVar

from plait._core.errors import PACKAGE_FOLDER, NoElementsFault

E = TypeVar("E", bound=BaseException)

# A name that leads to no readable file is as much its element's fault as bytes that do not decode.
_BAD_NAMES = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ESPIPE, errno.ELOOP, errno.ENAMETOOLONG}
_MARK = "_plait_fault"


class Fault(enum.Enum):
    ELEMENT = enum.auto()  # of one element's data, or raised by a user's function for it
    WORK = enum.auto()  # of a worker, of memory or of a state; reading on goes past it
    OUTSIDE = enum.auto()  # of a store, a disk or a whole dataset; reading on tries the same place again


def outside(error: E) -> E:
    """Marks an error as an outage, a denial, a full disk or the like, even once it has come through a user's code."""
    vars(error)[_MARK] = Fault.OUTSIDE.name
    return error


def by_user(error: E) -> E:
    """Marks an error as what a user's function raised, unless it came from plait's own work."""
    own = fault_of(error) is Fault.OUTSIDE and _frames(error)[-1].f_code.co_filename.startswith(PACKAGE_FOLDER)
    if not (own and len(_frames(error)) > 1 and not isinstance(error, ImportError | Warning)):
        vars(error).setdefault(_MARK, Fault.ELEMENT.name)
    return error


def fault_of(error: BaseException) -> Fault:
    if isinstance(error, NoElementsFault | MemoryError):
        return Fault.WORK
    if mark := vars(error).get(_MARK):
        return Fault[mark]
    if isinstance(error, OSError):
        named = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
        return Fault.ELEMENT if named or error.errno in _BAD_NAMES else Fault.OUTSIDE
    return Fault.OUTSIDE if isinstance(error, ImportError | Warning) else Fault.ELEMENT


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


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """Whether it was called with its caller's frame, as Python calls a signal's handler."""
    values = [item for value in frame.f_locals.values() for item in (value[:4] if type(value) is tuple else [value])]
    return any(value is caller for value in values)


_USUAL = "ALRM CHLD HUP INT PROF QUIT TERM USR1 USR2 VTALRM XCPU"
_SIGNALS = [number for name in _USUAL.split() if (number := getattr(signal, f"SIG{name}", None))]


def interrupted_frame(error: BaseException) -> FrameType | None:
    """If a signal's handler raised the error: the frame that was running when the signal came."""
    if threading.current_thread() is not threading.main_thread():
        return None
    frames = _frames(error)
    pairs = [pair for pair in zip(frames, frames[1:]) if not pair[1].f_code.co_filename.startswith(PACKAGE_FOLDER)]  # noqa: B905, RUF007
    # A handler may have dropped its arguments, or put another handler in its place, but seldom both.
    handlers = {_code_of(handler) for handler in map(signal.getsignal, _SIGNALS) if callable(handler)} if pairs else ()
    return next((caller for caller, frame in pairs if frame.f_code in handlers or _was_given(frame, caller)), None)


def pass_on_interrupt(error: BaseException) -> None:
    """Raises the error again if a signal's handler raised it in plait's own work. Call it wherever one is caught."""
    if vars(error).get(_MARK) != Fault.ELEMENT.name and interrupted_frame(error) is not None:
        raise outside(error)


class suppress(contextlib.suppress):
    """As `contextlib.suppress`, but for what a signal's handler raises, such as a timeout's `TimeoutError`."""

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return bool(super().__exit__(kind, error, traceback)) and interrupted_frame(error) is None
