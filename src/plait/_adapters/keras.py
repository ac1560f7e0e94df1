"""`to_keras`.

Keras' public `PyDataset` is read by shuffled index, cannot end early, and has its shapes guessed from two batches.
So this is a `DataAdapter`, the class that Keras wraps every input in and also accepts ready-made.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from plait._adapters.callers import callers
from plait._adapters.elements import check_spec
from plait._adapters.ranks import check_divided, for_global_arrays, share_of
from plait._adapters.tensorflow import tf_dataset
from plait._adapters.transfer import Adapted, Handover, Transfer
from plait._core import structure
from plait._core.errors import warn
from plait._core.node import INFINITE, UNKNOWN, Node, counting_cells, drawing_stages
from plait._core.ragged import Ragged
from plait._core.seeds import move_past
from plait._core.specs import RaggedSpec, TensorSpec, array_dtype
from plait._core.system.extras import require
from plait._core.system.ranks import Ranks, find_ranks
from plait._core.traits import Order
from plait._dataset import Dataset, node_of
from plait._ops.order.epoch import at_epoch
from plait._ops.order.slice import Skip

_SHARDS = "distribution.num_data_shards, distribution.data_shard_id"


def to_keras(ds: Dataset[Any]) -> Any:
    """An input for a Keras 3 model's `fit`, `evaluate` and `predict`, on any back end.

    Batches are ``(inputs, targets)`` or ``(inputs, targets, sample_weights)``, or the inputs alone. Each pass runs
    the next epoch of `ds`; the batch that Keras reads to build the model moves no count, and a `fit` that resumes
    carries the order on. A `Ragged` is padded with zeros to its longest row. Bytes and text are `tf.string` on
    TensorFlow, and a TypeError on other back ends.

    >>> import keras
    >>> model = keras.Sequential([keras.layers.Identity()])
    >>> model.compile(loss="mae")
    >>> model.evaluate(plait.to_keras(Dataset.from_tensor_slices(([[1.0], [2.0]], [[1.0], [4.0]])).batch(2)), verbose=0)
    1.0
    """
    node = node_of(ds, "The argument of to_keras")
    keras = require("keras", "to_keras", "keras")
    if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 7):
        raise ImportError(
            f"to_keras needs Keras 3.7 or later, not {keras.__version__}. Upgrade it with: pip install -U keras. "
            "Or pass plait.to_tensorflow(ds), which any version takes."
        )
    backend = keras.backend.backend()
    for path, leaf in structure.leaves(check_spec(node.spec, "to_keras")):
        if backend != "tensorflow" and array_dtype(leaf.dtype).hasobject:
            raise TypeError(
                f"{structure.path_name(path)} is not numbers, and Keras has no strings on its {backend} back end. "
                "Convert it or drop it in map."
            )
    return _adapter_class()(node)


@functools.cache
def _adapter_class() -> Any:
    from keras.src.trainers.data_adapters.data_adapter import DataAdapter

    return type("KerasInput", (_Input, DataAdapter), {})


class _ToKeras(Transfer):
    adapter = "to_keras"

    def send(self, element: Any) -> Any:
        return structure.map_leaves(lambda leaf: leaf.to_dense() if isinstance(leaf, Ragged) else leaf, element)


def _dense_spec(leaf: TensorSpec) -> TensorSpec:
    return TensorSpec(leaf.shape, leaf.dtype) if isinstance(leaf, RaggedSpec) else leaf


def _within(ending: str) -> bool:
    """Whether the caller was called from a function of Keras' whose name ends so."""
    return any(frame.f_code.co_name.endswith(ending) for frame in callers("keras"))


def _call_of_fit(data: Any) -> Mapping[str, Any] | None:
    """The variables of the `fit` that is training on this input, if that is the caller."""
    frame = next((frame for frame in callers("keras") if frame.f_code.co_name in ("fit", "evaluate", "predict")), None)
    found = {} if frame is None else frame.f_locals
    return found if found.get("x") is data and {"epoch", "initial_epoch"} <= found.keys() else None


def _building() -> bool:
    """Whether Keras is about to read a batch only to build the model. It does so through the calls of a real pass."""
    return _within("_symbolic_build")


def _warn_of_shuffle(node: Node) -> None:
    for stage, cell in drawing_stages(node, through_holds=False):
        if stage.order is Order.RANDOM and cell.counts:
            return warn(
                f"predict was given a dataset whose {stage.called} has a new order in each pass, so its rows will not "
                "line up with the data or with another pass. Leave that out, or use ds.at_epoch(0) for both passes."
            )


