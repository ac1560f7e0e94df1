"""`JSONLinesDataset`. PyArrow parses; Python's own parser takes the blocks that it refuses or might round."""

from __future__ import annotations

import base64
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from plait._core import faults
from plait._core.errors import ParseError, clip, printable
from plait._core.node import Node
from plait._core.structure import Path
from plait._core.system.extras import require
from plait._formats.table.arrow import MOST_DEPTH, compute, is_list, pa, types, unified_fields
from plait._formats.table.columns import Choice, as_choice
from plait._formats.table.files import ArrowFiles, Lot, find_tables, lots_of
from plait._formats.table.forms import column_name
from plait._formats.table.source import Survey
from plait._formats.table.text import SurveyOpener, blocks_of, utf8
from plait._runtime.threads import Check
from plait._storage.opening import Batch

arrow_json = require("pyarrow.json", "Reading JSON Lines", "pyarrow", "arrow")

ENDINGS = (".jsonl", ".ndjson", ".json")
_NOT_AN_OBJECT = re.compile(rb"\n[ \t\r]*+[^{\n]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTHS = bytes.maketrans(b"[{]}", b"\1\1\xff\xff")
# In a survey, these stand for integers that float64 holds exactly, and for a column whose floats would round others.
_SMALL, _ROUNDS = pa.int32(), pa.float16()


def _blocks(name: str, file: BinaryIO, advance: Callable[[int], None]) -> Iterator[tuple[int, bytes]]:
    """Whole lines, with the number of the first."""
    line, pieces = 1, utf8(name, file, None, "JSON must be saved as UTF-8.", advance)
    for block in blocks_of(name, pieces, lambda text: text.rfind(b"\n") + 1):
        if block.strip():
            yield line, block if b"\n" in block else block.replace(b"\r", b"\n")
        line += block.count(b"\n")


def _by_arrow(block: bytes, schema: Any = None) -> Any:
    """The table, or None. Without a schema, Arrow would recurse as deep as the text is nested."""
    depths = np.frombuffer(block.translate(_DEPTHS, _NOT_BRACKETS) if schema is None else b"", np.int8)
    if _NOT_AN_OBJECT.search(b"\n" + block) or depths.cumsum().max(initial=0) > 1000:
        return None
    parsing = arrow_json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore")
    with faults.suppress(pa.ArrowException):
        (
            table := arrow_json.read_json(
                pa.BufferReader(block), arrow_json.ReadOptions(False, len(block) + 1), parsing
            )
        ).validate()
        return table
    return None


def _objects(name: str, first: int, block: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(block.split(b"\n"), first):
        try:
            if text.strip():
                if not isinstance(value := json.loads(text), dict):
                    raise ValueError(f"it holds {'an array' if isinstance(value, list) else 'a single value'}")
                yield line, value
        except (ValueError, RecursionError) as error:
            whole = " The file looks like one JSON document." * (
                text.strip() in (b"{", b"[") or text.lstrip()[:1] == b"["
            )
            reason = (
                f"{error.msg} at column {error.colno}"
                if isinstance(error, json.JSONDecodeError)
                else clip(str(error), 80)
            )
            raise ParseError(f"line {line} is not one whole JSON object: {reason}.{whole}", name) from None


def _type_of_value(value: Any, path: Path, depth: int = 0) -> Any:
    if depth > MOST_DEPTH:
        raise TypeError(path[:1], "too deep", f"nested more than {MOST_DEPTH} deep")
    if isinstance(value, dict):
        return pa.struct({key: _type_of_value(part, (*path, key), depth + 1) for key, part in value.items()})
    if isinstance(value, list):
        kinds = {_type_of_value(item, path, depth + 1): None for item in value}
        return pa.list_(functools.reduce(lambda a, b: _joined({"": a}, {"": b}, path)[""], kinds, pa.null()))
    if type(value) is int:
        return (
            _SMALL
            if abs(value) <= 2**53
            else pa.int64()
            if -(2**63) <= value < 2**63
            else pa.uint64()
            if 0 < value < 2**64
            else _ROUNDS
        )
    return {bool: pa.bool_(), float: pa.float64(), str: pa.string()}.get(type(value), pa.null())


def _type_of_array(array: Any) -> Any:
    """Raises OverflowError if a float in it may have been an integer."""
    kind = array.type
    if types.is_struct(kind):
        return pa.struct(dict(zip(kind.names, map(_type_of_array, array.flatten()), strict=True)))
    if is_list(kind):
        return pa.list_(_type_of_array(array.values))
    if types.is_integer(kind) or types.is_floating(kind):
        large = max(abs(end.as_py() or 0) for end in compute().min_max(array).values()) >= 2**53
        if large and types.is_floating(kind):
            raise OverflowError
        return kind if large or types.is_floating(kind) else _SMALL
    # Text that looks like a time stays text.
    return pa.string() if types.is_timestamp(kind) else kind


def _joined(first: Mapping[str, Any], second: Mapping[str, Any], path: Path = ()) -> dict[str, Any]:
    """As `unified_fields`, noting where floats meet integers that they cannot hold."""

    def join(a: Any, b: Any, path: Path) -> Any:
        if types.is_struct(a) and types.is_struct(b):
            return pa.struct(_joined({one.name: one.type for one in a}, {one.name: one.type for one in b}, path))
        if is_list(a) and is_list(b):
            return pa.list_(join(a.value_type, b.value_type, path))
        if a != b and {a, b} <= {pa.float64(), pa.int64(), pa.uint64(), _ROUNDS, _SMALL}:
            return (
                _ROUNDS
                if _ROUNDS in (a, b) or (pa.float64() in (a, b) and _SMALL not in (a, b))
                else a
                if b == _SMALL
                else b
                if a == _SMALL
                else pa.uint64()
            )
        return unified_fields({path[-1]: a}, {path[-1]: b}, path[:-1])[path[-1]]

    null = pa.null()
    return {
        key: join(first.get(key, null), second.get(key, null), (*path, key) if key or not path else path)
        for key in {**first, **second}
    }


def _mixed(error: TypeError, name: str, where: str) -> ParseError:
    before, now = (printable(str(part)).replace("int32", "int64") for part in error.args[1:])
    reason = f"is {now} {where}" + f", but {before} before that" * (before != "too deep")
    return ParseError(
        f"{reason}. A column has one type; leave it out by naming the others in columns.",
        name,
        None,
        column_name(error.args[0]),
    )


def _survey(wanted: list[Any] | None, name: str, file: BinaryIO, advance: Callable[[int], None]) -> dict[str, Any]:
    fields, rows, names = dict[str, Any](), 0, dict[str, None]()
    for first, block in _blocks(name, file, advance):
        with faults.suppress(OverflowError, TypeError):
            if (table := _by_arrow(block)) is not None:
                own = {
                    key: _type_of_array(table[key].combine_chunks())
                    for key in table.schema.names
                    if wanted is None or key in wanted
                }
                fields, rows, names = (
                    _joined(fields, own),
                    rows + len(table),
                    names | dict.fromkeys(table.schema.names[:100]),
                )
                continue
        for line, row in _objects(name, first, block):
            try:
                own = {
                    key: _type_of_value(value, (key,)) for key, value in row.items() if wanted is None or key in wanted
                }
                fields = fields if all(fields.get(key) == kind for key, kind in own.items()) else _joined(fields, own)
            except TypeError as error:
                raise _mixed(error, name, f"in line {line}") from None
            rows, names = rows + 1, names if len(names) > 100 else names | dict.fromkeys(row)
    return {"rows": rows, "names": [*names], "schema": base64.b64encode(pa.schema(fields).serialize()).decode()}


def _as_parsed(kind: Any, path: Path, choice: Choice) -> Any:
    """The type to parse a surveyed column as."""
    if types.is_struct(kind):
        return pa.struct(
            {
                field.name: _as_parsed(field.type, (*path, field.name), choice)
                for field in kind
                if choice.wants((*path, field.name))
            }
        )
    if is_list(kind):
        return pa.list_(_as_parsed(kind.value_type, path, choice))
    if kind == _ROUNDS and getattr(choice.dtype(path), "kind", "") != "f":
        raise ValueError(
            f"The column {printable(column_name(path))!r} has integers that neither int64 nor, beside its other "
            "numbers, float64 holds exactly. State np.float64 for it in columns to have them rounded, or leave it out."
        )
    return {_SMALL: pa.int64(), _ROUNDS: pa.float64()}.get(kind, kind)


def _without_nulls(kind: Any) -> Any:
    """Arrow's parser miscounts lists of nulls, so they are parsed as text."""
    if types.is_struct(kind):
        return pa.struct({field.name: _without_nulls(field.type) for field in kind})
    return pa.list_(_without_nulls(kind.value_type)) if is_list(kind) else pa.string() if types.is_null(kind) else kind


def _as_floats(value: Any, kind: Any) -> Any:
    """The value with floats for the integers where its type has floats."""
    if isinstance(value, dict):
        return {field.name: _as_floats(value.get(field.name), field.type) for field in kind}
    if isinstance(value, list):
        return [_as_floats(item, kind.value_type) for item in value]
    return float(value) if type(value) is int and types.is_floating(kind) else value


class JSONLinesFiles(ArrowFiles):
    name, sparse = "JSONLinesDataset", True

    def look(self) -> Survey:
        wanted = self.choice.names
        surveys = Batch(SurveyOpener, self.files, wanted, functools.partial(_survey, wanted)).open_all("Reading types")
        fields: dict[str, Any] = {}
        for file, found in zip(self.files, surveys, strict=True):
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(found["schema"])))
            try:
                fields = _joined(fields, {field.name: field.type for field in schema})
            except TypeError as error:
                raise _mixed(error, file.name, "in this file") from None
        fields = {name: _as_parsed(kind, (name,), self.choice) for name, kind in fields.items()}
        form = self.form_for(fields, [found["names"] for found in surveys])
        return Survey(form, [[found["rows"]] for found in surveys], [_without_nulls(pa.struct(fields))] * len(surveys))

    def lots(self, file: int, group: int, check: Check) -> Iterator[Lot]:
        source, kind = self.files[file], self.survey.details[file]
        own = pa.schema(field for field in kind)
        with source.open(check) as opened:
            for first, block in _blocks(source.name, opened, lambda _: check()):
                if (table := _by_arrow(block, own) if len(own) else None) is not None:
                    yield from lots_of(table.to_batches())
                    continue
                rows = [_as_floats(row, kind) for _, row in _objects(source.name, first, block)]
                try:
                    yield dict(zip(kind.names, pa.array(rows, kind).flatten(), strict=True)), len(rows)
                except (pa.ArrowException, ValueError, OverflowError) as error:
                    raise ParseError(
                        f"a value from line {first} on does not fit its column: {printable(str(error))}.", source.name
                    ) from None


def json_lines_files(names: Any, columns: Any, fill: Any, options: Any) -> Node:
    return JSONLinesFiles(*find_tables(names, options, ENDINGS), as_choice(columns, fill))
