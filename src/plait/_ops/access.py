"""What gives a value and not a dataset: `len(ds)`, ``ds[i]``, `reduce` and `get_single_element`."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from plait import _native
from plait._core import arguments
from plait._core.node import INFINITE, UNKNOWN, Node, Run, walk, why_stream


def length(node: Node) -> int:
    if node.length == INFINITE:
        raise TypeError("An endless dataset has no len(). Use cardinality(), or take(n).")
    if node.length == UNKNOWN:
        raise TypeError(why_stream(node, "len()"))
    return node.length


def element(node: Node, index: Any) -> Any:
    if not node.indexed:
        raise TypeError(why_stream(node, "ds[i]"))
    for part in walk(node, through_holds=False):
        if part.own_cell and part.own_cell.counts:
            raise TypeError(
                f"ds[i] does not say which epoch is meant, and {part.name} makes this dataset differ in each. "
                "Use ds.at_epoch(e)[i]; for PyTorch, use plait.to_torch(ds) in place of a DataLoader."
            )
    try:
        position = operator.index(index)
    except TypeError:
        raise TypeError(
            f"A dataset's index must be an integer, not {type(index).__name__}. Use take, skip or select for several."
        ) from None
    size = node.limit
    if not (0 if node.length == INFINITE else -size) <= position < size:
        raise IndexError(
            f"Index {position} is out of range for "
            f"{'an endless dataset' if node.length == INFINITE else f'{size} elements'}."
        )
    return Run(node).gather(node, *_native.span(0, position % size, 1)).force().rows()[0]


def reduce(epoch: AbstractContextManager[Iterable[Any]], initial_state: Any, function: Any) -> Any:
    with epoch as elements:
        arguments.function("reduce_func", function)
        state = copy.deepcopy(initial_state)
        for element in elements:
            state = function(state, element)
    return state


def single_element(epoch: AbstractContextManager[Iterable[Any]]) -> Any:
    with epoch as elements:
        found = list(itertools.islice(elements, 2))
    if len(found) != 1:
        advice = "has several. Use take(1), or batch them" if found else "is empty"
        raise ValueError(f"get_single_element needs exactly one element, but the dataset {advice}.")
    return found[0]
