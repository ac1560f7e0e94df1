"""Arrays inside bytes: serialized tensors, and raw values."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.arguments import integer
from plait._core.chunk import Array, Chunk, Items
from plait._core.errors import ParseError
from plait._core.specs import TensorSpec, array_dtype, as_dtype, as_shape, dtype_name
from plait._core.values import as_array
from plait._formats.example.fields import Field, string_column
from plait._formats.example.functions import as_record

# TensorFlow's DataType numbers.
_NUMBERS = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "bytes": 7, "complex64": 8, "int64": 9,
    "bool": 10, "bfloat16": 14, "uint16": 17, "complex128": 18, "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip
_MAX_BYTES = 2**31  # of a protobuf message


def _tensor_type(dtype: Any) -> tuple[int, Any]:
    """TensorFlow's number for a dtype, and the dtype in this machine's byte order."""
    dtype = as_dtype(dtype)
    if dtype_name(dtype) not in _NUMBERS:
        raise TypeError(f"a serialized tensor holds numbers, booleans or bytes, not {dtype_name(dtype)}.")
    return _NUMBERS[dtype_name(dtype)], dtype if dtype is bytes or dtype.isnative else dtype.newbyteorder("=")


def serialize_tensor(tensor: Any) -> bytes:
    """An array as the bytes of a TensorProto, which hold its dtype and shape. Text is stored as UTF-8.

    >>> serialize_tensor(np.array([[1, 2]], np.int16)).hex()
    '080512081202080112020802220401000200'
    """
    array = as_array(list(tensor) if isinstance(tensor, tuple) else tensor)
    if not array.dtype.hasobject:
        number, dtype = _tensor_type(array.dtype)
        if array.nbytes >= _MAX_BYTES:
            raise ValueError(f"A serialized tensor holds less than 2 GiB, but this array has {array.nbytes} bytes.")
        return _native.write_tensor(number, array.shape, array.astype(dtype, copy=False).tobytes(), [])
    strings = [item.encode() if isinstance(item, str) else item for item in array.flat]
    for item in strings:
        if not isinstance(item, bytes):
            raise TypeError(f"A serialized tensor holds numbers, booleans, bytes or text, not {type(item).__name__}.")
    return _native.write_tensor(_NUMBERS["bytes"], array.shape, b"", strings)


def parse_tensor(serialized: bytes, out_type: Any) -> Any:
    """The array in a serialized tensor, whose dtype must be `out_type`. One with no axes gives a scalar.

    >>> parse_tensor(serialize_tensor([[1.5], [2.5]]), np.float32)
    array([[1.5],
           [2.5]], dtype=float32)
    """
    number, dtype = _tensor_type(out_type)
    try:
        (array,) = _native.read_tensors((as_record(serialized),), number, array_dtype(dtype), None, False)
    except ParseError as error:
        raise ParseError(f"The value given to parse_tensor is {error.reason}.") from None
    return array if array.ndim else array[()]


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, fixed_length: int | None = None
) -> NDArray[Any]:
    """Bytes, or an array of bytes of one length, read as numbers along a new last axis.

    Args:
        fixed_length: Each string is first cut, or padded with zeros, to this many bytes.

    >>> decode_raw(bytes([1, 0, 2, 0]), np.int16)
    array([1, 2], dtype=int16)
    """
    dtype = array_dtype(as_dtype(out_type))
    if dtype.hasobject:
        raise TypeError(f"decode_raw needs a dtype of numbers, not {out_type!r}.")
    shape: tuple[int, ...] = ()
    if type(input_bytes) is bytes:
        strings = [input_bytes]
    else:
        given = as_array(list(input_bytes) if isinstance(input_bytes, tuple) else input_bytes)
        shape, strings = given.shape, [as_record(item) for item in given.flat]
    if fixed_length is None:
        length, *others = sorted(set(map(len, strings))) or [0]
        if others:
            raise ValueError(
                f"decode_raw needs strings of one length, but got {length} and {others[-1]} bytes. Pass fixed_length."
            )
    else:
        length = integer("fixed_length", fixed_length, 1)
        strings = [string[:length].ljust(length, b"\0") for string in strings]
    if length % dtype.itemsize:
        raise ValueError(f"{length} bytes are not a whole number of {dtype.name} values, which take {dtype.itemsize}.")
    values = np.frombuffer(b"".join(strings), dtype).reshape(*shape, length // dtype.itemsize)
    return values.copy() if little_endian else values.byteswap()


class TensorFeature(NamedTuple):
    """A bytes feature that holds a serialized tensor. Any axis may be None, and so may the whole shape.

    >>> from plait.io import parse_single_example, serialize_example
    >>> record = serialize_example({"x": serialize_tensor(np.eye(2, dtype=np.uint8))})
    >>> parse_single_example(record, {"x": TensorFeature((None, None), np.uint8)})
    {'x': array([[1, 0],
           [0, 1]], dtype=uint8)}
    """

    shape: Any
    dtype: Any

    def _field(self, name: str) -> Field:
        return _tensor_field(name, self)


def _tensor_field(name: str, feature: TensorFeature) -> Field:
    (number, dtype), shape = _tensor_type(feature.dtype), as_shape(feature.shape)
    axes = None if shape is None else [-1 if axis is None else axis for axis in shape]
    if axes and math.prod(max(axis, 1) for axis in axes) > _MAX_BYTES:
        raise ValueError(f"the shape {shape} holds more than 2**31 values.")
    stack = axes is not None and -1 not in axes

    def finish(messages: NDArray[Any]) -> Chunk:
        try:
            arrays = _native.read_tensors(messages, number, array_dtype(dtype), axes, stack)
        except ParseError as error:
            raise ParseError(f"is {error.reason}.", None, error.record, name) from None
        if stack:
            return Array(arrays)
        return Items(arrays if shape else [array if array.ndim else array[()] for array in arrays], owned=True)

    return Field((string_column(name),), TensorSpec(shape, dtype), finish, heavy=True)
