"""Chunks: some elements held as columns, so that Python runs once for all of them.

A chunk is *ready* or *lazy*. A lazy one (record references, a parse, a batch) can be sliced, reordered and
joined for the cost of its positions, and does its work only when forced. An element's error is lazy too: it is
raised when that element is forced, and `pieces` parts it from its sound neighbours.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.errors import ParseError
from plait._core.faults import not_the_end, pass_on_interrupt
from plait._core.fused.program import Program, Shared
from plait._core.ownership import compact, copy_element, copy_objects
from plait._core.ragged import Ragged, flat_values, join_rows, take_rows
from plait._core.sizes import size_of
from plait._core.structure import Layout
from plait._core.system.threads import read_bytes

Positions = NDArray[np.int64]
Places = NDArray[np.uint32]  # for each row, its piece and its number in that
Finish = Callable[[], "Chunk"]

# About the most that Python should make in one read.
MOST_BYTES = 64 << 20

_READY, _LIGHT = operator.attrgetter("ready"), operator.attrgetter("light")


class Origin(NamedTuple):
    """The file and the record that a row came from, as far as they are known."""

    path: str | None
    record: int | None


class Chunk:
    """One or more elements. A chunk's arrays belong to whoever holds it, except in `Items`, which copies."""

    __slots__ = ()

    @property
    def ready(self) -> bool:
        """Whether forcing it is free."""
        return True

    @property
    def light(self) -> bool:
        """Whether `start` hands all the heavy work to the native pool."""
        return True

    @property
    def nbytes(self) -> int:
        """About how much memory it holds, or if it is lazy how much it reads."""
        return 0

    def __len__(self) -> int:
        raise NotImplementedError

    def take(self, rows: Positions) -> Chunk:
        """A copy of these rows, at least one, which may repeat."""
        raise NotImplementedError

    def slice(self, start: int, stop: int) -> Chunk:
        """These rows, at least one, which may share their memory with this chunk."""
        return self.take(np.arange(start, stop, dtype=np.int64))

    def merge(self, others: Sequence[Any]) -> Chunk | None:
        """This chunk followed by others of its class, or None if they cannot share its form."""
        return None

    def compacted(self) -> Chunk:
        """The same rows, to be kept for long: they keep little alive besides themselves."""
        return self

    def start(self) -> Finish:
        """Begins the native work, without waiting. The result, called once, gives the ready chunk."""
        program = Shared().program(len(self))
        return program.shared.submit(self.request(program))

    def request(self, program: Program) -> Finish:
        """As `start`, but its kernels join a program for as many rows, which the caller then submits."""
        return lambda: self

    def force(self) -> Chunk:
        return self if self.ready else self.start()()

    def rows(self) -> list[Any]:
        """The elements, for the caller to keep and change. Call it once."""
        return self.force().rows()

    def cells(self) -> Any:
        """As `rows`, in any form that `_native.dicts_of` takes for a column."""
        return self.rows()

    def trace(self) -> Chunk | None:
        """A chunk that holds no data but knows each row's `origin`, if the rows come from files."""
        return None

    def origin(self, row: int, within: int = 0) -> Origin | None:
        """On a `trace`: the record behind a row, or behind row `within` of it if it is a batch."""
        return None

    def unbatched(self) -> tuple[Chunk, Sequence[int]] | None:
        """If it is plain batches that are yet to be stacked: their rows, and their bounds among those."""
        return None


class Lazy(Chunk):
    """The base of chunks that have work left."""

    __slots__ = ()

    @property
    def ready(self) -> bool:
        return False


class Array(Chunk):
    """Leaves of one shape and dtype, stacked in a contiguous array."""

    __slots__ = ("values",)

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        if self.values.dtype.hasobject and self.values.size:
            return self.values.size * size_of(self.values.flat[0])
        return self.values.nbytes

    def take(self, rows: Positions) -> Chunk:
        return Array(copy_objects(take_rows(self.values, rows)))

    def slice(self, start: int, stop: int) -> Chunk:
        return Array(self.values[start:stop])

    def merge(self, others: Sequence[Array]) -> Chunk | None:
        form = self.values.dtype, self.values.shape[1:]
        if any((other.values.dtype, other.values.shape[1:]) != form for other in others):
            return None
        return Array(np.concatenate([self.values, *(other.values for other in others)]))

    def rows(self) -> list[Any]:
        return list(self.values)

    def cells(self) -> Any:
        return self.values if _native.has_plain_rows(self.values) else self.rows()


