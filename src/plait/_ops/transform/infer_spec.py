"""Inferring a spec from the records themselves."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from plait import _native
from plait._core.chunk import Chunk, Failure, Items, Origin, pieces
from plait._core.errors import DataLossError
from plait._core.faults import Fault, fault_of, pass_on_interrupt, suppress
from plait._core.fused.byte_column import ByteColumn
from plait._core.node import Node, Run
from plait._core.traits import Values
from plait._formats.example.functions import as_record
from plait._formats.example.parser import Parser
from plait._formats.example.survey import Survey, foreign_error, spec_source
from plait._formats.tfrecord.reading import stream
from plait._ops.sources.records import RecordFiles
from plait._storage import cache_folder
from plait._storage.span_tables import Table

SURVEY_BYTES = 256 << 20
# Of a stream that is not of files, which may be slow and endless.
MOST_STREAMED = 100_000
_SPREAD_RUNS = 256


def _sources(node: Node) -> list[RecordFiles] | None:
    """The record files that a pipeline draws on, if it only chooses among their records."""
    if node.values < Values.SOME:
        return None if (files := node.record_set()) is None else [files]
    found = [_sources(part) for part in node.inputs]
    return None if None in found else [source for sources in found for source in sources or ()]


class _Surveyor:
    """Surveys chunks of records. It passes over damaged ones, which are reported when they are read."""

    def __init__(self) -> None:
        self.native = _native.Surveyor()
        self.bytes = self.records = 0
        self.foreign: Origin | None = None
        self.first = Origin(None, 0)

    def add(self, chunk: Chunk) -> None:
        if not self.records and (trace := chunk.trace()):
            self.first = trace.origin(0) or self.first
        spans = chunk.spans if isinstance(chunk, ByteColumn) else _native.Spans.of_bytes(chunk.rows())
        try:
            first_foreign = self.native.add(spans)
        except DataLossError:
            for piece in pieces(chunk):
                if not isinstance(piece, Failure):
                    self.add(piece)
            return
        if first_foreign is not None and self.foreign is None:
            trace = chunk.trace()
            self.foreign = (trace and trace.origin(first_foreign)) or Origin(None, self.records + first_foreign)
        self.records += len(chunk)
        self.bytes += spans.nbytes + (0 if isinstance(chunk, ByteColumn) else 16 * len(chunk))

    def result(self) -> Survey:
        survey = Survey.of(self.native.report())
        # A stray record is an error when it is reached; a file of other messages is one now.
        if survey.is_foreign:
            raise foreign_error(*(self.foreign or self.first))
        return survey


def _survey_in_order(source: RecordFiles) -> _Surveyor | None:
    """A survey of all the records, made with no index; None if they turn out to be too many."""
    surveyor = _Surveyor()
    for file in source.files:
        try:
            for records in stream(file):
                surveyor.add(ByteColumn(records))
                if surveyor.bytes > SURVEY_BYTES:
                    return None
        except DataLossError:
            if not surveyor.records:
                raise
    return surveyor


def _spread(table: Table) -> Iterator[Chunk]:
    """All the records, or about `SURVEY_BYTES` of them in evenly spaced runs."""
    total = len(table)
    wanted = max(1, min(total, total * SURVEY_BYTES // max(table.nbytes, 1))) if total else 0
    runs = min(_SPREAD_RUNS, wanted)
    for run in range(runs):
        size = wanted * (run + 1) // runs - wanted * run // runs
        start = wanted * run // runs + (total - wanted) * run // max(runs - 1, 1)
        yield ByteColumn(table.spans(np.arange(start, start + size, dtype=np.int64)))


def survey_files(source: RecordFiles) -> Survey:
    """The survey of the files, from the cache if none of them has changed."""
    identity = "survey", source.skip_damage, [file.identity for file in source.files]
    path = cache_folder.entry(identity, [SURVEY_BYTES, *(file.version() for file in source.files)], "survey")
    with suppress(OSError, ValueError), open(path, "rb") as stored:
        checksum, _, text = stored.read().partition(b"\n")
        if checksum == b"1 %d" % zlib.crc32(text):
            return Survey.of(json.loads(text))
    small = not source.skip_damage and sum(file.size for file in source.files) <= SURVEY_BYTES
    surveyor = _survey_in_order(source) if small else None
    if surveyor is None:
        surveyor = _Surveyor()
        for chunk in _spread(source.table):
            surveyor.add(chunk)
    survey = surveyor.result()
    text = json.dumps(survey).encode()
    cache_folder.store(path, b"1 %d\n" % zlib.crc32(text), text)
    return survey


def _survey_stream(node: Node) -> Survey:
    """The survey of the start of epoch 0."""
    surveyor, run, count, in_memory = _Surveyor(), Run(node), 1, 0
    with contextlib.closing(run.open(node, 0)) as cursor:
        while surveyor.bytes < SURVEY_BYTES and in_memory < MOST_STREAMED:
            try:
                chunk = cursor.read(count := min(2 * count, 1024))
            except Exception as error:
                pass_on_interrupt(error, even_in_users=True)
                # An element's own error is met again, in its place, when the records are read.
                if not surveyor.records or fault_of(error) is not Fault.ELEMENT:
                    raise
                break
            if chunk is None:
                break
            if isinstance(chunk, ByteColumn):
                surveyor.add(chunk)
                continue
            in_memory += len(chunk)
            for piece in pieces(chunk):
                if not isinstance(piece, Failure):
                    rows = [
                        as_record(item)
                        for row in piece.rows()
                        for item in (row.flat if isinstance(row, np.ndarray) else [row])
                    ]
                    surveyor.add(Items(rows, source=piece.trace() if len(rows) == len(piece) else None))
    return surveyor.result()


def _survey(node: Node) -> Survey:
    sources = _sources(node)
    if sources and len({source.skip_damage for source in sources}) == 1:
        files = tuple(dict.fromkeys(file for source in sources for file in source.files))
        return survey_files(sources[0] if len(set(sources)) == 1 else RecordFiles(files, sources[0].skip_damage))
    # Neither a shuffle nor a repeat changes which records there are.
    while node.values >= Values.ALL:
        node = node.inputs[0]
    return _survey_stream(node)


def infer_parser(node: Node) -> Parser:
    """A parser for the records of a dataset, whose errors come with a spec to paste."""
    survey = _survey(node)

    def advise(records: Any) -> str:
        wider = spec_source(*survey.including(records).spec())
        return f"\nThe spec was inferred from {survey.records} records. To set your own, start from:\n{wider}"

    return Parser(*survey.spec(), advise=advise)
