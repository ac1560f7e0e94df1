"""Progress bars for long work.

There is one line for all bars, redrawn by whichever thread reports progress. Nothing runs in the background and
the cursor is never hidden, so a fork, a signal or an exception cannot leave the terminal in a bad state.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from plait._core.errors import printable
from plait._core.faults import suppress

# Work that ends sooner than this shows nothing.
DELAY_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
# A bar that has not moved for this long gives up the line to one that does.
_STALE_SECONDS = 1.0


@contextlib.contextmanager
def progress(description: str, total: int | None = None, unit: str = "bytes") -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done, from any thread."""
    if not _watched():
        yield _ignore
        return
    bar = _Bar(description, total, unit)
    try:
        yield bar.advance
    finally:
        bar.close()


def _ignore(amount: int) -> None:
    pass


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _watched() -> bool:
    """Whether a person is likely to be looking at standard error, and `multiprocessing` did not start this process."""
    try:
        visible = _in_notebook() or (sys.stderr.isatty() and os.environ.get("TERM") != "dumb")
    except (AttributeError, ValueError):
        return False
    processes = sys.modules.get("multiprocessing")
    return visible and not (processes and processes.parent_process())


class _Line:
    """The last line of standard error."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.owner: _Bar | None = None
        self.drawn_at = 0.0
        self.width = 0

    def write(self, text: str, width: int) -> None:
        # Spaces do the erasing, since notebooks know no other way. The cursor rests at the start of the line.
        with suppress(OSError, ValueError):
            sys.stderr.write(f"\r{text}{' ' * (self.width - width)}\r")
            sys.stderr.flush()
        self.width = width


_line = _Line()


def _forget_line() -> None:
    global _line
    _line = _Line()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_line)


class _Bar:
    def __init__(self, description: str, total: int | None, unit: str) -> None:
        self._description, self._total, self._unit = description, total, unit
        self._began = monotonic()
        self._due = self._began + DELAY_SECONDS
        self._done = 0
        self._console: Any = None

    def advance(self, amount: int) -> None:
        self._done += amount
        now, line = monotonic(), _line
        if now < self._due or not line.lock.acquire(blocking=False):
            return
        try:
            self._due = now + _REDRAW_SECONDS
            if line.owner in (None, self) or now - line.drawn_at > _STALE_SECONDS:
                line.owner, line.drawn_at = self, now
                line.write(*self._render(now - self._began))
        finally:
            line.lock.release()

    def close(self) -> None:
        line = _line
        with line.lock:
            self._due = float("inf")
            if line.owner is self:
                line.owner = None
                line.write("", 0)

    def _figures(self, seconds: float) -> str:
        from rich.filesize import decimal

        def amount(count: float) -> str:
            return decimal(int(count)) if self._unit == "bytes" else f"{count:,.0f} {self._unit}"

        rate = self._done / max(seconds, 1e-9)
        if not self._total:
            return f"{amount(self._done)}  {amount(rate)}/s"
        left = round(max(self._total - self._done, 0) / rate) if rate else 0
        share = min(self._done / self._total, 1)
        return f"{share:4.0%} of {amount(self._total)}  {amount(rate)}/s  {left // 60}:{left % 60:02d} left"

    def _render(self, seconds: float) -> tuple[str, int]:
        """The line with its colours, and the columns that it takes."""
        from rich.console import Console
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if self._console is None:
            self._console = Console(file=io.StringIO(), force_terminal=True, force_jupyter=False)
        # A full line would wrap, and could then not be redrawn.
        console, columns = self._console, self._console.width - 1
        figures = self._figures(seconds)
        line = Text(printable(self._description))
        line.truncate(max(columns - len(figures) - 14, 12), overflow="ellipsis")
        line.append("  ")
        bar = ProgressBar(self._total or None, self._done, max(min(columns - line.cell_len - len(figures) - 2, 30), 1))
        for segment in console.render(bar):
            line.append(segment.text, segment.style)
        line.append(f"  {figures}")
        line.truncate(columns)
        with console.capture() as captured:
            console.print(line, end="", soft_wrap=True)
        return captured.get(), line.cell_len
