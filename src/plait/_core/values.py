"""How Python values become arrays, and casts that lose nothing."""

from __future__ import annotations

import re
import reprlib
import sys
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
        array = value if type(value) is np.ndarray else _from_other(value)
        return array.astype(object) if array.dtype.kind in "SUT" else array
    if isinstance(value, list | range):
        return _from_list(value)
    if isinstance(value, _NUMBERS):
        return _from_numbers([value]).reshape(())
    return object_array([bytes(value) if isinstance(value, bytearray | memoryview) else value]).reshape(())


def is_masked(value: Any) -> bool:
    """Whether it is one of NumPy's masked arrays, and hides some value."""
    masked = sys.modules.get("numpy.ma")
    return masked is not None and isinstance(value, masked.MaskedArray) and _any_set(masked.getmaskarray(value))


def _any_set(mask: NDArray[Any]) -> bool:
    return any(_any_set(mask[name]) for name in mask.dtype.names) if mask.dtype.names else bool(mask.any())


def _from_other(value: Any) -> NDArray[Any]:
    """Another kind of array as a plain one, if that loses nothing."""
    if is_masked(value):
        raise ValueError("A masked array would lose its mask. Use its filled(value), with its mask as another leaf.")
    array = np.asarray(value)
    if array.dtype.kind in "fO" and type(value).__module__.partition(".")[0] in ("pyarrow", "pandas", "polars"):
        # These make floats of integers that stand beside a null, or beside a column of floats.
        for kind, column in zip(_column_types(value), array.T if array.ndim == 2 else [array], strict=False):
            if re.search(r"int64", kind, re.I) and _has_huge_float(column):
                raise ValueError(
                    f"Its {kind} values would be rounded, since a null or another column makes them floats. Fill the "
                    "nulls, and give a table as a dict of its columns."
                )
    return array


def _column_types(value: Any) -> list[str]:
    if hasattr(value, "column_names"):
        return list(map(str, value.schema.types))
    if hasattr(value, "columns"):
        return list(map(str, value.dtypes))
    kind = value.dtype if hasattr(value, "dtype") else getattr(value, "type", "")
    return [f"{kind} of {value.dtype.categories.dtype}" if hasattr(kind, "categories") else str(kind)]


def _has_huge_float(values: Any) -> bool:
    """Whether some float in it is so large that other integers round to it too."""
    if isinstance(values, np.ndarray) and values.dtype == OBJECT:
        return any(map(_has_huge_float, values.flat))
    if isinstance(values, dict | list | tuple):
        return any(map(_has_huge_float, values.values() if isinstance(values, dict) else values))
    floats = isinstance(values, float) or (isinstance(values, np.ndarray) and values.dtype.kind == "f")
    return floats and bool((np.abs(values) >= 2.0**53).any())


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
        if len(kinds := {dtype.kind for dtype in firm | loose}) > 1 and kinds & {"M", "m"}:
            raise ValueError(f"Times are mixed with other values: {' and '.join(sorted(map(str, firm | loose)))}.")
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
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {*_NUMBERS, bytes, str, np.ndarray}:
        value = [_from_other(item) if is_array_like(item) else item for item in value]
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError("A list holds items of unequal shapes.") from None
    if array.dtype == np.float64 and array.ndim and _has_huge_float(array):
        for item in np.asarray(value, object).flat:
            if isinstance(item, int | np.integer) and int(item) != float(item):
                raise ValueError(f"{item} would be rounded, since the other numbers beside it make it a float.")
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
