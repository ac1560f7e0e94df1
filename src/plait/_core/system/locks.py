"""Locks that a forked child can use, whichever of its parent's threads held them."""

from __future__ import annotations

import os
import threading
from typing import Any

from plait._core.system.weak_list import WeakList

_locks = WeakList[Any]()


def new_lock() -> threading.RLock:
    """A reentrant lock, so that a signal's handler cannot wait for the code that it interrupted."""
    _locks.add(lock := threading.RLock())
    return lock


def _free_all() -> None:
    for lock in _locks:
        # One that the forking thread holds is still its own to release.
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
