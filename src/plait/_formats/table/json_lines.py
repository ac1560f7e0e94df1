"""`JSONLinesDataset`. PyArrow parses; Python's own parser takes the blocks that it refuses or might get wrong."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np

from plait._core import faults
from plait._core.errors import DataLossError, ParseError, clip, warn
from plait._core.node import Node
from plait._core.system.extras import require
from plait._formats.table.arrow import is_list, pa, types
from plait._formats.table.columns import Choice, as_choice
from plait._formats.table.files import ArrowFiles, Lot, find_tables, lots_of
from plait._formats.table.json_types import MaybeRoundedError, Shape, ShapeError, Shapes
from plait._formats.table.source import Survey
from plait._formats.table.text import SurveyOpener, blocks_of, last_line_end, utf8
from plait._runtime.threads import Check
from plait._storage.opening import FileSet
from plait._storage.paths import has_ending

arrow_json = require("pyarrow.json", "Reading JSON Lines", "pyarrow", "arrow")

ENDINGS = (".jsonl", ".ndjson", ".json")
_LINE_START = re.compile(rb"\n[ \t\r]*+([^\n])")
_KEY = re.compile(rb'"([^"]*+)"\s*+:')
_NOT_NESTING = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = bytes.maketrans(b'[{]}"', b"\1\1\xff\xff\0")
_MOST_ARROW_DEPTH = 200
# So many bytes at a block's end may bring so many keys that its start lacks.
_SAMPLE_BYTES, _MOST_NEW_KEYS = 1 << 15, 50
_MOST_NAMES = 100  # of all a file's keys, kept for the error that lists them

_AS_VALUES = json.JSONDecoder()
# Fractions keep their digits until it is known what their column wants.
_AS_WRITTEN = json.JSONDecoder(parse_float=str, parse_constant=str)


def _blocks(name: str, file: BinaryIO, advance: Callable[[int], None]) -> Iterator[tuple[int, bytes]]:
    """Whole lines that end in LF, with the number of the first."""
    line, pieces = 1, utf8(name, file, None, "JSON must be saved as UTF-8.", advance)
    for block in blocks_of(name, pieces, last_line_end):
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not block.isspace():
            yield line, block
        line += block.count(b"\n")


def _depth(block: bytes) -> int:
    """How deeply brackets are nested, outside strings."""
    if b"\\" in block:
        block = block.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = np.frombuffer(block.translate(_STEPS, _NOT_NESTING), np.int8)
    in_string = np.logical_xor.accumulate(steps == 0)
    return int(steps[~in_string].cumsum(dtype=np.int32).max(initial=0))


def _keys_keep_changing(block: bytes) -> bool:
    """As where objects are maps from ids. Arrow would make a whole column for each key."""
    first, last = (set(_KEY.findall(part)) for part in (block[:_SAMPLE_BYTES], block[-_SAMPLE_BYTES:]))
    return len(last - first) > _MOST_NEW_KEYS


def _by_arrow(block: bytes, schema: Any = None) -> Any:
    """The table, or None. With no schema Arrow takes every key, and recurses as deep as the text is nested."""
    starts = _LINE_START.findall(b"\n" + block)
    if starts.count(b"{") < len(starts):
        return None
    if schema is None and (_depth(block) > _MOST_ARROW_DEPTH or _keys_keep_changing(block)):
        return None
    reading = arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    parsing = arrow_json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore")
    with faults.suppress(pa.ArrowException):
        table = arrow_json.read_json(pa.BufferReader(block), reading, parsing)
        table.validate()
        # Arrow lets objects share a line, or span several.
        return table if len(table) == len(starts) else None
    return None


def _object(text: bytes, decoder: json.JSONDecoder) -> dict[str, Any]:
    # Files that were joined have marks between them.
    value = decoder.decode(text.decode().removeprefix("\ufeff"))
    if not isinstance(value, dict):
        raise ValueError(f"it holds {'an array' if isinstance(value, list) else 'a single value'}")
    return value


def _refusal(name: str, line: int, text: bytes, unended: bool, error: Exception) -> Exception:
    reason, start = clip(str(error), 80), text.strip()
    if isinstance(error, json.JSONDecodeError):
        reason = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        if unended and start.startswith(b"{") and not start.endswith(b"}"):
            return DataLossError(f"the file ends inside the object in line {line}", name)
    document = " The file looks like one JSON document." if start == b"{" or start.startswith(b"[") else ""
    return ParseError(f"line {line} is not one whole JSON object: {reason}.{document}", name)


def _objects(name: str, first: int, block: bytes, decoder: json.JSONDecoder) -> Iterator[tuple[int, dict[str, Any]]]:
    """With the numbers of their lines."""
    lines = block.split(b"\n")
    for line, text in enumerate(lines, first):
        # DOS programs end a file with Ctrl-Z.
        if text.strip(b" \t\x1a"):
            try:
                value = _object(text, decoder)
            except (ValueError, RecursionError) as error:
                raise _refusal(name, line, text, line == first + len(lines) - 1, error) from None
            yield line, value


def _survey(choice: Choice, name: str, file: BinaryIO, advance: Callable[[int], None]) -> dict[str, Any]:
    """The number of rows, the shape of what is wanted of them, and the first of all their keys."""
    shapes, shape, rows, names = Shapes(choice), dict[str, Shape](), 0, dict[str, None]()
    for first, block in _blocks(name, file, advance):
        # What goes wrong here is found again below, with its line.
        with faults.suppress(MaybeRoundedError, ShapeError):
            if (table := _by_arrow(block)) is not None and table.num_columns:
                shape = shapes.join(shape, shapes.of_array(table.to_struct_array().combine_chunks()))
                rows += len(table)
                names |= dict.fromkeys(table.schema.names[:_MOST_NAMES])
                continue
        for line, row in _objects(name, first, block, _AS_VALUES):
            try:
                shape = shapes.join(shape, shapes.of_value(row))
            except ShapeError as error:
                raise error.located(name, f"in line {line}") from None
            rows += 1
            if len(names) < _MOST_NAMES:
                names |= dict.fromkeys(row)
    return {"rows": rows, "names": [*names], "shape": shape}


def _without_nulls(kind: Any) -> Any:
    """Arrow's parser miscounts lists of nulls, so they are parsed as text."""
    if types.is_struct(kind):
        return pa.struct({field.name: _without_nulls(field.type) for field in kind})
    if is_list(kind):
        return pa.list_(_without_nulls(kind.value_type))
    return pa.string() if types.is_null(kind) else kind


