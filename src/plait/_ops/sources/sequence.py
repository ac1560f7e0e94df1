"""`from_sequence`: an indexed source over anything with `len` and ``[i]``."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from plait import _native
from plait._core.chunk import MOST_BYTES, Array, Chunk, Failure, Items, Positions, concat
from plait._core.faults import pass_on_interrupt, suppress
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, head
from plait._core.ownership import snapshot
from plait._core.postponed import Postponed
from plait._core.specs import infer_spec
from plait._core.structure import Path
from plait._core.traits import Order, Work
from plait._ops.sources.memory import over_memory
from plait._ops.transform.calls import with_failures
from plait._ops.transform.workers import Calling, as_workers


class FromSequence(Calling):
    name, shown = "from_sequence", "workers.label"
    order, free_length = Order.SAME, True

    rows: Any
    count: int

    def _length(self) -> int:
        return self.count

    def _spec(self) -> Any:
        return infer_spec(head(self), self.name)

    def parameters(self) -> dict[str, Any]:
        return {"data length": self.count}

    @lazy
    def work(self) -> Work:
        return Work.LOOKS_UP if type(self.rows) in (list, tuple) and not self.workers.parallel else Work.PYTHON

    @lazy
    def calls_user(self) -> bool:
        return type(self.rows) not in (list, tuple, np.ndarray, np.memmap)

    @lazy
    def _has_several(self) -> bool:
        """Whether the rows have a `__getitems__` that is not older than a subclass's own `__getitem__`."""
        for kind in type(self.rows).__mro__:
            if "__getitem__" in vars(kind) or "__getitems__" in vars(kind):
                return callable(vars(kind).get("__getitems__"))
        return False

    @lazy
    def call(self) -> Any:
        rows = self.rows
        if not self.calls_user:
            return rows.__getitem__

        def fetch(wanted: Any) -> Any:
            # The rows may refill, at the next call, what they have returned.
            return _native.detach([rows.__getitems__(wanted) if type(wanted) is list else rows[wanted]], [], snapshot)

        return fetch

    def _in_lots(self, run: Run, wanted: list[int]) -> tuple[list[Any], bool]:
        """One call for each worker. If one does not give a list of its rows, those are fetched singly."""
        size = -(-len(wanted) // self.workers.number)
        lots = [wanted[start : start + size] for start in range(0, len(wanted), size)]
        values, failed = [], False
        for lot, rows in zip(lots, self.caller.call_each(self, run, lots)[0], strict=True):
            if type(rows) is not list or len(rows) != len(lot):
                whole, (rows, lot_failed) = rows, self.caller.call_each(self, run, lot)
                if isinstance(whole, Failure) and not lot_failed:
                    # It was no row's own timeout.
                    pass_on_interrupt(whole.error, even_in_users=True)
                failed |= lot_failed
            values += rows
        return values, failed

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        if self.work is Work.LOOKS_UP and (found := _native.take_items(self.rows, np.ascontiguousarray(positions))):
            return Items(found)
        return self._fetch(run, MOST_BYTES, Array(positions), epochs, positions)

    def leaf_lengths(self, run: Run, path: Path, epochs: Epochs, positions: Positions) -> Positions | None:
        if self.calls_user:
            return None
        with suppress(LookupError, TypeError):
            found = list(map(self.call, positions.tolist()))
            for key in path:
                found = list(map(operator.itemgetter(key), found))
            if set(map(type, found)) <= {np.ndarray, np.memmap, list}:
                return np.fromiter(map(len, found), np.int64, len(found))
        return None

    def _fetch(self, run: Run, most_bytes: float, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        wanted = positions.tolist()
        values, failed = self._in_lots(run, wanted) if self._has_several else self.call_until(run, wanted, most_bytes)
        made, done = with_failures(Items(values), self.name, positions) if failed else Items(values), len(values)
        if done == len(wanted):
            return made
        make, rest = functools.partial(self._fetch, run, math.inf), chunk.slice(done, len(chunk))
        return concat([made, Postponed(make, rest, epochs[done:], positions[done:], Items(values[-1:]).nbytes)])


def from_sequence(rows: Any, num_parallel_calls: Any, processes: Any) -> Node:
    if not (hasattr(rows, "__len__") and hasattr(rows, "__getitem__")) or isinstance(rows, Mapping | str | bytes):
        advice = (
            "from_tensor_slices takes a dict of columns"
            if isinstance(rows, Mapping)
            else "from_generator takes a generator function"
        )
        raise TypeError(f"from_sequence needs rows with len() and [i], not a {type(rows).__name__}; {advice}.")
    node = FromSequence(as_workers(num_parallel_calls, processes), rows, len(rows))
    return over_memory(node, "rows") if type(rows) in (list, np.ndarray) else node
