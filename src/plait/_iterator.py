"""One epoch of a dataset."""

from __future__ import annotations

import time
from collections.abc import Iterator as Pieces
from collections.abc import Mapping
from typing import Any, Generic, Self, TypeVar

from plait._core import seeds
from plait._core import state as states
from plait._core.chunk import Chunk, Failure, pieces
from plait._core.cursor import START, Cursor
from plait._core.errors import Stopped
from plait._core.node import Node, Run, counting_cells, walk
from plait._ops.order.epoch import outer_epochs
from plait._runtime.pace import MOST_ROWS, Pace

T_co = TypeVar("T_co", covariant=True)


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
        self._run = Run(node)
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
        self._epoch, self._ended, self._closed = place.epoch, place.ended, False
        self._run.seeds.update(place.seeds)
        self._run.released = frozenset(self._held)
        # The caller has received `_taken - len(_rows)` elements past the mark.
        self._mark, self._taken = place.mark, 0
        self._rows: list[Any] = []
        self._pieces: Pieces[Chunk] = iter(())
        self._failed = self._interrupted = False

    @property
    def epoch(self) -> int:
        """The number of the epoch that this iterator runs.

        >>> from plait import Dataset
        >>> ds = Dataset.range(5).shuffle()
        >>> iter(ds).epoch, iter(ds).epoch
        (0, 1)
        """
        return self._epoch

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        if not self._rows:
            try:
                self._refill()
            except Stopped:
                raise StopIteration from None
            except KeyboardInterrupt:
                self._interrupted = True
                raise
        return self._rows.pop()  # type: ignore[no-any-return]

    def get_next(self) -> T_co:
        """The next element, as ``next(it)`` gives it.

        >>> from plait import Dataset
        >>> iter(Dataset.range(5).batch(2)).get_next()
        array([0, 1])
        """
        return next(self)

    def _refill(self) -> None:
        if self._closed or self._ended:
            raise StopIteration
        if self._interrupted:
            # The cursors may have been left halfway through a read, so they start again from the last element received.
            self._restart(states.Place(self._epoch, self._mark.advance(self._taken), False, self._run.seeds))
        if self._failed:
            # Until now the state pointed at the element that failed, so that a resume would try it again.
            self._taken, self._failed = self._taken + 1, False
        piece = next(self._pieces, None) or self._read()
        if isinstance(piece, Failure):
            self._failed = True
            raise piece.error
        self._rows = piece.rows()[::-1]
        self._taken += len(piece)

    def _read(self) -> Chunk:
        if self._cursor is None:
            self._cursor, self._pace = self._run.open(self._node, self._epoch, self._mark), Pace(self._node.pacing)
        cursor, pace = self._cursor, self._pace
        self._mark, self._taken = cursor.mark(), 0
        began = time.perf_counter()
        chunk = cursor.read(MOST_ROWS if cursor.ahead else pace.rows)
        if chunk is None:
            self._ended = not self._closed
            self._release()
            raise StopIteration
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
        mark = self._mark.advance(self._taken - len(self._rows))
        return states.save(self._node, self._run, self._epoch, mark, self._ended)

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
        place = states.load(self._node, state, self._run)
        for cell, seed in place.seeds.items():
            cell.seed = seed
        seeds.move_past(self._cells, place.epoch)
        self._restart(place)

    def _restart(self, place: states.Place) -> None:
        self._release()
        self._run = Run(self._node)
        self._go_to(place)

    def _release(self) -> None:
        self._run.stop()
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
        self._taken -= len(self._rows)
        self._rows, self._pieces = [], iter(())
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._cursor is not None:
            self._release()
