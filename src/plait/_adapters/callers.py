"""Looking at the framework that has called an adapter, for what it passes to no input but its own."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType


def callers(package: str) -> Iterator[FrameType]:
    """This thread's running functions that belong to a package, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals.get("__name__", "").startswith(f"{package}."):
            yield frame
        frame = frame.f_back
