"""Copies of elements, so that plait and the user's code never share what either may change.

The native walks in bindings/ownership.cpp do plain arrays, tuples and dicts, and call these for the rest.
"""

from __future__ import annotations

import array
import copy
import dataclasses
import itertools
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.errors import warn
from plait._core.faults import pass_on_interrupt
from plait._core.ragged import Ragged, unchecked
from plait._core.values import as_array, is_array_like, is_masked, object_array

_CONSTANT = (bytes, str, int, float, complex, np.number, np.bool_, type(None))
# A class with one of these is a handle or a container of something else, or has its own idea of a copy.
_NOT_PLAIN = ("__del__", "__call__", "__enter__", "__iter__", "__getitem__")
_CONTAINERS = (list, dict, set, deque, OrderedDict, defaultdict, Counter)
_MOST_DEPTH, _LARGE_BYTES = 32, 8 << 20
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
    """Whether it is a mapped array, or one that nothing can write to, which is a shared table and no buffer."""
    if not isinstance(value, np.ndarray):
        return False
    while isinstance(value.base, np.ndarray) and not isinstance(value, np.memmap):
        value = value.base
    return isinstance(value, np.memmap) or not value.flags.writeable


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


def attributes(value: Any) -> dict[str, Any]:
    """Those in an object's dict and slots; none if it has state elsewhere too."""
    if isinstance(value, type | types.ModuleType | types.FunctionType):
        return {}
    try:
        state: Any = object.__getstate__(value)
    except Exception as error:
        pass_on_interrupt(error)
        return {}
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def _is_array(value: Any) -> bool:
    sparse = type(value).__module__.startswith("scipy.sparse")
    return sparse or isinstance(value, memoryview | bytearray | array.array) or is_array_like(value)


def _is_copied(kind: type, outermost: bool) -> bool:
    """Whether objects of this class are data: a record, or outside any other object a plain one."""
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__") or kind is types.SimpleNamespace:
        return not hasattr(kind, "__del__")
    special = any(name in vars(base) for base in kind.__mro__ for name in _NOT_PLAIN)
    return outermost and not special and all(getattr(kind, name) is getattr(object, name) for name in _PICKLING)


def _holds_array(values: list[Any]) -> bool:
    """Whether they hold an array that could be changed. It looks at 16 items of each container, and 512 in all."""
    for value in itertools.islice(values, 512):
        if isinstance(value, _CONSTANT):
            continue
        if (_is_array(value) or isinstance(value, Ragged)) and not is_left_shared(value):
            return True
        if isinstance(value, list | tuple | deque | dict):
            values += itertools.islice(value.values() if isinstance(value, dict) else value, 16)
        elif _is_copied(type(value), False):
            values += attributes(value).values()
    return False


class _Copier:
    """Copies one leaf of any kind, keeping its types. docs/reference/elements.md says what is left shared."""

    # What has been warned of, and the large array that was last copied inside an object.
    _told: ClassVar[set[str]] = set()
    _latest_large: ClassVar[list[int]] = [0]

    def __init__(self) -> None:
        self._made: dict[int, Any] = {}
        self._within: list[Any] = []
        self._depth = 0

    def copy(self, value: Any) -> Any:
        if isinstance(value, _CONSTANT) or self._depth == _MOST_DEPTH:
            return value
        if id(value) not in self._made:
            # What refers back to an object that is being copied gets the original.
            self._made[id(value)] = value
            self._depth += 1
            self._made[id(value)] = self._copy(value)
            self._depth -= 1
        return self._made[id(value)]

    def _warn(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            warn(message)

    def _copy(self, value: Any) -> Any:
        if _is_array(value):
            return self._copy_inner_array(value) if self._within else _copy_array(value)
        if isinstance(value, Ragged):
            return unchecked(self.copy(value.values), self.copy(value.row_splits))
        if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
            return tuple.__new__(type(value), [self.copy(item) for item in value])
        if type(value) in _CONTAINERS:
            return self._copy_container(value)
        return self._copy_object(value) if _is_copied(type(value), not self._within) else value

    def _copy_inner_array(self, value: Any) -> Any:
        if is_left_shared(value):
            return value
        if isinstance(value, np.ndarray) and value.nbytes >= _LARGE_BYTES:
            if self._latest_large[0] == value.ctypes.data:
                self._warn(
                    f"Each {type(self._within[-1]).__name__} is copied with the same array of {value.nbytes >> 20} MB. "
                    "If that is a table that they share, set its flags.writeable to False, and it is left alone."
                )
            self._latest_large[0] = value.ctypes.data
        return _copy_array(value)

    def _copy_container(self, value: Any) -> Any:
        items = value.values() if isinstance(value, dict) else value
        first = next(iter(items), None)
        if self._within and type(first) is type(self._within[-1]) and id(value) in map(id, attributes(first).values()):
            # It is the collection that the object belongs to, as its fellows do.
            return value
        made = copy.copy(value)
        if not isinstance(value, set) and not all(issubclass(kind, _CONSTANT) for kind in set(map(type, items))):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                made[key] = self.copy(item)
        return made

    def _copy_object(self, value: Any) -> Any:
        kind, parts = type(value), attributes(value)
        by_identity = cast(Any, kind.__eq__) is object.__eq__
        # One that compares by identity may be a key or a sentinel, so it is copied only for its arrays.
        if not parts or (by_identity and not _holds_array([*parts.values()])):
            return value
        try:
            made = kind() if kind is types.SimpleNamespace else object.__new__(kind)
        except TypeError:
            return value
        if by_identity:
            self._warn(
                f"Each {kind.__name__} is copied, since it holds arrays that could be changed, so it no longer equals "
                "its original as a key or in a set. Give its class an __eq__, or make its arrays read-only."
            )
        self._within.append(value)
        for name, item in parts.items():
            object.__setattr__(made, name, self.copy(item))
        self._within.pop()
        return made


def _copy_array(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return copy_objects(value.copy()) if type(value) is np.ndarray else value.copy()
    if isinstance(value, memoryview):
        return value if isinstance(value.obj, bytes) else np.array(value).data
    if isinstance(value, array.array):
        return copy.copy(value)
    method = getattr(value, "clone", None) or getattr(value, "copy", None)
    return method() if method else value
