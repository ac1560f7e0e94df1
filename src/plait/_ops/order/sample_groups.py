"""`sample_groups`: runs that hold a few elements from each of a few labels."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from plait import _native
from plait._core.arguments import integer
from plait._core.bases import Reindex
from plait._core.chunk import Positions, grouped_order
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, checked, require_indexed
from plait._core.seeds import Cell
from plait._core.state import digest
from plait._core.traits import Order
from plait._ops.order.checks import finite_length, warn_if_reshuffled

_LABELS = "The labels of sample_groups must be a flat list or array of integers or text"


class SampleGroups(Reindex):
    """docs/reference/formulas.md has the formula."""

    name, shown, order = "sample_groups", "groups= size=", Order.RANDOM

    members: Positions  # the input's positions, label by label
    counts: Positions  # of each label's
    groups: int
    size: int
    cell: Cell

    def _length(self) -> int:
        length = finite_length(self.input, self.name)
        if length != len(self.members):
            raise ValueError(
                f"sample_groups needs one label for each of the {length} elements, but has {len(self.members)}."
            )
        return length - length % (self.groups * self.size)

    @lazy
    def _starts(self) -> Positions:
        return np.cumsum(self.counts) - self.counts

    @lazy
    def _digest(self) -> str:
        return digest(np.concatenate([self.counts, self.members]))

    def parameters(self) -> dict[str, Any]:
        return {"groups": self.groups, "size": self.size, "checksum of labels": self._digest}

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        key, (groups, turns) = run.key(self), _native.divide(positions, self.size)
        runs, groups = _native.divide(groups, self.groups)
        run_keys = _native.draw_keys(key, epochs, runs)
        labels = _native.permute(run_keys, np.full(len(runs), len(self.counts), np.int64), groups)
        counts = self.counts[labels]
        chosen = _native.permute(_native.draw_keys(_native.scramble(key), run_keys, groups), counts, turns % counts)
        return epochs, self.members[self._starts[labels] + chosen]


def _numbered(labels: Any) -> Positions:
    """Each label as a number, counted in the order in which they first appear."""
    # NumPy would make text of the numbers in a mixed list.
    array = np.array(labels, object) if isinstance(labels, list | tuple) else np.asarray(labels)
    if array.ndim != 1 or array.dtype.kind not in "biuOSUT":
        raise TypeError(f"{_LABELS}, not {array.dtype} of shape {array.shape}.")
    if array.dtype.kind in "biu":
        _, firsts, which = np.unique(array, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[which].astype(np.int64)
    values = array.tolist()
    for kind in set(map(type, values)):
        if not issubclass(kind, int | np.integer | np.bool_ | str | bytes):
            at = list(map(type, values)).index(kind)
            raise TypeError(f"{_LABELS}, but label {at} is {reprlib.repr(values[at])}.")
    numbers = {label: number for number, label in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))


def sample_groups(node: Node, labels: Any, groups: Any, size: Any, seed: Any) -> Node:
    require_indexed(node, "sample_groups")
    groups, size, numbers = integer("groups", groups, 1), integer("size", size, 1), _numbered(labels)
    counts = np.bincount(numbers).astype(np.int64)
    sampled = checked(SampleGroups(node, grouped_order(numbers), counts, groups, size, Cell(seed)), "length")
    if groups > len(counts):
        raise ValueError(f"sample_groups needs {groups} different labels for each run, but there are {len(counts)}.")
    if groups * size > len(numbers):
        warn(f"sample_groups is empty: {len(numbers)} elements are too few for one run of {groups} x {size}.")
    warn_if_reshuffled(node, "sample_groups", "labels")
    return sampled
