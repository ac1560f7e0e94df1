"""A whole spec, compiled."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.chunk import Chunk, Struct
from plait._core.structure import Layout
from plait._formats.example.compile import compile_feature
from plait._formats.example.fields import Column, Field

Spec = Mapping[str, Any]

_PAIR = Layout(tuple, (0, 1))


def _compile(name: str, features: Any, in_list: bool) -> dict[str, Field]:
    if not isinstance(features, Mapping | None):
        raise TypeError(f"{name} must be a dict from keys to feature specs, not {type(features).__name__}.")
    return {key: compile_feature(key, feature, in_list) for key, feature in (features or {}).items()}


class Parser:
    """Parses to dicts, or to (context, sequences) if it has sequence features.

    Args:
        advise: Marks the spec as inferred, so that an unknown key is an error. Given the records that failed,
            it returns what to add to the error.
        bare: The records are no Examples, but each the string or the packed numbers of the one feature.
        wrapped: Each is the Feature message of that.

    Attributes:
        in_step: Groups of fields, by number, that must be equally long in each record.
    """

    in_step: Sequence[Sequence[int]] = ()

    def __init__(
        self,
        features: Spec | None,
        sequence_features: Spec | None = None,
        advise: Callable[[Any], str] | None = None,
        bare: bool = False,
        wrapped: bool = False,
    ) -> None:
        self.fields = _compile("features", features, False)
        self.lists = None if sequence_features is None else _compile("sequence_features", sequence_features, True)
        self.features, self.sequence_features = snapshot(features), snapshot(sequence_features)
        self.advise, self.bare = advise, bare
        self.every = every = [*self.fields.values(), *(self.lists or {}).values()]
        self.columns: list[Column] = [column for field in every for column in field.columns]
        self.native = _native.Parser(self.columns, advise is not None, bare, wrapped)
        self.decoders = [field.decoder for field in every if field.decoder]
        self.heavy, self.warns = any(field.heavy for field in every), any(field.warns for field in every)
        self.direct = self.lists is None and all(field.direct for field in every)
        self.warned: set[str] = set()
        self._layouts = [Layout(dict, tuple(fields)) for fields in (self.fields, self.lists or {})]

    @property
    def light(self) -> bool:
        return not self.heavy and all(decoder.light for decoder in self.decoders)

    @property
    def spec(self) -> Any:
        context, lists = (
            {key: field.spec for key, field in fields.items()} for fields in (self.fields, self.lists or {})
        )
        return context if self.lists is None else (context, lists)

    def __eq__(self, other: Any) -> bool:
        if type(other) is not Parser or (self.advise, self.bare) != (other.advise, other.bare):
            return False
        return _native.identical((self.features, self.sequence_features), (other.features, other.sequence_features))

    def assemble(self, chunks: list[Chunk], count: int) -> Chunk:
        """The elements, from a chunk for each field."""
        context = Struct(self._layouts[0], chunks[: len(self.fields)], count)
        if self.lists is None:
            return context
        return Struct(_PAIR, [context, Struct(self._layouts[1], chunks[len(self.fields) :], count)], count)


@dataclasses.dataclass(frozen=True)
class Compiled:
    """A feature spec whose field is made already."""

    field: Field

    def _field(self, name: str) -> Field:
        return self.field


class LeafParser(Parser):
    """Parses to the value of one field, and not to a dict of it."""

    def __init__(self, field: Field, bare: bool = False, wrapped: bool = False) -> None:
        super().__init__({field.columns[0].name: Compiled(field)}, bare=bare, wrapped=wrapped)

    @property
    def spec(self) -> Any:
        return self.every[0].spec

    def __eq__(self, other: Any) -> bool:
        return self is other

    def assemble(self, chunks: list[Chunk], count: int) -> Chunk:
        return chunks[0]


def snapshot(spec: Any) -> Any:
    """A copy of a spec that later changes to the user's dict, shapes or defaults cannot reach."""
    if isinstance(spec, Mapping):
        return {key: snapshot(value) for key, value in spec.items()}
    if isinstance(spec, tuple):
        return tuple.__new__(type(spec), map(snapshot, spec))
    return copy.deepcopy(spec) if isinstance(spec, list | np.ndarray) else spec


_recent: list[Parser] = []


def parser_for(features: Spec | None, sequence_features: Spec | None = None) -> Parser:
    """A parser for the spec, compiled only if no recent call had an equal one."""
    for parser in _recent:
        if _native.identical(features, parser.features) and _native.identical(
            sequence_features, parser.sequence_features
        ):
            return parser
    plain = [dict(spec) if isinstance(spec, Mapping) else spec for spec in (features, sequence_features)]
    if type(plain[0]) is not type(features) or type(plain[1]) is not type(sequence_features):
        return parser_for(*plain)
    parser = Parser(features, sequence_features)
    _recent[:] = [parser, *_recent[:15]]
    return parser
