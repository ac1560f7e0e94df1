"""Steps that are cut out of whole episodes, for the datasets that have no better way to give them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.chunk import (
    MOST_BYTES,
    Array,
    Chunk,
    Failure,
    Items,
    Positions,
    VarLen,
    columns_of,
    concat,
    pieces,
    tree_of,
    weave,
)
from plait._core.collate import Style
from plait._core.episodes import Episodes, Wanted
from plait._core.errors import ParseError
from plait._core.faults import of_whole_dataset
from plait._core.fused.columns import Gathered
from plait._core.fused.windows import Windows
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, counting_cells, distinct, walk
from plait._core.ragged import Ragged, take_rows
from plait._core.specs import TensorSpec, array_dtype, unbatched_spec
from plait._core.structure import Path
from plait._core.traits import Order, Work
from plait._core.values import as_array, cast
from plait._ops.batch.batch_specs import batch_spec
from plait._ops.lengths import all_lengths, lengths_in
from plait._ops.transform.calls import annotate


def changes_with_epoch(node: Node) -> Node | None:
    """The stage that makes one epoch differ from another, if any."""
    counting = counting_cells(node)
    parts = walk(node, through_holds=False)
    return next((part for part in parts if part.own_cell in counting or part.order is Order.REFILLED), None)


def episodes_of(node: Node, stepped: Sequence[Path]) -> Episodes | None:
    """The node's own way to give steps; or else the plain one, if it has a length and is the same in every epoch."""
    if (own := node.episodes(stepped, None)) is not None:
        return own
    return WholeEpisodes(node, stepped) if node.endless is not True and not changes_with_epoch(node) else None


def leaf_name(path: Path) -> str:
    return "/".join(map(str, path))


def window_spec(spec: TensorSpec, size: int | None) -> Any:
    """The spec of one step of a leaf, or of a window of so many."""
    return unbatched_spec(spec) if size is None else batch_spec(unbatched_spec(spec), size, Style())


def windows_of(items: Chunk, steps: Positions, spec: TensorSpec, path: Path) -> Chunk:
    """One row for each row of `steps`, from one for each step in it. The spec is the whole leaf's."""
    if steps.ndim == 1:
        return items
    return Windows(items, steps.shape[1], window_spec(spec, steps.shape[1]), leaf_name(path))


def unequal(lengths: Sequence[int], paths: Sequence[Path]) -> str:
    """What to say of an episode whose leaves have these lengths."""
    other = next(at for at, length in enumerate(lengths) if length != lengths[0])
    return (
        f"{leaf_name(paths[other])!r} has {lengths[other]} steps, but {leaf_name(paths[0])!r} has {lengths[0]}. The "
        "leaves that unroll's keys cover must be equally long."
    )


