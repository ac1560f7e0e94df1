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
from plait._core.faults import Fault, fault_of, interrupted_frame, left_unread, not_the_end
from plait._core.node import Node, Run, counting_cells, walk
from plait._ops.order.epoch import outer_epochs
from plait._ops.resume.fit import fit
from plait._ops.resume.growth import keep_draws
from plait._runtime.handout import Handout
from plait._runtime.pace import MOST_ROWS, Pace

T_co = TypeVar("T_co", covariant=True)


class _Standing(NamedTuple):
    """Where an iterator is. It is replaced at one stroke, so that a signal's handler always finds a true one."""

    run: Run
    start: states.Place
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
        self._go_to(states.Place(node, epoch, START))

    def _go_to(self, place: states.Place) -> None:
        run = Run(place.root)
        run.seeds.update(place.seeds)
        run.released = frozenset([*self._held, *outer_epochs(place.root)])
        if place.grown:
            keep_draws(run, place.grown)
        self._pieces: Pieces[Chunk] = iter(())
        self._handout = Handout()
        self._now = _Standing(run, place, place.mark, [], place.ended)
        self._failed = False  # the element at the mark has raised, and is passed over by the next read
        self._unsettled = False  # a read was cut short, so the cursors cannot be trusted
        self._closed = False

    @property
    def epoch(self) -> int:
        """The number of the epoch that this iterator runs. A dataset that is alike in every epoch counts none.

        >>> from plait import Dataset
        >>> ds = Dataset.range(5).shuffle()
        >>> iter(ds).epoch, iter(ds).epoch
        (0, 1)
        >>> ds = Dataset.range(5)
        >>> iter(ds).epoch, iter(ds).epoch
        (0, 0)
        """
        return self._now.start.epoch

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
            now = self._now
            self._restart(now.start._replace(mark=now.mark, ended=False, seeds=now.run.seeds, reached={}))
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
            self._failed, self._unsettled = True, left_unread(piece.error)
            if fault_of(piece.error) is Fault.OUTSIDE:
                explain_depth(self._node, piece.error)
            raise piece.error
        (run, start, mark, _, _), rows = self._now, self._handout.rows(piece)[::-1]
        self._now, self._unsettled = _Standing(run, start, mark.advance(len(rows)), rows), False
        return rows

    def _read(self) -> Chunk | None:
        run, start, mark, _, _ = self._now
        if self._cursor is None:
            self._pace = Pace(self._node.pacing)
            self._cursor = self._pace.portioned(run.open(run.root, start.epoch, mark))
        cursor, pace = self._cursor, self._pace
        self._now = _Standing(run, start, cursor.mark(), [])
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
        return states.save(self._node, now.run, now.start, now.received, now.ended)

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool = False) -> None:
        """Goes to where a state was taken. Later iterators of the dataset run the epochs after the state's.

        Args:
            allow_changes: A `mix` over a dict may have gained keys at its end, whose weight is 0 up to the state, and
                the outermost `batch` may have another size. No element is repeated or skipped.

        Raises:
            StateError: The state is damaged, too new, or of another pipeline.

        >>> from plait import Dataset
        >>> ds = Dataset.range(3).shuffle(seed=0)
        >>> iter(ds).load_state_dict(iter(ds.at_epoch(7)).state_dict())
        >>> iter(ds).epoch
        8
        >>> small, large = iter(Dataset.range(9).batch(2)), iter(Dataset.range(9).batch(4))
        >>> _ = next(small)
        >>> large.load_state_dict(small.state_dict(), allow_changes=True)
        >>> list(large)
        [array([2, 3, 4, 5]), array([6, 7, 8])]
        """
        place = fit(self._node, states.read(state), bool(allow_changes))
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
