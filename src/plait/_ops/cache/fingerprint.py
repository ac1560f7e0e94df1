"""A digest of everything that can be seen to decide a pipeline's elements.

It is the same in every process that builds the same pipeline. When in doubt it takes a thing in: a needless
difference costs one refill, but a missed one serves the wrong data.
"""

from __future__ import annotations

import contextvars
import enum
import functools
import hashlib
import io
import os
import re
import stat
import struct
import sys
import types
import weakref
from collections.abc import Callable, MappingView
from typing import Any

import numpy as np

from plait._core.faults import pass_on_interrupt, suppress
from plait._core.node import Node
from plait._core.seeds import Cell
from plait._core.traits import Values
from plait._core.values import is_masked
from plait._ops.cache.released_names import released_module
from plait._ops.cache.users_code import codes_in, imported_by, is_users_module
from plait._storage.data_file import DataFile

_PLAIN = (type(None), bool, int, float, complex, range, slice, type(...), np.dtype, re.Pattern, enum.Enum)
_BLOCK_BYTES = 16 << 20
_PATTERN_SHOWN = 200
# Names by which a function can reach any member of a module.
_LOOK_UPS = frozenset({"getattr", "vars", "__dict__", "attrgetter"})
_HOLD_NO_DATA = ("_thread", "threading", "_abc", "_json", "weakref", "_queue", "_multiprocessing")


