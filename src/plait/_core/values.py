"""How Python values become arrays, and casts that lose nothing."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

OBJECT = np.dtype(object)
_NUMBERS = (bool, int, float, complex)


def is_array_like(value: Any) -> bool:
    """Whether it is an array of NumPy's or of another library, such as a tensor or a picture."""
    return hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__")


def object_array(values: Sequence[Any]) -> NDArray[Any]:
    """A 1-D array of the values themselves, whatever they are."""
    return np.fromiter(values, OBJECT, len(values))


def as_array(value: Any) -> NDArray[Any]:
    """The value as an array: ints are int64, floats float32, bytes and text objects, and arrays keep their dtype."""
    if isinstance(value, bytes | str):
        return object_array([value.item() if isinstance(value, np.generic) else value]).reshape(())
    if is_array_like(value):
        array = np.asarray(value)
        return array.astype(object) if array.dtype.kind in "SUT" else array
    if isinstance(value, list | range):
        return _from_list(value)
    if isinstance(value, _NUMBERS):
        return _from_numbers([value]).reshape(())
    return object_array([bytes(value) if isinstance(value, bytearray | memoryview) else value]).reshape(())


def _from_numbers(values: Sequence[Any]) -> NDArray[Any]:
    kinds = set(map(type, values))
    if kinds == {bool}:
        return np.array(values, bool)
    if kinds and all(issubclass(kind, int) for kind in kinds):
        try:
            return np.array(values, np.int64)
        except OverflowError:
            raise ValueError(f"{max(values, key=abs)} does not fit in int64.") from None
    dtype = np.dtype(np.complex64 if complex in kinds else np.float32)
    if int in kinds:
        cast(_from_numbers([value for value in values if type(value) is int]), dtype)
    with np.errstate(over="ignore"):
        return np.array(values, dtype)


def _from_list(values: Sequence[Any]) -> NDArray[Any]:
    kinds = set(map(type, values))
    if kinds <= {bool, int, float, complex}:
        return _from_numbers(values)
    if kinds <= {bytes, str}:
        return object_array(values)
    rows = common_arrays([list(value) if type(value) is tuple else value for value in values])
    for row in rows:
        if row.shape != rows[0].shape:
            raise ValueError(f"A list holds items of unequal shapes, {rows[0].shape} and {row.shape}.")
    return np.stack(rows)


def common_arrays(values: Sequence[Any]) -> list[NDArray[Any]]:
    """The values as contiguous arrays of one dtype. Python's numbers and empty lists give way to real arrays."""
    arrays = [as_array(value) for value in values]
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) > 1:
        pairs = list(zip(values, arrays, strict=True))
        firm = {array.dtype for value, array in pairs if is_array_like(value)}
        loose = {array.dtype for value, array in pairs if array.size and not is_array_like(value)}
        if OBJECT in firm | loose and len(firm | loose) > 1:
            stray = next(value for value, array in pairs if array.dtype == OBJECT)
            raise ValueError(f"Numbers are mixed with other values, such as {reprlib.repr(stray)}.")
        floats = np.dtype(np.float32) in loose and not any(dtype.kind in "fcV" for dtype in firm)
        dtype = np.dtype(np.float32) if floats else np.result_type(*(firm or loose))
        arrays = [cast(value, dtype) for value in values]
    return [array if array.flags.c_contiguous else array.copy() for array in arrays]


def cast(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The value as an array of this dtype. Raises ValueError if that would change it, though float64 may narrow."""
    array = as_array(value) if dtype == OBJECT or is_array_like(value) else _exact_array(value)
    if array.dtype == dtype:
        return array
    if not array.size:
        return np.empty(array.shape, dtype)
    if OBJECT in (dtype, array.dtype):
        wanted = "bytes or text" if dtype == OBJECT else dtype.name
        raise ValueError(f"{reprlib.repr(array.flat[0])} cannot be {wanted}.")
    source = array.real if array.dtype.kind == "c" and dtype.kind != "c" else array
    with np.errstate(all="ignore"):
        result = source.astype(dtype)
        if array.dtype in (np.float64, np.complex128) and dtype.kind in "fcV" and source is array:
            return result
        back = (result.real if dtype.kind == "c" and array.dtype.kind != "c" else result).astype(array.dtype)
        changed = (back != array) & (array == array)
        if dtype.kind in "iub":
            changed |= (array != array) | ((result < 0) != (source < 0))
    if changed.any():
        raise ValueError(f"{array[changed].flat[0]} does not fit in {dtype.name}.")
    return result


def _exact_array(value: Any) -> NDArray[Any]:
    """Python values as an array, with floats and large ints at full width."""
    if not isinstance(value, (*_NUMBERS, list, tuple, range)):
        return as_array(value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError("A list holds items of unequal shapes.") from None
    return as_array(list(value)) if array.dtype.kind in "SU" and not isinstance(value, _NUMBERS) else array


def fill_value(value: Any, like: NDArray[Any]) -> NDArray[Any]:
    """A padding value for this array, as a 0-D array. None gives zero or an empty string."""
    if value is None and like.dtype != OBJECT:
        return np.zeros((), like.dtype)
    text = like.dtype == OBJECT and bool(like.size) and isinstance(like.flat[0], str)
    if value is None:
        value = "" if text else b""
    elif like.dtype == OBJECT and isinstance(value, str) and not text:
        value = value.encode()
    fill = cast(value, like.dtype)
    if fill.ndim:
        raise ValueError(f"A padding value must be a scalar, not of shape {fill.shape}.")
    return fill
