"""`interleave`, and `flat_map`, which is its case of one inner dataset at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import arguments
from plait._core.chunk import Chunk, Failure, weave
from plait._core.cursor import START, Buffered, Cursor, Feed, Mark, Stride, as_mark
from plait._core.errors import StateError
from plait._core.faults import Fault, by_user, fault_of, in_bulk, of_inner_dataset
from plait._core.fused.byte_column import ByteColumn
from plait._core.node import MAX_LENGTH, Node, Run
from plait._ops.combine.inner_datasets import InnerCell, InnerRuns, Nested, NodeOf
from plait._ops.sources.memory import detached
from plait._ops.transform.calls import annotate, apply, stage_name

DEFAULT_CYCLE = 16
# Records are woven this far ahead, so that Python's cost for each open file is spread over many of them.
_AHEAD_ROWS, _AHEAD_BYTES = 16384, 16 << 20
# A read returns what it has after opening this many, so that a run of empty datasets holds nothing back.
_MOST_OPENED = 256


class FlatMap(Nested):
    name, shown = "flat_map", "function"
    resume_note = "That holds if it does for the datasets that the function makes."

    function: Callable[..., Any]
    node_of: NodeOf
    cell: InnerCell

    @property
    def label(self) -> str:
        return stage_name(self.name, self.function)

    def inner(self, element: Any) -> Node:
        return detached(lambda: self.node_of(apply(self.function, element), f"The result of {self.label}"), element)

    def advice(self, root: Node, account: Any) -> str:
        return (
            "This includes the datasets that its function makes; profile one of those alone. If they only read "
            "files, give all the names to one reader instead."
        )

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return InterleaveCursor(self, run, epoch, saved)


class Interleave(FlatMap):
    name, shown = "interleave", "function cycle="

    cycle: int
    block: int

    def parameters(self) -> dict[str, Any]:
        return {"cycle_length": self.cycle, "block_length": self.block}

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return InterleaveCursor(self, run, epoch, saved, self.cycle, self.block)


class _Slot(NamedTuple):
    """An open inner dataset."""

    node: Node
    feed: Feed
    before: Mark  # the outer cursor's, from before the element that it was made of


class _Lot:
    """The order of some elements, planned before any is taken from its feed, so that each feed is cut once."""

    def __init__(self) -> None:
        self.size = 0
        self._numbers: dict[Feed | Failure, int] = {}
        self._counts: list[int] = []
        self._turns: list[NDArray[np.int64]] = []

    def spare(self, slot: _Slot, needed: int, wanted: int) -> int:
        """How many of a slot's elements are not in the plan yet. With fewer than `needed`, it reads for `wanted`."""
        feed = slot.feed
        planned = self._counts[self._numbers[feed]] if feed in self._numbers else 0
        if feed.count - planned < needed:
            feed.fill(planned + max(needed, wanted, slot.node.pacing.least))
        return feed.count - planned

    def add(self, owners: Sequence[Feed | Failure], block: int, rounds: int = 1) -> None:
        """Plans `block` elements from each owner in turn, `rounds` times over."""
        numbers = [self._numbers.setdefault(owner, len(self._numbers)) for owner in owners]
        self._counts += [0] * (len(self._numbers) - len(self._counts))
        for number in numbers:
            self._counts[number] += block * rounds
        turns = np.array(numbers, np.int64).repeat(block)
        self._turns.append(turns if rounds == 1 else np.tile(turns, rounds))
        self.size += len(owners) * block * rounds

    def take(self) -> Chunk:
        pairs = zip(self._numbers, self._counts, strict=True)
        chunks = [owner if isinstance(owner, Failure) else owner.pop(count) for owner, count in pairs]
        # NumPy sorts narrow integers by radix.
        return weave(chunks, np.concatenate(self._turns).astype(np.min_scalar_type(len(chunks))))


