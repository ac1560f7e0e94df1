"""`load`: the source that reads a saved dataset."""

from __future__ import annotations

import os
import time
from typing import Any

import numpy as np

from plait._core import structure
from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Failure, Items, Positions, map_pieces
from plait._core.cursor import Cursor, Through
from plait._core.errors import DataLossError
from plait._core.fused.byte_column import ByteColumn
from plait._core.fused.columns import Column
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.specs import TensorSpec, as_signature, could_agree, dtype_name
from plait._core.traits import Values, Work
from plait._formats.example.parsed import Parsed
from plait._formats.saved.description import ORDER_DTYPE, Description, Shard, dump_description, read_description
from plait._formats.saved.elements import Decoder
from plait._formats.saved.folder import Folder
from plait._formats.saved.leaves import Leaf
from plait._ops.sources import records
from plait._storage.data_file import find_files
from plait._storage.inflate import as_compression

_POLL_SECONDS = 0.5


def _records(folder: Folder, shards: tuple[Shard, ...]) -> Node:
    """The records of these files, each of which must have the size that it was saved with."""
    try:
        node = records.RecordFiles(
            find_files([folder.join(shard.name) for shard in shards], None, folder.options), False
        )
    except FileNotFoundError as error:
        raise DataLossError(f"a file of the saved dataset is missing. {error}", str(folder)) from None
    if len(node.files) != len(shards):
        raise DataLossError("a file of the saved dataset is a folder.", str(folder))
    for file, shard in zip(node.files, shards, strict=True):
        if file.size != shard.size:
            raise DataLossError(f"the file has {file.size} bytes, but was saved with {shard.size}.", file.name)
    return node


