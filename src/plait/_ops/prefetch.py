"""`prefetch`."""

from __future__ import annotations

from typing import Any

from plait._core.arguments import tunable
from plait._core.bases import PassThrough
from plait._core.cursor import Cursor, Mark
from plait._core.node import Node, Run
from plait._core.traits import Fusion, Work
from plait._runtime.prefetch import PrefetchCursor


class Prefetch(PassThrough):
    """Works ahead when it is read in order; a stage that jumps about in it reads its input directly."""

    name, shown = "prefetch", "depth"
    work, sequential, forwards = Work.AHEAD, True, False
    fusion = Fusion.NONE

    depth: int | None

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        return PrefetchCursor(self.input, run, epoch, mark, self.depth)


def prefetch(node: Node, buffer_size: Any) -> Node:
    depth = tunable("buffer_size", buffer_size, 0)
    return node if depth == 0 else Prefetch(node, depth)
