"""Reading the records of several files from start to end, with no index."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from plait import _native
from plait._core import faults
from plait._core.chunk import Chunk
from plait._core.cursor import Buffered
from plait._core.errors import StateError
from plait._core.fused.byte_column import ByteColumn
from plait._core.node import Run
from plait._runtime.threads import Check
from plait._storage.data_file import DataFile, is_damage

# For each file in turn, its records in lots.
Streams = Iterator[Iterator[_native.Spans]]


class FileCursor(Buffered):
    """After damage it goes on with the next file. After any other failure it rereads the open one, up to its place.

    Args:
        streams: Opens some of the files.
        number: That of the file to start with.
        given: How many of that file's records to pass over.
    """

    def __init__(
        self,
        files: Sequence[DataFile],
        streams: Callable[[Sequence[DataFile], Check], Streams],
        run: Run,
        number: int = 0,
        given: int = 0,
    ) -> None:
        self._files, self._open, self._run, self._number = files, streams, run, number
        self._streams: Streams | None = None
        self._lots: Iterator[_native.Spans] | None = None
        self._given, self._seen = given, 0  # records of the open file

    def _make(self, count: int) -> Chunk | None:
        while self._number < len(self._files):
            self._run.check()
            try:
                self._streams = self._streams or self._open(self._files[self._number :], self._run.check)
                self._lots = self._lots or next(self._streams)
                lot = next(self._lots, None)
            except BaseException as error:
                if is_damage(error):
                    self._next_file()
                else:
                    self._streams, self._lots, self._seen = None, None, 0
                    faults.outside(error)
                raise
            if lot is None:
                seen, given = self._seen, self._given
                self._next_file()
                if seen < given:
                    raise StateError(f"The state is of other data: a file has {seen} of its {given} records.")
                continue
            self._seen += len(lot)
            if (fresh := self._seen - self._given) > 0:
                self._given = self._seen
                return ByteColumn(lot) if fresh == len(lot) else ByteColumn(lot).slice(len(lot) - fresh, len(lot))
        return None

    def _next_file(self) -> None:
        self._lots, self._number, self._given, self._seen = None, self._number + 1, 0, 0

    def _save(self) -> Any:
        return [self._number, self._given]

    def close(self) -> None:
        self._streams = self._lots = None