class InterleaveCursor(Buffered):
    """Goes round the slots in tf.data's order.

    A slot gives `block` elements in its turn. One that finds its dataset ended loses the rest of that turn, and
    opens the next outer element's dataset when its turn comes again.
    """

    def __init__(self, node: Nested, run: Run, epoch: int, saved: Any, cycle: int = 1, block: int = MAX_LENGTH) -> None:
        self._node, self._run, self._cycle, self._block = node, run, cycle, block
        self._runs = InnerRuns(node, run, epoch)
        # The first slot has the turn, and has given `_used` of its block. None is a vacant one.
        self._slots: deque[_Slot | None] = deque([None])
        self._used = self._ahead = self._opened = 0
        self._drained = False
        self._refusal: ValueError | None = None
        if saved is None:
            self._outer = Feed(run.open(node.outer, epoch))
        else:
            self._restore(epoch, *saved)

    def _make(self, count: int) -> Chunk | None:
        lot, self._opened = _Lot(), 0
        going = self._refusal is None
        while going and self._slots and lot.size < count:
            self._run.check()
            self._plan_rounds(lot, max(count, self._ahead) - lot.size)
            for _ in range(len(self._slots)):
                going = bool(self._slots) and lot.size < count and self._plan_turn(lot, count - lot.size)
                if not going:
                    break
        if not lot.size:
            refusal, self._refusal = self._refusal, None
            if refusal is not None:
                raise refusal
            return None
        chunk = lot.take()
        self._ahead = self._rows_ahead(chunk)
        return chunk

    def _rows_ahead(self, chunk: Chunk) -> int:
        """How many elements the next lot may have, though its reader asks for fewer."""
        if self._cycle == 1 or not all(slot.node.instant for slot in self._slots if slot):
            return 0
        trace = chunk.trace()
        if not isinstance(trace, ByteColumn):
            return 0
        return min(_AHEAD_ROWS, _AHEAD_BYTES * len(chunk) // max(trace.spans.nbytes, 1))

    def _plan_rounds(self, lot: _Lot, count: int) -> None:
        """Plans as many whole rounds as pass with no dataset ending, at one go."""
        slots, block = [slot for slot in self._slots if slot], self._block
        if self._used or len(slots) < (len(self._slots) if self._drained else self._cycle):
            return
        if rounds := count // (len(slots) * block):
            spare = min([lot.spare(slot, rounds * block, 0) for slot in slots])
            if rounds := min(rounds, spare // block):
                lot.add([slot.feed for slot in slots], block, rounds)

    def _plan_turn(self, lot: _Lot, count: int) -> bool:
        """Plans the first slot's turn, or `count` elements of it. False if the lot must end here."""
        slot = self._slots[0]
        if slot is None:
            if lot.size and self._opened >= _MOST_OPENED:
                return False
            if not self._outer.fill(self._node.outer.pacing.least if not self._outer.count else 1):
                if not self._outer.ended:
                    if not lot.size:
                        self._outer.check()
                    return False
                self._drained = True
                self._slots.popleft()
                return True
            self._opened += 1
            opened = self._open_next()
            if opened is None:
                return False
            if isinstance(opened, Failure):
                lot.add([opened], 1)
                return True
            self._slots[0] = slot = opened
        wanted = min(self._block - self._used, count)
        given = min(wanted, lot.spare(slot, wanted, count // self._cycle))
        if given:
            lot.add([slot.feed], given)
            self._used += given
        if given < wanted:
            if not slot.feed.ended:
                return self._stop_for_error(lot, slot.feed)
            slot.feed.close()
            self._slots[0] = None
        if given < wanted or self._used == self._block:
            self._next_turn()
        return True

    @staticmethod
    def _stop_for_error(lot: _Lot, feed: Feed) -> bool:
        """Raises a broken inner dataset's error, unless there are elements to deliver first."""
        try:
            if not lot.size:
                feed.check()
        except Exception as error:
            feed.ended |= of_inner_dataset(error)
            raise
        return False

    def _next_turn(self) -> None:
        self._slots.rotate(-1)
        self._used = 0
        # Slots are added as they are reached, so that a huge cycle over a few datasets costs nothing.
        if len(self._slots) < self._cycle and not self._drained:
            self._slots.appendleft(None)

    def _open_next(self) -> _Slot | Failure | None:
        """The next outer element's dataset, or the error that stands in its place, or None if it is refused."""
        before, element = self._outer.mark(), self._outer.pop(1)
        try:
            row = element.force().rows()[0]
        except Exception as error:
            return Failure(error)
        try:
            inner = self._node.inner(row)
            if (refusal := self._runs.refusal(inner)) is not None:
                # It breaks the stream, since a failed element would reach only the rank whose shard it fell in.
                self._refusal = refusal
                return None
            return _Slot(inner, Feed(self._runs.open(inner, before.count, START)), before)
        except Exception as error:
            annotate(in_bulk(by_user(error)), self._node.label, before.count, element.trace())
            return Failure(error)

    def _save(self) -> Any:
        marks = [self._outer.mark(), *(slot.before for slot in self._slots if slot)]
        slots = [slot and [slot.before.count, _fingerprint(slot.node), slot.feed.mark()] for slot in self._slots]
        return [min(marks, key=lambda mark: mark.count), self._outer.position, self._used, slots]

    def _restore(self, epoch: int, oldest: Any, position: int, used: int, slots: list[Any]) -> None:
        """Makes the open datasets again from their outer elements, which a stream reads on from the oldest."""
        outer, position = self._node.outer, arguments.integer("position", position, 0)
        self._outer = Feed(self._run.open(outer, epoch, Mark(0, position) if outer.indexed else as_mark(oldest)))
        self._used = arguments.integer("used", used, 0, self._block - 1)
        self._slots = deque([None] * len(slots))
        for place, fingerprint, mark, at in sorted((*slot, at) for at, slot in enumerate(slots) if slot):
            arguments.integer("position", place, 0, position - 1)
            if outer.indexed:
                before, element = Mark(0, place), self._run.gather(outer, *_native.span(epoch, place, 1))
            else:
                self._pass_to(place, place + 1)
                before, element = self._outer.mark(), self._outer.pop(1)
            inner = self._node.inner(element.force().rows()[0])
            if _fingerprint(inner) != fingerprint:
                raise StateError(
                    f"The state is of another pipeline: the dataset that {self._node.label} makes of element {place} "
                    "has other operators there."
                )
            self._slots[at] = _Slot(inner, Feed(self._runs.open(inner, place, as_mark(mark))), before)
        self._pass_to(position, position)

    def _pass_to(self, position: int, end: int) -> None:
        """Passes over outer elements up to `position`, and holds those from there to `end`."""
        outer, stride = self._outer, Stride()
        while outer.position < position or outer.position + outer.count < end:
            self._run.check()
            if held := outer.fill(min(end - outer.position, stride.rows)):
                if outer.position < position:
                    stride.update(outer.pop(min(held, position - outer.position)))
            elif outer.ended:
                raise StateError(f"The state is of other data: the input of {self._node.label} ended too soon.")
            else:
                try:
                    outer.check()
                except Exception as error:
                    # An element's own error was delivered before the state was taken.
                    if fault_of(error) is not Fault.ELEMENT:
                        raise

    def close(self) -> None:
        for slot in self._slots:
            if slot:
                slot.feed.close()
        self._outer.close()


def _fingerprint(node: Node) -> int:
    return node.salt % 2**32


def flat_map(node: Node, function: Any, node_of: NodeOf) -> Node:
    return FlatMap(node, arguments.function("map_func", function), node_of, InnerCell())


def interleave(node: Node, function: Any, node_of: NodeOf, cycle: Any, block: Any, num_parallel_calls: Any) -> Node:
    arguments.tunable("num_parallel_calls", num_parallel_calls)
    return Interleave(
        node,
        arguments.function("map_func", function),
        node_of,
        InnerCell(),
        arguments.tunable("cycle_length", cycle) or DEFAULT_CYCLE,
        1 if block is None else arguments.integer("block_length", block, 1),
    )
