"""Python values to Example records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from plait import _native
from plait._core.values import as_array, cast

_FLOAT, _INT = np.dtype(np.float32), np.dtype(np.int64)


def _values(value: Any) -> Any:
    """One Feature's values as the native writer takes them."""
    if type(value) is bytes:
        return [value]
    if value is None or (isinstance(value, list | tuple | range) and not value):
        return None
    array = as_array(list(value) if isinstance(value, tuple) else value)
    if array.dtype.hasobject:
        strings = [item.encode() if isinstance(item, str) else item for item in array.flat]
        for item in strings:
            if not isinstance(item, bytes):
                raise TypeError(f"an Example holds numbers, bytes and text, not {type(item).__name__}.")
        return strings
    if array.dtype.kind in "cmM":
        raise TypeError(f"an Example cannot hold {array.dtype.name}. Store it with serialize_tensor or tobytes().")
    return np.ascontiguousarray(cast(array, _INT if array.dtype.kind in "iub" else _FLOAT))


def _convert(features: Any, convert: Any) -> dict[str, Any]:
    if not isinstance(features, Mapping):
        raise TypeError(f"Features must be a dict from keys to values, not {type(features).__name__}.")
    converted = {}
    for key, value in features.items():
        if not isinstance(key, str):
            raise TypeError(f"A feature's key must be text, not {key!r}.")
        try:
            converted[key] = convert(value)
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"Feature {key!r}: {error}") from None
    return converted


def _steps(steps: Any) -> list[Any]:
    if isinstance(steps, bytes | str) or not hasattr(steps, "__iter__"):
        raise TypeError(f"a sequence feature must be a list of steps, not {type(steps).__name__}.")
    return [_values(step) for step in steps]


def serialize_example(features: Mapping[str, Any], sequence_features: Mapping[str, Any] | None = None) -> bytes:
    """The bytes of an Example, or with `sequence_features` of a SequenceExample.

    Arrays are flattened. Integers and booleans are stored as int64, floats as float32, and text as UTF-8. None
    and ``[]`` have no dtype, so they are stored with no kind and read as missing; an empty array keeps its kind.

    Args:
        sequence_features: For each key, the values of each step.

    >>> serialize_example({"x": [1, -1]}).hex()
    '0a160a140a0178120f1a0d0a0b01ffffffffffffffffff01'
    """
    return _native.serialize(
        _convert(features, _values), None if sequence_features is None else _convert(sequence_features, _steps)
    )
