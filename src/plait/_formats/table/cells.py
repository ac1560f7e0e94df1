"""Giving types to cells of text, as in CSV files and the names of hive folders."""

from __future__ import annotations

import enum
from decimal import Decimal
from typing import Any

import numpy as np

from plait._formats.table.arrow import compute, pa


class Kinds(enum.Flag):
    """What the cells of a column are. Empty ones are of no kind."""

    BOOLEAN = enum.auto()
    SMALL = enum.auto()  # an integer that float64 holds exactly
    LARGE = enum.auto()  # one that only int64 does
    HUGE = enum.auto()  # one that only uint64 does
    NEGATIVE = enum.auto()
    REAL = enum.auto()
    GROUPED = enum.auto()  # digits with marks between them that are not the decimal one, as in 1,5 or 1,234.5
    TEXT = enum.auto()


NONE = Kinds(0)
# A leading zero or plus sign marks a code, such as a telephone number.
_INTEGER = r"-?(0|[1-9]\d*)"
_REAL = r"[-+]?(((0|[1-9]\d*)M\d*|M\d+)([eE][-+]?\d+)?|\d[eE][-+]?\d+|inf|Inf|INF|Infinity|nan|NaN|NAN)"
_GROUPED = r"[-+]?((0|[1-9]\d*)O\d+([eE][-+]?\d+)?|[1-9]\d{0,2}(O\d{3})+(M\d+)?|[1-9]\d{0,2}(M\d{3})+O\d+)"


def _trimmed(cells: Any) -> Any:
    return compute().ascii_trim(cells, " \t")


def _sized(integers: Any) -> Kinds:
    for kind in (pa.int64(), pa.uint64()):
        try:
            low, high = (end.as_py() for end in compute().min_max(integers.cast(kind)).values())
        except pa.ArrowInvalid:
            continue
        size = Kinds.HUGE if high >= 2**63 else Kinds.LARGE if max(high, -low) > 2**53 else Kinds.SMALL
        return size | (Kinds.NEGATIVE if low < 0 else NONE)
    return Kinds.TEXT


def kinds_of(cells: Any, decimal: str) -> Kinds:
    marks = {ord("M"): f"[{decimal}]", ord("O"): "[,]" if decimal == "." else "[.]"}
    left, found = _trimmed(cells), NONE
    patterns = {
        NONE: "",
        Kinds.SMALL: _INTEGER,
        Kinds.REAL: _REAL,
        Kinds.BOOLEAN: "(?i:true|false)",
        Kinds.GROUPED: _GROUPED,
    }
    for kind, pattern in patterns.items():
        matches = compute().match_substring_regex(left, f"^({pattern.translate(marks)})$")
        if matches.true_count:
            found |= _sized(left.filter(matches)) if kind is Kinds.SMALL else kind
            left = left.filter(compute().invert(matches))
        if not len(left):
            return found
    return Kinds.TEXT


def column_type(kinds: Kinds, stated: Any) -> Any:
    """Arrow's type for them. It is text if no other keeps every value."""
    if stated is not None or not kinds:
        return pa.string()
    for kind, holds in (
        (pa.bool_(), Kinds.BOOLEAN),
        (pa.int64(), Kinds.SMALL | Kinds.LARGE | Kinds.NEGATIVE),
        (pa.uint64(), Kinds.SMALL | Kinds.LARGE | Kinds.HUGE),
        (pa.float64(), Kinds.SMALL | Kinds.NEGATIVE | Kinds.REAL),
    ):
        if kinds in holds:
            return kind
    return pa.string()


def typed(cells: Any, kind: Any, stated: Any, decimal: str) -> Any:
    """The cells as values of this type. For a dtype that was `stated` they stay text, ready to be cast."""
    if stated is str or stated is bytes or (stated is None and kind == pa.string()):
        return cells
    cells, functions = _trimmed(cells), compute()
    cells = functions.if_else(functions.equal(cells, ""), None, cells)
    if decimal != "." and (stated is None or stated is Decimal or stated.kind == "f"):
        # Swapped, a point that groups thousands is an error, and not a fraction.
        cells = functions.replace_substring(functions.replace_substring(cells, ".", "·"), decimal, ".")
    if isinstance(stated, np.dtype) and stated.kind in "iu":
        cells = functions.replace_substring_regex(cells, r"^\+?(-?\d+)(\.0*)?$", r"\1")
    return cells if stated is not None else cells.cast(kind)
