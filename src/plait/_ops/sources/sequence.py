"""`from_sequence`: an indexed source over anything with `len` and ``[i]``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from plait._core.chunk import Chunk, Items, Positions
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, head
from plait._core.specs import infer_spec
from plait._core.traits import Order, Work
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
    def call(self) -> Any:
        return self.rows.__getitem__

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        values, failed = self.caller.call_each(self, run, positions.tolist())
        return with_failures(Items(values), self.name, positions) if failed else Items(values)


def from_sequence(rows: Any, num_parallel_calls: Any, processes: Any) -> Node:
    if not (hasattr(rows, "__len__") and hasattr(rows, "__getitem__")) or isinstance(rows, Mapping | str | bytes):
        advice = (
            "from_tensor_slices takes a dict of columns"
            if isinstance(rows, Mapping)
            else "from_generator takes a generator function"
        )
        raise TypeError(f"from_sequence needs rows with len() and [i], not a {type(rows).__name__}; {advice}.")
    return FromSequence(as_workers(num_parallel_calls, processes), rows, len(rows))
