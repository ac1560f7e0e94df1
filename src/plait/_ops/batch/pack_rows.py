"""The chunks of `pack`: documents, and the rows that are yet to be written from them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure, values
from plait._core.chunk import Array, Chunk, Finish, Items, Lazy, Positions, Struct, VarLen, columns_of
from plait._core.fused.columns import Applied
from plait._core.fused.program import Program
from plait._core.lazy import lazy
from plait._core.ragged import runs_of, splits_of
from plait._core.specs import RaggedSpec, TensorSpec, VarLenSpec, array_dtype
from plait._core.structure import Path, path_name
from plait._ops.lengths import chosen
from plait._ops.transform.calls import annotate

_BARE, _IDS = ("tokens",), [("segment_ids",), ("position_ids",)]


class Leaf(NamedTuple):
    """A leaf that is packed, with the dtype and shape of one position."""

    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    pad: bytes
    pads_starts: bool


def packed_specs(spec: Any, keys: Sequence[Any] | None) -> dict[Path, Any]:
    """Those of an element's leaves that are packed."""
    found: dict[Path, Any] = dict(structure.leaves(spec))
    if keys is not None:
        parts = [structure.require(spec, key, "pack") for key in keys]
        found = {path: leaf for part in parts for path, leaf in found.items() if structure.under(path, [part])}
    else:
        declared = {path: leaf for path, leaf in found.items() if type(leaf) is VarLenSpec}
        found = declared or {
            path: leaf for path, leaf in found.items() if type(leaf) is TensorSpec and leaf.shape != ()
        }
    if not found:
        raise TypeError(f"pack needs documents that are arrays, or hold some, but its elements are {spec}.")
    for path, leaf in found.items():
        if leaf.shape == () or isinstance(leaf, RaggedSpec) or array_dtype(leaf.dtype).hasobject:
            raise TypeError(
                f"pack joins arrays of numbers along their first axis, but {path_name(path)} is {leaf}. Name only "
                "such arrays in keys."
            )
        if path[:1] in _IDS:
            raise ValueError(f"pack makes its own {path[0]}. Name the other leaves in keys.")
    return found


def _nested(paths: Sequence[Path], leaves: Sequence[Any]) -> dict[Any, Any]:
    return structure.nested({path or _BARE: leaf for path, leaf in zip(paths, leaves, strict=True)})


@dataclasses.dataclass(frozen=True)
class Form:
    """What rows are made of. With `refuses`, a document that is longer than a row is an error."""

    length: int
    leaves: tuple[Leaf, ...]
    refuses: bool

    @staticmethod
    def of(specs: Mapping[Path, TensorSpec], length: int, pad: Any, refuses: bool) -> Form:
        pads, tree = dict.fromkeys(specs, 0 if isinstance(pad, dict) else pad), _nested([*specs], [*specs])
        given = [(structure.find(tree, key), key) for key in pad] if isinstance(pad, dict) else []
        for part, key in sorted(given, key=lambda pair: len(pair[0] or ())):
            if part is None:
                raise ValueError(f"pad has the key {key!r}, but what is packed is {structure.describe(tree)}.")
            pads.update({path: pad[key] for path in specs if structure.under(path or _BARE, [part])})
        leaves = []
        for path, spec in specs.items():
            try:
                number = values.cast(pads[path], spec.dtype).tobytes()
            except ValueError as error:
                raise ValueError(f"{path_name(path)} keeps its dtype, so it cannot have this pad: {error}") from None
            leaves.append(Leaf(path, spec.dtype, cast(Any, spec.shape)[1:], number, pads[path] < 0))
        return Form(length, tuple(leaves), refuses)

    @lazy
    def paths(self) -> list[Path]:
        return [leaf.path for leaf in self.leaves]

    @lazy
    def pads(self) -> list[NDArray[Any]]:
        """One position of padding for each leaf."""
        return [np.full(leaf.shape, np.frombuffer(leaf.pad, leaf.dtype)[0]) for leaf in self.leaves]

    def row(self, leaves: Sequence[Any]) -> dict[Any, Any]:
        """A row's dict, from a value for each leaf, then for the segment ids and the position ids."""
        return _nested([*self.paths, *_IDS], leaves)

    def spec(self) -> Any:
        specs = [TensorSpec((self.length, *leaf.shape), leaf.dtype) for leaf in self.leaves]
        return self.row([*specs, *[TensorSpec((self.length,), np.int32)] * 2])

    def first_fault(self, lengths: Sequence[Positions]) -> tuple[int, ValueError] | None:
        """From the lengths of each leaf of some documents, the first that cannot be packed, and why."""
        own = lengths[0]
        for path, other in zip(self.paths[1:], lengths[1:], strict=True):
            for row in np.flatnonzero(other != own)[:1].tolist():
                return row, ValueError(
                    f"pack needs leaves that are equally long, but {path_name(self.paths[0])} has {own[row]} values "
                    f"and {path_name(path)} has {other[row]}. Name those to pack in keys."
                )
        if self.refuses and own.max(initial=0) > self.length:
            row = int(np.argmax(own > self.length))
            return row, ValueError(
                f"A document has {own[row]} values, but pack's rows have room for {self.length}. Pass split=True, "
                "overlong='truncate' or overlong='drop'."
            )
        return None


def _conformed(value: Any, leaf: Leaf) -> NDArray[Any]:
    """A document, or several that are joined, as the native code takes it."""
    try:
        array = values.cast(value, leaf.dtype)
    except ValueError as error:
        raise ValueError(
            f"{path_name(leaf.path)} is packed as {leaf.dtype}, as in the first document. {error}"
        ) from None
    if not array.ndim or (len(array) and array.shape[1:] != leaf.shape):
        raise ValueError(f"{path_name(leaf.path)} has shape {array.shape}, but pack needs {(None, *leaf.shape)}.")
    return np.ascontiguousarray(array).reshape(len(array), *leaf.shape)


