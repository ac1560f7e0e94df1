"""The lengths of a dataset's leaves, for the operators that cut or join them. They are read only if no stage knows."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.chunk import Array, Chunk, Failure, Positions, VarLen, pieces
from plait._core.cursor import Stride
from plait._core.faults import of_whole_dataset
from plait._core.fused.columns import Applied, leaves
from plait._core.fused.program import Program
from plait._core.node import Node, Run, drawing_stages, stages
from plait._core.ragged import Ragged
from plait._core.structure import Path
from plait._core.system.progress import progress
from plait._core.traits import Values
from plait._core.values import as_array
from plait._storage import array_file, cache_folder

_ASKED_AT_ONCE = 1 << 20


class _Chosen(Applied):
    settings: tuple[Path, ...]

    def leaves(self, program: Program) -> Any:
        found = dict(structure.leaves(leaves(program, self.sources[0])))
        for path in self.settings:
            if path not in found:
                raise ValueError(f"An element has no array at {structure.path_name(path)}.")
        return tuple(found[path] for path in self.settings)


def chosen(chunk: Chunk, paths: Sequence[Path]) -> Chunk:
    """Tuples of only these leaves. The others are not parsed or decoded."""
    return _Chosen(tuple(paths), np.empty(len(chunk), np.int8), chunk)


def lengths_in(leaf: Chunk, path: Path) -> Positions:
    """The length of each row of a ready leaf."""
    if isinstance(leaf, VarLen):
        return np.diff(leaf.values.row_splits)
    if isinstance(leaf, Array) and leaf.values.ndim > 1:
        return np.full(len(leaf), leaf.values.shape[1], np.int64)
    rows = [row if isinstance(row, np.ndarray | list | Ragged) else as_array(row) for row in leaf.values]  # type: ignore[attr-defined]
    if not all(getattr(row, "ndim", 1) for row in rows):
        raise ValueError(f"{structure.path_name(path)} is a single value, so it has no length.")
    return np.fromiter(map(len, rows), np.int64, len(rows))


def all_lengths(node: Node, paths: Sequence[Path]) -> Positions:
    """For a finite indexed node: a row for each of these leaves, with its length in each element of epoch 0.

    An element that has to be read for this, and cannot be, raises its error as the whole dataset's.
    """
    run = Run(node)
    try:
        known = _known(node, run, paths)
        return _kept(node, run, paths) if known is None else known
    except Exception as error:
        of_whole_dataset(error)
        raise
    finally:
        run.stop()


def _known(node: Node, run: Run, paths: Sequence[Path]) -> Positions | None:
    """The lengths, if the stages can tell them without making the elements."""
    lengths = np.empty((len(paths), node.length), np.int64)
    for start in range(0, node.length, _ASKED_AT_ONCE):
        places = _native.span(0, start, min(_ASKED_AT_ONCE, node.length - start))
        for row, path in zip(lengths, paths, strict=True):
            if (found := node.leaf_lengths(run, path, *places)) is None:
                return None
            row[start : start + len(found)] = found
    return lengths


def _entry(node: Node, paths: Sequence[Path]) -> str | None:
    """The lengths' place in the cache folder, if files and plait's own work are all that decide them."""
    from plait._ops.cache.fingerprint import fingerprint

    own = all(part.values is not Values.UNKNOWN and (part.inputs or part.in_files) for part in stages(node))
    if not own or any(cell.drawn for _, cell in drawing_stages(node)):
        return None
    digest = fingerprint((node, list(paths)), unseen := list[str]())
    return None if unseen else cache_folder.entry(("lengths", digest), node.length, "index")


def _kept(node: Node, run: Run, paths: Sequence[Path]) -> Positions:
    """The lengths from the cache folder, or else read from the elements and stored there."""
    path = _entry(node, paths)
    with cache_folder.building(path) if path else contextlib.nullcontext():
        stored = array_file.load(path) if path else None
        if stored and [array.shape for array in stored.arrays] == [(len(paths), node.length)]:
            return stored.arrays[0]
        lengths = _read(node, run, paths)
        return array_file.store(path, array_file.Stored(None, [lengths])).arrays[0] if path else lengths


def _read(node: Node, run: Run, paths: Sequence[Path]) -> Positions:
    lengths, done, stride = np.empty((len(paths), node.length), np.int64), 0, Stride(node.pacing.least)
    with contextlib.closing(run.open(node, 0)) as cursor, progress("Reading lengths", node.length, "elements") as tell:
        while (chunk := stride.read(cursor, node.length)) is not None:
            piece: Any
            for piece in pieces(chosen(chunk, paths)):
                if isinstance(piece, Failure):
                    piece.error.add_note(f"plait: in reading the length of every element, at element {done}")
                    raise piece.error
                lengths[:, done : (done := done + len(piece))] = list(map(lengths_in, piece.columns, paths))
            tell(len(chunk))
    if done != node.length:
        raise ValueError(f"The dataset has {node.length} elements, but reading it in order gave {done}.")
    return lengths
