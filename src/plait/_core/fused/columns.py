"""Lazy leaves, and the stages that work on them in a row program.

A native stage is an `Applied` chunk. It takes its input apart with `leaves`, `load`s those that it needs as `Slot`s,
and gives back the structure with slots of its own in their places. It never knows what made its input.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.chunk import (
    Array,
    Chunk,
    Finish,
    Items,
    Joined,
    Lazy,
    Positions,
    Struct,
    VarLen,
    columns_of,
    concat,
    require_keys,
    tree_of,
)
from plait._core.errors import ParseError
from plait._core.fused.program import Blame, Fallback, Program, Wish
from plait._core.ownership import copy_objects
from plait._core.ragged import Ragged, splits_of, take_rows, unchecked
from plait._core.specs import TensorSpec, VarLenSpec, array_dtype, merge_specs, row_spec, spec_of_leaf
from plait._core.values import as_array

BYTES = TensorSpec((), bytes)
# Stands for the spec of rows that differ in rank or dtype, so that none speaks for the others.
MIXED = TensorSpec(None, object)


class Column(Lazy):
    """A lazy chunk of leaves.

    Attributes:
        exact: Every row is sure to fit the spec. Otherwise that is only what is expected.
        standalone: It is in no program yet, and so can be forced by itself.
    """

    spec: TensorSpec
    exact = standalone = False

    def leaves(self, program: Program) -> Any:
        return self

    def slot(self, program: Program) -> Slot | None:
        """The rows as values in the program, if a kernel can give them."""
        return None


@dataclasses.dataclass(eq=False, repr=False)
class Slot(Column):
    """The values of one kernel, which joins its program only if something needs them.

    Args:
        inputs: What the kernel reads.
        source: The `trace` of the rows.
        identity: Equal for slots that are sure to hold the same values.
        wish: The part of its first input that the kernel uses.
        takes_part: The fallback can make only the part that is wished for.
    """

    program: Program
    kernel: _native.Kernel
    inputs: Sequence[Slot]
    spec: TensorSpec = BYTES
    exact: bool = True
    fallback: Fallback | None = None
    blame: Blame | None = None
    source: Chunk | None = None
    identity: Any = dataclasses.field(default_factory=object)
    wish: Wish | None = None
    takes_part: bool = False

    def __post_init__(self) -> None:
        self._step, self._number = self.program.step(self.kernel, self.fallback, self.blame), -1

    def __len__(self) -> int:
        return self.program.count

    def number(self) -> int:
        if self._number < 0:
            self._number = self.program.add(self._step, [slot.number() for slot in self.inputs])
            if self.wish:
                self.inputs[0].heed(self.wish)
        return self._number

    def heed(self, wish: Wish) -> None:
        if self.takes_part:
            self.program.job.wishes[self.number()] = wish

    def slot(self, program: Program) -> Slot:
        return self

    def trace(self) -> Chunk | None:
        return self.source

    def request(self, program: Program) -> Finish:
        number, job, count, source = self.number(), self.program.job, len(self), self.source
        shape: Any = self.spec.shape
        dense = shape is not None and None not in shape and not array_dtype(self.spec.dtype).hasobject
        batch = _native.empty((count, *shape), self.spec.dtype) if dense else None
        output = job.native.want(number, count, batch)

        def finish() -> Chunk:
            job.finish(number)
            made = job.native.made(number, output)
            if type(made) is not list:
                return Array(cast(Any, batch if made is None else made))
            if batch is not None:
                made = [row if other is None else other for row, other in zip(batch, made, strict=True)]
            return Items(made, owned=True, source=source)

        return finish


@dataclasses.dataclass(eq=False, repr=False)
class _Either(Slot):
    """Each row's value from the one input that has it. `owned` has the rows of each."""

    owned: Sequence[Positions] = ()

    def heed(self, wish: Wish) -> None:
        for slot, rows in zip(self.inputs, self.owned, strict=True):
            slot.heed(lambda row, length, rows=rows: wish(int(rows[row]), length))  # type: ignore[misc]


def _blame_either(blames: Sequence[Blame | None], owned: Sequence[Positions], error: ParseError) -> Exception:
    for blame, rows in zip(blames, owned, strict=True):
        if blame and error.record in rows:
            error.record = rows.tolist().index(error.record)
            return blame(error)
    return error


class Later(Column):
    """What a function makes of other columns once the program has run. It must leave those as they are."""

    def __init__(self, program: Program, make: Callable[..., Chunk], inputs: Sequence[Chunk], spec: TensorSpec) -> None:
        self._program, self._make, self._inputs, self.spec = program, program.charged(make), inputs, spec

    def __len__(self) -> int:
        return self._program.count

    def trace(self) -> Chunk | None:
        return self._inputs[0].trace()

    def request(self, program: Program) -> Finish:
        make, finishes = self._make, list(map(self._request_once, self._inputs))
        return lambda: make(*(finish() for finish in finishes))

    def _request_once(self, column: Chunk) -> Finish:
        program = self._program if len(column) == len(self) else self._program.shared.program(len(column))
        finish: Finish = program.once(column, lambda: functools.cache(column.request(program)))
        return finish


