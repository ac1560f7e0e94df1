"""The decorator of node classes."""

import dataclasses
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False)
def stage(cls: type[T]) -> type[T]:
    """Makes a node class a frozen dataclass that compares by identity."""
    return dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
