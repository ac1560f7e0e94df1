"""Whole elements as Example records, for saved datasets."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from plait import _native
from plait._core import structure
from plait._core.chunk import Chunk, Items, Struct, tree_of
from plait._core.specs import RaggedSpec, Shape, TensorSpec, VarLenSpec, fits
from plait._core.structure import Path
from plait._core.values import OBJECT
from plait._formats.example.fields import Field
from plait._formats.example.parser import Parser
from plait._formats.saved.leaves import (
    Feature,
    Leaf,
    Rows,
    common_shape,
    features_of,
    leaf_field,
    one_dtype,
    take_apart,
)


class _Tally:
    """What has been seen of one leaf."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.leaf: Leaf | None = None
        self._hint: Any = None

    def add(self, rows: Rows | None) -> list[Feature]:
        features: list[Feature] = []
        leaf = Leaf(self.key, None, ())
        if rows is not None:
            features, shape = features_of(self.key, rows)
            leaf = Leaf(self.key, rows.dtype, shape, len(rows.lengths), rows.variable, rows.python)
        if (last := self.leaf) is not None:
            if (rows is None) != (self._hint is None):
                raise ValueError("is None in some elements only.")
            if last.ragged != leaf.ragged:
                raise ValueError("is ragged to different depths in different elements.")
            dtype, shape = one_dtype([last.dtype, leaf.dtype]), common_shape([last.shape, leaf.shape])
            leaf = Leaf(
                self.key, dtype, shape, leaf.ragged, last.variable and leaf.variable, last.python and leaf.python
            )
        elif rows is not None:
            self._hint = rows.hint
        self.leaf = leaf
        return features

    def result(self, spec: Any) -> Leaf:
        """The leaf, with the pipeline's own shape for it if that is known and true."""
        assert self.leaf is not None
        leaf, shape = self.leaf, self.leaf.shape
        if leaf.ragged and shape is None:
            raise ValueError(f"The values of the ragged leaf {self.key!r} differ in rank between elements.")
        variable = leaf.variable and shape is not None and None not in shape[1:]
        if shape and (variable or leaf.ragged):
            shape = (None, *shape[1:])
        declared = shape and (None,) * leaf.ragged + shape
        if isinstance(spec, TensorSpec) and (leaf.ragged or spec.shape is None or (shape and fits(shape, spec.shape))):
            declared = spec.shape
        known = spec.dtype if isinstance(spec, TensorSpec) and spec.dtype is not OBJECT else self._hint
        dtype = known if leaf.dtype is None and self._hint is not None else leaf.dtype
        return dataclasses.replace(leaf, dtype=dtype, shape=shape, variable=variable, declared=declared)


class _Keys:
    """Names features after their leaves' paths, such as ``image`` or ``0/label``."""

    def __init__(self) -> None:
        self._used: set[str] = set()

    def new(self, path: Path) -> str:
        base = re.sub("[:\ud800-\udfff]", "_", "/".join(map(str, path))) or "value"
        key, number = base, 1
        while key in self._used:
            key = f"{base}#{(number := number + 1)}"
        self._used.add(key)
        return key


class Encoder:
    """Turns chunks into records, and learns the structure of `Leaf`s that reads them back."""

    def __init__(self) -> None:
        self._tallies: Any = None

    def records(self, chunk: Chunk) -> list[bytes]:
        """Raises TypeError or ValueError, naming the leaf, for what cannot be stored."""
        columns, features = tree_of(chunk), []
        if self._tallies is None:
            keys = _Keys()
            self._tallies = structure.map_paths(lambda path, _: _Tally(keys.new(path)), columns)

        def add(path: Path, tally: _Tally, column: Any) -> None:
            try:
                if not isinstance(column, Chunk):
                    raise ValueError(f"is a single value in one element and {structure.describe(column)} in another.")
                features.extend(tally.add(take_apart(column)))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                reason = f" {error}" if str(error).startswith(("is ", "has ", "holds ")) else f": {error}"
                raise kind(f"{structure.path_name(path)}{reason}") from None

        structure.map_paths(add, self._tallies, columns)
        records: list[bytes] = _native.serialize_rows(features, len(chunk))
        return records

    @property
    def empty(self) -> bool:
        return self._tallies is None

    def leaves(self, spec: Any) -> Any:
        """The structure of `Leaf`s. `spec` is the pipeline's, or None if it is not known."""
        if self._tallies is None:
            keys = _Keys()
            return None if spec is None else structure.map_paths(lambda path, s: _unseen(keys.new(path), s), spec)
        specs = {} if spec is None else dict(structure.leaves(spec))
        return structure.map_paths(lambda path, tally: tally.result(specs.get(path)), self._tallies)


def _unseen(key: str, spec: TensorSpec) -> Leaf:
    """The leaf of a dataset with no elements."""
    if spec.dtype is OBJECT:
        return Leaf(key, None, (), declared=())
    ragged = spec.ragged_rank if isinstance(spec, RaggedSpec) else 0
    shape: Shape | None = (None, *(spec.shape or ())[ragged + 1 :]) if ragged else spec.shape
    variable = isinstance(spec, VarLenSpec) and shape is not None and None not in shape[1:]
    return Leaf(key, spec.dtype, shape, ragged, variable, declared=spec.shape)


class _Stored(NamedTuple):
    """A leaf as a feature spec."""

    leaf: Leaf

    def _field(self, name: str) -> Field:
        return leaf_field(self.leaf)


class Decoder(Parser):
    """Parses records to the elements that a structure of `Leaf`s describes."""

    def __init__(self, leaves: Any) -> None:
        self._leaves = leaves
        stored = [leaf for _, leaf in structure.leaves(leaves) if leaf.dtype is not None]
        super().__init__({leaf.key: _Stored(leaf) for leaf in stored})
        self.least_bytes = sum(leaf.least_bytes for leaf in stored)

    def __eq__(self, other: object) -> bool:
        return self is other

    def assemble(self, chunks: list[Chunk], count: int) -> Chunk:
        return _nest(self._leaves, iter(chunks), count)


def _nest(tree: Any, columns: Iterator[Chunk], count: int) -> Chunk:
    layout = structure.layout_of(tree)
    if layout is None:
        return Items([None] * count, owned=True) if tree.dtype is None else next(columns)
    return Struct(layout, [_nest(part, columns, count) for part in layout.values(tree)], count)
