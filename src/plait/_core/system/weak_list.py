"""A collection that keeps nothing alive."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class WeakList(Generic[T]):
    """Unlike a `WeakSet`, it runs no Python when an item dies, where an exception from a signal would be lost."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[T]] = {}
        self._prune_at = 16

    def add(self, item: T) -> None:
        reference = weakref.ref(item)
        self._references[id(reference)] = reference
        if len(self._references) >= self._prune_at:
            for key, other in self._references.copy().items():
                if other() is None:
                    self._references.pop(key, None)
            self._prune_at = 16 + 2 * len(self._references)

    def __iter__(self) -> Iterator[T]:
        return iter([item for reference in self._references.copy().values() if (item := reference()) is not None])
