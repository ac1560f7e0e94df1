"""TensorFlow's parsing functions, for use inside `map`. `Dataset.parse` is faster: it runs no Python per record."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._core import structure
from plait._core.chunk import Array, Chunk, Items, Struct, VarLen
from plait._core.collate import Style, start_batch
from plait._core.errors import ParseError
from plait._core.ragged import pad_rows
from plait._core.system.threads import thread_count
from plait._formats.example.fields import Field
from plait._formats.example.parsed import Parsed
from plait._formats.example.parser import Parser, Spec, parser_for


def as_record(value: Any) -> bytes:
    """A serialized record as bytes."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if not isinstance(value, bytes | bytearray | memoryview):
        found = f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else structure.describe(value)
        raise TypeError(f"A serialized record must be bytes, not {found}.")
    return bytes(value)


def _one(parser: Parser, serialized: Any) -> Any:
    record = serialized if type(serialized) is bytes else as_record(serialized)
    if parser.direct:
        return parser.native.single(record)
    try:
        return _many(parser, [record]).rows()[0]
    except ParseError as error:
        error.record = None
        raise


def _is_batch(serialized: Any) -> bool:
    return isinstance(serialized, list | tuple) or (isinstance(serialized, np.ndarray) and serialized.ndim > 0)


def _many(parser: Parser, serialized: Any) -> Chunk:
    records = serialized.tolist() if isinstance(serialized, np.ndarray) else list(serialized)
    if set(map(type, records)) != {bytes}:
        records = [as_record(record) for record in records]
    if parser.decoders:
        # Outside a pipeline nothing else sizes the pool.
        thread_count()
    return Parsed(parser, np.arange(len(records)), Items(records)).force()


def _columns(chunk: Chunk) -> list[Chunk]:
    return list(chunk.columns) if isinstance(chunk, Struct) else [chunk]


def _batch(chunk: Chunk, fields: dict[str, Field]) -> dict[str, Any]:
    batch: dict[str, Any] = {}
    for (key, field), column in zip(fields.items(), _columns(chunk), strict=True):
        if isinstance(column, VarLen) and field.padding is not None:
            batch[key] = pad_rows(column.values.values, column.values.row_splits, None, field.padding)
        elif isinstance(column, Array | VarLen):
            batch[key] = column.values
        else:
            batch[key] = start_batch(column.rows(), Style(), (key,))() if len(column) else np.empty(0, field.spec.dtype)
    return batch


def _example_parser(features: Spec) -> Parser:
    if not features:
        raise ValueError("features must name at least one feature. Dataset.parse() with no arguments infers them.")
    return parser_for(features)


def parse_single_example(serialized: bytes, features: Spec, example_names: Any = None) -> dict[str, Any]:
    """One Example as a dict. `example_names` is kept for TensorFlow's signature and has no effect.

    >>> from plait.io import FixedLenFeature, serialize_example
    >>> parse_single_example(serialize_example({"name": "a"}), {"name": FixedLenFeature((), bytes)})
    {'name': b'a'}
    """
    parsed: dict[str, Any] = _one(_example_parser(features), serialized)
    return parsed


def parse_example(serialized: Any, features: Spec, example_names: Any = None) -> dict[str, Any]:
    """A batch of Examples as a dict of batches. `example_names` has no effect.

    `VarLenFeature` and `RaggedFeature` give `Ragged`; `FixedLenSequenceFeature` is padded to the longest.

    >>> from plait.io import FixedLenFeature, serialize_example
    >>> parse_example([serialize_example({"x": n}) for n in (4, 5)], {"x": FixedLenFeature((), np.int64)})
    {'x': array([4, 5])}
    """
    if not _is_batch(serialized):
        return parse_single_example(serialized, features)
    parser = _example_parser(features)
    return _batch(_many(parser, serialized), parser.fields)


def _sequence_parser(context_features: Spec | None, sequence_features: Spec | None) -> Parser:
    if not context_features and not sequence_features:
        raise ValueError("context_features or sequence_features must name at least one feature.")
    return parser_for(context_features or {}, sequence_features or {})


def parse_single_sequence_example(
    serialized: bytes,
    context_features: Spec | None = None,
    sequence_features: Spec | None = None,
    example_name: Any = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """One SequenceExample as (context, sequences). `example_name` has no effect.

    >>> from plait.io import FixedLenSequenceFeature, serialize_example
    >>> record = serialize_example({}, {"x": [1, 2, 3]})
    >>> parse_single_sequence_example(record, None, {"x": FixedLenSequenceFeature((), np.int64)})
    ({}, {'x': array([1, 2, 3])})
    """
    context, sequences = _one(_sequence_parser(context_features, sequence_features), serialized)
    return context, sequences


def parse_sequence_example(
    serialized: Any,
    context_features: Spec | None = None,
    sequence_features: Spec | None = None,
    example_names: Any = None,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """A batch of SequenceExamples as (context, sequences, lengths). `example_names` has no effect.

    Each `FixedLenSequenceFeature` is padded with zeros, and has its steps per record in `lengths`.

    >>> from plait.io import FixedLenSequenceFeature, serialize_example
    >>> records = [serialize_example({}, {"x": steps}) for steps in ([1, 2], [3])]
    >>> _, sequences, lengths = parse_sequence_example(records, None, {"x": FixedLenSequenceFeature((), np.int64)})
    >>> sequences["x"].tolist(), lengths["x"].tolist()
    ([[1, 2], [3, 0]], [2, 1])
    """
    parser = _sequence_parser(context_features, sequence_features)
    lists = parser.lists or {}
    dense = [key for key, field in lists.items() if field.padding is not None]
    if not _is_batch(serialized):
        context, sequences = _one(parser, serialized)
        return context, sequences, {key: np.int64(len(sequences[key])) for key in dense}
    context, sequences = _columns(_many(parser, serialized))
    pairs = zip(lists, _columns(sequences), strict=True)
    lengths = {
        key: np.diff(column.values.row_splits) for key, column in pairs if key in dense and isinstance(column, VarLen)
    }
    return _batch(context, parser.fields), _batch(sequences, lists), lengths
