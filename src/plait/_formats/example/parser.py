"""A whole spec, compiled."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core.chunk import Array, Chunk, Finish, Struct
from plait._core.structure import Layout
from plait._formats.example.compile import compile_feature
from plait._formats.example.fields import Column, Field, Form

Spec = Mapping[str, Any]

_PAIR = Layout(tuple, (0, 1))
_DENSE = (Form.FIXED, Form.RAW, Form.LABELS)


def _compile(name: str, features: Any, in_list: bool) -> dict[str, Field]:
    if not isinstance(features, Mapping | None):
        raise TypeError(f"{name} must be a dict from keys to feature specs, not {type(features).__name__}.")
    return {key: compile_feature(key, feature, in_list) for key, feature in (features or {}).items()}


class Parser:
    """Parses to dicts, or to (context, sequences) if it has sequence features.

    Args:
        advise: Marks the spec as inferred, so that an unknown key is an error. Given the records that failed,
            it returns what to add to the error.
    """

    def __init__(
        self, features: Spec | None, sequence_features: Spec | None = None, advise: Callable[[Any], str] | None = None
    ) -> None:
        self.fields = _compile("features", features, False)
        self.lists = None if sequence_features is None else _compile("sequence_features", sequence_features, True)
        self.features, self.sequence_features = _snapshot(features), _snapshot(sequence_features)
        self.advise = advise
        every = [*self.fields.values(), *(self.lists or {}).values()]
        self.columns: list[Column] = [column for field in every for column in field.columns]
        self.native = _native.Parser(self.columns, advise is not None)
        self.readers = [field.reader for field in every if field.reader]
        self._heavy = any(field.heavy for field in every)
        self.direct = self.lists is None and all(field.direct for field in every)
        self.warned: set[str] = set()
        self._layouts = [Layout(dict, tuple(fields)) for fields in (self.fields, self.lists or {})]
        self._plain = not self.readers and all(field.finish is None for field in every)
        self._blendable: dict[tuple[Parser, Any], list[str] | None] = {}

    @property
    def light(self) -> bool:
        return not self._heavy and (not self.readers or all(reader.light for reader in self.readers))

    @property
    def spec(self) -> Any:
        context, lists = (
            {key: field.spec for key, field in fields.items()} for fields in (self.fields, self.lists or {})
        )
        return context if self.lists is None else (context, lists)

    def same_as(self, other: Parser) -> bool:
        specs = (self.features, self.sequence_features), (other.features, other.sequence_features)
        return self is other or (self.advise is other.advise and _native.identical(*specs))

    def assemble(self, columns: Sequence[Any], count: int, reading: Sequence[Finish] = ()) -> Chunk:
        """The chunk for what the native parser returned, and what the readers started."""
        chunks: list[Chunk] = []
        if self._plain:
            chunks += map(Array, columns)
        else:
            source, read = iter(columns), iter(reading)
            for field in (*self.fields.values(), *(self.lists or {}).values()):
                finish: Callable[..., Chunk] = next(read) if field.reader else field.finish or Array
                chunks.append(finish(*(next(source) for _ in field.columns)))
        context = Struct(self._layouts[0], chunks[: len(self.fields)], count)
        if self.lists is None:
            return context
        return Struct(_PAIR, [context, Struct(self._layouts[1], chunks[len(self.fields) :], count)], count)

    def column_of(self, key: str) -> int:
        """The place of a context feature's first column."""
        return next(at for at, column in enumerate(self.columns) if column is self.fields[key].columns[0])

    def blendable(self, other: Parser, keys: tuple[Any, ...] | None) -> list[str] | None:
        """The features that mixup blends, if the native parser can blend them all as it parses."""
        if (other, keys) not in self._blendable:
            names = (
                [key for key, field in self.fields.items() if field.spec.dtype is not bytes] if keys is None else keys
            )
            simple = self.lists is other.lists is None and not self._heavy and not self.readers
            fused = simple and all(self._floats(key, other) for key in names)
            self._blendable[other, keys] = list(dict.fromkeys(names)) if fused else None
        return self._blendable[other, keys]

    def _floats(self, key: Any, other: Parser) -> bool:
        fields = self.fields.get(key), other.fields.get(key)
        shapes = {field.spec.shape if field else None for field in fields}
        return len(shapes) == 1 and all(
            field
            and not (field.finish or field.reader)
            and field.columns[0].form in _DENSE
            and field.columns[0].dtype == np.float32
            for field in fields
        )


def _snapshot(spec: Any) -> Any:
    """A copy of a spec that later changes to the user's dict, shapes or defaults cannot reach."""
    if isinstance(spec, Mapping):
        return {key: _snapshot(value) for key, value in spec.items()}
    if isinstance(spec, tuple):
        return tuple.__new__(type(spec), map(_snapshot, spec))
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