class VarLen(Chunk):
    """Leaves that are declared variable-length: the rows of a `Ragged`."""

    __slots__ = ("values",)

    def __init__(self, values: Ragged) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return Array(flat_values(self.values)).nbytes

    def take(self, rows: Positions) -> Chunk:
        return VarLen(take_rows(self.values, rows))

    def slice(self, start: int, stop: int) -> Chunk:
        return VarLen(self.values[start:stop])

    def merge(self, others: Sequence[VarLen]) -> Chunk | None:
        parts = [self.values, *(other.values for other in others)]
        forms = {(type(part.values), flat_values(part).dtype, flat_values(part).shape[1:]) for part in parts}
        return VarLen(join_rows(parts)) if len(forms) == 1 else None

    def rows(self) -> list[Any]:
        return list(self.values)

    def cells(self) -> Any:
        values, splits = self.values.values, np.ascontiguousarray(self.values.row_splits, np.int64)
        return (values, splits) if _native.has_plain_rows(values) else self.rows()


class Items(Chunk):
    """Elements of any kind in a list. They may be the user's own objects, so they are copied on the way out.

    Args:
        owned: They are plait's own and in their final form, and need no copy.
        lent: Arrays of plait's own that the elements may be views of.
        source: The `trace` of the rows that they were made from.
    """

    __slots__ = ("lent", "owned", "source", "values")

    def __init__(
        self, values: list[Any], owned: bool = False, lent: tuple[Any, ...] = (), source: Chunk | None = None
    ) -> None:
        self.values, self.owned, self.lent, self.source = values, owned, lent, source

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        ends = self.values[:: max(len(self.values) - 1, 1)]
        return len(self) * sum([_native.bytes_in(end, size_of) for end in ends]) // len(ends)

    def compacted(self) -> Chunk:
        return Items(compact(self.values), self.owned, source=self.source)

    def take(self, rows: Positions) -> Chunk:
        source = None if self.source is None else self.source.take(rows)
        return Items([self.values[row] for row in rows.tolist()], source=source)

    def slice(self, start: int, stop: int) -> Chunk:
        source = None if self.source is None else self.source.slice(start, stop)
        return Items(self.values[start:stop], self.owned, self.lent, source)

    def merge(self, others: Sequence[Items]) -> Chunk:
        parts = [self, *others]
        sources = [part.source for part in parts if part.source is not None]
        values = [value for part in parts for value in part.values]
        return Items(
            values, all(part.owned for part in parts), source=concat(sources) if len(sources) == len(parts) else None
        )

    def rows(self) -> list[Any]:
        return self.values if self.owned else _native.own(self.values, True, self.lent, copy_element)

    def trace(self) -> Chunk | None:
        return self.source

    def split(self, path: structure.Path = (), stacks: bool = False) -> Struct | None:
        """The same elements with their top level of structure as columns, or None if they are leaves.

        With `stacks`, a column of NumPy's numbers may come as an `Array`.
        """
        layout = structure.layout_of(self.values[0]) if self.values else None
        if layout is None:
            return None
        columns = _native.split_dicts(self.values, stacks)
        if columns is None:
            self._require_layout(layout, path)
            rows = map(layout.values, self.values) if layout.kind is dict else self.values
            columns = list(map(list, zip(*rows, strict=True)))
        return Struct(
            layout, [Items(own, self.owned) if type(own) is list else Array(own) for own in columns], len(self)
        )

    def _require_layout(self, layout: Layout, path: structure.Path) -> None:
        if layout.kind is tuple and set(map(type, self.values)) == {tuple} and len(set(map(len, self.values))) == 1:
            return
        for value in self.values:
            if not layout.fits(structure.layout_of(value)):
                found = structure.describe(value)
                raise ValueError(f"{structure.path_name(path)} is {layout} in one element and {found} in another.")


class Struct(Chunk):
    """Tuples or dicts, as one chunk for each key."""

    __slots__ = ("columns", "count", "layout")

    def __init__(self, layout: Layout, columns: Sequence[Chunk], count: int) -> None:
        self.layout, self.columns, self.count = layout, columns, count

    def __len__(self) -> int:
        return self.count

    @property
    def ready(self) -> bool:
        return all(map(_READY, self.columns))

    @property
    def light(self) -> bool:
        return all(map(_LIGHT, self.columns))

    @property
    def nbytes(self) -> int:
        return sum([column.nbytes for column in self.columns])

    def take(self, rows: Positions) -> Chunk:
        return Struct(self.layout, [column.take(rows) for column in self.columns], len(rows))

    def slice(self, start: int, stop: int) -> Chunk:
        return Struct(self.layout, [column.slice(start, stop) for column in self.columns], stop - start)

    def merge(self, others: Sequence[Struct]) -> Chunk | None:
        if any(other.layout != self.layout for other in others):
            return None
        columns = zip(self.columns, *(other.columns for other in others), strict=True)
        return Struct(self.layout, [concat(parts) for parts in columns], self.count + sum(map(len, others)))

    def compacted(self) -> Chunk:
        return Struct(self.layout, [column.compacted() for column in self.columns], self.count)

    def request(self, program: Program) -> Finish:
        finishes = [column.request(program) for column in self.columns]
        return lambda: Struct(self.layout, [finish() for finish in finishes], self.count)

    def rows(self) -> list[Any]:
        if self.layout.kind is dict:
            return _native.dicts_of(self.layout.keys, [column.cells() for column in self.columns], self.count)
        return self.layout.build_rows([column.rows() for column in self.columns], self.count)

    def trace(self) -> Chunk | None:
        traces = [trace for column in self.columns if (trace := column.trace()) is not None]
        return traces[0] if len(traces) == 1 else None


