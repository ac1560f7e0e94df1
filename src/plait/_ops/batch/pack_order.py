"""Which parts of which documents each packed row holds. It follows from their lengths alone, and is frozen."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plait import _native
from plait._core.chunk import Positions
from plait._core.ragged import runs_of, splits_of

_OPENS_ROW, _FOLLOWS = 1, 2


class Segments(NamedTuple):
    """The segments of some rows, end to end. Row ``i`` has those from ``bounds[i]`` to ``bounds[i + 1]``."""

    documents: Positions
    starts: Positions
    sizes: Positions
    bounds: Positions


class BestFit:
    """Whole documents, fitted in runs. One that is too long is cut, or with `drop` left out."""

    def __init__(self, lengths: Positions, length: int, run: int, drop: bool) -> None:
        self._lengths, self._length, self._run = lengths, length, run
        sizes = np.minimum(lengths, length, out=np.empty(len(lengths), np.int32), casting="unsafe")
        if drop:
            sizes[lengths > length] = 0
        self._in_run, placed = _native.fit_documents(sizes, length, run).result()
        edges = np.flatnonzero(placed != _FOLLOWS)
        opens = placed[edges] == _OPENS_ROW
        self._firsts, self._counts = edges[opens], (np.append(edges[1:], len(placed)) - edges)[opens]
        self.rows, self.total = len(self._firsts), int(sizes.sum(dtype=np.int64))

    def lengths(self, documents: Positions) -> Positions:
        return self._lengths[documents]

    def segments(self, rows: Positions | slice = slice(None)) -> Segments:
        places, bounds = runs_of(self._firsts[rows], self._counts[rows])
        documents = self._in_run[places] + places // self._run * self._run
        sizes = np.minimum(self._lengths[documents], self._length)
        return Segments(documents, np.zeros(len(sizes), np.int64), sizes, bounds)


class EndToEnd:
    """Documents joined in order, less the first `skip` positions, and cut where a row ends."""

    def __init__(self, lengths: Positions, length: int, skip: int = 0) -> None:
        self._totals, self._length = splits_of(lengths) - skip, length
        self.total = int(self._totals[-1])
        self.rows = -(-self.total // length)

    def lengths(self, documents: Positions) -> Positions:
        return self._totals[documents + 1] - self._totals[documents]

    def segments(self, rows: Positions) -> Segments:
        totals, starts = self._totals, rows * self._length
        ends = np.minimum(starts + self._length, self.total)
        firsts = np.searchsorted(totals, starts, "right") - 1
        counts = np.searchsorted(totals, ends) - firsts
        documents, bounds = runs_of(firsts, counts)
        starts = np.maximum(totals[documents], starts.repeat(counts))
        sizes = np.minimum(totals[documents + 1], ends.repeat(counts)) - starts
        kept = sizes > 0
        return Segments(documents[kept], (starts - totals[documents])[kept], sizes[kept], splits_of(kept)[bounds])

    def start_of(self, row: int) -> tuple[int, int]:
        """The document in which a row starts, and how far into it."""
        document = int(np.searchsorted(self._totals, row * self._length, "right")) - 1
        return document, row * self._length - int(self._totals[document])
