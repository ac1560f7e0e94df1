"""What the caches in memory and in files share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from plait._core.bases import Unary
from plait._core.errors import StateError
from plait._core.lazy import lazy
from plait._core.node import UNKNOWN, Node, Run, walk
from plait._core.seeds import Cell
from plait._core.traits import Epoch, Order, Pacing, Values, Work
from plait._ops.cache.whole_epoch import refuse_endless

Seeds = tuple[tuple[Cell, int], ...]


@contextlib.contextmanager
def acquired(lock: Any, run: Run) -> Iterator[None]:
    """Holds a lock. The wait for it ends if the run is stopped."""
    while not lock.acquire(timeout=0.05):
        run.check()
    try:
        yield
    finally:
        lock.release()


class Cache(Unary):
    """Epoch 0 of its input, as an indexed dataset."""

    name = "cache"
    work, values, order, epochs = Work.WAITS, Values.SOME, Order.SAME, Epoch.STORED
    indexed = sequential = True

    def input_needed(self, index: int, count: int | None) -> None:
        return None

    @lazy
    def drawn_cells(self) -> list[Cell]:
        return [cell for part in walk(self.input) if (cell := part.own_cell) and cell.drawn]

    def seeds_in(self, run: Run | None) -> Seeds:
        """The omitted seeds that the contents depend on, which a loaded state can overwrite."""
        return tuple((cell, cell.seed if run is None else run.seeds.get(cell, cell.seed)) for cell in self.drawn_cells)

    def count(self, run: Run) -> int:
        """Fills the cache, and returns how many elements it holds."""
        raise NotImplementedError

    def require_finite(self) -> None:
        refuse_endless(self.input, self.name)

    def check_count(self, count: int) -> None:
        if count != self.length:
            raise StateError(
                f"The cache holds {count} elements, but its length was taken to be {self.length}, with other seeds. "
                "Load the state before using the dataset, or give the operators before cache their seeds."
            )

    def seek(self, position: int) -> Any:
        return position

    @lazy
    def pacing(self) -> Pacing:
        return self.input.pacing._replace(on_demand=False)

    def advice(self, root: Node, account: Any) -> str:
        return (
            "If the cache was not yet full, this includes the stages before it: profile again after one epoch. "
            "Otherwise it is the time taken to read the cache."
        )

    @lazy
    def free_length(self) -> bool:
        return self.input.free_length and self.input.length != UNKNOWN