def _value_of(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return None


# These do not pickle, or not by value, but can be asked what they hold.
_HOLDERS: dict[Any, Callable[[Any], Any]] = {
    contextvars.ContextVar: _value_of,
    weakref.ref: lambda reference: reference(),
    struct.Struct: lambda form: form.format,
    io.BytesIO: lambda file: file.getvalue(),
    MappingView: list,
}


def _file_version(name: Any) -> tuple[int, int] | None:
    """The size and time of the file that this names, if it names one."""
    with suppress(OSError, ValueError):
        if len(name) < 4096 and stat.S_ISREG((found := os.stat(name)).st_mode):
            return found.st_size, found.st_mtime_ns
    return None


def _beyond_repr(value: Any) -> list[Any]:
    """The parts of a plain value that its repr may cut or leave out."""
    if isinstance(value, re.Pattern):
        return [value.pattern] if len(repr(value.pattern)) > _PATTERN_SHOWN else []
    if isinstance(value, enum.Enum):
        methods = [member for name, member in vars(type(value)).items() if name[0] != "_" and callable(member)]
        plain = isinstance(value.value, int | float | str | bytes | None)
        return [*([] if plain else [value.value]), *(methods if is_users_module(type(value).__module__) else [])]
    return [value.tobytes()] if isinstance(value, np.void) else []


def _of_subclass(value: Any) -> list[Any]:
    """The attributes that a user's subclass adds to a string or an array."""
    own = {} if isinstance(value, enum.Enum) else getattr(value, "__dict__", {})
    return [own] if own and is_users_module(type(value).__module__) else []


def _members(owner: types.ModuleType | types.FunctionType) -> dict[str, Any]:
    return {name: member for name, member in vars(owner).items() if not name.startswith("__")}


def _holds_arguments(maker: Any) -> bool:
    """Whether what an object's pickle would call has data of its own, as for a `methodcaller` with keywords."""
    bound = isinstance(maker, types.MethodType) and not isinstance(maker.__self__, type)
    return bound or isinstance(maker, functools.partial)


def _torch_parts(tensor: Any) -> list[Any]:
    torch = sys.modules["torch"]
    if tensor.is_quantized:
        return [str(tensor.dtype), tensor.dequantize()]
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse().coalesce()
        return [tuple(sparse.shape), sparse.indices(), sparse.values()]
    try:
        return [np.asarray(tensor.resolve_conj().resolve_neg())]
    except TypeError:
        # NumPy has no bfloat16 or float8.
        return [str(tensor.dtype), tuple(tensor.shape), np.asarray(tensor.contiguous().reshape(-1).view(torch.uint8))]


class _Digest:
    def __init__(self, within: tuple[Any, ...]) -> None:
        self.hash, self._within = hashlib.sha256(), within
        self.unseen: list[str] = []
        # For `unseen`: what functions call the values that they use, by id, and the name of the one being visited.
        self._names: dict[int, str] = {}
        self._name = ""
        # The ids of the modules of which only the members that a function names are taken in.
        self._resolved: set[int] = set()
        # Each object is kept, so that no other takes its id.
        self._seen: dict[int, tuple[int, Any]] = {id(outer): (-1, outer) for outer in within}

    def _put(self, *values: Any) -> None:
        self.hash.update(ascii(values).encode())

    def add(self, root: Any) -> None:
        # A stack, since captured objects can be nested deeper than Python recurses.
        stack = [(root, self._name)]
        while stack:
            value, name = stack.pop()
            self._name = self._names.get(id(value), name)
            parts = self._visit(value)
            self._put(len(parts))
            stack += [(part, self._name) for part in reversed(parts)]

    def _cannot_see(self, value: Any) -> None:
        kind = type(value)
        if kind.__module__.partition(".")[0] not in _HOLD_NO_DATA:
            self.unseen.append(f"a {kind.__module__}.{kind.__qualname__}" + f" in {self._name}" * bool(self._name))

    def _visit(self, value: Any) -> list[Any]:
        """Takes in what the value is in itself, and returns its parts."""
        if isinstance(value, str | bytes | bytearray):
            self._put(type(value).__name__, len(value), None if isinstance(value, bytearray) else _file_version(value))
            self.hash.update(value.encode("utf-8", "surrogatepass") if isinstance(value, str) else value)
            return _of_subclass(value)
        if isinstance(value, (*_PLAIN, np.generic)):
            self._put(hex(value) if type(value) is int else value)
            return _beyond_repr(value)
        if not isinstance(value, tuple):
            if id(value) in self._seen:
                self._put("again", self._seen[id(value)][0])
                return []
            self._seen[id(value)] = len(self._seen), value
        try:
            return self._parts(value)
        except Exception as error:
            pass_on_interrupt(error)
            # An object that will not show its state (a lock, a connection) counts by its class alone.
            self._cannot_see(value)
            return [type(value)]

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, Node):
            return self._node(value)
        if isinstance(value, Cell):
            return ["seed", None if value.drawn else value.seed]
        if isinstance(value, DataFile):
            return [value.identity, value.version()[:2]]
        if isinstance(value, np.ndarray):
            return [*self._array(value), *_of_subclass(value)]
        if type(value) in (list, tuple):
            return [type(value).__name__, *self._items(value)]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(fingerprint(item, self.unseen, (*self._within, value)) for item in value)]
        for kind, contents in _HOLDERS.items():
            if isinstance(value, kind):
                return [type(value), contents(value)]
        if isinstance(value, memoryview):
            return [type(value), value.format, value.shape, value.tobytes()]
        if type(value) in (dict, types.MappingProxyType):
            return ["dict", *self._items(list(value)), *self._items(list(value.values()))]
        if isinstance(value, os.PathLike):
            return [os.fspath(value)]
        return self._code(value) or self._state(value)

    def _items(self, items: Any) -> list[Any]:
        """Long lists of numbers, and of strings that are not file names, are taken in whole, which is quicker."""
        kinds = set(map(type, items))
        if len(items) > 64 and (kinds <= {int, float, bool} or (kinds <= {str, bytes} and not _file_version(items[0]))):
            for start in range(0, len(items), 1024):
                self._put(items[start : start + 1024])
            return []
        return list(items)

    def _node(self, node: Node) -> list[Any]:
        while node.values is Values.SAME:
            node = node.inputs[0]
        fields = [(field, value) for field, value in node.settings() if field.compare]
        given = [value for field, value in fields if not (field.kw_only and value is field.default)]
        return [node.name, *given, *([] if (version := node.data_version()) is None else [version])]

    def _array(self, array: np.ndarray[Any, Any]) -> list[Any]:
        self._put(array.dtype, array.shape)
        if is_masked(array):
            return [np.asarray(array), np.ma.getmaskarray(array), np.ma.asanyarray(array).fill_value]
        if array.dtype.hasobject:
            return self._items(array.reshape(-1).tolist())
        mapped: Any = array
        while isinstance(mapped.base, np.ndarray):
            mapped = mapped.base
        if (
            isinstance(mapped, np.memmap)
            and mapped.mode == "r"
            and mapped.filename
            and _file_version(os.fspath(mapped.filename))
        ):
            # It may be far too large to read, so its file and its place in that stand for it.
            return [mapped.filename, mapped.offset + array.ctypes.data - mapped.ctypes.data, array.strides]
        rows = np.atleast_1d(array)
        step = max(1, _BLOCK_BYTES * len(rows) // max(rows.nbytes, 1))
        for start in range(0, len(rows), step):
            self.hash.update(rows[start : start + step].tobytes())
        return [rows.reshape(-1).tolist()] if array.dtype.kind in "SU" else []

    def _code(self, value: Any) -> list[Any]:
        """The parts of code of any kind; none for anything else. Of installed code, only the name counts."""
        if isinstance(value, types.ModuleType):
            # Of one that a function names, the members that it names are taken in. Of any other, all must be.
            whole = id(value) not in self._resolved and is_users_module(value.__name__)
            return [f"module {value.__name__}", *([_members(value)] if whole else [])]
        if isinstance(value, types.CodeType):
            self._put(value.co_code, value.co_names, value.co_varnames)
            return ["code", value.co_consts]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, type):
            home = released_module(value.__module__, value.__qualname__)
            members = vars(value) if is_users_module(value.__module__) else {}
            own = {k: v for k, v in members.items() if callable(v) or not k.startswith(("__", "_abc_"))}
            return [f"class {value.__qualname__}", own, value.__bases__ if members else home]
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if callable(value) and hasattr(value, "__wrapped__"):
            # A wrapper that is not an installed library's may have settings of its own.
            settings = isinstance(value, functools.partial) or is_users_module(type(value).__module__)
            return [value.__wrapped__, *(self._state(value) if settings else [])]
        return []

    def _function(self, function: types.FunctionType) -> list[Any]:
        captured = []
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                captured.append(cell.cell_contents)
                self._names[id(captured[-1])] = f"{name!r}, which {function.__name__} uses"
        home = function.__globals__.get("__name__")
        if not is_users_module(home):
            return [f"function {released_module(str(home), function.__qualname__)}.{function.__qualname__}", *captured]
        names = list(dict.fromkeys(name for code in codes_in(function.__code__) for name in code.co_names))
        captured += [function.__globals__[name] for name in names if name in function.__globals__]
        for name in function.__globals__.keys() & names:
            self._names[id(function.__globals__[name])] = f"{name!r}, which {function.__name__} uses"
        captured += imported_by(function)
        captured += self._named_members(captured, names)
        if attributes := _members(function):
            captured.append(attributes)
        if "environ" in names or "getenv" in names:
            texts = (text for code in codes_in(function.__code__) for text in code.co_consts if isinstance(text, str))
            captured += [(text, os.environ[text]) for text in texts if text.isidentifier() and text in os.environ]
        if "globals" in names or "eval" in names:
            self.unseen.append(f"what {function.__name__} looks up by globals() or eval")
        return [function.__code__, function.__defaults__, function.__kwdefaults__, *captured]

    def _named_members(self, values: list[Any], names: list[str]) -> list[Any]:
        """What the names reach in the user's modules among the values: ``config.SIZE`` or ``project.augment.flip``."""
        found, waiting = [], list(values)
        for module in waiting:
            if isinstance(module, types.ModuleType) and is_users_module(module.__name__):
                members = [vars(module)[name] for name in names if name in vars(module)]
                found += members
                if _LOOK_UPS.isdisjoint(names):
                    self._resolved.add(id(module))
                known = set(map(id, waiting))
                waiting += [member for member in members if id(member) not in known]
        return found

    def _state(self, value: Any) -> list[Any]:
        """What pickle would store of an object, which is how it tells its own state."""
        if isinstance(getattr(value, "_node", None), Node):
            return [value._node]
        if type(value).__module__.startswith(("torch", "jax", "tensorflow")) and hasattr(value, "__array__"):
            # A tensor's pickle holds its address.
            return _torch_parts(value.detach().cpu()) if hasattr(value, "detach") else [np.asarray(value)]
        if type(value).__module__.partition(".")[0] in ("logging", "_io") or value is os.environ:
            if value is os.environ or (isinstance(value, io.IOBase) and not value.closed and value.readable()):
                self._cannot_see(value)
            return [type(value)]
        if isinstance(value, np.ufunc) and "vectorized" not in value.__name__:
            return [type(value), getattr(value, "__dict__", None) or value.__name__]
        try:
            reduced = value.__reduce_ex__(4)
        except Exception as error:
            pass_on_interrupt(error)
            if type(value).__basicsize__ > _Digest.__basicsize__:
                # It has more than its attributes, in native code.
                self._cannot_see(value)
            return [type(value), vars(value)]
        if isinstance(reduced, str):
            return [f"global {getattr(value, '__module__', '')}.{reduced}"]
        if _holds_arguments(reduced[0]):
            self._cannot_see(value)
        return [type(value), *reduced[1:3], *(part and list(part) for part in reduced[3:5])]


def fingerprint(value: Any, unseen: list[str] | None = None, within: tuple[Any, ...] = ()) -> str:
    """The digest of a pipeline, or of any part of one. Omitted seeds are left out.

    Args:
        unseen: Gets a description of each value whose contents are left out because they cannot be seen.
        within: The sets that the value is inside, to which it may refer back.
    """
    digest = _Digest(within)
    digest.add(value)
    if unseen is not None:
        unseen += digest.unseen
    return digest.hash.hexdigest()