def copy_of(program: Program, leaf: Chunk) -> Chunk:
    """The leaf for one of several places in an element, which must share no memory."""
    every = np.arange(len(leaf))
    # Rows that are yet to be stacked may be ready, and each stack of them would be a view of the same array.
    if not isinstance(leaf, Column) or (leaf.standalone and leaf.unbatched()):
        return leaf.take(every)
    if leaf.standalone or isinstance(leaf, Slot):
        return leaf
    return Later(program, lambda ready: ready.take(every), [leaf], leaf.spec)


def as_declared(slot: Slot) -> Column:
    """The slot, in a form that batches to a `Ragged` if its spec declares it variable-length."""

    def join(ready: Chunk) -> Chunk:
        rows = ready.rows()
        return VarLen(unchecked(np.concatenate(rows), splits_of(list(map(len, rows)))))

    return Later(slot.program, join, [slot], slot.spec) if isinstance(slot.spec, VarLenSpec) else slot


class Gathered(Column):
    """Rows of an array that are yet to be copied out."""

    standalone = True

    def __init__(self, source: NDArray[Any], positions: Positions) -> None:
        self.source, self.positions = source, positions

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def nbytes(self) -> int:
        return len(self) * (self.source.nbytes // len(self.source))

    def take(self, rows: Positions) -> Chunk:
        return Gathered(self.source, self.positions[rows])

    def merge(self, others: Sequence[Gathered]) -> Chunk | None:
        if any(other.source is not self.source for other in others):
            return None
        return Gathered(self.source, np.concatenate([self.positions, *(other.positions for other in others)]))

    def request(self, program: Program) -> Finish:
        job = _native.gather(self.source, self.positions)
        return lambda: Array(copy_objects(take_rows(self.source, self.positions)) if job is None else job.result())

    def leaves(self, program: Program) -> Chunk:
        if self.source.dtype.kind not in "biuf" or not self.source.flags.c_contiguous:
            return self.force()
        self.spec, self.exact = row_spec(self.source), True
        return self

    def slot(self, program: Program) -> Slot:
        return Slot(program, _native.given_rows(self.source, self.positions), [], row_spec(self.source))


class _Woven(Column):
    """The same leaf of each part of a `Joined` chunk, with the branch of the program that has that part's rows."""

    def __init__(self, branches: Sequence[Program], order: Positions, *parts: Chunk) -> None:
        self._branches, self._order, self._whole = branches, order, Joined(parts, order)
        specs, exact = zip(*map(describe, parts), strict=True)
        try:
            self.spec, self.exact = merge_specs(*specs), all(exact)
        except ValueError:
            self.spec = MIXED
        if self.spec.shape is None and any(spec is MIXED or spec.shape is not None for spec in specs):
            self.spec, self.exact = MIXED, False

    def __len__(self) -> int:
        return len(self._whole)

    def trace(self) -> Chunk | None:
        return self._whole.trace()

    def request(self, program: Program) -> Finish:
        return self._whole.request(program)

    def slot(self, program: Program) -> Slot:
        inputs = list(map(load, self._branches, self._whole.parts))
        rows = np.split(np.argsort(self._order), self._whole.ends[:-1])
        blame = functools.partial(_blame_either, [slot.blame for slot in inputs], rows)
        return _Either(program, _native.either(), inputs, self.spec, self.exact, None, blame, self.trace(), owned=rows)


def leaves(program: Program, chunk: Chunk) -> Any:
    """The structure of a chunk's elements, with a `Column` or a ready chunk for each leaf."""
    if isinstance(chunk, (Column, Applied)):
        return chunk.leaves(program)
    if isinstance(chunk, Struct):
        return chunk.layout.build([leaves(program, column) for column in chunk.columns])
    return _weave(program, chunk) if isinstance(chunk, Joined) else tree_of(chunk.force())


def _weave(program: Program, chunk: Joined) -> Any:
    require_keys(chunk)
    places = np.arange(len(chunk)) if chunk.order is None else np.argsort(chunk.order)
    spans = np.split(places, chunk.ends[:-1])
    branches = [program.branch(np.sort(rows)) for rows in spans]
    # A kernel meets its rows in the program's order.
    parts = [part.take(np.argsort(rows)) for part, rows in zip(chunk.parts, spans, strict=True)]
    order = np.argsort(np.concatenate([np.sort(rows) for rows in spans]))

    def weave(path: structure.Path, *columns: Any) -> Chunk:
        if not all(isinstance(column, Chunk) for column in columns):
            raise ValueError(f"{structure.path_name(path)} is a single value in some elements only.")
        return _Woven(branches, order, *columns)

    return structure.map_paths(weave, *map(leaves, branches, parts))


def describe(leaf: Chunk) -> tuple[TensorSpec, bool]:
    """The spec of a leaf's rows, and whether it is exact."""
    if isinstance(leaf, Column):
        return leaf.spec, leaf.exact
    rows: Any = leaf.values  # type: ignore[attr-defined]
    if isinstance(rows, Ragged) or (isinstance(rows, np.ndarray) and not rows.dtype.hasobject):
        return row_spec(rows), isinstance(leaf, Array)
    kinds = set(map(type, rows))
    if kinds <= {bytes}:
        return BYTES, True
    if kinds == {np.ndarray} and len({(row.shape, row.dtype) for row in rows}) == 1:
        return spec_of_leaf(rows[0]), not rows[0].dtype.hasobject
    specs = list(map(_loose_spec, rows[:1] if kinds == {str} else {_form(row): row for row in rows}.values()))
    forms = {None if array_dtype(spec.dtype).hasobject else (len(spec.shape or ()), spec.dtype) for spec in specs}
    return (specs[0] if len(forms) == 1 else MIXED), False


def _form(row: Any) -> Any:
    """Equal for rows whose specs are sure to have one rank and dtype."""
    if isinstance(row, np.ndarray):
        return row.ndim, row.dtype
    return type(row) if isinstance(row, np.number | int | float | str | bytes | None) else id(row)


def _loose_spec(row: Any) -> TensorSpec:
    try:
        return spec_of_leaf(row)
    except (TypeError, ValueError):
        return TensorSpec((), object)


def load(program: Program, leaf: Chunk) -> Slot:
    """A leaf of arrays, or of exactly `BYTES`, as values in the program."""
    if isinstance(leaf, Column) and (slot := leaf.slot(program)) is not None:
        return slot
    spec, exact = describe(leaf)
    if isinstance(leaf, Column):
        finish = leaf.request(program)
        return Slot(program, _native.Kernel(), [], spec, exact, fallback=lambda _: _arrays(finish()))
    if exact and spec == BYTES:
        values: Any = leaf.values if isinstance(leaf, Items) else leaf.rows()
        return read(program, _native.Spans.of_bytes(values), leaf.trace())
    if exact and isinstance(leaf, Array):
        return Gathered(np.ascontiguousarray(leaf.values), np.arange(len(leaf))).slot(program)
    return Slot(program, _native.given(tuple(_arrays(leaf))), [], spec, exact)


def read(program: Program, spans: _native.Spans, source: Chunk | None) -> Slot:
    """The checked bytes of some spans. Those that the program reads already are not read again."""
    known: list[tuple[_native.Spans, Slot]] = program.once(read, list)
    for other, slot in known:
        if other.same_as(spans):
            return slot
    known.append((spans, Slot(program, _native.read(spans), [], source=source)))
    return known[-1][1]


def _arrays(chunk: Chunk) -> list[NDArray[Any]]:
    arrays = map(as_array, chunk.values if isinstance(chunk, Items) else chunk.rows())
    return [array if array.flags.c_contiguous else array.copy() for array in arrays]


def loads_lightly(chunk: Chunk) -> bool:
    """As `Chunk.light`, for a stage that takes it apart."""
    parts = chunk.parts if isinstance(chunk, Joined) else chunk.columns if isinstance(chunk, Struct) else None
    return chunk.light if parts is None else all(map(loads_lightly, parts))


class Applied(Lazy):
    """A native stage's work on the rows of one or more chunks.

    Args:
        settings: The stage's arguments. Chunks whose settings are equal can be joined.
        draws: Something for each row, such as the key of its random numbers.
    """

    def __init__(self, settings: Any, draws: NDArray[Any], *sources: Chunk) -> None:
        self.settings, self.draws, self.sources = settings, draws, sources

    def leaves(self, program: Program) -> Any:
        """As the function `leaves`."""
        raise NotImplementedError

    def row_by_row(self, *trees: Any) -> Any:
        """What `leaves` gives if some leaf of these is `MIXED`, so that each row must be judged alone; else None."""
        if len(self) == 1 or all(describe(leaf)[0] is not MIXED for _, leaf in structure.leaves(trees)):
            return None
        return self.each_alone()

    def each_alone(self) -> Any:
        """What `leaves` gives, made now and one row at a time."""
        return tree_of(concat([self.slice(row, row + 1).force() for row in range(len(self))]).force())

    def __len__(self) -> int:
        return len(self.draws)

    @property
    def light(self) -> bool:
        return all(map(loads_lightly, self.sources))

    @property
    def nbytes(self) -> int:
        return sum([source.nbytes for source in self.sources])

    def take(self, rows: Positions) -> Chunk:
        return type(self)(self.settings, self.draws[rows], *(source.take(rows) for source in self.sources))

    def merge(self, others: Sequence[Applied]) -> Chunk | None:
        parts = [self, *others]
        if not all(other.settings is self.settings or other.settings == self.settings for other in others):
            return None
        sources = map(concat, zip(*(part.sources for part in parts), strict=True))
        return type(self)(self.settings, np.concatenate([part.draws for part in parts]), *sources)

    def trace(self) -> Chunk | None:
        return self.sources[0].trace()

    def request(self, program: Program) -> Finish:
        return columns_of(self.leaves(program), len(self)).request(program)
