"""`to_jax`."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from plait._adapters.elements import ragged_parts
from plait._adapters.ranks import check_divided, for_global_arrays, share_of
from plait._adapters.transfer import Adapted, Handover, Transfer
from plait._core import structure
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import Node
from plait._core.ragged import Ragged
from plait._core.system.extras import require
from plait._core.system.ranks import JAX_ARGUMENTS, Ranks, find_ranks
from plait._core.values import cast
from plait._dataset import Dataset, node_of
from plait._iterator import Iterator

# No sharding names more axes than this.
_MOST_AXES = 16


def to_jax(ds: Dataset[Any], device: Any = None) -> JaxBatches:
    """The elements of `ds` as JAX arrays, each put on its device while the ones before it are in use.

    Each loop runs the next epoch of `ds`, and ``iter()`` gives a `plait.Iterator`, with its state. Bytes and text
    stay NumPy's object arrays, on the host. A `Ragged` becomes a named tuple of `values` and `row_splits`.

    Args:
        device: A `jax.Device` or a `Sharding`, or a tuple or dict of them that follows the element. Under a
            sharding, scalars and ragged leaves are replicated; if it spans processes, each gives its own rows,
            as `distribute` cuts them, and a batch that they cannot share evenly is an error.

    >>> list(plait.to_jax(Dataset.range(3).batch(3)))
    [Array([0, 1, 2], dtype=int32)]
    """
    node = node_of(ds, "The first argument of to_jax")
    jax = require("jax", "to_jax", "jax")
    for _, place in structure.leaves(device):
        if place is not None and not isinstance(place, jax.Device | jax.sharding.Sharding):
            raise TypeError(f"device must be a jax.Device or a Sharding, such as jax.devices()[0], not {place!r}.")
    return JaxBatches(node, jax, device)


class JaxBatches(Adapted):
    """What `to_jax` returns."""

    def __init__(self, node: Node, jax: Any, device: Any) -> None:
        self._node, self._jax, self._device = node, jax, device

    @lazy
    def _checked(self) -> Node:
        """The pipeline to run, once it has been held against the processes."""
        places = [place for _, place in structure.leaves(self._device)]
        parts = [_parts(place) for place in places if not getattr(place, "is_fully_addressable", True)]
        if not parts:
            check_divided(self._node, "to_jax", find_ranks())
            return self._node
        count, share = max(parts), share_of(self._node)
        if share and share.replicas != count:
            warn(
                f"to_jax's sharding cuts an array {count} ways among the processes, but distribute cuts a batch "
                f"{share.replicas} ways. Processes that hold the same part of the array must be given the same rank."
            )
        arguments = (
            JAX_ARGUMENTS if count == self._jax.process_count() else f"{count}, the_part_that_this_process_holds"
        )
        check_divided(self._node, "to_jax", Ranks(count, arguments=arguments))
        return for_global_arrays(self._node, "to_jax")

    def __iter__(self) -> Iterator[Any]:
        return Handover(self._checked, _ToJax(self._jax, self._device))


def _parts(sharding: Any) -> int:
    """How many different parts of an array the processes hold."""
    held = collections.defaultdict(set)
    for device, index in sharding.devices_indices_map((len(sharding.device_set),) * _MOST_AXES).items():
        held[device.process_index].add(tuple(axis.start for axis in index))
    return len(set(map(frozenset, held.values())))


class _ToJax(Transfer):
    adapter = "to_jax"
    ahead = True

    def __init__(self, jax: Any, device: Any) -> None:
        self._jax, self._device = jax, device
        # JAX's context managers are local to a thread, and `send` runs in another.
        self._wide, self._default = jax.config.jax_enable_x64, jax.config.jax_default_device
        self._widen = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64

    def send(self, element: Any) -> Any:
        def put_all(path: structure.Path, place: Any, part: Any) -> Any:
            return structure.map_paths(lambda path, leaf: self._put_leaf(path, leaf, place), part, path=path)

        with self._widen(self._wide), self._jax.default_device(self._default):
            return structure.map_paths(put_all, self._device, element)

    def _put_leaf(self, path: structure.Path, leaf: Any, place: Any) -> Any:
        if not isinstance(leaf, Ragged):
            return self._put(path, leaf, place if leaf.ndim else self._replicated(place))
        if not getattr(place, "is_fully_addressable", True):
            raise ValueError(
                f"to_jax cannot spread {structure.path_name(path)} over processes, since it is ragged. "
                "Use padded_batch with padded_shapes."
            )
        return ragged_parts(leaf, lambda array: self._put(path, array, self._replicated(place)))

    def _replicated(self, place: Any) -> Any:
        sharding = self._jax.sharding
        if isinstance(place, sharding.NamedSharding):
            return sharding.NamedSharding(place.mesh, sharding.PartitionSpec(), memory_kind=place.memory_kind)
        return place

    def _put(self, path: structure.Path, array: Any, place: Any) -> Any:
        jax = self._jax
        if array.dtype == object:
            return array if array.ndim else array[()]
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        if array.dtype.kind in "iu" and array.dtype.itemsize == 8 and not self._wide:
            try:
                array = cast(array, np.dtype(f"{array.dtype.kind}4"))
            except ValueError as error:
                raise ValueError(
                    f"to_jax: JAX's integers have 32 bits, and in {structure.path_name(path)}, {error} "
                    'Set jax.config.update("jax_enable_x64", True), or drop that leaf in map.'
                ) from None
        try:
            if getattr(place, "is_fully_addressable", True):
                return jax.device_put(array, place)
            return jax.make_array_from_process_local_data(place, array)
        except ValueError as error:
            error.add_note(
                f"to_jax was placing {structure.path_name(path)}, of shape {array.shape}. "
                "If this is a short last batch, pass drop_remainder=True to batch, or mask to distribute."
            )
            raise
