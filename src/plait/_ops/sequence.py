"""`from_sequence`: an indexed source over anything with `len` and ``[i]``."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

from plait._core.chunk import Chunk, Items, Positions
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, head
from plait._core.specs import infer_spec
from plait._core.stage import stage
from plait._ops.calls import call_each, with_failures


@stage
class FromSequence(Node):
    name = "from_sequence"
    python = True

    rows: Any
    count: int

    def _length(self) -> int:
        return self.count

    def _spec(self) -> Any:
        return infer_spec(head(self), self.name)

    def parameters(self) -> dict[str, Any]:
        return {"data length": self.count}

    @lazy
    def free_spec(self) -> bool:
        return False

    @lazy
    def instant(self) -> bool:
        return type(self.rows) in (list, tuple)

    @lazy
    def _lock(self) -> threading.RLock:
        return threading.RLock()

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        with self._lock:
            values, failed = call_each(run, self.rows.__getitem__, positions.tolist())
        return with_failures(Items(values), self.name, positions) if failed else Items(values)


def from_sequence(rows: Any, num_parallel_calls: Any, processes: Any) -> Node:
    if not (hasattr(rows, "__len__") and hasattr(rows, "__getitem__")) or isinstance(rows, Mapping | str | bytes):
        advice = (
            "from_tensor_slices takes a dict of columns"
            if isinstance(rows, Mapping)
            else "from_generator takes a generator function"
        )
        raise TypeError(f"from_sequence needs rows with len() and [i], not a {type(rows).__name__}; {advice}.")
    return FromSequence(rows, len(rows))
