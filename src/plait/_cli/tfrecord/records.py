"""Records one at a time, with no spec: for `head`, `view` and the samples of `inspect`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.errors import ParseError
from plait._core.fused.byte_column import ByteColumn
from plait._core.system.progress import progress
from plait._formats.example.survey import KeyStats, Survey
from plait._formats.tfrecord.reading import stream
from plait._storage.data_file import DataFile
from plait.io import VarLenFeature, parse_single_sequence_example


class Record(NamedTuple):
    file: str
    number: int  # in that file
    data: bytes
    example: Example | None = None  # in the place of the data, for an element that is not bytes


class Example(NamedTuple):
    """All that an Example or a SequenceExample holds. A key that has no kind gives None."""

    features: dict[str, NDArray[Any] | None]
    lists: dict[str, list[NDArray[Any]]]


def records_from(sources: Sequence[DataFile], start: int, count: int) -> Iterator[Record]:
    """Reads in order and builds no index, so that damage further on is no obstacle."""
    with contextlib.ExitStack() as skipping:
        advance = skipping.enter_context(progress("Skipping", start, "records"))
        lots = (lot for source in sources for lot in stream(source))
        while count and (lot := next(lots, None)) is not None:
            rows = range(len(lot))[start : start + count]
            start, count = max(start - len(lot), 0), count - len(rows)
            advance(len(lot))
            for row in rows:
                skipping.close()
                name, number = lot.place(row)
                yield Record(name, number, ByteColumn(lot).slice(row, row + 1).rows()[0])


def decode(record: bytes) -> Example | None:
    """The record's values, or None if it is some other message."""
    survey = Survey.of_records(_native.Spans.of_bytes([record]))
    if survey.is_foreign:
        return None
    specs = _any_length(survey.features), _any_length(survey.lists)
    try:
        context, lists = parse_single_sequence_example(record, *specs) if any(specs) else ({}, {})
    except ParseError:
        # The steps of a feature list have several kinds, which no reader accepts.
        return None
    return Example(
        {key: context.get(key) for key in sorted(survey.features)},
        {
            key: list(lists[key]) if key in lists else [np.zeros(0)] * stats.steps[1]
            for key, stats in sorted(survey.lists.items())
        },
    )


def _any_length(keys: dict[str, KeyStats]) -> dict[str, Any]:
    return {key: VarLenFeature(stats.dtype) for key, stats in keys.items() if stats.typed}
