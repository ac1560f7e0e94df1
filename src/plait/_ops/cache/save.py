"""`save`: writing a dataset's elements into shards."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from plait._core.arguments import function, integer
from plait._core.chunk import Chunk
from plait._core.node import Node, Run, walk
from plait._core.system.progress import progress
from plait._core.traits import Pacing
from plait._formats.saved.description import ORDER_DTYPE, Description, Shard, dump_structure
from plait._formats.saved.elements import Encoder
from plait._formats.saved.folder import Folder, Save, ShardWriter
from plait._ops.cache.whole_epoch import EpochReader, refuse_endless
from plait._runtime.pace import Pace
from plait._storage.inflate import as_compression

SHARD_BYTES = 128 << 20
# With `shard_func` they are all open at once.
MOST_SHARDS = 512
_ORDER_BLOCK = 1 << 20


def _chunks(node: Node, run: Run) -> Generator[Chunk, None, None]:
    """Epoch 0 as ready chunks. The first error ends it."""
    cursor = run.open(node, 0)
    try:
        reader = EpochReader(node, Pace(Pacing()).portioned(cursor))
        while found := reader.read():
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
        chosen = [self._shard(element) for element in chunk.rows()]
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


def refuse_shared_folder(node: Node, folder: Folder) -> None:
    """The second to write would wait for ever for the first."""
    for part in walk(node):
        if (path := part.writes_to()) and os.path.realpath(path) == os.path.realpath(folder.path):
            raise ValueError(f"{folder} is already the folder of a cache in this pipeline. Choose another.")


def save(node: Node, path: Any, compression: Any, shard_func: Any, checkpoint_args: Any, storage_options: Any) -> None:
    if checkpoint_args is not None:
        raise ValueError("checkpoint_args is not supported: a save that is cut off leaves nothing to go on from.")
    if shard_func is not None:
        function("shard_func", shard_func)
    folder, compression, run = Folder.at(path, storage_options), as_compression(compression), Run(node)
    refuse_shared_folder(node, folder)
    refuse_endless(node, "save")
    with folder.saving(compression, run.check) as started:
        started.commit(write_shards(node, run, started, "Saving", shard_func))
