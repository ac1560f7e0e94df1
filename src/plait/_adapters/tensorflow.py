"""`to_tensorflow`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from plait._adapters.callers import callers
from plait._adapters.elements import check_spec
from plait._adapters.ranks import check_divided, share_of
from plait._adapters.transfer import Handover, Transfer
from plait._core import structure
from plait._core.errors import warn
from plait._core.node import UNKNOWN, Node, walk
from plait._core.ragged import Ragged
from plait._core.specs import RaggedSpec, TensorSpec, dtype_name
from plait._core.system.extras import require
from plait._core.system.ranks import find_ranks
from plait._dataset import Dataset, node_of


class _ToTensorFlow(Transfer):
    adapter = "to_tensorflow"


def to_tensorflow(ds: Dataset[Any]) -> Any:
    """A `tf.data.Dataset` with the spec and cardinality of `ds`. Each loop over it runs the next epoch of `ds`.

    It can be made and looped over inside `tf.function`, and in TF1 graph mode. Bytes and text become `tf.string`,
    text as UTF-8, and a `Ragged` becomes a `tf.RaggedTensor`.

    >>> batches = plait.to_tensorflow(Dataset.range(5).batch(3))
    >>> len(batches), [batch.numpy().tolist() for batch in batches]
    (2, [[0, 1, 2], [3, 4]])
    """
    node = node_of(ds, "The argument of to_tensorflow")
    tf = require("tensorflow", "to_tensorflow", "tensorflow")
    spec = check_spec(node.spec, "to_tensorflow")
    check_divided(node, "to_tensorflow", find_ranks())
    return tf_dataset(tf, node, spec, node.length, lambda: Handover(node, _ToTensorFlow()))


# What `tf.autograph.experimental.do_not_convert` leaves on a function. Without it, a call inside `tf.function` has
# AutoGraph rewrite all of plait that it reaches.
to_tensorflow.autograph_info__ = None  # type: ignore[attr-defined]


def _cardinality(tf: Any, length: int) -> Any:
    calls = (frame for frame in callers("tensorflow") if frame.f_code.co_name == "_experimental_distribute_dataset")
    if any(getattr(frame.f_locals.get("self"), "_num_workers", 1) > 1 for frame in calls):
        warn(
            "experimental_distribute_dataset takes this worker's slice for a global batch, and divides it again, so "
            "each step has too few rows. Give the strategy a function that returns the slices instead: "
            "strategy.distribute_datasets_from_function."
        )
    return tf.constant(length, tf.int64)


def tf_dataset(tf: Any, node: Node, spec: Any, length: int, start: Callable[[], Iterable[Any]]) -> Any:
    """The elements of ``start()``, which is called when a loop first reads: an iterator never read takes no epoch."""
    leaves = list(structure.leaves(spec))

    # Ragged tensors travel as their parts: `from_generator` would run eager operations for each of them.
    def generate() -> Iterator[tuple[Any, ...]]:
        for element in start():
            yield tuple(part for _, leaf in structure.leaves(element) for part in _parts(leaf))

    def assemble(*tensors: Any) -> Any:
        rest = iter(tensors)

        def build(leaf: TensorSpec) -> Any:
            splits = [next(rest) for _ in range(getattr(leaf, "ragged_rank", 0))]
            return tf.RaggedTensor.from_nested_row_splits(next(rest), splits, validate=False)

        return structure.map_leaves(build, spec)

    signature = tuple(part for path, leaf in leaves for part in _part_specs(tf, path, leaf))
    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
    dataset = dataset.map(tf.autograph.experimental.do_not_convert(assemble))
    if length != UNKNOWN:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
    if any(part.divides and not part.recorded for part in walk(node)):
        # That is `distribute`. A multi-worker strategy would otherwise shard each rank's share again.
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        dataset = dataset.with_options(options)
    if share_of(node):
        # A strategy asks this of each dataset that it is about to divide.
        dataset.cardinality = functools.partial(_cardinality, tf, length)
    return dataset


def _parts(leaf: Any) -> Iterator[Any]:
    while isinstance(leaf, Ragged):
        yield leaf.row_splits
        leaf = leaf.values
    yield leaf


def _part_specs(tf: Any, path: structure.Path, leaf: TensorSpec) -> list[Any]:
    dtype = _dtype(tf, path, leaf)
    if not isinstance(leaf, RaggedSpec):
        return [tf.TensorSpec(leaf.shape, dtype)]
    rows = leaf.shape[0] if leaf.shape else None
    splits = [None if rows is None else rows + 1] + [None] * (leaf.ragged_rank - 1)
    values = None if leaf.shape is None else (None, *leaf.shape[leaf.ragged_rank + 1 :])
    return [*(tf.TensorSpec([size], tf.int64) for size in splits), tf.TensorSpec(values, dtype)]


def _dtype(tf: Any, path: structure.Path, leaf: TensorSpec) -> Any:
    if leaf.dtype is bytes or leaf.dtype is str:
        return tf.string
    if leaf.dtype.kind in "OMm":
        raise TypeError(
            f"TensorFlow has no dtype for {structure.path_name(path)}, which holds {dtype_name(leaf.dtype)} values. "
            "Convert it or drop it in map."
        )
    return tf.as_dtype(leaf.dtype)
