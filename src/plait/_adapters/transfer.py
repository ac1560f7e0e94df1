"""Iterators that hand elements to a framework, and can start their copies to a device ahead of use."""

from __future__ import annotations

from typing import Any

from plait._adapters.elements import check_spec, fit
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Failure, Items, concat, pieces
from plait._core.cursor import Cursor, Mark
from plait._core.lazy import lazy
from plait._core.node import Node, Run
from plait._core.stage import stage
from plait._core.traits import Order, Pacing
from plait._iterator import Iterator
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


@stage
class _Send(Unary):
    """Sending as a stage, so that `prefetch` runs it ahead and a state still says what the caller has received."""

    name, recorded, order = "send", False, Order.SAME

    transfer: Transfer

    @lazy
    def pacing(self) -> Pacing:
        # A read that grew with speed would put ever more elements on the device.
        return self.input.pacing._replace(on_demand=True) if self.transfer.ahead else self.input.pacing

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        return _SendCursor(self, run.open(self.input, epoch, mark))


class _SendCursor(Cursor):
    def __init__(self, node: _Send, source: Cursor) -> None:
        self._node, self._source = node, source
        self.inputs, self.position = (source,), source.position

    def _read(self, count: int) -> Chunk | None:
        chunk = self._source.read(count)
        if chunk is None:
            return None
        parts, number = [], self.position
        for piece in pieces(chunk):
            if not isinstance(piece, Failure):
                size = piece.nbytes // len(piece)
                piece = Items([self._pack(row, size, at) for at, row in enumerate(piece.rows(), number)], owned=True)
            parts.append(piece)
            number += len(piece)
        return concat(parts)

    def _pack(self, element: Any, nbytes: int, number: int) -> _Parcel:
        transfer = self._node.transfer
        try:
            return _Parcel(transfer.send(fit(element, self._node.spec, transfer.adapter, number)), nbytes)
        except Exception as error:
            return _Parcel(None, nbytes, error)

    def mark(self) -> Mark:
        return self._source.mark()


class Handover(Iterator[Any]):
    """One epoch in a framework's form. Its states are those of the dataset's own iterators."""

    def __init__(self, node: Node, transfer: Transfer) -> None:
        sending = _Send(node, transfer)
        super().__init__(prefetch(sending, DEPTH) if transfer.ahead else sending)
        self._source, self._transfer, self._probed = node, transfer, False

    def __next__(self) -> Any:
        if not self._probed:
            # Inferring a spec runs the user's generator, which must not happen in the middle of another run of it.
            if not (self._source.free_length and self._source.length == 0):
                check_spec(self._source.spec, self._transfer.adapter)
            self._probed = True
        parcel = super().__next__()
        if parcel.error is not None:
            raise parcel.error
        return self._transfer.receive(parcel.sent)
