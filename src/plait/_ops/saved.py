"""`save` and `load`."""

from __future__ import annotations

import os
import time
from typing import Any

from plait._core import structure
from plait._core.arguments import function
from plait._core.node import Node, Run
from plait._core.specs import TensorSpec, as_signature, dtype_name
from plait._ops.cache_files import refuse_shared_folder
from plait._ops.drain import refuse_endless
from plait._ops.loading import open_saved
from plait._ops.saving import write_shards
from plait.io._folder import Folder
from plait.io._inflate import as_compression
from plait.io._leaves import Leaf

_POLL_SECONDS = 0.5


def _compression(name: Any) -> str | None:
    # tf.data's save spells no compression so.
    return None if name == "NONE" else as_compression(name)


def save(node: Node, path: Any, compression: Any, shard_func: Any, checkpoint_args: Any, storage_options: Any) -> None:
    if checkpoint_args is not None:
        raise ValueError("checkpoint_args is not supported: a save that is cut off leaves nothing to go on from.")
    if shard_func is not None:
        function("shard_func", shard_func)
    folder, compression, run = Folder.at(path, storage_options), _compression(compression), Run(node)
    refuse_shared_folder(node, folder)
    refuse_endless(node, "save")
    with folder.saving(compression, run.check) as started:
        started.commit(write_shards(node, run, started, "Saving", shard_func))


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
        axes = (
            given.shape is None
            or saved.shape is None
            or (
                len(given.shape) == len(saved.shape)
                and all(None in pair or pair[0] == pair[1] for pair in zip(given.shape, saved.shape, strict=True))
            )
        )
        # TensorFlow has one dtype for bytes and text.
        if axes and dtype_name(given.dtype) in (dtype_name(saved.dtype), "bytes" if saved.dtype is str else None):
            return
    raise ValueError(f"{structure.path_name(path)} was saved as {saved}, not {given}.")


def load(path: Any, element_spec: Any, compression: Any, reader_func: Any, wait: Any, storage_options: Any) -> Node:
    if reader_func is not None:
        raise ValueError("reader_func is not supported. The loaded dataset is indexed, so shuffle() or shard() it.")
    _compression(compression)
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
