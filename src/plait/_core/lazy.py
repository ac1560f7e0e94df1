"""Work put off until it is needed: properties and imports."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:

    def lazy(compute: Callable[[Any], T]) -> T: ...
else:

    class lazy:
        """A cached property with no lock. Python 3.11's has one for the whole class, so one slow index stalls all."""

        def __init__(self, compute):
            self.compute, self.__doc__ = compute, compute.__doc__

        def __set_name__(self, owner, name):
            self.name = name

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            # If two threads race, both get the first one's value.
            return instance.__dict__.setdefault(self.name, self.compute(instance))


def import_on_use(package: str) -> None:
    """Has a package import each of its modules when it is first named. Most programs use few, and start sooner."""

    def get(name: str) -> ModuleType:
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{package}.{name}":
                raise
            raise AttributeError(f"module {package!r} has no attribute {name!r}") from None

    vars(importlib.import_module(package))["__getattr__"] = get
