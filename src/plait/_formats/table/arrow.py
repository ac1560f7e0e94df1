"""PyArrow's types: joining those of several files, and the forms that they give."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from plait._core import faults
from plait._core.errors import printable
from plait._core.structure import Path, key_of, under
from plait._core.system.extras import require
from plait._core.values import cast
from plait._formats.table.columns import Choice
from plait._formats.table.forms import Form, Lists, Numbers, Strings, column_name, leaf_paths

pa = require("pyarrow", "Reading tables", "pyarrow", "arrow")
types = pa.types

MOST_DEPTH, MOST_LEAVES = 32, 10_000
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
_TEXTS, _BINARIES = "string large_string string_view", "binary large_binary binary_view fixed_size_binary"


def compute() -> Any:
    """It is slow to import, and plain numbers do without it."""
    return require("pyarrow.compute", "Reading tables", "pyarrow", "arrow")


def plain_type(kind: Any) -> Any:
    """What a dictionary, an extension or a run of values holds."""
    while True:
        if isinstance(kind, pa.BaseExtensionType):
            kind = kind.storage_type
        elif types.is_dictionary(kind) or types.is_run_end_encoded(kind):
            kind = kind.value_type
        else:
            return kind


def is_list(kind: Any) -> bool:
    return not types.is_map(kind) and isinstance(kind, _LISTS)


def _is_one_of(kind: Any, names: str) -> bool:
    return any(getattr(types, f"is_{name}")(kind) for name in names.split())


def unified(first: Any, second: Any, path: Path) -> Any:
    """The type that holds the values of both. Raises TypeError, with the path, if there is none."""
    if first == second or types.is_null(second):
        return first
    if types.is_null(plain_type(first)):
        return second
    if any(isinstance(kind, pa.FixedShapeTensorType) for kind in (first, second)):
        if any(getattr(first, name, None) != getattr(second, name, None) for name in ("shape", "permutation")):
            raise TypeError(path, first, second)
        return pa.fixed_shape_tensor(
            unified(first.value_type, second.value_type, path), first.shape, None, first.permutation
        )
    first, second = plain_type(first), plain_type(second)
    if types.is_decimal(first) != types.is_decimal(second) and any(map(types.is_floating, (first, second))):
        raise TypeError(path, first, second)
    if types.is_struct(first) and types.is_struct(second):
        ours, theirs = ({field.name: field.type for field in kind} for kind in (first, second))
        return pa.struct(unified_fields(ours, theirs, path))
    if is_list(first) and is_list(second):
        sizes = {getattr(kind, "list_size", -1) for kind in (first, second)}
        return pa.list_(unified(first.value_type, second.value_type, path), sizes.pop() if len(sizes) == 1 else -1)
    if pa.uint64() in (first, second) and types.is_integer(first) and types.is_integer(second):
        return pa.uint64()
    for names, widest in ((_TEXTS, pa.string()), (_BINARIES, pa.binary())):
        if _is_one_of(first, names) and _is_one_of(second, names):
            return widest
    with faults.suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    raise TypeError(path, first, second)


def unified_fields(first: Mapping[Any, Any], second: Mapping[Any, Any], path: Path = ()) -> dict[Any, Any]:
    null = pa.null()
    return {key: unified(first.get(key, null), second.get(key, null), (*path, key)) for key in {**first, **second}}


def dtype_of(kind: Any) -> Any:
    """A dtype, a kind of `Strings`, or None if plait has nothing for it."""
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return np.dtype(kind.to_pandas_dtype())
    if types.is_timestamp(kind) or types.is_duration(kind) or types.is_time(kind):
        return np.dtype(f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("M8[D]")
    if _is_one_of(kind, _TEXTS) or types.is_null(kind):
        return str
    if _is_one_of(kind, _BINARIES):
        return bytes
    return Decimal if types.is_decimal(kind) else None


def _refusal(path: Path, reason: str) -> ValueError:
    return ValueError(
        f"The column {printable(column_name(path))!r} {reason}. Leave it out by naming the others in columns=[...]."
    )


def _form(kind: Any, path: Path, choice: Choice, depth: int, in_list: bool = False) -> Form:
    tensor, kind = kind, plain_type(kind)
    if depth > MOST_DEPTH:
        raise _refusal(path[:1], f"is nested more than {MOST_DEPTH} deep")
    if types.is_struct(kind):
        return _fields([(field.name, field.type) for field in kind], path, choice, depth + 1)
    if is_list(kind):
        item, size = _form(kind.value_type, path, choice, depth + 1, True), getattr(kind, "list_size", None)
        if size is None or not isinstance(item, Numbers):
            return Lists(item, size)
        if (axes := getattr(tensor, "permutation", None)) and axes != sorted(axes):
            raise _refusal(path, "holds tensors whose axes are permuted")
        return Numbers(
            item.dtype, tuple(tensor.shape) if isinstance(tensor, pa.FixedShapeTensorType) else (size, *item.shape)
        )
    if (own := dtype_of(kind)) is None:
        raise _refusal(path, f"is of the type {printable(str(kind))[:80]}, which plait cannot give")
    dtype, fill = choice.dtype(path), choice.fill(path)
    # A column with no values has the type of its fill.
    if dtype is None and types.is_null(kind) and fill is not None and np.size(np.array(fill, object)):
        own = dtype_of(pa.scalar(np.ravel(np.array(fill, object))[0]).type) or str
    if isinstance(choice.fills.get(path), list) and not in_list and not types.is_null(kind):
        raise ValueError(f"fill for {key_of(path)!r} is a list, but the column holds single values.")
    dtype = own if dtype is None else dtype
    return Numbers(dtype) if isinstance(dtype, np.dtype) else Strings(dtype)


def _fields(fields: list[tuple[Any, Any]], path: Path, choice: Choice, depth: int) -> dict[Any, Form]:
    wanted = [(name, kind) for name, kind in fields if choice.wants((*path, name))]
    named = [own[len(path)] for own in choice.paths or () if len(own) > len(path) and under(own, [path])]
    form = {name: _form(kind, (*path, name), choice, depth) for name, kind in wanted}
    if len(form) < len(wanted):
        names = [name for name, _ in wanted]
        raise _refusal((*path, next(name for name in names if names.count(name) > 1)), "comes twice")
    if unknown := [name for name in named if name not in form]:
        known = ", ".join(printable(repr(name)) for name, _ in fields[:40])
        raise ValueError(
            f"There is no column {key_of((*path, unknown[0]))!r}. Those that there are: {known or 'none'}."
        )
    return {name: form[name] for name in (*named, *form)}


def form_of(fields: list[tuple[Any, Any]], choice: Choice) -> dict[Any, Form]:
    """For the chosen ones of the columns with these names and types."""
    form = _fields(fields, (), choice, 0)
    leaves = dict(leaf_paths(form))
    if len(leaves) > MOST_LEAVES:
        raise ValueError(
            f"The table has more than the limit of {MOST_LEAVES:,} columns. Name those to read in columns=[...]."
        )
    for path in [*(choice.paths or ()), *choice.fills]:
        if choice.wants(path) and not any(under(leaf, [path]) for leaf in leaves):
            raise ValueError(
                f"{'fill' if path in choice.fills else 'columns'} names {key_of(path)!r}, but there is no such column."
            )
    for path, leaf in leaves.items():
        null_value(leaf, path, choice.fill(path))
    return form


def null_value(leaf: Numbers | Strings, path: Path, fill: Any) -> Any:
    """The value of a null, if it has one. A list is for null lists, unless the leaf has axes."""
    if fill is None or (isinstance(fill, list) and not (isinstance(leaf, Numbers) and leaf.shape)):
        kind = leaf.dtype.kind if isinstance(leaf, Numbers) else ""
        return np.array(np.nan if kind == "f" else "NaT", leaf[0]) if kind in ("f", "m", "M") else None
    try:
        if isinstance(leaf, Numbers):
            return np.broadcast_to(
                np.array(fill, leaf.dtype) if leaf.dtype.kind in "mM" else cast(fill, leaf.dtype), leaf.shape
            )
        if leaf.kind is Decimal:
            return str(Decimal(str(fill))).encode()
        if isinstance(fill, str) or (isinstance(fill, bytes) and leaf.kind is bytes):
            return fill.encode() if isinstance(fill, str) else fill
        raise ValueError(f"It is not {leaf.kind.__name__}.")
    except (ValueError, ArithmeticError) as error:
        raise ValueError(f"fill for {key_of(path)!r} is {fill!r}, which does not suit the column. {error}") from None
