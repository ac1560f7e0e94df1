"""A run that charges its time to stages.

Stages mostly plan, and hand on lazy chunks whose work is done by whichever later stage forces them. So each lazy
chunk is wrapped in one that knows which stage made it, and a row program's time is shared out by its kernels' clocks.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Any, cast

from plait._core import structure
from plait._core.chunk import Chunk, Failure, Finish, Positions, concat
from plait._core.cursor import START, Cursor, Mark
from plait._core.faults import suppress
from plait._core.fused.columns import Column, leaves
from plait._core.fused.program import Program
from plait._core.node import Epochs, Node, Run
from plait._core.traits import Work
from plait._inspect.stages import rows


@dataclass
class Account:
    """What one stage has spent itself, apart from its inputs."""

    seconds: float = 0.0
    busy: float = 0.0  # the part of that in which the calling thread was running
    queued: float = 0.0  # and in which it could have been, but other work had the cores
    elements: int = 0


def _queued_time() -> float:
    """How long this thread has waited for a core, where the system says."""
    with suppress(OSError, ValueError, IndexError), open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
        return int(file.read(128).split()[1]) / 1e9
    return 0.0


class Ledger:
    """The accounts of a pipeline's stages, kept by one thread. What others do shows as its waiting for them."""

    def __init__(self, root: Node) -> None:
        self.accounts = {row.node: Account() for row in rows(root)}
        # Handing the elements over is the work of the last stage that runs.
        while root.work is Work.AHEAD:
            root = root.inputs[0]
        self.last = root
        self._stack = [root]
        self._thread = threading.get_ident()
        self._since = perf_counter(), thread_time()
        self._queued = _queued_time()

    def _settle(self) -> None:
        before, self._since = self._since, (perf_counter(), thread_time())
        account = self.accounts[self._stack[-1]]
        account.seconds += self._since[0] - before[0]
        account.busy += (busy := self._since[1] - before[1])
        # Asking takes longer than many stages do, so it is done only when some time is unaccounted for.
        if (idle := self._since[0] - before[0] - busy) > 1e-4:
            queued, self._queued = self._queued, _queued_time()
            account.queued += min(self._queued - queued, idle)

    @contextlib.contextmanager
    def charging(self, node: Node | None) -> Iterator[None]:
        # Stages that an operator builds as it runs, such as the datasets of flat_map, count as that operator.
        if node not in self.accounts or threading.get_ident() != self._thread:
            yield
            return
        self._settle()
        self._stack.append(node)
        try:
            yield
        finally:
            self._settle()
            self._stack.pop()

    def produce(self, node: Node, make: Callable[..., Any], *arguments: Any) -> Any:
        """The chunk, or None, that `make` gives on a node's behalf."""
        if node not in self.accounts or threading.get_ident() != self._thread:
            return make(*arguments)
        outermost = len(self._stack) == 1 or self._stack[-1] is not node
        with self.charging(node):
            chunk = make(*arguments)
        if chunk is not None and outermost:
            self.accounts[node].elements += len(chunk)
        return chunk and _owned(chunk, node, self)

    @contextlib.contextmanager
    def sharing(self, clocks: Callable[[], Iterable[tuple[Node | None, int]]]) -> Iterator[None]:
        """Shares the time of a native job among the stages whose kernels ran in it."""
        if threading.get_ident() != self._thread:
            yield
            return
        self._settle()
        yield
        before, self._since = self._since, (perf_counter(), thread_time())
        times = [(self.accounts[node or self._stack[-1]], time + 1) for node, time in clocks()]
        for account, time in times:
            account.seconds += (self._since[0] - before[0]) * time / sum(time for _, time in times)


def _owned(chunk: Chunk, node: Node, ledger: Ledger) -> Chunk:
    """The chunk, with the node as the owner of all the lazy work in it that has none yet."""
    return chunk if chunk.ready or isinstance(chunk, Failure | _Owned) else _Owned(chunk, node, ledger)


class _Owned(Column):
    """A lazy chunk whose work, and whose kernels, count as one stage's."""

    def __init__(self, chunk: Chunk, node: Node, ledger: Ledger) -> None:
        self.chunk, self.node, self.ledger = chunk, node, ledger
        vars(self).update(
            {name: getattr(chunk, name) for name in ("spec", "exact", "standalone") if hasattr(chunk, name)}
        )

    def __len__(self) -> int:
        return len(self.chunk)

    @property
    def nbytes(self) -> int:
        return self.chunk.nbytes

    def take(self, rows: Positions) -> Chunk:
        return _owned(self.chunk.take(rows), self.node, self.ledger)

    def merge(self, others: Sequence[_Owned]) -> Chunk | None:
        if any(other.node is not self.node for other in others):
            return None
        return _owned(concat([part.chunk for part in (self, *others)]), self.node, self.ledger)

    def trace(self) -> Chunk | None:
        return self.chunk.trace()

    def unbatched(self) -> tuple[Chunk, Sequence[int]] | None:
        return self.chunk.unbatched()

    def _as_owner(self, program: Program, plan: Callable[[Program], Any]) -> Any:
        shared = program.shared
        outer, shared.owner, shared.ledger = shared.owner, self.node, self.ledger
        with self.ledger.charging(self.node):
            planned = plan(program)
        shared.owner = outer
        return planned

    def request(self, program: Program) -> Finish:
        return self.ledger.charging(self.node)(self._as_owner(program, self.chunk.request))  # type: ignore[no-any-return]

    def leaves(self, program: Program) -> Any:
        tree = self._as_owner(program, lambda program: leaves(program, self.chunk))
        return structure.map_leaves(lambda leaf: _owned(leaf, self.node, self.ledger), tree)

    def slot(self, program: Program) -> Any:
        return self._as_owner(program, cast(Column, self.chunk).slot)


class TimedRun(Run):
    """Runs the stages one after another, with no prefetching, so that their times add up."""

    stage_by_stage = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.ledger = Ledger(node)

    def gather(self, node: Node, epochs: Epochs, positions: Positions) -> Chunk:
        chunk: Chunk = self.ledger.produce(node, super().gather, node, epochs, positions)
        return chunk

    def open(self, node: Node, epoch: int, mark: Mark = START) -> Cursor:
        if node.work is Work.AHEAD:
            return self.open(node.inputs[0], epoch, mark)
        ledger = self.ledger
        with ledger.charging(node):
            cursor = super().open(node, epoch, mark)
        read = cursor.read
        cursor.read = lambda count: ledger.produce(node, read, count)  # type: ignore[method-assign]
        return cursor
