"""Writing a dataset's elements into shards."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from plait._core.arguments import integer
from plait._core.chunk import Chunk
from plait._core.node import Node, Run
from plait._core.progress import progress
from plait._ops.drain import Drain
from plait.io._description import Description, Shard, dump_structure
from plait.io._elements import Encoder
from plait.io._folder import Save, ShardWriter

SHARD_BYTES = 128 << 20
# With `shard_func` they are all open at once.
MOST_SHARDS = 512
ORDER_DTYPE = np.dtype("<u2")
_ORDER_BLOCK = 1 << 20


def _chunks(node: Node, run: Run) -> Generator[Chunk, None, None]:
    """Epoch 0 as ready chunks. The first error ends it."""
    cursor = run.open(node, 0)
    try:
        drain = Drain(node, cursor)
        while found := drain.read():
            run.check()
            yield from (piece.force() for piece in found)
        # A cursor that was stopped may look as if it had ended.
        run.check()
    finally:
        run.stop()
        cursor.close()


class _InTurn:
    """Fills one shard after another."""

    def __init__(self, save: Save) -> None:
        self._save = save
        self._shards = [save.open(0)]

    def write(self, records: list[bytes], chunk: Chunk) -> None:
        if self._shards[-1].size >= SHARD_BYTES:
            self._shards[-1].finish()
            self._shards.append(self._save.open(len(self._shards)))
        self._shards[-1].write(records)

    def finish(self) -> tuple[tuple[Shard, ...], Shard | None]:
        return tuple(shard.finish() for shard in self._shards), None


class _Chosen:
    """Puts each element where the user's function says, and notes the order in which to read them back."""

    def __init__(self, save: Save, shard_func: Callable[..., Any]) -> None:
        self._save, self._function = save, shard_func
        self._shards: dict[int, tuple[int, ShardWriter]] = {}
        self._order: list[Any] = []

    def _shard(self, element: Any) -> tuple[int, ShardWriter]:
        result = self._function(*element) if type(element) is tuple else self._function(element)
        number = integer("The result of shard_func", result, 0)
        if number not in self._shards:
            if len(self._shards) == MOST_SHARDS:
                raise ValueError(f"shard_func gave more than {MOST_SHARDS} different numbers. Take them modulo fewer.")
            self._shards[number] = len(self._shards), self._save.open(number)
        return self._shards[number]

    def write(self, records: list[bytes], chunk: Chunk) -> None:
        chosen = list(map(self._shard, chunk.rows()))
        for record, (_, shard) in zip(records, chosen, strict=True):
            shard.write([record])
        self._order.append(np.array([place for place, _ in chosen], ORDER_DTYPE))

    def finish(self) -> tuple[tuple[Shard, ...], Shard | None]:
        if not self._shards:
            return _InTurn(self._save).finish()
        shards, order = tuple(shard.finish() for _, shard in self._shards.values()), np.concatenate(self._order)
        if (order[:-1] <= order[1:]).all():
            return shards, None
        file = self._save.open(None)
        for start in range(0, len(order), _ORDER_BLOCK):
            file.write([order[start : start + _ORDER_BLOCK].astype(ORDER_DTYPE).tobytes()])
        return shards, file.finish()


def write_shards(node: Node, run: Run, save: Save, what: str, shard_func: Any = None) -> Description:
    """Writes epoch 0, stopping the run when it is done, and returns the description for the caller to commit."""
    encoder = Encoder()
    shards = _InTurn(save) if shard_func is None else _Chosen(save, shard_func)
    total = node.length if node.free_length and node.length > 0 else None
    with contextlib.closing(_chunks(node, run)) as chunks, progress(what, total, "elements") as advance:
        for chunk in chunks:
            first = encoder.empty
            records = encoder.records(chunk)
            if first:
                # What the description could not hold is better refused now than at the end.
                dump_structure(encoder.leaves(None))
            shards.write(records, chunk)
            advance(len(records))
    return Description(encoder.leaves(node.spec if node.free_spec else None), *shards.finish())
