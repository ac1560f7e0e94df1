"""Seeds and epoch counts: the only mutable part of a pipeline."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from plait import _native
from plait._core.arguments import integer
from plait._core.system.locks import new_lock

EPOCHS = 2**64

_counting = new_lock()


class Cell:
    """One operator's seed and its count of epochs.

    Args:
        seed: The user's seed; None draws one. If the argument is left out, the cell only counts.
        counts: Whether the operator's output depends on the epoch.
    """

    # True if it does nothing but stand in for the seeds that inner datasets omit.
    for_inner = False

    def __init__(self, seed: Any = ..., counts: bool = True) -> None:
        self.drawn, self.given = seed is None, seed is not None and seed is not ...
        self.seed = integer("seed", seed, -(2**63), EPOCHS - 1) % EPOCHS if self.given else 0
        if self.drawn:
            # It has 52 bits, so it survives JSON readers that hold numbers as doubles.
            self.seed = int.from_bytes(os.urandom(7), "little") >> 4
        self.counts = counts
        self.count = 0


def next_epoch(cells: Sequence[Cell]) -> int:
    """Takes the highest count among the cells and moves them all past it."""
    with _counting:
        epoch = max((cell.count for cell in cells), default=0)
        move_past(cells, epoch)
    return epoch


def move_past(cells: Iterable[Cell], epoch: int) -> None:
    for cell in cells:
        cell.count = (epoch + 1) % EPOCHS


def first_pass(epoch: int) -> int:
    """H(e): the input epoch at which epoch `e` of an endless repetition starts."""
    return _native.scramble(epoch)


def salt(name: str, numbers: Iterable[int]) -> int:
    """A key made from an operator's name and the salts of its inputs."""
    key = zlib.crc32(name.encode())
    for number in numbers:
        key = _native.fold(key, number)
    return key
