"""`cache`: epoch 0 of a dataset, kept in memory."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import UNKNOWN, Epochs, Node, Run, drawing_stages
from plait._ops.cache.base import Cache, Seeds
from plait._ops.cache.files import file_cache
from plait._ops.cache.fill import Fill
from plait._ops.cache.whole_epoch import refuse_endless


class MemoryCache(Cache):
    @lazy
    def _fills(self) -> dict[Seeds, Fill]:
        return {}

    def _fill(self, run: Run) -> Fill:
        seeds, fills = self.seeds_in(run), self._fills
        fill = fills.get(seeds)
        if fill is not None:
            if not fill.spoiled and (fill.whole is not None or (fill.process == os.getpid() and not fill.breaks)):
                return fill
            fills.pop(seeds, None)
        # A loaded state has replaced the seeds of the others.
        for other in list(fills):
            if other not in (seeds, self.seeds_in(None)):
                fills.pop(other, None)
        return fills.setdefault(seeds, Fill(self.input, seeds))

    def _whole(self, run: Run) -> tuple[int, Chunk | None]:
        whole: tuple[int, Chunk | None] | None = run.memory.get(self)
        if whole is None:
            fill = self._fill(run)
            self.require_finite()
            with _reading(fill, run):
                whole = run.memory[self] = fill.whole or fill.finish(run)
        return whole

    def _length(self) -> int:
        self.require_finite()
        fill = self._fills.get(self.seeds_in(None))
        if (fill is None or fill.whole is None) and self.input.length != UNKNOWN:
            return self.input.length
        return self.count(Run(self))

    def count(self, run: Run) -> int:
        return self._whole(run)[0]

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        count, table = self._whole(run)
        self.check_count(count)
        assert table is not None
        return table.take(positions)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _FillCursor(self, run)


@contextlib.contextmanager
def _reading(fill: Fill, run: Run) -> Iterator[None]:
    fill.readers.append(run)
    try:
        yield
    finally:
        fill.leave(run)


class _FillCursor(Cursor):
    """Reads in order, filling the cache as far as it goes."""

    def __init__(self, node: MemoryCache, run: Run) -> None:
        self._node, self._run = node, run
        self._fill: Fill | None = None
        self._told: tuple[int, Exception] | None = None
        self._closed = False

    def _read(self, count: int) -> Chunk | None:
        if self._closed:
            return None
        if self._fill is None:
            self._node.require_finite()
            self._fill = self._node._fill(self._run)
            self._fill.readers.append(self._run)
        fill = self._fill
        while True:
            self._run.check()
            error = fill.breaks.get(self.position)
            if error is not None and (self.position, error) != self._told:
                self._told = self.position, error
                raise error
            chunk = fill.rows(self._run, self.position, count)
            if chunk is not None and fill.breaks.get(self.position) is error:
                return chunk
            if fill.breaks.get(self.position) is error and (
                error is None or not fill.pass_break(self._run, self.position)
            ):
                return None

    def close(self) -> None:
        fill, self._fill, self._closed = self._fill, None, True
        if fill is not None:
            fill.leave(self._run)


def _warn_of_frozen_draws(node: Node) -> None:
    for stage, cell in drawing_stages(node, through_holds=False):
        # A shuffle that the user did not write, as in `list_files`, is not one that they count on.
        if cell.counts and stage.called == stage.name:
            return warn(
                f"cache keeps epoch 0, so the {stage.name} before it draws the same in every epoch. Put {stage.name} "
                "after cache, or say that one draw is meant with ds.at_epoch(0).cache()."
            )


def cache(node: Node, filename: Any) -> Node:
    if node.free_length:
        refuse_endless(node, "cache")
    _warn_of_frozen_draws(node)
    if isinstance(filename, str | bytes) and not filename:
        return MemoryCache(node)
    return file_cache(node, filename)
