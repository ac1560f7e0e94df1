"""Single steps of the episodes in record files, read through the step index."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait._core import structure
from plait._core.chunk import Chunk, Origin, Positions
from plait._core.episodes import Episodes, Wanted, most_work
from plait._core.errors import ParseError
from plait._core.fused.windows import Windows
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.ragged import splits_of
from plait._core.specs import TensorSpec, unbatched_spec
from plait._core.structure import Path
from plait._core.traits import Work
from plait._formats.example.fields import Field, Form, Kind
from plait._formats.example.parsed import Parsed
from plait._formats.example.parser import LeafParser, Parser
from plait._formats.tfrecord.steps import PASSED, WHOLE, StepIndex, open_steps
from plait._ops.batch.whole_episodes import WholeEpisodes, leaf_name, unequal, windows_of
from plait._ops.sources.records import RecordFiles
from plait._ops.transform.parse import parse_with
from plait._storage.span_tables import records_at


class _Leaf(NamedTuple):
    """How one field is read.

    Args:
        column: The number of its first.
        size: Its count for `open_steps`.
        parser: Makes a value of a piece, unless the pieces are themselves its strings.
    """

    field: Field
    column: int
    size: int = PASSED
    parser: Parser | None = None


def _plan(field: Field, column: int, stepped: bool) -> _Leaf:
    (whole, *others), step = field.columns, stepped and field.step and field.step()
    if others or (not stepped and whole.form is Form.STEPS):
        return _Leaf(field, column)
    if not stepped:
        return _Leaf(field, column, WHOLE, LeafParser(field, wrapped=True))
    spec = unbatched_spec(field.spec)
    if not step or (type(step.spec), step.spec) != (type(spec), spec):
        return _Leaf(field, column)
    if not whole.size:
        return _Leaf(field, column, 1, LeafParser(step, wrapped=True))
    if spec.dtype is bytes:
        return _Leaf(field, column, math.prod(step.columns[0].shape))
    one_string = whole.kind is Kind.BYTES and whole.form not in (Form.RAW, Form.RAW_LIST)
    return _Leaf(field, column, 1 if one_string else step.columns[0].size, LeafParser(step, bare=True))


class RecordSteps(Episodes):
    """A leaf that has no pieces in the index is read with the whole of its record."""

    def __init__(self, records: RecordFiles, parser: Parser, stepped: Sequence[Path]) -> None:
        self._records, self._parser = records, parser
        self._leaves: dict[Path, _Leaf] = {}
        columns, keys = itertools.accumulate((len(field.columns) for field in parser.every), initial=0), set()
        for (path, _), field, column in zip(structure.leaves(parser.spec), parser.every, columns, strict=False):
            # Pieces must not overlap, as those of two leaves from one feature would.
            key = field.columns[0].key, field.columns[0].form is Form.STEPS
            self._leaves[path] = _Leaf(field, column) if key in keys else _plan(field, column, path in stepped)
            keys.add(key)
        self.counted = [path for path in stepped if self._leaves[path].size != PASSED]
        some_whole = any(leaf.size == PASSED for leaf in self._leaves.values())
        self.work = most_work(records.work, Work.PYTHON if some_whole else parse_with(records, parser).work)

    @lazy
    def _index(self) -> StepIndex:
        counts = [PASSED] * len(self._parser.columns)
        for leaf in self._leaves.values():
            counts[leaf.column] = leaf.size
        return open_steps(self._records.opened, self._parser, counts)

    @lazy
    def _whole(self) -> dict[Path, Episodes]:
        """The readers of the leaves that have no pieces."""
        return {
            path: _WholeLeaf(self, parse_with(self._records, LeafParser(leaf.field)), leaf_name(path))
            for path, leaf in self._leaves.items()
            if leaf.size == PASSED or self._index.scattered[leaf.column]
        }

    def lengths(self, run: Run, epochs: Epochs, positions: Positions) -> Positions:
        steps = self._index.steps[positions[:, None], [self._leaves[path].column for path in self.counted]]
        for row in np.flatnonzero((steps != steps[:, :1]).any(axis=1))[:1].tolist():
            raise ParseError(unequal(steps[row].tolist(), self.counted), *self.origin(int(positions[row])))
        return steps[:, 0]

    def origin(self, position: int) -> Origin:
        bases = splits_of(self._records.counts)
        file = int(np.searchsorted(bases, position, "right")) - 1
        return Origin(self._records.files[file].name, position - int(bases[file]))

    def notes(self) -> Sequence[str]:
        names = ", ".join(repr(leaf_name(path)) for path in self._whole)
        return [f"unroll reads a whole record for each step, since {names} cannot be read in parts."] * bool(names)

    def _pieces(self, wanted: Wanted) -> dict[Path, Positions]:
        """For each leaf that has pieces, those of each row."""
        found, firsts = {}, self._index.firsts[wanted.positions]
        for path, leaf in self._leaves.items():
            if path not in self._whole:
                pieces, each = firsts[:, leaf.column, None], 1 if leaf.parser else leaf.size
                if (steps := wanted.steps.get(path)) is not None:
                    pieces = pieces + np.add.outer(steps * each, np.arange(each)).reshape(len(steps), -1)
                found[path] = pieces
        return found

    def expect(self, run: Run, wanted: Wanted, share: float) -> None:
        for reader in list(self._whole.values())[:1]:
            reader.expect(run, wanted, share)
        if found := list(self._pieces(wanted).values()):
            # Each leaf's pieces of a run of steps lie together, so they are named together, and once.
            apart = np.diff(wanted.positions, prepend=-1) != 0
            for steps in wanted.steps.values():
                apart[1:] |= np.abs(np.diff(steps.reshape(len(steps), -1)[:, 0])) > 1
            runs, pieces = np.cumsum(apart), np.concatenate([own.ravel() for own in found])
            pieces = pieces[np.argsort(np.concatenate([runs.repeat(own.shape[1]) for own in found]), kind="stable")]
            pieces = pieces[np.sort(np.unique(pieces, return_index=True)[1])]
            self._records.read_ahead(self._index.table, run, pieces, share)

    def read(self, run: Run, wanted: Wanted) -> Chunk:
        found, columns, start = self._pieces(wanted), dict[Path, Chunk](), 0
        if found:
            # Remote pieces are all asked for before any is waited for.
            spans = records_at(self._index.table, run, np.concatenate([own.ravel() for own in found.values()]))
        for path, pieces in found.items():
            leaf, items = self._leaves[path], spans.slice(start, start := start + pieces.size)
            if leaf.parser:
                items = Parsed(leaf.parser, wanted.positions.repeat(pieces.shape[1]), items)
            else:
                shape: Any = leaf.field.spec.shape
                for axis in range(len(shape) - 1, 0, -1):
                    items = Windows(items, shape[axis], TensorSpec(shape[axis:], bytes), leaf_name(path))
            columns[path] = windows_of(items, wanted.steps[path], leaf.field.spec, path) if leaf.size else items
        for path, reader in self._whole.items():
            steps: Any = {(): wanted.steps[path]} if path in wanted.steps else {}
            columns[path] = reader.read(run, wanted._replace(steps=steps))
        return self._parser.assemble([columns[path] for path in self._leaves], len(wanted.positions))


class _WholeLeaf(WholeEpisodes):
    """One leaf, which must be as long as the index says that the others are."""

    def __init__(self, owner: RecordSteps, node: Node, name: str) -> None:
        super().__init__(node, [()])
        self._owner, self._name = owner, name

    def _blame(self, run: Run, wanted: Wanted, error: ParseError) -> ParseError:
        return ParseError(error.reason, *self._owner.origin(int(wanted.positions[0])), self._name)

    def lengths(self, run: Run, epochs: Epochs, positions: Positions) -> Positions:
        return self._owner.lengths(run, epochs, positions)
