"""Checking a sound's rate against `LogMel`'s, where the kernel cannot because the sound was decoded in another job."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from plait._core.chunk import Chunk
from plait._core.errors import warn
from plait._core.fused.columns import Column, Later
from plait._core.traits import Lineage


def _brings_rate(sound: Chunk) -> bool:
    return isinstance(sound, Column) and not sound.standalone and not isinstance(sound, Later)


class RateCheck:
    def __init__(self, wanted: set[int], lineage: Lineage) -> None:
        self._wanted, self._rates, self._former = wanted, lineage.sample_rates, lineage.former_rates
        self._warned = False

    def _all_differ(self, rates: frozenset[int | None]) -> bool:
        return bool(rates) and None not in rates and not rates & self._wanted

    def _complaint(self, rates: Iterable[int | None], more: str = "") -> str:
        wanted = " and ".join(map(str, sorted(self._wanted)))
        found = " or ".join(f"at {rate} Hz" if rate else "at each file's own rate" for rate in rates)
        advice = f"Pass AudioFeature(sample_rate={wanted})."
        return f"LogMel is for {wanted} Hz, but the sound is decoded {found}{more}. {advice}"

    def check(self, sounds: Sequence[Chunk] = ()) -> None:
        """Raises if the rate is sure to be wrong, and warns once if it may be."""
        if self._all_differ(self._rates) and not self._former:
            raise ValueError(self._complaint(self._rates))
        unseen = self._rates - self._wanted and not all(map(_brings_rate, sounds))
        if (unseen or self._all_differ(self._rates | self._former)) and not self._warned:
            self._warned = True
            why = ", and after the stages between plait cannot check its rate"
            warn(self._complaint(self._rates | self._former, why))