def _column(chunk: Chunk, leaf: Leaf, like: NDArray[Any]) -> _native.Documents:
    """The documents in a ready leaf, as the native code takes them."""
    if isinstance(chunk, VarLen):
        return _native.Documents.joined(_conformed(chunk.values.values, leaf), chunk.values.row_splits, like)
    if isinstance(chunk, Array) and chunk.values.ndim > 1:
        count, size, *shape = chunk.values.shape
        joined = _conformed(chunk.values.reshape(count * size, *shape), leaf)
        return _native.Documents.joined(joined, np.arange(count + 1) * size, like)
    arrays = chunk.values if isinstance(chunk, Items) else chunk.rows()
    found = _native.Documents.listed(arrays, like)
    return cast(
        _native.Documents, found or _native.Documents.listed([_conformed(array, leaf) for array in arrays], like)
    )


class Measured(Chunk):
    """Documents that have been read and checked, with a `_column` for each leaf."""

    def __init__(self, columns: list[_native.Documents]) -> None:
        self.columns, self.lengths = columns, columns[0].lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def since(self, start: int) -> Measured:
        return Measured([own.since(start) for own in self.columns])


class Documents(Applied):
    """Elements that are to be `Measured`. Its draws are each one's position, and then any length that it must have."""

    settings: Form

    def request(self, program: Program) -> Finish:
        (source,), paths = self.sources, self.settings.paths
        if paths == [()]:
            leaf = source.request(program)
            return lambda: self._measured([leaf()])
        finish = chosen(source, paths).request(program)
        return lambda: self._measured(cast(Struct, finish()).columns)

    def _measured(self, leaves: Sequence[Chunk]) -> Measured:
        form, row = self.settings, 0
        try:
            columns = list(map(_column, leaves, form.leaves, form.pads))
            lengths = [column.lengths for column in columns]
            if fault := form.first_fault(lengths):
                row, error = fault
                raise error
            if self.draws.shape[1] > 1 and (changed := lengths[0] != self.draws[:, 1]).any():
                row = int(changed.argmax())
                raise ValueError(
                    f"A document has {lengths[0][row]} values, but had {self.draws[row, 1]} when pack laid out its "
                    "rows. The data must not change while it is in use."
                )
        except ValueError as error:
            annotate(error, "pack", int(self.draws[row, 0]), self.trace(), row)
            raise
        return Measured(columns)


class Packed(Lazy):
    """Rows that are yet to be written.

    Args:
        sources: `Measured` or `Documents`.
        segments: For each, the number of its source, that of its document in that, its start and its size.
        bounds: Those of the rows among the segments.
    """

    def __init__(self, form: Form, sources: Sequence[Chunk], segments: Positions, bounds: Positions) -> None:
        self.form, self.sources, self.segments, self.bounds = form, sources, segments, bounds

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def light(self) -> bool:
        return all(source.light for source in self.sources)

    @property
    def nbytes(self) -> int:
        return len(self) * self.form.length * (8 + sum([pad.nbytes for pad in self.form.pads]))

    def slice(self, start: int, stop: int) -> Chunk:
        bounds = self.bounds[start : stop + 1]
        return Packed(self.form, self.sources, self.segments[bounds[0] : bounds[-1]], bounds - bounds[0])

    def take(self, rows: Positions) -> Chunk:
        places, bounds = runs_of(self.bounds[rows], self.bounds[rows + 1] - self.bounds[rows])
        return Packed(self.form, self.sources, self.segments[places], bounds)

    def merge(self, others: Sequence[Packed]) -> Chunk | None:
        if any(other.form is not self.form and other.form != self.form for other in others):
            return None
        numbers, tables, bounds, count = dict[Chunk, int](), [], [self.bounds[:1]], 0
        for part in (self, *others):
            renumbered = np.array([numbers.setdefault(source, len(numbers)) for source in part.sources])
            tables.append(table := part.segments.copy())
            table[:, 0] = renumbered[table[:, 0]]
            bounds.append(part.bounds[1:] + count)
            count += len(table)
        return Packed(self.form, [*numbers], np.concatenate(tables), np.concatenate(bounds))

    def compacted(self) -> Chunk:
        # A row that is written keeps no other document alive. One that is not read yet holds only their places.
        return self.force() if all(source.ready for source in self.sources) else self

    def request(self, program: Program) -> Finish:
        if all(source.ready for source in self.sources):
            return self._write(self.sources, self.segments)
        segments, finishes, at_hand = self.segments.copy(), list[Finish](), True
        for number in np.unique(self.segments[:, 0]).tolist():
            source, own = self.sources[number], self.segments[:, 0] == number
            if isinstance(source, Documents):
                at_hand &= source.sources[0].ready
                used = np.bincount(segments[own, 1], minlength=len(source)) > 0
                if not used.all():
                    source, segments[own, 1] = source.take(np.flatnonzero(used)), splits_of(used)[segments[own, 1]]
            segments[own, 0] = len(finishes)
            finishes.append(source.request(program.shared.program(len(source))))
        if at_hand:
            return self._write([finish() for finish in finishes], segments)
        return lambda: self._write([finish() for finish in finishes], segments)()

    def _write(self, sources: Sequence[Any], segments: Positions) -> Finish:
        form, count = self.form, len(self)
        columns, pads_starts = [source.columns for source in sources], [leaf.pads_starts for leaf in form.leaves]
        job = _native.write_packed(columns, segments, self.bounds, form.length, form.pads, pads_starts)
        return lambda: columns_of(form.row(job.result()), count)
