"""`CSVDataset`. PyArrow cuts rows into cells, and plait types those, from all of them."""

from __future__ import annotations

import collections
import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from plait._core.arguments import choice, integer
from plait._core.errors import DataLossError, ParseError, clip, printable, warn
from plait._core.node import Node
from plait._core.system.extras import require
from plait._formats.table.arrow import compute, pa
from plait._formats.table.cells import NONE, Kinds, column_type, kinds_of, typed
from plait._formats.table.columns import as_choice
from plait._formats.table.files import ArrowFiles, Lot, find_tables
from plait._formats.table.source import Survey
from plait._formats.table.text import SurveyOpener, as_encoding, blocks_of, utf8
from plait._runtime.threads import Check
from plait._storage.opening import Batch

arrow_csv = require("pyarrow.csv", "Reading CSV", "pyarrow", "arrow")

ENDINGS = (".csv", ".tsv")
_DELIMITERS = ",\t;|"
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 16, 200
_ENCODING = 'Pass its encoding, such as encoding="cp1252" for Excel on Western Windows.'
_TITLE = "If the file starts with a title or notes, pass skip_rows, the number of lines above the header"
_LINE = re.compile(rb"[^\r\n]*+(\r\n?|\n|$)")
_STATED_DELIMITER = re.compile(rb'"?sep=([^"\w])"?(\r\n?|\n)')


class Dialect(NamedTuple):
    delimiter: str | None
    header: bool
    skip_rows: int
    decimal: str
    encoding: str | None


@functools.cache
def _row_pattern(delimiter: str) -> bytes:
    """Of a row with its end. A quote opens a cell only at its start."""
    before = b"[^" + re.escape(delimiter.encode()) + rb"\r\n]"
    return rb'(?:[^"\r\n]++|(?<!%b)"(?:[^"]++|"")*+"|(?<=%b)")*+[\r\n]' % (before, before)


def _last_end(delimiter: str, text: bytes) -> int:
    if b'"' not in text:
        return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
    return re.match(b"(?:%b)*+" % _row_pattern(delimiter), text).end()  # type: ignore[union-attr]


def _sample(text: bytes, delimiter: str) -> list[list[str]]:
    """The first rows that are not blank."""
    whole = text[: _last_end(delimiter, text[:_SAMPLE_BYTES] + b"\n" * (len(text) < _SAMPLE_BYTES))]
    rows = csv.reader(io.StringIO(whole.decode(errors="replace"), newline=""), delimiter=delimiter)
    return list(itertools.islice((row for row in rows if "".join(row).strip()), _SAMPLE_ROWS))


def _delimiter_of(text: bytes) -> str:
    """The one that cuts most rows as it cuts the first, and the first into several cells."""

    def fitness(delimiter: str) -> tuple[float, ...]:
        widths = list(map(len, _sample(text, delimiter))) or [1]
        usual, count = collections.Counter(widths).most_common(1)[0]
        return (
            widths[0] == usual > 1,
            (widths[0] > 1) * count / len(widths),
            widths[0] > 1,
            -(delimiter == ",") * (widths[0] > 1),
        )

    return max(_DELIMITERS, key=fitness)


