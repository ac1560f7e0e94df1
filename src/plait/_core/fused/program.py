"""The row program: the kernels of a lazy chunk's stages, gathered into one native job.

Each stage appends its kernels and asks for the values that it hands on. Once the program is submitted, the pool runs
all the kernels on one row before the next. Python does only the rows that a kernel declines, such as a PNG among
JPEGs, and the job then goes on with them. native/runtime/program.h is the other half.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.errors import ParseError

T = TypeVar("T")
# From the inputs of each declined row, by its number, to their values. It is called once, with no rows too.
Fallback = Callable[[dict[int, list[Any]]], list[Any]]
# Makes the user's error from one whose `record` is only the row.
Blame = Callable[[ParseError], Exception]
# From a row and the length of its sound or clip, to the first, count and stride of the samples or frames wanted.
Wish = Callable[[int, int], tuple[int, int, int]]


class Step(NamedTuple):
    kernel: _native.Kernel
    fallback: Fallback | None
    blame: Blame | None
    owner: Any  # the stage, if a profile is being taken


class Job:
    """The native program for one number of rows."""

    def __init__(self, count: int) -> None:
        self.native = _native.Program(count)
        self.steps: list[Step] = []
        # A step's fallback gets its wish, for one row, after the row's inputs.
        self.wishes: dict[int, Wish] = {}
        self.ties: NDArray[np.bool_] | None = None
        self._pending: _native.Pending | None = None
        self._settled = 0
        self.ledger: Any = None

    def start(self) -> None:
        if self.ledger is None:
            self._pending = self.native.start(False)
            return
        with self.ledger.sharing(
            lambda: zip((step.owner for step in self.steps), self.native.nanoseconds(), strict=True)
        ):
            self._pending = self.native.start(True)
            self._wait()

    def _wait(self) -> None:
        pending, self._pending = self._pending, None
        try:
            if pending is not None:
                pending.result()
        except ParseError as error:
            # What looks like a fault in the data may be zeros in place of a file that was cut.
            self.native.verify()
            blame = self.steps[vars(error).pop("step")].blame
            raise (error if blame is None else blame(error)) from None

    def finish(self, last: int) -> None:
        """Waits until every row has been through the steps up to this one."""
        self._wait()
        while self._settled <= last:
            number, self._settled = self._settled, self._settled + 1
            step = self.steps[number]
            # A fallback may refer back to this job.
            self.steps[number] = step._replace(fallback=None) if step.fallback else step
            if step.fallback and (values := step.fallback(self._declined(number))):
                self.native.supply(number, values)
                self.start()
                self._wait()
        self.native.verify()

    def _declined(self, number: int) -> dict[int, list[Any]]:
        rows: dict[int, list[Any]] = self.native.declined(number)
        if number in self.wishes and not self.native.is_wanted_whole(number):
            return {row: [*inputs, functools.partial(self.wishes[number], row)] for row, inputs in rows.items()}
        return rows


class Program:
    """Where stages put their kernels, for the rows of one chunk.

    Attributes:
        shared: What the programs of one `Chunk.start` have in common.
    """

    def __init__(
        self, count: int, shared: Shared, job: Job | None = None, rows: NDArray[np.int64] | None = None
    ) -> None:
        self.count, self.shared, self._job, self._rows = count, shared, job, rows

    @property
    def job(self) -> Job:
        if self._job is None:
            self._job = Job(self.count)
            self.shared.jobs.append(self._job)
        return self._job

    def step(self, kernel: _native.Kernel, fallback: Fallback | None, blame: Blame | None) -> Step:
        return Step(kernel, fallback and self.charged(fallback), blame, self.shared.owner)

    def add(self, step: Step, inputs: Sequence[int]) -> int:
        self.job.steps.append(step)
        return self.job.native.add(step.kernel, inputs, self._rows)

    def branch(self, rows: NDArray[np.int64]) -> Program:
        """The same job, for kernels that have only these of the rows, which ascend."""
        own = np.full(self.count, -1, np.int64)
        own[rows] = np.arange(len(rows))
        return Program(len(rows), self.shared, self.job, own if self._rows is None else np.append(own, -1)[self._rows])

    def tie(self, firsts: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Asks that each marked row run together with the next, and gives those that will."""
        if self._rows is not None:
            return np.zeros_like(firsts)
        if self.job.ties is None:
            self.job.ties = firsts
            self.job.native.tie(firsts)
        return firsts & self.job.ties

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        """What `make` gave the first time that it was asked for by this key."""
        return self.shared.known.get((self, key)) or self.shared.known.setdefault((self, key), make())

    def charged(self, work: Callable[..., Any]) -> Callable[..., Any]:
        """Work that a profile should count as the present stage's, whenever it is done."""
        shared = self.shared
        return work if shared.ledger is None else shared.ledger.charging(shared.owner)(work)


class Shared:
    """The programs of one lazy chunk. There are several if it holds batches of different sizes, say."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self._programs: dict[int, Program] = {}  # by their numbers of rows
        self.known: dict[tuple[Program, Any], Any] = {}  # what `Program.once` has made
        # Set by the profiler.
        self.ledger: Any = None
        self.owner: Any = None

    def program(self, count: int) -> Program:
        return self._programs.get(count) or self._programs.setdefault(count, Program(count, self))

    def submit(self, finish: T) -> T:
        """Starts the jobs, and passes on what will wait for them."""
        jobs, self.jobs, self._programs, self.known = self.jobs, [], {}, {}
        for job in jobs:
            job.ledger = self.ledger
            job.start()
        return finish