class WholeEpisodes(Episodes):
    """Makes each episode that a read needs, once, and some at a time."""

    def __init__(self, node: Node, stepped: Sequence[Path]) -> None:
        self.node, self._stepped = node, stepped
        # A list's episodes are only referred to, so they take no memory.
        self._referred, self._lot = node.work is Work.LOOKS_UP, 8

    @lazy
    def _lengths(self) -> Positions:
        lengths = all_lengths(self.node, self._stepped)
        for episode in np.flatnonzero((lengths != lengths[0]).any(axis=0))[:1].tolist():
            raise of_whole_dataset(
                ValueError(f"Episode {episode}: {unequal(lengths[:, episode].tolist(), self._stepped)}")
            )
        return lengths[0]  # type: ignore[no-any-return]

    def lengths(self, run: Run, epochs: Epochs, positions: Positions) -> Positions:
        return self._lengths[positions]

    def expect(self, run: Run, wanted: Wanted, share: float) -> None:
        firsts = np.flatnonzero(np.diff(wanted.positions, prepend=-1))
        self.node.expect(run, wanted.epochs[firsts], wanted.positions[firsts], share)

    def _made(self, run: Run, epochs: Epochs, positions: Positions) -> Iterator[Chunk]:
        """The episodes in pieces, each a `Failure` or a chunk whose leaves can be cut."""
        start = 0
        while start < len(positions):
            run.check()
            rows = slice(start, start := len(positions) if self._referred else start + self._lot)
            chunk = run.gather(self.node, epochs[rows], positions[rows])
            columns = [leaf for _, leaf in structure.leaves(tree_of(chunk))] if not chunk.ready else []
            if all(leaf.ready or isinstance(leaf, Gathered) for leaf in columns) and (columns or self._referred):
                self._lot = max(self._lot, 4096 * all(isinstance(leaf, Gathered) for leaf in columns))
                yield chunk
                continue
            for piece in pieces(chunk):
                self._lot = min(max(MOST_BYTES * len(piece) // max(piece.nbytes, 1), 1), 4 * self._lot, 4096)
                yield piece

    def read(self, run: Run, wanted: Wanted) -> Chunk:
        epochs, positions, which = distinct(wanted.epochs, wanted.positions)
        # Steps that are read in order come back to the last episode.
        memory: Any = run.memory
        last, kept = memory.get(self, (None, None))
        again = last == (int(epochs[0]), int(positions[0]))
        made = self._made(run, epochs[again:], positions[again:])
        parts, owners, start = list[Chunk](), np.empty(len(which), np.int64), 0
        for piece in (piece for group in ([kept] * again, made) for piece in group):
            rows = np.flatnonzero((which >= start) & (which < start + len(piece)))
            owners[rows] = len(parts)
            parts.append(self._cut(run, piece, which[rows] - start, wanted.take(rows)))
            start += len(piece)
        if not (self._referred or isinstance(piece, Failure)):
            memory[self] = (int(epochs[-1]), int(positions[-1])), piece.slice(len(piece) - 1, len(piece))
        return weave(parts, owners)

    def _blame(self, run: Run, wanted: Wanted, error: ParseError) -> ParseError:
        """Adds what it knows of the place of this one episode."""
        return error

    def _cut(self, run: Run, episodes: Chunk, which: Positions, wanted: Wanted) -> Chunk:
        if isinstance(episodes, Failure):
            return episodes.take(which)
        lengths, specs = self.lengths(run, wanted.epochs, wanted.positions), dict(structure.leaves(self.node.spec))

        def cut(path: Path, leaf: Chunk) -> Chunk:
            if (steps := wanted.steps.get(path)) is None:
                return leaf.take(which)
            found = np.full(len(leaf), leaf.source.shape[1]) if isinstance(leaf, Gathered) else lengths_in(leaf, path)
            for row in np.flatnonzero(found[which] != lengths)[:1].tolist():
                reason = f"has {found[which[row]]} steps, but its episode was counted to have {lengths[row]}."
                raise self._blame(run, wanted.take(np.array([row])), ParseError(reason, feature=leaf_name(path)))
            items = _steps_of(leaf, which, steps.reshape(len(steps), -1), specs[path])
            return windows_of(items, steps, specs[path], path)

        try:
            return columns_of(structure.map_paths(cut, tree_of(episodes)), len(which))
        except ValueError as error:
            if len(episodes) == 1:
                annotate(error, "unroll's input", int(wanted.positions[0]))
                return Failure(error, len(which))
        groups = ((at, np.flatnonzero(which == at)) for at in range(len(episodes)))
        parts = [self._cut(run, episodes.slice(at, at + 1), 0 * rows, wanted.take(rows)) for at, rows in groups]
        return weave(parts, which)


def _steps_of(leaf: Any, which: Positions, steps: Positions, spec: TensorSpec) -> Chunk:
    """One row for each step: those in ``steps[i]`` are taken from the leaf's row ``which[i]``."""
    if isinstance(leaf, VarLen):
        return _column(take_rows(leaf.values.values, (leaf.values.row_splits[which, None] + steps).ravel()))
    if isinstance(leaf, Array | Gathered):
        values, rows = (leaf.values, which) if isinstance(leaf, Array) else (leaf.source, leaf.positions[which])
        if not values.flags.c_contiguous:
            return Array(np.ascontiguousarray(values[rows.repeat(steps.shape[1]), steps.ravel()]))
        flat = values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])
        items = Gathered(flat, (rows[:, None] * values.shape[1] + steps).ravel())
        return items if isinstance(leaf, Gathered) and not flat.dtype.hasobject else items.force()
    return _steps_of_each(list(map(leaf.values.__getitem__, which.tolist())), steps, spec)


def _steps_of_each(rows: list[Any], steps: Positions, spec: TensorSpec) -> Chunk:
    forms = {(row.shape[1:], row.dtype) for row in rows} if set(map(type, rows)) == {np.ndarray} else ()
    if len(forms) == 1 and rows[0].dtype.kind in "biufc":
        return Array(_taken(rows, steps))
    return concat([_column(_picked(row, own, spec)) for row, own in zip(rows, steps, strict=True)])


def _taken(rows: list[NDArray[Any]], steps: Positions) -> NDArray[Any]:
    out = _native.empty((*steps.shape, *rows[0].shape[1:]), rows[0].dtype)
    for row, own, place in zip(rows, steps, out, strict=True):
        if row.flags.c_contiguous:
            row.take(own, 0, place, "clip")
        else:
            place[...] = row[own]
    return out.reshape(steps.size, *out.shape[2:])


def _picked(row: Any, steps: Positions, spec: TensorSpec) -> Any:
    if isinstance(row, Ragged):
        return take_rows(row, steps)
    if not isinstance(row, list):
        return as_array((row if isinstance(row, np.ndarray) else as_array(row))[steps])
    picked, dtype = as_array(list(map(row.__getitem__, steps.tolist()))), array_dtype(spec.dtype)
    # Some of a list of floats may be written as integers.
    return cast(picked, dtype) if dtype.kind == "f" and picked.dtype.kind in "bi" else picked


def _column(values: Any) -> Chunk:
    if isinstance(values, Ragged):
        return VarLen(values)
    if values.dtype.hasobject and values.ndim == 1 and not set(map(type, values)) <= {bytes, str}:
        return Items(values.tolist())
    return Array(values)
