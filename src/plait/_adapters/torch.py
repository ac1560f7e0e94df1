"""`to_torch`."""

from __future__ import annotations

import functools
from types import FrameType
from typing import Any

import numpy as np

from plait._adapters.callers import callers
from plait._adapters.elements import ragged_parts
from plait._adapters.loader import Loader
from plait._adapters.ranks import check_divided
from plait._adapters.transfer import Transfer
from plait._core import structure
from plait._core.errors import warn
from plait._core.system.extras import require
from plait._core.system.ranks import find_ranks
from plait._dataset import Dataset, node_of


def to_torch(ds: Dataset[Any], device: Any = None) -> Loader:
    """A loader of tensors, to use in place of a `DataLoader`: `len`, `set_epoch`, `state_dict`, `load_state_dict`.

    It counts its own epochs from 0, so make it once, outside the loop. Bytes and text become Python's lists, and a
    `Ragged` a named tuple of `values` and `row_splits`.

    Args:
        device: On the CPU, tensors share the batch's memory. To any other device, batches are copied ahead of use:
            for CUDA from pinned memory, on a stream of their own.

    >>> list(plait.to_torch(Dataset.range(5).batch(3)))
    [tensor([0, 1, 2]), tensor([3, 4])]
    """
    node = node_of(ds, "The first argument of to_torch")
    torch = require("torch", "to_torch", "torch")
    try:
        device = torch.device("cpu" if device is None else device)
    except RuntimeError as error:
        raise ValueError(f"device must be one of PyTorch's, such as 'cuda:0', not {device!r}: {error}") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device is '{device}', but this PyTorch finds no CUDA device.")
    # A DataLoader would otherwise try to index it.
    torch.utils.data.IterableDataset.register(TorchLoader)
    return TorchLoader(node, functools.partial(_transfer, device))


class TorchLoader(Loader):
    """What `to_torch` returns."""

    _checked = False

    def __iter__(self) -> Any:
        import torch

        if torch.utils.data.get_worker_info() is not None:
            raise RuntimeError(
                "to_torch(ds) is inside a DataLoader with workers, each of which would yield every batch, and the same "
                "epoch each time. Loop over to_torch(ds) itself; for parallel work, use map(..., processes=True)."
            )
        if self._node.batched and any(map(_collates, callers("torch.utils.data"))):
            warn(
                "to_torch(ds) is inside a DataLoader that batches its batches again. Loop over to_torch(ds) itself; "
                "for a Hugging Face Trainer, return it from get_train_dataloader."
            )
        return super().__iter__()

    def _begin(self) -> Any:
        # Not before the first batch: Lightning starts its ranks after the loader may have been made.
        if not self._checked:
            self._checked = True
            check_divided(self._node, "to_torch", find_ranks())
        return super()._begin()


def _collates(frame: FrameType) -> bool:
    return bool(getattr(frame.f_locals.get("self"), "_auto_collation", False))


def _transfer(device: Any) -> Transfer:
    import torch

    return (_ToCuda if device.type == "cuda" else _ToTorch)(torch, device)


class _ToTorch(Transfer):
    adapter = "to_torch"

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._device = torch, device
        self.ahead = device.type != "cpu"

    def send(self, element: Any) -> Any:
        return structure.map_paths(
            lambda path, leaf: ragged_parts(leaf, functools.partial(self._convert, path)), element
        )

    def _convert(self, path: structure.Path, array: Any) -> Any:
        if array.dtype == object:
            return array.tolist()
        if not (array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative):
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        try:
            tensor = self._tensor_of(array)
        except TypeError:
            # NumPy lacks bfloat16 and the 8-bit floats; ml_dtypes adds them under the names that PyTorch uses.
            dtype = getattr(self._torch, array.dtype.name, None)
            if not isinstance(dtype, self._torch.dtype):
                raise TypeError(
                    f"PyTorch has no dtype for {structure.path_name(path)}, which holds {array.dtype} values. "
                    "Convert it or drop it in map."
                ) from None
            tensor = self._tensor_of(array.view(f"i{array.itemsize}")).view(dtype)
        return self._move(tensor) if self.ahead else tensor

    def _tensor_of(self, array: Any) -> Any:
        try:
            return self._torch.from_numpy(array)
        except ValueError:
            # NumPy calls an array contiguous whatever the strides of its axes of length 1. PyTorch is stricter.
            return self._torch.from_numpy(array.copy())

    def _move(self, tensor: Any) -> Any:
        return tensor.to(self._device)


class _ToCuda(_ToTorch):
    def __init__(self, torch: Any, device: Any) -> None:
        # The current device belongs to a thread, so it is looked up here, in the caller's.
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch, torch.device("cuda", index))
        self._stream = torch.cuda.Stream(self._device)

    def send(self, element: Any) -> Any:
        cuda = self._torch.cuda
        # Pinning under the wrong current device would give this process a context on GPU 0.
        with cuda.device(self._device), cuda.stream(self._stream):
            return super().send(element), self._stream.record_event()

    def _move(self, tensor: Any) -> Any:
        # PyTorch's allocator of pinned memory keeps the block until the copy has finished.
        return tensor.pin_memory().to(self._device, non_blocking=True)

    def receive(self, sent: Any) -> Any:
        element, copied = sent
        stream = self._torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        for _, leaf in structure.leaves(element):
            if isinstance(leaf, self._torch.Tensor):
                # Once freed, its memory would otherwise go to a later copy while this stream still reads it.
                leaf.record_stream(stream)
        return element
