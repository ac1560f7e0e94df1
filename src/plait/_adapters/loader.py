"""A loader that counts its own epochs and keeps its own state, as PyTorch's trainers expect."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from plait._adapters.transfer import Adapted, Handover, Transfer
from plait._core.arguments import integer
from plait._core.errors import StateError, warn
from plait._core.node import Node, counting_cells
from plait._core.seeds import EPOCHS, Cell
from plait._iterator import Iterator
from plait._ops.order.epoch import at_epoch

# The operators whose epoch 0 some loader has run without being told to.
_begun: weakref.WeakSet[Cell] = weakref.WeakSet()


class _Start(NamedTuple):
    """Where a loop begins: at the start of an epoch, or at a state in it."""

    epoch: int
    state: dict[str, Any] | None = None
    # True if the state's loop had ended, so that the next runs the following epoch unless `set_epoch` says not.
    ended: bool = False
    # True if no batch of the epoch comes after the state.
    last: bool = False


class Loader(Adapted):
    """Each loop runs the next epoch, counted from 0. The dataset's own counts are neither read nor moved."""

    # Lightning looks here before it looks at `sampler`.
    batch_sampler = None

    def __init__(self, node: Node, transfer: Callable[[], Transfer]) -> None:
        self._node, self._transfer = node, transfer
        self._next, self._told = _Start(0), False
        self._loop: _Loop | None = None
        self._caller_reads_ahead = False
        # The loader's epoch less the trainer's, which a resume can set apart.
        self._offset = 0

    def __iter__(self) -> _Pass:
        self._loop = None
        return _Pass(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loop": None}

    @property
    def sampler(self) -> _Sampler:
        """For trainers that announce each epoch with ``loader.sampler.set_epoch(epoch)``, as Lightning does."""
        return _Sampler(self._announce)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop run this epoch. A loaded state of the same epoch keeps its place."""
        epoch = integer("epoch", epoch, 0, None) % EPOCHS
        self._next = self._next._replace(ended=False) if epoch == self._next.epoch else _Start(epoch)
        self._told = True
        if self._loop is not None and self._loop.start.epoch != epoch:
            self._loop = None

    def _announce(self, epoch: int) -> None:
        """As `set_epoch`, but a loaded state wins: Lightning counts an epoch as done when `max_steps` cuts it short."""
        start, loop = self._next, self._loop
        if start.state is not None and epoch != start.epoch:
            self._next = start._replace(ended=start.last)
            self._offset = start.epoch + start.last - epoch
            return
        if start.state is not None:
            self._offset = 0
        elif loop is not None and loop.count == 1 and self._node.length < 0:
            # With no length to go by, Lightning stays one batch ahead of training, and takes the first before it names
            # the epoch. If this loop goes on, states must leave out the batch in hand, or a resume would lose it.
            loop.announced_late = True
            if loop.resumed:
                self._offset = loop.start.epoch - epoch
        self.set_epoch((epoch + self._offset) % EPOCHS)

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-safe description of what the latest loop has yielded, or of where the next will begin."""
        start = self._next if self._loop is None else self._loop.start
        state = None if self._loop is None else self._loop.state()
        state = state or copy.deepcopy(start.state) or Iterator(at_epoch(self._node, start.epoch)).state_dict()
        # Over an outer `at_epoch`, the dataset's state cannot say how far the loader has counted.
        return state if state["epoch"] == start.epoch else {"loader_epoch": start.epoch, "iterator": state}

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool = False) -> None:
        """Makes the next loop go on from a state; if the state's loop had ended, with the epoch after it.

        Args:
            allow_changes: As for `Iterator.load_state_dict`.

        Raises:
            StateError: The state is damaged, too new, or of another pipeline.
        """
        epoch = None
        if isinstance(state, Mapping) and "loader_epoch" in state:
            epoch, state = state["loader_epoch"], state.get("iterator", {})
            if type(epoch) is not int or not 0 <= epoch < EPOCHS:
                raise StateError("The state is damaged: its loader_epoch is not an epoch.")
        iterator = Iterator[Any](at_epoch(self._node, 0))
        # Loading gives the operators their omitted seeds, which every later epoch needs too.
        iterator.load_state_dict(state, allow_changes=allow_changes)
        place = iterator._now.start
        last = place.ended or place.mark.count == place.root.length
        # The iterator's state is of this pipeline, whatever has changed.
        self._next = _Start(place.epoch if epoch is None else epoch, iterator.state_dict(), place.ended, last)
        self._loop, self._told = None, True

    def _begin(self) -> _Loop:
        start = _Start((self._next.epoch + 1) % EPOCHS) if self._next.ended else self._next
        if not self._told and start.epoch == 0 and (cells := counting_cells(self._node)):
            if all(cell in _begun for cell in cells):
                warn(
                    "A second loader over this dataset starts at epoch 0 again, so it repeats the first one's order. "
                    "Make the loader once, outside the loop over epochs, or call its set_epoch."
                )
            _begun.update(cells)
        iterator = Handover(at_epoch(self._node, start.epoch), self._transfer())
        if start.state is not None:
            iterator.load_state_dict(start.state)
        self._loop = _Loop(start, iterator, resumed=self._next.state is not None)
        self._next = _Start((start.epoch + 1) % EPOCHS)
        return self._loop


class _Loop:
    """A loop that has begun, as the loader remembers it."""

    def __init__(self, start: _Start, iterator: Handover, resumed: bool) -> None:
        self.start, self.iterator, self.resumed = start, iterator, resumed
        self.count = 0
        # Set when its epoch is announced after one batch has been taken.
        self.announced_late = False
        # The state before the latest batch, if the caller has yet to use that batch.
        self.before: dict[str, Any] | None = None

    def state(self) -> dict[str, Any] | None:
        """None if nothing has been used since the start."""
        if self.announced_late and self.count == 1:
            return None
        return self.before or self.iterator.state_dict()


class _Pass:
    """What ``iter(loader)`` returns.

    It takes its epoch at its first batch: Lightning calls `iter` to check a loader, and before it names the epoch.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._loop: _Loop | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        loader = self._loader
        loop = loader._loop = self._loop = self._loop or loader._begin()
        loader._caller_reads_ahead |= loop.announced_late
        before = loop.iterator.state_dict() if loader._caller_reads_ahead else None
        loop.before, loop.count = None, loop.count + 1
        batch = loop.iterator.__next__()  # `next` would let a signal's handler in, with the batch counted
        loop.before = before
        return batch

    def __del__(self) -> None:
        # The loader keeps the iterator for its state, which would also keep its background work alive.
        if self._loop is not None:
            self._loop.iterator.close()


class _Sampler(NamedTuple):
    set_epoch: Callable[[int], None]
