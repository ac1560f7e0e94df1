"""Copies of elements, so that plait and the user's code never share what either may change.

The native walks in bindings/ownership.cpp do plain arrays, tuples and dicts, and call these for the rest.
"""

from __future__ import annotations

import array
import copy
import dataclasses
import types
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.ragged import Ragged, unchecked
from plait._core.values import as_array, is_array_like, is_masked, object_array

_CONSTANT = (bytes, str, int, float, complex, np.number, np.bool_, type(None))
# A class with one of these is a handle or a container of something else, or has its own idea of a copy.
_NOT_PLAIN = ("__del__", "__call__", "__enter__", "__iter__", "__getitem__")
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__")


def copy_element(element: Any) -> Any:
    """A copy that shares no array with the element, with plain dicts, and arrays for lists."""
    return structure.map_leaves(_final_leaf, element)


def snapshot(element: Any) -> Any:
    """As `copy_element`, but lists stay lists, whose numbers may yet give way to a neighbour's dtype."""
    return structure.map_leaves(_copy_leaf, element)


def compact(elements: list[Any]) -> list[Any]:
    """The elements, with copies in place of views that would keep far larger arrays alive."""
    return _native.compact(elements, lambda other: structure.map_leaves(_compact_leaf, other))


def copy_objects(values: NDArray[Any]) -> NDArray[Any]:
    """The array, or if it holds objects that can be changed, a new one with copies of those."""
    if values.dtype != object or set(map(type, values.flat)) <= {bytes, str}:
        return values
    return object_array([_Copier().copy(item) for item in values.flat]).reshape(values.shape)


def is_left_shared(value: Any) -> bool:
    """Whether it is a read-only or mapped array, which is taken for a shared table and not for a buffer."""
    return isinstance(value, np.ndarray) and (np.memmap in (type(value), type(value.base)) or not value.flags.writeable)


def _compact_leaf(leaf: Any) -> Any:
    if isinstance(leaf, Ragged):
        return unchecked(_compact_leaf(leaf.values), leaf.row_splits)
    if type(leaf) is np.ndarray and isinstance(leaf.base, np.ndarray) and 2 * leaf.nbytes < leaf.base.nbytes:
        return leaf.copy()
    return leaf


def _final_leaf(leaf: Any) -> Any:
    if not isinstance(leaf, list):
        return _copy_leaf(leaf)
    try:
        made = as_array(leaf)
    except ValueError:
        made = None
    if made is not None and all(isinstance(item, bytes | str) for item in made.flat[: made.dtype.hasobject]):
        return made
    return object_array([copy_element(item) for item in leaf])


def _copy_leaf(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) and not is_masked(leaf):
        return copy_objects(np.array(as_array(leaf), order="C"))
    return _Copier().copy(leaf)


def _is_record(value: Any) -> bool:
    kind = type(value)
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__") or kind is types.SimpleNamespace


def _is_plain(kind: type) -> bool:
    special = any(name in vars(base) for base in kind.__mro__ for name in _NOT_PLAIN)
    return not special and all(getattr(kind, name) is getattr(object, name) for name in _PICKLING)


def _attributes(value: Any) -> dict[str, Any]:
    """Those in its dict and in its slots."""
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


class _Copier:
    """Copies one leaf of any kind, keeping its types. docs/index.md says what is left shared."""

    def __init__(self) -> None:
        self._made: dict[int, Any] = {}
        self._arrays = self._depth = 0

    def copy(self, value: Any) -> Any:
        if isinstance(value, _CONSTANT):
            return value
        if id(value) not in self._made:
            # What refers back to an object that is being copied gets the original.
            self._made[id(value)] = value
            self._made[id(value)] = self._copy(value)
        return self._made[id(value)]

    def _copy(self, value: Any) -> Any:
        if self._depth and is_left_shared(value):
            return value
        if isinstance(value, np.ndarray | np.void | memoryview | bytearray | array.array) or is_array_like(value):
            self._arrays += 1
            return _copy_array(value)
        if isinstance(value, tuple):
            items = [self.copy(item) for item in value]
            return tuple.__new__(type(value), items) if hasattr(value, "_fields") or type(value) is tuple else value
        if isinstance(value, list | deque | dict | set):
            made: Any = copy.copy(value)
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if not isinstance(value, set) and (other := self.copy(item)) is not item:
                    made[key] = other
            return made
        if isinstance(value, Ragged):
            return unchecked(self.copy(value.values), self.copy(value.row_splits))
        if _is_record(value) or (not self._depth and _is_plain(type(value))):
            return self._copy_object(value)
        return value

    def _copy_object(self, value: Any) -> Any:
        try:
            attributes = _attributes(value)
        except TypeError:
            return value
        arrays = self._arrays
        self._depth += 1
        copies = {name: self.copy(item) for name, item in attributes.items()}
        self._depth -= 1
        # One that compares by identity may be a key or a sentinel, so it is copied only for its arrays.
        if not copies or (self._arrays == arrays and type(value).__eq__ is object.__eq__):  # type: ignore[comparison-overlap]
            return value
        made = copy.copy(value)
        for name, item in copies.items():
            object.__setattr__(made, name, item)
        return made


def _copy_array(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return copy_objects(value.copy()) if type(value) is np.ndarray else value.copy()
    if isinstance(value, memoryview):
        return np.array(value).data
    if isinstance(value, array.array):
        return copy.copy(value)
    method = getattr(value, "clone", None) or getattr(value, "copy", None)
    return method() if method else value
