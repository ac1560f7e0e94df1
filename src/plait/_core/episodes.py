"""How a dataset of episodes gives single steps, without making the episodes. `Node.episodes` makes one of these."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from plait._core.chunk import Chunk, Positions
from plait._core.structure import Path
from plait._core.traits import Work

if TYPE_CHECKING:
    from plait._core.node import Epochs, Run


class Wanted(NamedTuple):
    """For each row, an episode; and for each leaf that has steps, a step in it or a row of steps."""

    epochs: Epochs
    positions: Positions
    steps: Mapping[Path, Positions]

    def take(self, rows: Positions) -> Wanted:
        return Wanted(self.epochs[rows], self.positions[rows], {path: own[rows] for path, own in self.steps.items()})


class Episodes:
    """Reads steps of the leaves that it was made for.

    Attributes:
        work: As a node's.
    """

    work = Work.PYTHON

    def lengths(self, run: Run, epochs: Epochs, positions: Positions) -> Positions:
        """How many steps these episodes have. Raises if their leaves disagree."""
        raise NotImplementedError

    def read(self, run: Run, wanted: Wanted) -> Chunk:
        """Elements like the episodes, with only the wanted steps of those leaves."""
        raise NotImplementedError

    def expect(self, run: Run, wanted: Wanted, share: float) -> None:
        """As `Node.expect`."""

    def notes(self) -> Sequence[str]:
        """As `Node.notes`."""
        return ()


class Relayed(Episodes):
    """Those of an input, for a stage that moves them, or that does to a step what it would do to the whole."""

    def __init__(
        self,
        inner: Episodes,
        locate: Callable[[Run, Epochs, Positions], tuple[Epochs, Positions]] = lambda _, *place: place,
        transform: Callable[[Run, Chunk, Epochs, Positions], Chunk] = lambda _, chunk, *place: chunk,
        work: Work = Work.PLANS,
    ) -> None:
        self._inner, self._locate, self._transform, self.work = inner, locate, transform, most_work(inner.work, work)

    def _located(self, run: Run, wanted: Wanted) -> Wanted:
        return Wanted(*self._locate(run, wanted.epochs, wanted.positions), wanted.steps)

    def lengths(self, run: Run, epochs: Epochs, positions: Positions) -> Positions:
        return self._inner.lengths(run, *self._locate(run, epochs, positions))

    def read(self, run: Run, wanted: Wanted) -> Chunk:
        return self._transform(run, self._inner.read(run, self._located(run, wanted)), wanted.epochs, wanted.positions)

    def expect(self, run: Run, wanted: Wanted, share: float) -> None:
        self._inner.expect(run, self._located(run, wanted), share)

    def notes(self) -> Sequence[str]:
        return self._inner.notes()


def most_work(*works: Work) -> Work:
    """The one that promises least."""
    return min(works, key=list(Work).index)
