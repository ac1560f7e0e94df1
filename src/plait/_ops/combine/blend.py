"""Which leaves mixup blends, and the blending itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.chunk import Array, Chunk, Items, Lazy, Positions, VarLen, concat
from plait._core.fused.columns import Applied, Later, Slot, describe, leaves, load, loads_lightly
from plait._core.fused.program import Program
from plait._core.ragged import Ragged, unchecked
from plait._core.specs import TensorSpec, array_dtype, could_agree
from plait._core.structure import Path
from plait._core.values import as_array
from plait._ops.combine.cutmix import Box, shapes_of

Keys = tuple[Any, ...] | None
_NATIVE = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))
# For each row: the weight of its own element in a blend, and its key. `cut` says that it is CutMixed instead. Two
# rows whose tags are an even number and the next are each other's partners.
DRAWS = np.dtype([("weight", np.float64), ("key", np.uint64), ("tag", np.int64), ("cut", np.bool_)])


class Partners(Lazy):
    """For each row, a row of another chunk, or -1 if it needs none."""

    def __init__(self, pool: Chunk | None, index: Positions) -> None:
        self.pool, self.index = pool, index

    def __len__(self) -> int:
        return len(self.index)

    @property
    def light(self) -> bool:
        return self.pool is None or loads_lightly(self.pool)

    @property
    def nbytes(self) -> int:
        return 0 if self.pool is None else self.pool.nbytes * int(np.count_nonzero(self.index >= 0)) // len(self.pool)

    def chosen(self, rows: Positions) -> Chunk:
        """The partners of these rows, which all have one."""
        pool, index = cast(Chunk, self.pool), self.index[rows]
        return pool if np.array_equal(index, np.arange(len(pool))) else pool.take(index)

    def take(self, rows: Positions) -> Chunk:
        return Partners(self.pool, self.index[rows])

    def merge(self, others: Sequence[Partners]) -> Chunk:
        present = [part.index >= 0 for part in (self, *others)]
        pools = [
            part.chosen(np.flatnonzero(has)) for part, has in zip((self, *others), present, strict=True) if has.any()
        ]
        return partners_for(np.concatenate(present), concat(pools) if pools else None)


def partners_for(present: NDArray[np.bool_], pool: Chunk | None) -> Partners:
    """The pool has one row for each that is present."""
    return Partners(pool, np.where(present, np.cumsum(present) - 1, -1))


def _result_dtype(dtype: np.dtype[Any], named: list[Path] | None, path: Path) -> np.dtype[Any] | None:
    """The dtype of a leaf once blended, or None if it comes from the first element."""
    if dtype.kind in "fc" or "float" in dtype.name:
        return dtype
    if dtype.kind in "iub":
        if named:
            return np.dtype(np.float32)
        raise ValueError(
            f"mixup will not guess what to do with {structure.path_name(path)}, which is {dtype.name} and may "
            "be a label or a mask. "
            "Name what to blend in keys=[...]: integers become float32, and the rest comes from the first element."
        )
    if named and path in named:
        raise ValueError(f"mixup cannot blend {structure.path_name(path)}, which does not hold numbers.")
    return None


def _unequal(path: Path, first: Any, second: Any) -> ValueError:
    return ValueError(f"mixup cannot blend {structure.path_name(path)}: its shapes {first} and {second} differ.")


def _pair_up(
    first: Any, others: Any, keys: Keys, spec_of: Callable[[Any], TensorSpec], blend: Callable[..., Any]
) -> Any:
    """The first structure, with ``blend(ours, theirs, spec, named, path)`` in place of each leaf that is blended."""
    named = None if keys is None else [structure.require(first, key, "mixup") for key in keys]
    theirs = dict(structure.leaves(others))

    def visit(path: Path, leaf: Any) -> Any:
        if named is not None and not structure.under(path, named):
            return leaf
        ours = spec_of(leaf)
        if (dtype := _result_dtype(array_dtype(ours.dtype), named, path)) is None:
            return leaf
        if path not in theirs:
            raise ValueError(
                f"mixup cannot blend {structure.path_name(path)}: the other dataset, whose elements are "
                f"{structure.describe(others)}, has no such leaf."
            )
        return blend(leaf, theirs[path], ours if dtype is ours.dtype else type(ours)(ours.shape, dtype), named, path)

    return structure.map_paths(visit, first)


def blended_leaves(tree: Any, keys: Keys, spec_of: Callable[[Any], TensorSpec]) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    _pair_up(tree, tree, keys, spec_of, lambda leaf, *rest: found.setdefault(rest[-1], leaf))
    return found


def blended_spec(first: Any, second: Any, keys: Keys) -> Any:
    """The specs after mixup. Raises ValueError for what it could not blend."""

    def blend(ours: TensorSpec, theirs: TensorSpec, spec: TensorSpec, named: Any, path: Path) -> TensorSpec:
        _result_dtype(array_dtype(theirs.dtype), named, path)
        if not could_agree(ours.shape, theirs.shape):
            raise _unequal(path, ours.shape, theirs.shape)
        return spec

    return _pair_up(first, second, keys, lambda spec: spec, blend)


def _spec_of(leaf: Chunk) -> TensorSpec:
    return describe(leaf)[0]


class Blended(Applied):
    """Its settings are the keys and a `CutMix` or None, its draws are `DRAWS`, and its second source `Partners`."""

    def leaves(self, program: Program) -> Any:
        (keys, cutmix), (own, partners) = self.settings, cast(tuple[Chunk, Partners], self.sources)
        first, weights, boxes = leaves(program, own), np.ascontiguousarray(self.draws["weight"]), None
        if (apart := self.row_by_row(first)) is not None:
            return apart
        if cutmix is not None:
            found = blended_leaves(first, keys, _spec_of)
            if (shapes := shapes_of(found)) is None:
                # The boxes are drawn for one size.
                ready = Blended(self.settings, self.draws, own.force(), partners)
                return self.each_alone() if own.ready else ready.leaves(program)
            boxes = cutmix.draw(shapes, self.draws)
            weights = np.where(self.draws["cut"], boxes.weights, weights)
        # A partner is read only if it is needed and is not the next row, or the one before.
        needed, tags = weights != 1, self.draws["tag"]
        firsts = np.append((tags[:-1] % 2 == 0) & (tags[1:] == tags[:-1] + 1) & (needed[:-1] | needed[1:]), False)
        firsts = program.tie(firsts) if firsts.any() else firsts
        steps = firsts.astype(np.int64) - np.roll(firsts, 1)
        tied, read = np.flatnonzero(needed & (steps != 0)), np.flatnonzero(needed & (steps == 0))
        neighbours, others = (program if len(rows) == len(self) else program.branch(rows) for rows in (tied, read))
        second = leaves(others, partners.chosen(read)) if len(read) else first
        if (apart := self.row_by_row(second)) is not None:
            return apart
        # Where each row's partner is, among the own rows followed by those that are read.
        places = np.arange(len(self)) + steps * needed
        places[read] = len(self) + np.arange(len(read))

        def blend(ours: Chunk, theirs: Chunk, spec: TensorSpec, named: Any, path: Path) -> Chunk:
            (form, exact), box = describe(ours), boxes and boxes.of(path)
            fixed = exact and form.shape is not None and None not in form.shape and form.dtype in _NATIVE
            if not fixed or (form, exact) != describe(theirs):
                make = functools.partial(_blend_chunks, weights, places, box, named, path)
                return Later(program, make, [ours, theirs] if len(read) else [ours], spec)
            inputs = [load(program, ours)]
            inputs += [Slot(neighbours, _native.tied(), inputs[:1])] if len(tied) else []
            inputs += [load(others, theirs)] if len(read) else []
            kernel = _native.blend(weights, *((box.windows, box.sides) if box else (None, (0, 0, 0))))
            return Slot(program, kernel, inputs, spec, source=ours.trace())

        return _pair_up(first, second, keys, _spec_of, blend)


def _blend_chunks(
    weights: NDArray[np.float64], places: Positions, box: Box | None, named: Any, path: Path, *chunks: Chunk
) -> Chunk:
    """For the leaves that the kernel does not take: those of other dtypes, or whose shapes vary."""
    first, count = chunks[0], len(places)
    second = chunks[1] if places.min() >= count else concat(chunks).take(places).force()
    blended: Any
    theirs: Any
    if isinstance(first, Array) and isinstance(second, Array):
        blended, theirs = _blend_arrays(first.values, second.values, weights, named, path), second.values
        return Array(box.paste(blended, first.values, theirs) if box else blended)
    ours, theirs = (chunk.values if isinstance(chunk, Items) else chunk.rows() for chunk in (first, second))
    if isinstance(ours[0], Ragged) or isinstance(theirs[0], Ragged):
        raise ValueError("mixup cannot blend Ragged leaves. Name the others in keys=[...].")
    ours, theirs = list(map(as_array, ours)), list(map(as_array, theirs))
    pairs = zip(ours, theirs, weights[:, None], strict=True)
    blended = [_blend_arrays(a[None], b[None], weight, named, path)[0] for a, b, weight in pairs]
    blended = box.paste(blended, ours, theirs) if box else blended
    if isinstance(first, VarLen):
        return VarLen(unchecked(np.concatenate(blended), first.values.row_splits))
    return Items(blended, owned=True)


def _blend_arrays(a: NDArray[Any], b: NDArray[Any], weights: NDArray[Any], named: Any, path: Path) -> NDArray[Any]:
    dtype = _result_dtype(a.dtype, named, path)
    if dtype is None or _result_dtype(b.dtype, named, path) is None:
        raise ValueError(f"mixup cannot blend {structure.path_name(path)}: in some elements it does not hold numbers.")
    if a.shape != b.shape:
        raise _unequal(path, a.shape[1:], b.shape[1:])
    working = dtype if dtype.kind == "c" or dtype.itemsize >= 4 else np.dtype(np.float32)
    shares = weights.reshape(-1, *[1] * (a.ndim - 1))
    a, b = a.astype(working), b.astype(working)
    with np.errstate(invalid="ignore"):
        return np.where(shares == 1, a, shares.astype(working) * a + (1 - shares).astype(working) * b).astype(dtype)
