"""What a stage says about itself, so that no other has to recognise it.

The first member of each is the default. It promises nothing, so a stage that says nothing is slow but never wrong.
"""

from __future__ import annotations

import enum
from typing import Any, NamedTuple


class Work(enum.Enum):
    """What reading the stage does on the caller's thread."""

    PYTHON = enum.auto()  # runs Python for each element, for any length of time
    LOOKS_UP = enum.auto()  # runs Python for each element, but only to fetch it from memory
    WAITS = enum.auto()  # runs no Python for each element, but may wait
    DECODES = enum.auto()  # as PLANS, but an element costs the pool far more than a copy of it would
    PLANS = enum.auto()  # only arithmetic; the rest is left to the native pool
    AHEAD = enum.auto()  # nothing but to move its input's work to the background, so it can be left out


class Values(enum.IntEnum):
    """What its elements hold. Each promises more than the one before."""

    UNKNOWN = enum.auto()  # whatever some code makes, so a spec can only be guessed from the first few
    COMPUTED = enum.auto()  # what plait computes or reads
    SOME = enum.auto()  # some of its inputs' values, unchanged, though perhaps stacked or unstacked
    ALL = enum.auto()  # all of those
    SAME = enum.auto()  # exactly its input's elements, in their order


class Order(enum.Enum):
    """What decides which of its inputs' elements come where, and how many."""

    VALUES = enum.auto()  # what they hold
    ERRORS = enum.auto()  # which of them fail
    REFILLED = enum.auto()  # each keeps its place, unless it fails and another takes it too
    POSITIONS = enum.auto()  # arithmetic on positions
    RANDOM = enum.auto()  # draws that scatter them
    PERIODIC = enum.auto()  # a pattern that repeats
    FORWARD = enum.auto()  # arithmetic that goes through each input from its start; the stage has `seek`
    SAME = enum.auto()  # nothing: element i is made from element i, so any draws only change values


class Epoch(enum.Enum):
    """Which epochs of its inputs it reads."""

    OWN = enum.auto()  # the one that it is asked for, unless its cell counts
    SEVERAL = enum.auto()  # one after another, perhaps without end
    FIXED = enum.auto()  # always the same one, which hides the counts before it
    STORED = enum.auto()  # as FIXED, and it keeps the elements, so that the input is not read again


class Fusion(enum.Enum):
    """Its part in a row program. The chunks decide that; this is what `explain` says of it."""

    NONE = enum.auto()  # it has its inputs' work finished first
    STARTS = enum.auto()  # as NONE, and it gives work that later stages can join
    PASSES = enum.auto()  # it leaves its inputs' work for later stages to join
    JOINS = enum.auto()  # it adds its own to that


class Pacing(NamedTuple):
    """What the stages of a pipeline ask of the size of a read."""

    least: int = 1  # elements, to keep all workers busy
    on_demand: bool = False  # reading ahead would show, as it does in a user's generator
    parallel: bool = False  # some stage spreads its work over workers
    processes: int = 0  # the most worker processes that one stage has


class Lanes(NamedTuple):
    """What a batch with lanes tells the stages before it, through its run."""

    count: int  # type: ignore[assignment]
    own: range  # those that it reads

    @property
    def shared(self) -> bool:
        """Whether other ranks read the rest."""
        return len(self.own) < self.count


class Lineage(NamedTuple):
    """What the stages of a pipeline have made of its leaves that their specs do not show."""

    channels_first: frozenset[Any] = frozenset()  # the last three axes of each picture that has been given that layout
    sample_rates: frozenset[int | None] = frozenset()  # at which sounds were decoded; None stands for each one's own
    former_rates: frozenset[int | None] = frozenset()  # the same, if a user's function may have resampled them since
    mels: frozenset[int] = frozenset()  # how many each spectrogram has
    boxes: frozenset[tuple[Any, str]] = frozenset()  # the last key and the format of each leaf of them
    views: frozenset[tuple[str, ...]] = frozenset()  # the names of each set of them