class Lacking(Struct):
    """Dicts from a file that lack some of their dataset's keys. `source` is their `trace`."""

    __slots__ = ("source",)

    def __init__(self, whole: Struct, source: Chunk) -> None:
        super().__init__(whole.layout, whole.columns, whole.count)
        self.source = source

    def take(self, rows: Positions) -> Chunk:
        return Lacking(cast(Struct, super().take(rows)), self.source.take(rows))

    def slice(self, start: int, stop: int) -> Chunk:
        return self.take(np.arange(start, stop))

    def merge(self, others: Sequence[Any]) -> Chunk | None:
        whole = super().merge(others)
        return whole and Lacking(cast(Struct, whole), concat([part.source for part in (self, *others)]))


class Failure(Lazy):
    """Elements that could not be made."""

    __slots__ = ("count", "error")

    def __init__(self, error: Exception, count: int = 1) -> None:
        pass_on_interrupt(error)
        self.error, self.count = not_the_end(error), count

    def __len__(self) -> int:
        return self.count

    def take(self, rows: Positions) -> Chunk:
        return Failure(self.error, len(rows))

    def request(self, program: Program) -> Finish:
        def finish() -> Chunk:
            raise self.error

        return finish


class Joined(Lazy):
    """Chunks of unlike forms, end to end; with an `order`, row ``i`` is row ``order[i]`` of those."""

    __slots__ = ("ends", "order", "parts")

    def __init__(self, parts: Sequence[Chunk], order: Positions | None = None) -> None:
        self.parts, self.order = parts, order
        self.ends = list(itertools.accumulate(map(len, parts)))

    def __len__(self) -> int:
        return self.ends[-1]

    @property
    def light(self) -> bool:
        return False

    @property
    def nbytes(self) -> int:
        return sum([part.nbytes for part in self.parts])

    def compacted(self) -> Chunk:
        return Joined([part.compacted() for part in self.parts], self.order)

    def take(self, rows: Positions) -> Chunk:
        rows = rows if self.order is None else self.order[rows]
        owners = np.searchsorted(self.ends, rows, "right")
        taken = [
            self.parts[owner].take(rows[owners == owner] - (self.ends[owner] - len(self.parts[owner])))
            for owner in np.unique(owners).tolist()
        ]
        return weave(taken, owners)

    def request(self, program: Program) -> Finish:
        finishes = [part.request(program.shared.program(len(part))) for part in self.parts]

        def finish() -> Chunk:
            whole = _concat_ready([finish() for finish in finishes])
            return whole if self.order is None else whole.take(self.order)

        return finish

    def trace(self) -> Chunk | None:
        traces = [part if isinstance(part, Failure) else part.trace() for part in self.parts]
        known = [trace for trace in traces if trace is not None]
        return Joined(known, self.order) if len(known) == len(traces) else None

    def origin(self, row: int, within: int = 0) -> Origin | None:
        single = self.slice(row, row + 1)
        return single.origin(0, within)


def concat(chunks: Sequence[Chunk]) -> Chunk:
    """The rows of one or more chunks, end to end."""
    if len(chunks) == 1:
        return chunks[0]
    flat = [part for c in chunks for part in (c.parts if isinstance(c, Joined) and c.order is None else (c,))]
    parts: list[Chunk] = []
    for _, group in itertools.groupby(flat, type):
        first, *rest = group
        merged = first.merge(rest) if rest else first
        parts += [first, *rest] if merged is None else [merged]
    return parts[0] if len(parts) == 1 else Joined(parts)


def grouped_order(owners: NDArray[Any]) -> Positions:
    """The rows by ascending owner, and otherwise in order. NumPy sorts short integers several times as fast."""
    short = owners.astype(np.int16)
    return np.argsort(short if (short == owners).all() else owners, kind="stable")


