"""One CSV file as cells of text: finding its delimiter and header, and cutting it into blocks for PyArrow."""

from __future__ import annotations

import collections
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from plait._core.errors import DataLossError, ParseError, clip, printable
from plait._core.system.extras import require
from plait._formats.table.arrow import compute, pa
from plait._formats.table.cells import trimmed
from plait._formats.table.text import blocks_of, last_line_end, line_ends, utf8

arrow_csv = require("pyarrow.csv", "Reading CSV", "pyarrow", "arrow")

TITLE_ADVICE = "If the file starts with a title or notes, pass skip_rows, the number of lines above the header"
_ENCODING_ADVICE = 'Pass its encoding, such as encoding="cp1252" for Excel on Western Windows, or "utf-16-le".'
_DELIMITERS = ",\t;|"
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 16, 200
_LINE_END = re.compile(rb"\r\n?|\n")
_STATED_DELIMITER = re.compile(rb'"?sep=([^"\w\x80-\xff\r\n])"?(\r\n?|\n)')
# D stands for the delimiter.
_BLANK_ROWS = rb'(?:(?:[ \tD]|(?<!")""(?=D)|(?<=D)""(?!"))*+[\r\n])*+'
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+\s*")


class Dialect(NamedTuple):
    delimiter: str | None
    header: bool
    skip_rows: int
    decimal: str
    encoding: str | None


def _end(pattern: bytes, text: bytes, stop: int | None = None) -> int:
    """Where the pattern's match at the start of the text ends, or 0."""
    found = re.compile(pattern).match(text, 0, len(text) if stop is None else stop)
    return found.end() if found else 0


class _Quoting:
    """Tells the line ends that end rows from those in quotes. A quote opens a cell only at the cell's start."""

    def __init__(self, delimiter: str) -> None:
        edges = re.escape(delimiter.encode()) + rb"\r\n"
        quoted, stray = rb'(?<![^%b])"[^"]*+(?:""[^"]*+)*+"' % edges, rb'(?<=[^%b])"' % edges
        self._row = rb'(?:[^"\r\n]++|%b|%b)*+[\r\n]' % (quoted, stray)
        self._closed = rb'[^"]*+(?:(?:%b|%b)[^"]*+)*+' % (quoted, stray)
        self._sound = rb'[^"]*+(?:(?:%b(?= *[%b])|%b)[^"]*+)*+' % (quoted, edges, stray)
        self._quoted = re.compile(quoted)

    def first_end(self, text: bytes) -> int:
        return _end(self._row, text)

    def last_end(self, text: bytes) -> int:
        end = last_line_end(text)
        if b'"' not in text or _end(self._closed, text, end) == end:
            return end
        return _end(b"(?:%b)*+" % self._row, text, end)

    def fault(self, text: bytes) -> tuple[int, bool] | None:
        """The place of the first quoted cell that does not end with its quote, and whether it is closed at all."""
        if b'"' not in text or (place := _end(self._sound, text)) == len(text):
            return None
        return place, bool(self._quoted.match(text, place))


def _sample(text: bytes, delimiter: str) -> list[list[str]]:
    """The first rows that are not blank."""
    lines = io.StringIO(text[:_SAMPLE_BYTES].decode(errors="replace"), newline="")
    filled = (row for row in csv.reader(lines, delimiter=delimiter) if "".join(row).strip())
    rows = list(itertools.islice(filled, _SAMPLE_ROWS))
    # The last may be cut.
    return rows[:-1] if len(text) >= _SAMPLE_BYTES and len(rows) > 1 else rows


def _fitness(rows: list[list[str]]) -> tuple[float, ...]:
    """How well a delimiter that gives these rows suits the file. It is empty if it does not."""
    widths = [len(row) for row in rows] or [1]
    usual, count = collections.Counter(widths).most_common(1)[0]
    # One that cuts most rows alike, but not the first, shows a title.
    if widths[0] == 1 and (usual == 1 or 2 * count <= len(widths)):
        return ()
    stray_quotes = sum(cell.count('"') for row in rows for cell in row)
    return widths[0] == usual, widths[0] > 1, count / len(widths), -stray_quotes


def _delimiter_of(name: str, text: bytes, decimal: str) -> str:
    """The one that cuts most rows as it cuts the first, and the first into several cells."""
    samples = {delimiter: _sample(text, delimiter) for delimiter in _DELIMITERS}
    if decimal == "," and samples[","]:
        first = ",".join(samples[","][0])
        if "," not in first or _DECIMAL_COMMA.fullmatch(first):
            del samples[","]
    fitness = {delimiter: _fitness(rows) for delimiter, rows in samples.items()}
    best = [delimiter for delimiter in fitness if fitness[delimiter] == max(fitness.values())]
    if len(best) == 1 or not fitness[best[0]]:
        return best[0]
    # Cells seldom hold tabs, and a semicolon is what parts numbers with decimal commas.
    if "\t" in best or (decimal == "," and best == [",", ";"]):
        return best[1] if best[0] == "," else best[0]
    raise ParseError(f"{best[0]!r} and {best[1]!r} cut the rows equally well. Pass one of them as delimiter.", name)


def _topped_up(text: bytes, pieces: Iterator[bytes]) -> bytes:
    """With enough for a sample, and a whole first line, unless the file ends."""
    while len(text) < _SAMPLE_BYTES or not re.search(rb"[\r\n].", text):
        if (piece := next(pieces, None)) is None:
            break
        text += piece
    return text


