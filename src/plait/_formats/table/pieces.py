"""From Arrow's arrays to pieces. Strings and numbers with no nulls are not copied."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._core.errors import printable
from plait._core.ragged import splits_of
from plait._core.structure import Path, key_of
from plait._formats.table.arrow import compute, dtype_of, null_value, pa, plain_type, types
from plait._formats.table.columns import Choice
from plait._formats.table.forms import NO_NULLS, Form, Lists, Numbers, Piece, Strings, leaf_paths

# No array of a piece of this size has 2**32 values, even of one bit each.
_MOST_PIECE_BYTES = 1 << 28
# Each leaf that has nulls with no value, with the rows that they are in.
Nulls = list[tuple[Path, NDArray[np.int64]]]


class CastError(Exception):
    """A value does not fit its column's dtype. Its `row` is counted in whatever is being converted."""

    def __init__(self, path: Path, row: int, reason: str) -> None:
        self.path, self.row, self.reason = path, row, reason


def _unwrapped(array: Any) -> Any:
    while array.type != plain_type(array.type):
        if isinstance(array.type, pa.BaseExtensionType):
            array = array.storage
        elif types.is_dictionary(array.type):
            values = array.dictionary
            # Decoded, they may pass what 32 bits can point to.
            wide = {pa.string(): pa.large_string(), pa.string_view(): pa.large_string(), pa.binary(): pa.large_binary()}
            array = values.cast(wide.get(values.type, values.type)).take(array.indices)
        else:
            array = compute().run_end_decode(array)
    return array


def _cast(array: Any, target: Any, path: Path, safe: bool = True) -> Any:
    try:
        return array if array.type == target else array.cast(target, safe=safe)
    except pa.ArrowException as error:
        if types.is_timestamp(target) and not target.tz and "zone offset" in str(error):
            return _cast(array, pa.timestamp(target.unit, "UTC"), path)
    low, high = 0, len(array)
    while high - low > 1:
        try:
            array[low : (low + high) // 2].cast(target, safe=safe)
            low = (low + high) // 2
        except pa.ArrowException:
            high = (low + high) // 2
    value = printable(repr(array[low].as_py())[:80]) if len(array) else array.type
    raise CastError(path, low, f"holds {value}, which is no exact {target}. State another dtype in columns.")


def _is_null(array: Any) -> NDArray[np.bool_] | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def _view(array: Any, dtype: Any, more: int = 0) -> NDArray[Any]:
    if not len(array):
        return np.zeros(more, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + more, array.offset * np.dtype(dtype).itemsize)


@functools.cache
def _arrow_type(dtype: np.dtype[Any]) -> Any:
    return pa.date32() if dtype == "M8[D]" else pa.from_numpy_dtype(dtype)


def _require_kept(before: Any, after: Any, path: Path) -> None:
    """For the casts that Arrow lets change a value."""
    functions = compute()
    numeric = types.is_integer(before.type) or types.is_floating(before.type) or types.is_decimal(before.type)
    if types.is_floating(after.type):
        infinite = [functions.is_inf(array.cast(pa.float64(), safe=False)) for array in (before, after)]
        changed = functions.not_equal(*infinite)
    elif types.is_boolean(after.type) and numeric:
        changed = functions.not_equal(*(array.cast(pa.float64(), safe=False) for array in (before, after)))
    elif types.is_date(after.type) and types.is_timestamp(before.type):
        changed = functions.not_equal(before.cast(plain := pa.timestamp(before.type.unit)), after.cast(plain))
    else:
        return
    if (row := functions.index(changed, True).as_py()) >= 0:
        value = printable(repr(before[row].as_py())[:80])
        raise CastError(path, row, f"holds {value}, which {after.type} cannot. State another dtype in columns.")


def _flat_numbers(array: Any, dtype: np.dtype[Any], path: Path, stated: bool) -> NDArray[Any]:
    """Those at nulls are whatever is stored there."""
    if types.is_null(array.type):
        return np.zeros(len(array), dtype)
    if types.is_time(array.type):
        array = (
            array.view(pa.from_numpy_dtype(f"i{array.type.bit_width // 8}"))
            .cast(pa.int64())
            .cast(pa.duration(array.type.unit))
        )
    before, array = array, _cast(array, _arrow_type(dtype), path, not (stated and dtype.kind == "f"))
    if stated and before.type != array.type:
        _require_kept(before, array, path)
    if dtype.kind == "b":
        return np.asarray(array.fill_null(False).to_numpy(zero_copy_only=False))
    return _view(array, np.int32).astype(dtype) if dtype == "M8[D]" else _view(array, dtype)


def _numbers(leaf: Numbers, array: Any, path: Path, choice: Choice, nulls: Nulls) -> NDArray[Any]:
    count, absent = len(array), _is_null(array)
    if leaf.shape and types.is_null(array.type):
        values = np.zeros((count, *leaf.shape), leaf.dtype)
        absent = np.ones(values.size, bool)
    else:
        while types.is_fixed_size_list(array.type):
            size = array.type.list_size
            inner = _is_null(array := _unwrapped(array.values.slice(array.offset * size, len(array) * size)))
            absent = inner if absent is None else absent.repeat(size) | (False if inner is None else inner)
        try:
            values = _flat_numbers(array, leaf.dtype, path, choice.dtype(path) is not None).reshape(count, *leaf.shape)
        except CastError as error:
            error.row = error.row * count // max(len(array), 1)
            raise
    if absent is None:
        return values
    absent = absent.reshape(values.shape)
    if (fill := null_value(leaf, path, choice.fill(path))) is None:
        nulls.append((path, np.flatnonzero(absent.reshape(count, -1).any(axis=1))))
    return values if fill is None else np.where(absent, fill, values)


def _strings(leaf: Strings, array: Any, path: Path, choice: Choice) -> list[NDArray[Any]]:
    if leaf.kind is Decimal and not types.is_decimal(array.type):
        _cast(array, pa.float64(), path, False)
    if array.type not in (pa.string(), pa.large_string()) and (
        leaf.kind is not bytes or dtype_of(array.type) is not bytes
    ):
        array = _cast(array, pa.large_string(), path)
    if array.type not in (pa.string(), pa.binary(), pa.large_string()):
        array = _cast(array, pa.large_binary(), path)
    if array.null_count and (fill := null_value(leaf, path, choice.fill(path))) is not None:
        array = array.cast(pa.large_binary()).fill_null(fill)
    wide = array.type in (pa.large_string(), pa.large_binary())
    offsets = _view(array, np.int64 if wide else np.int32, 1).astype(np.int64, copy=False)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0] if offsets[0] else offsets
    if (absent := _is_null(array)) is not None:
        offsets = np.where(np.append(absent, False), ~offsets, offsets)
    return [offsets, data]


