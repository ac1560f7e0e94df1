"""A run that charges its time to stages.

Stages mostly plan, and hand on lazy chunks whose work is done by whichever later stage forces them. So each lazy
chunk is moved to a subclass of its own class that knows which stage made it. A wrapper would not do: operators
look at a chunk's class to fuse their work, and the profile would be of a slower pipeline.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Any

from plait._core.chunk import Chunk, Failure, Finish, Lazy, Positions
from plait._core.cursor import START, Cursor, Mark
from plait._core.node import Epochs, Node, Run
from plait._core.traits import Work
from plait._formats.example.parsed import Parsed
from plait._inspect.stages import rows


@dataclass
class Account:
    """What one stage has spent itself, apart from its inputs."""

    seconds: float = 0.0
    busy: float = 0.0  # the part of that in which the calling thread was running
    elements: int = 0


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
        self._classes: dict[tuple[type, Node], type] = {}
        self._since = perf_counter(), thread_time()

    def _settle(self) -> None:
        before, self._since = self._since, (perf_counter(), thread_time())
        account = self.accounts[self._stack[-1]]
        account.seconds += self._since[0] - before[0]
        account.busy += self._since[1] - before[1]

    @contextlib.contextmanager
    def charging(self, node: Node) -> Iterator[None]:
        if threading.get_ident() != self._thread:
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
        # Stages that an operator builds as it runs, such as the datasets of flat_map, count as that operator.
        if node not in self.accounts or threading.get_ident() != self._thread:
            return make(*arguments)
        outermost = len(self._stack) == 1 or self._stack[-1] is not node
        with self.charging(node):
            chunk = make(*arguments)
        if chunk is not None and outermost:
            self.accounts[node].elements += len(chunk)
        return self.claim(chunk, node)

    def claim(self, found: Any, node: Node) -> Any:
        """Makes the node the owner of all the lazy work in a chunk that has no owner yet."""
        if isinstance(found, list | tuple):
            for part in found:
                self.claim(part, node)
        elif isinstance(found, Chunk) and not (found.ready or isinstance(found, Failure) or hasattr(found, "owner")):
            for name in (name for kind in type(found).__mro__ for name in vars(kind).get("__slots__", ())):
                self.claim(getattr(found, name, None), node)
            if isinstance(found, Lazy):
                key = type(found), node
                if key not in self._classes:
                    self._classes[key] = _owned_class(self, *key)
                found.__class__ = self._classes[key]
        return found


def _owned_class(ledger: Ledger, base: Any, node: Node) -> type:
    def derived(name: str) -> Callable[..., Any]:
        return lambda self, *arguments: ledger.claim(getattr(base, name)(self, *arguments), node)

    def read_first(*chunks: Any) -> None:
        # The parser reads its records in the same pass, which would hide a slow disk in the time of parse.
        for chunk in chunks:
            if isinstance(chunk, Parsed):
                chunk.records = chunk.records.force()

    def start(self: Chunk) -> Finish:
        # It waits here, since work left running would overlap the next stage's.
        with ledger.charging(node):
            read_first(self)
            done: Chunk = base.start(self)()
        return lambda: done

    def start_blend(self: Parsed, other: Parsed, *arguments: Any) -> Any:
        read_first(self, other)
        return base.start_blend(self, other, *arguments)

    methods = {name: derived(name) for name in ("take", "slice", "merge")} | {"start": start}
    if issubclass(base, Parsed):
        methods["start_blend"] = start_blend
    return type(base.__name__, (base,), {"__slots__": (), "owner": node, **methods})


class TimedRun(Run):
    """Runs the stages one after another, with no prefetching, so that their times add up."""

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
        with ledger.charging(node) if node in ledger.accounts else contextlib.nullcontext():
            cursor = super().open(node, epoch, mark)
        read = cursor.read
        cursor.read = lambda count: ledger.produce(node, read, count)  # type: ignore[method-assign]
        return cursor