def _after_lines(count: int, pieces: Iterator[bytes]) -> bytes:
    """The start of the text that follows so many lines."""
    text = b""
    while count and (text := _topped_up(text, pieces)):
        # A last CR may be half of a CRLF.
        ends = [found.end() for found in itertools.islice(_LINE_END.finditer(text.removesuffix(b"\r")), count)]
        text, count = text[ends[-1] if ends else len(text) :], count - len(ends)
    return _topped_up(text, pieces)


class Reader:
    """One file: the `names` of its header, or numbers, and its rows as cells of text."""

    def __init__(self, name: str, file: BinaryIO, dialect: Dialect, advance: Callable[[int], None]) -> None:
        pieces = utf8(name, file, dialect.encoding, _ENCODING_ADVICE, advance)
        text = _after_lines(dialect.skip_rows, pieces)
        if dialect.skip_rows and dialect.header and not text.strip():
            raise ParseError(f"no header is left after skip_rows={dialect.skip_rows}.", name)
        if re.match(rb'\s*\{\s*"[^"\n]*"\s*:', text) and dialect.header:
            raise ParseError("this looks like JSON. Read it with JSONLinesDataset.", name)
        stated = _STATED_DELIMITER.match(text)
        text = text[stated.end() if stated else 0 :]
        self._delimiter = dialect.delimiter or (
            stated[1].decode() if stated else _delimiter_of(name, text, dialect.decimal)
        )
        self._name, self._quoting = name, _Quoting(self._delimiter)
        self._line = 1 + dialect.skip_rows + bool(stated)
        self._blocks = blocks_of(name, itertools.chain([text], pieces, [b"\n"]), self._quoting.last_end)
        self._first, self._header_ahead = self._first_block(), dialect.header
        cells = self._first_row()
        self.names: list[Any] = cells if dialect.header else list(range(len(cells)))

    def _first_block(self) -> bytes:
        """From the first row that is not blank."""
        blank_rows = _BLANK_ROWS.replace(b"D", b"\\x%02x" % ord(self._delimiter))
        for block in self._blocks:
            start = _end(blank_rows, block)
            self._line += line_ends(block[:start])
            if start < len(block):
                return block[start:]
        return b""

    def _first_row(self) -> list[str]:
        row = self._first[: self._quoting.first_end(self._first)]
        if not row:
            return []
        return [cells[0].as_py().strip() for cells in self._cells(row, None).columns]

    def _cells(self, block: bytes, width: int | None) -> Any:
        odd: list[Any] = []

        def skip_if_blank(row: Any) -> str:
            # DOS programs end a file with Ctrl-Z.
            if not row.text.strip(f" \t\x1a{self._delimiter}"):
                return "skip"
            odd.append(row)
            return "error"

        names = [f"f{number}" for number in range(width or block.count(self._delimiter.encode()) + 1)]
        # Arrow gets one block, as it drops the LF of a quoted CRLF on the edge of two.
        reading = arrow_csv.ReadOptions(
            use_threads=False,
            block_size=len(block) + 2,
            column_names=names if width else None,
            autogenerate_column_names=not width,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=skip_if_blank
        )
        as_text = arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string()))
        try:
            # The line break keeps what looks like a mark at the start of a block.
            return arrow_csv.read_csv(pa.BufferReader(b"\n" + block), reading, parsing, as_text)
        except pa.ArrowInvalid as error:
            if not odd:
                raise ParseError(printable(str(error)), self._name) from None
        row = odd[0]
        found = re.search(rb"(?<![^\r\n])%b[\r\n]" % re.escape(row.text.encode()), block)
        raise ParseError(
            f"line {self._line_of(block, found.start() if found else 0)} has {row.actual_columns} "
            f"cell{'s' * (row.actual_columns > 1)}, but the first row has {width}, with {self._delimiter!r} between "
            f"cells: {clip(row.text, 80)!r}. {TITLE_ADVICE}. Otherwise the row is damaged, or delimiter or decimal "
            "is wrong.",
            self._name,
        )

    def _line_of(self, block: bytes, place: int) -> int:
        return self._line + line_ends(block[:place])

    def _check_quotes(self, block: bytes) -> None:
        """A quote that was meant as text would otherwise vanish, and join all the rows up to the next one."""
        if (fault := self._quoting.fault(block)) is None:
            return
        place, closed = fault
        line = self._line_of(block, place)
        if not closed:
            raise DataLossError(f"the file ends inside the quoted cell that starts in line {line}", self._name)
        start = block[place : place + 60].decode(errors="ignore")
        raise ParseError(
            f"a cell in line {line} goes on after its closing quote: {start!r}. CSV doubles a quote that is text, "
            "and quotes its whole cell. Check delimiter, or if the file has no quoting, split the lines of a "
            "TextLineDataset.",
            self._name,
        )

    def tables(self, checked: bool = False) -> Iterator[Any]:
        """The rows below the header. The quotes of a file that has been `checked` are not looked at again."""
        for block in itertools.chain([self._first], self._blocks):
            if not checked:
                self._check_quotes(block)
            if block.strip(b"\r\n"):
                table = self._cells(block, len(self.names))
                table, self._header_ahead = _without_blank_rows(table[int(self._header_ahead) :]), False
                if len(table):
                    yield table
            self._line += 0 if checked else line_ends(block)


def _without_blank_rows(table: Any) -> Any:
    """Spreadsheets write a blank row as delimiters."""
    if table.num_columns == 1:
        return table
    functions, blank = compute(), True
    for cells in table.columns:
        blank = functions.and_(blank, functions.equal(trimmed(cells), ""))
        if not functions.any(blank).as_py():
            return table
    return table.filter(functions.invert(blank))
