"""`parse`: records to dicts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Items, Positions
from plait._core.collate import Batched, Style
from plait._core.episodes import Episodes
from plait._core.fused.columns import BYTES, Column
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run
from plait._core.ragged import splits_of
from plait._core.specs import TensorSpec
from plait._core.structure import Path
from plait._core.traits import Fusion, Lineage, Values, Work
from plait._formats.example.functions import as_record
from plait._formats.example.parsed import Parsed
from plait._formats.example.parser import Parser, Spec
from plait._media.decoder import Decoder
from plait._ops.batch.batch_specs import batch_spec
from plait._ops.transform.calls import convert_each
from plait._ops.transform.infer_spec import infer_parser

DECODING_ADVICE = (
    "Decoding is most of the work. Give it more cores, store the media at the size that you train on, or cache() after "
    "it if the decoded data fits in memory."
)


class Decoding(Elementwise):
    """A stage that may decode media."""

    fusion = Fusion.JOINS

    @lazy
    def decoders(self) -> list[Decoder]:
        raise NotImplementedError

    def _own_lineage(self) -> Lineage:
        return Lineage(sample_rates=frozenset(rate for decoder in self.decoders for rate in decoder.sample_rates))

    def notes(self) -> list[str]:
        return [decoder.note() for decoder in self.decoders if decoder.note]


class Parse(Decoding):
    name = "parse"
    values = Values.COMPUTED

    features: Spec | None
    sequence_features: Spec | None

    @property
    def inferred(self) -> bool:
        return self.features is None and self.sequence_features is None

    @lazy
    def parser(self) -> Parser:
        return infer_parser(self.input) if self.inferred else Parser(self.features, self.sequence_features)

    @lazy
    def work(self) -> Work:
        return Work.DECODES if self.decoders else Work.PLANS

    @lazy
    def free_spec(self) -> bool:
        return not self.inferred and (not self.batched or self.input.free_spec)

    @lazy
    def decoders(self) -> list[Decoder]:
        return [] if self.inferred else self.parser.decoders

    def _spec(self) -> Any:
        # Without a batch before it, the user's code is not run just to see whether records come singly.
        shape = self.input.spec.shape if self.batched or self.input.free_spec else ()
        if shape == () or (shape is None and not self.batched):
            return self.parser.spec
        return batch_spec(self.parser.spec, shape[0] if shape else None, Style())

    def advice(self, root: Node, account: Any) -> str:
        if not (self.parser.decoders or self.parser.heavy):
            return (
                "Name only the features that you use, and store large arrays as raw bytes (RawFeature), which are "
                "copied rather than decoded."
            )
        return DECODING_ADVICE

    def episodes(self, stepped: Sequence[Path], parser: Any) -> Episodes | None:
        return None if parser else self.input.episodes(stepped, self.parser)

    def likeness(self) -> Any:
        return self.like_input(self.parser)

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        records, bounds = chunk.unbatched() or (chunk, None)
        if isinstance(records, Column) and records.exact and records.spec == BYTES:
            parsed = Parsed(self.parser, positions if bounds is None else positions.repeat(np.diff(bounds)), records)
            return parsed if bounds is None else Batched(parsed, bounds, Style())
        return convert_each(chunk, functools.partial(_parse_values, self.parser), self.name, positions)


def _parse_values(parser: Parser, chunk: Chunk, positions: Positions) -> Chunk:
    """Parses bytes, or batches of bytes, that are already in memory."""
    trace, rows, bounds = chunk.trace(), chunk.rows(), None
    if all(isinstance(row, np.ndarray) and row.ndim == 1 and len(row) for row in rows):
        bounds = splits_of(list(map(len, rows))).tolist()
        trace = trace.source if isinstance(trace, Batched) else None
        positions, rows = np.repeat(positions, np.diff(bounds)), [record for row in rows for record in row]
    records = rows if set(map(type, rows)) == {bytes} else [as_record(row) for row in rows]
    parsed = Parsed(parser, positions, Items(records, True, source=trace))
    return parsed if bounds is None else Batched(parsed, bounds, Style())


def parse(node: Node, features: Any, sequence_features: Any) -> Node:
    if node.free_spec and not (isinstance(node.spec, TensorSpec) and node.spec.dtype is bytes):
        raise TypeError(f"parse needs a dataset of serialized records, but its elements are {node.spec}.")
    if features is None and sequence_features is None:
        return Parse(node, None, None)
    parser = Parser(features, sequence_features)
    if not (parser.fields or parser.lists):
        raise ValueError("The spec names no feature. Call parse() with no arguments to have it inferred.")
    return parse_with(node, parser)


def parse_with(node: Node, parser: Parser) -> Parse:
    parsed = Parse(node, parser.features, parser.sequence_features)
    parsed.__dict__["parser"] = parser
    return parsed
