"""Decoders: from a slot of bytes to one of arrays, whatever the bytes came from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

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

# From the length of a sound or a clip to the first, count and stride of the samples or frames that are wanted.
Choice = Callable[[int], tuple[int, int, int]]


class Part(NamedTuple):
    """Some or all of a sound or a clip of this `length`. If more was wanted than there is, it ends with the last."""

    values: Any
    time_axis: int
    length: int
    first: int = 0
    stride: int = 1
    sample_rate: int = 0


def decode_each(decode: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    """The results, or a `Failure` for each that raised, from as many of Python's threads as the native pool has."""
    _threads.most = thread_count()
    return _threads.map(decode, values)


class Decoder:
    """Runs a kernel if it has one, and a function that releases the GIL on whatever that leaves.

    Args:
        identity: Equal for decoders that give the same arrays.
        exact: As for a `Column`.
        takes_part: The function may also be given a `Choice`, and then return a `Part`.
        sample_rates: As in `Lineage`.
        note: Says, for `explain`, what does the decoding.

    Attributes:
        light: As `Chunk.light`, going by the last rows that it met. It may choose a thread, but never a result.
    """

    def __init__(
        self,
        identity: Any,
        spec: TensorSpec,
        function: Callable[..., Any],
        kernel: Callable[[], _native.Kernel | None] = lambda: None,
        exact: bool = True,
        takes_part: bool = False,
        sample_rates: frozenset[int | None] = frozenset(),
        note: Callable[[], str] | None = None,
    ) -> None:
        self.identity, self.spec, self._function, self._kernel, self._exact = identity, spec, function, kernel, exact
        self._takes_part, self.sample_rates, self.note = takes_part, sample_rates, note
        self.light = kernel() is not None

    def expecting(self, spec: TensorSpec) -> Decoder:
        """The same decoder, for values that are said to fit a narrower spec. Any that do not stay as they are."""
        details = self._takes_part, self.sample_rates, self.note
        return Decoder((self.identity, spec), spec, self._function, self._kernel, False, *details)

    def apply(self, encoded: Slot, blame: Blame) -> Slot:
        """The decoded values. Those that the program decodes already are not decoded again."""

        def fallback(rows: dict[int, list[Any]]) -> list[Any]:
            self.light = not rows
            results = decode_each(lambda inputs: self._function(*inputs), [*rows.values()])
            for row, result in zip(rows, results, strict=True):
                if isinstance(result, Failure):
                    error = result.error
                    if isinstance(error, Broken):
                        raise blame(ParseError(explained(error, rows[row][0]), None, row))
                    raise error
            return results

        def make() -> Slot:
            kernel, details = self._kernel() or _native.Kernel(), (self.spec, self._exact, fallback, blame)
            return Slot(encoded.program, kernel, [encoded], *details, encoded.source, takes_part=self._takes_part)

        decoded: Slot = encoded.program.once((self.identity, encoded.identity), make)
        return decoded