def _lists(form: Lists, array: Any, path: Path, choice: Choice, nulls: Nulls) -> list[NDArray[Any]]:
    if array.null_count and isinstance(fill := choice.fills.get(path), list):
        try:
            filler = pa.array([fill])
            filler = filler if array.null_count == len(array) else filler.cast(array.type)
        except pa.ArrowException as error:
            raise ValueError(
                f"fill for {key_of(path)!r} is {fill!r}, which does not suit the column. {error}"
            ) from None
        picks = np.arange(1, len(array) + 1) * array.is_valid().to_numpy(zero_copy_only=False)
        array = (filler if array.null_count == len(array) else pa.concat_arrays([filler, array])).take(picks)
    if form.size is not None:
        offsets = np.arange(len(array) + 1) * form.size
        items = pa.nulls(offsets[-1])
        if not types.is_null(array.type):
            items = array.values.slice(array.offset * form.size, offsets[-1])
            # What is stored under a null list is not its value.
            if (absent := _is_null(array)) is not None:
                items = _unwrapped(items).take(pa.array(np.arange(len(items)), mask=absent.repeat(form.size)))
    elif types.is_null(array.type):
        offsets, items = np.zeros(len(array) + 1, np.int64), pa.nulls(0)
    elif not array.null_count and (types.is_list(array.type) or types.is_large_list(array.type)):
        stored = _view(array, np.int32 if types.is_list(array.type) else np.int64, 1)
        offsets, items = np.subtract(stored, stored[0], dtype=np.int64), array.values[stored[0] : stored[-1]]
    else:
        offsets, items = splits_of(compute().list_value_length(array).fill_null(0).to_numpy()), array.flatten()
    inner: Nulls = []
    try:
        arrays = _arrays(form.item, items, path, choice, inner)
    except CastError as error:
        error.row = int(np.searchsorted(offsets, error.row, "right")) - 1
        raise
    nulls += [(own, np.unique(np.searchsorted(offsets, rows, "right") - 1)) for own, rows in inner]
    return [offsets] * (form.size is None) + arrays


def _arrays(form: Form, array: Any, path: Path, choice: Choice, nulls: Nulls) -> list[NDArray[Any]]:
    array = _unwrapped(array)
    if isinstance(form, Numbers):
        return [_numbers(form, array, path, choice, nulls)]
    if isinstance(form, Strings):
        return _strings(form, array, path, choice)
    if isinstance(form, Lists):
        return _lists(form, array, path, choice, nulls)
    fields = {} if types.is_null(array.type) else dict(zip(array.type.names, array.flatten(), strict=True))
    return _all_arrays(form, fields, len(array), path, choice, nulls)


def _all_arrays(
    form: dict[Any, Form], columns: Mapping[Any, Any], count: int, path: Path, choice: Choice, nulls: Nulls
) -> list[NDArray[Any]]:
    return [
        array
        for key, part in form.items()
        for array in _arrays(part, columns[key] if key in columns else pa.nulls(count), (*path, key), choice, nulls)
    ]


def piece_of(form: dict[Any, Form], columns: Mapping[Any, Any], count: int, choice: Choice) -> Piece:
    """From Arrow's arrays by name. A column that is not among them is all nulls. Raises `CastError`."""
    arrays = _all_arrays(form, columns, count, (), choice, nulls := Nulls())
    if not nulls:
        return Piece(count, arrays, NO_NULLS)
    numbers = {path: number for number, (path, _) in enumerate(leaf_paths(form))}
    rows = np.concatenate([rows for _, rows in nulls])
    leaves = np.repeat([numbers[path] for path, _ in nulls], [len(rows) for _, rows in nulls])
    rows, firsts = np.unique(rows, return_index=True)
    return Piece(count, arrays, np.column_stack([rows, leaves[firsts]]))


def small_batches(batch: Any) -> Iterator[Any]:
    """The rows of a record batch, if any, in batches that can each be one piece."""
    if len(batch) > 1 and batch.get_total_buffer_size() > _MOST_PIECE_BYTES and batch.nbytes > _MOST_PIECE_BYTES:
        yield from small_batches(batch[: len(batch) // 2])
        yield from small_batches(batch[len(batch) // 2 :])
    elif len(batch):
        yield batch
