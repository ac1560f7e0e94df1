"""Calling a user's function on each element of a chunk, and saying where it failed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from plait._core.chunk import Chunk, Failure, Items, Positions, concat, map_pieces
from plait._core.errors import ParseError, WorkerError, place_name
from plait._core.faults import by_user, pass_on_interrupt
from plait._core.node import Run


def stage_name(operator: str, function: Any) -> str:
    """Such as ``map(decode)``."""
    return f"{operator}({getattr(function, '__name__', type(function).__name__)})"


def apply(function: Callable[..., Any], element: Any) -> Any:
    """Calls it as tf.data does: a plain tuple is unpacked into arguments."""
    return function(*element) if type(element) is tuple else function(element)


def copies_of(piece: Chunk) -> list[Any]:
    """The elements of a ready chunk that goes on afterwards, for a function that should only look at them."""
    return piece.take(np.arange(len(piece))).rows()


def check_result(result: Any) -> Any:
    if type(result) is list and any(isinstance(item, np.ndarray) and item.ndim for item in result):
        raise TypeError(
            "The function returned a list of arrays. Return a tuple for several values, or np.stack them for one."
        )
    return result


def call_each(run: Run, call: Callable[[Any], Any], arguments: Iterable[Any]) -> tuple[list[Any], bool]:
    """The results, with a `Failure` for each call that raised, and whether any did."""
    results, failed = [], False
    for argument in arguments:
        if run.stopped:
            run.check()
        try:
            results.append(call(argument))
        except Exception as error:
            results.append(Failure(by_user(error)))
            failed = True
    return results, failed


def annotate(error: Exception, stage: str, position: int, trace: Chunk | None = None, row: int = 0) -> None:
    """Adds a note that names the stage and the element, and gives a `ParseError` its file and record."""
    unplaced = isinstance(error, ParseError) and error.path is None
    within = (error.record or 0) if isinstance(error, ParseError) and unplaced else 0
    origin = None if trace is None else trace.origin(row, within)
    if origin is not None and isinstance(error, ParseError) and unplaced:
        error.path, error.record = origin
    note = f"plait: in {stage}, at element {position}" + (f" ({place_name(*origin)})" if origin else "")
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def with_failures(results: Items, stage: str, positions: Positions) -> Chunk:
    """Results among which are `Failure`s, as a chunk in which those are rows, with their notes."""
    parts: list[Chunk] = []
    start = 0
    for row, result in enumerate([*results.values, None]):
        if isinstance(result, Failure) or row == len(results):
            if start < row:
                parts.append(results.slice(start, row))
            start = row + 1
        if isinstance(result, Failure):
            if not isinstance(result.error, WorkerError):
                annotate(result.error, stage, int(positions[row]), results.source, row)
            parts.append(result)
    return concat(parts)


def convert_each(chunk: Chunk, convert: Callable[[Chunk, Positions], Chunk], stage: str, positions: Positions) -> Chunk:
    """Forces a chunk, and puts ``convert(piece, its positions)`` in the place of each sound piece.

    If that raises, the piece is converted a row at a time, so that only the elements at fault fail.
    """

    def attempt(piece: Chunk, first: int) -> Chunk:
        try:
            return convert(piece, positions[first : first + len(piece)])
        except Exception as error:
            pass_on_interrupt(error)
            if len(piece) == 1:
                annotate(error, stage, int(positions[first]), chunk.trace(), first)
                return Failure(error)
        return concat([attempt(piece.slice(row, row + 1), first + row) for row in range(len(piece))])

    return map_pieces(chunk, lambda piece, rows: attempt(piece, rows.start))