class _Reader:
    """One file: the `names` of its header, or numbers, and its rows as cells of text."""

    def __init__(self, name: str, file: BinaryIO, dialect: Dialect, advance: Callable[[int], None]) -> None:
        self._name, self._dialect = name, dialect
        pieces, text = utf8(name, file, dialect.encoding, _ENCODING, advance), b""

        def topped_up(text: bytes) -> bytes:
            while len(text) < _SAMPLE_BYTES or not re.search(rb"[\r\n].", text):
                if (piece := next(pieces, None)) is None:
                    break
                text += piece
            return text

        for _ in range(dialect.skip_rows):
            if not (text := topped_up(text)):
                break
            text = text[_LINE.match(text).end() :]  # type: ignore[union-attr]
        stated = _STATED_DELIMITER.match(text := topped_up(text))
        text = text[stated.end() if stated else 0 :]
        self.delimiter = dialect.delimiter or (stated[1].decode("latin-1") if stated else _delimiter_of(text))
        # Blank rows may come first.
        blank = re.match(b"(?:[ \t%b]*+[\r\n])*+" % re.escape(self.delimiter.encode()), text)
        whole = itertools.chain([text[blank.end() if blank else 0 :]], pieces, [b"\n"])
        self._blocks = blocks_of(name, whole, functools.partial(_last_end, self.delimiter))
        self._first = next(self._blocks, b"")
        row = re.match(_row_pattern(self.delimiter), self._first)
        cells = self._cells(row[0], 0) if row and row[0].strip() else None
        self.names: list[Any] = [] if cells is None else [column[0].as_py().strip() for column in cells.columns]
        self._first = self._first[row.end() if row and dialect.header else 0 :]
        self.names = self.names if dialect.header else list(range(len(self.names)))

    def _cells(self, block: bytes, width: int) -> Any:
        odd: list[Any] = []

        def handle(row: Any) -> str:
            odd.extend([row] * bool(row.text.replace(self.delimiter, "").strip()))
            return "error" if odd else "skip"

        names = [f"f{number}" for number in range(width or block.count(self.delimiter.encode()) + 1)]
        try:
            # The line break keeps what looks like a mark at the start of a block.
            return arrow_csv.read_csv(
                pa.BufferReader(b"\n" + block),
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=len(block) + 2,
                    column_names=names if width else None,
                    autogenerate_column_names=not width,
                ),
                arrow_csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=handle),
                arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            if not odd:
                raise ParseError(printable(str(error)), self._name) from None
        raise ParseError(
            f"a row has {odd[0].actual_columns} cells between {self.delimiter!r}, but the first has {width}: "
            f"{printable(clip(odd[0].text, 80))!r}. {_TITLE}. Otherwise the row is damaged, or "
            "delimiter or decimal is wrong.",
            self._name,
        )

    def tables(self) -> Iterator[Any]:
        for block in itertools.chain([self._first], self._blocks):
            if _last_end(self.delimiter, block) < len(block):
                raise DataLossError("the file ends inside a quoted cell", self._name)
            if not block.strip():
                continue
            table, functions = self._cells(block, len(self.names)), compute()
            # Spreadsheets write a blank row as delimiters.
            if len(self.names) > 1 and functions.any(functions.equal(table.column(0), "")).as_py():
                table = table.filter(
                    functools.reduce(functions.or_, (functions.not_equal(cells, "") for cells in table.columns))
                )
            if len(table):
                yield table


def _survey(dialect: Dialect, name: str, file: BinaryIO, advance: Callable[[int], None]) -> dict[str, Any]:
    reader, rows = _Reader(name, file, dialect, advance), 0
    kinds, named = [NONE] * len(reader.names), [own for own in reader.names if own != ""]
    for table in reader.tables():
        rows += len(table)
        kinds = [
            old if Kinds.TEXT in old else old | kinds_of(cells.combine_chunks(), dialect.decimal)
            for old, cells in zip(kinds, table.columns, strict=True)
        ]
        if (
            dialect.header
            and len(kinds) > 1
            and all(Kinds.TEXT in own for own, title in zip(kinds, reader.names, strict=True) if title)
        ):
            same = (
                compute().equal(compute().utf8_trim(cells, " \ufeff"), title)
                for cells, title in zip(table.columns, reader.names, strict=True)
            )
            if compute().any(functools.reduce(compute().and_, same)).as_py():
                raise ParseError(
                    "the header comes again among the rows, as if files had been joined. Give them apart.", name
                )
    if dialect.header and len(named) == 1 and reader.names[0] and any(kinds[1:]):
        raise ParseError(
            f"the first row has only one cell that is not empty, {printable(clip(named[0], 60))!r}. {_TITLE}.", name
        )
    return {"names": reader.names, "rows": rows, "kinds": [own.value for own in kinds]}


