"""The pattern of a mixture: which input each position belongs to, and how many of that input's came before.

The inputs are the leaves of a binary tree, whose root parts the even-numbered from the odd, and so on by each bit in
turn. A fork with share `p` and phase `f` sends ``floor(n * p + f)`` of its first `n` arrivals to its first branch, as
a line is drawn on pixels. So any position takes one multiplication for each level, and each level adds at most one
element of error. Fork ``2**level + r`` holds the inputs that are `r` modulo ``2**level``.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from plait import _native
from plait._core.chunk import Positions
from plait._ops.order.weights import nearest

# Shares and phases are whole numbers of 1 / ONE, so that every machine gets the same pattern.
_BITS = 63
ONE = 1 << _BITS


def _forks(size: int) -> Iterator[tuple[int, int, int]]:
    """Each fork, after its parent: its number, its first input, and the step between its inputs."""
    for fork in range(1, size):
        step = 1 << (fork.bit_length() - 1)
        yield fork, fork - step, step


class Stretch(NamedTuple):
    """The pattern from some position on, for as long as the weights stay the same."""

    shares: list[int]  # of each fork's arrivals, the part that takes its first branch
    phases: list[int]
    counts: list[int]  # of each input's elements before it

    def after(self, count: int) -> Stretch:
        """The same pattern from `count` positions later, exactly, however many that is."""
        size = len(self.counts)
        arrivals, phases = [0, count, *[0] * (2 * size - 2)], list(self.phases)
        for fork, _, step in _forks(size):
            first, phases[fork] = divmod(arrivals[fork] * self.shares[fork] + phases[fork], ONE)
            arrivals[fork + step], arrivals[fork + 2 * step] = first, arrivals[fork] - first
        return Stretch(self.shares, phases, [old + new for old, new in zip(self.counts, arrivals[size:], strict=True)])


def _begin(weights: Sequence[Fraction], counts: list[int], owed: list[int]) -> Stretch:
    """A stretch whose phases make up for what rounding has left each input short of, so that it cannot add up."""
    size = len(counts)
    short = [due - count * ONE for due, count in zip(owed, counts, strict=True)]
    shares, phases = [0] * size, [0] * size
    for fork, first, step in _forks(size):
        both = sum(weights[first::step], Fraction(0))
        share = shares[fork] = nearest(sum(weights[first :: 2 * step], Fraction(0)) / both * ONE) if both else ONE
        phase = ONE // 2 + sum(short[first :: 2 * step]) - (share * sum(short[first::step]) >> _BITS)
        phases[fork] = min(max(phase, 0), ONE - 1)
    return Stretch(shares, phases, counts)


def stretches(schedule: Sequence[tuple[int, Sequence[Fraction]]]) -> list[Stretch]:
    """One for each position and the weights, summing to 1, that start there. None depends on a later one."""
    size = 1 << (len(schedule[0][1]) - 1).bit_length()
    owed = [0] * size
    found = [_begin(schedule[0][1], [0] * size, owed)]
    for (begin, old), (end, new) in itertools.pairwise(schedule):
        for index, weight in enumerate(old):
            owed[index] += nearest((end - begin) * weight * ONE)
        found.append(_begin(new, found[-1].after(end - begin).counts, owed))
    return found


class Table:
    """Stretches as arrays, for finding many positions at once."""

    def __init__(self, parts: Sequence[Stretch]) -> None:
        self._size = len(parts[0].counts)
        self._shares = np.array([part.shares for part in parts], np.uint64).ravel()
        self._phases = np.array([part.phases for part in parts], np.uint64).ravel()

    def locate(self, which: Positions | None, offsets: Positions) -> tuple[Positions, Positions]:
        """For offsets into these stretches (or the first): their inputs, and each input's count in its stretch."""
        return _native.mix_turns(self._shares, self._phases, self._size, which, offsets)