class _Input(Adapted):
    """Keras makes iterators that it never reads, so each of these takes its epoch at its first batch."""

    batch_size = has_partial_batch = partial_batch_size = None

    def __init__(self, node: Node) -> None:
        self._node, self._probing, self._warned, self._checked = node, False, False, False
        # The epoch and the batch at which a pass would start now, if Keras' count decides that and not the dataset's.
        self._start: tuple[int, int] | None = None

    def __iter__(self) -> Iterator[Any]:
        return Handover(self._node, _ToKeras())

    @property
    def num_batches(self) -> int | None:
        # Keras applies these to the adapters that it makes, and would pass over them in silence here.
        caller = sys._getframe(1)
        if caller is next(callers("keras"), None):
            if not self._warned and _within("predict"):
                self._warned = True
                _warn_of_shuffle(self._node)
            for name in ("y", "sample_weight", "class_weight"):
                if caller.f_locals.get(name) is not None:
                    raise ValueError(
                        f"{name} cannot be given beside to_keras(ds). Make each batch (inputs, targets) or "
                        "(inputs, targets, sample_weights)."
                    )
        return self._node.length if self._node.length >= 0 else None

    def on_epoch_begin(self) -> None:
        self._probing, fit = _building(), _call_of_fit(self)
        self._start = None if self._probing or fit is None else self._start_in(fit)

    def _start_in(self, fit: Mapping[str, Any]) -> tuple[int, int] | None:
        """Where an unbroken `fit` would be at the start of this epoch, or None to go by the dataset's count."""
        model, epoch, length = fit["self"], fit["epoch"], self._node.length
        start = epoch, 0
        if (steps := fit.get("steps_per_epoch")) and self._node.indexed and length:
            steps += -steps % model.steps_per_execution
            # Keras goes on through one pass, and cuts short the epoch in which that ends.
            passes, epochs = (0, epoch) if length == INFINITE else divmod(epoch, -(-length // steps))
            start = passes, epochs * steps
        if epoch > fit["initial_epoch"]:
            # Keras' count is the same on every rank, and so names the epoch.
            return start if self._start and share_of(self._node) else None
        restored = getattr(model, "_initial_epoch", None)
        behind = any(cell.count > start[0] + bool(start[1]) for cell in counting_cells(self._node))
        return None if behind and not restored else start

    def _batches(self) -> Iterator[Any]:
        node = self._node
        if self._probing:
            node = at_epoch(node, 0)
        elif self._start:
            epoch, skipped = self._start
            move_past(counting_cells(node), epoch)
            node = at_epoch(Skip(node, skipped) if skipped else node, epoch)
        yield from Handover(node, _ToKeras())

    def _check_ranks(self) -> None:
        import keras

        if not self._checked:
            self._checked, ranks, distribution = True, find_ranks(), keras.distribution.distribution()
            # Processes that share one replica of a model need the same batches.
            count = getattr(distribution, "num_data_shards", ranks.total)
            check_divided(self._node, "to_keras", ranks if count == ranks.total else Ranks(count, arguments=_SHARDS))
            if distribution is not None and count > 1 and keras.backend.backend() == "jax":
                self._node = for_global_arrays(self._node, "to_keras")

    def get_numpy_iterator(self) -> Iterator[Any]:
        self._check_ranks()
        self._probing = _building()
        return self._batches()

    def get_jax_iterator(self, super_batch: int | None = None) -> Any:
        if not super_batch:
            return self.get_numpy_iterator()
        from keras.src.trainers.data_adapters.data_adapter_utils import super_batch_iterator

        return super_batch_iterator(self.get_numpy_iterator(), super_batch)

    def get_torch_dataloader(self) -> Any:
        from keras.src.trainers.data_adapters.data_adapter_utils import get_torch_dataloader

        return get_torch_dataloader(self.get_numpy_iterator())

    def get_tf_dataset(self) -> Any:
        import tensorflow as tf

        self._check_ranks()
        spec = structure.map_leaves(_dense_spec, self._node.spec)
        # A pass that resumes is shorter than the others.
        length = INFINITE if self._node.length == INFINITE else UNKNOWN
        return tf_dataset(tf, self._node, spec, length, self._batches)