class CSVFiles(ArrowFiles):
    name = "CSVDataset"

    dialect: Dialect

    def recipe(self, file: int) -> Any:
        return super().recipe(file), self.dialect

    def _names(self, file: int, found: dict[str, Any]) -> list[Any]:
        """None for a column with neither a name nor a value, as a delimiter at the end of each line makes."""
        names, given = found["names"], self.choice.names or []
        if not self.dialect.header and names and any(isinstance(name, str) for name in given):
            if len(given) != len(names):
                reason = f"with header=False, columns must name all {len(names)} columns in order, or choose by number."
                raise ParseError(reason, self.files[file].name)
            return given
        numbers = self.dialect.header and names and all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in names)
        if numbers and names != list(map(str, range(len(names)))):
            warn(
                f"The first row of {printable(self.files[file].name)} is all numbers. If it is no header, "
                "pass header=False."
            )
        return [None if name == "" and not kinds else name for name, kinds in zip(names, found["kinds"], strict=True)]

    def look(self) -> Survey:
        surveys = Batch(SurveyOpener, self.files, self.dialect, functools.partial(_survey, self.dialect)).open_all(
            "Reading types"
        )
        names = list(itertools.starmap(self._names, enumerate(surveys)))
        kinds = collections.defaultdict[Any, Kinds](lambda: NONE)
        for own, found in zip(names, surveys, strict=True):
            for name, value in zip(own, found["kinds"], strict=True):
                kinds[name] |= Kinds(value)
        types = {name: column_type(kinds[name], self.choice.dtype((name,))) for name in kinds}
        schemas = [[(name, types[name]) for name in own if name is not None] for own in names]
        joined = self.joined_types(schemas)
        for name in joined:
            if Kinds.GROUPED in kinds[name] and Kinds.TEXT not in kinds[name] and self.choice.dtype((name,)) is None:
                other = "," if self.dialect.decimal == "." else "."
                file = next(file for file, own in zip(self.files, names, strict=True) if name in own)
                reason = (
                    f"has numbers with {other!r} in them. If that is the decimal mark, pass decimal={other!r}. If it "
                    f"groups thousands or the cells are text, state columns={{{name!r}: str, ...}}."
                )
                raise ParseError(reason, file.name, None, str(name))
        form = self.form_for(joined, [[name for name, _ in own] for own in schemas])
        details = [{at: (name, types[name]) for at, name in enumerate(own) if name in joined} for own in names]
        return Survey(form, [[found["rows"]] for found in surveys], details)

    def lots(self, file: int, group: int, check: Check) -> Iterator[Lot]:
        source, decimal = self.files[file], self.dialect.decimal
        with source.open(check) as opened:
            for table in _Reader(source.name, opened, self.dialect, lambda _: check()).tables():
                columns = {
                    name: typed(table.column(at).combine_chunks(), kind, self.choice.dtype((name,)), decimal)
                    for at, (name, kind) in self.survey.details[file].items()
                }
                yield columns, len(table)


def csv_files(
    names: Any,
    columns: Any,
    fill: Any,
    delimiter: Any,
    header: Any,
    skip_rows: Any,
    decimal: Any,
    encoding: Any,
    options: Any,
) -> Node:
    if delimiter is not None and not (
        isinstance(delimiter, str) and re.fullmatch(r'[^"\r\n\x80-\U0010ffff]', delimiter)
    ):
        raise ValueError(f"delimiter must be one ASCII character, or None to detect it, not {delimiter!r}.")
    if not isinstance(header, bool):
        raise TypeError(f"header must be True or False, not {header!r}. With False, columns can give the names.")
    dialect = Dialect(
        delimiter,
        header,
        integer("skip_rows", skip_rows, 0),
        choice("decimal", decimal, ".", ","),
        as_encoding(encoding),
    )
    return CSVFiles(*find_tables(names, options, ENDINGS), as_choice(columns, fill), dialect)
