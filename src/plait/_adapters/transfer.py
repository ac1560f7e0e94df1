"""Iterators that hand elements to a framework, and can start their copies to a device ahead of use."""

from __future__ import annotations

from typing import Any

from plait._adapters.elements import check_spec, fit
from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Items, Positions, map_pieces
from plait._core.faults import pass_on_interrupt
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.traits import Pacing
from plait._iterator import Iterator
from plait._ops import access
from plait._ops.prefetch import prefetch

# One element is being copied while another waits; more would only take the device's memory.
DEPTH = 2


class Transfer:
    """The way from NumPy to one framework.

    Attributes:
        adapter: The public function, for errors.
        ahead: Whether `send` runs in the background, before its element is asked for.
    """

    adapter: str
    ahead = False

    def send(self, element: Any) -> Any:
        """Converts an element whose leaves are arrays and `Ragged`."""
        return element

    def receive(self, sent: Any) -> Any:
        """Runs in the caller's thread, when it takes what `send` made."""
        return sent


class _Parcel:
    """What `send` made or raised, in a form that chunks do not look into."""

    __slots__ = ("error", "nbytes", "sent")

    def __init__(self, sent: Any, nbytes: int, error: Exception | None = None) -> None:
        self.sent, self.nbytes, self.error = sent, nbytes, error


class _Send(Elementwise):
    """Sending as a stage, so that `prefetch` runs it ahead and a state still says what the caller has received."""

    name, recorded = "send", False

    transfer: Transfer
    # Its input as it was built. After a change of batch size that is replaced, but its spec must not be inferred again.
    source: Node

    def _spec(self) -> Any:
        return self.source.spec

    @lazy
    def pacing(self) -> Pacing:
        # A read that grew with speed would put ever more elements on the device.
        return self.input.pacing._replace(on_demand=True) if self.transfer.ahead else self.input.pacing

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        def pack(piece: Chunk, rows: slice) -> Chunk:
            size, pairs = piece.nbytes // len(piece), zip(piece.rows(), positions[rows].tolist(), strict=True)
            return Items([self._pack(element, size, number) for element, number in pairs], owned=True)

        return map_pieces(chunk, pack)

    def _pack(self, element: Any, nbytes: int, number: int) -> _Parcel:
        try:
            return _Parcel(self.transfer.send(fit(element, self.spec, self.transfer.adapter, number)), nbytes)
        except Exception as error:
            pass_on_interrupt(error)
            return _Parcel(None, nbytes, error)


class Handover(Iterator[Any]):
    """One epoch in a framework's form. Its states are those of the dataset's own iterators."""

    def __init__(self, node: Node, transfer: Transfer) -> None:
        sending = _Send(node, transfer, node)
        super().__init__(prefetch(sending, DEPTH) if transfer.ahead else sending)
        self._source, self._transfer, self._probed = node, transfer, False

    def __next__(self) -> Any:
        if not self._probed:
            # Inferring a spec runs the user's generator, which must not happen in the middle of another run of it.
            if not (self._source.free_length and self._source.length == 0):
                check_spec(self._source.spec, self._transfer.adapter)
            self._probed = True
        rows = self._now.rows or self._refill()
        if rows[-1].error is not None:
            raise rows.pop().error
        # Until the caller has it, a state that a signal's handler takes must not count it.
        received = self._transfer.receive(rows[-1].sent)
        del rows[-1]
        return received


class Adapted:
    """What the adapters' own iterables share."""

    _node: Node

    def __len__(self) -> int:
        return access.length(self._node)

    def __bool__(self) -> bool:
        return True
