"""Giving types to cells of text, as in CSV files and the names of hive folders."""

from __future__ import annotations

import collections
import enum
from decimal import Decimal
from typing import Any

import numpy as np

from plait._core import faults
from plait._formats.table.arrow import compute, pa


class Kinds(enum.Flag):
    """What the cells of a column are. Empty ones are of no kind."""

    BOOLEAN = enum.auto()
    SMALL = enum.auto()  # an integer that float64 holds exactly
    LARGE = enum.auto()  # one that only int64 does
    HUGE = enum.auto()  # one that only uint64 does
    VAST = enum.auto()  # one that neither does
    NEGATIVE = enum.auto()
    REAL = enum.auto()
    GROUPED = enum.auto()  # digits with marks between them that are not the decimal one, as in 1,5 or 1,234.5
    TEXT = enum.auto()


NONE = Kinds(0)
_MANY_COLUMNS = 16
# A leading zero or plus sign marks a code, such as a telephone number. M is the decimal mark, and O the other one.
_WHOLE, _EXPONENT = r"(0|[1-9]\d*)", r"[eE][-+]?\d+"
_NOT_FINITE = "inf|Inf|INF|Infinity|nan|NaN|NAN"
_THOUSANDS = r"[1-9]\d{0,2}"
_GROUPED = (
    rf"{_WHOLE}O\d+({_EXPONENT})?",
    rf"{_THOUSANDS}(O\d{{3}})+(M\d+)?",
    rf"{_THOUSANDS}(M\d{{3}})+O\d+",
    rf"{_THOUSANDS}([ \x{{a0}}\x{{202f}}]\d{{3}})+(M|O)\d+",
)
_PATTERNS = {
    Kinds.SMALL: f"-?{_WHOLE}",
    Kinds.REAL: rf"[-+]?(({_WHOLE}M\d*|M\d+)({_EXPONENT})?|\d{_EXPONENT}|{_NOT_FINITE})",
    Kinds.BOOLEAN: "(?i:true|false)",
    Kinds.GROUPED: f"[-+]?({'|'.join(_GROUPED)})",
}


def trimmed(cells: Any) -> Any:
    return compute().ascii_trim(cells, " \t")


def kinds_of_range(low: int, high: int) -> Kinds:
    """Of the integers from one to the other."""
    if low < -(2**63) or high >= 2**64:
        return Kinds.VAST
    size = Kinds.HUGE if high >= 2**63 else Kinds.LARGE if max(high, -low) > 2**53 else Kinds.SMALL
    return size | (Kinds.NEGATIVE if low < 0 else NONE)


def _sized(integers: Any) -> Kinds:
    for kind in (pa.int64(), pa.uint64()):
        with faults.suppress(pa.ArrowInvalid):
            return kinds_of_range(*(end.as_py() for end in compute().min_max(integers.cast(kind)).values()))
    return Kinds.VAST


def kinds_of(cells: Any, decimal: str) -> Kinds:
    marks = {ord("M"): f"[{decimal}]", ord("O"): "[,]" if decimal == "." else "[.]"}
    functions, left, found = compute(), trimmed(cells), NONE
    left = left.filter(functions.not_equal(left, ""))
    for kind, pattern in _PATTERNS.items():
        if not len(left):
            break
        matches = functions.match_substring_regex(left, f"^({pattern.translate(marks)})$")
        if matches.true_count:
            found |= _sized(left.filter(matches)) if kind is Kinds.SMALL else kind
            left = left.filter(functions.invert(matches))
    return Kinds.TEXT if len(left) else found


def widened(kinds: list[Kinds], columns: list[Any], decimal: str) -> list[Kinds]:
    """The kinds of each column once it has these cells too."""
    alike, found = collections.defaultdict[Kinds, list[int]](list), list(kinds)
    for at, own in enumerate(kinds):
        if Kinds.TEXT not in own:
            alike[own].append(at)
    for own, places in alike.items():
        # In a wide table, one look at many columns costs far less than a look at each, and mostly finds nothing new.
        if own and len(places) > _MANY_COLUMNS:
            together = pa.concat_arrays([columns[at] for at in places])
            if kinds_of(together, decimal) in own:
                continue
        for at in places:
            found[at] |= kinds_of(columns[at], decimal)
    return found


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
    if kind == pa.null():
        return pa.nulls(len(cells))
    cells, functions = trimmed(cells), compute()
    if (empty := functions.equal(cells, "")).true_count:
        cells = functions.if_else(empty, None, cells)
    if decimal != "." and (stated is None or stated is Decimal or stated.kind in "iuf"):
        # Swapped, a point that groups thousands is an error, and not a fraction.
        cells = functions.replace_substring(functions.replace_substring(cells, ".", "·"), decimal, ".")
    if isinstance(stated, np.dtype) and stated.kind in "iu":
        cells = functions.replace_substring_regex(cells, r"^\+?(-?\d+)(\.0*)?$", r"\1")
        # Arrow would read 0xFF as the int8 -1. With a space it is an error.
        cells = functions.replace_substring_regex(cells, "^(0[xX])", r" \1")
    return cells if stated is not None else cells.cast(kind)
