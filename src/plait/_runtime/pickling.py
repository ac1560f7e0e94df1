"""Pickling pipelines, elements and exceptions for other processes of the same program."""

from __future__ import annotations

import io
import marshal
import mmap
import os
import pickle
import random
import sys
import traceback
import types
import weakref
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from plait._core.faults import suppress

# Smaller arrays cost less inside the pickle than beside it.
_LEAST_APART = 16 << 10

# The classes that have no importable name (a script's or a notebook's), by the key that their owner gave them.
_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_borrowed: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class RemoteTraceback(Exception):
    """The cause of an exception from another process. Its message is the traceback there."""


class _NamelessMappings:
    """The mapped files that have lost their names, perhaps to others. Only Linux tells, and it is asked once."""

    _spans: list[list[int]] | None = None

    def hold(self, array: Any) -> bool:
        if self._spans is None:
            self._spans = []
            with suppress(OSError), open("/proc/self/maps", "rb") as maps:
                spans = [line.split()[0] for line in maps if line.endswith(b" (deleted)\n")]
                self._spans = [[int(end, 16) for end in span.split(b"-")] for span in spans]
        return any(start <= array.ctypes.data < stop for start, stop in self._spans)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, reply: bool) -> None:
        file, buffers = io.BytesIO(), []

        def keep_inside(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if len(view) >= _LEAST_APART:
                buffers.append(view)
            return len(view) < _LEAST_APART

        super().__init__(file, 5, keep_inside)
        self.file, self.buffers, self.reply = file, buffers, reply
        self.lent: dict[int, type] = {}
        self.nameless = _NamelessMappings()
        self.tensor = getattr(sys.modules.get("torch"), "Tensor", None)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            # Another subclass has more to it than its file holds, such as a mask.
            plain = type(value) in (np.ndarray, np.memmap)
            return _by_file(value, self.nameless) if plain and not self.reply else NotImplemented
        if isinstance(value, type):
            return self._reduce_class(value)
        if type(value) is types.CodeType:
            # cloudpickle may leave out the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is self.tensor:
            # PyTorch would pickle, for each row, the whole tensor that the row is a view of.
            with suppress(TypeError, RuntimeError):
                return _as_tensor, (value.numpy(),)
        # `from random import random` is a method of the global generator, whose copies would all draw alike.
        if type(value) is random.Random and value is _global_random():
            return _global_random, ()
        if type(value) is np.random.RandomState and value is _global_numpy_random():
            return _global_numpy_random, ()
        return super().reducer_override(value)

    def _reduce_class(self, kind: type) -> Any:
        # A class that went home by value would have its methods replaced there with the worker's copies.
        if self.reply and kind in _borrowed:
            return _class_of, (_borrowed[kind],)
        reduced = super().reducer_override(kind)
        if reduced is not NotImplemented and not self.reply:
            self.lent[id(kind)] = _classes[id(kind)] = kind
        return reduced


def _class_of(key: int) -> type:
    return _classes[key]


def _as_tensor(array: Any) -> Any:
    import torch

    return torch.from_numpy(array)


def _global_random() -> Any:
    return random.seed.__self__  # type: ignore[attr-defined]


def _global_numpy_random() -> Any:
    return np.random.mtrand._rand


def _by_file(array: Any, nameless: _NamelessMappings) -> Any:
    """Reduces a view of a memory map to its place in the file, which may be far larger than memory."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)) or array.nbytes < 1 << 20:
        return NotImplemented
    if whole.mode == "c" or not whole.filename or not os.path.isfile(whole.filename) or nameless.hold(whole):
        return NotImplemented
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return _from_file, (os.fspath(whole.filename), array.shape, array.dtype, offset, array.strides)


def _from_file(path: str, shape: tuple[int, ...], dtype: Any, offset: int, strides: tuple[int, ...]) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r"), offset, strides)


def dumps(value: Any, *, reply: bool = False) -> list[memoryview]:
    """The pickle, then the memory of its large arrays, uncopied. A worker sets `reply`."""
    pickler = _Pickler(reply)
    pickler.dump(value)
    pickler.dump(pickler.lent)
    return [pickler.file.getbuffer(), *pickler.buffers]


def loads(parts: Sequence[Any]) -> Any:
    """The value, whose large arrays are views of the parts."""
    unpickler = pickle.Unpickler(io.BytesIO(parts[0]), buffers=parts[1:])
    value = unpickler.load()
    for key, kind in unpickler.load().items():
        _classes[key], _borrowed[kind] = kind, key
    return value


def survives(value: Any) -> bool:
    """Whether a worker can send it home."""
    try:
        loads(dumps(value, reply=True))
    except Exception:
        return False
    return True


class Raised:
    """Unpickles as the exception, with its type, message, attributes and notes, and its traceback as its cause."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> Any:
        error = self.error
        text = f'in worker process {os.getpid()}:\n"""\n{"".join(traceback.format_exception(error))}"""'
        attributes = {name: value for name, value in vars(error).items() if survives(value)}
        with suppress(Exception):
            copy = loads(dumps(error, reply=True))
            if type(copy) is type(error) and str(copy) == str(error):
                return _caused, (error, attributes, text)
        # Pickle calls the class with `args`, which suits few exceptions that have an `__init__` of their own.
        kind = next(kind for kind in type(error).__mro__ if issubclass(kind, BaseException) and survives(kind))
        arguments = tuple(value if survives(value) else repr(value) for value in error.args)
        return _rebuilt, (kind, arguments, attributes, text)


def _caused(error: BaseException, attributes: dict[str, Any], text: str) -> BaseException:
    vars(error).update(attributes)
    error.__cause__ = RemoteTraceback(text)
    return error


def _rebuilt(kind: Any, arguments: tuple[Any, ...], attributes: dict[str, Any], text: str) -> BaseException:
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error = builtin.__new__(kind, *arguments)
    builtin.__init__(error, *arguments)
    return _caused(error, attributes, text)
