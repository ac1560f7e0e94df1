"""The keys and draws of docs/reference/formulas.md, whose code is run as it is written there."""

import functools
import itertools
import math
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from plait import Dataset

FORMULAS = {}
for _block in re.findall(
    r"```python\n(.*?)```", (Path(__file__).parent.parent / "docs/reference/formulas.md").read_text("utf-8"), re.S
):
    if _block.startswith(("def ", "from math")):
        exec(_block, FORMULAS)
fold = FORMULAS["fold"]


class Draws(NamedTuple):
    key: int

    def u(self, n):
        return ((fold(self.key, n) >> 12) + 0.5) / 2**52

    def between(self, n, low, high):
        return low + (high - low) * self.u(n)

    def below(self, n, count):
        return fold(self.key, n) % count

    def part(self, n):
        return Draws(fold(self.key, n))

    def sides(self, area, scale, ratio):
        """Each attempt's height and width."""
        for attempt in range(10):
            share = area * self.between(3 + 2 * attempt, *scale)
            shape = ratio[0] * (ratio[1] / ratio[0]) ** self.u(4 + 2 * attempt)
            yield math.floor(math.sqrt(share / shape) + 0.5), math.floor(math.sqrt(share * shape) + 0.5)

    def placed(self, picture, window):
        """The window as slices."""
        starts = [self.below(1 + axis, picture[axis] - window[axis] + 1) for axis in (0, 1)]
        return tuple(slice(start, start + side) for start, side in zip(starts, window, strict=True))


def element_draws(operator, seed, *other_sources):
    """Those of each element in turn, for an operator that follows `from_sequence`."""
    salt = functools.reduce(fold, (zlib.crc32(name.encode()) for name in (operator, "from_sequence", *other_sources)))
    key = fold(fold(seed, salt), 0)
    return (Draws(fold(key, position)) for position in itertools.count())


def augmented(element, *steps, count=12, seed=0, **options):
    """So many results for one element."""
    return list(Dataset.from_sequence([element] * count).augment(*steps, seed=seed, **options))


def with_draws(element, step, count=12, **options):
    """Each result of one step, with the step's draws."""
    draws = (each.part(0) for each in element_draws("augment", 0))
    return zip(augmented(element, step, count=count, **options), draws, strict=False)
