"""`scan`: a function that carries a state from element to element."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait import _native
from plait._core import arguments, structure
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Items, map_pieces
from plait._core.cursor import Cursor
from plait._core.node import Node, Run
from plait._core.ownership import copy_element
from plait._core.traits import Order
from plait._ops.transform.calls import call_each, check_result, stage_name, with_failures
from plait._ops.transform.result_spec import result_spec


class Scan(Unary):
    name, shown, order = "scan", "function", Order.SAME

    initial: Any
    function: Callable[[Any, Any], Any]

    def _spec(self) -> Any:
        return result_spec(self, stage_name(self.name, self.function))

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _ScanCursor(self, run, run.open(self.input, epoch))


class _ScanCursor(Cursor):
    """It saves nothing, since the user's state can be anything: a resume replays."""

    def __init__(self, node: Scan, run: Run, source: Cursor) -> None:
        self._node, self._run, self._source = node, run, source
        self.inputs = (source,)
        self._state = copy.deepcopy(node.initial)

    def _step(self, element: Any) -> Any:
        result = self._node.function(self._state, element)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"scan_func must return the next state and an element, not {structure.describe(result)}.")
        self._state = result[0]
        # The element may be the state, which the next step is free to change in place.
        return _native.own([check_result(result[1])], False, (), copy_element)[0]

    def _scan(self, chunk: Chunk, piece: Chunk, rows: slice) -> Chunk:
        """The results for a ready piece, which is these rows of the chunk."""
        values, failed = call_each(self._run, self._step, piece.rows())
        if not failed:
            return Items(values, owned=True)
        trace, positions = chunk.trace(), self.position + np.arange(rows.start, rows.stop)
        results = Items(values, owned=True, source=trace and trace.slice(rows.start, rows.stop))
        return with_failures(results, stage_name(self._node.name, self._node.function), positions)

    def _read(self, count: int) -> Chunk | None:
        chunk = self._source.read(count)
        return None if chunk is None else map_pieces(chunk, functools.partial(self._scan, chunk))


def scan(node: Node, initial_state: Any, function: Any) -> Node:
    return Scan(node, copy.deepcopy(initial_state), arguments.function("scan_func", function))
