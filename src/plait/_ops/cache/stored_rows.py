"""Chunks that are kept, and so hand out copies of their rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from plait._core import structure
from plait._core.chunk import Array, Chunk, Failure, Items, Joined, Positions, Struct, VarLen, concat
from plait._core.fused.columns import Gathered
from plait._core.ownership import compact
from plait._core.structure import Layout


class _StoredArray(Array):
    """A column whose rows are copied by the native pool, when they are forced."""

    __slots__ = ()

    def take(self, rows: Positions) -> Chunk:
        return Gathered(self.values, rows)


def stored(chunk: Chunk) -> Chunk:
    """A ready chunk, or a `Failure`, in a form whose `take` shares nothing with it. It pins no file."""
    if isinstance(chunk, Failure | VarLen):
        return chunk
    if isinstance(chunk, Struct):
        return Struct(chunk.layout, [stored(column) for column in chunk.columns], len(chunk))
    return _StoredArray(chunk.values) if isinstance(chunk, Array) else _columns(compact(chunk.rows()))


def _columns(rows: list[Any]) -> Chunk:
    """Elements as columns, as far as they come out of those unchanged."""
    first, kinds = rows[0], set(map(type, rows))
    layout = structure.layout_of(first)
    if len(kinds) > 1:
        return Items(rows)
    if layout is not None:
        if len(set(map(tuple if layout.kind is dict else len, rows))) > 1:
            return Items(rows)
        columns = zip(*(map(dict.values, rows) if layout.kind is dict else rows), strict=True)
        return Struct(layout, [_columns(list(column)) for column in columns], len(rows))
    dense = isinstance(first, np.number | np.bool_) or (kinds == {np.ndarray} and first.ndim)
    if dense and not first.dtype.hasobject and len({(row.dtype, row.shape) for row in rows}) == 1:
        return _StoredArray(np.array(rows, first.dtype))
    return Items(rows)


def _give_up(parts: list[Chunk]) -> Iterator[Any]:
    """Gives up each part in turn, so that joining them does not need twice their memory."""
    parts.reverse()
    while parts:
        yield parts.pop()


def _form(chunk: Chunk) -> Any:
    if isinstance(chunk, Array):
        return chunk.values.dtype, chunk.values.shape[1:]
    return chunk.layout if isinstance(chunk, Struct) else type(chunk)


def _join(parts: list[Chunk]) -> Chunk:
    forms, count = set(map(_form, parts)), sum(map(len, parts))
    form = forms.pop() if len(forms) == 1 else None
    if isinstance(form, Layout):
        columns = [list(column) for column in zip(*(part.columns for part in _give_up(parts)), strict=True)]
        return Struct(form, [_join(column) for column in columns], count)
    if isinstance(form, tuple):
        values, start = np.empty((count, *form[1]), form[0]), 0
        for part in _give_up(parts):
            values[start : start + len(part)] = part.values
            start += len(part)
        return _StoredArray(values)
    if form is VarLen:
        whole = concat(parts)
        parts.clear()
        return whole
    return Items([row for part in _give_up(parts) for row in (part.values if isinstance(part, Items) else part.rows())])


def join_stored(parts: list[Chunk]) -> Chunk:
    """One or more kept chunks as one. It empties the list."""
    failed = np.repeat([isinstance(part, Failure) for part in parts], list(map(len, parts)))
    failures: list[Chunk] = [part for part in parts if isinstance(part, Failure)]
    parts[:] = [part for part in parts if not isinstance(part, Failure)]
    joined = [_join(parts)] if parts else []
    if not failures:
        return joined[0]
    return Joined(joined + failures, np.argsort(np.argsort(failed, kind="stable")))