def _fitter(kind: Any) -> Callable[[Any], Any]:
    """What turns a value that was parsed `_AS_WRITTEN` into one of this type."""
    if types.is_struct(kind):
        fields = {field.name: _fitter(field.type) for field in kind}
        return lambda value: value and {key: fields[key](part) for key, part in value.items() if key in fields}
    if is_list(kind):
        fit = _fitter(kind.value_type)
        return lambda value: value and [fit(item) for item in value]
    if types.is_floating(kind):
        return lambda value: None if value is None else float(value)
    if types.is_string(kind):
        return lambda value: value if isinstance(value, str | None) else json.dumps(value)
    return lambda value: value


def _by_python(name: str, first: int, block: bytes, kind: Any) -> Lot:
    fit = _fitter(kind)
    rows = {line: fit(row) for line, row in _objects(name, first, block, _AS_WRITTEN)}
    try:
        columns = pa.array(list(rows.values()), kind).flatten()
    except UnicodeEncodeError:
        line = next(line for line, row in rows.items() if _has_surrogate(json.dumps(row, ensure_ascii=False)))
        raise ParseError(f"line {line} has half of a surrogate pair, which is not text.", name) from None
    return dict(zip(kind.names, columns, strict=True)), len(rows)


def _has_surrogate(text: str) -> bool:
    return bool(re.search("[\ud800-\udfff]", text))


class JSONLinesFiles(ArrowFiles):
    name, sparse = "JSONLinesDataset", True

    def look(self) -> Survey:
        settings = self.choice.paths, list(self.choice.dtypes)
        survey = functools.partial(_survey, self.choice)
        surveys = FileSet(SurveyOpener, self.files, settings, survey).open_all("Reading types")
        shapes, shape = Shapes(self.choice), dict[str, Shape]()
        for file, found in zip(self.files, surveys, strict=True):
            if _has_surrogate(json.dumps([found["shape"], found["names"]], ensure_ascii=False)):
                raise ParseError("a key has half of a surrogate pair, which is not text.", file.name)
            try:
                shape = shapes.join(shape, found["shape"])
            except ShapeError as error:
                raise error.located(file.name, "in this file") from None
        kind = shapes.arrow_type(shape)
        form = self.form_for({field.name: field.type for field in kind}, [found["names"] for found in surveys])
        return Survey(form, [[found["rows"]] for found in surveys], [_without_nulls(kind)] * len(surveys))

    def lots(self, file: int, group: int, check: Check) -> Iterator[Lot]:
        source, kind = self.files[file], self.survey.details[file]
        schema = pa.schema(list(kind))
        with source.open(check) as opened:
            for first, block in _blocks(source.name, opened, lambda _: check()):
                if len(schema) and (table := _by_arrow(block, schema)) is not None:
                    yield from lots_of(table.to_batches())
                else:
                    yield _by_python(source.name, first, block, kind)


def json_lines_files(names: Any, columns: Any, fill: Any, options: Any) -> Node:
    files, partitions = find_tables(names, options, ENDINGS)
    plain = [file.name for file in files if has_ending(file.name, (".json",))]
    if 0 < len(plain) < len(files):
        warn(f"{plain[0]} is read as rows too. If it only describes the others, name them by a pattern, as '*.jsonl'.")
    return JSONLinesFiles(files, partitions, as_choice(columns, fill))