class Load(Elementwise):
    """Its input is the shards' records.

    Args:
        stored: The description as its file has it, since a named tuple's class may not pickle.
        spec_given: The user's `element_spec`, which lends its named tuples.
    """

    name = "load"
    work, values, free_length = Work.PLANS, Values.COMPUTED, True

    folder: Folder
    stored: bytes
    spec_given: Any = None

    @lazy
    def description(self) -> Description:
        return read_description(self.stored, str(self.folder))

    @lazy
    def _leaves(self) -> Any:
        leaves = self.description.leaves
        return (
            leaves if self.spec_given is None else structure.map_leaves(lambda _, leaf: leaf, self.spec_given, leaves)
        )

    @lazy
    def _decoder(self) -> Decoder:
        return Decoder(self._leaves)

    @lazy
    def _places(self) -> Positions | None:
        """Where each element is among the records, unless it is at its own position."""
        if self.input.length != self.length:
            raise self.miscounted(self.input.length)
        shards, order = self.description.shards, self.description.order
        if order is None:
            return None
        source, blocks, size = _records(self.folder, (order,)), [], 0
        cursor = Run(source).open(source, 0)
        while size <= ORDER_DTYPE.itemsize * self.length and (chunk := cursor.read(1)) is not None:
            blocks += chunk.rows()
            size += len(blocks[-1])
        cursor.close()
        owners = np.frombuffer(b"".join(blocks), ORDER_DTYPE, size // ORDER_DTYPE.itemsize)
        if np.bincount(owners, minlength=len(shards)).tolist() != [shard.records for shard in shards]:
            raise DataLossError("the order of the elements does not fit the shards.", str(self.folder))
        places = np.empty(len(owners), np.int64)
        places[np.argsort(owners, kind="stable")] = np.arange(len(owners))
        return places

    def miscounted(self, found: int) -> DataLossError:
        return DataLossError(f"{self.length} elements were saved, but the shards hold {found}.", str(self.folder))

    def _length(self) -> int:
        return self.description.length

    @lazy
    def free_spec(self) -> bool:
        return self.description.leaves is not None

    @lazy
    def sequential(self) -> bool:
        return self.input.sequential and self.description.order is None

    def _spec(self) -> Any:
        if self.free_spec:
            return structure.map_leaves(lambda leaf: leaf.spec, self._leaves)
        if self.spec_given is None:
            raise ValueError(f"The dataset in {self.folder} has no elements to tell its spec by. Pass element_spec.")
        return self.spec_given

    def parameters(self) -> dict[str, Any]:
        return {"data length": self.length}

    def _locate(self, positions: Positions) -> Positions:
        return positions if self._places is None else self._places[positions]

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return super().gather(run, epochs, self._locate(positions))

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        super().expect(run, epochs, self._locate(positions), share)

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        if isinstance(chunk, Column) and isinstance(trace := chunk.trace(), ByteColumn):
            return self._parsed(chunk, trace.spans.nbytes)
        return map_pieces(chunk, self._in_memory)

    def _in_memory(self, piece: Chunk, rows: slice) -> Chunk:
        records = piece.rows()
        return self._parsed(Items(records, True, source=piece.trace()), sum(map(len, records)))

    def _parsed(self, records: Chunk, size: int) -> Chunk:
        # The parser makes a batch's arrays before it reads a record, so a false shape must be caught here.
        if size < self._decoder.least_bytes * len(records):
            error = DataLossError("the records are too small for the shapes in the description.", str(self.folder))
            return Failure(error, len(records))
        return Parsed(self._decoder, np.arange(len(records)), records)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _Counted(self, super().cursor(run, epoch, saved))


class _Counted(Through):
    """Reads with no index, and checks at the end that there were as many records as were saved."""

    def __init__(self, node: Load, source: Cursor) -> None:
        super().__init__(source)
        self._node, self._ended = node, False

    def _read(self, count: int) -> Chunk | None:
        if self._ended:
            return None
        left = self._node.length - self.position
        chunk = self.source.read(min(count, max(left, 1)))
        self._ended = chunk is None or not left
        if (chunk is None) != (not left):
            raise self._node.miscounted(self.position if chunk is None else self._node.input.length)
        return chunk


def open_saved(folder: Folder, description: Description, spec: Any = None) -> Load:
    return Load(_records(folder, description.shards), folder, dump_description(description), spec)


def _nothing_saved(folder: Folder) -> FileNotFoundError:
    reason = "If a save is still being written, pass wait=True; one that was cut off must be run again."
    if folder.local and os.path.isfile(folder.path):
        reason = "It is a file; TFRecordDataset reads those."
    elif folder.local and os.path.exists(folder.join("snapshot.metadata")):
        reason = "tf.data saved it. Load it there, and save Dataset.from_generator(loaded.as_numpy_iterator)."
    return FileNotFoundError(f"{folder} holds no dataset that plait saved. {reason}")


def _check_leaf(path: structure.Path, given: Any, leaf: Any) -> None:
    saved = leaf.spec if isinstance(leaf, Leaf) else structure.describe(leaf)
    if isinstance(saved, TensorSpec):
        axes = could_agree(given.shape, saved.shape)
        # TensorFlow has one dtype for bytes and text.
        if axes and dtype_name(given.dtype) in (dtype_name(saved.dtype), "bytes" if saved.dtype is str else None):
            return
    raise ValueError(f"{structure.path_name(path)} was saved as {saved}, not {given}.")


def load(path: Any, element_spec: Any, compression: Any, reader_func: Any, wait: Any, storage_options: Any) -> Node:
    if reader_func is not None:
        raise ValueError("reader_func is not supported. The loaded dataset is indexed, so shuffle() or shard() it.")
    as_compression(compression)
    folder, spec = Folder.at(path, storage_options), None if element_spec is None else as_signature(element_spec)
    while (description := folder.description()) is None:
        if not wait:
            raise _nothing_saved(folder)
        time.sleep(_POLL_SECONDS)
    if spec is not None and description.leaves is not None:
        try:
            structure.map_paths(_check_leaf, spec, description.leaves)
        except ValueError as error:
            raise ValueError(f"element_spec does not fit the dataset in {folder}: {error}") from None
    return open_saved(folder, description, spec)