def weave(chunks: Sequence[Chunk], owners: NDArray[Any]) -> Chunk:
    """Row ``i`` is the next row of the chunk for ``owners[i]``; there is one for each distinct owner, ascending."""
    whole = concat(chunks)
    if (owners[:-1] <= owners[1:]).all():
        return whole
    order = np.empty(len(owners), np.int64)
    order[grouped_order(owners)] = np.arange(len(owners))
    if isinstance(whole, Joined):
        return Joined(whole.parts, order if whole.order is None else whole.order[order])
    return whole.take(order)


def _concat_ready(chunks: Sequence[Chunk]) -> Chunk:
    """As `concat`, but the result is ready too: columns of unlike forms become lists of their rows."""
    first = chunks[0]
    if isinstance(first, Struct) and all(isinstance(c, Struct) and c.layout == first.layout for c in chunks):
        columns = zip(*(chunk.columns for chunk in chunks if isinstance(chunk, Struct)), strict=True)
        return Struct(first.layout, [_concat_ready(parts) for parts in columns], sum(map(len, chunks)))
    whole = concat(chunks)
    return whole if whole.ready else Items([row for chunk in chunks for row in chunk.rows()], owned=True)


def require_keys(chunk: Chunk, keys: Iterable[Any] | None = None) -> None:
    """Raises ParseError if `Lacking` samples lack one of these keys, by default those of any of their neighbours."""
    parts = [part for part in (chunk.parts if isinstance(chunk, Joined) else [chunk]) if isinstance(part, Struct)]
    for part in parts:
        if isinstance(part, Lacking):
            for key in [key for other in parts for key in other.layout.keys] if keys is None else keys:
                if key not in part.layout.keys:
                    path, record = part.source.origin(0) or (None, None)
                    raise ParseError("is missing.", path, record, str(key))


def started(chunk: Chunk) -> Finish:
    """As `Chunk.start`, but an error waits until the result is called."""
    try:
        return chunk.start()
    except Exception as error:
        return Failure(error).start()


def pieces(chunk: Chunk, finish: Finish | None = None) -> Iterator[Chunk]:
    """The chunk in order as ready chunks, and a one-row `Failure` for each element that cannot be made.

    Args:
        finish: What `chunk.start()` returned, if it has been called.
    """
    count = len(chunk)
    # A chunk that is too large, or that fails as a whole, is forced an eighth at a time.
    if count == 1 or finish is not None or chunk.ready or chunk.nbytes <= 2 * max(MOST_BYTES, read_bytes()):
        try:
            ready = chunk.force() if finish is None else finish()
        except Exception as error:
            ready = Failure(error)
        if not isinstance(ready, Failure) or count == 1:
            yield ready
            return
        del ready
    step = -(-count // 8)
    for start in range(0, count, step):
        yield from pieces(chunk.slice(start, min(start + step, count)))


def map_pieces(chunk: Chunk, convert: Callable[[Chunk, slice], Chunk]) -> Chunk:
    """Forces a chunk, and puts ``convert(piece, its rows)`` in the place of each piece that is no `Failure`."""
    parts, start = [], 0
    for piece in pieces(chunk):
        rows = slice(start, start := start + len(piece))
        parts.append(piece if isinstance(piece, Failure) else convert(piece, rows))
    return concat(parts)


def columns_of(tree: Any, count: int) -> Chunk:
    """The chunk for a structure of arrays, `Ragged`s and chunks that each have `count` rows."""
    layout = structure.layout_of(tree)
    if layout is not None:
        return Struct(layout, [columns_of(value, count) for value in layout.values(tree)], count)
    return tree if isinstance(tree, Chunk) else VarLen(tree) if isinstance(tree, Ragged) else Array(tree)


def tree_of(chunk: Chunk, path: structure.Path = ()) -> Any:
    """The structure of a ready chunk, with a chunk for each leaf: the reverse of `columns_of`."""
    if isinstance(chunk, Items):
        chunk = chunk.split(path) or chunk
    if not isinstance(chunk, Struct):
        return chunk
    pairs = zip(chunk.layout.keys, chunk.columns, strict=True)
    return chunk.layout.build([tree_of(column, (*path, key)) for key, column in pairs])


def arrays_in(chunk: Chunk) -> tuple[Any, ...]:
    """The arrays that own the memory of a ready chunk's stacked columns."""
    if isinstance(chunk, Struct):
        return tuple(array for column in chunk.columns for array in arrays_in(column))
    if isinstance(chunk, Array):
        return (chunk.values.base if isinstance(chunk.values.base, np.ndarray) else chunk.values,)
    return chunk.lent if isinstance(chunk, Items) else ()
