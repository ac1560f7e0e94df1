"""`CSVDataset`. PyArrow cuts rows into cells, and plait types those, from all of them."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from plait._core.arguments import choice, integer
from plait._core.errors import ParseError, clip, printable, warn
from plait._core.node import Node
from plait._formats.table.arrow import compute, pa
from plait._formats.table.cells import NONE, Kinds, column_type, typed, widened
from plait._formats.table.columns import as_choice
from plait._formats.table.csv_rows import TITLE_ADVICE, Dialect, Reader
from plait._formats.table.files import ArrowFiles, Lot, find_tables
from plait._formats.table.source import Survey
from plait._formats.table.text import SurveyOpener, as_encoding
from plait._runtime.threads import Check
from plait._storage.opening import FileSet

ENDINGS = (".csv", ".tsv")


def _repeats_header(table: Any, names: list[str]) -> bool:
    functions, same = compute(), True
    for cells, name in zip(table.columns, names, strict=True):
        # A mark that starts a joined file makes the quotes after it text.
        same = functions.and_(same, functions.equal(functions.utf8_trim(cells, ' \ufeff"'), name))
        if not functions.any(same).as_py():
            return False
    return True


def _survey(dialect: Dialect, name: str, file: BinaryIO, advance: Callable[[int], None]) -> dict[str, Any]:
    reader, rows = Reader(name, file, dialect, advance), 0
    kinds = [NONE] * len(reader.names)
    for table in reader.tables():
        rows += len(table)
        kinds = widened(kinds, [cells.combine_chunks() for cells in table.columns], dialect.decimal)
        if dialect.header and len(kinds) > 1 and _repeats_header(table, reader.names):
            reason = "the header comes again among the rows, as if files had been joined. Give them apart."
            raise ParseError(reason, name)
    return {"names": reader.names, "rows": rows, "kinds": [own.value for own in kinds]}


class CSVFiles(ArrowFiles):
    name = "CSVDataset"

    dialect: Dialect

    def recipe(self, file: int) -> Any:
        return super().recipe(file), self.dialect

    def _header(self, file: str, names: list[str], kinds: list[int]) -> list[Any]:
        """None for a column with neither a name nor a value, as a delimiter at the end of each line makes."""
        # Only the first columns have no names when pandas writes an index.
        first = next((at for at, name in enumerate(names) if name), len(names))
        nameless = [at for at in range(first, len(names)) if kinds[at] and not names[at]]
        if nameless and not {*names}.issuperset(self.choice.names or [None]):
            raise ParseError(
                f"column {nameless[0] + 1} has no name in the first row, which starts with {clip(names[first], 60)!r}. "
                f"{TITLE_ADVICE}. Otherwise name the columns to read in columns.",
                file,
            )
        all_numbers = all(re.fullmatch(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?", name) for name in names)
        if all_numbers and names != [str(at) for at in range(len(names))]:
            warn(f"The first row of {printable(file)} is all numbers. If it is no header, pass header=False.")
        return [name if name or own else None for name, own in zip(names, kinds, strict=True)]

    def _names(self, file: str, found: dict[str, Any]) -> list[Any]:
        names: list[Any] = found["names"]
        if self.dialect.header:
            return self._header(file, names, found["kinds"])
        given = self.choice.names or []
        if not names or not any(isinstance(name, str) for name in given):
            return names
        if len(given) != len(names):
            reason = f"with header=False, columns must name all {len(names)} columns in order, or choose by number."
            raise ParseError(reason, file)
        return given

    def _type(self, name: Any, kinds: Kinds) -> Any:
        stated, fill = self.choice.dtype((name,)), self.choice.fill((name,))
        # A column with no values has the type of its fill.
        empty = not kinds and stated is None and not isinstance(fill, str | None)
        return pa.null() if empty else column_type(kinds, stated)

    def _refuse_grouped(self, file: str, name: Any) -> None:
        other = "," if self.dialect.decimal == "." else "."
        reason = (
            f"has numbers with {other!r} or spaces in them. If {other!r} is the decimal mark, pass decimal={other!r}. "
            f"If thousands are grouped or the cells are text, state columns={{{name!r}: str, ...}}."
        )
        raise ParseError(reason, file, None, str(name))

    def look(self) -> Survey:
        survey = functools.partial(_survey, self.dialect)
        surveys = FileSet(SurveyOpener, self.files, self.dialect, survey).open_all("Reading types")
        names = [self._names(file.name, found) for file, found in zip(self.files, surveys, strict=True)]
        kinds, grouped_in = collections.defaultdict[Any, Kinds](lambda: NONE), dict[Any, str]()
        for file, own, found in zip(self.files, names, surveys, strict=True):
            for name, kind in zip(own, map(Kinds, found["kinds"]), strict=True):
                kinds[name] |= kind
                if Kinds.GROUPED in kind:
                    grouped_in.setdefault(name, file.name)
        types = {name: self._type(name, kinds[name]) for name in kinds}
        schemas = [[(name, types[name]) for name in own if name is not None] for own in names]
        joined = self.joined_types(schemas)
        for name in joined:
            if name in grouped_in and Kinds.TEXT not in kinds[name] and self.choice.dtype((name,)) is None:
                self._refuse_grouped(grouped_in[name], name)
        form = self.form_for(joined, [[name for name, _ in own] for own in schemas])
        details = [{at: (name, types[name]) for at, name in enumerate(own) if name in joined} for own in names]
        return Survey(form, [[found["rows"]] for found in surveys], details)

    def lots(self, file: int, group: int, check: Check) -> Iterator[Lot]:
        source, decimal = self.files[file], self.dialect.decimal
        with source.open(check) as opened:
            for table in Reader(source.name, opened, self.dialect, lambda _: check()).tables(checked=True):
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
    usable = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n\0'
    if delimiter is not None and not usable:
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
