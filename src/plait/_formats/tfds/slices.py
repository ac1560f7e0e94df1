"""The argument `split`, such as ``train[:10%]+test``."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from plait._formats.tfds.info import Split

_PART = re.compile(r"([\w-]+)(?:\[([^\]]+)\])?")
_BOUND = re.compile(r"(?:(-?[0-9_.]+)(%|shard)?)?")


class Stretch(NamedTuple):
    """Some records of one shard, which is said to hold `length`."""

    file_name: str
    length: int
    start: int
    stop: int


def _bounds(selector: str, lengths: list[int]) -> tuple[int, int]:
    total, ends = sum(lengths), [_BOUND.fullmatch(end) for end in selector.split(":")]
    texts, units = [end[1] for end in ends if end], {end[2] for end in ends if end and end[2]}
    if not all(ends) or len(units) > 1 or not (len(ends) == 2 or (len(ends) == 1 and units == {"shard"})):
        raise ValueError("A slice looks like [:100], [10%:20%], [2shard] or [:4shard]")
    try:
        numbers: list[Any] = [text and (float if "%" in units else int)(text) for text in texts]
    except ValueError:
        raise ValueError("Its bounds must be integers, or percentages") from None
    start, stop = numbers if len(numbers) == 2 else (numbers[0], numbers[0] + 1)
    if "shard" in units:
        # TFDS takes a stop of 0 for the end, as [-1shard] needs.
        return sum(lengths[: start or 0]), sum(lengths[: stop or None])
    if any(abs(bound or 0) > (100 if units else total) for bound in numbers):
        raise ValueError("A percentage cannot pass 100" if units else f"That split has only {total:,} records")
    start, stop = (round(bound * total / 100) if units and bound else bound for bound in (start, stop))
    return slice(None if start is None else int(start), None if stop is None else int(stop)).indices(total)[:2]


def _stretches(part: str, splits: Mapping[str, Split]) -> Iterator[Stretch]:
    if (found := _PART.fullmatch(part)) is None:
        raise ValueError("It should look like 'train', 'train[:10%]' or 'train+test'")
    name, selector = found.groups()
    if name == "all" and selector:
        raise ValueError("'all' cannot be sliced")
    if name != "all" and name not in splits:
        raise ValueError(f"The splits are {list(splits)}")
    for split in splits.values() if name == "all" else [splits[name]]:
        (start, stop), first = _bounds(selector or ":", split.lengths), 0
        for shard, length in enumerate(split.lengths):
            own = max(start - first, 0), min(stop - first, length)
            # A shard that is said to be empty is kept, so that this too is checked.
            if own[0] < own[1] or (not length and start <= first <= stop):
                yield Stretch(split.file_name(shard), length, *own)
            first += length


def stretches(split: Any, splits: Mapping[str, Split]) -> list[Stretch]:
    """What a split, or a sum of slices of splits, takes of each shard, in order."""
    if not isinstance(split, str):
        raise TypeError(f"split must be text, such as 'train[:10%]', not {split!r}. The splits are {list(splits)}.")
    try:
        found = [stretch for part in split.split("+") for stretch in _stretches(part.strip(), splits)]
        if not any(stretch.length for stretch in found):
            raise ValueError("It holds no records")
    except ValueError as error:
        raise ValueError(f"The split {str(split)!r} cannot be read. {error}.") from None
    return found
