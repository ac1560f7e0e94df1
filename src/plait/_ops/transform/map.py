"""`map` and `random_map`."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

from plait import _native
from plait._core import arguments
from plait._core.bases import Elementwise
from plait._core.chunk import MOST_BYTES, Chunk, Failure, Items, Positions, arrays_in, concat, pieces
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, walk
from plait._core.ownership import snapshot
from plait._core.postponed import Postponed
from plait._core.seeds import Cell
from plait._core.specs import as_signature, conform
from plait._core.traits import Epoch
from plait._ops.transform.calls import check_result, stage_name, with_failures
from plait._ops.transform.result_spec import result_spec
from plait._ops.transform.workers import Calling, as_workers


class Map(Elementwise, Calling):
    name, shown = "map", "function workers.label"

    function: Callable[..., Any]
    signature: Any

    @lazy
    def free_spec(self) -> bool:
        return self.signature is not None

    @property
    def label(self) -> str:
        return stage_name(self.name, self.function)

    @property
    def travels_whole(self) -> bool:
        # Each worker would fill a cache of its own, and run an earlier stage's function in place of its processes.
        stored = any(part.epochs is Epoch.STORED for part in walk(self.input))
        return self.indexed and not stored and self.input.pacing.processes <= self.workers.number

    def alone(self) -> Node:
        return dataclasses.replace(self, input=Node())

    def _spec(self) -> Any:
        return result_spec(self, self.label) if self.signature is None else self.signature

    def _arguments(self, run: Run, rows: list[Any], epochs: Epochs, positions: Positions) -> list[Any]:
        """What `call` takes for each element."""
        return rows

    @property
    def _function(self) -> Callable[..., Any]:
        """What an argument is passed to, or unpacked into."""
        return self.function

    @lazy
    def call(self) -> Any:
        function, signature, parts_of, detach = self._function, self.signature, _native.parts_of, _native.detach

        nothing: list[Any] = []

        def call(argument: Any) -> Any:
            given = nothing if type(argument) is bytes else parts_of(argument)
            box = [function(*argument) if type(argument) is tuple else function(argument)]
            if type(box[0]) is list:
                check_result(box[0])
            if signature is not None:
                box[0] = conform(box[0], signature)
            # The function may refill, at its next call, what it has returned.
            return detach(box, given, snapshot)

        return call

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        chunk = self.caller.gather(self, run, epochs, positions)
        return super().gather(run, epochs, positions) if chunk is None else chunk

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        return self._call_on(run, MOST_BYTES, chunk, epochs, positions)

    def _call_on(self, run: Run, most_bytes: float, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        trace, parts, done = chunk.trace(), list[Chunk](), 0
        for piece in pieces(chunk):
            if isinstance(piece, Failure):
                parts.append(piece)
                done += 1
                continue
            rows = slice(done, done + len(piece))
            given = self._arguments(run, piece.rows(), epochs[rows], positions[rows])
            values, failed = self.call_until(run, given, most_bytes)
            rows = slice(done, done := done + len(values))
            source = trace if trace is None or len(values) == len(chunk) else trace.slice(rows.start, done)
            results = Items(values, lent=arrays_in(piece), source=source)
            parts.append(with_failures(results, self.label, positions[rows]) if failed else results)
            if done < len(chunk) and ((most_bytes := most_bytes - results.nbytes) <= 0 or len(values) < len(piece)):
                make, rest = functools.partial(self._call_on, run, math.inf), chunk.slice(done, len(chunk))
                parts.append(Postponed(make, rest, epochs[done:], positions[done:], Items(values[-1:]).nbytes))
                break
        return concat(parts)


class RandomMap(Map):
    name = "random_map"

    cell: Cell

    def _arguments(self, run: Run, rows: list[Any], epochs: Epochs, positions: Positions) -> list[Any]:
        return list(zip(rows, _native.draw_keys(run.key(self), epochs, positions).tolist(), strict=True))

    @property
    def _function(self) -> Callable[..., Any]:
        from plait._ops.transform.rng import generator

        function = self.function

        def draw(row: Any, key: int) -> Any:
            rng = generator(key)
            return function(*row, rng=rng) if type(row) is tuple else function(row, rng=rng)

        return draw


def _signature(signature: Any) -> Any:
    return None if signature is None else as_signature(signature)


def map_elements(
    node: Node, function: Any, num_parallel_calls: Any, processes: Any, signature: Any, kind: type[Map] = Map
) -> Node:
    workers = as_workers(num_parallel_calls, processes)
    return kind(workers, node, arguments.function("map_func", function), _signature(signature))


def random_map(node: Node, function: Any, num_parallel_calls: Any, processes: Any, signature: Any, seed: Any) -> Node:
    workers = as_workers(num_parallel_calls, processes)
    return RandomMap(workers, node, arguments.function("map_func", function), _signature(signature), Cell(seed))
