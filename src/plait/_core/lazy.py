"""A cached property with no lock. Python 3.11's has one for the whole class, so one slow index would stall all."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy:
        def __init__(self, compute):
            self.compute, self.__doc__ = compute, compute.__doc__

        def __set_name__(self, owner, name):
            self.name = name

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            # If two threads race, both get the first one's value.
            return instance.__dict__.setdefault(self.name, self.compute(instance))


__all__ = ["lazy"]
