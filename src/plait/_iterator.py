"""One epoch of a dataset."""

from __future__ import annotations

import time
from collections.abc import Iterator as Pieces
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar

from plait._core import seeds
from plait._core import state as states
from plait._core.chunk import Chunk, Failure, pieces
from plait._core.cursor import START, Cursor, Mark
from plait._core.depth import explain_depth
from plait._core.errors import Stopped
from plait._core.faults import Fault, fault_of, interrupted_frame, not_the_end
from plait._core.node import Node, Run, counting_cells, walk
from plait._ops.order.epoch import outer_epochs
from plait._runtime.handout import Handout
from plait._runtime.pace import MOST_ROWS, Pace

T_co = TypeVar("T_co", covariant=True)


class _Standing(NamedTuple):
    """Where an iterator is. It is replaced at one stroke, so that a signal's handler always finds a true one."""

    run: Run
    epoch: int
    mark: Mark  # after the last of the rows
    rows: list[Any]  # made but not yet received, last first
    ended: bool = False

    @property
    def received(self) -> Mark:
        return self.mark.advance(-len(self.rows))


class Iterator(Generic[T_co]):
    """What ``iter(ds)`` returns: one epoch, which can be saved, resumed and closed.

    Leaving a ``with`` block, or dropping the iterator, closes it. Use it from one thread at a time.

    >>> from plait import Dataset
    >>> with iter(Dataset.range(5).batch(2)) as batches:
    ...     next(batches)
    array([0, 1])
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._cursor: Cursor | None = None
        self._held = outer_epochs(node)
        if self._held:
            self._cells, epoch = [], self._held[-1].epoch
        else:
            self._cells = counting_cells(node)
            epoch = seeds.next_epoch(self._cells)
            for part in walk(node, through_holds=False):
                part.check_unnamed_epoch(epoch)
        self._go_to(states.Place(epoch, START, False, {}))

    def _go_to(self, place: states.Place) -> None:
        run = Run(self._node)
        run.seeds.update(place.seeds)
        run.released = frozenset(self._held)
        self._pieces: Pieces[Chunk] = iter(())
        self._handout = Handout()
        self._now = _Standing(run, place.epoch, place.mark, [], place.ended)
        self._failed = self._unsettled = self._closed = False

    @property
    def epoch(self) -> int:
        """The number of the epoch that this iterator runs.

        >>> from plait import Dataset
        >>> ds = Dataset.range(5).shuffle()
        >>> iter(ds).epoch, iter(ds).epoch
        (0, 1)
        """
        return self._now.epoch

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        rows = self._now.rows or self._refill()
        # Python runs a signal's handler after any call, and `pop` would have it see a row that nobody has.
        row = rows[-1]
        del rows[-1]
        return row  # type: ignore[no-any-return]

    def get_next(self) -> T_co:
        """The next element, as ``next(it)`` gives it.

        >>> from plait import Dataset
        >>> iter(Dataset.range(5).batch(2)).get_next()
        array([0, 1])
        """
        return self.__next__()

    def _refill(self) -> list[Any]:
        if self._closed or self._now.ended:
            raise StopIteration
        if self._unsettled:
            # The cursors may have been left halfway through a read, so they start again from the last element received.
            self._restart(states.Place(self._now.epoch, self._now.mark, False, self._now.run.seeds))
        self._unsettled = True
        if self._failed:
            # Until now the state pointed at the element that failed, so that a resume would try it again.
            self._failed, self._now = False, self._now._replace(mark=self._now.mark.advance(1))
        try:
            piece = next(self._pieces, None) or self._read()
        except Stopped:
            piece = None
        except Exception as error:
            self._unsettled = fault_of(error) in (Fault.DATASET, Fault.OUTSIDE) or interrupted_frame(error) is not None
            explain_depth(self._node, error)
            if isinstance(error, StopIteration):
                raise not_the_end(error) from error
            raise
        if piece is None:
            raise StopIteration
        if isinstance(piece, Failure):
            self._failed, self._unsettled = True, False
            if fault_of(piece.error) is Fault.OUTSIDE:
                explain_depth(self._node, piece.error)
            raise piece.error
        (run, epoch, mark, _, _), rows = self._now, self._handout.rows(piece)[::-1]
        self._now, self._unsettled = _Standing(run, epoch, mark.advance(len(rows)), rows), False
        return rows

    def _read(self) -> Chunk | None:
        run, epoch, mark, _, _ = self._now
        if self._cursor is None:
            self._pace = Pace(self._node.pacing)
            self._cursor = self._pace.portioned(run.open(self._node, epoch, mark))
        cursor, pace = self._cursor, self._pace
        self._now = _Standing(run, epoch, cursor.mark(), [])
        began = time.perf_counter()
        chunk = cursor.read(MOST_ROWS if cursor.ahead else pace.rows)
        if chunk is None:
            self._now = self._now._replace(ended=not self._closed)
            self._release()
            return None
        self._pieces = pieces(chunk)
        piece = next(self._pieces)
        if not (cursor.ahead or pace.fixed):
            pace.update(len(piece), piece.nbytes, time.perf_counter() - began)
        return piece

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-safe description of what has been received so far.

        >>> from plait import Dataset
        >>> def make():
        ...     return Dataset.range(100).shuffle().batch(4).prefetch()
        >>> first, second = iter(make()), iter(make())
        >>> _ = next(first)
        >>> second.load_state_dict(first.state_dict())
        >>> next(first).tolist() == next(second).tolist()
        True
        """
        now = self._now
        return states.save(self._node, now.run, now.epoch, now.received, now.ended)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes to where a state was taken. Later iterators of the dataset run the epochs after the state's.

        Raises:
            StateError: The state is damaged, too new, or of another pipeline.

        >>> from plait import Dataset
        >>> ds = Dataset.range(3).shuffle(seed=0)
        >>> iter(ds).load_state_dict(iter(ds.at_epoch(7)).state_dict())
        >>> iter(ds).epoch
        8
        """
        place = states.load(self._node, state, self._now.run)
        for cell, seed in place.seeds.items():
            cell.seed = seed
        seeds.move_past(self._cells, place.epoch)
        self._restart(place)

    def _restart(self, place: states.Place) -> None:
        self._release()
        self._go_to(place)

    def _release(self) -> None:
        self._now.run.stop()
        cursor, self._cursor = self._cursor, None
        if cursor is not None:
            cursor.close()

    def close(self) -> None:
        """Stops background work and ends the iteration. The state can still be taken.

        >>> from plait import Dataset
        >>> it = iter(Dataset.range(5).prefetch())
        >>> it.close()
        >>> list(it)
        []
        """
        self._closed = True
        self._now, self._pieces = self._now._replace(mark=self._now.received, rows=[]), iter(())
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._cursor is not None:
            self._release()
