"""Records that have not been parsed, and the parser's part in a row program."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait import _native
from plait._core.chunk import Chunk, Finish, Origin, tree_of
from plait._core.errors import DataLossError, ParseError, place_name, warn
from plait._core.faults import suppress
from plait._core.fused.columns import Applied, Column, Later, Slot, leaves, load
from plait._core.fused.program import Program
from plait._core.ragged import Ragged
from plait._formats.example.fields import Field
from plait._formats.example.parser import Parser


class Parsed(Applied):
    """Its source is of bytes, and its draws are their positions, which stand in errors for those from no file."""

    settings: Parser

    @property
    def light(self) -> bool:
        return self.settings.light and super().light

    def _origin(self, row: int) -> Origin | None:
        trace = self.trace()
        return None if trace is None else trace.origin(row)

    def blame(self, error: ParseError, feature: str | None = None) -> ParseError:
        """Gives an error that has only its row the place of that."""
        error.feature = feature or error.feature or None
        if self.settings.bare and not error.feature and not error.reason.startswith("the data "):
            error.reason = f"the data {error.reason}"
        if error.path is None and error.record is not None:
            error.path, error.record = self._origin(error.record) or (None, int(self.draws[error.record]))
        if self.settings.advise:
            # Damage to another record of the batch must not take this error's place.
            with suppress(DataLossError):
                error.reason += self.settings.advise(_native.Spans.of_bytes(self.sources[0].rows()))
        return error

    def _warn_of_unlabelled(self, kernel: _native.Parse, _: Any) -> list[Any]:
        parser = self.settings
        for column, row in kernel.unlabelled:
            key = parser.columns[column].name
            if parser.fields[key].warns and key not in parser.warned:
                origin = self._origin(row)
                if origin is not None:
                    parser.warned.add(key)
                where = f"{place_name(*origin)} (and perhaps others)" if origin else "A record"
                warn(
                    f"{where}: {repr(key) if key else 'the data'} has no label that is among the classes, so its row "
                    "is all zeros. on_empty can make this an error, or silent."
                )
        return []

    def _open(self, program: Program) -> tuple[_native.Parse, Slot]:
        kernel = _native.Parse(self.settings.native, len(self))
        records = load(program, leaves(program, self.sources[0]))
        warns = functools.partial(self._warn_of_unlabelled, kernel) if self.settings.warns else None
        return kernel, Slot(program, kernel, [records], fallback=warns, blame=self.blame)

    def finisher(self, kernel: _native.Parse, opened: Slot, fields: list[Field], first: int) -> Any:
        """Asks for neighbouring fields whose columns start at `first`. Calling the result gives their chunks."""
        last, number, job = first + sum([len(field.columns) for field in fields]), opened.number(), opened.program.job
        kernel.want(first, last)

        def finish() -> list[Chunk]:
            job.finish(number)
            columns = iter(kernel.columns(first, last))
            job.native.verify()
            try:
                return [field.finish(*[next(columns) for _ in field.columns]) for field in fields]
            except ParseError as error:
                raise self.blame(error) from None

        return opened.program.charged(finish)

    def request(self, program: Program) -> Finish:
        parser, count = self.settings, len(self)
        if parser.decoders:
            return super().request(program)
        # With many features, a column for each would cost as much as parsing them. And with nothing to share, it
        # is a job of its own: one file at a time is kinder to the cache.
        finish = self.finisher(*self._open(Program(count, program.shared)), parser.every, 0)

        def assemble() -> Chunk:
            chunks = finish()
            for first, *others in parser.in_step:
                for number in others:
                    self._as_long(number, first, chunks[number], chunks[first])
            return parser.assemble(chunks, count)

        return assemble

    def _as_long(self, number: int, first: int, own: Chunk, other: Chunk) -> Chunk:
        """The chunk of one field, if each row is as long as that of another."""
        lengths, wanted, keys = _lengths(own), _lengths(other), list(self.settings.fields)
        for row in np.flatnonzero(lengths != wanted)[:1].tolist():
            reason = f"has {lengths[row]} steps, but {keys[first]!r} has {wanted[row]}."
            raise self.blame(ParseError(reason, None, row, keys[number]))
        return own

    def leaves(self, program: Program) -> Any:
        if self.settings.bare and self.settings.decoders:
            # With nothing between them, the decoder can have only a part of the bytes read.
            (name,), encoded = self.settings.fields, load(program, leaves(program, self.sources[0]))
            decoded = self.settings.decoders[0].apply(encoded, functools.partial(self.blame, feature=name))
            return tree_of(self.settings.assemble([decoded], len(self)))
        (kernel, opened), columns, first = self._open(program), list[Chunk](), 0
        for field in self.settings.every:
            columns.append(feature := _Feature(self, kernel, opened, field, first))
            if field.decoder:
                columns[-1] = field.decoder.apply(
                    feature.value(), functools.partial(self.blame, feature=field.columns[0].name)
                )
            first += len(field.columns)
        for group in self.settings.in_step:
            anchor = columns[group[0]]
            for number in group:
                check, spec = functools.partial(self._as_long, number, group[0]), self.settings.every[number].spec
                columns[number] = Later(program, check, [columns[number], anchor], spec)
        return tree_of(self.settings.assemble(columns, len(self)))


def _lengths(chunk: Any) -> Any:
    rows = chunk.values
    return np.diff(rows.row_splits) if isinstance(rows, Ragged) else np.array(list(map(len, rows)))


class _Feature(Column):
    """One field of some records."""

    def __init__(self, parsed: Parsed, kernel: _native.Parse, opened: Slot, field: Field, first: int) -> None:
        self._parsed, self._kernel, self._opened, self._field, self._first = parsed, kernel, opened, field, first
        self.spec, self.exact = field.spec, field.in_place

    def __len__(self) -> int:
        return len(self._parsed)

    def trace(self) -> Chunk | None:
        return self._parsed.trace()

    def request(self, program: Program) -> Finish:
        finish = self._parsed.finisher(self._kernel, self._opened, [self._field], self._first)
        return lambda: finish()[0]

    def slot(self, program: Program) -> Slot | None:
        return self.value() if self.exact else None

    def value(self) -> Slot:
        """The field's one column, where it lies in the record."""
        (records,), column = self._opened.inputs, self._field.columns[0]
        identity = records.identity, None if self._parsed.settings.bare else column.key, column.required
        kernel, inputs = self._kernel.feature(self._first), [records, self._opened]
        return Slot(
            records.program, kernel, inputs, self.spec, blame=self._parsed.blame, source=self.trace(), identity=identity
        )
