"""Decoders: from a slot of bytes to one of arrays, whatever the bytes came from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait import _native
from plait._core.chunk import Failure
from plait._core.errors import ParseError
from plait._core.fused.columns import Slot
from plait._core.fused.program import Blame
from plait._core.specs import TensorSpec
from plait._core.system.threads import thread_count
from plait._media.source import Broken, explained
from plait._runtime.threads import ThreadPool

_threads = ThreadPool("plait-decode", 1, lasting=True)


def decode_each(decode: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    """The results, or a `Failure` for each that raised, from as many of Python's threads as the native pool has."""
    _threads.most = thread_count()
    return _threads.map(decode, values)


class Decoder:
    """Runs a kernel if it has one, and a function that releases the GIL on whatever that leaves.

    Args:
        identity: Equal for decoders that give the same arrays.
        exact: As for a `Column`.

    Attributes:
        light: As `Chunk.light`, going by the last rows that it met. It may choose a thread, but never a result.
    """

    def __init__(
        self,
        identity: Any,
        spec: TensorSpec,
        function: Callable[[bytes], Any],
        kernel: Callable[[], _native.Kernel | None] = lambda: None,
        exact: bool = True,
    ) -> None:
        self.identity, self.spec, self._function, self._kernel, self._exact = identity, spec, function, kernel, exact
        self.light = kernel() is not None

    def apply(self, encoded: Slot, blame: Blame) -> Slot:
        """The decoded values. Those that the program decodes already are not decoded again."""

        def fallback(rows: dict[int, list[Any]]) -> list[Any]:
            self.light = not rows
            results = decode_each(self._function, [data for (data,) in rows.values()])
            for row, result in zip(rows, results, strict=True):
                if isinstance(result, Failure):
                    error = result.error
                    if isinstance(error, Broken):
                        raise blame(ParseError(explained(error, rows[row][0]), None, row))
                    raise error
            return results

        def make() -> Slot:
            kernel, details = self._kernel() or _native.Kernel(), (self.spec, self._exact)
            return Slot(
                encoded.program, kernel, [encoded], *details, fallback=fallback, blame=blame, source=encoded.source
            )

        decoded: Slot = encoded.program.once((self.identity, encoded.identity), make)
        return decoded
