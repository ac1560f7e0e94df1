"""Plain copies that are read by name, and so must be made again if the cache folder is emptied."""

from __future__ import annotations

from collections.abc import Callable

from plait import _native
from plait._core.chunk import Positions
from plait._storage.index_file import Indexed

_TRIES = 3


class Copies:
    """The copies of one dataset. Nearly always they are mapped or held open, and need nothing of this."""

    def __init__(self) -> None:
        self._remakes: dict[str, Callable[[], None]] = {}
        self._segments: list[_native.Segment] = []
        self._faults, self._loose = -1, False

    def __bool__(self) -> bool:
        return bool(self._remakes)

    def add(self, found: Indexed, remake: Callable[[], None]) -> None:
        if found.copy and found.segment:
            self._remakes[found.copy] = remake
            self._segments.append(found.segment)

    def secured(self, spans: _native.Spans) -> _native.Spans:
        """The spans, such that emptying the folder from now on does them no harm."""
        if (faults := _native.page_faults()) != self._faults:
            self._loose, self._faults = any(segment.loose for segment in self._segments), faults
        for _ in range(_TRIES if self._loose else 0):
            spans, gone = spans.secured()
            for path in dict.fromkeys(gone):
                self._remakes[path]()
            if not gone:
                break
        return spans


class CopiedTable:
    """As `_native.SpanTable`, for files of which some are read through copies."""

    def __init__(self, plain: _native.SpanTable, copies: Copies) -> None:
        self.plain, self._copies, self.nbytes = plain, copies, plain.nbytes

    def __len__(self) -> int:
        return len(self.plain)

    def spans(self, positions: Positions) -> _native.Spans:
        return self._copies.secured(self.plain.spans(positions))
